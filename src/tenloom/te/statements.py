"""Writes out the loops and blocks of placed stages."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenloom.analysis.threads import is_within_block
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir import ops
from tenloom.ir.calls import barrier
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import (
    HAND_WRITTEN,
    NOTHING,
    Allocate,
    Block,
    BlockAxis,
    BufferRegion,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    Range,
    Stmt,
    Store,
    guarded,
    sequence,
)
from tenloom.ir.visit import Access, rewrite_loads, substitute, substitute_in
from tenloom.te.ahead import fetched_ahead
from tenloom.te.extern import ExternOp, over_tensors
from tenloom.te.hand_written import free_threads, on_threads, viewing
from tenloom.te.nests import Level, Loop, Nest
from tenloom.te.placement import Placement
from tenloom.te.prefetch import prefetches
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import Schedule
from tenloom.te.storage import TensorStorage, box_in
from tenloom.te.tensor import PlaceholderOp, Tensor
from tenloom.te.tensorize import Tile
from tenloom.te.threads import thread_values


def stores(cells: Sequence[Access], values: Sequence[Expr]) -> Stmt:
    """Write one value to each element."""
    return sequence(Store(*cell, value) for cell, value in zip(cells, values, strict=True))


def simultaneous_stores(cells: Sequence[Access], values: Sequence[Expr]) -> Stmt:
    """Like `stores`, for values that read the elements."""
    if len(cells) == 1:
        return stores(cells, values)
    names = [Var(f"next_{buffer.name}", buffer.dtype, holds_data=True) for buffer, _ in cells]
    body = stores(cells, names)
    for name, value in reversed(list(zip(names, values, strict=True))):
        body = Let(name, value, body)
    return body


def _allocating(temporaries: Sequence[TensorStorage], body: Stmt) -> Stmt:
    windows = {each.buffer: each.window for each in temporaries if each.window is not None}
    return Allocate(tuple(each.buffer for each in temporaries), body, windows) if temporaries else body


class _Work(NamedTuple):
    """A stage's statements so far. `init` has yet to be put before the outermost reduction loop."""

    init: Stmt | None
    body: Stmt

    def joined(self) -> "_Work":
        return self if self.init is None else _Work(None, sequence([self.init, self.body]))


