"""The operators of `ir.semantics`, on LLVM values of any number of lanes."""

import functools
import math

from tenloom.base import dtypes
from tenloom.codegen.llvm import elementary
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.casts import rounded
from tenloom.codegen.llvm.values import Value, constant, conversion, instruction, intrinsic, is_nan, select, shuffle
from tenloom.ir.expr import COMPARISONS
from tenloom.ir.semantics import APPROXIMATE

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}
_INTEGER_INSTRUCTIONS = ("add", "sub", "mul", "and", "or", "xor")


def apply(builder: Builder, op: str, *operands: Value) -> Value:
    """Apply an operator to operands of one dtype."""
    if operands[0].dtype not in dtypes.FLOATS:
        return _integer(builder, op, *operands)
    if op in COMPARISONS:
        return instruction(builder, "fcmp une" if op == "ne" else f"fcmp o{op}", operands[0], operands[1], "bool")
    return _float(builder, op, *operands)


def _float(builder: Builder, op: str, a: Value, *rest: Value) -> Value:
    if op in _FLOAT_INSTRUCTIONS:
        return rounded(builder, instruction(builder, _FLOAT_INSTRUCTIONS[op], a, rest[0]))
    if op in _FLOAT_INTRINSICS:
        return rounded(builder, intrinsic(builder, _FLOAT_INTRINSICS[op], a))
    if op in APPROXIMATE or op == "mod":
        return rounded(builder, elementary.apply(builder, op, a, *rest))
    if op == "fma":
        return intrinsic(builder, "fmuladd", a, *rest)
    if op == "neg":
        return a._replace(ref=builder.pure(f"fneg {a.typed}"))
    return _float_extremum(builder, op, a, rest[0])


def _float_extremum(builder: Builder, op: str, a: Value, b: Value) -> Value:
    if builder.machine.arch == "aarch64":
        return intrinsic(builder, f"{op}imum", a, b)
    # x86 has one instruction for "b if b beats a, else a", which passes on a NaN in a only.
    if not a.ref.startswith("%"):
        a, b = b, a
    winner = select(builder, instruction(builder, "fcmp ogt" if op == "max" else "fcmp olt", b, a, "bool"), b, a)
    return select(builder, is_nan(builder, b), constant(math.nan, a.dtype), winner)


def _integer(builder: Builder, op: str, a: Value, *rest: Value) -> Value:
    sign = "s" if a.dtype in dtypes.SIGNED else "u"
    if op == "not":
        return instruction(builder, "xor", a, -1)
    if op == "popcount":
        return intrinsic(builder, "ctpop", a)
    if op == "abs":
        return intrinsic(builder, "smax", a, instruction(builder, "sub", constant(0, a.dtype), a))
    b = rest[0]
    if op in _INTEGER_INSTRUCTIONS:
        return instruction(builder, op, a, b)
    if op in COMPARISONS:
        return instruction(builder, f"icmp {op if op in ('eq', 'ne') else sign + op}", a, b, "bool")
    if op in ("min", "max"):
        return intrinsic(builder, sign + op, a, b)
    if op in ("shl", "shr"):
        return _shift(builder, op, a, b)
    return divide(builder, op, a, b, natural=sign == "u")


def _shift(builder: Builder, op: str, a: Value, count: Value) -> Value:
    """Shift. A count that is negative or past the width shifts every bit out."""
    last = dtypes.BITS[a.dtype] - 1
    clamped = intrinsic(builder, "umin", count, constant(last, a.dtype))
    if op == "shr" and a.dtype in dtypes.SIGNED:
        return instruction(builder, "ashr", a, clamped)
    shifted = instruction(builder, "shl" if op == "shl" else "lshr", a, clamped)
    return select(builder, instruction(builder, "icmp ule", count, last, "bool"), shifted, constant(0, a.dtype))


