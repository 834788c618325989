"""Lowers the reductions whose loops are bound to threads.

    for tx in threadIdx.x:         own = 0
        for k:              =>     for k: own += A[k, tx]
            C += A[k, tx]          total = allreduce("add", own, "threadIdx.x")
                                   if tx == 0: C += total

Where the update is not one operator on one cell, as in an argmax, the threads take turns at it instead.
"""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.analysis.threads import has_shared_scope, is_within_block, private_buffers
from tenloom.analysis.verify import reduction_variables
from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.ir import ops
from tenloom.ir.accumulation import as_float32_term, narrow_accumulators, store_to
from tenloom.ir.calls import allreduce, barrier, identity_of
from tenloom.ir.expr import FALSE, TRUE, ZERO, Expr, Load, Var, constant_value
from tenloom.ir.stmt import (
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    Range,
    Seq,
    Stmt,
    Store,
    guarded,
    sequence,
)
from tenloom.ir.visit import buffers_written, exchanged, expressions, loads, map_children, statements, substitute
from tenloom.passes.convergence import contains, dissolved, uneven
from tenloom.passes.long_sums import float32_sums
from tenloom.passes.reduction_nests import ReductionNest, rewrite_nests

_COMBINERS = ("add", "mul", "min", "max", "and", "or", "xor")


def _update(block: Block) -> tuple[Store, Expr] | None:
    """Return a block's store and the term that it combines into the cell, if that is all that it does."""
    store = block.body.body if isinstance(block.body, If) and block.body.otherwise is None else block.body
    if not isinstance(store, Store) or store.value.op not in _COMBINERS:
        return None
    moving = {axis.var for axis in block.axes if axis.reduces} | reduction_variables(block)
    if any(index.reads or index.free & moving for index in store.indices):
        return None
    for total, term in (store.value.args, store.value.args[::-1]):
        others = [term, block.predicate, *([block.body.condition] if isinstance(block.body, If) else [])]
        if total is Load(store.buffer, store.indices) and all(x.source is not store.buffer for x in loads(*others)):
            return store, term
    return None


def _cell(block: Block, store: Store) -> tuple[Expr, ...]:
    values = {axis.var: axis.value for axis in block.axes}
    return tuple(substitute(index, values) for index in store.indices)


def _may_skip_every_step(block: Block) -> bool:
    """Tell whether a cell may never be updated, and so may be unset. A tail's guard holds at the first step."""
    reducing, values = reduction_variables(block), {axis.var: axis.value for axis in block.axes}
    conditions = [part for part in ops.conjuncts(block.predicate) if part.free & reducing]
    conditions += [substitute(block.body.condition, values)] if isinstance(block.body, If) else []
    nonempty = Analyzer().assuming(*(axis.domain.extent > 0 for axis in block.axes if axis.reduces))
    return not all(nonempty.holds(substitute(part, dict.fromkeys(reducing, ZERO))) for part in conditions)


def _unlabelled(block: Block) -> Block:
    return replace(block, axes=tuple(replace(axis, reduces=False) for axis in block.axes))


