"""`tvm.runtime.ndarray`."""

import functools
from collections.abc import Iterable
from typing import Any

from tenloom import runtime
from tenloom.classic import absent
from tenloom.classic.spellings import renaming
from tenloom.ir.vectors import split_dtype
from tenloom.runtime import Device, NDArray, cpu, device
from tenloom.runtime.nd import from_dlpack

context = device
cuda, opencl, metal, vulkan, rocm, ext_dev, hexagon, vpi, webgpu = (
    functools.partial(device, name)
    for name in ("cuda", "opencl", "metal", "vulkan", "rocm", "ext_dev", "hexagon", "vpi", "webgpu")
)
gpu, cl, mtl = cuda, opencl, metal


def _array(arr: Any, device: Device | None = None, mem_scope: str | None = None) -> NDArray:
    """Return a copy of some data on a device."""
    absent.options("nd.array", mem_scope=mem_scope not in (None, "global"))
    return runtime.nd.array(arr, device or cpu())


def _empty(shape: Any, dtype: Any = "float32", device: Device | None = None, mem_scope: str | None = None) -> NDArray:
    """Return an array with unset contents. The lanes of a vector dtype are one more dimension."""
    absent.options("nd.empty", mem_scope=mem_scope not in (None, "global"))
    dtype, lanes = split_dtype(dtype)
    if lanes is not None:
        shape = [*(shape if isinstance(shape, Iterable) else [shape]), lanes]
    return runtime.nd.empty(shape, dtype, device or cpu())


array, empty = renaming(_array, ctx="device"), renaming(_empty, ctx="device")

__all__ = [
    "Device", "NDArray", "array", "cl", "context", "cpu", "cuda", "device", "empty", "ext_dev", "from_dlpack", "gpu",
    "hexagon", "metal", "mtl", "opencl", "rocm", "vpi", "vulkan", "webgpu",
]  # fmt: skip
