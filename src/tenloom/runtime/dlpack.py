"""Shares arrays with other libraries through DLPack, without copying."""

import contextlib
import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError

_CPU, _CUDA, _BFLOAT, _UINT, _READ_ONLY = 1, 2, 4, 1, 1
# Where the tensor lies in each of DLPack's two structures. In the newer, flags come just before it.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_DELETER_OFFSETS = {b"dltensor": 56, b"dltensor_versioned": 16}
# A capsule keeps a pointer to its name, so these must live as long as the process.
_USED_NAMES = {name: b"used_" + name for name in _TENSOR_OFFSETS}
# As a stream: the consumer orders the work itself.
NO_WAITING = -1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_DELETER = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise ArgumentError("the capsule is not a DLPack tensor, or has been used already")
    return _Tensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])


def is_capsule(value: Any) -> bool:
    """Tell whether a value is a raw capsule, as older libraries export."""
    return type(value).__name__ == "PyCapsule"


def relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the kind of a capsule's dtype if it is `old`. NumPy knows bfloat16's bits only as uint16."""
    tensor = _tensor_in(capsule)
    if tensor.dtype & 0xFF != old:
        return False
    tensor.dtype += new - old
    return True


class _Exporter:
    def __init__(self, source: Any) -> None:
        self._source, self.is_bfloat, self.has_flags = source, False, True

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source if is_capsule(self._source) else self._source.__dlpack__(**options)
        self.is_bfloat = relabel(capsule, _BFLOAT, _UINT)
        self.has_flags = _is_versioned(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


class _Writable:
    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def view(source: Any) -> np.ndarray[Any, Any]:
    """Return a NumPy array over the memory of a DLPack array or capsule on the CPU."""
    exporter = _Exporter(source)
    array = np.from_dlpack(exporter)
    if not exporter.has_flags:
        # The older structure cannot say "read-only". NumPy assumes that it is, and its exporters that it is not.
        array = np.asarray(_Writable(array))
    return array.view(dtypes.to_numpy("bfloat16")) if exporter.is_bfloat else array


def export(array: np.ndarray[Any, Any], **options: Any) -> Any:
    """Return a capsule over a NumPy array's memory."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    relabel(capsule, _UINT, _BFLOAT)
    return capsule


class Described(NamedTuple):
    """A dense array on a device."""

    address: int
    device: tuple[int, int]
    shape: tuple[int, ...]
    dtype: str
    writable: bool


def is_on_gpu(source: Any) -> bool:
    """Tell whether a DLPack array or capsule is in a CUDA device's memory."""
    if is_capsule(source):
        return bool(_tensor_in(source).device[0] == _CUDA)
    return hasattr(source, "__dlpack_device__") and bool(source.__dlpack_device__()[0] == _CUDA)


def _torch_of(source: Any) -> Any:
    """Return PyTorch, if an array is one of its tensors."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(source, torch.Tensor) else None


def _on_its_device(source: Any) -> contextlib.AbstractContextManager[Any]:
    """PyTorch and CuPy give the stream, and the capsule, of their current device only."""
    if torch := _torch_of(source):
        entered: contextlib.AbstractContextManager[Any] = torch.cuda.device(source.device)
        return entered
    place = getattr(source, "device", None)
    return place if isinstance(place, contextlib.AbstractContextManager) else contextlib.nullcontext()


def current_stream(source: Any) -> int | None:
    """Return the stream on which an array's library is queueing work now, if it says."""
    with _on_its_device(source):
        if torch := _torch_of(source):
            return int(torch.cuda.current_stream().cuda_stream)
        stream: int | None = getattr(source, "__cuda_array_interface__", {}).get("stream")
        return stream


def capsule_of(source: Any, stream: int | None) -> Any:
    """Return an array's capsule. Its library makes a stream wait for the work that is pending on the array."""
    try:
        with _on_its_device(source):
            try:
                return source.__dlpack__(stream=stream, max_version=(1, 0))
            except TypeError:  # DLPack's way to find that a library is older.
                return source.__dlpack__(stream=stream)
    except BufferError as error:
        raise ArgumentError.here(f"a {type(source).__name__} on a GPU cannot be shared: {error}") from error


def consume(capsule: Any) -> Callable[[], None]:
    """Take over a capsule's tensor, so that no one else can. Return what gives it back, to be called once."""
    name = _capsule_name(capsule)
    managed = _capsule_pointer(capsule, name)
    deleter = ctypes.c_void_p.from_address(managed + _DELETER_OFFSETS[name]).value
    _rename_capsule(capsule, _USED_NAMES[name])
    return functools.partial(_DELETER(deleter), managed) if deleter else lambda: None


def _dense_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def describe(capsule: Any) -> Described:
    """Read a capsule that has not been consumed."""
    tensor = _tensor_in(capsule)
    shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
    dtype = next((name for name in dtypes.BITS if dtypes.dlpack_code(name) == tensor.dtype), None)
    if dtype is None:
        raise ArgumentError(f"the array's dtype is none of: {', '.join(dtypes.BITS)}")
    dense = _dense_strides(shape)
    if (
        tensor.strides
        and all(shape)
        and any(shape[at] > 1 and tensor.strides[at] != dense[at] for at in range(len(shape)))
    ):
        raise ArgumentError("an array on a GPU must be contiguous. Pass a contiguous copy.")
    flags = ctypes.c_uint64.from_address(ctypes.addressof(tensor) - 8).value if _is_versioned(capsule) else 0
    return Described(
        tensor.data + tensor.offset, (tensor.device[0], tensor.device[1]), shape, dtype, not flags & _READ_ONLY
    )


def _is_versioned(capsule: Any) -> bool:
    return bool(_capsule_name(capsule) != b"dltensor")


class _StandIn:
    """An array of the right shape, all of whose elements are one byte of the CPU's."""

    def __init__(self, described: Described, owner: object) -> None:
        self._held = owner, (byte := np.zeros(1, np.uint8))
        place = {"data": (byte.ctypes.data, not described.writable), "strides": (0,) * len(described.shape)}
        self.__array_interface__ = {**byte.__array_interface__, **place, "shape": described.shape}


def export_described(described: Described, owner: object, max_version: Any) -> Any:
    """Return a capsule that keeps `owner` alive. NumPy makes it, so that no Python code has to free it."""
    capsule = np.asarray(_StandIn(described, owner)).__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.data, tensor.offset, tensor.dtype = described.address, 0, dtypes.dlpack_code(described.dtype)
    tensor.device[:] = described.device
    for axis, stride in enumerate(_dense_strides(described.shape) if tensor.strides else ()):
        tensor.strides[axis] = stride
    return capsule
