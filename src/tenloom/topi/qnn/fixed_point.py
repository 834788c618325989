"""Fixed-point arithmetic. Each function takes scalar expressions or NumPy arrays, so tables and kernels agree."""

import functools
import math
from typing import Any

import numpy as np

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.topi.sizes import refuse

INT32_MAX = 2**31 - 1
ROUNDINGS = ("double", "single", "single16", "away")


def fixed_point_multiplier(factor: Any) -> tuple[Any, Any]:
    """Return int32 arrays such that `factor` is nearest to `multiplier * 2 ** (shift - 31)`.

    The multiplier's top bit but one is set, unless the factor is below 2**-32, which makes every int32 zero.
    """
    factor = np.asarray(factor, "float64")
    if not np.all(np.abs(factor) < 2**29):
        raise refuse("requantize", f"the ratio of the scales is {np.abs(factor).max()}, and the limit is 2**29")
    fraction, shift = np.frexp(np.abs(factor))
    multiplier = np.floor(fraction * 2**31 + 0.5)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, 2**30, multiplier) * np.sign(factor), shift + carried
    vanishes = (shift < -31) | (factor == 0)
    return np.where(vanishes, 0, multiplier).astype("int32"), np.where(vanishes, -31, shift).astype("int32")


def converted(x: Any, dtype: str) -> Any:
    """Return a number, an array or an expression in a dtype."""
    return x if isinstance(x, int) else x.astype(dtype)


def least(a: Any, b: Any) -> Any:
    """Return the smaller of two values."""
    return ops.binary("min", a, b) if isinstance(a, Expr) or isinstance(b, Expr) else np.minimum(a, b)


def greatest(a: Any, b: Any) -> Any:
    """Return the larger of two values."""
    return ops.binary("max", a, b) if isinstance(a, Expr) or isinstance(b, Expr) else np.maximum(a, b)


def clamped(x: Any, low: Any, high: Any) -> Any:
    """Return the nearest value in a range."""
    return least(greatest(x, low), high)


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two values, both of which are computed."""
    if isinstance(condition, Expr):
        return ops.conditional("select", condition, if_true, if_false)
    return np.where(condition, if_true, if_false)


def high_product(a: Any, b: Any) -> Any:
    """Return `a * b / 2**31` of two int32, rounding ties upward. They must not both be the least int32."""
    return ((converted(a, "int64") * converted(b, "int64") + 2**30) >> 31).astype("int32")


def halved(x: Any, times: Any) -> Any:
    """Divide an int32 by `2 ** times`, from 1 to 32 times, rounding ties away from zero."""
    return (((x + (x >> 31)) >> (times - 1)) + 1) >> 1


def doubled(x: Any, times: int) -> Any:
    """Multiply by `2 ** times`, and return the nearest int32."""
    return clamped(x.astype("int64") << times, -INT32_MAX - 1, INT32_MAX).astype("int32")


def scaled(x: Any, multiplier: Any, shift: Any, rounding: str, shrinks: bool = False) -> Any:
    """Return an int32 times `multiplier * 2 ** (shift - 31)`. `shrinks` promises that the shift is negative.

    With "single16", x may be an int64 of 48 bits, and the shift must be below 15.
    """
    if rounding == "single16":
        product = x.astype("int64") * converted(least(((multiplier >> 15) + 1) >> 1, 2**15 - 1), "int64")
        return doubled(((product >> converted(14 - shift, "int64")) + 1) >> 1, 0)
    if rounding == "double":
        if shrinks:
            return halved(high_product(x, multiplier), -shift)
        left = greatest(shift, 0)
        product = high_product(clamped(x, ~(INT32_MAX >> left), INT32_MAX >> left) << left, multiplier)
        return select(shift < 0, halved(product, greatest(-shift, 1)), product)
    product = x.astype("int64") * converted(multiplier, "int64")
    if rounding == "away":
        product = product + (product >> 63)
    result = ((product >> converted(30 - shift, "int64")) + 1) >> 1
    return (result if shrinks else clamped(result, -INT32_MAX - 1, INT32_MAX)).astype("int32")


def top_bit(x: Any) -> Any:
    """Return the greatest power of two that is at most an int64 which is not negative, or 0 for 0."""
    for distance in (1, 2, 4, 8, 16, 32):
        x = x | (x >> distance)
    return x - (x >> 1)


def bit_length(x: Any) -> Any:
    """Return how many binary digits a positive int32 has."""
    length: Any = 1
    for distance in (16, 8, 4, 2, 1):
        length = length + select((x >> (length - 1 + distance)) > 0, distance, 0)
    return length


def _fixed(real: float, integer_bits: int = 0, bits: int = 31) -> int:
    return round(math.ldexp(real, bits - integer_bits))


def _times(a: Any, b: Any, bits: int) -> Any:
    """Multiply two numbers of 31 bits and a sign, or of 15 in an int32."""
    return high_product(a, b) if bits == 31 else (a * b + (1 << bits - 1)) >> bits


def exponential(x: Any, integer_bits: int, bits: int = 31) -> Any:
    """Return `exp(x)` with 31 or 15 fraction bits, of an x that is not positive and has as many bits in all.

    A polynomial covers a quarter, and each higher bit of x multiplies by a constant.
    """
    times, fixed = functools.partial(_times, bits=bits), functools.partial(_fixed, bits=bits)
    quarter, one = 1 << (bits - 2 - integer_bits), 2**bits - 1
    within = (x & (quarter - 1)) - quarter
    offset = (within << integer_bits) + fixed(1 / 8)
    square = times(offset, offset)
    higher = halved(times(square, square), 2) + times(square, offset)
    series = offset + halved(times(higher, fixed(1 / 3)) + square, 1)
    result = times(series, fixed(math.exp(-1 / 8))) + fixed(math.exp(-1 / 8))
    result = result if bits == 31 else least(result, one)
    for bit in range(min(integer_bits, 5) + 2):
        factor = fixed(math.exp(-(2.0 ** (bit - 2))))
        result = select(((within - x) & (quarter << bit)) > 0, times(result, factor), result)
    result = select(x < -128 * quarter, 0, result) if integer_bits > 5 else result
    return select(x < 0, result, one)


def _twice_reciprocal(x: Any, bits: int) -> Any:
    """Return `2 / (1 + x)` with two integer bits, for x from 0 to 1, by three of Newton's steps."""
    half = (x >> 1) + 2 ** (bits - 1)
    estimate = _times(half, _fixed(-32 / 17, 2, bits), bits) + _fixed(48 / 17, 2, bits)
    for _ in range(3):
        estimate = estimate + (_times(estimate, _fixed(1, 2, bits) - _times(half, estimate, bits), bits) << 2)
    return estimate


