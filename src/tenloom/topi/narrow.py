"""Conversions to and from floats of 8 bits or fewer and integers of fewer than 8. Each is held in one uint8."""

import math
from typing import Any, NamedTuple

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import need_choice, refuse
from tenloom.topi.stages import mapped

__all__ = ["decode_narrow", "encode_narrow"]


class _Float(NamedTuple):
    """A format of sign, exponent and mantissa. The bit patterns are those without the sign."""

    mantissa: int
    bias: int
    largest: int
    nan: int | None  # If it is the sign bit, there is no negative zero.
    infinity: int | None = None


_FLOATS = {
    "float8_e4m3fn": _Float(3, 7, 0x7E, 0x7F),
    "float8_e4m3fnuz": _Float(3, 8, 0x7F, 0x80),
    "float8_e5m2": _Float(2, 15, 0x7B, 0x7E, 0x7C),
    "float8_e5m2fnuz": _Float(2, 16, 0x7F, 0x80),
    "float4_e2m1fn": _Float(1, 1, 0x7, None),
}
_POWER_OF_TWO = "float8_e8m0fnu"
# The mantissa's width, the exponent's bias, and the integer type of the same size.
_WIDE = {"float32": (23, 127, "int32"), "float64": (52, 1023, "int64")}


def _select(condition: Expr, a: Any, b: Any) -> Expr:
    return ops.conditional("select", condition, a, b)


def _decoded(byte: Expr, dtype: str) -> Expr:
    width = dtypes.NARROW_BITS[dtype]
    if dtype in dtypes.NARROW_INTEGERS:
        top = (byte << (8 - width)).astype("uint8" if dtype.startswith("u") else "int8")
        return (top >> (8 - width)).astype("int8")
    bits = byte.astype("int32")
    if dtype == _POWER_OF_TWO:
        return _select(bits.equal(0xFF), math.nan, ops.reinterpret("float32", te.max(bits << 23, 1 << 22)))
    form, sign = _FLOATS[dtype], 1 << width - 1
    rest = bits & sign - 1
    normal = ops.reinterpret("float32", (rest << 23 - form.mantissa) + (127 - form.bias << 23))
    value = _select(rest < 1 << form.mantissa, rest.astype("float32") * 2.0 ** (1 - form.bias - form.mantissa), normal)
    if form.nan is not None:
        value = _select(bits.equal(sign) if form.nan == sign else rest > form.largest, math.nan, value)
    if form.infinity is not None:
        value = _select(rest.equal(form.infinity), math.inf, value)
    return _select((bits & sign).equal(0), value, -value)


def decode_narrow(data: Tensor, dtype: str) -> Tensor:
    """Return the exact values of the bit patterns of a narrow dtype: float32 for a float, and int8 for an integer."""
    need_choice("decode_narrow", "dtype", dtype, dtypes.NARROW_BITS)
    if data.dtype != "uint8":
        raise refuse("decode_narrow", f"{data.name} is {data.dtype}, but bit patterns are held in uint8")
    return mapped(data, lambda byte: _decoded(byte, dtype), "T_decode_narrow")


def _encoded_float(x: Expr, dtype: str, saturate: bool) -> Expr:
    form, sign = _FLOATS[dtype], 1 << dtypes.NARROW_BITS[dtype] - 1
    mantissa, bias, integer = _WIDE[x.dtype]
    size, dropped = te.abs(x), mantissa - form.mantissa
    bits = ops.reinterpret(integer, size)
    nearest_even = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped
    subnormal = te.round(te.min(size, 2.0 ** (1 - form.bias)) * 2.0 ** (form.bias - 1 + form.mantissa)).astype(integer)
    rest = _select(size < 2.0 ** (1 - form.bias), subnormal, nearest_even - (bias - form.bias << form.mantissa))
    overflow = form.largest if saturate or form.nan is None else form.infinity or form.nan
    rest = _select(rest > form.largest, overflow, rest)
    negative = ops.reinterpret(integer, x) < 0
    if form.nan is None:
        return _select(te.isnan(x), sign, _select(negative, rest | sign, rest))
    rest = _select(te.isnan(x), form.nan, rest)
    return _select(negative & (rest > 0) if form.nan == sign else negative, rest | sign, rest)


def _encoded_power(x: Expr, saturate: bool, rounding: str) -> Expr:
    size = te.abs(x).astype("float64")  # In which the least power, 2**-127, is a normal number.
    added = {"up": (1 << 52) - 1, "nearest": 1 << 51, "down": 0}[rounding]
    exponent = ((ops.reinterpret("int64", size) + added) >> 52) - (1023 - 127)
    if saturate:
        return _select(te.isnan(x), 0xFF, te.max(te.min(exponent, 0xFE), 0))
    return _select((size >= 2.0**-127) & (size <= 2.0**127), exponent, 0xFF)


def encode_narrow(data: Tensor, dtype: str, saturate: bool = True, rounding: str = "up") -> Tensor:
    """Convert to a narrow dtype, and return the bit patterns in uint8.

    Floats round to the nearest even. What is out of range becomes the largest finite value, or without `saturate`
    infinity or NaN, where the format has them. float8_e8m0fnu, which has only powers of two and no sign, takes
    its `rounding` of "up", "down" or "nearest". On the way to a narrow integer, an integer wraps. A float rounds
    towards zero, and gives zero if that is out of range.
    """
    need_choice("encode_narrow", "dtype", dtype, dtypes.NARROW_BITS)
    need_choice("encode_narrow", "rounding", rounding, ("up", "down", "nearest"))

    def element(x: Expr) -> Expr:
        if dtype in dtypes.NARROW_INTEGERS:
            if x.dtype in dtypes.FLOATS:
                low, high = dtypes.integer_range(dtype)
                x = _select((x > low - 1) & (x < high + 1), x, 0)
            return (x.astype("int32") & (1 << dtypes.NARROW_BITS[dtype]) - 1).astype("uint8")
        x = x.astype("float32" if x.dtype == "float32" or dtypes.BITS[x.dtype] < 32 else "float64")
        bits = _encoded_power(x, saturate, rounding) if dtype == _POWER_OF_TWO else _encoded_float(x, dtype, saturate)
        return bits.astype("uint8")

    return mapped(data, element, "T_encode_narrow")
