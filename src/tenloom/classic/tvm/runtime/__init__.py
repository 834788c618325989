"""`tvm.runtime`."""

import os
from typing import Any

from tenloom import runtime as _runtime
from tenloom.base.errors import ArgumentError as _ArgumentError
from tenloom.base.errors import TargetError as _TargetError
from tenloom.classic.tvm.runtime import ndarray
from tenloom.classic.tvm.runtime.ndarray import *  # noqa: F403
from tenloom.ir import ops as _ops
from tenloom.ir.ops import const
from tenloom.runtime import Function as PackedFunc
from tenloom.runtime import Module
from tenloom.target.machine import thread_count as num_threads


def convert(value: Any) -> Any:
    """Turn numbers into constants, inside lists and dictionaries too."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return _ops.const(value) if isinstance(value, int | float) else value


def enabled(target: Any) -> bool:
    """Tell whether code for a target can be built and run."""
    try:
        return _runtime.device(target).exist and str(target).split()[0] != "c"
    except _TargetError:
        return False


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Module:
    """Load an exported library. Its content decides how, so `fmt` only has to be a format that can be loaded."""
    if fmt not in ("", "so", "o", "tar"):
        raise _ArgumentError(f"a module in the format {fmt!r} cannot be loaded. The formats are: so, o, tar.")
    return _runtime.load_module(path)


__all__ = ["Module", "PackedFunc", "const", "convert", "enabled", "load_module", "ndarray", "num_threads"]
__all__ += ndarray.__all__
