"""`tvm.runtime`."""

from enum import IntEnum as _IntEnum
from typing import Any

import numpy as _np

from tenloom.base import dtypes as _dtypes
from tenloom.classic.tvm.runtime import container, executor, module, ndarray, params, vm
from tenloom.classic.tvm.runtime.container import ShapeTuple, String
from tenloom.classic.tvm.runtime.module import Module, enabled, load_module
from tenloom.classic.tvm.runtime.ndarray import *  # noqa: F403
from tenloom.classic.tvm.runtime.params import *  # noqa: F403
from tenloom.ir import ops as _ops
from tenloom.ir.ops import const
from tenloom.runtime import Function as PackedFunc
from tenloom.runtime.registry import register_func as _register_func
from tenloom.target.machine import thread_count as num_threads


class DataTypeCode(_IntEnum):
    """DLPack's numbers for the kinds of value."""

    INT, UINT, FLOAT, HANDLE, BFLOAT = range(5)


class DataType(str):
    """The name of a dtype, which also knows its parts."""

    lanes = 1

    def __new__(cls, type_str: Any) -> "DataType":
        return super().__new__(cls, type_str if str(type_str) == "handle" else _dtypes.canonical(type_str))

    @property
    def bits(self) -> int:
        """The bits of a value. A bool has one, though it takes a byte."""
        return 1 if self == "bool" else 64 if self == "handle" else _dtypes.BITS[self]

    @property
    def type_code(self) -> int:
        """DLPack's number for the kind of value. A bool counts as unsigned."""
        if self == "handle":
            return DataTypeCode.HANDLE
        return _dtypes.dlpack_code("uint8" if self == "bool" else self) & 0xFF


def convert(value: Any) -> Any:
    """Turn numbers into constants, inside lists and dictionaries too."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return _ops.const(value) if isinstance(value, int | float | _np.number) else value


def _random_fill(array: ndarray.NDArray) -> None:
    # From 1, so that narrow integers are never all zero. Sixteenths are exact in every dtype, so none rounds to 10.
    array.copyfrom(_np.random.default_rng().integers(16, 160, array.shape, _np.uint8) / _np.float32(16))


_register_func("tvm.contrib.random.random_fill", _random_fill)
_register_func("tvm.contrib.random.random_fill_for_measure", _random_fill)

__all__ = [
    "DataType", "Module", "PackedFunc", "const", "container", "convert", "enabled", "executor", "load_module", "module",
    "ndarray", "num_threads", "params", "vm",
]  # fmt: skip
__all__ += ["DataTypeCode", "ShapeTuple", "String"]
__all__ += ndarray.__all__
__all__ += params.__all__
