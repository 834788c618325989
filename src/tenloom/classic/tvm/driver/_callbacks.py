"""The functions that classic programs register to see, or to change, the source of GPU kernels."""

import inspect

from tenloom.base.errors import ArgumentError
from tenloom.runtime.registry import get_global_func
from tenloom.target.target import Target


def postprocessed(kind: str, source: str) -> str:
    """Pass source through `tvm_callback_<kind>_postproc`, which in newer programs also takes the target."""
    name = f"tvm_callback_{kind}_postproc"
    if (callback := get_global_func(name, allow_missing=True)) is None:
        return source
    result = callback(*(source, Target(kind))[: len(inspect.signature(callback).parameters)])
    if not isinstance(result, str):
        raise ArgumentError.here(f"{name} returned a {type(result).__name__}", "Return the source to compile.")
    return result
