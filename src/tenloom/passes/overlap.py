"""Lets a double-buffered fetch wait for memory while its step computes. A thread stalls at a value's first use.

for k:                                    for k:
    barrier                                   barrier
    if k + 1 < n: tile[next] = A[k + 1]  =>   if k + 1 < n: fetched = A[k + 1]
    use(tile[this])                           use(tile[this])
                                              if k + 1 < n: tile[next] = fetched
"""

from collections.abc import Iterator
from dataclasses import replace

from tenloom.analysis.threads import has_shared_scope
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import ZERO, Expr, IntImm, Load, Pointer, constant_value
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, LoopKind, PrimFunc, Seq, Stmt, Store, sequence
from tenloom.ir.visit import buffers_written, children, expressions, loads, map_children, own_expressions, statements
from tenloom.passes.cells import Known, Slot, slot_of
from tenloom.passes.convergence import contains, is_collective
from tenloom.target.machine import Machine

# More would push a thread's running totals out of its registers.
_MOST_REGISTERS = 48


def _slots(stmt: Stmt, tiles: set[Buffer], known: Known) -> Iterator[tuple[Buffer, Slot | None]]:
    """Yield the slot of each access to some buffers."""
    if isinstance(stmt, Store) and stmt.buffer in tiles:
        yield stmt.buffer, slot_of(stmt.indices[0], known)
    for load in loads(*own_expressions(stmt)):
        if isinstance(load.source, Buffer) and load.source in tiles:
            yield load.source, None if isinstance(load, Pointer) else slot_of(load.indices[0], known)
    for child in children(stmt):
        yield from _slots(child, tiles, known.inside(stmt))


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
    written, used = set(_slots(fetch, tiles, known)), set(_slots(step, tiles, known))
    if not used or not all(slot and slot.is_apart_from(other) for a, slot in written for b, other in used if a is b):
        return loop
    registers, load, store = _in_two(fetch)
    if sum(constant_value(each.shape[0]) or 0 for each in registers) > _MOST_REGISTERS:
        return loop
    return replace(loop, body=Allocate(tuple(registers), sequence([wait, load, step, store])))


def overlap_fetches(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt, known: Known) -> Stmt:
        if not contains(stmt, is_collective):
            return stmt
        inner = known.inside(stmt)
        stmt = map_children(stmt, lambda child: visit(child, inner))
        return _overlapped(stmt, inner) if isinstance(stmt, For) else stmt

    return replace(function, body=visit(function.body, Known(Analyzer())))
