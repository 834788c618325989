"""No graph rewrite loses a zero, a sign, a NaN or a cancellation, or makes a sum wrap."""

import numpy as np
import pytest
from support.graphs import normal, operators, run_graph
from support.onnx_models import parsed
from support.values import assert_identical, edge_values

import tenloom
from tenloom import relay
from tenloom.relay import const
from tenloom.relay.passes.scales import fold_scales

F = np.float32
X = relay.var("x", shape=(6, 8))


def run_onnx(text, *inputs, **weights):
    model = parsed(text, **weights)
    return tenloom.compile(model).run({each.name: x for each, x in zip(model.graph.input, inputs, strict=False)})


@pytest.mark.parametrize("scale", [1, 4, 3, -0.1])
def test_constants_after_a_layer_apply_in_order(scale):
    x, w, big = normal(6, 8), normal(5, 8), F(3 << 22)
    layer = relay.nn.dense(X, const(w))
    shifted = (layer + const(big)) * const(F(scale)) if scale != 1 else layer + const(big)
    (result,) = run_graph(shifted + const(-big * F(scale)), x)
    assert_identical(result, (x @ w.T + big) * F(scale) - big * F(scale))


def test_a_scale_keeps_the_zeros_of_exact_sums():
    w = F([[1, 2, -3, 5, 7, -12, 0, 0], [1, 1, 1, 1, 1, 1, 1, -7]])
    (result,) = run_graph(relay.sqrt(relay.nn.dense(X, const(w)) * const(F([0.1, 0.7]))), np.full((6, 8), 3, F))
    assert_identical(result, np.zeros((6, 2), F))


@pytest.mark.parametrize("scale", [-1.5, 0, -0.0])
def test_a_scale_keeps_the_sign_of_a_zero(scale):
    x, w = normal(6, 8), normal(5, 8)
    x[0] = 0
    (result,) = run_graph(relay.nn.dense(X, const(w)) * const(F(scale)), x)
    np.testing.assert_array_equal(np.signbit(result), np.signbit((x @ w.T + 0) * F(scale)))


@pytest.mark.parametrize(("data", "weight", "scale"), [(1e-30, 1e36, 1e4), (1e30, 1e-30, 1e-20)])
def test_scaled_weights_neither_overflow_nor_vanish(data, weight, scale):
    x, w = np.abs(normal(6, 8)) * F(data), np.abs(normal(5, 8)) * F(weight)
    (result,) = run_graph(relay.nn.dense(X, const(w)) * const(F(scale)), x)
    np.testing.assert_allclose(result, x @ w.T * F(scale), rtol=1e-5)


def test_a_power_of_two_goes_through_a_bias():
    graph = (relay.nn.dense(X, const(np.eye(8, dtype=F))) + const(normal(8))) * const(F(0.125))
    assert operators(fold_scales(graph._as_function())) == {"nn.dense": 1, "add": 1}


