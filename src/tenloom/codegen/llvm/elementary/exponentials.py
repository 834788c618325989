"""The exponential, and the functions that are made of it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from tenloom.codegen.llvm import values
from tenloom.codegen.llvm.elementary import coefficients
from tenloom.codegen.llvm.elementary.floats import (
    LN2,
    at_most,
    bias,
    by_width,
    fills_avx512,
    fraction_bits,
    has_avx512,
    horner,
    in_parts,
    looked_up,
    odd_series,
    power_of_two,
    rounder,
    scaled,
)
from tenloom.codegen.llvm.number import Number

# A piece of a piecewise polynomial is numbered by the bits from this one up.
_PIECE_BIT = 20


def _ln2_in_parts(x: Number) -> list[float]:
    """Return ln 2 in two parts. The first has so few bits that multiplying it by an exponent is exact."""
    return in_parts(LN2, int(by_width(x, 12, 36)), 53)


def nearest_exponent(x: Number, offset: int, factor: float = 1 / math.log(2)) -> tuple[Number, Number]:
    """Round `x * factor` to an integer. Also return bits that end in that plus `offset`."""
    aligner = rounder(x) + offset
    shifted = x + aligner if factor == 1 else x.times_plus(factor, aligner)
    return shifted - aligner, shifted.reinterpreted()


def _rest(x: Number, exponent: Number) -> Number:
    high, low = _ln2_in_parts(x)
    return exponent.times_plus(-low, exponent.times_plus(-high, x))


def _in_parts(x: Number, offset: int, in_base_2: bool) -> tuple[Number, Number, Number]:
    """Return f and e, of which the power is f * 2**e, and bits that end in `e + offset`."""
    exponent, bits = nearest_exponent(x, offset, 1 if in_base_2 else 1 / math.log(2))
    rest = (x - exponent) * math.log(2) if in_base_2 else _rest(x, exponent)
    return horner(rest, (*coefficients.EXP[x.dtype], 1, 1)), exponent, bits


def _anywhere(x: Number, in_base_2: bool = False) -> Number:
    unit = 1 if in_base_2 else math.log(2)
    # Underflowing is very slow on some CPUs, so results that are zero anyway are not computed.
    vanishes = x < -(bias(x) + fraction_bits(x)) * unit
    x = at_most(x, (bias(x) + 1.25) * unit)
    x = x if fills_avx512(x) else x.unless(vanishes, 0)
    return scaled(*_in_parts(x, 2 * bias(x), in_base_2)).unless(vanishes, 0)


def _where_normal(x: Number, in_base_2: bool = False) -> Number:
    """Return a power that is a normal number, so that scaling only adds to the exponent's bits."""
    fraction, _, bits = _in_parts(x, 0, in_base_2)
    return (fraction.reinterpreted() + (bits << fraction_bits(x))).reinterpreted()


def _exp(x: Number, in_base_2: bool = False) -> Number:
    builder, width = x.builder, x.builder.machine.lanes(x.dtype)
    if fills_avx512(x) or x.lanes <= width:
        return _anywhere(x, in_base_2)
    # One test for several vectors costs less than the care that the ends of the range need.
    parts = [abs(x).reinterpreted().shuffled(range(at, at + width)) for at in range(0, x.lanes, width)]
    limit = x.like((bias(x) - 1.5) * (1 if in_base_2 else math.log(2))).reinterpreted()
    extreme = functools.reduce(lambda a, b: a.call("smax", b), parts) > limit
    chosen = builder.either(
        values.any_lane(builder, extreme.value),
        x.value.type,
        lambda: _anywhere(x, in_base_2).value.ref,
        lambda: _where_normal(x, in_base_2).value.ref,
    )
    return x.of(x.value._replace(ref=chosen))


def _sigmoid(x: Number) -> Number:
    # With exp(-|x|), which cannot overflow, tiny results keep their digits.
    decay = _exp(x.call("copysign", -1))
    return decay.unless(~(x < 0), 1) / (decay + 1)


