"""Layers that keep state in variable tensors: LSTMs, plain RNNs and SVDF."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import control
from tenloom.frontend.control import Trip, Values
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.shaping import reshape
from tenloom.frontend.sizes import Size, is_fixed, shape_of
from tenloom.frontend.tensors import cast, item, joined, part, reshaped, transposed
from tenloom.frontend.tflite.graph import handle_of
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.frontend.tflite.operators.cells import (
    FloatLstm,
    IntegerLstm,
    Weights,
    activation,
    integer_product,
    product,
)
from tenloom.relay import qnn

Operands = Sequence[Value | None]


class _Layer(NamedTuple):
    """One direction. Its first state is also its output."""

    sequences: Sequence[Value]
    states: Sequence[tuple[Value, int]]  # With the width of each.
    from_inputs: Callable[[Sequence[Value]], relay.Expr]
    step: Callable[[relay.Expr, Values], Values]


def _needed(operands: Operands, *positions: int) -> list[Value]:
    for at in positions:
        if at >= len(operands) or operands[at] is None:
            raise ProgramError(f"its input {at} is left out")
    return [each for at in positions if (each := operands[at])]


def _keep(node: Node, state: Value, value: relay.Expr) -> None:
    if not state.declared.is_variable:
        raise ProgramError(f"its state {state.declared.name!r} is not a variable")
    node.model.variables.assign(handle_of(state.declared), reshape(node.sizes, value, state.shape))


def _time_major(node: Node, x: relay.Expr) -> relay.Expr:
    """Swap the batch and the time, both ways, unless the time comes first."""
    return x if getattr(node.options, "time_major", True) else transposed(x, [1, 0, 2])


def _run(node: Node, layer: _Layer, *, backwards: bool = False) -> relay.Expr:
    """Return the outputs for sequences of three axes, or for one step of two, and keep the last states."""
    shape = layer.sequences[0].shape
    if len(shape) not in (2, 3) or (len(shape) == 2 and hasattr(node.options, "time_major")):
        raise ProgramError(f"its input has the shape {list(shape)}")
    fitted = [node.fitted(x, [*shape[:-1], None]) for x in layer.sequences]
    sequences = [
        x._replace(expr=_time_major(node, x.expr) if len(shape) == 3 else relay.expand_dims(x.expr, 0)) for x in fitted
    ]
    steps, batch, _ = sequences[0].shape
    for state, _ in layer.states:
        if len(state.shape) == 2 and is_fixed(batch, state.shape[0]) and state.shape[0] != batch:
            raise UnsupportedError(
                f"with a batch of {batch}, since the file gives its state a batch of {state.shape[0]}"
            )
    initial = [reshape(node.sizes, state.expr, [batch, width]) for state, width in layer.states]
    # One product for all steps is faster, but a microcontroller has no room for its result.
    ahead = layer.from_inputs(sequences) if node.sizes.options.allocates else None

    def trip(counter: Size, states: Values) -> Trip:
        time = steps - 1 - counter if backwards else counter
        rows = [x._replace(expr=item(x.expr, 0, time)) for x in sequences]
        later = layer.step(layer.from_inputs(rows) if ahead is None else item(ahead, 0, time), states)
        return Trip(None, later, later[:1])

    if steps == 1:
        last = trip(0, initial).carried
        outputs: relay.Expr = relay.expand_dims(last[0], 0)
    else:
        last, (outputs,) = control.loop(node.reader, trip, initial, steps)
    for (state, _), value in zip(layer.states, last, strict=True):
        _keep(node, state, value)
    outputs = relay.reverse(outputs, 0) if backwards else outputs
    return _time_major(node, outputs) if len(shape) == 3 else item(outputs, 0, 0)


def _both_ways(node: Node, forward: _Layer, backward: _Layer) -> list[relay.Expr]:
    for each in (*forward.sequences, *backward.sequences):
        need_dtype(each, "float32")
    outputs = [_run(node, forward), _run(node, backward, backwards=True)]
    return [joined(node.sizes, outputs, 2)] if node.options.merge_outputs else outputs


def _lstm(node: Node, sequences: Sequence[Value], weights: Weights, hidden: Value, memory: Value) -> _Layer:
    need_dtype(sequences[0], "float32", "int8")
    if not all(len(x.shape) >= 2 for x in sequences):
        raise ProgramError("its input has fewer than two axes")
    if sequences[0].dtype == "float32":
        for each in (hidden, memory):
            need_dtype(each, "float32")
    cell = (FloatLstm if sequences[0].dtype == "float32" else IntegerLstm)(node, weights, sequences, hidden, memory)
    return _Layer(sequences, [(hidden, cell.width), (memory, cell.cells)], cell.from_inputs, cell.step)


@converter("LSTM", "LSTM")
@converter("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
def lstm(node: Node, x: Value, *optional: Value | None) -> Any:
    if getattr(node.options, "kernel_type", 0):
        raise UnsupportedError("with the BASIC kernel")
    operands = [x, *optional]
    hidden, memory = _needed(operands, 18, 19)
    return _run(node, _lstm(node, [x], Weights.of(operands[1:18], operands[20:24]), hidden, memory))


@converter("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM")
def bidirectional_lstm(node: Node, x: Value, *optional: Value | None) -> Any:
    operands = [x, *optional]
    if len(operands) != 48:
        raise ProgramError(f"it has {len(operands)} inputs")
    states, weights = _needed(operands, 35, 36, 37, 38), [Weights.of(operands[1:18]), Weights.of(operands[18:35])]
    sequences = [[x], [operands[39] or x]]  # With no weights of its own, a second input is the backward one.
    if any(operands[40:]):
        weights = [weights[0].with_auxiliary(operands[40:44]), weights[1].with_auxiliary(operands[44:])]
        sequences = [[x, *_needed(operands, 39)]] * 2
    return _both_ways(node, *(_lstm(node, sequences[n], weights[n], *states[2 * n : 2 * n + 2]) for n in (0, 1)))


def _rnn(node: Node, inputs: Sequence[tuple[Value, Value]], recurrent: Value, bias: Value, hidden: Value) -> _Layer:
    """`inputs` are sequences, with the weights of each."""
    (width,) = node.fitted(bias, [None]).shape
    recurrent, weights = node.fitted(recurrent, [width, width]), [node.fitted(w, [width, None]) for _, w in inputs]
    sequences = [node.fitted(x, [*x.shape[:-1], w.shape[1]]) for (x, _), w in zip(inputs, weights, strict=True)]

    def from_inputs(rows: Sequence[Value]) -> relay.Expr:
        return functools.reduce(
            relay.add, (product(node, x, [w]) for x, w in zip(rows, weights, strict=True)), bias.expr
        )

    def step(totals: relay.Expr, states: Values) -> Values:
        return [activation(node, totals + product(node, hidden._replace(expr=states[0]), [recurrent]))]

    return _Layer(sequences, [(hidden, width)], from_inputs, step)


@converter("RNN", "RNN")
@converter("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN")
def rnn(node: Node, x: Value, weight: Value, recurrent: Value, bias: Value, hidden: Value) -> Any:
    return _run(node, _rnn(node, [(x, weight)], recurrent, bias, hidden))


@converter("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN")
def bidirectional_rnn(node: Node, x: Value, *optional: Value | None) -> Any:
    operands = [x, *optional]
    if len(operands) != 12:
        raise ProgramError(f"it has {len(operands)} inputs")
    forward, backward = _needed(operands, 1, 2, 3, 4), _needed(operands, 5, 6, 7, 8)
    inputs = [[(x, forward[0])], [(operands[9] or x, backward[0])]]
    if any(operands[10:]):
        other, first, second = _needed(operands, 9, 10, 11)
        inputs = [[(x, forward[0]), (other, first)], [(x, backward[0]), (other, second)]]
    return _both_ways(node, _rnn(node, inputs[0], *forward[1:]), _rnn(node, inputs[1], *backward[1:]))


@converter("SVDF", "SVDF")
def svdf(node: Node, x: Value, features: Value, times: Value, *optional: Value | None) -> Any:
    """Each filter remembers its last few responses, and weighs them by their age. `rank` filters make a unit."""
    (state,), bias, rank = _needed([x, features, times, *optional], 4), optional[0], node.options.rank
    filters, length = node.fitted(times, [None, None]).shape
    features = node.fitted(features, [filters, None])
    x = node.fitted(x, [None, features.shape[1]])
    if not is_fixed(filters, length) or length < 1 or rank < 1 or filters % rank:
        raise ProgramError(f"it has {filters} filters of {length} steps, and the rank {rank}")
    batch, units = x.shape[0], filters // rank
    if x.dtype == "float32":
        need_dtype(state, "float32")
        newest, weights = product(node, x, [features]), times.real
    else:
        if (x.dtype, times.dtype, state.dtype) != ("int8", "int16", "int16"):
            raise UnsupportedError(f"of {x.dtype}, with time weights of {times.dtype} and a state of {state.dtype}")
        factor = np.float32(x.scale) * np.float32(features.scale) / np.float32(state.scale)
        newest = qnn.rescale(
            integer_product(x.expr, x.zero_point, [features], None), factor, qnn.Encoding(1, 0, "int16"), "double"
        ).values
        weights = times.expr
    earlier = part(reshape(node.sizes, state.expr, [batch, filters, length]), 2, 1, length - 1)
    memory = joined(node.sizes, [earlier, relay.expand_dims(newest, 2)], 2)
    _keep(node, state, memory)
    wide = "float32" if x.dtype == "float32" else "int32"
    terms = cast(reshaped(memory, [batch, units, rank * length]), wide)
    sums: relay.Expr = relay.sum(terms * cast(reshaped(weights, shape_of(terms)[1:]), wide), 2)
    sums = sums + node.fitted(bias, [units]).expr if bias else sums
    if x.dtype == "float32":
        return activation(node, sums)
    # In integers, neither LiteRT nor TFLite Micro applies the activation: the result's range has to do that.
    factor = np.float32(state.scale) * np.float32(times.scale) / np.float32(node.scale)
    return qnn.rescale(sums, factor, node.encoding((-np.inf, np.inf)), "double")
