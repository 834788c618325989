"""Powers, roots and remainders. A result that the dtype can hold is exact."""

import functools
import math
import operator

from tenloom.codegen.llvm.elementary import coefficients
from tenloom.codegen.llvm.elementary.exponentials import nearest_exponent
from tenloom.codegen.llvm.elementary.floats import (
    LN2,
    avx512,
    bias,
    by_width,
    cancelled,
    except_rarely,
    fills_avx512,
    fraction_bits,
    from_c_library,
    horner,
    in_parts,
    power_of_two,
    scaled,
    split,
)
from tenloom.codegen.llvm.number import Number

_LARGEST_MULTIPLIED_POWER = 4


def _two_sum(larger: Number, smaller: Number) -> tuple[Number, Number]:
    """Return a sum, and what its rounding lost."""
    total = larger + smaller
    return total, larger - total + smaller


def _two_product(a: Number, b: Number) -> tuple[Number, Number]:
    """Return a product, and what its rounding lost."""
    product = a * b
    return product, cancelled(a, b, -product)


def _short_ln2(x: Number) -> list[float]:
    return in_parts(LN2, int(by_width(x, 16, 42)), 53)


def _fine_log(mantissa: Number, exponent: Number) -> tuple[Number, Number]:
    """Return a logarithm as the sum of two floats, since the exponential magnifies its error. It is 2 atanh(s)."""
    f, (ln2, ln2_low) = mantissa - 1, _short_ln2(mantissa)
    inverse = 2 / (mantissa + 1)
    twice = f * inverse  # 2s
    twice_low = cancelled(twice, f * -0.5, f - twice) * inverse
    fitted = coefficients.FINE_ATANH[f.dtype]
    *higher, third = (each / 4 ** (len(fitted) - at) for at, each in enumerate(fitted))
    if f.dtype == "float32":
        square = twice * twice
        tail, tail_low = twice * square * horner(square, (*higher, third)), exponent * ln2_low
    else:
        square, square_low = _two_product(twice, twice)
        cube, cube_low = _two_product(twice, square)
        factor, factor_low = _two_sum(f.like(third), square * horner(square, higher))
        tail, tail_low = _two_product(cube, factor)
        tail_low = twice.times_plus(square_low, cube_low).times_plus(factor, cube.times_plus(factor_low, tail_low))
        tail_low = exponent.times_plus(ln2_low, tail_low)
    leading, lost = _two_sum(exponent * ln2, twice)
    high, lost_again = _two_sum(leading, tail)
    return high, twice_low.times_plus(square.times_plus(0.25, 1), tail_low) + lost + lost_again


def _fine_exp(high: Number, low: Number) -> Number:
    """Return exp(high + low), rounding little more than once."""
    (exponent, bits), (ln2, ln2_low) = nearest_exponent(high, 2 * bias(high)), _short_ln2(high)
    near, low = exponent.times_plus(-ln2, high), exponent.times_plus(-ln2_low, low)
    rest, (leading, lost) = near + low, _two_sum(high.like(1), near)
    return scaled(
        leading + (rest * rest).times_plus(horner(rest, coefficients.EXP[high.dtype]), lost + low), exponent, bits
    )


def power(x: Number, y: Number) -> Number:
    """Return x to the power y, as C's `pow` does."""
    size = abs(x)
    high, low = _fine_log(*split(size))
    product, product_low = _two_product(y, high)
    usual, is_extreme = _fine_exp(product, y.times_plus(low, product_low)), ~(abs(product) < by_width(x, 150, 1000))

    def with_special_cases() -> Number:
        growth = (size - 1) * math.inf * y
        result = usual.unless(is_extreme, growth.unless(growth < 0, 0)).unless(y.equals(0) | size.equals(1), 1)
        is_whole, is_even = (each.call("trunc").equals(each) for each in (y, y * 0.5))
        result = result.unless(is_whole & ~is_even, result.call("copysign", x))
        return result.unless((x < 0) & (x > -math.inf) & ~is_whole, math.nan)

    return except_rarely(usual, is_extreme | (x < 0), with_special_cases)


def simple_power(x: Number, exponent: float) -> Number | None:
    """Raise to one of the powers that products, a quotient or a square root give. None for any other."""
    if exponent in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        return functools.reduce(operator.mul, [x] * int(exponent))
    if abs(exponent) == 0.5:
        root = (x + 0).unless(x.equals(-math.inf), math.inf).call("sqrt")  # Unlike a root, a power of -0 is 0.
        return root if exponent > 0 else 1 / root
    return 1 / x if exponent == -1 else None


def rsqrt(x: Number) -> Number:
    """Return 1 / sqrt(x)."""
    return 1 / x.call("sqrt")


def cbrt(x: Number) -> Number:
    """Return the cube root, by one step of Halley's method."""
    mantissa, exponent = split(abs(x), 2)
    third, bits = nearest_exponent(exponent, bias(x), 1 / 3)
    left = third.times_plus(-3, exponent)

    def power_of(base: float) -> Number:
        """A parabola gives it, since the exponent that is left is -1, 0 or 1."""
        return horner(left, ((base + 1 / base) / 2 - 1, (base - 1 / base) / 2, 1))

    guess = horner(mantissa, coefficients.CBRT[x.dtype]) * power_of(2 ** (1 / 3))
    cube = avx512("scalef", mantissa, left) if fills_avx512(x) else mantissa * power_of(2)
    excess = cancelled(guess * guess, guess, -cube)
    root = guess.times_plus(excess / excess.times_plus(-2, cube * -3), guess)
    if fills_avx512(x):
        return avx512("scalef", root, third).call("copysign", x)  # An infinite exponent overrules a NaN.
    return (root * power_of_two(bits)).call("copysign", x).unless(~(abs(exponent) < math.inf), x)


def hypot(x: Number, y: Number) -> Number:
    """Return sqrt(x² + y²). Numbers whose squares would overflow or underflow are scaled first."""
    size, limit, step = abs(x) + abs(y), by_width(x, 2.0**40, 2.0**400), by_width(x, 2.0**90, 2.0**700)
    scale, back = (x.like(1).unless(size > limit, 1 / by).unless(size < 1 / limit, by) for by in (step, 1 / step))
    a, b = x * scale, y * scale
    return (a.times_plus(a, b * b).call("sqrt") * back).unless(
        abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf
    )


def fmod(x: Number, y: Number) -> Number:
    """Return the remainder with the sign of x."""
    if not x.builder.machine.has_fma:
        return from_c_library("fmod", x, y)
    size, divisor = abs(x), abs(y)
    quotient = (size / divisor).call("trunc")  # It may be one too large.
    rest = (-quotient).call("fma", divisor, size)
    usual = rest.unless(rest < 0, rest + divisor).call("copysign", x)
    return except_rarely(
        usual, (quotient >= 2.0 ** fraction_bits(x)) | rest.is_nan(), lambda: from_c_library("fmod", x, y)
    )
