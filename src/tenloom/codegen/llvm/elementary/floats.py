"""Steps that the elementary functions share: polynomials, exponents, tables and the slow path for rare arguments.

Where AVX-512 has an instruction for a step, the plain code that scalars use gives the same bits.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from tenloom.base import dtypes
from tenloom.codegen.llvm import values
from tenloom.codegen.llvm.number import Number
from tenloom.codegen.llvm.values import Value

LN2 = sum((Fraction(1, k * 2**k) for k in range(1, 140)), Fraction(0))
_CURRENT_ROUNDING = "i32", "4"

_EACH_LANE = """define internal {vector} @{name}({params}) cold noinline willreturn memory(none) #0 {{
start:
  br label %lane
lane:
  %at = phi i32 [0, %start], [%next, %lane]
  %before = phi {vector} [poison, %start], [%after, %lane]
  {extractions}
  %one = call {element} @{symbol}({args})
  %after = insertelement {vector} %before, {element} %one, i32 %at
  %next = add i32 %at, 1
  %more = icmp ult i32 %next, {lanes}
  br i1 %more, label %lane, label %done
done:
  ret {vector} %after
}}"""


def by_width(x: Number, in_float32: float, in_float64: float) -> float:
    """Return the constant that suits a value's width."""
    return in_float32 if dtypes.BITS[x.dtype] == 32 else in_float64


def fraction_bits(x: Number) -> int:
    """Return how many bits lie below a float's exponent."""
    return int(by_width(x, 23, 52))


def bias(x: Number) -> int:
    """Return the exponent bits of 1."""
    return int(by_width(x, 127, 1023))


def rounder(x: Number) -> float:
    """Return the magic number whose addition rounds a float to an integer, and leaves that in the low bits."""
    return float(3 << fraction_bits(x) - 1)


def in_parts(constant: Fraction, *bits: int, rounding: Callable[[Fraction], int] = round) -> list[float]:
    """Split a constant into floats of at most some significant bits each, for Cody-Waite range reduction."""
    parts = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(constant)[1] - count)
        parts.append(float(rounding(constant / unit) * unit))
        constant -= Fraction(parts[-1])
    return parts


def horner(x: Number, coefficients: Sequence[Number | float]) -> Number:
    """Evaluate a polynomial, given from its highest power down."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.times_plus(x, coefficient)
    return total


def odd_series(x: Number, square: Number, coefficients: Mapping[str, Sequence[float]]) -> Number:
    """Return x + x³ p(x²)."""
    return (x * square).times_plus(horner(square, coefficients[x.dtype]), x)


def at_most(x: Number, limit: float) -> Number:
    """Lower what is above a limit. NaN stays."""
    return x.unless(x > limit, limit)


def power_of_two(bits: Number) -> Number:
    """Return the float whose biased exponent is in the low bits."""
    return (bits << fraction_bits(bits)).reinterpreted()


def sign_bit(x: Number) -> Number:
    """Return a float's bits, with all but the sign cleared."""
    return x.reinterpreted() & 1 << dtypes.BITS[x.dtype] - 1


def flipped(x: Number, sign: Number) -> Number:
    """Negate the lanes in which `sign` has its top bit set. It has no other bits."""
    return (x.reinterpreted() ^ sign).reinterpreted()


