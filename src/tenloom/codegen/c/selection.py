"""Uses the ranges of values to write integer arithmetic as a person would, with no guard that cannot matter."""

from tenloom.arith.values import ValueRanges, contains
from tenloom.base import dtypes
from tenloom.codegen.c.expressions import Evaluator
from tenloom.codegen.c.source import Code, Source, infix, prefix
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import CONDITIONALS, Expr, IntImm, Load
from tenloom.ir.stmt import Stmt
from tenloom.ir.visit import map_children, map_own_expressions, rewrite, subexpressions

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "shl": "<<", "shr": ">>"}


def _is_integer_data(expr: Expr) -> bool:
    return expr.dtype in (*dtypes.INTEGERS, "bool") and not expr.is_index


def _can_be_dropped(expr: Expr) -> bool:
    return not has_effects(expr) and not any(part.op == "checked" for part in subexpressions(expr))


def narrowed(stmt: Stmt, ranges: ValueRanges) -> Stmt:
    """Drop the operations whose result the ranges decide."""

    def rule(expr: Expr) -> Expr:
        if not _is_integer_data(expr) or not expr.args or isinstance(expr, Load):
            return expr
        low, high = ranges.of(expr)
        simpler = expr
        if low == high:
            simpler = ops.cast(expr.dtype, ops.const(low, "int64" if low < 0 else "uint64"))
        elif expr.op in ("min", "max") and all(map(_is_integer_data, expr.args)):
            for a, b in (expr.args, expr.args[::-1]):
                if ranges.of(a)[1] <= ranges.of(b)[0]:
                    simpler = a if expr.op == "min" else b
        elif expr.op in ("shl", "shr") and isinstance(expr.args[1], IntImm) and not expr.args[1].value:
            simpler = expr.args[0]
        elif expr.op == expr.args[0].op == "cast" and ranges.unwrapped(expr.args[0]):
            simpler = ops.cast(expr.dtype, expr.args[0].args[0])
        usable = simpler.dtype == expr.dtype and (isinstance(simpler, IntImm) or not simpler.is_index)
        return simpler if simpler is not expr and usable and _can_be_dropped(expr) else expr

    def visit(inner: Stmt) -> Stmt:
        return map_children(map_own_expressions(inner, lambda expr: rewrite(expr, rule)), visit)

    return visit(stmt)


def plain_operation(source: Source, expr: Expr, evaluator: Evaluator, ranges: ValueRanges) -> Code | None:
    """Write an operation with C's own operator, if that is defined for all its operands and means the same."""
    if expr.dtype not in ("int32", "int64") or expr.op in CONDITIONALS or not ranges.unwrapped(expr):
        return None
    op = expr.op
    if op == "neg":
        return prefix("-", evaluator.value(expr.args[0], expr.dtype))
    natural = len(expr.args) == 2 and contains((0, 2**63), ranges.of(expr.args[0]))
    op = op.removeprefix("floor") if natural else op
    if op not in _SYMBOLS or (op == "shl" and not natural):
        return None
    a, b = (evaluator.value(arg, expr.dtype) for arg in expr.args)
    return infix(a, _SYMBOLS[op], b)
