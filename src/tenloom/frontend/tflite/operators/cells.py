"""One step of an LSTM, in floats or in integers. Gates have the order input, forget, cell, output."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import is_fixed
from tenloom.frontend.tensors import cast, part, scalar_like
from tenloom.frontend.tflite.files import Tensor
from tenloom.frontend.tflite.node import Node, Value, need_dtype
from tenloom.frontend.tflite.operators.products import coarsened
from tenloom.frontend.tflite.tables import exponent_of
from tenloom.relay import qnn
from tenloom.relay.op.defining import from_topi
from tenloom.relay.passes.constants import fold_constants
from tenloom.relay.qnn.products import adjusted_bias
from tenloom.topi.qnn import recurrent

ByGate = dict[str, Value]

_sigmoid16 = from_topi("qnn.sigmoid16", recurrent.sigmoid16)
_tanh16 = from_topi("qnn.tanh16", recurrent.tanh16)
_layer_norm16 = from_topi("qnn.layer_norm16", recurrent.layer_norm16)
_halved = from_topi("qnn.halved", recurrent.halved)
_WIDE = qnn.Encoding(1, 0, "int32")


def _by_gate(gates: str, operands: Sequence[Value | None]) -> ByGate:
    return {gate: each for gate, each in zip(gates, operands, strict=False) if each is not None}


class Weights(NamedTuple):
    """With coupled input and forget gates (CIFG), there are none for the input gate."""

    inputs: list[ByGate]  # For each sequence that it reads.
    recurrent: ByGate
    peepholes: ByGate
    biases: ByGate
    projection: Value | None
    projection_bias: Value | None
    norms: ByGate

    @classmethod
    def of(cls, operands: Sequence[Value | None], norms: Sequence[Value | None] = ()) -> "Weights":
        """Sort out the 17 operands that every kind of LSTM has."""
        gates = [_by_gate("ifgo", operands[first : first + 4]) for first in (0, 4, 11)]
        peepholes = _by_gate("ifo", operands[8:11])
        return cls(gates[:1], gates[1], peepholes, gates[2], operands[15], operands[16], _by_gate("ifgo", norms))

    def with_auxiliary(self, operands: Sequence[Value | None]) -> "Weights":
        """Add the weights of a second sequence."""
        return self._replace(inputs=[*self.inputs, _by_gate("ifgo", operands)])


def joined_rows(parts: Sequence[relay.Expr]) -> relay.Expr:
    """Concatenate weights, so that one matrix product serves all the gates."""
    return fold_constants(relay.Function([], relay.concatenate(list(parts), 0))).body


def activation(node: Node, x: relay.Expr) -> relay.Expr:
    """Apply a recurrent layer's activation to floats."""
    name = node.named("ActivationFunctionType", node.options.fused_activation_function)
    return relay.tanh(x) if name == "TANH" else node.activated(x)


def product(node: Node, x: Value, weights: Sequence[Value]) -> relay.Expr:
    """Multiply floats by the rows of some weights. If those have 8 bits, each row of the data is rounded to 8 too."""
    for each in weights:
        need_dtype(each, "int8" if weights[0].is_quantized else "float32")
    data = coarsened(x, weights[0], [-1], node.options.asymmetric_quantize_inputs)
    return relay.nn.dense(data, joined_rows([each.real for each in weights]))


class Lstm(abc.ABC):
    """What both kinds of arithmetic share: the shapes, and the order of the work."""

    def __init__(self, node: Node, weights: Weights, sequences: Sequence[Value], hidden: Value, memory: Value) -> None:
        self._node, self._weights, self._hidden, self._memory = node, weights, hidden, memory
        self._gates = "".join(weights.inputs[0])
        needed = [*weights.inputs, weights.recurrent, weights.biases, weights.norms or weights.biases]
        if self._gates not in ("ifgo", "fgo") or any(each.keys() != set(self._gates) for each in needed):
            raise ProgramError("some of its gates have weights that others lack")
        if weights.peepholes and weights.peepholes.keys() != set(self._gates) - {"g"}:
            raise ProgramError("only some of its gates have peepholes")
        self.cells = cells = node.fitted(weights.inputs[0]["f"], [None, None]).shape[0]
        self.width = node.fitted(weights.projection, [None, cells]).shape[0] if weights.projection else cells
        if not is_fixed(cells, self.width):
            raise UnsupportedError("with a symbolic number of cells")
        self._is_diagonal = getattr(node.options, "diagonal_recurrent_tensors", False)
        shapes = [
            *((each, [cells, x.shape[-1]]) for each, x in zip(weights.inputs, sequences, strict=True)),
            (weights.recurrent, [self.width] if self._is_diagonal else [cells, self.width]),
            *((each, [cells]) for each in (weights.peepholes, weights.biases, weights.norms)),
        ]
        for operands, shape in shapes:
            operands.update({gate: node.fitted(each, shape) for gate, each in operands.items()})
        for name in ("cell_clip", "proj_clip"):
            if not getattr(node.options, name) >= 0:
                raise ProgramError(f"its {name} is {getattr(node.options, name)}")

    def _of_gate(self, totals: relay.Expr, gate: str) -> relay.Expr:
        return part(totals, 1, self._gates.index(gate) * self.cells, self.cells)

    @abc.abstractmethod
    def from_inputs(self, sequences: Sequence[Value]) -> relay.Expr:
        """Return what some rows of the sequences add to the gates. It does not depend on the state."""

    @abc.abstractmethod
    def step(self, totals: relay.Expr, states: Sequence[relay.Expr]) -> list[relay.Expr]:
        """Return the next output and memory."""


