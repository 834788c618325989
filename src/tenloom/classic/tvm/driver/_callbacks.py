"""The functions that classic programs register to see, to change or to compile the source of GPU kernels."""

import inspect
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.runtime.registry import get_global_func
from tenloom.target.target import Target

_COMPILE = "tvm_callback_cuda_compile"


def _called(callback: Any, source: str, target: Target) -> Any:
    """Newer programs also take the target."""
    with target:
        return callback(*(source, target)[: len(inspect.signature(callback).parameters)])


def postprocessed(kind: str, source: str) -> str:
    """Pass source through `tvm_callback_<kind>_postproc`."""
    name = f"tvm_callback_{kind}_postproc"
    if (callback := get_global_func(name, allow_missing=True)) is None:
        return source
    if not isinstance(result := _called(callback, source, Target(kind)), str):
        raise ArgumentError.here(f"{name} returned a {type(result).__name__}", "Return the source to compile.")
    return result


def compiled(source: str, arch: str) -> bytes | None:
    """Return what `tvm_callback_cuda_compile` makes of source, if it is registered."""
    if (callback := get_global_func(_COMPILE, allow_missing=True)) is None:
        return None
    result = _called(callback, source, Target(f"cuda -arch={arch}"))
    if not isinstance(result, str | bytes | bytearray) or not result:
        raise ArgumentError.here(f"{_COMPILE} returned {result!r:.40}", "Return PTX, a cubin or a fatbin.")
    # The driver reads PTX up to a zero byte.
    return (result.encode() if isinstance(result, str) else bytes(result)) + b"\0"


def are_registered() -> bool:
    """Tell whether there is any of these functions."""
    names = (_COMPILE, "tvm_callback_cuda_postproc", "tvm_callback_opencl_postproc")
    return any(get_global_func(name, allow_missing=True) is not None for name in names)
