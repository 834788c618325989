"""Views other libraries' arrays as NumPy arrays, through DLPack and without copying."""

import ctypes
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError

_CPU, _BFLOAT, _UINT = 1, 4, 1
# Where the dtype's kind lies in each of DLPack's two structures.
_KIND_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(value: Any) -> bool:
    """Tell whether a value is a raw capsule, as older libraries export."""
    return type(value).__name__ == "PyCapsule"


def relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the kind of a capsule's dtype if it is `old`. NumPy knows bfloat16's bits only as uint16."""
    name = _capsule_name(capsule)
    if name not in _KIND_OFFSETS:
        raise ArgumentError("the capsule is not a DLPack tensor, or has been used already")
    kind = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _KIND_OFFSETS[name])
    if kind.value != old:
        return False
    kind.value = new
    return True


class _Exporter:
    def __init__(self, source: Any) -> None:
        self._source, self.is_bfloat, self.has_flags = source, False, True

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source if is_capsule(self._source) else self._source.__dlpack__(**options)
        self.is_bfloat = relabel(capsule, _BFLOAT, _UINT)
        self.has_flags = _capsule_name(capsule) != b"dltensor"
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