class FloatLstm(Lstm):
    """The weights may have 8 bits."""

    def from_inputs(self, sequences: Sequence[Value]) -> relay.Expr:
        weights, pairs = self._weights, zip(sequences, self._weights.inputs, strict=True)
        terms = [product(self._node, x, list(each.values())) for x, each in pairs]
        bias = [] if weights.norms else [joined_rows([each.expr for each in weights.biases.values()])]
        return functools.reduce(relay.add, [*bias, *terms])

    def step(self, totals: relay.Expr, states: Sequence[relay.Expr]) -> list[relay.Expr]:
        node, weights, (hidden, memory) = self._node, self._weights, states
        if not self._is_diagonal:
            totals = totals + product(node, self._hidden._replace(expr=hidden), list(weights.recurrent.values()))

        def gate(name: str, seen: relay.Expr) -> relay.Expr:
            total = self._of_gate(totals, name)
            total = total + hidden * weights.recurrent[name].real if self._is_diagonal else total
            total = total + seen * weights.peepholes[name].real if name in weights.peepholes else total
            if weights.norms:
                total = relay.nn.layer_norm(total, weights.norms[name].expr, weights.biases[name].expr, -1, 1e-8)
            return activation(node, total) if name == "g" else relay.sigmoid(total)

        def clipped(x: relay.Expr, most: float) -> relay.Expr:
            return relay.clip(x, -most, most) if most else x

        retained = gate("f", memory)
        admitted = gate("i", memory) if "i" in self._gates else scalar_like(memory, 1) - retained
        memory = clipped(retained * memory + admitted * gate("g", memory), node.options.cell_clip)
        output = gate("o", memory) * activation(node, memory)
        if weights.projection:
            output = product(node, self._hidden._replace(expr=output), [weights.projection])
            output = output + weights.projection_bias.expr if weights.projection_bias else output
            output = clipped(output, node.options.proj_clip)
        return [output, memory]


def _scale_of(tensor: Tensor) -> np.float32:
    if tensor.scale is None or tensor.scale.size != 1 or not 0 < tensor.scale[0] < np.inf:
        raise ProgramError(f"{tensor.name!r} does not have one positive scale")
    return np.float32(tensor.scale[0])


def _steps(real: float, tensor: Tensor, most: int) -> int:
    with np.errstate(over="ignore"):
        return int(min(float(np.float32(real) / _scale_of(tensor)), most))


def _saturated(x: relay.Expr, most: int = 0) -> relay.Expr:
    return relay.clip(x, -most, most) if most > 0 else relay.clip(x, -(2**15), 2**15 - 1)


def _rescaled(x: relay.Expr, factor: Any) -> relay.Expr:
    return qnn.rescale(x, factor, _WIDE, "double").values


def integer_product(x: relay.Expr, zero_point: int, weights: Sequence[Value], bias: relay.Expr | None) -> relay.Expr:
    """Return the exact sums of int8 data, less its zero point, times the rows of some int8 weights."""
    for each in weights:
        need_dtype(each, "int8")
    if bias is not None and bias.checked_type.dtype != "int32":
        raise UnsupportedError(f"with a bias of {bias.checked_type.dtype}")
    rows = joined_rows([each.expr for each in weights])
    sums, offset = (
        relay.nn.dense(x, rows, out_dtype="int32"),
        adjusted_bias(rows, [1], zero_point, bias, "int32"),
    )
    return sums if offset is None else sums + offset


