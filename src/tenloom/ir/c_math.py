"""The rarer functions of C's library, in terms of bits and of other operations."""

from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import call_llvm_pure_intrin, call_pure_extern
from tenloom.ir.expr import Expr
from tenloom.ir.functions import isnan


def _floats(*values: Any) -> list[Expr]:
    dtype = dtypes.promote(ops.convert(values[0]).dtype, ops.convert(values[-1]).dtype)
    return [ops.cast(dtype if dtype in dtypes.FLOATS else "float32", each) for each in values]


def _in_c(name: str, x: Expr, other: Expr) -> Expr:
    wide, symbol = ("float64", name) if x.dtype == "float64" else ("float32", f"{name}f")
    other = ops.cast(wide, other) if other.dtype in dtypes.FLOATS else other
    return ops.cast(x.dtype, call_pure_extern(wide, symbol, ops.cast(wide, x), other))


def copysign(x1: Any, x2: Any) -> Expr:
    """Return the magnitude of x1 with the sign of x2."""
    return _in_c("copysign", *_floats(x1, x2))


def ldexp(x1: Any, x2: Any) -> Expr:
    """Return x1 times 2 to the power x2, which is an integer."""
    exponent = ops.convert(x2)
    if exponent.dtype in ("int64", "uint32", "uint64"):  # Beyond this, every result is zero or infinite.
        exponent = ops.binary("min", exponent, 1 << 16)
        exponent = ops.binary("max", exponent, -1 << 16) if exponent.dtype == "int64" else exponent
    return _in_c("ldexp", _floats(x1)[0], ops.cast("int32", exponent))


def nextafter(x1: Any, x2: Any) -> Expr:
    """Return the neighbour of x1 in the direction of x2."""
    x, towards = _floats(x1, x2)
    word, zero = f"int{dtypes.BITS[x.dtype]}", ops.const(0, x.dtype)
    one, least = ops.const(1, word), ops.reinterpret(x.dtype, ops.const(1, word))
    # Floats of one sign are ordered as their bits are.
    step = ops.conditional("select", (x < towards).equal(x > zero), one, -one)
    result = ops.reinterpret(x.dtype, ops.reinterpret(word, x) + step)
    result = ops.conditional("select", x.equal(zero), ops.conditional("select", towards > zero, least, -least), result)
    result = ops.conditional("select", x.equal(towards), towards, result)
    return ops.conditional("select", isnan(x) | isnan(towards), x + towards, result)


def exp10(x: Any) -> Expr:
    """Return 10 to the power x."""
    return ops.binary("pow", 10, x)


def clz(x: Any) -> Expr:
    """Return the number of zero bits above the highest one that is set."""
    value = ops.convert(x)
    return ops.cast("int32", call_llvm_pure_intrin(value.dtype, "llvm.ctlz", 1, value))
