"""Inserts a barrier wherever threads could race on shared memory, at a place that all threads reach.

Shared buffers move to the top of their block, since they last as long as it does.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tenloom.analysis.threads import (
    EXPLICIT_BARRIERS,
    has_shared_scope,
    is_thread_loop,
    is_within_block,
    private_buffers,
)
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir.calls import barrier, has_effects
from tenloom.ir.expr import ONE, Expr, Pointer, Var, constant_value, index_const
from tenloom.ir.stmt import (
    Allocate,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Seq,
    Stmt,
    Store,
    While,
    sequence,
)
from tenloom.ir.visit import children, loads, map_children, own_expressions, statements, subexpressions
from tenloom.ir.warpgroups import PanelCopy, warpgroup_call
from tenloom.passes.cells import Known, Slot, decided_by, slot_of, slot_of_tiles
from tenloom.passes.convergence import contains, dissolved, is_collective, uneven
from tenloom.target.machine import Machine


class _Use(NamedTuple):
    """An access. If two have one `pattern`, they reach one cell only where the `decided` variables are equal."""

    buffer: Buffer
    writes: bool
    pattern: tuple[object, ...]
    decided: frozenset[Var]
    slot: Slot | None = None


@dataclass(frozen=True)
class _Stretch:
    """A statement, with the uses that may come before its first barrier and after its last."""

    stmt: Stmt
    head: frozenset[_Use] = frozenset()
    tail: frozenset[_Use] = frozenset()
    waits: bool = False  # Whether it certainly reaches a barrier.

    def after_barrier(self) -> _Stretch:
        return _Stretch(sequence([Evaluate(barrier()), self.stmt]), frozenset(), self.tail, True)


def _is_atom(expr: Expr) -> bool:
    return expr.is_index and expr in form_of(expr).terms


def _outside(uses: frozenset[_Use], var: Var) -> frozenset[_Use]:
    """Seen from outside its loop, a use may be in any copy of a buffer that has several."""
    return frozenset(use._replace(slot=None) if use.slot and use.slot.var is var else use for use in uses)


class _Synchronizer:
    def __init__(self, threads: frozenset[Var], body: Stmt) -> None:
        self._threads = threads
        self._moving = threads | {stmt.var for stmt in statements(body) if isinstance(stmt, For | Let)}

    def _own_uses(self, stmt: Stmt, known: Known) -> frozenset[_Use]:
        def use(buffer: Buffer, index: Expr, writes: bool) -> _Use:
            spans = [known.ranges.atom_interval(part) for part in subexpressions(index) if _is_atom(part)]
            guards = [id(each) for each in known.conditions if each.free <= index.free]
            decided = decided_by(index, known, self._moving)
            return _Use(buffer, writes, (id(index), *spans, *guards), decided, slot_of(index, known))

        found = []
        if isinstance(stmt, Store) and has_shared_scope(stmt.buffer):
            found.append(use(stmt.buffer, stmt.indices[0], True))
        for load in loads(*own_expressions(stmt)):
            if not has_shared_scope(load.source):
                continue
            if not isinstance(load, Pointer):
                found.append(use(load.source, load.indices[0], False))
            elif load.access:
                # One thread copies every panel.
                alone = isinstance(warpgroup_call(stmt), PanelCopy)
                pattern, decided = ((PanelCopy,), self._threads) if alone else ((), frozenset())
                found.append(
                    _Use(load.source, "w" in load.access, pattern, decided, slot_of_tiles(stmt, load.source, known))
                )
        return frozenset(found)

    def _clash(self, earlier: Iterable[_Use], later: frozenset[_Use], across: Var | None = None) -> bool:
        """Tell whether two threads could need one cell in order. `across` is a loop that has moved on between."""
        return bool(self._threads) and any(
            a.pattern != b.pattern or not (self._threads <= a.decided or across in a.decided)
            for a in earlier
            for b in later
            if a.buffer is b.buffer and (a.writes or b.writes)
            if not (a.slot and a.slot.is_apart_from(b.slot) and a.slot.var is not across)
        )

    def _following(self, earlier: frozenset[_Use], part: _Stretch, across: Var | None = None) -> _Stretch:
        return part.after_barrier() if self._clash(earlier, part.head, across) else part

    def visit(self, stmt: Stmt, known: Known) -> _Stretch:
        if isinstance(stmt, Evaluate) and stmt.value.op == "barrier":
            return _Stretch(stmt, waits=True)
        own = self._own_uses(stmt, known)
        known = known.inside(stmt)
        certain = isinstance(stmt, Seq | Let | Allocate) or (
            isinstance(stmt, For) and (constant_value(stmt.extent) or 0) > 0
        )
        head, tail, waits, parts = own, own, False, []
        for child in children(stmt):
            part = self._following(tail, self.visit(child, known))
            if isinstance(stmt, For | While):
                part = self._following(part.tail, part, stmt.var if isinstance(stmt, For) else None)
            if isinstance(stmt, While) and self._clash(part.tail, own):
                part = _Stretch(sequence([part.stmt, Evaluate(barrier())]), part.head, frozenset(), True)
            head = head if waits else head | part.head
            tail = part.tail if part.waits and certain else tail | part.tail
            waits = waits or (part.waits and certain)
            parts.append(part.stmt)
        rebuilt = iter(parts)
        stmt = map_children(stmt, lambda _: next(rebuilt))
        if isinstance(stmt, For) and stmt.kind is not LoopKind.UNROLLED and contains(stmt, is_collective):
            stmt = replace(stmt, kind=LoopKind.SERIAL)
        if isinstance(stmt, For):
            head, tail = (_outside(uses, stmt.var) for uses in (head, tail))
        return _Stretch(stmt, head, tail, waits)


def _converged(stmt: Stmt, varying: frozenset[Var], private: set[Buffer]) -> Stmt:
    """Take barriers out of the conditions and the bounds that differ between threads."""

    def varies(expr: Expr) -> bool:
        return bool(expr.free & varying) or has_effects(expr) or any(load.source in private for load in loads(expr))

    if not contains(stmt, is_collective):
        return stmt
    match stmt:
        case If() if varies(stmt.condition):
            return _converged(dissolved(stmt, is_collective), varying, private)
        case While() if varies(stmt.condition):
            raise uneven(stmt)
        case For() if varies(stmt.extent):
            if stmt.limit is None or stmt.min.reads:
                raise uneven(stmt)
            count = Var(f"{stmt.var.name}.count", "int64")
            longest = replace(stmt, extent=index_const(stmt.limit), body=If(stmt.var < stmt.min + count, stmt.body))
            return _converged(Let(count, stmt.extent, longest), varying, private)
        case For() | Let() if any(map(varies, own_expressions(stmt))):
            varying |= {stmt.var}
    return map_children(stmt, lambda child: _converged(child, varying, private))


def _synchronized(kernel: For) -> Stmt:
    launch = [kernel]
    while is_thread_loop(launch[-1].body):
        launch.append(launch[-1].body)
    body, ranges = launch[-1].body, Analyzer()
    for loop in launch:
        ranges = ranges.with_range(loop.var, loop.min, loop.extent, loop.limit)
    threads = frozenset(loop.var for loop in launch if is_within_block(loop.thread) and loop.extent is not ONE)
    made = [buffer for stmt in statements(body) if isinstance(stmt, Allocate) for buffer in stmt.buffers]
    inner = threads | {stmt.var for stmt in statements(body) if isinstance(stmt, For | Let)}
    hoisted = {buffer: None for buffer in made if has_shared_scope(buffer) and not buffer.shape[0].free & inner}

    def without_shared(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and (stmt.kind.fills_lanes or stmt.kind is LoopKind.PARALLEL):
            own = [buffer for inner in statements(stmt) if isinstance(inner, Allocate) for buffer in inner.buffers]
            # Its iterations will use one copy, so they must take turns.
            stmt = stmt if hoisted.keys().isdisjoint(own) else replace(stmt, kind=LoopKind.SERIAL)
        stmt = map_children(stmt, without_shared)
        if not isinstance(stmt, Allocate):
            return stmt
        kept = tuple(buffer for buffer in stmt.buffers if buffer not in hoisted)
        return Allocate(kept, stmt.body) if kept else stmt.body

    body = _Synchronizer(threads, body).visit(without_shared(body), Known(ranges)).stmt
    body = _converged(body, threads, private_buffers(body))
    for loop in reversed(launch):
        if hoisted and not is_within_block(loop.thread):
            body, hoisted = Allocate(tuple(hoisted), body), {}
        # With no blocks, the kernel would not be inside an allocation around its first loop.
        elif hoisted and loop is kernel:
            body = Allocate(tuple(hoisted), body)
        body = replace(loop, body=body)
    return body


def insert_barriers(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        return _synchronized(stmt) if is_thread_loop(stmt) else map_children(stmt, visit)

    if not any(map(is_thread_loop, statements(function.body))):
        return function
    return replace(function, body=visit(function.body)).with_attr(EXPLICIT_BARRIERS, True)