class IntegerLstm(Lstm):
    """int8 data and weights, with gates and a memory of 16 bits. Scales are worked out in float32, as in LiteRT."""

    def __init__(self, node: Node, weights: Weights, sequences: Sequence[Value], hidden: Value, memory: Value) -> None:
        super().__init__(node, weights, sequences, hidden, memory)
        if len(node.intermediates) != 5 or memory.dtype != "int16" or self._is_diagonal:
            raise UnsupportedError("of int8, unless it has full matrices, 5 intermediates and a memory of int16")
        need_dtype(hidden, "int8")
        for each in (*weights.peepholes.values(), *weights.norms.values()):
            need_dtype(each, "int16")
        exponent = exponent_of(memory.scale)
        if exponent is None or not -15 <= exponent <= -9:
            raise ProgramError(f"the scale of its memory is {memory.scale}, not a power of two from 2**-15 to 2**-9")
        self._exponent, inner = exponent, dict(zip("ifgo", node.intermediates, strict=False))
        self._scales = {x: _scale_of(inner[x]) if weights.norms else np.float32(2**-12) for x in self._gates}

    def _product(self, x: Value, weights: ByGate, bias: relay.Expr | None) -> relay.Expr:
        factors = [_scale_of(each.declared) * _scale_of(x.declared) / self._scales[at] for at, each in weights.items()]
        return _rescaled(
            integer_product(x.expr, x.zero_point, list(weights.values()), bias), np.repeat(factors, self.cells)
        )

    def from_inputs(self, sequences: Sequence[Value]) -> relay.Expr:
        weights = self._weights
        bias = None if weights.norms else joined_rows([each.expr for each in weights.biases.values()])
        return cast(_saturated(self._product(sequences[0], weights.inputs[0], bias)), "int16")

    def _gate(self, totals: relay.Expr, name: str, seen: relay.Expr, function: Callable[..., Any]) -> relay.Expr:
        weights, total = self._weights, self._of_gate(totals, name)
        if peephole := weights.peepholes.get(name):
            factor = np.float32(2.0**self._exponent * float(_scale_of(peephole.declared)) / float(self._scales[name]))
            total = _saturated(total + _rescaled(seen * cast(peephole.expr, "int32"), factor))
        if norm := weights.norms.get(name):
            scale = _scale_of(norm.declared)
            total = _layer_norm16(total, norm.expr, weights.biases[name].expr, max(1, int(10000 * scale)))
            total = _saturated(_rescaled(total, float(scale) * 2**12))
        result: relay.Expr = function(total)
        return result

    def step(self, totals: relay.Expr, states: Sequence[relay.Expr]) -> list[relay.Expr]:
        node, weights, memory = self._node, self._weights, cast(states[1], "int32")
        past = self._product(self._hidden._replace(expr=states[0]), weights.recurrent, None)
        totals = _saturated(cast(totals, "int32") + past)
        retained = self._gate(totals, "f", memory, _sigmoid16)
        coupled = scalar_like(retained, 2**15 - 1) - retained
        admitted = self._gate(totals, "i", memory, _sigmoid16) if "i" in self._gates else coupled
        fresh = admitted * self._gate(totals, "g", memory, lambda x: _tanh16(x, 3))
        most = _steps(node.options.cell_clip, self._memory.declared, 2**15 - 1)
        memory = _saturated(_halved(retained * memory, 15) + _halved(fresh, 30 + self._exponent), most)
        output = self._gate(totals, "o", memory, _sigmoid16) * _tanh16(memory, 15 + self._exponent)
        return [self._stored(output), cast(memory, "int16")]

    def _stored(self, output: relay.Expr) -> relay.Expr:
        """Round the output, which has 30 fraction bits, to 8 bits, and project it."""
        node, weights, inner = self._node, self._weights, self._node.intermediates[4]
        # Before a projection, LiteRT negates the zero point, and so saturates at other values than the file declares.
        zero = int(inner.zero_point[0]) * (-1 if weights.projection else 1)
        factor, stored = np.float32(2.0**-30 / float(_scale_of(inner))), qnn.Encoding(1, zero, "int32", (-128, 127))
        output = cast(qnn.rescale(output, factor, stored, "double").values, "int8")
        if not weights.projection:
            return output
        factor = _scale_of(weights.projection.declared) * _scale_of(inner) / _scale_of(self._hidden.declared)
        most = _steps(node.options.proj_clip, node.outputs[0], 127)
        stored = qnn.Encoding(1, self._hidden.zero_point, limits=(-most, most) if most else None)
        sums = integer_product(
            output, zero, [weights.projection], weights.projection_bias and weights.projection_bias.expr
        )
        return qnn.rescale(sums, factor, stored, "double").values
