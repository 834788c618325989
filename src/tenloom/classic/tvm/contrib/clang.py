"""`tvm.contrib.clang`: C as LLVM IR, for the `import_llvm` pragma."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import TenloomError
from tenloom.classic.tvm.contrib.utils import TempDirectory, is_source_path
from tenloom.runtime import llvm

__all__ = ["create_llvm", "find_clang"]

_OLDEST = 9


def find_clang(required: bool = True) -> list[str]:
    """Return the paths of the installed clangs. LLVM cannot read newer IR, so those that it reads come first."""
    versions = range(llvm.binding().llvm_version_info[0], _OLDEST - 1, -1)
    found = [path for name in (*(f"clang-{version}" for version in versions), "clang") if (path := shutil.which(name))]
    if required and not found:
        raise TenloomError.here("clang was not found", "Install it, or give import_llvm the IR as text.")
    return found


def _compiled(source: Any, compiler: str, options: Sequence[str]) -> str:
    with TempDirectory() as folder:
        if isinstance(source, str) and not is_source_path(source):
            # As C++, since the sources that programs pass declare their functions `extern "C"`.
            (folder / "input.cc").write_text(source, encoding="utf-8")
            source = folder / "input.cc"
        command = [compiler, *options, "-S", "-emit-llvm", "-o", "-", str(source)]
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except OSError as error:
            raise TenloomError.here(f"{compiler} cannot be run: {error.strerror}") from None
    if result.returncode:
        raise TenloomError.here(f"{compiler} failed", *result.stderr.splitlines())
    return result.stdout


def _linked(texts: Sequence[str]) -> str:
    binding = llvm.binding()
    with binding.create_context() as context, binding.parse_assembly(texts[0], context) as module:
        for text in texts[1:]:
            with binding.parse_assembly(text, context) as other:
                module.link_in(other, preserve=True)
        return str(module)


def create_llvm(inputs: Any, output: Any = None, options: Sequence[str] | None = None, cc: str | None = None) -> str:
    """Return one module of LLVM IR for some sources, each given as text or as a path. Also write it to `output`."""
    compiler = cc or find_clang()[0]
    sources = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not sources:
        raise TenloomError.here("create_llvm is given no source")
    texts = [_compiled(source, compiler, options or ()) for source in sources]
    text = texts[0] if len(texts) == 1 else _linked(texts)
    if output is not None:
        Path(output).write_text(text, encoding="utf-8")
    return text
