"""Software pipelining: overlaps a double-buffered fetch with its step. A thread stalls at a value's first use.

for k:                                    for k:
    barrier                                   if k + 1 < n: fetched = A[k + 1]
    if k + 1 < n: tile[next] = A[k + 1]  =>   barrier
    use(tile[this])                           use(tile[this])
                                              if k + 1 < n: tile[next] = fetched

The loads go before the barrier, or else ptxas moves them down to their stores, to save registers. Any other fetch
that has branches also makes all its loads first, so that it waits for memory once and not in every branch.
"""

import itertools
from dataclasses import replace

from tenloom.analysis.threads import has_shared_scope
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.calls import BEGIN_COPIES, has_effects
from tenloom.ir.expr import ZERO, Expr, IntImm, Load, constant_value
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, LoopKind, PrimFunc, Seq, Stmt, Store, sequence
from tenloom.ir.visit import buffers_written, expressions, loads, map_children, statements, subexpressions
from tenloom.passes.cells import Known, slots_in
from tenloom.passes.convergence import contains, is_collective
from tenloom.target.machine import Machine

# More would push a thread's accumulators out of its registers.
_MOST_REGISTERS = 48


def _is_fetch(stmt: Stmt, changing: set[Buffer]) -> bool:
    """Tell whether a statement only fills shared memory, in straight-line code, from what its loop leaves alone."""
    for part in statements(stmt):
        if isinstance(part, For):
            fixed = part.min is ZERO and isinstance(part.extent, IntImm)
            if not fixed or part.kind not in (LoopKind.UNROLLED, LoopKind.VECTORIZED):
                return False
        elif not isinstance(part, Seq | If) and not (isinstance(part, Store) and has_shared_scope(part.buffer)):
            return False
    exprs = list(expressions(stmt))
    return not any(map(has_effects, exprs)) and all(load.source not in changing for load in loads(*exprs))


def _in_two(fetch: Stmt) -> tuple[list[Buffer], Stmt, Stmt]:
    """Return registers for a fetch, what loads them, and what stores them."""
    registers: dict[int, Buffer] = {}

    def visit(stmt: Stmt, loops: tuple[For, ...], loading: bool) -> Stmt:
        if not isinstance(stmt, Store):
            inner = (*loops, stmt) if isinstance(stmt, For) else loops
            return map_children(stmt, lambda child: visit(child, inner, loading))
        extents: list[Expr] = [loop.extent for loop in loops]
        made = Buffer(f"{stmt.buffer.name}.fetched", (ops.product(extents),), stmt.buffer.dtype, "local")
        held, at = registers.setdefault(id(stmt), made), (ops.row_major([loop.var for loop in loops], extents),)
        return Store(held, at, stmt.value) if loading else replace(stmt, value=Load(held, at))

    first, second = visit(fetch, (), True), visit(fetch, (), False)
    return list(registers.values()), first, second


def _are_few(registers: list[Buffer]) -> bool:
    return sum(constant_value(each.shape[0]) or 0 for each in registers) <= _MOST_REGISTERS


def _branches(stmt: Stmt) -> bool:
    chooses = any(part.op == "if_then_else" for part in subexpressions(*expressions(stmt)))
    return chooses or any(isinstance(part, If) for part in statements(stmt))


def _loading_first(steps: Seq) -> Stmt:
    if any(isinstance(step, Evaluate) and step.value.op == BEGIN_COPIES for step in steps.stmts):
        return steps  # Asynchronous copies need no registers.
    changing, parts = set(buffers_written(steps)), []
    for is_fetch, run in itertools.groupby(steps.stmts, lambda step: _is_fetch(step, changing)):
        part = sequence(run)
        if is_fetch and _branches(part):
            registers, load, store = _in_two(part)
            part = Allocate(tuple(registers), sequence([load, store])) if _are_few(registers) else part
        parts.append(part)
    return sequence(parts)


def _overlapped(loop: For, known: Known) -> Stmt:
    if loop.kind is not LoopKind.SERIAL or not isinstance(loop.body, Seq) or len(loop.body.stmts) < 3:
        return loop
    wait, fetch, *rest = loop.body.stmts
    step = sequence(rest)
    if not isinstance(wait, Evaluate) or wait.value.op != "barrier" or contains(step, is_collective):
        return loop
    if not _is_fetch(fetch, set(buffers_written(loop))):
        return loop
    tiles = set(buffers_written(fetch))
    written, used = set(slots_in(fetch, tiles, known)), set(slots_in(step, tiles, known))
    if not used or not all(slot and slot.is_apart_from(other) for a, slot in written for b, other in used if a is b):
        return loop
    registers, load, store = _in_two(fetch)
    if not _are_few(registers):
        return loop
    return replace(loop, body=Allocate(tuple(registers), sequence([load, wait, step, store])))


def overlap_fetches(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt, known: Known) -> Stmt:
        if not contains(stmt, is_collective):
            return stmt
        inner = known.inside(stmt)
        if isinstance(stmt, For) and (changed := _overlapped(stmt, inner)) is not stmt:
            return changed
        stmt = map_children(stmt, lambda child: visit(child, inner))
        return _loading_first(stmt) if isinstance(stmt, Seq) else stmt

    return replace(function, body=visit(function.body, Known(Analyzer())))
