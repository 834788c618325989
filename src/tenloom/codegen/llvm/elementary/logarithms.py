"""Logarithms, and the inverse hyperbolic functions."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from tenloom.codegen.llvm.elementary import coefficients
from tenloom.codegen.llvm.elementary.floats import LN2, by_width, fraction_bits, horner, in_parts, split
from tenloom.codegen.llvm.number import Number

# 10 is 2³ / (1 - 1/5).
_LN10 = 3 * LN2 + sum(Fraction(1, k * 5**k) for k in range(1, 60))


def _from_parts(
    mantissa: Number, exponent: Number, extra: Number | None = None, base: Fraction = Fraction(1)
) -> Number:
    """Return (log(mantissa * 2**exponent) + extra) / base."""
    f = mantissa - 1
    if f.dtype == "float32":
        first, second = f * f, horner(f, coefficients.LOG[f.dtype])
    else:
        first = f / (f + 2)  # The logarithm is twice its atanh, and twice it is f - f * first.
        square = first * first
        second = square.times_plus(horner(square, [2 * each for each in coefficients.ATANH[f.dtype]]), -f)
    # The first part's product with an exponent is exact. Both are positive, since the exponent may be infinite.
    high, low = in_parts(LN2 / base, int(by_width(f, 16, 42)), 53, rounding=math.floor)
    if base == 1:
        small = exponent * low if extra is None else exponent.times_plus(low, extra)
        return exponent.times_plus(high, f + first.times_plus(second, small))
    scale = float(1 / base)
    if not low:
        return exponent + f.times_plus(scale, first * scale * second)
    return exponent.times_plus(high, f.times_plus(scale, (first * scale).times_plus(second, exponent * low)))


def _log(x: Number, base: Fraction = Fraction(1)) -> Number:
    return _from_parts(*split(x), base=base)


def _log_of_one_more(x: Number, doubled: Number | None = None) -> Number:
    """Return log(1 + x), and in the lanes where `doubled` holds, log(2 + 2x)."""
    whole = x + 1
    # What that sum lost counts by the logarithm's slope, for which a rough reciprocal is enough.
    slope = (x.like(1).reinterpreted() * 2 - whole.reinterpreted()).reinterpreted()
    lost = ((x - (whole - 1)) * slope).unless(x > 2.0 ** fraction_bits(x), 0)
    mantissa, exponent = split(whole)
    return _from_parts(mantissa, exponent if doubled is None else exponent.unless(doubled, exponent + 1), lost)


def _is_huge(x: Number) -> Number:
    """Tell where 1 is nothing beside x."""
    return x > 2.0 ** (fraction_bits(x) + 2)


def _log1p(x: Number) -> Number:
    return _log_of_one_more(x).call("copysign", x)


def _asinh(x: Number) -> Number:
    size, square = abs(x), x * x
    beyond_one = size + square / ((square + 1).call("sqrt") + 1)
    return _log_of_one_more(beyond_one.unless(_is_huge(size), size), _is_huge(size)).call("copysign", x)


def _acosh(x: Number) -> Number:
    excess = x - 1
    beyond_one = excess + excess.times_plus(excess, excess + excess).call("sqrt")
    return _log_of_one_more(beyond_one.unless(_is_huge(x), x), _is_huge(x)).unless(x < 1, math.nan)


def _atanh(x: Number) -> Number:
    size = abs(x)
    return (_log_of_one_more(size / (1 - size) * 2) * 0.5).call("copysign", x)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    "log": _log,
    "log2": functools.partial(_log, base=LN2),
    "log10": functools.partial(_log, base=_LN10),
    "log1p": _log1p,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}
