"""The trigonometric functions and their inverses."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from tenloom.base import dtypes
from tenloom.codegen.llvm.elementary import coefficients
from tenloom.codegen.llvm.elementary.floats import (
    by_width,
    except_rarely,
    flipped,
    fraction_bits,
    from_c_library,
    horner,
    in_parts,
    odd_series,
    rounder,
    sign_bit,
)
from tenloom.codegen.llvm.number import Number

_HALF_PI = functools.reduce(lambda rest, k: 1 + rest * k / (2 * k + 1), range(200, 0, -1), Fraction(1))


def _circular(name: str, x: Number) -> Number:
    """Return sin, cos or tan, from the sine and cosine of what is left after whole quarter turns."""
    if x.builder.machine.has_fma:
        limit, parts = by_width(x, 2**20, 2**45), in_parts(_HALF_PI, *[fraction_bits(x) + 1] * 3)
    elif x.dtype == "float32":
        return _circular(name, x.to("fpext", "float64")).to("fptrunc", x.dtype)
    else:
        limit, parts = 2**20, in_parts(_HALF_PI, 33, 33, 33, 53)  # Short, so that the products are exact.
    rest = size = abs(x)
    aligner = rounder(x) + (name == "cos")  # A cosine is the sine of a quarter turn more.
    shifted = size.times_plus(2 / math.pi, aligner)
    for part in parts:
        rest = (shifted - aligner).times_plus(-part, rest)
    square, quarters, top = rest * rest, shifted.reinterpreted(), dtypes.BITS[x.dtype] - 1
    sine, cosine = odd_series(rest, square, coefficients.SIN), horner(square, (*coefficients.COS[x.dtype], 1))
    is_even = (quarters & 1).equals(0)
    result = cosine.unless(is_even, sine)
    if name == "tan":
        result, sign = result / sine.unless(is_even, cosine), quarters << top
    else:
        sign = quarters << top - 1 & 1 << top
    result = flipped(result, sign if name == "cos" else sign ^ sign_bit(x))
    return except_rarely(result, size > limit, lambda: from_c_library(name, x))


def _half_angle(x: Number) -> tuple[Number, Number]:
    """Tell where |x| is above a half. Return half of its acos there, and its asin elsewhere."""
    size = abs(x)
    is_large = size > 0.5
    square = (x * x).unless(is_large, size.times_plus(-0.5, 0.5))
    return is_large, odd_series(size.unless(is_large, square.call("sqrt")), square, coefficients.ASIN)


def _asin(x: Number) -> Number:
    is_large, angle = _half_angle(x)
    return angle.unless(is_large, angle.times_plus(-2, math.pi / 2)).call("copysign", x)


def _acos(x: Number) -> Number:
    is_large, angle = _half_angle(x)
    signed = angle.call("copysign", x)
    return (math.pi / 2 - signed).unless(is_large, signed.times_plus(2, x.like(0).unless(x < 0, math.pi)))


def _angle(ratio: Number, is_steep: Number) -> Number:
    """Return the atan of a ratio from 0 to 1, or of its reciprocal where `is_steep`."""
    angle = odd_series(ratio, ratio * ratio, coefficients.ATAN)
    return angle.unless(is_steep, math.pi / 2 - angle)


def _atan(x: Number) -> Number:
    size = abs(x)
    return _angle(size.unless(size > 1, 1 / size), size > 1).call("copysign", x)


def _atan2(y: Number, x: Number) -> Number:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    longer = run.unless(is_steep, rise)
    ratio = rise.unless(is_steep, run) / longer
    ratio = ratio.unless(rise.equals(run), x.like(1).unless(longer.equals(0), 0))  # Two zeros or two infinities.
    angle = _angle(ratio, is_steep)
    return angle.unless(x.reinterpreted() < 0, math.pi - angle).call("copysign", y)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    **{name: functools.partial(_circular, name) for name in ("sin", "cos", "tan")},
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
    "atan2": _atan2,
}
