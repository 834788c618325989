"""`tvm.runtime.module`."""

import os
from pathlib import Path
from typing import Any

from tenloom import runtime
from tenloom.base.errors import ArgumentError, TargetError
from tenloom.base.files import extension
from tenloom.classic.modules import SavedKernels
from tenloom.classic.tvm.runtime._models import Library
from tenloom.classic.tvm.runtime._system_library import SystemLibrary as system_lib
from tenloom.runtime import BenchmarkResult, Module, model
from tenloom.runtime.artifact import find_artifacts
from tenloom.runtime.c import host
from tenloom.runtime.program import find_program
from tenloom.target import Target, embedded

__all__ = ["BenchmarkResult", "Module", "enabled", "load_module", "system_lib"]

_KERNEL_FORMATS = ("cu", "ptx", "cubin", "cl")


def enabled(target: str | Target) -> bool:
    """Tell whether code for a target can be built and run."""
    try:
        return host.compiler() is not None if str(target).split()[0] == "c" else runtime.device(target).exist
    except TargetError:
        return False


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Any:
    """Load an exported library. Its content decides how, so `fmt` only has to be a format that can be loaded."""
    if (fmt or extension(path).lstrip(".")) in _KERNEL_FORMATS:
        return SavedKernels(fmt or extension(path).lstrip("."), Path(path).read_bytes())
    if fmt not in ("", "so", "o", "tar"):
        raise ArgumentError(f"a module in the format {fmt!r} cannot be loaded. The formats are: so, o, tar.")
    if find_program(Path(path)) is not None:
        return Library(model.load(path))
    if any(each.triple == embedded.TRIPLE for each in find_artifacts(Path(path).read_bytes(), str(path))):
        from tenloom.classic.tvm.runtime._c_library import restored  # Slow to import.

        return restored(Path(path))
    return runtime.load_module(path)
