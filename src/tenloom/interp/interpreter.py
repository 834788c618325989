"""Runs a function one scalar at a time, before or after any lowering pass.

The threads of a block run in step: each statement is given the list of those that reach it. That order is
not what makes a program right. Races are found from who touched which cell between barriers, and until
lowering writes the barriers out, there is one for shared memory between any two statements.
"""

import functools
import itertools
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenloom.analysis.layout import StridedLayout, layout_of
from tenloom.analysis.threads import (
    EXPLICIT_BARRIERS,
    accumulated_alike,
    is_shared,
    is_virtual,
    is_within_block,
    launch_extents,
    reduces_unseen,
    unbound_tags,
)
from tenloom.analysis.verify import reduction_variables
from tenloom.base import dtypes
from tenloom.base.dtypes import HALVES
from tenloom.base.errors import BoundsError, InternalError
from tenloom.base.limits import deep_recursion
from tenloom.interp import buffers
from tenloom.interp.calls import Caller
from tenloom.interp.copies import Copies
from tenloom.interp.memory import Allocation, Concurrency, RaceError
from tenloom.interp.thread import Thread
from tenloom.interp.warpgroups import Products, copy_panel
from tenloom.ir import ops, semantics
from tenloom.ir.accumulation import narrow_accumulators, update_in_float32
from tenloom.ir.calls import COPY_MARKS, PRODUCT_MARKS, text_of
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.returns import result_dtype, with_result_parameter
from tenloom.ir.specializing import with_vector_scale
from tenloom.ir.stmt import (
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Range,
    Seq,
    Stmt,
    Store,
    View,
    While,
)
from tenloom.ir.visit import buffers_written
from tenloom.ir.warpgroups import Product, warpgroup_call
from tenloom.target.machine import host


@dataclass
class _Team:
    """The block of threads that is running."""

    launch: dict[str, int]
    size: int
    shared: Concurrency
    watchers: list[Concurrency]  # Those for which a barrier puts things in order.
    accumulated: set[Buffer]
    loops: list[For] = field(default_factory=list)


def _apart_from(thread: Thread, tags: Iterable[str]) -> Hashable:
    """Return what a thread has in common with those that differ from it only along some tags."""
    return tuple(index for tag, index in thread.index.items() if tag not in tags), thread.virtual


def _groups(threads: Sequence[Thread], keys: Iterable[Hashable]) -> list[list[Thread]]:
    found: dict[Hashable, list[Thread]] = {}
    for thread, key in zip(threads, keys, strict=True):
        found.setdefault(key, []).append(thread)
    return list(found.values())


def _update_of(block: Block) -> tuple[Collection[Load], Stmt]:
    """Return the 16-bit elements that a block accumulates in float32, and the body that does so."""
    wide = {cell: ops.cast("float32", cell) for cell in narrow_accumulators(block)}
    if not wide:
        return (), block.body
    return wide, update_in_float32(block.body, wide, lambda cell, value: Store(cell.source, cell.indices, value))


