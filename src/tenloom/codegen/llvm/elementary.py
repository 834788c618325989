"""Elementary functions.

In float32, exp, log, tanh, erf and sigmoid are branch-free polynomial code. Scalars use the
same code as vectors, so a result never depends on the schedule. The rest call the C library once a lane.
`tools/fit_polynomials.py` makes the coefficients.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tenloom.codegen.llvm import values
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.values import Value, constant

_EXP = (0.0013950479, 0.008368882, 0.041666206, 0.1666652, 0.5)
_LOG = (-0.07859615, 0.12881649, -0.13128754, 0.14181192, -0.16624554, 0.20002286, -0.2500081, 0.33333316)
_TANH = (-0.005717045, 0.020650588, -0.053743497, 0.13331491, -0.33333284)
_ERF = (-9.256213e-06, 0.00011764079, -0.000632835, 0.001667024, -0.0001603923,
        -0.019153066, 0.10277783, 0.6366194, 0.12837917)  # fmt: skip

# ln 2 in two parts. The first has so few bits that multiplying it by an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a float32 to an integer, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23
_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3
_NORMAL_EXP_BITS = int(np.float32(87).view("int32"))
_SCALED_LANES = 16


class _Number:
    """A float32 or int32 value with Python's operators."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    def _operand(self, other: _Number | float) -> Value:
        return (
            other.value
            if isinstance(other, _Number)
            else constant(float(np.float32(other)) if self._is_float else other, self.value.dtype)
        )

    @property
    def _is_float(self) -> bool:
        return self.value.dtype == "float32"

    def op(self, name: str, other: _Number | float, dtype: str | None = None) -> _Number:
        return _Number(self.builder, values.instruction(self.builder, name, self.value, self._operand(other), dtype))

    def call(self, name: str, *others: _Number | float) -> _Number:
        return _Number(self.builder, values.intrinsic(self.builder, name, self.value, *map(self._operand, others)))

    def to(self, name: str, dtype: str) -> _Number:
        return _Number(self.builder, values.conversion(self.builder, name, self.value, dtype))

    def unless(self, condition: _Number, instead: _Number | float) -> _Number:
        return _Number(self.builder, values.select(self.builder, condition.value, self._operand(instead), self.value))

    def times_plus(self, factor: _Number | float, addend: _Number | float) -> _Number:
        return self.call("fmuladd", factor, addend)

    def reciprocal_times(self, numerator: float) -> _Number:
        return _Number(self.builder, self._operand(numerator)).op("fdiv", self)

    def __add__(self, other: _Number | float) -> _Number:
        return self.op("fadd" if self._is_float else "add", other)

    def __sub__(self, other: _Number | float) -> _Number:
        return self.op("fsub" if self._is_float else "sub", other)

    def __mul__(self, other: _Number | float) -> _Number:
        return self.op("fmul", other)

    def __lt__(self, other: float) -> _Number:
        return self.op("fcmp olt", other, "bool")

    def __gt__(self, other: float) -> _Number:
        return self.op("fcmp ogt", other, "bool")


