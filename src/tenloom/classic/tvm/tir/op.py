"""`tvm.tir.op`: every scalar function, with those that Tenloom spells as operators or as calls."""

import functools
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import functions as _functions
from tenloom.ir import ops
from tenloom.ir.calls import (
    call_extern,
    call_intrin,
    call_llvm_intrin,
    call_llvm_pure_intrin,
    call_packed,
    call_pure_extern,
)
from tenloom.ir.expr import Expr
from tenloom.ir.functions import *  # noqa: F403
from tenloom.te import comm_reducer, max, min, sum

add, subtract, multiply, shift_left, shift_right, bitwise_and, bitwise_or, bitwise_xor = (
    functools.partial(ops.binary, op) for op in ("add", "sub", "mul", "shl", "shr", "and", "or", "xor")
)
bitwise_not = functools.partial(ops.unary, "not")


def copysign(x1: Any, x2: Any) -> Expr:
    """Return the magnitude of x1 with the sign of x2."""
    dtype = dtypes.promote(ops.convert(x1).dtype, ops.convert(x2).dtype)
    wide, symbol = ("float64", "copysign") if dtype == "float64" else ("float32", "copysignf")
    result = call_pure_extern(wide, symbol, ops.cast(wide, x1), ops.cast(wide, x2))
    return ops.cast(dtype, result) if dtype in dtypes.FLOATS else result


def exp10(x: Any) -> Expr:
    """Return 10 to the power x."""
    return ops.binary("pow", 10, x)


def clz(x: Any) -> Expr:
    """Return the number of zero bits above the highest one that is set."""
    value = ops.convert(x)
    return ops.cast("int32", call_llvm_pure_intrin(value.dtype, "llvm.ctlz", 1, value))


def infinity(dtype: Any) -> Expr:
    """Return positive infinity."""
    return ops.const(float("inf"), dtype)


def likely(cond: Any) -> Expr:
    """Return a condition as it is. Lowering finds for itself the iterations in which a guard holds."""
    return ops.convert(cond)


__all__ = [
    "add", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "call_extern", "call_intrin", "call_llvm_intrin",
    "call_llvm_pure_intrin", "call_packed", "call_pure_extern", "clz", "comm_reducer", "copysign", "exp10",
    "infinity", "likely", "max", "min", "multiply", "shift_left", "shift_right", "subtract", "sum",
]  # fmt: skip
__all__ += _functions.__all__
