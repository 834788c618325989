"""`tvm.runtime.ndarray`."""

import functools

from tenloom import runtime
from tenloom.classic.spellings import renaming
from tenloom.runtime import Device, NDArray, cpu, device
from tenloom.runtime.nd import from_dlpack

array = renaming(runtime.nd.array, ctx="device")
empty = renaming(runtime.nd.empty, ctx="device")
context = device
cuda, opencl, metal, vulkan, rocm, ext_dev = (
    functools.partial(device, name) for name in ("cuda", "opencl", "metal", "vulkan", "rocm", "ext_dev")
)
gpu, cl = cuda, opencl

__all__ = [
    "Device", "NDArray", "array", "cl", "context", "cpu", "cuda", "device", "empty", "ext_dev", "from_dlpack", "gpu",
    "metal", "opencl", "rocm", "vulkan",
]  # fmt: skip