def _truncating(builder: Builder, op: str, a: Value, b: Value, *, natural: bool) -> Value:
    """Take the `div` or `rem`. No CPU divides vectors of integers, but float64 does so exactly for up to 32 bits."""
    sign = "u" if natural else "s"
    if max(a.lanes, b.lanes) == 1 or dtypes.BITS[a.dtype] > 32 or not b.ref.startswith("%"):
        return instruction(builder, sign + op, a, b)
    x, y = (conversion(builder, f"{sign}itofp", each, "float64") for each in (a, b))
    quotient = conversion(builder, f"fpto{sign}i", instruction(builder, "fdiv", x, y), a.dtype)
    return quotient if op == "div" else instruction(builder, "sub", a, instruction(builder, "mul", quotient, b))


def _natural_quotient(builder: Builder, a: Value, divisor: int) -> Value:
    """Divide a vector whose top bits are clear. LLVM would take 64-bit lanes one by one, so multiply their halves."""
    emit = functools.partial(instruction, builder)
    if a.dtype != "int64" or builder.machine.lanes(a.dtype) < 4:
        return emit("udiv", a, divisor)
    shift, mask = (divisor - 1).bit_length(), 2**32 - 1
    factor_high, factor_low = divmod(2 ** (63 + shift) // divisor + 1, 2**32)
    high, low = emit("lshr", a, 32), emit("and", a, mask)
    middle = emit("add", emit("mul", high, factor_low), emit("lshr", emit("mul", low, factor_low), 32))
    carry = emit("lshr", emit("add", emit("mul", low, factor_high), emit("and", middle, mask)), 32)
    return emit(
        "lshr", emit("add", emit("add", emit("mul", high, factor_high), emit("lshr", middle, 32)), carry), shift - 1
    )


def divide(builder: Builder, op: str, a: Value, b: Value, *, natural: bool) -> Value:
    """Divide integers without trapping: a zero divisor gives zero. `natural` says neither is negative."""
    emit = functools.partial(instruction, builder)
    zero, one = constant(0, a.dtype), constant(1, a.dtype)
    wants_quotient = op.endswith("div")
    known = int(b.ref) if b.ref.isdecimal() else 0
    if known and known & (known - 1) == 0 and (natural or op.startswith("floor")):
        return (
            emit("lshr" if natural else "ashr", a, known.bit_length() - 1)
            if wants_quotient
            else emit("and", a, known - 1)
        )
    if (
        known
        and a.lanes > 1
        and op.startswith("floor")
        and a.dtype in dtypes.SIGNED
        and (a.dtype == "int64" or not natural)
    ):
        # Inverting a negative number and its quotient rounds down.
        sign = emit("ashr", a, dtypes.BITS[a.dtype] - 1)
        quotient = emit("xor", _natural_quotient(builder, emit("xor", a, sign), known), sign)
        return quotient if wants_quotient else emit("sub", a, emit("mul", quotient, known))

    # Dividing the least integer by -1 traps too. Both cases divide by one, and multiply instead.
    special = (
        None if known else emit("icmp eq", b, 0, "bool") if natural else emit("icmp ule", emit("add", b, 1), 1, "bool")
    )
    divisor = b if special is None else select(builder, special, one, b)
    result = _truncating(builder, "div" if wants_quotient else "rem", a, divisor, natural=natural)
    if op.startswith("floor") and not natural:
        remainder = _truncating(builder, "rem", a, divisor, natural=False)
        opposed = emit("icmp slt", emit("xor", remainder, divisor), 0, "bool")
        overshot = emit("and", opposed, emit("icmp ne", remainder, 0, "bool"))
        step = select(builder, overshot, one if wants_quotient else divisor, zero)
        result = emit("sub" if wants_quotient else "add", result, step)
    return select(builder, special, emit("mul", a, b), result) if special is not None and wants_quotient else result


def combine_lanes(builder: Builder, op: str, value: Value) -> Value:
    """Combine a vector's lanes pairwise into a scalar."""
    while value.lanes > 1:
        half = value.lanes // 2
        value = apply(builder, op, *(shuffle(builder, value, None, range(at, at + half)) for at in (0, half)))
    return value
