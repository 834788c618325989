"""Checks an ONNX model with quantized activations, from each quantization to the next.

A value halfway between two integers may round either way, and the later layers then drift apart by the whole
quantization error. So the reference is given our quantized values, and each one that it computes from them must be
within 1 of ours.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tenloom.api.references import Definition, Inputs, OnnxGraph, run_reference
from tenloom.runtime.model import Array, Model

if TYPE_CHECKING:
    import onnx

# Averages of an even number of integers tie this often. A wrong way of rounding would move half.
_MOST_MOVED = 1 / 5


class Stepwise(NamedTuple):
    """The reference's outputs given our quantized values, the first layer that differs, and a sentence on that."""

    outputs: list[Array]
    layer: str | None = None
    verdict: str = "The layers agree up to the last that rounds to integers."


def _rounds(node: "onnx.NodeProto") -> bool:
    return node.op_type.startswith("QLinear") or node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")


def _exposing(model: "onnx.ModelProto", names: Sequence[str]) -> "onnx.ModelProto":
    copy = type(model)()
    copy.CopyFrom(model)
    for name in names:
        copy.graph.output.add().name = name
    return copy


def _cut(model: "onnx.ModelProto", quantized: Inputs) -> "onnx.ModelProto":
    """Return a model that takes some tensors as inputs, and gives its own values of them as further outputs."""
    from onnx import helper

    taken = {name for node in model.graph.node for name in node.output}
    suffix = "'" * (1 + max(name.count("'") for name in taken))
    cut = _exposing(model, [name + suffix for name in quantized])
    for node in cut.graph.node:
        node.output[:] = [name + suffix if name in quantized else name for name in node.output]
    for name, array in quantized.items():
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        cut.graph.input.append(helper.make_tensor_value_info(name, element_type, array.shape))
    return cut


def _disagreement(ours: Array, theirs: Array) -> str | None:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"it should be {theirs.dtype}{list(theirs.shape)}"
    gaps = np.abs(ours.astype(np.int64) - theirs)
    if gaps.max(initial=0) > 1 or np.count_nonzero(gaps) > 1 + _MOST_MOVED * gaps.size:
        return f"{np.count_nonzero(gaps)} of its {gaps.size} quantized values are off, by up to {gaps.max()}"
    return None


class StepwiseCheck:
    """Compares the quantized values inside a model with those of a reference."""

    def __init__(self, definition: Definition, graph: OnnxGraph) -> None:
        self._definition, self._graph = definition, graph
        pairs = zip(graph._nodes, graph.layers, strict=True)
        self._layers = {node.output[0]: layer for node, layer in pairs if _rounds(node)}
        self._outputs = [each.name for each in graph._proto.graph.output]
        self._further = [name for name in self._layers if name not in self._outputs]

    @functools.cached_property
    def _exposed(self) -> Model:
        return self._definition.compile(_exposing(self._graph._proto, self._further))

    def run(self, inputs: Inputs, against: str | None) -> Stepwise | None:
        """Return what the comparison finds. None if the model rounds nothing."""
        graph, layers, count = self._graph, self._layers, len(self._outputs)
        if not layers:
            return None
        named = dict(zip([*self._outputs, *self._further], self._exposed.run(inputs), strict=True))
        quantized = {name: named[name] for name in layers if named[name].dtype.kind in "iu"}
        given = {**graph.with_values(inputs, self._definition.values), **quantized}
        _, expected = run_reference(OnnxGraph(_cut(graph._proto, quantized)), given, against)
        for (name, ours), theirs in zip(quantized.items(), expected[count:], strict=True):
            if how := _disagreement(ours, theirs):
                verdict = f"The first rounding that differs is {layers[name]}: {how}."
                return Stepwise(expected[:count], layers[name], verdict)
        return Stepwise(expected[:count])
