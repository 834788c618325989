"""Branches and loops. A loop is unrolled, so its number of trips must be known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.graph import Subgraph
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import filled, item, reshaped, stacked

MAX_TRIPS = 4096


def _types(values: Sequence[Any]) -> list[Any]:
    return [value.checked_type if isinstance(value, relay.Expr) else None for value in values]


def _interchangeable(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return None not in _types(first) and _types(first) == _types(second)


def _chosen(condition: relay.Expr, if_true: Sequence[Any], if_false: Sequence[Any]) -> list[relay.Expr]:
    if not _interchangeable(if_true, if_false):
        what = f"whether it gives {_types(if_true)} or {_types(if_false)} depends on data"
        raise UnsupportedError(f"{what}: data-dependent shapes are not supported")
    if len(if_true) == 1:
        return [relay.If(reshaped(condition, ()), if_true[0], if_false[0])]
    return list(relay.If(reshaped(condition, ()), relay.Tuple(if_true), relay.Tuple(if_false)))


@converter("If")
def branch(node: Node, condition: relay.Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    if node.known(condition) is None:
        required = len(node.sizes.requirements)
        try:
            results = _chosen(condition, then_branch(), else_branch())
            # What a branch requires of sizes would bind the other too, and sizes may be what tells them apart.
            if len(node.sizes.requirements) == required or node.symbolic(condition) is None:
                return tuple(results)
        except ProgramError:
            if not node.can_be_fixed(condition):
                raise
    return tuple((then_branch if node.number(condition, "condition") else else_branch)())


def _check_trips(body: Subgraph, trips: int) -> None:
    if trips > MAX_TRIPS:
        raise UnsupportedError(f"it makes more than {MAX_TRIPS} trips, the limit for a loop, which is unrolled")
    body.reserve(trips)


def _gathered(node: Node, trips: Sequence[Sequence[Any]], samples: Sequence[Any], axes: Sequence[int]) -> list[Any]:
    """Stack what each trip gave for each output. `samples` tell the types if there was no trip."""
    results = []
    for position, (sample, given) in enumerate(zip(samples, axes, strict=True)):
        (axis,), shape = node.axes([given], rank_of(sample) + 1), shape_of(sample)
        if trips:
            results.append(stacked(node.sizes, [trip[position] for trip in trips], axis))
        else:
            results.append(filled((*shape[:axis], 0, *shape[axis:]), dtype_of(sample), 0))
    return results


@converter("Loop", any_value=True)
def loop(node: Node, limit: Any = None, condition: Any = None, *initial: Any, body: Subgraph) -> tuple[Any, ...]:
    most = None if limit is None else max(node.number(limit, "trip count"), 0)
    if condition is None:
        _check_trips(body, MAX_TRIPS + 1 if most is None else most)
    true, state = relay.Constant(np.array(True)), list(initial)
    going, collects = true if condition is None else condition, len(body.proto.output) > 1 + len(state)
    # If nothing is collected, trips after an unknown last one can be there, and change nothing.
    may_idle = not collects and most is not None and most <= MAX_TRIPS
    trips: list[list[Any]] = []
    while len(trips) != most:
        is_unknown = may_idle and node.known(going) is None
        if not is_unknown and not node.number(going, "condition"):
            break
        _check_trips(body, 1 if len(trips) < MAX_TRIPS else MAX_TRIPS + 1)
        if most is not None and (is_unknown or condition is None):
            body.reserve(most - len(trips))
        again, *outputs = body(relay.Constant(np.array(len(trips), np.int64)), true, *state)
        carried = [true if condition is None else reshaped(again, ()), *outputs[: len(state)]]
        if is_unknown and not _interchangeable(state, carried[1:]):
            node.number(going, "condition")  # This asks for it to be fixed, or refuses.
        going, *state = _chosen(going, carried, [reshaped(going, ()), *state]) if is_unknown else carried
        trips.append(outputs[len(state) :])
    if not collects:
        return tuple(state)
    samples = trips[0] if trips else body(relay.Constant(np.array(0, np.int64)), true, *state)[1 + len(state) :]
    return (*state, *_gathered(node, trips, samples, [0] * len(samples)))


@converter("Scan")
def scan(
    node: Node,
    *inputs: Any,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    def scanned(values: Sequence[relay.Expr]) -> list[relay.Expr]:
        state, sequences = list(values[:-num_scan_inputs]), values[-num_scan_inputs:]
        axes = [node.axis(n, x) for n, x in zip(scan_input_axes or [0] * len(sequences), sequences, strict=True)]
        lengths = {node.fixed(shape_of(x)[axis], "length") for x, axis in zip(sequences, axes, strict=True)}
        if len(lengths) > 1:
            raise ProgramError(f"its sequences have different lengths: {sorted(lengths)}")
        length, trips = lengths.pop(), []
        _check_trips(body, length)
        walks = list(zip(sequences, axes, scan_input_directions or directions or [0] * len(axes), strict=True))
        for step in range(length):
            body.reserve(length - step)
            outputs = body(*state, *(item(x, axis, length - 1 - step if back else step) for x, axis, back in walks))
            state = outputs[: len(state)]
            trips.append(outputs[len(state) :])
        blanks = (filled(shape_of(x)[:axis] + shape_of(x)[axis + 1 :], dtype_of(x), 0) for x, axis, _ in walks)
        samples = trips[0] if trips else body(*state, *blanks)[len(state) :]
        backwards = scan_output_directions or [0] * len(samples)
        trips = [[trips[~step if back else step][n] for n, back in enumerate(backwards)] for step in range(length)]
        return [*state, *_gathered(node, trips, samples, scan_output_axes or [0] * len(samples))]

    if node.opset >= 9:
        return tuple(scanned(inputs))
    if inputs[0] is not None:  # Opset 8 has a first input of lengths, and a first axis for the batch.
        raise UnsupportedError("its input sequence_lens is not supported")
    batch = range(node.fixed(shape_of(inputs[1])[0], "batch size"))
    rows = [scanned([item(x, 0, row) for x in inputs[1:]]) for row in batch]
    return tuple(stacked(node.sizes, column, 0) for column in zip(*rows, strict=True))
