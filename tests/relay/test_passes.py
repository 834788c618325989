"""Each graph pass does its job, and leaves the values as NumPy has them."""

import numpy as np
import pytest
from fuzzing.graph_steps import convolve, windows
from support.graphs import normal, operators, run_graph
from support.models import assert_outputs
from support.values import assert_identical, edge_values

from tenloom import BoundsError, PassContext, relay, te
from tenloom.ir.stmt import IRModule
from tenloom.relay.passes.movement import permute, view
from tenloom.relay.passes.pipeline import PASSES, optimize

IMAGE, WEIGHT, SCALE = normal(2, 9, 7, 6), normal(9, 9, 1, 3) / 5, normal(9, 1, 1)
X = relay.var("x", shape=IMAGE.shape)


def after(names, body):
    """The graph when only some passes have run, in their usual order."""
    module = IRModule({"main": body._as_function()})
    for each in PASSES:
        module = each(module) if each.info.name in names.split() else module
    return module["main"]


def assert_computes(graph, inputs, *expected, tolerance=1e-5, **context):
    outputs = run_graph(graph, *inputs, **context)
    assert_outputs(outputs, [np.asarray(each, "float32") for each in expected], tolerance)


def conv(x, weight=WEIGHT):
    return relay.nn.conv2d(x, relay.const(weight), padding=(0, 1))


def numpy_conv(image, weight=WEIGHT):
    return convolve(image, weight, padding=(0, 1, 0, 1))


def test_constants_are_folded():
    matrix = normal(6, 6)
    weights = relay.const(matrix)
    folded = after("FoldConstant", X * relay.sum(relay.exp(relay.matmul(weights, -weights) / relay.const(9.0)), 0))
    assert operators(folded) == {"multiply": 1}
    assert_computes(folded, [IMAGE], IMAGE * np.exp(matrix @ -matrix / 9).sum(0))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_folded_and_compiled_arithmetic_agree_to_the_bit(dtype):
    values = edge_values(dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))

    def results(x, y):
        binary = [each(x, y) for each in (relay.add, relay.multiply, relay.divide, relay.floor_mod, relay.less)]
        return relay.Tuple([*binary, relay.abs(x), x.astype("int32"), x.astype("uint8"), x.astype("bfloat16")])

    variables = [relay.var(name, shape=a.shape, dtype=dtype) for name in "ab"]
    folded = after("FoldConstant", results(relay.Constant(a), relay.Constant(b)))
    for constant, computed in zip(folded.body.fields, run_graph(results(*variables), a, b), strict=True):
        assert_identical(constant.numpy(), computed, inputs=(a, b))


def test_a_constant_index_out_of_range_fails_only_if_it_is_reached():
    flag = relay.var("flag", shape=(), dtype="bool")
    graph = relay.If(flag, relay.take(relay.const([1.0, 3.0]), relay.const([5]), 0, mode="raise"), relay.const([2.0]))
    assert_computes(graph, [False], [2])
    with pytest.raises(BoundsError, match="the index is 5"):
        run_graph(graph, True)


def test_a_huge_broadcast_is_not_stored():
    huge = relay.broadcast_to(relay.const(normal(1 << 14)), (1 << 14, 1 << 14))
    assert operators(after("FoldConstant", huge)) == {"broadcast_to": 1}


def test_common_subexpressions_are_merged_and_near_misses_are_not():
    zeros = [X * X * relay.const(zero) for zero in (0.0, -0.0, 0.0)]
    sums = [relay.sum(relay.exp(X), axis, keepdims=True) for axis in (1, 2, 1)]
    merged = after("EliminateCommonSubexpr", relay.Tuple([*zeros, *sums]))
    assert operators(merged) == {"multiply": 3, "exp": 1, "sum": 2}
    outputs = run_graph(merged, IMAGE)
    assert [np.signbit(each).mean() for each in outputs[:3]] == [0, 1, 0]
    assert_outputs(outputs[3:], [np.exp(IMAGE).sum(axis, keepdims=True) for axis in (1, 2, 1)], 1e-6)


