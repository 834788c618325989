"""State: inputs that take the values of outputs at the next run.

Each state has two regions. A run writes the spare one, and they are swapped only once it has succeeded. A state that
grows by concatenation has spare capacity along that axis instead, and the run appends to it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, ONE, ZERO, IntImm, SizeVar, index_const
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Var as Size
from tenloom.ir.visit import subexpressions, substitute
from tenloom.model.host import (
    Bind,
    Clear,
    Copy,
    If,
    Kind,
    Port,
    Region,
    Require,
    Reserve,
    Statement,
    Storage,
    Store,
    Swap,
    Value,
)
from tenloom.model.writer import HostWriter, sizes_in
from tenloom.relay.control import Append, all_functions, flat_tuple
from tenloom.relay.expr import Call, Expr, Function, Tuple, Var, layer
from tenloom.relay.operator import get_operator
from tenloom.relay.passes.movement import PREFIX
from tenloom.relay.types import TensorType
from tenloom.relay.visit import post_order, rebuilt
from tenloom.topi.sizes import replaced

# A buffer that is full grows by half of what it needs, and by this many rows.
_SPARE_ROWS = 64


@dataclass(frozen=True)
class State:
    """If it is appended to along `axis`, its parameter is the whole buffer, with the capacity as that dimension."""

    name: str
    param: Var
    result: int
    type: TensorType
    next_type: TensorType
    initial: tuple[Scalar, ...] | None  # Its shape at the first run, if that follows from the inputs.
    axis: int | None = None


def _initial_sizes(
    function: Function, pairs: Sequence[tuple[TensorType, TensorType]], given: frozenset[Size]
) -> dict[Size, Scalar]:
    """Work out the states' sizes at the first run: what they must equal, or zero if they change."""
    changes = [
        (a, b)
        for old, new in pairs
        for a, b in zip(old.shape, new.shape, strict=True)
        if isinstance(a, Size) and a is not b
    ]
    found: dict[Size, Scalar] = {var: var for var in given}
    found |= {var: ZERO for var, later in changes if var in later.free and var not in given}
    conditions = [each.condition for inner in all_functions(function) for each in inner.requirements]
    equations = [
        pair for each in subexpressions(*conditions) if each.op == "eq" for pair in (each.args, each.args[::-1])
    ]
    for _ in pairs:  # One state's size may be tied to the inputs only through another's.
        for var, value in equations:
            if isinstance(var, Size) and var not in found and value.free <= found.keys():
                found[var] = substitute(value, found)
    return {var: ZERO for var, _ in changes} | found


def _concatenated(param: Var, result: Expr, known: frozenset[Size]) -> int | None:
    """Return the axis along which a result is a parameter followed by some rows, whose number is known beforehand."""
    if not isinstance(result, Call) or result.op.name != "concatenate" or not isinstance(result.args[0], Tuple):
        return None
    first = result.args[0].fields[0]
    first = first.args[0] if isinstance(first, Call) and first.op.name == "restate" else first
    if first is not param or len(result.args[0]) < 2 or not sizes_in([result.checked_type]) <= known:
        return None
    axis: int = result.attrs.axis % len(param.checked_type.shape)
    return axis


def _appending(function: Function, states: Sequence[State]) -> tuple[Function, list[State]]:
    results = flat_tuple(function.body).fields
    known = sizes_in(param.checked_type for param in function.params)
    growing: dict[Expr, State] = {}
    done: dict[Expr, Expr] = {}
    for state in states:
        axis = _concatenated(state.param, results[state.result], known)
        if axis is not None and results[state.result] not in growing:
            shape = replaced(state.type.shape, axis, SizeVar(f"{state.name}_capacity", "int64"))
            buffer = Var(state.name, TensorType(shape, state.type.dtype))
            growing[results[state.result]] = replace(state, param=buffer, axis=axis)
            with layer(state.name):
                done[state.param] = PREFIX(buffer, state.type.shape)
    if not growing:
        return function, list(states)
    appended: dict[int, Expr] = {}
    for node in post_order(function, lambda each: each not in done)[:-1]:
        done[node] = current = rebuilt(node, [done[operand] for operand in node._operands])
        if (found := growing.get(node)) and found.axis is not None and isinstance(current, Call):
            parts = current.args[0]._operands[1:]
            with layer(current.origin):
                rows = parts[0] if len(parts) == 1 else get_operator("concatenate")(list(parts), found.axis)
                appended[found.result] = Append(found.param, rows, found.axis, found.type.shape[found.axis])
                done[node] = PREFIX(appended[found.result], found.next_type.shape)
    changed = {state.name: state for state in growing.values()}
    params = [changed[each.name_hint].param if each.name_hint in changed else each for each in function.params]
    body = Tuple(appended.get(at, each) for at, each in enumerate(flat_tuple(done[function.body]).fields))
    operands = [*(done[each] for each in function.definitions), body]
    return function._with(params, operands), [changed.get(state.name, state) for state in states]


