"""Faults that other compilers have shipped in whole models, each with the right result."""

import numpy as np
import pytest
from support.graphs import normal, run_graph
from support.models import assert_outputs, onnx_model
from support.values import assert_identical, poisoned

import tenloom
from tenloom import relay, te


def run_node(operator, *arrays, folded=False, **attributes):
    """One ONNX operator, on inputs or on constants."""
    named = {f"x{at}": np.asarray(array, "float32") for at, array in enumerate(arrays)}
    inputs = {} if folded else named
    declared = {name: list(array.shape) for name, array in inputs.items()}
    source = onnx_model([(operator, " ".join(named), "y", attributes)], declared, ["y"], named if folded else {}, 22)
    return tenloom.compile(source).run(inputs)[0]


def test_one_blocked_layout_becomes_another():
    data = np.arange(160, dtype="float32").reshape(2, 5, 2, 2, 4)
    expected = data.reshape(2, 5, 2, 2, 2, 2).transpose(0, 1, 4, 2, 3, 5).reshape(2, 10, 2, 2, 2)
    graph = relay.layout_transform(relay.var("x", shape=data.shape), "NCHW4c", "NCHW2c")
    assert_outputs(run_graph(graph, data), [expected])


@pytest.mark.parametrize("folded", [False, True])
def test_nan_survives_a_maximum_from_either_side(folded):
    assert_identical(run_node("Relu", [np.nan, 1, -2], folded=folded), np.float32([np.nan, 1, 0]))
    assert_identical(run_node("Max", [np.nan, 1, 5], [2, np.nan, 3], folded=folded), np.float32([np.nan, np.nan, 5]))


def test_nan_survives_a_relu_that_is_fused_into_a_layer():
    data = np.ones((19, 4), "float32")
    data[17, 2] = np.nan
    graph = relay.nn.relu(relay.nn.dense(relay.var("x", shape=data.shape), relay.const(-np.ones((33, 4)))))
    assert_identical(run_graph(graph, data)[0], np.maximum(data @ -np.ones((4, 33), "float32"), 0))


@pytest.mark.parametrize("depth", [0, "depth"])
def test_a_product_over_nothing_is_zero(depth):
    model = tenloom.compile(onnx_model([("MatMul", "a b", "c")], {"a": [2, depth], "b": [depth, 3]}, ["c"]))
    arrays = [np.empty((2, 0), "float32"), np.empty((0, 3), "float32")]
    model.run(dict(zip((each.name for each in model.inputs), arrays, strict=True)), [result := poisoned((2, 3))])
    assert_identical(result, np.zeros((2, 3), "float32"))


def test_a_sum_over_a_symbolic_size_of_zero_is_zero():
    graph = relay.exp(relay.sum(relay.var("x", shape=(2, te.size_var("n"))), 1))
    assert run_graph(graph, np.empty((2, 0), "float32"), opt_level=0)[0].tolist() == [1, 1]


@pytest.mark.parametrize("folded", [False, True])
def test_halves_round_to_even_whether_folded_or_not(folded):
    assert run_node("Round", [0.5, 1.5, 2.5, -2.5], folded=folded).tolist() == [0, 2, 2, -2]


def test_no_window_starts_in_the_trailing_padding():
    settings = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    assert_identical(run_node("AveragePool", np.ones((1, 1, 5, 5)), **settings), np.ones((1, 1, 3, 3), "float32"))


def test_an_overhanging_window_divides_by_what_it_covers():
    settings = {"kernel_shape": [1, 2], "strides": [1, 2], "ceil_mode": 1, "count_include_pad": 1}
    assert run_node("AveragePool", [[[[1, 2, 3, 4, 5]]]], **settings).ravel().tolist() == [1.5, 3.5, 5]


def test_storage_is_not_reused_under_a_live_view():
    x, data = relay.var("x", shape=(16,)), normal(16)
    graph = relay.reshape(relay.exp(x), (4, 4)) + relay.reshape(relay.tanh(-x), (4, 4))
    assert_outputs(run_graph(graph, data, opt_level=0), [(np.exp(data) + np.tanh(-data)).reshape(4, 4)], 1e-6)


@pytest.mark.parametrize("rows", [1, 2])
def test_an_index_is_checked_even_where_every_row_is_alike(rows):
    x, at = relay.var("x", shape=(3,)), relay.var("at", shape=(1,), dtype="int32")
    table = relay.const([[1.0]]) if rows == 1 else relay.broadcast_to(x, (rows, 3))
    with pytest.raises(tenloom.BoundsError, match="the index is 5"):
        run_graph(relay.Function([x, at], relay.take(table, at, 0, mode="raise")), normal(3), np.int32([5]))
