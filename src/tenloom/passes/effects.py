"""Protects calls that have effects from the passes that move, repeat and drop conditions and bounds."""

from dataclasses import replace

from tenloom.ir.calls import NATIVE_CALLS, has_effects
from tenloom.ir.expr import INDEX_DTYPES, Expr, Var, node
from tenloom.ir.stmt import Block, For, If, Let, PrimFunc, Stmt
from tenloom.ir.visit import expressions, map_children, map_own_expressions, rewrite, subexpressions
from tenloom.target.machine import Machine


def _with_fixed_widths(expr: Expr) -> Expr:
    """Simplification may turn an int32 or an int64 into an index, whose own width means nothing."""
    if expr.op not in NATIVE_CALLS:
        return expr
    loose = [arg.dtype in INDEX_DTYPES and arg.op not in ("argument", "load") for arg in expr.args]
    return expr.with_args([node("argument", a.dtype, a) if fix else a for a, fix in zip(expr.args, loose, strict=True)])


def _isolated(stmt: Stmt) -> Stmt:
    named: list[tuple[Var, Expr]] = []
    steers = isinstance(stmt, For | If | Block)

    def change(expr: Expr) -> Expr:
        expr = rewrite(expr, _with_fixed_widths)
        if not steers or not has_effects(expr):
            return expr
        named.append((Var("result", expr.dtype, holds_data=not expr.is_index), expr))
        return named[-1][0]

    stmt = map_children(map_own_expressions(stmt, change), _isolated)
    for var, value in reversed(named):
        stmt = Let(var, value, stmt)
    return stmt


def isolate_effects(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    parts = subexpressions(*expressions(function.body))
    if not any(part.op in NATIVE_CALLS or part.op == "call_packed" for part in parts):
        return function
    return replace(function, body=_isolated(function.body))
