"""Small models that several tests build, each with what NumPy says that it computes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenloom import relay, te
from tenloom.frontend.onnx.node import CONVERTERS, converter

# Not random, since a stored sample holds them and NumPy may change its generators.
TABLE, WEIGHTS = (np.arange(rows * 24, dtype="float32").reshape(rows, 24) ** 2 % 17 - 8 for rows in (50, 19))


def text_model(target="llvm", scale=1, input_name="ids"):
    """Looks tokens up and applies a dense layer, for any batch and length. Whole numbers keep it exact."""
    ids = relay.var(input_name, shape=(te.size_var("batch"), te.size_var("length")), dtype="int64")
    with relay.layer(f"embed {input_name}"):
        embedded = relay.take(relay.const(TABLE), ids, axis=0, mode="raise")
        hidden = relay.nn.relu(relay.matmul(embedded, relay.const(WEIGHTS.T * scale)))
    function = relay.Function([ids], relay.Tuple([hidden, relay.sum(hidden, axis=1)]))
    return relay.build(function.with_attr("output_names", ["hidden", "total"]), target)


def tokens(batch, length):
    """An input of `text_model`."""
    return np.random.default_rng([batch, length]).integers(0, len(TABLE), (batch, length))


def text_outputs(ids, scale=1):
    """The outputs of `text_model`."""
    hidden = np.maximum(TABLE[ids] @ (WEIGHTS.T * scale), 0)
    return [hidden, hidden.sum(1)]


def onnx_model(nodes, inputs, outputs, weights=None, opset=17):
    """Nodes are (operator, inputs, output, attributes...). Inputs map a name to a shape, or to (dtype, shape)."""
    made = [
        helper.make_node(operator, operands.split(), [result], result, **dict(*attributes))
        for operator, operands, result, *attributes in nodes
    ]
    kinds = {name: each if isinstance(each, tuple) else ("float32", each) for name, each in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in kinds.items()
    ]
    tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(made, "test", declared, [onnx.ValueInfoProto(name=name) for name in outputs], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def small_cnn():
    """An ONNX model of seven layers with a residual, for any batch."""
    random = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 1, 1), "w3": (8, 5)}
    nodes = [
        ("Conv", "image w1", "conv1", {"pads": [1] * 4}),
        ("Relu", "conv1", "relu"),
        ("Conv", "relu w2", "conv2"),
        ("Tanh", "conv2", "squash"),
        ("Add", "squash relu", "residual"),
        ("ReduceMean", "residual", "mean", {"axes": [2, 3], "keepdims": 0}),
        ("MatMul", "mean w3", "logits"),
    ]
    weights = {name: random.standard_normal(shape, "float32") / 4 for name, shape in shapes.items()}
    return onnx_model(nodes, {"image": ["batch", 3, 9, 11]}, ["logits"], weights)


def miscompile(patch, operator, replacement):
    """Makes the ONNX importer give an operator the meaning of a relay operator, as a fault in the compiler might."""
    patch.delitem(CONVERTERS, ("", operator))
    converter(operator)(lambda node, *inputs: replacement(*inputs))


def assert_outputs(actual, expected, tolerance=0):
    """The same dtypes and shapes, and values within a share of the largest."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        largest = np.abs(theirs[np.isfinite(theirs)].astype("float64")).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