class _Interpreter:
    def __init__(self, function: PrimFunc) -> None:
        self._explicit = bool(function.attrs.get(EXPLICIT_BARRIERS))
        self._team: _Team | None = None
        self._copies, self._products = Copies(), Products()
        self._warpgroup_call = functools.cache(warpgroup_call)
        self._layout = functools.cache(layout_of)
        self._launch_extents = functools.cache(launch_extents)
        self._reduction_variables = functools.cache(reduction_variables)
        self._update = functools.cache(_update_of)
        self._journal: list[tuple[Thread, Allocation, int]] | None = None  # The writes of a turn in a reduction.

    def run(self, stmt: Stmt, threads: list[Thread]) -> None:
        if not threads:
            return
        self._step()
        match stmt:
            case Seq():
                for part in stmt.stmts:
                    self.run(part, threads)
            case Store():
                self._store(stmt, threads)
            case Evaluate() if stmt.value.op == "barrier":
                self._meet(threads, "a barrier")
                self._synchronize()
            case Evaluate() if stmt.value.op in COPY_MARKS:
                for thread in threads if self._explicit else ():
                    self._copies.mark(thread, stmt.value)
            case Evaluate() if stmt.value.op in PRODUCT_MARKS:
                for thread in threads:
                    self._products.mark(thread, stmt.value)
            case Evaluate():
                for thread in threads:
                    self._perform(stmt, thread)
            case For():
                (self._thread_loop if stmt.kind is LoopKind.THREAD else self._loop)(stmt, threads)
            case While():
                while threads := [thread for thread in threads if thread.evaluate(stmt.condition)]:
                    self.run(stmt.body, threads)
                    self._step()
            case If():
                taken = [thread for thread in threads if thread.evaluate(stmt.condition)]
                self.run(stmt.body, taken)
                if stmt.otherwise is not None:
                    self.run(stmt.otherwise, [thread for thread in threads if thread not in taken])
            case Let():
                self._let(stmt, threads)
            case Allocate():
                bound = [each for buffer in stmt.buffers for each in self._allocate(buffer, stmt, threads)]
                self._run_then_unbind(stmt.body, threads, bound)
            case View():
                bound = [(thread, var) for thread in threads for var in buffers.enter_view(thread, stmt)]
                self._run_then_unbind(stmt.body, threads, bound)
            case Block():
                self._block(stmt, threads)

    def _perform(self, stmt: Evaluate, thread: Thread) -> None:
        instruction = self._warpgroup_call(stmt)
        if instruction is None:
            thread.perform(stmt.value)
        elif isinstance(instruction, Product):
            self._products.start(thread, instruction)
        else:
            copy_panel(thread, instruction, self._copies)

    def _run_then_unbind(self, body: Stmt, threads: list[Thread], bound: list[tuple[Thread, Var]]) -> None:
        self.run(body, threads)
        for thread, var in bound:
            del thread.variables[var]

    def _step(self) -> None:
        if self._team is not None and not self._explicit:
            self._team.shared.synchronize()

    def _synchronize(self) -> None:
        for watcher in self._team.watchers if self._team else ():
            watcher.synchronize()

    def _meet(self, threads: list[Thread], where: str) -> None:
        if self._explicit and self._team and len(threads) != self._team.size:
            raise RaceError(f"only {len(threads)} of a block's {self._team.size} threads reach {where}")

    def _store(self, store: Store, threads: list[Thread]) -> None:
        team, writes = self._team, []
        if team and store.buffer in team.accumulated and not threads[0].memory[store.buffer].storage.peers:
            alike = unbound_tags(team.launch, team.loops)
            threads = [thread for thread in threads if not any(thread.index[tag] for tag in alike)]
        for thread in threads:
            cells = thread.memory[store.buffer]
            # A cache may copy cells that hold nothing, as long as nothing uses the copies.
            unset = cells.storage.is_temporary and thread.copies_nothing(store.value)
            exact = None if unset else thread.evaluate(store.value)
            writes.append((thread, cells.storage, cells.position([int(thread.value(i)) for i in store.indices]), exact))
        written: set[tuple[Allocation, int]] = set()
        for thread, storage, position, exact in writes:
            value = None if exact is None else semantics.convert(exact, store.buffer.dtype)
            if self._copies.defers(thread, storage, position, value):
                continue
            if thread.roles:
                changes = not storage.holds(position, value)
                thread.note_write(storage, position, changes)
                if changes and (storage, position) in written:
                    raise RaceError(f"virtual threads race on element {position} of {storage.name}")
                written.add((storage, position))
            storage.write(position, value, exact if thread.accumulators and store.buffer.dtype in HALVES else None)
            if self._journal is not None:
                self._journal.append((thread, storage, position))

    def _let(self, let: Let, threads: list[Thread]) -> None:
        if let.value.op == "allreduce":
            self._allreduce(let.var, let.value, threads)
        else:
            for thread in threads:
                thread.bind(let.var, thread.evaluate(let.value))
        self.run(let.body, threads)

    def _allreduce(self, var: Var, call: Expr, threads: list[Thread]) -> None:
        self._meet(threads, "an allreduce")
        op, value, *tags = call.args
        combine, across = functools.partial(semantics.apply, text_of(op), call.dtype), [text_of(tag) for tag in tags]
        for group in _groups(threads, [_apart_from(thread, across) for thread in threads]):
            total = functools.reduce(combine, [semantics.convert(each.evaluate(value), call.dtype) for each in group])
            for thread in group:
                thread.bind(var, total)

    def _allocate(self, buffer: Buffer, stmt: Allocate, threads: list[Thread]) -> list[tuple[Thread, Var]]:
        team, bound = self._team, []
        shared = team is not None and is_shared(buffer, team.launch, team.loops)
        owners = [tuple(each for each in t.virtual if each[0] == "cthread") if shared else t for t in threads]
        peers: list[tuple[Any, Allocation]] = []
        for group in _groups(threads, owners):
            window: tuple[Range, ...] = stmt.windows.get(buffer, ())
            spans = {tuple(thread.span(span) for span in window) for thread in group}
            if len(spans) > 1:
                window, spans = (), {()}  # Each thread has its own part of a shared buffer.
            layout: StridedLayout = self._layout(buffer, tuple(window))
            cells = buffers.allocated(group[0], buffer, layout, spans.pop(), shared=shared)
            bound += [(thread, var) for thread in group for var in buffers.attach(thread, buffer, cells)]
            if team is not None and not shared:
                peers.append((group[0], cells.storage))
                cells.storage.peers = peers
        return bound

    def _loop(self, loop: For, threads: list[Thread]) -> None:
        ranges = [thread.span(Range(loop.min, loop.extent)) for thread in threads]
        longest, roles = max(map(len, ranges)), [thread.roles for thread in threads]
        if loop.limit is not None and longest > loop.limit:
            raise InternalError(f"the loop {loop.var} runs {longest} times, past its limit of {loop.limit}")
        at_once = loop.kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED)
        # Each thread has its own watcher, since others watch what happens between threads.
        watchers = [Concurrency(f"iterations of the loop {loop.var.name}") for _ in threads] if at_once else []
        for step in range(longest):
            running = []
            for position, (thread, iterations) in enumerate(zip(threads, ranges, strict=True)):
                if step < len(iterations):
                    thread.variables[loop.var] = iterations[step]
                    running.append(thread)
                    if at_once:
                        thread.roles = (*roles[position], (watchers[position], step))
            self.run(loop.body, running)
        for thread, before in zip(threads, roles, strict=True):
            thread.roles = before

    def _launch(self, kernel: For, host: Thread) -> None:
        launch = {tag: int(host.evaluate(extent)) for tag, extent in self._launch_extents(kernel).items()}
        grid, accumulated = Concurrency("blocks", shared=False), accumulated_alike(kernel, launch)
        blocks, members = (
            list(itertools.product(*(range(count) for tag, count in launch.items() if is_within_block(tag) == inner)))
            for inner in (False, True)
        )
        for block in blocks:
            shared, rest = Concurrency("threads", shared=True), Concurrency("threads", shared=False)
            self._team = _Team(launch, len(members), shared, [shared, rest], accumulated)
            threads = [host.fork((grid, block), (shared, member), (rest, member)) for member in members]
            for thread, member in zip(threads, members, strict=True):
                thread.index = dict(zip(launch, block + member, strict=True))
            self.run(kernel, threads)
        self._team = None

    def _thread_loop(self, loop: For, threads: list[Thread]) -> None:
        team = self._team
        if team is None:
            self._launch(loop, threads[0])
            return
        virtual, running = is_virtual(loop.thread), []
        watcher = Concurrency(f"the virtual threads {loop.var.name}", shared=False)
        for parent in threads:
            iterations = parent.span(Range(loop.min, loop.extent))
            for step in range(len(iterations)) if virtual else [parent.index[loop.thread]]:
                if step < len(iterations):
                    thread = parent.fork((watcher, step)) if virtual else parent
                    thread.virtual += ((loop.thread, step),) * virtual
                    thread.variables[loop.var] = iterations[step]
                    running.append(thread)
        team.loops.append(loop)
        team.watchers.append(watcher)
        self.run(loop.body, running)
        team.watchers.pop()
        team.loops.pop()

    def _block(self, block: Block, threads: list[Thread]) -> None:
        threads = [thread for thread in threads if thread.evaluate(block.predicate)]
        for thread, axis in itertools.product(threads, block.axes):
            value = thread.variables[axis.var] = int(thread.evaluate(axis.value))
            if value not in thread.span(axis.domain):
                raise BoundsError(f"the axis {axis.var} of {block.name} is {value}, outside its domain")
        around, launch = (self._team.loops, self._team.launch) if self._team else ([], {})
        across = [
            loop
            for loop in around
            if loop.var in self._reduction_variables(block)
            or (reduces_unseen(block, loop, around) and launch[loop.thread] > 1)
        ]
        if across:
            self._take_turns(block, threads, across)
        else:
            self._instances(block, threads)

    def _instances(self, block: Block, threads: list[Thread]) -> None:
        if block.init is not None:
            axes = [axis for axis in block.axes if axis.reduces]
            first = [t for t in threads if all(t.variables[axis.var] == t.evaluate(axis.domain.min) for axis in axes)]
            self.run(block.init, first)
        accumulators, update = self._update(block)
        for thread in threads:
            thread.accumulators = accumulators
        self.run(update, threads)
        for thread in threads:
            thread.accumulators = ()

    def _take_turns(self, block: Block, threads: list[Thread], across: list[For]) -> None:
        """Reduce across threads. If each has its own copy of the total, every copy is kept up to date."""
        outer, tags = self._journal, [loop.thread for loop in across if is_within_block(loop.thread)]
        threads = sorted(threads, key=lambda thread: [thread.variables[loop.var] for loop in across])
        for turn in _groups(threads, [tuple(thread.variables[loop.var] for loop in across) for thread in threads]):
            self._synchronize()
            journal = self._journal = []
            self._instances(block, turn)
            for writer, storage, position in journal:
                owner = next((thread for thread, own in storage.peers if own is storage), writer)
                for thread, peer in storage.peers:
                    if _apart_from(thread, tags) == _apart_from(owner, tags):
                        peer.write(position, storage.read(position), storage.unrounded.get(position))
        self._synchronize()
        self._journal = outer


@deep_recursion()
def interpret(function: PrimFunc, *arguments: Any) -> Any:
    """Run a function on NumPy arrays and scalars, writing its outputs in place, and return any number that it returns.

    Raises on an access out of range, a read of an unset cell, or a race.
    """
    function = with_vector_scale(function, host().vector_bytes)
    if (dtype := result_dtype(function)) is not None:
        returned = np.empty((), dtypes.to_numpy(dtype))
        interpret(with_result_parameter(function, "result"), *arguments, returned)
        return returned.item()
    main = Thread(Caller(function))
    buffers.bind_arguments(main, function, arguments)
    with np.errstate(all="ignore"):
        _Interpreter(function).run(function.body, [main])
    written = buffers_written(function.body)
    for param, array in zip(function.params, arguments, strict=True):
        if isinstance(param, Buffer) and param in written:
            result = main.memory[param].storage.data.reshape(array.shape)
            # A call may be handed an input by a pointer that would let it write.
            if array.flags.writeable or result.tobytes() != array.tobytes():
                array[...] = result
    return None