def test_chains_of_reshapes_and_transpositions_cancel():
    turned = relay.transpose(relay.transpose(X, (0, 2, 3, 1)), (0, 3, 1, 2))
    flat = relay.squeeze(relay.expand_dims(relay.reshape(turned, (-1,)), 0))
    simple = after("SimplifyExpr", relay.exp(relay.reshape(flat, IMAGE.shape)))
    assert operators(simple) == {"exp": 1}
    assert_computes(simple, [IMAGE], np.exp(IMAGE))


@pytest.mark.parametrize(("center", "scale"), [(True, True), (False, True), (True, False)])
def test_a_batch_norm_goes_into_the_weights(center, scale):
    gain, bias, mean, variance = normal(4, 9, 1, 1) * np.float32([1, 1, 1, 0.1])[:, None, None, None] + 1
    vectors = [relay.const(each.ravel()) for each in (gain, bias, mean, variance)]
    graph = relay.nn.batch_norm(conv(X), *vectors, epsilon=0.1, center=center, scale=scale)[0]
    folded = after("SimplifyInference SimplifyExpr FoldConstant FoldScaleAxis", graph)
    assert operators(folded) == {"nn.conv2d": 1, "add": 1}
    normed = (numpy_conv(IMAGE) - mean) / np.sqrt(variance + 0.1)
    assert_computes(folded, [IMAGE], normed * (gain if scale else 1) + (bias if center else 0))


@pytest.mark.parametrize(
    "scale", [SCALE, normal(6), normal(9, 7, 1), normal(3, 1, 1, 1, 1), np.where(SCALE > 0, SCALE, np.inf)]
)
def test_any_scale_after_a_layer_keeps_its_meaning(scale):
    biased, expected = conv(X) + relay.const(SCALE), numpy_conv(IMAGE) + SCALE
    assert_computes(biased * relay.const(scale), [IMAGE], expected * scale)


def test_a_scale_never_changes_what_another_reader_sees():
    weights, expected = relay.const(WEIGHT), numpy_conv(IMAGE)
    first, again = (relay.nn.conv2d(X, weights, padding=(0, 1)) for _ in range(2))
    other = relay.nn.conv2d(-X, weights, padding=(0, 1))
    graph = relay.Tuple([first * relay.const(SCALE), again, other * relay.const(2.0)])
    assert_computes(graph, [IMAGE], expected * SCALE, expected, -2 * expected)


@pytest.mark.parametrize(("height", "width", "padding"), [(28, 28, (1, 1, 1, 1)), (13, 22, (0, 2, 1, 0))])
def test_winograd_rounds_only_a_little_more(height, width, padding):
    image, weight = normal(1, 40, height, width), normal(37, 40, 3, 3)
    x = relay.var("x", shape=(te.size_var("n"), *image.shape[1:]))
    graph = relay.nn.conv2d(x, relay.const(weight), padding=padding)
    assert "nn.conv2d" not in operators(after("Winograd", graph))
    assert_computes(graph, [image], convolve(image, weight, padding=padding))


def test_a_layout_is_carried_through_pools_residuals_and_concatenation():
    first = relay.nn.relu(conv(X))
    pooled = relay.nn.max_pool2d(first + conv(first), (3, 3), padding=(1, 1))
    graph = conv(relay.concatenate([pooled, first * relay.const(SCALE)], 1), normal(12, 18, 1, 3))
    moved = after("AlterOpLayout SimplifyExpr FoldConstant", graph)
    assert operators(moved)["permute"] <= 2  # At the edges alone.
    one = np.maximum(numpy_conv(IMAGE), 0)
    two = windows(one + numpy_conv(one), (3, 3), 1, (1, 1, 1, 1), fill=-np.inf).max((4, 5))
    assert_computes(graph, [IMAGE], numpy_conv(np.concatenate([two, one * SCALE], 1), normal(12, 18, 1, 3)))


