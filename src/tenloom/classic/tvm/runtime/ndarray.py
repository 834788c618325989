"""`tvm.runtime.ndarray`."""

import functools
from collections.abc import Iterable
from typing import Any

from tenloom import runtime
from tenloom.classic.spellings import renaming
from tenloom.ir.vectors import split_dtype
from tenloom.runtime import Device, NDArray, cpu, device
from tenloom.runtime.nd import from_dlpack

array = renaming(runtime.nd.array, ctx="device")
context = device
cuda, opencl, metal, vulkan, rocm, ext_dev = (
    functools.partial(device, name) for name in ("cuda", "opencl", "metal", "vulkan", "rocm", "ext_dev")
)
gpu, cl = cuda, opencl


def empty(shape: Any, dtype: Any = "float32", *args: Any, **keywords: Any) -> NDArray:
    """Return an array with unset contents. The lanes of a vector dtype are one more dimension."""
    dtype, lanes = split_dtype(dtype)
    if lanes is not None:
        shape = [*(shape if isinstance(shape, Iterable) else [shape]), lanes]
    made: NDArray = renaming(runtime.nd.empty, ctx="device")(shape, dtype, *args, **keywords)
    return made


__all__ = [
    "Device", "NDArray", "array", "cl", "context", "cpu", "cuda", "device", "empty", "ext_dev", "from_dlpack", "gpu",
    "metal", "opencl", "rocm", "vulkan",
]  # fmt: skip