def reciprocal(x: Any) -> Any:
    """Return `1 / (1 + x)` for x from 0 to 1, both with 31 fraction bits."""
    return doubled(_twice_reciprocal(x, 31), 1)


def sigmoid16(x: Any) -> Any:
    """Return the sigmoid with 15 fraction bits, of an int32 that holds 3 integer bits and 12 fraction bits."""
    upper = least(_twice_reciprocal(exponential(least(x, -x), 3, 15), 15) << 1, 2**15 - 1)
    return select(x > 0, upper, select(x < 0, 2**15 - 1 - upper, 2**14))


def tanh16(x: Any, integer_bits: int) -> Any:
    """Return the tanh with 15 fraction bits, of an int32 that holds 15 bits, of which up to 6 are integer bits."""
    size = least((_twice_reciprocal(exponential(least(x, -x), integer_bits + 1, 15), 15) - 2**13) << 2, 2**15 - 1)
    return select(x > 0, size, select(x < 0, -size, 0))


def inverse_root(x: Any) -> tuple[Any, Any]:
    """Return a multiplier and a shift for `1 / sqrt(x)` of an int32, by five of Newton's steps. 0 counts as 1."""
    pairs = (29 - bit_length(greatest(x, 2))) >> 1  # Of bits, to bring x between 2**27 and 2**29.
    normal = (x << 2 * greatest(pairs, 0)) >> 2 * greatest(-pairs, 0)
    half = halved(normal >> 1, 1)
    estimate = half * 0 + _fixed(1, 3)
    for _ in range(5):
        cube = doubled(high_product(high_product(estimate, estimate), estimate), 6)
        estimate = doubled(high_product(estimate, _fixed(1.5, 3)) - high_product(half, cube), 3)
    multiplier = high_product(estimate, _fixed(math.sqrt(0.5))) << greatest(pairs - 11, 0)
    return select(x > 1, multiplier, INT32_MAX), select(x > 1, least(pairs - 11, 0), 0)


def rounded(x: Any) -> Any:
    """Round an array of floats, with ties away from zero."""
    return np.trunc(x) + np.trunc(np.modf(x)[0] * 2)