def test_operators_that_name_an_axis_follow_the_layout():
    y, expected = conv(X), numpy_conv(IMAGE)
    graph = relay.Tuple(
        [relay.mean(y, 1, keepdims=True), relay.reverse(y, 3), relay.nn.batch_flatten(y), relay.cumsum(y, 2)]
    )
    wanted = expected.mean(1, keepdims=True), expected[..., ::-1], expected.reshape(2, -1), expected.cumsum(2)
    assert_computes(graph, [IMAGE], *wanted)


def test_elementwise_work_fuses_into_the_layer_before_it():
    x, weight = relay.var("x", shape=(5, 7)), normal(7, 7)
    y = relay.nn.dense(x, relay.const(weight)) + relay.const(normal(7))
    graph = relay.Function([x], y * relay.sigmoid(y) + x)
    assert optimize(graph).body.op.members[0] == "nn.dense" and operators(optimize(graph)).total() == 1
    with PassContext(disabled_pass=["FuseOps"]):
        assert operators(optimize(graph)).total() == 5
    z = normal(5, 7) @ weight.T + normal(7)
    for context in ({}, {"opt_level": 0}, {"config": {"relay.FuseOps.max_depth": 2}}):
        assert_computes(graph, [normal(5, 7)], z / (1 + np.exp(-z)) + normal(5, 7), **context)


def test_fusion_makes_no_cycle_around_a_second_layer():
    x, weight = relay.var("x", shape=(5, 7)), normal(7, 7)
    first = relay.nn.relu(relay.nn.dense(x, relay.const(weight)))
    graph = first + relay.nn.softmax(relay.nn.dense(first, relay.const(weight))) * first
    one = np.maximum(normal(5, 7) @ weight.T, 0)
    two = np.exp(one @ weight.T.astype("float64"))
    assert_computes(graph, [normal(5, 7)], one + two / two.sum(1, keepdims=True) * one)


def test_patches_reach_a_transformer_with_no_transposition():
    tokens = relay.transpose(relay.reshape(conv(X), (2, 9, 42)), (0, 2, 1))
    graph = relay.nn.softmax(tokens + relay.const(normal(42, 9)))
    kernels = [each.operators for each in relay.build(graph)._program.layers]
    assert sum(operators.count("permute") for operators in kernels) == 1  # Of the image.
    scores = np.exp(numpy_conv(IMAGE).reshape(2, 9, 42).transpose(0, 2, 1) + normal(42, 9))
    assert_computes(graph, [IMAGE], scores / scores.sum(-1, keepdims=True))


@pytest.mark.parametrize("seed", range(4))
def test_a_view_between_transpositions(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        first = random.permutation(4).tolist()
        moved = IMAGE.transpose(first)
        at = random.integers(3)
        shape = [*moved.shape[:at], *[(-1,), (1, -1), (-1, 1), (-1, moved.shape[at])][seed], *moved.shape[at + 2 :]]
        viewed = moved.reshape(shape)
        second = random.permutation(viewed.ndim).tolist()
        simplest = permute(view(permute(relay.const(IMAGE), first), viewed.shape), second)
        np.testing.assert_array_equal(after("FoldConstant", simplest).body.numpy(), viewed.transpose(second))


def test_a_scaled_attention_is_one_kernel():
    heads, half = relay.transpose(X, (0, 2, 1, 3)), relay.const(0.5)
    keys = relay.transpose(X, (0, 2, 3, 1))
    graph = relay.matmul(relay.nn.softmax(relay.matmul(heads * half, keys * half)), relay.exp(heads))
    assert [each.operators.count("multiply") for each in relay.build(graph)._program.layers][-1] == 2
    queries = IMAGE.transpose(0, 2, 1, 3)
    weights = np.exp(queries @ queries.swapaxes(2, 3) / 4)
    assert_computes(graph, [IMAGE], weights / weights.sum(-1, keepdims=True) @ np.exp(queries), tolerance=1e-4)