@pytest.mark.parametrize(("dtype", "mean", "variance"), [("float32", 1e6, 0.3), ("float16", 1000, 0)])
def test_a_batch_norm_with_a_large_mean(dtype, mean, variance):
    x, statistics = (normal(6, 8) + mean).astype(dtype), [1.1, 0.3, mean, variance]
    x[0] = mean
    gamma, beta, *moments = (np.full(8, each, dtype) for each in statistics)
    data = relay.var("x", shape=x.shape, dtype=dtype)
    (result,) = run_graph(relay.nn.batch_norm(data, *map(const, (gamma, beta, *moments)))[0], x)
    expected = (x.astype("float64") - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    np.testing.assert_allclose(result, expected, rtol=2 * np.finfo(dtype).eps, atol=1e-6)
    np.testing.assert_array_equal(result[0], beta)


def test_a_float16_cube_rounds_once():
    x = normal(200).astype("float16")
    (result,) = run_graph(relay.power(relay.var("x", shape=x.shape, dtype="float16"), const(np.float16(3))), x)
    assert_identical(result, (x.astype(F) * x * x).astype("float16"))


def test_a_lone_term_over_its_sum_is_one():
    x = np.zeros((200, 20), F)
    x[:, 3] = np.arange(1, 201)
    data = relay.var("x", shape=x.shape)
    assert_identical(run_graph(data / relay.sum(data, 1, keepdims=True), x)[0], np.sign(x))


@pytest.mark.parametrize("constant", [0.0, -0.0, 1.0, -1.0, np.inf])
def test_identities_of_the_reals_are_not_applied(constant):
    x, c = edge_values("float32"), F(constant)
    text = f"""g (float[{len(x)}] x) => (a, b, d, e, f, g, h, i) {{
        a = Add(x, c) b = Sub(c, x) d = Mul(x, c) e = Div(c, x) f = Sub(x, x) g = Div(x, x) h = Sub(a, c) i = Div(d, c)
    }}"""
    with np.errstate(all="ignore"):
        expected = [x + c, c - x, x * c, c / x, x - x, x / x, x + c - c, x * c / c]
    for result, wanted in zip(run_onnx(text, x, c=c), expected, strict=True):
        assert_identical(result, wanted)


def test_a_log_softmax_in_steps_keeps_its_nans():
    text = """g (float[3, 3] x) => (y) {
        m = ReduceMax(x, axes) a = Sub(x, m) e = Exp(a) s = ReduceSum(e, axes) l = Log(s) y = Sub(a, l) }"""
    x = F([[1, np.inf, 2], [-np.inf] * 3, [0, -np.inf, -np.inf]])
    assert_identical(run_onnx(text, x, axes=np.array([1]))[0] + 0, F([[np.nan] * 3, [np.nan] * 3, x[2]]))


@pytest.mark.parametrize(("operator", "expected"), [("Sum", 40000), ("Mean", 40000 / 3)])
def test_a_float16_sum_of_several_inputs_rounds_once(operator, expected):
    (y,) = run_onnx(f"g (float16[2] x) => (y) {{ n = Neg(x) y = {operator}(x, x, n) }}", np.full(2, 40000, "float16"))
    assert_identical(y, np.full(2, expected, "float16"))


@pytest.mark.parametrize("layer", ["MatMul(f, g)", "Gemm(f, g)"])
def test_a_quantized_product_of_symbolic_length_does_not_wrap(layer):
    text = f"""g (uint8[1, k] a, uint8[k, 2] b) => (y) {{
        f = DequantizeLinear(a, s, z) g = DequantizeLinear(b, s, z) m = {layer} y = QuantizeLinear(m, t, z) }}"""
    a, b = np.full((1, 50_000), 255, "uint8"), np.full((50_000, 2), 255, "uint8")
    assert run_onnx(text, a, b, s=F(1 / 255), z=np.uint8(0), t=F(500))[0].tolist() == [[100, 100]]


def test_a_quantized_bias_does_not_wrap_sums_of_unknown_size():
    text = """g (int32[1, 2] x) => (y) {
        m = ReduceSum(x) f = DequantizeLinear(m, s) g = DequantizeLinear(b, s) y = Add(f, g) }"""
    (y,) = run_onnx(text, np.full((1, 2), 10**9, "int32"), s=F(0.5), b=np.array([10**9], "int32"))
    np.testing.assert_allclose(y, [[1.5e9]])


def test_a_quantized_sum_of_zeros_is_zero_at_any_scale():
    text = """g (uint8[4] a, uint8[4] b) => (y) {
        f = DequantizeLinear(a, s, z) g = DequantizeLinear(b, r, z) m = Add(f, g) y = QuantizeLinear(m, t, z) }"""
    a = np.full(4, 201, "uint8")
    assert run_onnx(text, a, a, s=F(0.37), r=F(0.91), t=F(1e-6), z=np.uint8(201))[0].tolist() == [201] * 4


@pytest.mark.parametrize("width", [3, 37, 1500])
@pytest.mark.parametrize("after_convolution", [False, True])
def test_norms_of_values_that_differ_in_their_last_bits(width, after_convolution):
    data = F(7e6) + np.random.default_rng(0).integers(0, 3, (2, 4, width)).astype(F) / 2
    x = relay.var("x", shape=data.shape)
    if after_convolution:  # Which moves the channels last.
        x = relay.nn.conv1d(x, const(np.eye(4, dtype=F)[..., None]))
    by_channel, by_column = ([const(np.full(n, value, F)) for value in (1, 0)] for n in (4, width))
    wide = data.astype("float64")
    expected = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5)
    for norm in (relay.nn.instance_norm(x, *by_channel), relay.nn.layer_norm(x, *by_column)):
        np.testing.assert_allclose(run_graph(norm, data)[0], expected, atol=1e-4)