class _Reducer:
    def __init__(self, kernel: Stmt, indices: Mapping[str, Var], extents: Mapping[str, Expr]) -> None:
        self._indices, self._extents = indices, extents
        self._private = private_buffers(kernel)

    def _tags(self, stmt: Stmt) -> list[str]:
        reducing = reduction_variables(stmt) if isinstance(stmt, Block) else ()
        return [tag for tag, index in self._indices.items() if any(index is var for var in reducing)]

    def synchronizes(self, stmt: Stmt) -> bool:
        return bool(self._tags(stmt))

    def absorb_guards(self, stmt: Stmt) -> Stmt:
        """Make the conditions around each reduction part of its predicate, so that idle threads get its result."""
        if self.synchronizes(stmt) or not contains(stmt, self.synchronizes):
            return stmt
        stmt = map_children(stmt, self.absorb_guards)
        return dissolved(stmt, self.synchronizes) if isinstance(stmt, If) else stmt

    def tile_accumulators(self, block: Block) -> list[Load]:
        """Return the accumulator of a cross-thread reduction that an allreduce at every step would make inaccurate."""
        return narrow_accumulators(block) or float32_sums(block) if self.synchronizes(block) and _update(block) else []

    def combining_last(self, nest: ReductionNest) -> Stmt | None:
        """Let each thread finish a tile of partial results, before the threads combine them."""
        if not nest.tile or any(constant_value(loop.extent) is None for loop in nest.tile):
            return None
        ((own, cell),), update = nest.cells.items(), _update(nest.block)
        assert update is not None
        op, partial = update[0].value.op, nest.temporary(own, "partial")
        across = [
            BlockAxis(Var("thread"), Range(ZERO, self._extents[tag]), self._indices[tag], reduces=True)
            for tag in self._tags(nest.block)
        ]
        start = nest.over_tile(store_to(partial, identity_of(op, "float32")), "start")
        finish = nest.over_tile(store_to(cell, ops.binary(op, cell, ops.cast(cell.dtype, partial))), "finish")
        last = next(stmt for stmt in statements(finish) if isinstance(stmt, Block))
        finish = exchanged(finish, last, replace(last, axes=tuple(across)))
        return nest.between([partial.source], start, nest.accumulating_in({own: partial}), finish)

    def _ending(self, stmt: Stmt) -> Block | None:
        """Return the reduction that a statement ends in, if it only repeats that for one cell."""
        path = [stmt]
        while isinstance(last := path[-1], For | Allocate) or (isinstance(last, Seq) and last.stmts):
            path.append(last.stmts[-1] if isinstance(last, Seq) else last.body)
        block = path[-1]
        if not isinstance(block, Block) or not self.synchronizes(block) or (update := _update(block)) is None:
            return None
        loops = [each for each in path if isinstance(each, For)]
        if any(each.kind is LoopKind.THREAD or each.var not in reduction_variables(block) for each in loops):
            return None
        rest, target = exchanged(stmt, block, Seq(())), update[0].buffer
        made = [buffer for each in path if isinstance(each, Allocate) for buffer in each.buffers]
        touched = {*made, *buffers_written(rest), *(load.source for load in loads(*expressions(rest)))}
        return None if target in touched else block

    def visit(self, stmt: Stmt) -> Stmt:
        if not all(map(is_within_block, self._tags(stmt))):
            assert isinstance(stmt, Block)
            what = f"a reduction loop of {stmt.name} is bound to {self._tags(stmt)[0]}"
            why = "Blocks cannot wait for each other, so they would race."
            raise ScheduleError(explain(what, user_line(), why, "Bind it to threadIdx, or rfactor it first."))
        block = self._ending(stmt) if isinstance(stmt, For | Block) else None
        if block is not None and all(map(is_within_block, self._tags(block))):
            return self._combined(stmt, block)
        if isinstance(stmt, Block) and self.synchronizes(stmt):
            return self._in_turns(stmt)
        if isinstance(stmt, For):
            across = {self._indices[tag] for inner in statements(stmt) for tag in self._tags(inner)}
            if across & stmt.extent.free:
                raise uneven(stmt)
        return map_children(stmt, self.visit)

    def _waits(self, written: set[Buffer]) -> list[Stmt]:
        """Barriers for shared memory come later, but nothing else puts accesses to global memory in order."""
        is_global = any(buffer not in self._private and not has_shared_scope(buffer) for buffer in written)
        return [Evaluate(barrier())] if is_global else []

    def _combined(self, loops: Stmt, block: Block) -> Stmt:
        update, tags, reducing = _update(block), self._tags(block), reduction_variables(block)
        assert update is not None
        (store, term), buffer = update, update[0].buffer
        op, cell = store.value.op, _cell(block, store)
        if narrow_accumulators(block):
            term = as_float32_term(term, is_added=op == "add")
        dtype = dtypes.promote(buffer.dtype, term.dtype) if term.dtype in dtypes.FLOATS else buffer.dtype
        own, total = Buffer(f"{buffer.name}.own", (), dtype, "local"), Var("total", dtype, holds_data=True)
        exists = ops.all_of(part for part in ops.conjuncts(block.predicate) if not part.free & reducing)
        stepped, any_stepped = Buffer("stepped", (), "bool", "local"), Var("any_stepped", "bool")
        tracks_steps = _may_skip_every_step(block)
        exists = ops.all_of([exists, any_stepped]) if tracks_steps else exists
        leads = ops.all_of([exists, *(self._indices[tag].equal(0) for tag in tags)])

        def into(target: Buffer, at: tuple[Expr, ...], value: Expr) -> Stmt:
            return store_to(Load(target, at), ops.binary(op, Load(target, at), value))

        # The block now reduces within one thread. Later passes need its labels, which `visit` would misread.
        step = sequence([into(own, (), term), *[Store(stepped, (), TRUE)] * tracks_steps])
        gathering = replace(block, body=exchanged(block.body, store, step))
        hidden = _unlabelled(gathering)
        gathered = exchanged(self.visit(exchanged(loops, block, hidden)), hidden, gathering)
        steps: list[Stmt] = []
        if buffer in self._private:
            steps.append(guarded(leads, into(own, (), Load(buffer, cell))))
            result = guarded(exists, Store(buffer, cell, ops.cast(buffer.dtype, total)))
        else:
            waits = self._waits({buffer})
            result = sequence([*waits, guarded(leads, into(buffer, cell, total)), *waits])
        start = Store(own, (), identity_of(op, dtype))
        finish = sequence([*steps, Let(total, allreduce(op, Load(own, ()), tags), result)])
        if not tracks_steps:
            return Allocate((own,), sequence([start, gathered, finish]))
        finish = Let(any_stepped, allreduce("or", Load(stepped, ()), tags), finish)
        return Allocate((own, stepped), sequence([start, Store(stepped, (), FALSE), gathered, finish]))

    def _in_turns(self, block: Block) -> Stmt:
        tags = self._tags(block)
        turns = {tag: Var("turn") for tag in tags}
        active = ops.all_of([*(self._indices[tag].equal(turn) for tag, turn in turns.items()), block.predicate])
        inner = {buffer for stmt in statements(block) if isinstance(stmt, Allocate) for buffer in stmt.buffers}
        written = buffers_written(block) - inner
        stores = [stmt for stmt in statements(block) if isinstance(stmt, Store) and stmt.buffer in written]
        spatial = {axis.var for axis in block.axes if not axis.reduces}
        copies = {Load(each.buffer, _cell(block, each)): each for each in stores if each.buffer in self._private}
        unknown = any(index.reads or not index.free <= spatial for each in copies.values() for index in each.indices)
        if unknown or (written & self._private) - {cell.source for cell in copies}:
            what = f"{block.name} cannot reduce across threads into memory that each has its own copy of"
            raise ScheduleError(explain(what, user_line(), 'Give its output the scope "shared".'))
        waits = self._waits(written)
        steps = [
            replace(_unlabelled(block), predicate=active),
            *waits,
            *(_broadcast(cell, active, tags) for cell in copies),
        ]
        body = sequence(steps)
        for tag in reversed(tags):
            body = For(turns[tag], ZERO, self._extents[tag], body)
        return sequence([*waits, body])


