"""Runs the early stages of a loop some iterations ahead, as its `software_pipeline_stage` annotation asks.

    for k in range(n):                       T[0] = load(0)
        T = load(k)   # stage 0      =>      for k in range(n):
        use(T)        # stage 1                  if k + 1 < n: T[(k + 1) % 2] = load(k + 1)
                                                 use(T[k % 2])

The last stage keeps its iterations, so there is no epilogue. An earlier one may write only the temporaries of one
iteration, and those get a copy for each iteration that is under way.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tenloom.base.errors import ScheduleError
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.equality import plain_value
from tenloom.ir.expr import ZERO, Expr, index_const
from tenloom.ir.stmt import Allocate, Buffer, For, LoopKind, PrimFunc, Range, Seq, Stmt, guarded, sequence
from tenloom.ir.visit import (
    Access,
    buffers_read,
    buffers_written,
    expressions,
    map_children,
    redirect_own_accesses,
    statements,
    substitute_in,
)
from tenloom.target.machine import Machine

STAGE, ORDER = KEYS = "software_pipeline_stage", "software_pipeline_order"
MAX_STAGES = 16


def _refuse(loop: For, *why: str) -> ScheduleError:
    return ScheduleError.here(f"the loop {loop.var.name} cannot be a software pipeline", *why)


def _annotations(loop: For, count: int) -> tuple[list[int], list[int]]:
    """Return each statement's stage, and its place in the new loop."""
    stages, order = (plain_value(loop.pragmas.get(key)) for key in KEYS)
    order = list(range(count)) if order is None else order
    for key, given in zip(KEYS, (stages, order), strict=True):
        if not isinstance(given, list) or len(given) != count or not all(isinstance(each, int) for each in given):
            remedy = "A reduction's init counts as one, and an inner pipeline as one."
            raise _refuse(loop, f"{key} is {given}. Give a number for each of its {count} statements.", remedy)
    if sorted(order) != list(range(count)) or not 0 <= min(stages) <= max(stages) < MAX_STAGES:
        raise _refuse(loop, f"Stages are from 0 to {MAX_STAGES - 1}, and the order has each of 0 to {count - 1} once.")
    if loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED) or loop.min.reads or loop.extent.reads:
        raise _refuse(loop, "It must be serial or unrolled, with bounds that do not depend on data.")
    return stages, order


def _require_same_values(loop: For, steps: Sequence[Stmt], turns: Sequence[tuple[int, int]], own: set[Buffer]) -> None:
    """Refuse a pipeline in which a statement could see other values. `turns` has each one's stage and order."""
    written, read = list(map(buffers_written, steps)), list(map(buffers_read, steps))
    carried, effects = buffers_written(loop) - own, [any(map(has_effects, expressions(step))) for step in steps]
    for at, (stage, _) in enumerate(turns):
        if stage < max(turns)[0]:
            if effects[at]:
                raise _refuse(loop, f"Statement {at} makes a call with side effects, so it must be in the last stage.")
            for name in sorted(each.name for each in (written[at] | read[at]) & carried):
                remedy = "Before the last stage, read inputs and write caches that are computed at this loop."
                raise _refuse(loop, f"Statement {at} would use {name} early, and the loop changes it.", remedy)
    for first, second in itertools.combinations(range(len(steps)), 2):
        shared = written[first] & (read[second] | written[second]) | read[first] & written[second]
        if turns[first] > turns[second] and (shared or (effects[first] and effects[second])):
            raise _refuse(loop, f"Statement {second} would run before statement {first}, on which it depends.")


def _with_copies(
    loop: For, steps: Sequence[Stmt], copies: Mapping[Buffer, int], windows: Mapping[Buffer, Sequence[Range]]
) -> tuple[list[Buffer], list[Stmt]]:
    """Return buffers that hold some copies of a window each, and the statements on those."""
    spans = {old: windows.get(old) or [Range(ZERO, size) for size in old.shape] for old in copies}
    new = {
        old: replace(
            old,
            shape=(index_const(count), *(span.extent for span in spans[old])),
            alignments=tuple((axis + 1, factor, offset) for axis, factor, offset in old.alignments),
        )
        for old, count in copies.items()
    }

    def moved(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
        if buffer not in new:
            return buffer, indices
        if len(indices) != len(buffer.shape) or buffer.strides:
            raise _refuse(loop, f"{buffer.name} needs copies, but has strides of its own or is used in another shape.")
        inside = (ops.as_index(at) - span.min for at, span in zip(indices, spans[buffer], strict=True))
        return new[buffer], (loop.var % copies[buffer], *inside)

    def visit(stmt: Stmt) -> Stmt:
        return map_children(redirect_own_accesses(stmt, moved), visit)

    return list(new.values()), list(map(visit, steps))


def _pipelined(loop: For, inner: Callable[[Stmt], Stmt]) -> Stmt:
    allocation = loop.body if isinstance(loop.body, Allocate) else Allocate((), loop.body)
    steps = list(map(inner, allocation.body.stmts if isinstance(allocation.body, Seq) else [allocation.body]))
    stages, order = _annotations(loop, len(steps))
    own = {buffer for stmt in statements(loop) if isinstance(stmt, Allocate) for buffer in stmt.buffers}
    _require_same_values(loop, steps, list(zip(stages, order, strict=True)), own)
    leads, used = [max(stages) - stage for stage in stages], [buffers_read(x) | buffers_written(x) for x in steps]
    copies = {}
    for buffer in allocation.buffers:
        if any(found := [lead for lead, buffers in zip(leads, used, strict=True) if buffer in buffers]):
            copies[buffer] = max(found) - min(found) + 1
    hoisted, steps = _with_copies(loop, steps, copies, allocation.windows)
    ordered = [(steps[at], leads[at]) for at in sorted(range(len(steps)), key=order.__getitem__)]

    def ahead(step: Stmt, iteration: Expr) -> Stmt:
        return guarded(iteration < loop.min + loop.extent, substitute_in(step, {loop.var: iteration}))

    prologue = [
        ahead(step, loop.min + (lead + turn))
        for turn in range(-max(leads), 0)
        for step, lead in ordered
        if lead + turn >= 0
    ]
    body = sequence(ahead(step, loop.var + lead) if lead else step for step, lead in ordered)
    if kept := tuple(buffer for buffer in allocation.buffers if buffer not in copies):
        body = Allocate(kept, body, {buffer: each for buffer, each in allocation.windows.items() if buffer in kept})
    pragmas = {key: value for key, value in loop.pragmas.items() if key not in KEYS}
    whole = sequence([*prologue, replace(loop, body=body, pragmas=pragmas)])
    return Allocate(tuple(hoisted), whole) if hoisted else whole


def pipeline_loops(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and not stmt.pragmas.keys().isdisjoint(KEYS):
            return _pipelined(stmt, visit)
        return map_children(stmt, visit)

    return replace(function, body=visit(function.body))
