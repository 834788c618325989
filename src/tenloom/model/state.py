"""State, such as a KV cache: inputs that take the values of outputs at the next run.

Each state has two regions. A run writes the spare one, and they are swapped only once it has succeeded. A state that
grows by concatenation has spare capacity along that axis instead, and the run appends to it. One of which a run
replaces a few rows is overwritten, and the spare region is its journal.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenloom.base.errors import ArgumentError
from tenloom.ir.expr import ZERO, IntImm, SizeVar
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Var as Size
from tenloom.ir.visit import subexpressions, substitute
from tenloom.model.updates import growing_axis, replaced_rows, replaces_few_rows
from tenloom.model.writer import sizes_in
from tenloom.relay.control import Append, Overwrite, all_functions, flat_tuple
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple, Var, layer
from tenloom.relay.operator import get_operator
from tenloom.relay.passes.movement import PREFIX
from tenloom.relay.types import TensorType
from tenloom.relay.visit import post_order, rebuilt
from tenloom.topi.sizes import replaced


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
    is_overwritten: bool = False
    first_value: Constant | None = None  # Unless that is zeros.

    @property
    def is_in_place(self) -> bool:
        """Whether a run changes the region that holds it."""
        return self.is_overwritten or self.axis is not None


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


def _unwrapped(value: Expr) -> Expr:
    return value.args[0] if isinstance(value, Call) and value.op.name == "restate" else value


def _in_place(state: State, result: Expr, known: frozenset[Size], readers: Mapping[Expr, int]) -> State:
    """Work out how a state's next value can be made where it lies. Its size must be known beforehand."""
    if not isinstance(result, Call) or not result.args or not sizes_in([result.checked_type]) <= known:
        return state
    first = result.args[0]
    if result.op.name == "concatenate" and isinstance(first, Tuple):
        is_appended = _unwrapped(first.fields[0]) is state.param and len(first) > 1
        return replace(state, axis=result.attrs.axis % len(state.type.shape)) if is_appended else state
    if _unwrapped(first) is state.param and readers[first] == readers[state.param] == 1 and replaces_few_rows(result):
        return replace(state, axis=growing_axis(result), is_overwritten=True)
    return state


def _with_writes(function: Function, states: Sequence[State], overwrites: bool) -> tuple[Function, list[State]]:
    results = flat_tuple(function.body).fields
    known = sizes_in(param.checked_type for param in function.params)
    nodes = post_order(function, lambda each: not isinstance(each, Var))[:-1]
    readers = collections.Counter(operand for node in nodes for operand in node._operands)
    written: dict[Expr, State] = {}
    done: dict[Expr, Expr] = {}
    for old in states:
        state = _in_place(old, results[old.result], known, readers)
        if not state.is_in_place or results[old.result] in written or (state.is_overwritten and not overwrites):
            continue
        if state.axis is not None:
            shape = replaced(state.type.shape, state.axis, SizeVar(f"{state.name}_capacity", "int64"))
            state = replace(state, param=Var(state.name, TensorType(shape, state.type.dtype)))
            with layer(state.name):
                done[old.param] = PREFIX(state.param, state.type.shape)
        written[results[old.result]] = state
    if not written:
        return function, list(states)
    buffers: dict[int, Expr] = {}
    definitions: list[Expr] = []
    defining = set(function.definitions)
    for node in post_order(function, lambda each: each not in done)[:-1]:
        done[node] = current = rebuilt(node, [done[operand] for operand in node._operands])
        if (found := written.get(node)) and isinstance(current, Call):
            with layer(current.origin):
                buffers[found.result] = buffer = _written(found, current, definitions)
                done[node] = buffer if found.axis is None else PREFIX(buffer, found.next_type.shape)
        elif node in defining:
            definitions.append(current)
    changed = {state.name: state for state in written.values()}
    params = [changed[each.name_hint].param if each.name_hint in changed else each for each in function.params]
    body = Tuple(buffers.get(at, each) for at, each in enumerate(flat_tuple(done[function.body]).fields))
    return function._with(params, [*definitions, body]), [changed.get(state.name, state) for state in states]


def _written(state: State, call: Call, definitions: list[Expr]) -> Expr:
    """Return a state's buffer once a call has been done in it."""
    if state.is_overwritten:
        rows = replaced_rows(call, state.param.checked_type.shape)
        definitions += rows.definitions
        return Overwrite(state.param, rows.positions, rows.rows)
    assert state.axis is not None
    parts = call.args[0]._operands[1:]
    joined = parts[0] if len(parts) == 1 else get_operator("concatenate")(list(parts), state.axis)
    return Append(state.param, joined, state.axis, state.type.shape[state.axis])


def with_states(function: Function, names: Sequence[str], overwrites: bool) -> tuple[Function, list[State]]:
    """Return the states that a function's attribute `state` pairs by name, and the function with their updates.

    Those in its attribute `hidden_state` are no inputs of the source, such as the counters of random operators.
    Only a machine that can allocate a journal `overwrites`.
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
        first = function.attrs.get("initial_state", {}).get(name)
        value = Constant(first) if first is not None and any(first.tobytes()) else None
        return State(name, params[name], names.index(pairs[name]), old, new, initial, first_value=value)

    return _with_writes(function, list(map(state, pairs)), overwrites) if pairs else (function, [])
