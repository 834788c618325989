"""Compiles generated C with this machine's compiler, to call it from this process."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tenloom.base import system
from tenloom.base.errors import TargetError
from tenloom.runtime import cache, llvm
from tenloom.runtime.c.sources import Sources

_FLAGS = ("-std=c99", "-O2", "-fPIC", "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-c")
_MOST_SECONDS = 600


def symbol_of(position: int) -> str:
    """Return what this process calls the entry of one of some sources."""
    return f"tl_c_entry{position}"


def with_callers(sources: Sequence[Sources]) -> dict[str, str]:
    """Return a file for each of some sources, in which its `symbol_of` is a second name for its entry."""
    alias = '__typeof__({0}) {1} __attribute__((alias("{0}")));\n'
    return {f"{each.name}.c": each.text + alias.format(each.entry, symbol_of(at)) for at, each in enumerate(sources)}


def compiler_command(cc: str | None = None) -> list[str]:
    """Return the words of `cc`, or else of `$CC`, or else this system's usual C compiler."""
    text = os.fspath(cc or os.environ.get("CC", ""))
    return [text] if os.path.isfile(text) else system.split_command(text) or [system.C_COMPILER]


def compiler() -> list[str] | None:
    """Return the command of this machine's C compiler, if it has one."""
    command = compiler_command()
    return command if shutil.which(command[0]) else None


def object_code(sources: Sources, flags: Sequence[str] = ()) -> bytes:
    """Compile some sources for this machine."""
    driver = compiler()
    if driver is None:
        what = f"running C on this machine needs a C compiler, and {compiler_command()[0]} was not found"
        raise TargetError.here(what, "Install one (apt-get install gcc), or name it in CC. Writing the C needs none.")
    command = [*driver, *_FLAGS, *flags, f"{sources.name}.c", "-o", "code.o"]
    key = repr((command, shutil.which(driver[0]), dict(sources.files)))
    if (known := cache.recall(key)) is not None:
        return known
    with tempfile.TemporaryDirectory() as folder:
        sources.write(folder)
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_MOST_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            raise TargetError.here(f"{driver[0]} did not compile {sources.name}.c in {_MOST_SECONDS} s") from None
        if done.returncode:
            why = done.stderr.decode(errors="replace").splitlines()[:20]
            raise TargetError.here(f"{driver[0]} cannot compile {sources.name}.c", *why)
        code = Path(folder, "code.o").read_bytes()
    cache.remember(key, code)
    return code


def linked(sources: Sequence[Sources], callers: Sequence[bytes], symbols: Sequence[str]) -> llvm.LinkedCode:
    """Load some sources into this process, each under its `symbol_of`, with the object code that calls them."""
    objects = [object_code(each, [f"-D{each.entry}={symbol_of(at)}"]) for at, each in enumerate(sources)]
    try:
        return llvm.LinkedCode([*callers, *objects], symbols)
    except RuntimeError as error:
        remedy = "Load the library of a function that it calls with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)."
        raise TargetError.here(f"{sources[0].name}.c cannot be linked here: {error}", remedy) from None