def cancelled(a: Number, b: Number, c: Number) -> Number:
    """Return a * b + c with the product unrounded, where c is near its negative."""
    if a.builder.machine.has_fma:
        return a.call("fma", b, c)
    a_high, b_high = ((each.reinterpreted() & -1 << fraction_bits(a) // 2 + 1).reinterpreted() for each in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product + c + (a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)


def has_avx512(x: Number) -> bool:
    """Tell whether the machine has AVX-512."""
    return "avx512f" in x.builder.machine.features


def fills_avx512(x: Number) -> bool:
    """Tell whether a value is whole registers of AVX-512."""
    return has_avx512(x) and x.lanes >= x.builder.machine.lanes(x.dtype)


def by_register(apply: Callable[..., Number], *operands: Number) -> Number:
    """Apply to any vectors a function that takes one register of each."""
    lanes, width = operands[0].lanes, operands[0].builder.machine.lanes(operands[0].dtype)
    if lanes == width:
        return apply(*operands)
    if lanes < width:
        return apply(*(each.shuffled([at % lanes for at in range(width)]) for each in operands)).shuffled(range(lanes))
    first, second = (
        by_register(apply, *(each.shuffled(range(at, at + lanes // 2)) for each in operands)) for at in (0, lanes // 2)
    )
    return first.shuffled(range(lanes), second)


def avx512(name: str, *operands: Number, control: int | None = None) -> Number:
    """Apply `scalef`, `getexp` or `getmant`."""

    def apply(*parts: Number) -> Number:
        x, options = parts[0].value, [] if control is None else [("i32", str(control))]
        function = f"llvm.x86.avx512.mask.{name}.{'ps' if x.dtype == 'float32' else 'pd'}.512"
        args = *(each.value.argument for each in parts), *options, (x.type, "poison"), (f"i{x.lanes}", "-1")
        return parts[0].of(x._replace(ref=parts[0].builder.call(x.type, function, *args, _CURRENT_ROUNDING)))

    return by_register(apply, *operands)


def looked_up(table: Sequence[float], position: Number) -> Number:
    """Return the entries, of 32 in float32, that the low bits number. Vectors need AVX-512."""
    builder, entries = position.builder, np.array(table, "float32").tolist()
    if position.lanes == 1:
        start, at = builder.unit.constant(values.constant_vector(entries, "float32").typed), position & 31
        address = builder.pure(f"getelementptr float, ptr {start}, {at.value.typed}")
        return position.of(Value(builder.pure(f"load float, ptr {address}"), "float32"))
    low, high = (values.constant_vector(half, "float32") for half in (entries[:16], entries[16:]))

    def apply(part: Number) -> Number:
        args = low.argument, part.value.argument, high.argument
        return part.of(low._replace(ref=builder.call(low.type, "llvm.x86.avx512.vpermi2var.ps.512", *args)))

    return by_register(apply, position)


def scaled(fraction: Number, exponent: Number, doubly_biased: Number) -> Number:
    """Return `fraction * 2**exponent`. The low bits of the third value hold the exponent plus twice the bias."""
    if fills_avx512(fraction):
        return avx512("scalef", fraction, exponent)
    # Two steps, since the power of two alone may overflow or be subnormal.
    half = doubly_biased >> 1
    return fraction * power_of_two(half) * power_of_two(doubly_biased - half)


def split(x: Number, limit: float = math.sqrt(2)) -> tuple[Number, Number]:
    """Return a mantissa from half a limit up to it, and its exponent. That is infinite for zero and infinity.

    One of the two is NaN if x is NaN or negative.
    """
    digits, top = fraction_bits(x), np.array(limit, x.dtype)
    if fills_avx512(x):
        mantissa, exponent = avx512("getmant", x, control=0b1100), avx512("getexp", x)
        if limit == 2:
            return mantissa, exponent
        large = mantissa >= float(top)
        return mantissa.unless(large, mantissa * 0.5), exponent.unless(large, exponent + 1)
    subnormal, one = x < 2.0 ** (1 - bias(x)), bias(x) << digits
    lowest = int((top / 2).view(f"i{top.itemsize}"))
    bits = x.unless(subnormal, x * 2.0**digits).reinterpreted() + (one - lowest)
    mantissa = ((bits & (1 << digits) - 1) + lowest).reinterpreted()
    # The exponent's bits go to the low end of a float whose last place is 1.
    exponent = (bits >> digits | bias(x) + digits << digits).reinterpreted() - (2.0**digits + bias(x))
    exponent = exponent.unless(subnormal, exponent - digits).unless(~(x < math.inf), x)
    return mantissa, exponent.unless(x < 0, math.nan).unless(x.equals(0), -math.inf)


def except_rarely(usual: Number, is_rare: Number, instead: Callable[[], Number]) -> Number:
    """Return a value, but for some lanes. What those need is computed only if there are any."""
    builder = usual.builder
    chosen = builder.either(
        values.any_lane(builder, is_rare.value),
        usual.value.type,
        lambda: usual.unless(is_rare, instead()).value.ref,
        lambda: usual.value.ref,
        unlikely=True,
    )
    return usual.of(usual.value._replace(ref=chosen))


def from_c_library(name: str, *operands: Number) -> Number:
    """Call a function of the C library once for each lane."""
    builder, x = operands[0].builder, operands[0].value
    element, symbol = values.element_type(x.dtype), name if x.dtype == "float64" else f"{name}f"
    builder.unit.declare(f"declare {element} @{symbol}({', '.join([element] * len(operands))})")
    if x.lanes > 1:
        numbers, name = range(len(operands)), f"tenloom.{symbol}.{x.lanes}"
        parts = {
            "params": ", ".join(f"{x.type} %x{n}" for n in numbers),
            "extractions": "\n  ".join(f"%e{n} = extractelement {x.type} %x{n}, i32 %at" for n in numbers),
            "args": ", ".join(f"{element} %e{n}" for n in numbers),
        }
        builder.unit.declare(
            _EACH_LANE.format(name=name, symbol=symbol, vector=x.type, element=element, lanes=x.lanes, **parts)
        )
        symbol = name
    call = (
        f"call {x.type} @{symbol}({', '.join(each.value.typed for each in operands)}) nounwind willreturn memory(none)"
    )
    return operands[0].of(x._replace(ref=builder.pure(call)))
