"""`tvm.runtime`."""

from enum import IntEnum as _IntEnum
from typing import Any

import numpy as _np

from tenloom.base import dtypes as _dtypes
from tenloom.classic import absent as _absent
from tenloom.classic.paths import add_submodules as _add_submodules
from tenloom.classic.spellings import stands_for as _stands_for
from tenloom.classic.tvm.runtime import container, executor, module, ndarray, params, vm
from tenloom.classic.tvm.runtime.container import ShapeTuple, String
from tenloom.classic.tvm.runtime.module import Module, enabled, load_module, system_lib
from tenloom.classic.tvm.runtime.ndarray import *  # noqa: F403
from tenloom.classic.tvm.runtime.params import *  # noqa: F403
from tenloom.ir import ops as _ops
from tenloom.ir.ops import const
from tenloom.ir.vectors import split_dtype as _split_dtype
from tenloom.target.machine import thread_count as num_threads


class DataTypeCode(_IntEnum):
    """DLPack's numbers for the kinds of value."""

    INT, UINT, FLOAT, HANDLE, BFLOAT = range(5)


class DataType(str):
    """The name of a dtype, which also knows its parts."""

    def __new__(cls, type_str: Any) -> "DataType":
        if str(type_str) == "handle":
            return super().__new__(cls, type_str)
        element, lanes = _split_dtype(type_str)
        return super().__new__(cls, _dtypes.canonical(element) + (f"x{lanes}" if lanes else ""))

    @property
    def _element(self) -> str:
        return self.partition("x")[0]

    @property
    def lanes(self) -> int:
        """The elements of a value."""
        return int(self.partition("x")[2] or 1)

    @property
    def bits(self) -> int:
        """The bits of an element. A bool has one, though it takes a byte."""
        return {"bool": 1, "handle": 64}.get(self._element) or _dtypes.BITS[self._element]

    @property
    def type_code(self) -> int:
        """DLPack's number for the kind of value. A bool counts as unsigned."""
        if self == "handle":
            return DataTypeCode.HANDLE
        return _dtypes.dlpack_code("uint8" if self._element == "bool" else self._element) & 0xFF

    def itemsize(self) -> int:
        """Return the bytes of a value."""
        return (self.bits + 7) // 8 * self.lanes


def convert(value: Any) -> Any:
    """Turn numbers into constants, inside lists and dictionaries too."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return _ops.const(value) if isinstance(value, int | float | _np.number) else value


@_stands_for(callable)
def PackedFunc(function: Any) -> Any:
    """Any function. Kernels call Python's own, so none needs wrapping."""
    return function


@_stands_for(lambda value: type(value).__module__.startswith("tenloom."))
def Object() -> None:
    """Any node or container of the compiler."""
    _absent.refuse("runtime.Object", "an Object cannot be made")


convert_to_object = convert

__all__ = [
    "DataType", "Module", "PackedFunc", "const", "container", "convert", "enabled", "executor", "load_module", "module",
    "ndarray", "num_threads", "params", "vm",
]  # fmt: skip
__all__ += ["DataTypeCode", "Object", "ShapeTuple", "String", "convert_to_object", "system_lib"]
__all__ += ndarray.__all__
__all__ += params.__all__
_add_submodules(__name__, "object_generic packed_func")
__getattr__ = _absent.attributes(__name__)