class Emitter:
    """Turns a placement into statements."""

    def __init__(self, schedule: Schedule, placement: Placement, storage: Mapping[Tensor, TensorStorage]) -> None:
        self._schedule, self._placement, self._storage = schedule, placement, storage
        self._attached: dict[Level, list[Nest]] = {}
        self._ahead: dict[Level, list[Nest]] = {}
        self._inside: dict[Level | None, list[TensorStorage]] = {}
        self._around: dict[Level | None, list[TensorStorage]] = {}
        for stage in schedule.stages:
            if (nest := placement.nests.get(stage)) is not None:
                (self._ahead if self._outputs(nest)[0].ahead else self._attached).setdefault(nest.level, []).append(
                    nest
                )
                for each in self._outputs(nest):
                    self._inside.setdefault(each.inside, []).append(each)
                    self._around.setdefault(each.around, []).append(each)

    def _outputs(self, nest: Nest) -> list[TensorStorage]:
        return [self._storage[tensor] for tensor in nest.stage.origin_op._outputs]

    def _access(self, tensor: Tensor, indices: Sequence[Expr]) -> Access:
        return self._storage[tensor].buffer, self._storage[tensor].locate(indices)

    def _on_buffers(self, expr: Expr) -> Expr:
        return rewrite_loads(expr, lambda load: Load(*self._access(load.source, load.indices)))

    def level(self, level: Level, *rest: Stmt) -> Stmt:
        """Return the stages attached at a level, followed by `rest`."""
        body = sequence([*map(self._nest, self._attached.get(level, ())), *rest])
        return _allocating(self._inside.get(level, ()), body)

    def _bare_loop(self, loop: Loop, body: Stmt) -> Stmt:
        marks = loop.marks
        if loop.extent is ONE and not marks.pragmas and not loop.tag and loop not in self._around:
            return body
        extent = self._on_buffers(loop.extent)
        return For(loop.var, ZERO, extent, body, marks.kind, None, marks.pragmas, marks.origin, loop.tag)

    def _loop(self, loop: Loop, body: Stmt) -> Stmt:
        """Return a loop around `body`, with the storage that outlives its iterations."""
        if loop not in self._ahead:
            return _allocating(self._around.get(loop, ()), self._bare_loop(loop, body))
        nests = self._ahead[loop]
        fetch = sequence(map(self._nest, nests))
        before, each_time = fetched_ahead(nests, fetch, loop, self._on_buffers(loop.extent))
        return _allocating(self._around[loop], sequence([before, self._bare_loop(loop, sequence([each_time, body]))]))

    def _nest(self, nest: Nest) -> Stmt:
        op = nest.stage.op
        if isinstance(op, ExternOp):
            body = over_tensors(op, lambda tensor: self._storage[self._schedule._standing_in(tensor)].buffer)
            body = on_threads(body, nest.stage._plan.threads) if nest.stage._plan.threads else body
            return body if op.is_trusted else self._hand_written(nest, op.name, body, nest.level, TRUE)
        return self._scan(nest, op) if isinstance(op, ScanOp) else self._compute(nest)

    def _hand_written(self, nest: Nest, name: str, body: Stmt, level: Level, predicate: Expr) -> Stmt:
        used = free_threads(body)
        values = thread_values(used, level)
        for var in used - values.keys():
            what = f"{name} uses {var.tag}, but no loop around it is bound to that"
            raise ScheduleError(explain(what, nest.stage.origin_op.line))
        body = substitute_in(body, values) if values else body
        return Block(name, (), body, self._on_buffers(predicate), attrs={HAND_WRITTEN: True})

    def _copy(self, source: Tensor, result: Tensor, row: Expr | None) -> list[Stmt]:
        """Copy a scan's init, or one row of its update, unless it was computed in place."""
        if source in self._placement.stored_in:
            return []
        loops = {Var(f"ax{dimension}"): extent for dimension, extent in enumerate(source.shape)}
        values = [row if row is not None and at == 0 else var for at, var in enumerate(loops)]
        axes = [
            BlockAxis(Var(f"v_{var.name}"), Range(ZERO, loops[var]), at) for var, at in zip(loops, values, strict=True)
        ]
        cell = [axis.var for axis in axes]
        body: Stmt = Block(
            result.name, tuple(axes), Store(*self._access(result, cell), Load(*self._access(source, cell)))
        )
        for var, extent in reversed(list(loops.items())[row is not None :]):
            body = For(var, ZERO, extent, body)
        return [body]

    def _scan(self, nest: Nest, op: ScanOp) -> Stmt:
        analyzer = nest.innermost.analyzer
        row = analyzer.simplify(nest.axes[op.scan_axis.var])
        copies = [part for pair in zip(op.update, op._outputs, strict=True) for part in self._copy(*pair, row)]
        body = guarded(analyzer.simplify(ops.all_of(nest.guards()[0])), self.level(nest.innermost, *copies))
        tags = [loop.tag for loop in nest.loops if loop.tag]
        if any(map(is_within_block, tags)):
            # A step may read what any thread wrote before, and only shared memory gets barriers by itself.
            body = sequence([Evaluate(barrier()), body])
        for at, loop in reversed(list(enumerate(nest.loops))):
            body = self._loop(loop, body if loop is nest.innermost else self.level(loop, body))
            if at == nest.opening:
                copies = [part for pair in zip(op.init, op._outputs, strict=True) for part in self._copy(*pair, None)]
                body = sequence([*copies, body])
        # Blocks cannot wait for each other, so it remains to be shown that they keep to their own elements.
        return body if all(map(is_within_block, tags)) else Block(op.name, (), body, attrs={HAND_WRITTEN: True})

    def _earlier_steps_only(self, nest: Nest, load: Load) -> Expr:
        """A cache with another layout covers a box, which may reach rows of a scan's state that are not yet set."""
        result = self._placement.stored_in.get(load.source)
        is_state = isinstance(load.source.op, PlaceholderOp)
        if result is None or not is_state or nest.stage.op in self._schedule._definitions:
            return load
        assert isinstance(result.op, ScanOp)
        scan = self._placement.nests[self._schedule[result]]
        is_set = load.indices[0] < scan.axes[result.op.scan_axis.var]
        if nest.innermost.analyzer.holds(substitute(is_set, nest.axes)):
            return load
        return ops.conditional("if_then_else", is_set, load, ops.const(0, load.dtype))

    def _compute(self, nest: Nest) -> Stmt:
        op, earlier = nest.stage.op, functools.partial(self._earlier_steps_only, nest)
        formula = (
            nest.formula.map(lambda expr: rewrite_loads(expr, earlier)) if self._placement.stored_in else nest.formula
        )
        formula = formula.map(self._on_buffers)
        analyzer, outside = nest.innermost.analyzer, nest.spatial_analyzer(len(nest.loops))
        spatial_guards, reducing_guards = nest.guards()
        storers = self._placement.kernels.storers(nest)
        wanted = ops.all_of([storers.condition, self._outputs(nest)[0].is_new])
        spatial = self._on_buffers(outside.simplify(ops.all_of([*spatial_guards, substitute(wanted, nest.axes)])))
        axes = tuple(
            BlockAxis(axis.var, Range(ZERO, extent), outside.simplify(nest.axes[axis.var]))
            for axis, extent in zip(op.axis, op.shape, strict=True)
        )
        cells = [self._access(tensor, [axis.var for axis in axes]) for tensor in nest.stage.origin_op._outputs]

        if formula.combiner is None:
            work = _Work(None, Block(op.name, axes, stores(cells, formula.values), spatial))
        else:
            starts = formula.init or formula.combiner.identity_element
            init = Block(f"{op.name}_init", axes, stores(cells, starts), spatial)
            axes += tuple(
                BlockAxis(axis.var, span, self._on_buffers(analyzer.simplify(nest.axes[axis.var])), reduces=True)
                for axis, span in formula.spans.items()
            )
            totals = formula.combiner.combine([Load(*cell) for cell in cells], formula.values)
            update = guarded(formula.where, simultaneous_stores(cells, totals))
            reducing = self._on_buffers(analyzer.simplify(ops.all_of(reducing_guards)))
            work = _Work(init, Block(op.name, axes, update, ops.all_of([spatial, reducing])))

        for var, count in storers.unbound:
            bound = functools.partial(For, var, ZERO, count, kind=LoopKind.THREAD, thread=var.tag)
            work = _Work(work.init and bound(work.init), bound(work.body))
        hints, opening = prefetches(self._schedule, self._placement, nest, self._storage), nest.opening
        work = work.joined() if opening == len(nest.loops) else work
        for at, loop in reversed(list(enumerate(nest.loops))):
            body = self._loop(loop, sequence([*hints.get(loop, ()), self.level(loop, work.body)]))
            if loop.extent.reads:
                # The extent may be read only for elements that exist.
                inner = nest.innermost.variables - loop.outer.variables
                body = guarded(ops.all_of(part for part in ops.conjuncts(spatial) if not part.free & inner), body)
            work = _Work(work.init and (work.init if loop.leaf.reduces else self._bare_loop(loop, work.init)), body)
            work = work.joined() if at == opening else work
            if at == opening and not loop.outer.threads and any(each.tag and each.leaf.reduces for each in nest.loops):
                # Threads share the reduction, and no loop outside it is bound. Its init needs a kernel too.
                work = _Work(None, For(Var("block"), ZERO, ONE, work.body, LoopKind.THREAD, thread="blockIdx.x"))
            if loop.marks.intrinsic is not None:
                busy = [
                    each for each in nest.loops[at:] if each in self._attached or each in self._ahead or each in hints
                ]
                work = self._tensorized(Tile(nest, at, wanted, busy), work)
        return work.body

    def _call(self, tile: Tile, stmt: Stmt, plain: Stmt, *, resets: bool = False) -> Stmt:
        """Return one of an intrinsic's statements for whole tiles, and `plain` for those at the edges."""
        regions = {}
        for declared, (tensor, ranges) in (tile.outputs if resets else {**tile.inputs, **tile.outputs}).items():
            storage = self._storage[tensor]
            tile.check_storage(declared, tensor, storage)
            box = box_in(storage, [Range(self._on_buffers(span.min), span.extent) for span in ranges])
            regions[declared] = BufferRegion(storage.buffer, box)
        body = viewing(stmt, regions, {var: self._on_buffers(value) for var, value in tile.values.items()})
        runs, is_whole = tile.spatial if resets else tile.conditions
        name = f"{tile.nest.stage.name}{'_init' if resets else ''}"
        call = self._hand_written(tile.nest, name, body, tile.level, runs)
        if tile.pragmas:
            call = For(Var("tile"), ZERO, ONE, call, pragmas=tile.pragmas)
        return call if is_whole is TRUE else If(self._on_buffers(is_whole), call, plain)

    def _tensorized(self, tile: Tile, plain: _Work) -> _Work:
        body, reset, update = tile.intrinsic.body, tile.intrinsic.reduce_init, tile.intrinsic.reduce_update
        steps = [loop for loop in tile.nest.loops[: tile.depth] if loop.leaf.reduces and loop.extent is not ONE]
        for loop in (loop for loop in steps if loop.tag):
            raise tile.refuse(
                f"Threads share {loop.leaf.name}, a reduction outside the tile, so their updates would race.",
                "rfactor that loop first.",
            )
        if body is not None and not steps:
            return _Work(None, self._call(tile, body, plain.joined().body))
        if update is None:
            raise tile.refuse(
                f"{steps[0].leaf.name} reduces outside the tile, but {tile.intrinsic.name} has no update.",
                "Return (body, reset, update) from its function.",
            )
        if plain.init is None:
            if reset is None:
                raise tile.refuse(f"{tile.intrinsic.name} has neither a body nor a reset.")
            calls = [self._call(tile, reset, NOTHING, resets=True), self._call(tile, update, NOTHING)]
            is_whole = self._on_buffers(tile.conditions.is_whole)
            return _Work(None, sequence(calls) if is_whole is TRUE else If(is_whole, sequence(calls), plain.body))
        if reset is not None:
            return _Work(self._call(tile, reset, plain.init, resets=True), self._call(tile, update, plain.body))
        in_order = all(loop.outer.analyzer.holds(loop.extent > 0) for loop in steps)
        if body is None or not in_order or tile.conditions.is_whole is not TRUE:
            return _Work(plain.init, self._call(tile, update, plain.body))
        first = ops.all_of(loop.var.equal(0) for loop in steps)
        return _Work(None, If(first, self._call(tile, body, NOTHING), self._call(tile, update, NOTHING)))
