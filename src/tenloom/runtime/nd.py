"""Arrays that Tenloom owns. Kernels take NumPy and DLPack arrays too."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.runtime import dlpack
from tenloom.runtime.device import Device, cpu, require
from tenloom.target.machine import CACHE_LINE_BYTES

__all__ = ["NDArray", "array", "empty", "from_dlpack"]


class NDArray:
    """A dense array on a device. Make one with `array`, `empty` or `from_dlpack`."""

    # The native call reads `_data` by its position, which is the first.
    __slots__ = ("_data", "device")

    def __init__(self, data: np.ndarray[Any, Any], device: Device) -> None:
        self._data, self.device = data, device

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        shape: tuple[int, ...] = self._data.shape
        return shape

    @property
    def dtype(self) -> str:
        """The name of the element type."""
        return str(self._data.dtype.name)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy as a NumPy array."""
        return self._data.copy()

    def copyfrom(self, source_array: Any) -> NDArray:
        """Fill this array from one of the same shape, converting its dtype."""
        source = as_numpy(source_array)
        self._expect_shape(source.shape)
        self._data[...] = source
        return self

    def _expect_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ArgumentError(
                explain(f"cannot copy the shape {shape} into the shape {self.shape}", user_line(), "Reshape it.")
            )

    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copy into another array, or into a new one on a device."""
        return (target if isinstance(target, NDArray) else empty(self.shape, self.dtype, target)).copyfrom(self)

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very array."""
        return self is other

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._data, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self._data, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        memory = cpu(self.device.device_id) if self.device.shares_memory else self.device
        return memory.device_type, memory.device_id

    def __repr__(self) -> str:
        return f"<NDArray shape={self.shape}, {self.device}>\n{np.asarray(self)!r}"

    def __str__(self) -> str:
        return str(np.asarray(self))


def as_numpy(value: Any) -> np.ndarray[Any, Any]:
    """View any kind of array as a NumPy array. Numbers, nested lists and arrays on a device are copied."""
    foreign = hasattr(value, "__dlpack__") and not isinstance(value, NDArray | np.ndarray)
    return np.asarray(from_dlpack(value) if foreign else value)


def empty(shape: Any, dtype: Any = "float32", device: Device | None = None) -> NDArray:
    """Return an array with unset contents, aligned to a cache line."""
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    if not all(hasattr(size, "__index__") and operator.index(size) >= 0 for size in sizes):
        raise ArgumentError(explain(f"the shape {shape} must be made of whole numbers", user_line()))
    extents, element = [operator.index(size) for size in sizes], dtypes.to_numpy(dtypes.canonical(dtype))
    if device is not None and not require(device).shares_memory:
        from tenloom.runtime.device_array import DeviceArray  # It builds on this module.

        return DeviceArray.empty(tuple(extents), element.name, device)
    size = math.prod(extents) * element.itemsize
    raw = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return NDArray(
        raw[start : start + size].view(element).reshape(extents), cpu() if device is None else require(device)
    )


def array(arr: Any, device: Device | None = None) -> NDArray:
    """Return a copy of an array, with its shape and dtype."""
    source = as_numpy(arr)
    return empty(source.shape, source.dtype, device).copyfrom(source)


def from_dlpack(dltensor: Any) -> NDArray:
    """Return an array that shares the memory of a DLPack array or capsule."""
    if not (dlpack.is_capsule(dltensor) or hasattr(dltensor, "__dlpack__")):
        what = f"a {type(dltensor).__name__} is not a DLPack array"
        raise ArgumentError(explain(what, user_line(), "Use nd.array to copy it."))
    if dlpack.is_on_gpu(dltensor):
        from tenloom.runtime.device_array import DeviceArray

        return DeviceArray.borrowed(dltensor)
    return NDArray(dlpack.view(dltensor), cpu())
