"""Copies of an ONNX model that round differently, to tell the reference's rounding from a fault."""

import math
from collections.abc import Callable, Iterator, Mapping

import onnx
from onnx import TensorProto, helper, numpy_helper

from tenloom.runtime.model import Array

# Each with the positions of its float operands, or None for all.
_SUMS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(["MatMul", "Gemm", "Einsum", "Softmax", "LogSoftmax", "LayerNormalization", "LpNormalization"]),
    **{f"Reduce{kind}": (0,) for kind in ("Sum", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")},
    "CumSum": (0,),
    "DFT": (0,),
    "STFT": (0, 2),
    "GRU": (0, 1, 2, 3, 5),  # Its gates never quite close in ONNX Runtime, and let an outlier through.
}
# ONNX Runtime has no float64 kernel for these, and the evaluator is slow, so they count only on a large image.
_SPATIAL_SUMS, _LARGE_IMAGE = {"GlobalAveragePool", "InstanceNormalization"}, 1 << 12
_AXES_ARE_AN_INPUT = 18  # The opset from which they are.
_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield each graph after those inside it."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
    yield graph


def with_weights(model: onnx.ModelProto, change: Callable[[Array], Array]) -> onnx.ModelProto:
    """Return a model with each of its constants changed."""
    copy = _copy(model)
    for graph in _graphs(copy.graph):
        constants = [each.t for node in graph.node for each in node.attribute if each.HasField("t")]
        for tensor in (*graph.initializer, *constants):
            if (changed := change(array := numpy_helper.to_array(tensor))) is not array:
                tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
    return copy


def _is_long_sum(node: onnx.NodeProto, result: onnx.TypeProto.Tensor, data: onnx.TypeProto.Tensor | None) -> bool:
    if result.elem_type not in _NARROW:
        return False
    if node.op_type in _SPATIAL_SUMS and data is not None:
        return math.prod(each.dim_value or _LARGE_IMAGE for each in data.shape.dim[2:]) >= _LARGE_IMAGE
    return node.op_type in _SUMS


def _as_mean(pool: onnx.NodeProto, rank: int, opset: int) -> list[onnx.NodeProto]:
    """Turn a `GlobalAveragePool` into a `ReduceMean`, and return the nodes that must come before it."""
    pool.op_type, axes = "ReduceMean", list(range(2, rank))
    if opset < _AXES_ARE_AN_INPUT:
        pool.attribute.append(helper.make_attribute("axes", axes))
        return []
    pool.input.append(f"{pool.output[0]} (axes)")
    return [helper.make_node("Constant", [], pool.input[1:], value_ints=axes)]


def with_wide_sums(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> onnx.ModelProto | None:
    """Return a model whose reductions work in float64, and round once. None if it has no reduction."""
    copy, found = _copy(model), False
    for value in copy.graph.input:
        if (array := inputs.get(value.name)) is not None:
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape))
    copy = onnx.shape_inference.infer_shapes(copy)
    opset = max((each.version for each in copy.opset_import if each.domain in ("", "ai.onnx")), default=1)
    graphs = list(_graphs(copy.graph))
    values = (each for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output))
    types = {each.name: each.type.tensor_type for each in values if each.type.tensor_type.elem_type}
    for graph in graphs:
        nodes = []
        for node in graph.node:
            name = next(filter(None, node.output), "")
            if name not in types or not node.input or not _is_long_sum(node, types[name], types.get(node.input[0])):
                nodes.append(node)
                continue
            if node.op_type == "GlobalAveragePool" and (rank := len(types[name].shape.dim)):
                nodes += _as_mean(node, rank, opset)
            found, floats = True, _SUMS.get(node.op_type) or range(len(node.input))
            for at, operand in enumerate(list(node.input)):
                if operand and at in floats:
                    node.input[at] = f"{name} (operand {at} in float64)"
                    nodes.append(helper.make_node("Cast", [operand], [node.input[at]], to=TensorProto.DOUBLE))
            results = list(node.output)
            node.output[:] = [each and f"{each} (in float64)" for each in results]
            nodes.append(node)
            for wide, result in zip(node.output, results, strict=True):
                if result:
                    narrow = types.get(result, types[name]).elem_type
                    nodes.append(helper.make_node("Cast", [wide], [result], to=narrow))
        rewritten = onnx.GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(rewritten.node)
    return copy if found else None
