"""Arrays that Tenloom owns, on the CPU or on another device. Kernels take NumPy and DLPack arrays too."""

from __future__ import annotations

import contextlib
import math
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.runtime import dlpack
from tenloom.runtime.device import Device, cpu, driver_of, require
from tenloom.runtime.device_driver import DeviceError, Driver, Memory, Place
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


def _bytes(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.reshape(-1).view(np.uint8)


class _Flags(NamedTuple):
    writeable: bool
    c_contiguous: bool = True


def _give_back(driver: Driver, release: Callable[[], None]) -> None:
    """The owner must not reuse its memory while our work on it is pending."""
    with contextlib.suppress(DeviceError):  # The next real call reports that.
        driver.sync()
    release()


class DeviceArray(NDArray):
    """A dense array that only its device can touch."""

    __slots__ = ("_dtype", "_place", "_shape", "_stream", "_writable")

    def __init__(self, place: Place, shape: tuple[int, ...], dtype: str, device: Device, writable: bool = True) -> None:
        self._place, self._shape, self._dtype, self.device, self._writable = place, shape, dtype, device, writable
        self._stream: int | None = None  # The only one that may use it, if it is borrowed for one call.

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: str, device: Device) -> DeviceArray:
        """Return an array with unset contents."""
        memory = driver_of(device).allocate(math.prod(shape) * dtypes.size_of(dtype))
        return DeviceArray(Place(memory), shape, dtype, device)

    @staticmethod
    def borrowed(source: Any, *, for_one_call: bool = False) -> DeviceArray:
        """Return an array over another library's memory on a GPU. Our work on it comes after that library's.

        `for_one_call` promises to use it only on its `_stream`, if it has one. Then nothing needs to wait.
        """
        capsule, stream = source, None
        if not dlpack.is_capsule(source):
            driver = driver_of(Device(*map(int, source.__dlpack_device__())))
            stream = dlpack.current_stream(source) if for_one_call else None
            capsule = dlpack.capsule_of(source, driver.own_stream() if stream is None else dlpack.NO_WAITING)
        found = dlpack.describe(capsule)
        device, memory = Device(*found.device), Memory(found.address)
        driver, release = driver_of(device), dlpack.consume(capsule)
        weakref.finalize(memory, (lambda: _give_back(driver, release)) if stream is None else release).atexit = False
        array = DeviceArray(Place(memory), found.shape, found.dtype, device, found.writable)
        array._stream = stream
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def _size(self) -> int:
        return math.prod(self._shape) * dtypes.size_of(self._dtype)

    @property
    def flags(self) -> _Flags:
        """As NumPy's."""
        return _Flags(self._writable)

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
            with (driver := driver_of(self.device)).on_stream(self._stream):
                driver.read(self._place, _bytes(result))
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
            with driver.on_stream(self._stream):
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
        return DeviceArray.borrowed(dltensor)
    return NDArray(dlpack.view(dltensor), cpu())
