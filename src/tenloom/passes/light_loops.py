"""Runs a parallel loop of symbolic extent on one thread whenever it has too little work to pay for a launch.

It applies to automatic schedules, whose rules make the same choice for fixed sizes while compiling.
"""

import collections
from collections.abc import Mapping
from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Load, Var, constant_value
from tenloom.ir.semantics import APPROXIMATE
from tenloom.ir.stmt import BY_RULES, PARALLEL_IF, REGISTER_SCOPE, For, Let, LoopKind, PrimFunc, Stmt, Store
from tenloom.ir.visit import children, map_children, subexpressions, substitute
from tenloom.target.machine import Machine

# In multiply-adds of vectors.
_LEAST_WORK, _STORE, _ELEMENTARY_FUNCTION = 8192, 4, 16

# A polynomial: the coefficient of each product of extents.
_Work = collections.Counter[tuple[Expr, ...]]


def _cost(store: Store) -> int:
    if store.buffer.scope == REGISTER_SCOPE and store.value.op == "add" and isinstance(store.value.args[0], Load):
        return 1
    parts = (part for part in subexpressions(store.value, reading=True) if not isinstance(part, Load))
    return _STORE + sum(_ELEMENTARY_FUNCTION if part.op in APPROXIMATE else 1 for part in parts)


def _at_start(stmt: Stmt, known: Mapping[Var, Expr]) -> Mapping[Var, Expr]:
    """Give a statement's variable its first value. The first iteration of a tiled loop is a full one."""
    if isinstance(stmt, For):
        return {**known, stmt.var: substitute(stmt.min, known)}
    return {**known, stmt.var: substitute(stmt.value, known)} if isinstance(stmt, Let) and stmt.var.is_index else known


def _work(stmt: Stmt, known: Mapping[Var, Expr], lanes: int) -> _Work:
    if isinstance(stmt, Store):
        return _Work({(): _cost(stmt)})
    inside = _at_start(stmt, known)
    work = sum((_work(child, inside, lanes) for child in children(stmt)), _Work())
    if not isinstance(stmt, For):
        return work
    extent = substitute(stmt.extent, known)
    extent = ops.ceildiv(extent, lanes) if stmt.kind.fills_lanes else extent
    if (count := stmt.limit if extent.reads else constant_value(extent)) is not None:
        return _Work({extents: times * count for extents, times in work.items()})
    return _Work({(*extents, extent): times for extents, times in work.items()})


def _is_heavy(work: _Work, sizes: frozenset[Var]) -> Expr | None:
    """Return the condition, in floats since they cannot overflow. None means always."""
    extents = {extent for term in work for extent in term}
    if not extents or any(extent.reads or not extent.free <= sizes for extent in extents):
        return None
    factors = {extent: ops.cast("float32", Analyzer().simplify(extent)) for extent in extents}
    total: Expr = ops.const(0.0)
    for term, times in work.items():
        product: Expr = ops.const(float(times))
        for extent in term:
            product *= factors[extent]
        total += product
    return total >= float(_LEAST_WORK)


def mark_light_loops(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    sizes = frozenset(size_variables(function))

    def visit(stmt: Stmt, known: Mapping[Var, Expr]) -> Stmt:
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.PARALLEL:
            return map_children(stmt, lambda child: visit(child, _at_start(stmt, known)))
        condition = _is_heavy(_work(stmt, known, machine.lanes("float32")), sizes)
        return stmt if condition is None else replace(stmt, pragmas={**stmt.pragmas, PARALLEL_IF: condition})

    return replace(function, body=visit(function.body, {})) if sizes and BY_RULES in function.attrs else function