def _small_expm1(rest: Number, fitted: Mapping[str, Sequence[float]] = coefficients.EXPM1) -> Number:
    return (rest * rest).times_plus(horner(rest, fitted[rest.dtype]), rest)


def _keeping_tiny(result: Number, x: Number) -> Number:
    """Return x where it is the result. Halving it would lose a subnormal's last bit."""
    return result.unless(abs(x) < 2.0 ** -(fraction_bits(x) + 2), x)


def _expm1(x: Number) -> Number:
    within = at_most(x, by_width(x, 89, 710)).unless(x < -40, -40)
    exponent, bits = nearest_exponent(within, bias(x) - 1)
    half = power_of_two(bits)  # The whole power may overflow.
    return _keeping_tiny(_small_expm1(_rest(within, exponent)).times_plus(half, half - 0.5) * 2, x)


def _hyperbolic(x: Number, is_odd: bool) -> Number:
    """Return sinh or cosh, from those of a multiple of ln 2 and of the rest. Their halves cannot overflow early."""
    size = at_most(abs(x), by_width(x, 89.5, 710.6))
    exponent, bits = nearest_exponent(size, bias(x) - 2)
    rest, rising = _rest(size, exponent), power_of_two(bits)
    falling = (x.like(2.0**-2).reinterpreted() * 2 - at_most(rising, 2.0**60).reinterpreted()).reinterpreted()
    square, sinh, cosh = rest * rest, rising - falling, rising + falling
    own, other = (sinh, cosh) if is_odd else (cosh, sinh)
    even, odd = square * horner(square, coefficients.COSH[x.dtype]), odd_series(rest, square, coefficients.SINH)
    result = (own + other.times_plus(odd, own * even)) * 2
    return _keeping_tiny(result.call("copysign", x), x) if is_odd else result


def _piecewise(size: Number, pieces: tuple[float, Sequence[Sequence[float]]]) -> Number:
    offset, tables = pieces
    number = (size + offset).reinterpreted() >> _PIECE_BIT
    centre, *terms, at_centre = (looked_up(table, number) for table in tables)
    return horner(size - centre, [*terms, at_centre.unless(centre.equals(0), size)])


def _tanh(x: Number) -> Number:
    size = at_most(abs(x), by_width(x, 10, 20))
    if x.dtype == "float64":
        exponent, bits = nearest_exponent(size * 2, bias(x))
        power = power_of_two(bits)
        grown = _small_expm1(_rest(size * 2, exponent)).times_plus(power, power - 1)
        result = grown / (grown + 2)
    elif has_avx512(x):
        result = _piecewise(size, coefficients.TANH_PIECES)
    else:
        far = 1 - 2 / (_where_normal(size * 2) + 1)
        result = far.unless(~(size >= 0.625), odd_series(size, x * x, coefficients.TANH))
    return result.call("copysign", x)


def _erf(x: Number) -> Number:
    size = at_most(abs(x), by_width(x, 4, 6))
    if x.dtype == "float32" and has_avx512(x):
        return _piecewise(size, coefficients.ERF_PIECES).call("copysign", x)
    # It is 1 - exp(-decay), in a form that keeps its digits near zero.
    decay = size.times_plus(horner(size, coefficients.ERF[x.dtype]), size)
    exponent, bits = nearest_exponent(decay, bias(x), -1 / math.log(2))
    power = power_of_two(bits)
    lost = _small_expm1(exponent.times_plus(-math.log(2), -decay), coefficients.EXP)
    return lost.times_plus(power, power - 1).call("copysign", x)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    "exp": _exp,
    "exp2": functools.partial(_exp, in_base_2=True),
    "expm1": _expm1,
    "sigmoid": _sigmoid,
    "sinh": functools.partial(_hyperbolic, is_odd=True),
    "cosh": functools.partial(_hyperbolic, is_odd=False),
    "tanh": _tanh,
    "erf": _erf,
}
