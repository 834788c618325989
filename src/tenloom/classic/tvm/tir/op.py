"""`tvm.tir.op`: every scalar function, with those that Tenloom spells as operators or as calls."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic import absent
from tenloom.ir import calls, ops, vectors
from tenloom.ir import functions as _functions
from tenloom.ir.c_math import clz, copysign, exp10, ldexp, nextafter
from tenloom.ir.calls import (
    call_extern,
    call_llvm_intrin,
    call_llvm_pure_intrin,
    call_packed,
    call_pure_extern,
)
from tenloom.ir.expr import Expr, FloatImm
from tenloom.ir.fixed_point import q_multiply_shift, q_multiply_shift_per_axis
from tenloom.ir.functions import *  # noqa: F403
from tenloom.script import scalars
from tenloom.te import comm_reducer, max, min, sum

add, subtract, multiply, shift_left, shift_right, bitwise_and, bitwise_or, bitwise_xor = (
    functools.partial(vectors.lanewise, functools.partial(ops.binary, op))
    for op in ("add", "sub", "mul", "shl", "shr", "and", "or", "xor")
)
bitwise_not = functools.partial(ops.unary, "not")
pow, vscale, ret, address_of = _functions.power, _functions.vscale, calls.ret, calls.address_of
tvm_access_ptr, tvm_storage_sync, type_annotation = scalars.access_ptr, scalars.storage_sync, scalars.type_annotation
tvm_fill_fragment, tvm_load_matrix_sync, tvm_mma_sync, tvm_store_matrix_sync = (
    functools.partial(calls.call_intrin, "handle", name) for name in calls.MATRIX_INSTRUCTIONS
)


class _WrittenFloat(FloatImm):
    """A constant whose `value` is as it was written. It stands for the rounded one, but a zero divides no constant."""

    __slots__ = ()

    def __new__(cls, dtype: str, value: float) -> "_WrittenFloat":
        made = object.__new__(cls)
        made._fill("const", dtype)
        made.value = value
        return made

    def asobject(self) -> Expr:
        return FloatImm(self.dtype, self.value)

    def __rtruediv__(self, other: Any) -> Any:  # Being its own, it is asked first.
        return self._operate("truediv", other, self)

    def _operate(self, op: str, left: Any, right: Any) -> Any:
        divisor = right.value if isinstance(right, FloatImm) else right if isinstance(right, int | float) else None
        if op == "truediv" and divisor == 0 and isinstance(left, FloatImm | int | float):
            raise ProgramError.here(f"`{left}` is divided by zero", "For infinity, use tir.infinity(dtype).")
        return super()._operate(op, left, right)

    def same_as(self, other: object) -> bool:
        return isinstance(other, FloatImm) and self.asobject() is other.asobject()

    def __repr__(self) -> str:
        return repr(self.asobject())


def const(value: Any, dtype: Any = None) -> Any:
    """Return a constant, which remembers a float as it was given."""
    made = vectors.const(value, dtype)
    if not isinstance(made, FloatImm) or not isinstance(value, int | float) or not math.isfinite(value):
        return made
    return _WrittenFloat(made.dtype, float(value)) if made.value != value or value == 0 else made


def call_intrin(dtype: Any, func_name: Any, *args: Any) -> Any:
    """Apply a built-in function by its name, such as `tir.exp`."""
    name = getattr(func_name, "name", func_name)
    if not isinstance(name, str):
        raise ProgramError.here(f"{name!r} is not the name of a built-in function")
    if (own := name.removeprefix("tir.")) in ("call_extern", "call_pure_extern", "call_packed") and args:
        callee = getattr(args[0], "value", args[0])
        return getattr(calls, own)(*[dtype] * (own != "call_packed"), callee, *args[1:])
    if own in _COMPOSITES:
        result = _COMPOSITES[own](*args)
        return result if result.dtype in ("void", "handle") else vectors.cast(dtype, result)
    return vectors.lanewise(functools.partial(calls.call_intrin, vectors.split_dtype(dtype)[0], name), *args)


def infinity(dtype: Any) -> Expr:
    """Return positive infinity."""
    return ops.const(float("inf"), dtype)


def undef(dtype: Any = "int32") -> Any:
    """Return a value that may be any. It is zero."""
    return vectors.const(0, dtype)


def _joining(join: Callable[..., Expr]) -> Callable[..., Expr]:
    @functools.wraps(join)
    def joined(*conds: Any) -> Expr:
        if not conds:
            raise ValueError(f"{join.__name__} needs at least one condition")
        return join(*conds)

    return joined


def likely(cond: Any) -> Expr:
    """Return a condition as it is. Lowering finds for itself the iterations in which a guard holds."""
    return ops.convert(cond)


def tvm_thread_invariant(cond: Any) -> Expr:
    """Return a condition as it is. Lowering finds for itself which conditions are the same in every thread."""
    return ops.convert(cond)


globals().update(all=_joining(_functions.all), any=_joining(_functions.any))

# What is a built-in to classic TVM, and is made of other operations here.
_COMPOSITE_NAMES = """bitwise_and bitwise_not bitwise_or bitwise_xor clz copysign exp10 isfinite isinf isnan ldexp
    likely nextafter q_multiply_shift q_multiply_shift_per_axis ret shift_left shift_right tvm_access_ptr
    tvm_thread_invariant vscale"""
_COMPOSITES = {name: globals()[name] for name in _COMPOSITE_NAMES.split()}

__all__ = [
    "add",
    "address_of",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "call_extern",
    "call_intrin",
    "call_llvm_intrin",
    "call_llvm_pure_intrin",
    "call_packed",
    "call_pure_extern",
    "clz",
    "comm_reducer",
    "const",
    "copysign",
    "exp10",
    "infinity",
    "ldexp",
    "likely",
    "max",
    "min",
    "multiply",
    "nextafter",
    "pow",
    "q_multiply_shift",
    "q_multiply_shift_per_axis",
    "ret",
    "shift_left",
    "shift_right",
    "subtract",
    "sum",
    "tvm_access_ptr",
    "tvm_fill_fragment",
    "tvm_load_matrix_sync",
    "tvm_mma_sync",
    "tvm_storage_sync",
    "tvm_store_matrix_sync",
    "tvm_thread_invariant",
    "type_annotation",
    "undef",
    "vscale",
]  # fmt: skip
__all__ += _functions.__all__


__getattr__ = absent.attributes(__name__)