def with_states(function: Function, names: Sequence[str]) -> tuple[Function, list[State]]:
    """Return the states that a function's attribute `state` pairs by name, and the function with their appends.

    Those in its attribute `hidden_state` are no inputs of the source, such as the counters of random operators.
    """
    params, results = {each.name_hint: each for each in function.params}, flat_tuple(function.body).fields
    pairs: Mapping[str, str] = function.attrs.get("state", {})
    for role, given, own in (("input", pairs, params), ("output", pairs.values(), names)):
        for name in (name for name in given if name not in own):
            listed = ", ".join(map(repr, own))
            raise ArgumentError.here(f"state= names {name!r}, which is not an {role}", f"The {role}s are {listed}.")
    types = {
        name: (params[name].checked_type, results[names.index(other)].checked_type) for name, other in pairs.items()
    }
    for name, (old, new) in types.items():
        fixed = [
            (a, b)
            for a, b in zip(old.shape, new.shape, strict=False)
            if isinstance(a, IntImm) and isinstance(b, IntImm)
        ]
        if (old.dtype, len(old.shape)) != (new.dtype, len(new.shape)) or any(a.value != b.value for a, b in fixed):
            raise ArgumentError.here(f"the state {name!r} is {old}, so it cannot take {pairs[name]!r}, which is {new}")
    given_sizes = sizes_in(param.checked_type for name, param in params.items() if name not in pairs)
    sizes = _initial_sizes(function, list(types.values()), given_sizes) if pairs else {}

    def state(name: str) -> State:
        old, new = types[name]
        initial = tuple(substitute(size, sizes) for size in old.shape) if sizes_in([old]) <= sizes.keys() else None
        return State(name, params[name], names.index(pairs[name]), old, new, initial)

    return _appending(function, list(map(state, pairs))) if pairs else (function, [])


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
        if states and writer.machine.gpu:
            writer.need_allocation(f"the input {states[0].name!r}", "state")
        self._slots = [_Slot(writer, state) for state in states] if writer.allocates else []

    def open(self) -> dict[Var, Value]:
        """Return the value of each state's parameter."""
        writer = self._writer
        for state in () if writer.allocates else self._states:
            if not state.type.is_static or state.type != state.next_type:
                writer.need_allocation(f"the input {state.name!r}", "state of a symbolic size")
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
                zeros = Storage(Kind.STATE, TensorType(state.initial, state.type.dtype), home=slot.region)
                writer.reserve(slot.region, zeros.type._bytes(), f"the state {state.name}")
                capacity = ZERO if state.axis is None else state.initial[state.axis]
                writer.emit(Clear(zeros), Store(slot.capacity, capacity), *map(Store, slot.dimensions, state.initial))
        writer.emit(Bind(started, slot.started), If(started.equal(ZERO), first))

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
            slot.is_reserved = writer.knows(sizes_in([state.next_type]))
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

    def store(self, results: Sequence[Value]) -> None:
        """Put the function's results where the next state will be."""
        writer = self._writer
        if not self._slots:
            self._overwrite(results)
            return
        for slot in self._slots:
            value = results[slot.state.result]
            if slot.state.axis is None and not (slot.is_reserved and writer.redirect(value, slot.next)):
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
        if slot.state.axis is None:
            yield Swap(slot.region, slot.spare)

    def _overwrite(self, results: Sequence[Value]) -> None:
        writer, moves = self._writer, []
        for state, port in zip(self._states, writer.program.states, strict=True):
            value = results[state.result]
            if value.storage.kind is Kind.STATE:  # It may be overwritten before it is read.
                writer.copy((spare := writer.scratch(value.type, state.name)).storage, value)
                value = spare
            moves.append(Copy(port.value.storage, value.storage, value.type._bytes()))
        writer.emit(*moves)
