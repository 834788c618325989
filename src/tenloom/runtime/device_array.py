"""Arrays in the memory of a device other than the CPU."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.runtime import dlpack
from tenloom.runtime.device import Device, driver_of
from tenloom.runtime.device_driver import Memory, Place
from tenloom.runtime.nd import NDArray, as_numpy

# DLPack's name for CUDA's default stream, which is the one that Tenloom works on.
_OUR_STREAM = 1


def _bytes(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.reshape(-1).view(np.uint8)


class DeviceArray(NDArray):
    """A dense array that only its device can touch."""

    __slots__ = ("_dtype", "_place", "_shape", "_writable")

    def __init__(self, place: Place, shape: tuple[int, ...], dtype: str, device: Device, writable: bool = True) -> None:
        self._place, self._shape, self._dtype, self.device, self._writable = place, shape, dtype, device, writable

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: str, device: Device) -> DeviceArray:
        """Return an array with unset contents."""
        memory = driver_of(device).allocate(math.prod(shape) * dtypes.size_of(dtype))
        return DeviceArray(Place(memory), shape, dtype, device)

    @staticmethod
    def borrowed(source: Any) -> DeviceArray:
        """Return an array over another library's memory on a GPU. Our work on it comes after that library's."""
        capsule = source if dlpack.is_capsule(source) else dlpack.capsule_of(source, stream=_OUR_STREAM)
        found = dlpack.describe(capsule)
        device = Device(*found.device)
        memory = Memory(found.address, capsule)
        # The owner must not reuse the memory while our work on it is pending.
        weakref.finalize(memory, lambda driver, held: driver.sync(), driver_of(device), capsule).atexit = False
        return DeviceArray(Place(memory), found.shape, found.dtype, device, found.writable)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def _size(self) -> int:
        return math.prod(self._shape) * dtypes.size_of(self._dtype)

    def view_at(self, offset: int, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        """Return an array over some of this one's bytes."""
        view = DeviceArray(self._place._replace(offset=self._place.offset + offset), shape, dtype, self.device)
        if not 0 <= offset <= self._size - view._size:
            raise ArgumentError(f"{view._size} bytes from {offset} on do not lie in an array of {self._size}")
        view._writable = self._writable
        return view

    def numpy(self) -> np.ndarray[Any, Any]:
        result = np.empty(self._shape, dtypes.to_numpy(self._dtype))
        if result.size:
            driver_of(self.device).read(self._place, _bytes(result))
        return result

    def copyfrom(self, source_array: Any) -> NDArray:
        if not self._writable:
            raise ArgumentError(explain("cannot copy into an array that is read-only", user_line()))
        driver, size, source = driver_of(self.device), self._size, source_array
        alike = isinstance(source, DeviceArray) and source._kind() == self._kind()
        if alike and 0 < size <= abs(source._place.address - self._place.address):
            driver.copy(self._place, source._place, size)
            return self
        source = as_numpy(source)
        self._expect_shape(source.shape)
        if size:
            driver.write(self._place, _bytes(np.ascontiguousarray(source, dtypes.to_numpy(self._dtype))))
        return self

    def _kind(self) -> tuple[Device, tuple[int, ...], str]:
        return self.device, self._shape, self._dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot be viewed from the CPU")
        result = np.asarray(self.numpy(), dtype)
        result.flags.writeable = bool(copy)  # Whoever expects a view would otherwise write to no effect.
        return result

    def __dlpack__(self, **options: Any) -> Any:
        here = self.__dlpack_device__()
        if tuple(options.get("dl_device") or here) != here:
            raise BufferError(f"the array is on {self.device}. Copy it with .copyto() first.")
        array = self.copyto(self.device) if options.get("copy") else self
        assert isinstance(array, DeviceArray)
        driver_of(self.device).order_before(options.get("stream"))
        described = dlpack.Described(array._place.address, here, self._shape, self._dtype, array._writable)
        return dlpack.export_described(described, array, options.get("max_version"))
