"""Fuses the multiply-adds of reductions, as the first step of generating code.

    for k: C[i] = C[i] + A[i, k] * B[k]    =>    for k: C[i] = fma(A[i, k], B[k], C[i])

No other product is fused, since it would have two values: `p - p` would not be zero.
"""

from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.accumulation import added_term
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import Expr, Load
from tenloom.ir.stmt import Buffer, For, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import loads, map_children, own_expressions, statements


def _term(stmt: Stmt) -> Expr | None:
    """Return what a statement adds to an element, or subtracts from it."""
    return added_term(Load(stmt.buffer, stmt.indices), stmt.value) if isinstance(stmt, Store) else None


def _accumulators(loop: For) -> set[Buffer]:
    """Return the buffers that a loop reads only to add to them, at the same elements in every iteration."""
    inside = list(statements(loop.body))
    moving = {loop.var, *(stmt.var for stmt in inside if isinstance(stmt, Let))}
    summed, read = set(), set[object]()
    for stmt in inside:
        used, term = own_expressions(stmt), _term(stmt)
        if isinstance(stmt, Store) and term is not None and all(moving.isdisjoint(at.free) for at in stmt.indices):
            summed.add(stmt.buffer)
            used = [term, *stmt.indices]
        read.update(load.source for load in loads(*used))
    return summed - read


def _fused(store: Store) -> Store:
    term = _term(store)
    if term is None or term.op != "mul" or term.dtype not in ops.FUSED_DTYPES or has_effects(term):
        return store
    a, b = term.args
    return replace(store, value=ops.fma(-a if store.value.op == "sub" else a, b, Load(store.buffer, store.indices)))


def fuse_multiply_adds(stmt: Stmt, accumulators: frozenset[Buffer] = frozenset()) -> Stmt:
    """Return a lowered statement in which each product that a loop accumulates is an `fma`."""
    if isinstance(stmt, Store):
        return _fused(stmt) if stmt.buffer in accumulators else stmt
    if isinstance(stmt, For):
        if stmt.kind is LoopKind.LANE_REDUCED:
            return stmt  # Its terms are added to each other first.
        accumulators |= _accumulators(stmt)
    return map_children(stmt, lambda child: fuse_multiply_adds(child, accumulators))
