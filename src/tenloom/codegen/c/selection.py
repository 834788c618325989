"""Uses the ranges of values to write integer arithmetic as a person would, with no guard that cannot matter."""

from tenloom.arith.values import ValueRanges, contains
from tenloom.base import dtypes
from tenloom.codegen.c import operators
from tenloom.codegen.c.expressions import Evaluator
from tenloom.codegen.c.plain_dialect import SATURATED
from tenloom.codegen.c.source import Code, SourceFile, call, infix, prefix
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, IntImm, Load, constant_value
from tenloom.ir.stmt import Stmt
from tenloom.ir.visit import map_children, map_own_expressions, rewrite, subexpressions

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "shl": "<<", "shr": ">>"}


def _is_integer_data(expr: Expr) -> bool:
    return expr.dtype in (*dtypes.INTEGERS, "bool") and not expr.is_index


def _can_be_dropped(expr: Expr) -> bool:
    return not has_effects(expr) and not any(part.op == "checked" for part in subexpressions(expr))


def _with_constant(expr: Expr, op: str) -> tuple[Expr, int] | None:
    """Return the operands of an operation on data and a constant."""
    value = constant_value(expr.args[1]) if expr.op == op and _is_integer_data(expr) else None
    return None if value is None else (expr.args[0], value)


def _offset_before_shift(expr: Expr, ranges: ValueRanges) -> Expr:
    """Rewrite `((x + a) >> k) + b` with one addition, as when a zero point follows a rounding."""
    outer = _with_constant(expr, "add")
    shifted = outer and _with_constant(outer[0], "shr")
    inner = shifted and _with_constant(shifted[0], "add")
    if not (outer and shifted and inner and all(map(ranges.unwrapped, (expr, outer[0], shifted[0])))):
        return expr
    offset = inner[1] + (outer[1] << shifted[1])
    if not contains(dtypes.integer_range(expr.dtype), (offset, offset)):
        return expr
    total = ops.binary("add", inner[0], ops.const(offset, expr.dtype))
    return ops.binary("shr", total, outer[0].args[1]) if ranges.unwrapped(total) else expr


def _simpler(expr: Expr, ranges: ValueRanges) -> Expr:
    low, high = ranges.of(expr)
    if low == high:
        return ops.cast(expr.dtype, ops.const(low, "int64" if low < 0 else "uint64"))
    if expr.op in ("min", "max"):
        for a, b in (expr.args, expr.args[::-1]):
            if ranges.of(a)[1] <= ranges.of(b)[0] and a.dtype == b.dtype:
                return a if expr.op == "min" else b
    if expr.op in ("shl", "shr") and constant_value(expr.args[1]) == 0:
        return expr.args[0]
    if expr.op == expr.args[0].op == "cast" and ranges.unwrapped(expr.args[0]):
        return ops.cast(expr.dtype, expr.args[0].args[0])
    return _offset_before_shift(expr, ranges)


def narrowed(stmt: Stmt, ranges: ValueRanges) -> Stmt:
    """Drop the operations whose result the ranges decide."""

    def rule(expr: Expr) -> Expr:
        if not _is_integer_data(expr) or not expr.args or isinstance(expr, Load):
            return expr
        simpler = _simpler(expr, ranges)
        usable = simpler.dtype == expr.dtype and (isinstance(simpler, IntImm) or not simpler.is_index)
        return simpler if simpler is not expr and usable and _can_be_dropped(expr) else expr

    def visit(inner: Stmt) -> Stmt:
        return map_children(map_own_expressions(inner, lambda expr: rewrite(expr, rule)), visit)

    return visit(stmt)


def _high_product(source: SourceFile, expr: Expr, evaluator: Evaluator, ranges: ValueRanges) -> Code | None:
    """Find `int32((x * m + 2**30) >> 31)` of an int32 and a fraction that is not negative."""
    shifted = _with_constant(expr.args[0], "shr") if (expr.op, expr.dtype) == ("cast", "int32") else None
    rounded = shifted and _with_constant(shifted[0], "add")
    if not shifted or not rounded or (shifted[1], rounded[1], rounded[0].op) != (31, 2**30, "mul"):
        return None
    x, factor = rounded[0].args
    fits = contains(dtypes.integer_range("int32"), ranges.of(x)) and contains((0, 2**31 - 1), ranges.of(factor))
    if not fits or rounded[0].dtype != "int64":
        return None
    name = source.helper("scale_by_half_or_more" if ranges.of(factor)[0] >= 2**30 else "scale")
    operands = [each.args[0] if each.op == "cast" and ranges.unwrapped(each) else each for each in (x, factor)]
    return call(name, *(evaluator.value(each, "int32") for each in operands))


