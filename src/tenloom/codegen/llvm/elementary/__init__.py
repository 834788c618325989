"""Elementary functions as polynomial code, in float32 and float64.

A lane's result never depends on the other lanes or on their number, and so never on the schedule.
"""

from collections.abc import Callable

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.elementary import exponentials, logarithms, powers, trigonometry
from tenloom.codegen.llvm.number import Number
from tenloom.codegen.llvm.values import HALVES, Value, splat

_POLYNOMIALS: dict[str, Callable[..., Number]] = {
    **exponentials.FUNCTIONS,
    **logarithms.FUNCTIONS,
    **trigonometry.FUNCTIONS,
    "pow": powers.power,
    "cbrt": powers.cbrt,
}
POLYNOMIALS = frozenset(_POLYNOMIALS)
_FUNCTIONS: dict[str, Callable[..., Number]] = {
    **_POLYNOMIALS,
    "rsqrt": powers.rsqrt,
    "hypot": powers.hypot,
    "mod": powers.fmod,
}


def apply(builder: Builder, name: str, *operands: Value) -> Value:
    """Apply `mod` or one of `ir.semantics.APPROXIMATE`. A 16-bit float's result is not yet rounded."""
    dtype, lanes = operands[0].dtype, max(operand.lanes for operand in operands)
    working = "float32" if dtype in HALVES else dtype
    numbers = [Number(builder, splat(builder, each._replace(dtype=working), lanes)) for each in operands]
    return _FUNCTIONS[name](*numbers).value._replace(dtype=dtype)


def constant_power(builder: Builder, base: Value, exponent: float) -> Value | None:
    """Raise to one of the powers that products, a quotient or a square root give. None for any other."""
    x = Number(builder, base._replace(dtype="float32") if base.dtype in HALVES else base)
    result = powers.simple_power(x, exponent)
    return None if result is None else result.value._replace(dtype=base.dtype)
