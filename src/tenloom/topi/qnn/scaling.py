"""From one scale to another. A parameter is a number, or a tensor that broadcasts to the data."""

from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.qnn.fixed_point import INT32_MAX, ROUNDINGS, clamped, greatest, least, scaled, select, top_bit
from tenloom.topi.sizes import need_choice, refuse
from tenloom.topi.stages import combined, need_float

Limits = tuple[int, int] | None
_HALF = 27  # Bits in the low part of a 53-bit number, so that products of parts fit an int64.


def need_integers(name: str, data: Tensor, most_bits: int = 32) -> None:
    """Refuse a tensor unless it has integers that fit a signed type of some width."""
    if data.dtype not in dtypes.INTEGERS or dtypes.BITS[data.dtype] > most_bits or data.dtype in ("uint32", "uint64"):
        raise refuse(name, f"{data.name} is {data.dtype}, not an integer type of at most {most_bits} bits")


def limits_of(name: str, dtype: str, limits: Limits) -> tuple[int, int]:
    """Return the range of a result: that of its dtype, unless a narrower one is given."""
    need_choice(name, "out_dtype", dtype, ("int8", "uint8", "int16", "uint16", "int32"))
    low, high = dtypes.integer_range(dtype)
    if limits is not None and not low <= limits[0] <= limits[1] <= high:
        raise refuse(name, f"the limits {list(limits)} are not a range of {dtype}")
    return limits or (low, high)


def saturated(x: Expr, zero_point: Any, dtype: str, limits: tuple[int, int]) -> Expr:
    """Add a zero point to an int32, and return the nearest value within limits."""
    moved = x + ops.cast("int32", zero_point)
    return ops.cast(dtype, moved if limits == dtypes.integer_range("int32") else clamped(moved, *limits))


def _within_reach(x: Expr, dtype: str) -> Expr:
    """Narrow a whole number to int32, leaving room to add a zero point of a smaller dtype."""
    low, high = (-INT32_MAX - 1, INT32_MAX) if dtype == "int32" else (-(2**20), 2**20)
    return ops.cast("int32", clamped(x, ops.cast(x.dtype, low), ops.cast(x.dtype, high)))


def requantize(
    data: Tensor,
    multiplier: Any,
    shift: Any,
    rounding: str,
    zero_point: Any = 0,
    out_dtype: str = "int8",
    limits: Limits = None,
    shrinks: bool = False,
) -> Tensor:
    """Multiply by `multiplier * 2 ** (shift - 31)`, round, add a zero point and saturate.

    "single" rounds once with ties upward, and "away" once with ties away from zero. "double" rounds the product's
    high half with ties upward, and then its shift with ties away. `shrinks` promises that every shift is negative.
    "single16" is "single" with the multiplier's top 16 bits, which leaves room for int64 data of 48 bits.
    """
    need_integers("requantize", data, 64 if rounding == "single16" else 32)
    need_choice("requantize", "rounding", rounding, ROUNDINGS)
    bounds = limits_of("requantize", out_dtype, limits)

    def element(x: Expr, factor: Any, exponent: Any, zero: Any) -> Expr:
        x = x if x.dtype == "int64" else x.astype("int32")
        result = scaled(x, ops.cast("int32", factor), ops.cast("int32", exponent), rounding, shrinks)
        return saturated(
            result if shrinks and x.dtype == "int32" else _within_reach(result, out_dtype), zero, out_dtype, bounds
        )

    return combined("requantize", element, data, multiplier, shift, zero_point)


def requantize_float32(
    data: Tensor, factor: Any, zero_point: Any = 0, out_dtype: str = "int8", limits: Limits = None
) -> Tensor:
    """Multiply in float32, round ties to even, add a zero point and saturate, as ONNX does."""
    need_integers("requantize", data)
    bounds = limits_of("requantize", out_dtype, limits)

    def element(x: Expr, by: Any, zero: Any) -> Expr:
        return stored(te.round(x.astype("float32") * ops.cast("float32", by)), zero, out_dtype, bounds)

    return combined("requantize", element, data, factor, zero_point)


def stored(whole: Expr, zero_point: Any, dtype: str, limits: tuple[int, int]) -> Expr:
    """Add a zero point to a whole float, and return the nearest integer within limits. NaN gives 0."""
    moved = whole + ops.cast(whole.dtype, zero_point)
    low, high = (ops.const(float(each), whole.dtype) for each in limits)
    return ops.cast(dtype, ops.cast("int32", clamped(moved, low, high)))


def requantize_float64(
    data: Tensor, mantissa: Any, shift: Any, zero_point: Any = 0, out_dtype: str = "int8", limits: Limits = None
) -> Tensor:
    """Multiply as float64 would by `mantissa * 2 ** (shift - 53)`, round ties away from zero, and go on likewise.

    It uses integers alone. The data has up to 53 bits, the mantissa has 53 or is 0, and the shift is from -63 to 29.
    """
    need_integers("requantize", data, 64)
    bounds = limits_of("requantize", out_dtype, limits)

    def element(x: Expr, digits: Any, exponent: Any, zero: Any) -> Expr:
        exponent, ceiling = ops.cast("int64", exponent), ops.const(2**53 - 1)
        left = greatest(exponent + 1, 0)  # This much of the factor goes into the data, so that the rest is below 1/2.
        size = least(te.abs(x.astype("int64")), ceiling >> left) << left
        (a, b), (c, d) = ((each >> _HALF, each & (2**_HALF - 1)) for each in (size, ops.cast("int64", digits)))

        def above_53_bits(extra: Any) -> Any:
            return 2 * a * c + ((a * d + b * c + ((b * d + extra) >> _HALF)) >> (53 - _HALF))

        half_of_last_place = top_bit(above_53_bits(0))
        whole = ((above_53_bits(half_of_last_place) >> (left - 1 - exponent)) + 1) >> 1
        return saturated(_within_reach(select(x < 0, -whole, whole), out_dtype), zero, out_dtype, bounds)

    return combined("requantize", element, data, mantissa, shift, zero_point)


def quantize(
    data: Tensor, scale: Any, rounding: str, zero_point: Any = 0, out_dtype: str = "int8", limits: Limits = None
) -> Tensor:
    """Divide by a scale, round ties to "even" or "away" from zero, add a zero point and saturate."""
    need_float("quantize", data)
    need_choice("quantize", "rounding", rounding, ("even", "away"))
    bounds, working = limits_of("quantize", out_dtype, limits), dtypes.promote(data.dtype, "float32")

    def element(x: Expr, step: Any, zero: Any) -> Expr:
        ratio = x.astype(working) / ops.cast(working, step)
        if rounding == "even":
            return stored(te.round(ratio), zero, out_dtype, bounds)
        whole = te.trunc(ratio)
        outward = select(ratio < 0, whole - 1, whole + 1)
        return stored(select(te.abs(ratio - whole) >= 0.5, outward, whole), zero, out_dtype, bounds)

    return combined("quantize", element, data, scale, zero_point)


def dequantize(data: Tensor, scale: Any, zero_point: Any = 0) -> Tensor:
    """Subtract a zero point and multiply by a scale, in float32."""
    need_integers("dequantize", data)

    def element(x: Expr, step: Any, zero: Any) -> Expr:
        return (x.astype("int32") - ops.cast("int32", zero)).astype("float32") * ops.cast("float32", step)

    return combined("dequantize", element, data, scale, zero_point)