def _polynomial(x: _Number, coefficients: Sequence[float]) -> _Number:
    total = x.times_plus(coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = total.times_plus(x, coefficient)
    return total


def _scales_in_hardware(x: _Number) -> bool:
    return "avx512f" in x.builder.machine.features and x.value.lanes >= _SCALED_LANES


def _scaled(builder: Builder, fraction: Value, exponent: Value) -> Value:
    """Return `fraction * 2**exponent` by AVX-512's instruction, which is right for any exponent."""
    if fraction.lanes > _SCALED_LANES:
        half = fraction.lanes // 2
        parts = [
            [values.shuffle(builder, each, None, range(at, at + half)) for each in (fraction, exponent)]
            for at in (0, half)
        ]
        return values.shuffle(builder, _scaled(builder, *parts[0]), _scaled(builder, *parts[1]), range(fraction.lanes))
    args = fraction.argument, exponent.argument, (fraction.type, "poison"), ("i16", "-1"), ("i32", "4")
    return fraction._replace(ref=builder.call(fraction.type, "llvm.x86.avx512.mask.scalef.ps.512", *args))


def _power_of_two(bits: _Number) -> _Number:
    """Return the number whose biased exponent is in the low bits."""
    return bits.op("shl", 23).to("bitcast", "float32")


def _exp_in_parts(x: _Number, bias: int) -> tuple[_Number, _Number, _Number]:
    """Return `fraction` and `whole` with exp(x) = fraction * 2**whole, and bits that end in `whole + bias`."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    fraction = _polynomial(whole.times_plus(-_LN2_LOW, whole.times_plus(-_LN2_HIGH, x)), (*_EXP, 1, 1))
    return fraction, whole, shifted.to("bitcast", "int32")


def _moderate_exp(x: _Number) -> _Number:
    """exp(x) for x from -104 to 89, or NaN."""
    fraction, whole, both = _exp_in_parts(x, 2 * _BIAS)
    if _scales_in_hardware(x):
        return _Number(x.builder, _scaled(x.builder, fraction.value, whole.value))
    # Two steps, since the power of two alone may overflow or be subnormal.
    half = both.op("ashr", 1)
    return fraction * _power_of_two(half) * _power_of_two(both - half)


def _normal_exp(x: _Number) -> _Number:
    """exp(x) where that is a normal number, so that scaling only adds to the exponent's bits."""
    fraction, _, exponent = _exp_in_parts(x, 0)
    return (fraction.to("bitcast", "int32") + exponent.op("shl", 23)).to("bitcast", "float32")


def _any_exp(x: _Number) -> _Number:
    # Underflowing is very slow on some CPUs, so results that are zero anyway are not computed.
    vanishes = x < -104
    x = x.unless(x > 89, 89)
    return _moderate_exp(x if _scales_in_hardware(x) else x.unless(vanishes, 0)).unless(vanishes, 0)


def _exp(x: _Number) -> _Number:
    builder, width = x.builder, x.builder.machine.lanes("float32")
    if _scales_in_hardware(x) or x.value.lanes <= width:
        return _any_exp(x)
    # One test for several vectors costs less than the care that the ends of the range need.
    size = x.call("fabs").to("bitcast", "int32").value
    parts = [values.shuffle(builder, size, None, range(at, at + width)) for at in range(0, size.lanes, width)]
    largest = functools.reduce(functools.partial(values.intrinsic, builder, "smax"), parts)
    extreme = values.any_lane(builder, values.instruction(builder, "icmp sgt", largest, _NORMAL_EXP_BITS, "bool"))
    chosen = builder.either(extreme, x.value.type, lambda: _any_exp(x).value.ref, lambda: _normal_exp(x).value.ref)
    return _Number(builder, x.value._replace(ref=chosen))


def _log(x: _Number) -> _Number:
    subnormal = x < 2.0**-126
    bits = x.unless(subnormal, x * 2.0**23).to("bitcast", "int32")
    exponent = (bits - _SQRT_HALF_BITS).op("ashr", 23)
    f = (bits - exponent.op("shl", 23)).to("bitcast", "float32") - 1
    power = exponent.unless(subnormal, exponent - 23).to("sitofp", "float32")
    small = (f * f).times_plus(_polynomial(f, (*_LOG, -0.5)), power * _LN2_LOW)
    result = power.times_plus(_LN2_HIGH, f + small)
    result = result.unless(x.op("fcmp ueq", math.inf, "bool"), x).unless(x < 0, math.nan)
    return result.unless(x.op("fcmp oeq", 0, "bool"), -math.inf)


def _tanh(x: _Number) -> _Number:
    size, square = x.call("fabs"), x * x
    near = (size * square).times_plus(_polynomial(square, _TANH), size)
    far = (_moderate_exp(size.unless(size > 10, 10) * 2) + 1).reciprocal_times(-2) + 1
    return far.unless(size < 0.625, near).call("copysign", x)


def _erf(x: _Number) -> _Number:
    """1 - exp(-decay), in a form that keeps its digits near zero."""
    size = x.call("fabs")
    size = size.unless(size > 4, 4)
    decay = size.times_plus(_polynomial(size, _ERF), size)
    shifted = decay.times_plus(-1 / math.log(2), _ROUNDER + _BIAS)
    rest = (shifted - (_ROUNDER + _BIAS)).times_plus(math.log(2), decay)
    signs = [(-1) ** (power + 1) for power in reversed(range(len(_EXP)))]
    lost = (rest * rest).times_plus(_polynomial(rest, list(map(operator.mul, _EXP, signs))), rest)  # 1 - exp(-rest)
    power = _power_of_two(shifted.to("bitcast", "int32"))
    return lost.times_plus(power, power.times_plus(-1, 1)).call("copysign", x)


_FLOAT32: dict[str, Callable[[_Number], _Number]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
POLYNOMIALS = frozenset({*_FLOAT32, "sigmoid"})


def _library_call(builder: Builder, name: str, operands: Sequence[Value]) -> Value:
    dtype, lanes = operands[0].dtype, max(operand.lanes for operand in operands)
    element, symbol = values.element_type(dtype), name if dtype == "float64" else f"{name}f"
    builder.unit.declare(
        f"declare {element} @{symbol}({', '.join([element] * len(operands))}) nounwind willreturn memory(none)"
    )
    result = Value("poison", dtype, lanes)
    for lane in range(lanes):
        args = [
            values.shuffle(builder, operand, None, [lane]) if operand.lanes > 1 else operand for operand in operands
        ]
        one = builder.pure(f"call {element} @{symbol}({', '.join(arg.typed for arg in args)})")
        result = result._replace(
            ref=one if lanes == 1 else builder.pure(f"insertelement {result.typed}, {element} {one}, i32 {lane}")
        )
    return result


def apply(builder: Builder, name: str, x: Value, *rest: Value) -> Value:
    """Apply one of `ir.semantics.APPROXIMATE`. A 16-bit float's result is not yet rounded."""
    one = constant(1, x.dtype)
    if name == "rsqrt":
        return values.instruction(builder, "fdiv", one, values.intrinsic(builder, "sqrt", x))
    if name == "sigmoid":
        # With exp(-|x|), which cannot overflow, tiny results keep their digits.
        decay = apply(builder, "exp", values.intrinsic(builder, "copysign", x, constant(-1, x.dtype)))
        share = values.select(builder, values.instruction(builder, "fcmp olt", x, 0, "bool"), decay, one)
        return values.instruction(builder, "fdiv", share, values.instruction(builder, "fadd", decay, one))
    if name in _FLOAT32 and x.dtype != "float64":
        return _FLOAT32[name](_Number(builder, x._replace(dtype="float32"))).value._replace(dtype=x.dtype)
    return _library_call(builder, name, [x, *rest])