def _broadcast(cell: Load, sender: Expr, tags: list[str]) -> Stmt:
    """Copy a cell from the thread for which a condition holds, if there is one, to the others."""
    is_float = cell.dtype in dtypes.FLOATS
    value = ops.reinterpret(f"uint{dtypes.BITS[cell.dtype]}", cell) if is_float else cell
    sent, bits = Var("sent", "bool"), Var("bits", value.dtype, holds_data=True)
    own = ops.conditional("if_then_else", sender, value, ops.cast(value.dtype, 0))
    store = Store(cell.source, cell.indices, ops.reinterpret(cell.dtype, bits) if is_float else bits)
    return Let(sent, allreduce("or", sender, tags), Let(bits, allreduce("or", own, tags), If(sent, store)))


def reduce_across_threads(kernel: Stmt, indices: Mapping[str, Var], extents: Mapping[str, Expr]) -> Stmt:
    """Lower the reductions in a kernel's body, given each tag's variable and extent."""
    reducer = _Reducer(kernel, indices, extents)
    if not contains(kernel, reducer.synchronizes):
        return kernel
    kernel = reducer.absorb_guards(kernel)
    return reducer.visit(
        rewrite_nests(kernel, frozenset(), reducer.tile_accumulators, reducer.combining_last, in_kernel=True)
    )
