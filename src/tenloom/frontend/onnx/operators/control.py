"""Branches and loops."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import control
from tenloom.frontend.control import RanksDiffer, Trip, Values
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.onnx.carried import Form, form_of, packed, unpacked, widened
from tenloom.frontend.onnx.graph import Subgraph
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import Size, rank_of, shape_of
from tenloom.frontend.tensors import item, reshaped, transposed

_Result = TypeVar("_Result")


class _Widened(Exception):
    """A value needs a wider form than the one that was tried."""


class _Carrier:
    """Finds the forms that hold some values on every path, by trying again whenever one proves too narrow."""

    def __init__(self, node: Node, values: Sequence[Any] | None = None) -> None:
        self._node, self._is_set = node, values is not None
        self.forms: list[Form] = list(map(form_of, values or ()))

    def packed(self, values: Sequence[Any]) -> list[relay.Expr]:
        if self._is_set and len(values) != len(self.forms):
            raise UnsupportedError(f"one of its graphs gives {len(values)} values, where {len(self.forms)} are needed")
        own = list(map(form_of, values))
        before, self.forms = self.forms, list(map(widened, self.forms, own)) if self._is_set else own
        if self._is_set and before != self.forms:
            raise _Widened
        self._is_set = True
        return packed(self._node.reader, values, self.forms)

    def settled(self, convert: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return convert()
            except _Widened:
                continue


@converter("If")
def branch(node: Node, condition: relay.Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    taken = node.decision(condition)
    if taken is None:
        carrier = _Carrier(node)
        sides = (lambda: carrier.packed(then_branch())), (lambda: carrier.packed(else_branch()))
        try:
            with node.reader.attempt():
                known = len(node.sizes.definitions)
                tensors = carrier.settled(lambda: control.branch(node.reader, condition, *sides))
                if (
                    len(node.sizes.definitions) > known
                    and not node.sizes.options.allocates
                    and node.can_be_fixed(condition)
                ):
                    raise UnsupportedError("its branches differ in shape")
                return tuple(unpacked(tensors, carrier.forms))
        except UnsupportedError as error:
            symbolic = node.symbolic(condition)
            if isinstance(error, RanksDiffer) and symbolic is not None:
                node.sizes.guess(symbolic.item(), "to keep the rank of its result")
            if not node.can_be_fixed(condition):
                raise
        taken = node.number(condition, "condition")
    return tuple((then_branch if taken else else_branch)())


def _trips(node: Node, limit: relay.Expr | None, *, collects: bool) -> Size | relay.Expr | None:
    if limit is None:
        return None
    if node.symbolic(limit) is None and (node.sizes.options.allocates or not collects):
        return reshaped(limit, ())
    (trips,) = node.shape(limit, "trip count")
    return trips


@converter("Loop", any_value=True)
def loop(node: Node, limit: Any = None, condition: Any = None, *initial: Any, body: Subgraph) -> tuple[Any, ...]:
    carrier, true, count = _Carrier(node, initial), relay.Constant(np.array(True)), len(initial)
    trips = _trips(node, limit, collects=len(body.proto.output) > 1 + count)

    def trip(counter: Size, carried: Values) -> Trip:
        again, *outputs = body(tensor_of([counter], ()), true, *unpacked(carried, carrier.forms))
        return Trip(None if condition is None else again, carrier.packed(outputs[:count]), outputs[count:])

    last, collected = carrier.settled(
        lambda: control.loop(node.reader, trip, carrier.packed(initial), trips, condition)
    )
    return (*unpacked(last, carrier.forms), *collected)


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
    def length_of(values: Values, axes: Sequence[int]) -> Size:
        length, *others = (shape_of(x)[axis] for x, axis in zip(values, axes, strict=True))
        for other in others:
            length = node.sizes.common(length, other, f"to scan sequences of the lengths {length} and {other}")
        return length

    def placed(rows: relay.Expr, axis: int, backwards: int) -> relay.Expr:
        axis = node.axis(axis, rows)
        return transposed(
            relay.reverse(rows, 0) if backwards else rows, [*range(1, axis + 1), 0, *range(axis + 1, rank_of(rows))]
        )

    def scanned(values: Values) -> list[relay.Expr]:
        if not 1 <= num_scan_inputs <= len(values):
            raise ProgramError(f"it scans {num_scan_inputs} of its {len(values)} inputs")
        state, sequences = values[:-num_scan_inputs], values[-num_scan_inputs:]
        axes = [node.axis(n, x) for n, x in zip(scan_input_axes or [0] * len(sequences), sequences, strict=True)]
        length = length_of(sequences, axes)
        walks = list(zip(sequences, axes, scan_input_directions or directions or [0] * len(axes), strict=True))

        def trip(step: Size, carried: Values) -> Trip:
            outputs = body(*carried, *(item(x, axis, length - 1 - step if back else step) for x, axis, back in walks))
            return Trip(None, outputs[: len(state)], outputs[len(state) :])

        last, rows = control.loop(node.reader, trip, state, length)
        ways = scan_output_axes or [0] * len(rows), scan_output_directions or [0] * len(rows)
        return [*last, *(placed(*each) for each in zip(rows, *ways, strict=True))]

    if node.opset >= 9:
        return tuple(scanned(inputs))
    if inputs[0] is not None:  # Opset 8 has a first input of lengths, and a first axis for the batch.
        raise UnsupportedError("its input sequence_lens is not supported")
    batch = length_of(inputs[1:], [0] * len(inputs[1:]))
    return tuple(
        control.loop(
            node.reader, lambda row, _: Trip(None, (), scanned([item(x, 0, row) for x in inputs[1:]])), (), batch
        )[1]
    )
