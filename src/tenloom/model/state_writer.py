"""The statements that start a session's states, make room in them, and commit a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, ONE, ZERO, IntImm, SizeVar, index_const
from tenloom.ir.expr import Var as Size
from tenloom.model import journal
from tenloom.model.host import (
    Bind,
    Clear,
    Copy,
    If,
    Kind,
    Overwrite,
    Port,
    Region,
    Require,
    Reserve,
    RollBack,
    Statement,
    Storage,
    Store,
    Swap,
    Value,
)
from tenloom.model.state import State
from tenloom.model.writer import HostWriter, sizes_in
from tenloom.relay.expr import Var
from tenloom.relay.types import TensorType
from tenloom.runtime.program import UNCOMMITTED

# A buffer that is full grows by half of what it needs, and by this many rows.
_SPARE_ROWS = 64


class _Slot:
    """A state's part of a session's table. `runtime.program.StateSpec` describes it."""

    def __init__(self, writer: HostWriter, state: State) -> None:
        self.state, self.region = state, writer.region(is_state=True)
        self.started, self.capacity, *self.dimensions = writer.cells(2 + len(state.type.shape), is_state=True)
        self.spare: Region = writer.region(is_state=True)
        self.next_dimensions = writer.cells(len(state.type.shape), is_state=True)
        self.storage = Storage(Kind.STATE, state.param.checked_type, state.param, self.region)
        self.next = Storage(Kind.STATE, state.next_type, home=self.spare)
        self.is_reserved = False  # Whether there is room for the next value from the start of a run.


class StateWriter:
    """Writes the statements that come before and after a model's own."""

    def __init__(self, writer: HostWriter, states: Sequence[State]) -> None:
        self._writer, self._states = writer, states
        self._slots = [_Slot(writer, state) for state in states] if writer.allocates else []

    def open(self) -> dict[Var, Value]:
        """Return the value of each state's parameter."""
        writer = self._writer
        for state in () if writer.allocates else self._states:
            if not state.type.is_static or state.type != state.next_type:
                writer.need_allocation(f"the input {state.name!r}", "state of a symbolic size")
            if state.first_value is not None:
                writer.need_allocation(f"the input {state.name!r}", "state that does not start as zeros")
            storage = Storage(Kind.STATE, state.type, state.param, writer.program.arena)
            writer.program.states.append(Port(state.name, Value(storage, state.type)))
        if self._slots:
            bound: set[Size] = set()
            for slot in self._slots:
                self._start(slot)
                bound.update(self._read_sizes(slot, bound))
                writer.program.states.append(Port(slot.state.name, Value(slot.storage, slot.storage.type), slot.region))
            writer.defined(bound)
            for slot in self._slots:
                self._make_room(slot)
            writer.load({self._capacity(slot): slot.capacity for slot in self._slots if slot.state.axis is not None})
        return {state.param: port.value for state, port in zip(self._states, writer.program.states, strict=True)}

    @staticmethod
    def _capacity(slot: _Slot) -> Any:
        return slot.state.param.checked_type.shape[slot.state.axis]

    def _start(self, slot: _Slot) -> None:
        writer, state, started = self._writer, slot.state, Size("started", "int64")
        with writer.nested() as first:
            if state.initial is None:
                remedy = "Give its first value to session(), or fix its sizes with shapes="
                writer.emit(
                    Require(FALSE, (f"the size of the state {state.name}, {state.type}, is not known. {remedy}",))
                )
            else:
                start = Storage(Kind.STATE, TensorType(state.initial, state.type.dtype), home=slot.region)
                writer.reserve(slot.region, start.type._bytes(), f"the state {state.name}")
                capacity = ZERO if state.axis is None else state.initial[state.axis]
                fill: Statement = Clear(start)
                if state.first_value is not None:
                    fill = Copy(start, Storage(Kind.WEIGHT, start.type, state.first_value), start.type._bytes())
                writer.emit(fill, Store(slot.capacity, capacity), *map(Store, slot.dimensions, state.initial))
        writer.emit(Bind(started, slot.started), If(started.equal(ZERO), first))
        if state.is_overwritten:
            writer.emit(If(started.equal(UNCOMMITTED), [RollBack(slot.storage, slot.next), Store(slot.started, ONE)]))

    def _read_sizes(self, slot: _Slot, bound: set[Size]) -> Iterator[Size]:
        writer = self._writer
        for axis, (size, cell) in enumerate(zip(slot.state.type.shape, slot.dimensions, strict=True)):
            if isinstance(size, Size) and size not in bound and not writer.knows([size]):
                writer.emit(Bind(size, cell))
                yield size
                continue
            writer.need_known(size.free - bound)
            held, why = Size("held", "int64"), "" if isinstance(size, IntImm) else f"{size} = "
            parts = (
                f"dimension {axis} of the state {slot.state.name} is ",
                f", but must be {why}",
                ". Reset the session",
            )
            writer.emit(Bind(held, cell), Require(held.equal(size), parts, (held, size)))

    def _make_room(self, slot: _Slot) -> None:
        writer, state, owner = self._writer, slot.state, f"the state {slot.state.name}"
        if state.axis is None:
            slot.is_reserved = not state.is_overwritten and writer.knows(sizes_in([state.next_type]))
            if slot.is_reserved:
                writer.reserve(slot.spare, state.next_type._bytes(), owner)
            return
        shape, needed = state.type.shape, state.next_type.shape[state.axis]
        old, new = SizeVar("capacity", "int64"), needed + needed // 2 + _SPARE_ROWS
        rows, step = (
            ops.product(shape[: state.axis]),
            ops.product(shape[state.axis + 1 :]) * dtypes.size_of(state.type.dtype),
        )
        with writer.nested() as grow:
            writer.reserve(slot.spare, rows * new * step, owner)
            writer.emit(
                Copy(slot.next, slot.storage, old * step, ZERO, rows, new * step), Swap(slot.region, slot.spare)
            )
            writer.emit(Reserve(slot.spare, index_const(-1), owner), Store(slot.capacity, new))
        writer.emit(Bind(old, slot.capacity), If(needed > old, grow))

    def overwrite(self, buffer: Value, positions: Value, rows: Value) -> Value:
        """Replace rows of a state, in a way that the next run undoes unless this one is committed."""
        writer, started = self._writer, Size("started", "int64")
        slot = next(slot for slot in self._slots if slot.storage is buffer.storage)
        count = ops.product(positions.type.shape)
        size = TensorType(rows.type.shape[len(positions.type.shape) :], rows.type.dtype)._bytes()
        room = count * (size + journal.POSITION_BYTES) + journal.HEADER_BYTES
        writer.reserve(slot.spare, room, f"the state {slot.state.name}")
        writer.emit(Overwrite(slot.storage, positions.storage, rows.storage, count, size, slot.next))
        writer.emit(Bind(started, slot.started), Store(slot.started, started * UNCOMMITTED))
        return buffer

    def store(self, results: Sequence[Value]) -> None:
        """Put the function's results where the next state will be."""
        writer = self._writer
        if not self._slots:
            self._copy_back(results)
            return
        for slot in self._slots:
            value = results[slot.state.result]
            if not slot.state.is_in_place and not (slot.is_reserved and writer.redirect(value, slot.next)):
                writer.reserve(slot.spare, value.type._bytes(), f"the state {slot.state.name}")
                writer.copy(slot.next, value)
            writer.emit(*map(Store, slot.next_dimensions, slot.state.next_type.shape))
            writer.program.commit += self._commit(slot)

    @staticmethod
    def _commit(slot: _Slot) -> Iterator[Statement]:
        for cell, later in zip(slot.dimensions, slot.next_dimensions, strict=True):
            yield Bind(size := Size("size", "int64"), later)
            yield Store(cell, size)
        yield Store(slot.started, ONE)
        if not slot.state.is_in_place:
            yield Swap(slot.region, slot.spare)

    def _copy_back(self, results: Sequence[Value]) -> None:
        writer, moves = self._writer, []
        for state, port in zip(self._states, writer.program.states, strict=True):
            value = results[state.result]
            if value.storage.kind is Kind.STATE:  # It may be overwritten before it is read.
                writer.copy((spare := writer.scratch(value.type, state.name)).storage, value)
                value = spare
            moves.append(Copy(port.value.storage, value.storage, value.type._bytes()))
        writer.emit(*moves)
