"""Rounds a float32 to an integer within limits, as quantizing does, in fewer instructions than its steps would take."""

from typing import NamedTuple

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.values import Value, constant, conversion, instruction, select
from tenloom.ir.expr import Expr, FloatImm

# Adding this leaves a small number rounded, ties to even, in the low bits of the sum.
_ALIGNER, _ALIGNER_BITS = 1.5 * 2**23, 0x4B400000
_SMALL = 2**20


class Rounding(NamedTuple):
    """`int32(min(max(round(operand) + offset, low), high))`, in which NaN gives 0."""

    operand: Expr
    offset: int
    low: int
    high: int


def _with_whole_number(op: str, expr: Expr) -> tuple[Expr, int | None]:
    """Take apart an operation whose second operand is a small whole number."""
    number = expr.args[1] if expr.op == op else None
    if isinstance(number, FloatImm) and number.value.is_integer() and abs(number.value) <= _SMALL:
        return expr.args[0], int(number.value)
    return expr, None


def match_rounding(cast: Expr) -> Rounding | None:
    """Return a conversion as a `Rounding`, if it is one."""
    if (cast.dtype, cast.args[0].dtype) != ("int32", "float32"):
        return None
    rest, high = _with_whole_number("min", cast.args[0])
    rest, low = _with_whole_number("max", rest)
    rest, offset = _with_whole_number("add", rest)
    if low is None or high is None or low > high or rest.op != "round":
        return None
    return Rounding(rest.args[0], offset or 0, low, high)


def rounded_within(builder: Builder, x: Value, rounding: Rounding) -> Value:
    """Round a value of the operand."""
    _, offset, low, high = rounding
    within = x
    for test, limit in (("ogt", low), ("olt", high)):  # A NaN becomes the low limit.
        bound = constant(limit - offset, "float32")
        within = select(builder, instruction(builder, f"fcmp {test}", within, bound, "bool"), within, bound)
    bits = conversion(builder, "bitcast", instruction(builder, "fadd", within, _ALIGNER), "int32")
    whole = instruction(builder, "add", bits, offset - _ALIGNER_BITS)
    if low == 0:
        return whole
    return select(builder, instruction(builder, "fcmp ord", x, x, "bool"), whole, constant(0, "int32"))