def _saturation(source: SourceFile, expr: Expr, evaluator: Evaluator) -> Code | None:
    """Find an int32 that is clamped to the top of a narrow dtype, and to its bottom or to more."""
    upper = _with_constant(expr, "min") if expr.dtype == "int32" else None
    lower = upper and _with_constant(upper[0], "max")
    if not upper or not lower:
        return None
    (x, low), high = lower, upper[1]
    for dtype in SATURATED:
        least, greatest = dtypes.integer_range(dtype)
        if least <= low <= high == greatest:
            halved = _with_constant(x, "shr")
            name, x = ("saturate_half", halved[0]) if halved and halved[1] == 1 else ("saturate", x)
            result = call(source.helper(f"{name}_{dtype}"), evaluator.value(x, "int32"))
            return result if low == least else operators.apply(source, "max", "int32", result, Code(str(low)))
    return None


def _quantization(source: SourceFile, expr: Expr, evaluator: Evaluator) -> Code | None:
    """Find `int32(min(max(round(x) + zero, low), high))` of a float32 and small whole constants."""
    if (expr.op, expr.dtype, expr.args[0].dtype) != ("cast", "int32", "float32"):
        return None
    x, constants = expr.args[0], list[int]()
    for op in ("min", "max", "add"):
        number = x.args[1].value if x.op == op and isinstance(x.args[1], FloatImm) else None
        if number is None or not number.is_integer() or abs(number) > 2**22:
            return None
        x, constants = x.args[0], [int(number), *constants]
    if x.op != "round" or constants[1] > constants[2]:
        return None
    return call(source.helper("quantize"), evaluator.value(x.args[0]), *map(str, constants))


def _accumulation(source: SourceFile, expr: Expr, evaluator: Evaluator) -> Code | None:
    """Find an int32 product that is added to an element."""
    if (expr.op, expr.dtype) != ("add", "int32") or not isinstance(expr.args[0], Load) or expr.args[1].op != "mul":
        return None
    if not _is_integer_data(expr.args[1]):
        return None
    return call(
        source.helper("multiply_add"), *(evaluator.value(each, "int32") for each in (*expr.args[1].args, expr.args[0]))
    )


def _own_operator(source: SourceFile, expr: Expr, evaluator: Evaluator, ranges: ValueRanges) -> Code | None:
    """Write an operation with C's operator, if that is defined for all its operands and means the same."""
    if expr.dtype not in ("int32", "int64") or expr.op in CONDITIONALS or not ranges.unwrapped(expr):
        return None
    op, dtype, first, last = expr.op, expr.dtype, expr.args[0], expr.args[-1]
    if op == "neg" or (op == "sub" and constant_value(first) == 0):
        return prefix("-", evaluator.value(last, dtype))
    natural = len(expr.args) == 2 and ranges.of(first)[0] >= 0
    op, constant = op.removeprefix("floor") if natural else op, constant_value(last)
    if op not in _SYMBOLS or (op == "shl" and not natural):
        return None
    left = evaluator.value(first, dtype)
    if constant is not None and op in ("shl", "shr"):
        return infix(left, _SYMBOLS[op], Code(str(constant)))
    if constant is not None and op in ("add", "sub") and -(2**31) < constant < 0:
        return infix(left, "-" if op == "add" else "+", operators.constant(source, -constant, dtype))
    return infix(left, _SYMBOLS[op], evaluator.value(last, dtype))


def better_operation(source: SourceFile, expr: Expr, evaluator: Evaluator, ranges: ValueRanges) -> Code | None:
    """Return a quicker or plainer way than the general one to write an operation, if there is one."""
    if not _is_integer_data(expr) or not expr.args:
        return None
    return (
        _high_product(source, expr, evaluator, ranges)
        or _saturation(source, expr, evaluator)
        or _quantization(source, expr, evaluator)
        or _own_operator(source, expr, evaluator, ranges)
        or _accumulation(source, expr, evaluator)
    )
