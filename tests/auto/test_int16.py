"""Products, convolutions and attention in scaled int16, against float64."""

import numpy as np
import pytest
from support.onnx_models import expected, parsed
from support.programs import runnable_targets

import tenloom
from tenloom import te
from tenloom.target.target import resolve

RANDOM = np.random.default_rng(0)
TARGETS = {"avx2": "llvm -mcpu=znver2", "one core": "llvm -mcpu=znver2 -num-cores=1"}
TARGETS |= {name: x for name, x in runnable_targets().items() if resolve(x).machine.dot_product_rate("dot_s16s16") == 2}
on_each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def error(actual, wanted, axis=None):
    return np.max(np.linalg.norm(actual - wanted, axis=axis) / np.linalg.norm(wanted, axis=axis))


def in_int16(model, inputs, target=TARGETS["avx2"]):
    compiled = tenloom.compile(model, target=target, precision="high")
    assert "int16" in {layer.arithmetic for layer in compiled.profile(inputs, 1)}
    return compiled


def layer(weights, target=TARGETS["avx2"]):
    model = parsed(f"g (float[n, {len(weights)}] x) => (y) {{ y = MatMul(x, w) }}", w=weights)
    compiled = in_int16(model, {"x": normal(2, len(weights))}, target)
    return lambda x: compiled.run({"x": x})[0]


@on_each_target
def test_each_row_is_accurate_whatever_its_size(target):
    weights = normal(531, 203) * np.logspace(-3, 3, 203, dtype="float32")
    run = layer(weights, target)
    for rows in (1, 7, 61):
        x = normal(rows, 531) * np.logspace(-30, 30, rows, dtype="float32")[:, None]
        exact = x.astype("float64") @ weights
        sizes = np.abs(x).max(1, keepdims=True).astype("float64") * np.abs(weights).max(0)
        assert error(run(x) / sizes, exact / sizes, axis=1) < 5e-4


@on_each_target
def test_no_sum_overflows(target):
    signs = np.sign(normal(160, 512))
    signs[0], signs[1], signs[2:4] = 1, -1, np.eye(512)[:2]
    np.testing.assert_allclose(np.diag(layer(signs.T.copy(), target)(signs)), np.abs(signs).sum(1), rtol=1e-3)


@on_each_target
def test_zeros_stay_and_hard_values_reach_their_own_rows(target):
    weights, x = normal(300, 170), normal(9, 300)
    weights[:, 5] = weights[:100, 6] = 0
    weights[[17, 290]] += np.sign(weights[[17, 290]])
    x[0], x[1, 100:], x[2, 299], x[3, 17], x[4, 290] = 0, 0, np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        exact, actual = (x[:, :, None].astype("float64") * weights).sum(1), layer(weights, target)(x)
    np.testing.assert_array_equal(actual == 0, exact == 0)
    np.testing.assert_array_equal(actual[2:5], exact[2:5])
    assert error(actual[5:], exact[5:]) < 3e-4


@pytest.mark.parametrize("gain", [1e-9, 1e9])
def test_an_input_in_other_units_costs_the_rest_nothing(gain):
    weights, x = normal(256, 170), normal(20, 256)
    x[:, 3], weights[3], x[:, 9], weights[9] = x[:, 3] * gain, weights[3] / gain, 1e20, 0
    assert error(layer(weights)(x), x.astype("float64") @ weights) < 1e-3


def test_weights_that_are_not_finite_stay_float32():
    weights, x = normal(256, 170), np.abs(normal(20, 256))
    weights[3, 4] = -np.inf
    model = tenloom.compile(parsed("g (float[20, 256] x) => (y) { y = MatMul(x, w) }", w=weights), precision="high")
    np.testing.assert_allclose(model.run({"x": x})[0], x @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "weights", "attributes"),
    [
        ("1, 70, 19, 21", (75, 70, 3, 3), "pads=[1, 1, 1, 1]"),
        ("n, 72, h, w", (80, 72, 3, 3), "pads=[1, 1, 1, 1]"),
        ("n, 67, h, w", (90, 67, 3, 2), "pads=[1, 0, 2, 1], strides=[2, 2]"),
        ("2, 300, 9, 11", (130, 300, 1, 1), "group=1"),
        ("n, 96, h", (100, 96, 5), "dilations=[2], pads=[4, 4]"),
    ],
)
@on_each_target
@pytest.mark.slow
def test_convolutions(shape, weights, attributes, target):
    model = parsed(f"g (float[{shape}] x) => (y) {{ y = Conv <{attributes}> (x, w) }}", w=normal(*weights))
    x = normal(*({"n": 2, "h": 13, "w": 10}.get(size) or int(size) for size in shape.split(", ")))
    x[0, :, :7] = 0
    (wanted,), (actual,) = expected(model, {"x": x}), in_int16(model, {"x": x}, target).run({"x": x})
    assert error(actual, wanted) < 6e-4
    assert not actual[wanted == 0].any()


def test_an_einsum_with_no_constant():
    a, b = te.placeholder((3, 150, 140), name="a"), te.placeholder((150, 3, 170), name="b")
    k = te.reduce_axis((0, 150), "k")
    c = te.compute((3, 140, 170), lambda h, i, j: te.sum(a[h, k, i] * te.tanh(b[k, h, j]), axis=k), "c")
    x, y, result = normal(3, 150, 140), normal(150, 3, 170), np.full((3, 140, 170), np.nan, "float32")
    tenloom.kernel([a, b, c], TARGETS["avx2"], precision="high")(x, y, result)
    assert 1e-5 < error(result, np.einsum("hki,khj->hij", x, np.tanh(y, dtype="float64"))) < 3e-4


@pytest.mark.parametrize("features, channels", [(64, 64), (37, 45)])
@on_each_target
def test_attention(features, channels, target):
    model = parsed(
        f"""g (float[2, n, {features}] q, float[2, {features}, n] k, float[2, n, {channels}] v, float[n, n] mask) => (y)
        {{ products = MatMul(q, k) scores = Add(products, mask) weights = Softmax(scores) y = MatMul(weights, v) }}"""
    )
    compiled = None
    for n in (1, 33, 301):
        inputs = {"q": normal(2, n, features) / 6, "k": normal(2, features, n), "v": normal(2, n, channels)}
        inputs["mask"] = np.triu(np.full((n, n), -np.inf, "float32"), 1)
        inputs["v"][:, -1] *= 1e12  # Only the last query sees it.
        compiled = compiled or in_int16(model, inputs, target)
        assert error(compiled.run(inputs)[0].astype("float64"), expected(model, inputs)[0].astype("float64"), -1) < 1e-3
    inputs["q"][1, 5, 0] = np.nan
    assert np.argwhere(np.isnan(compiled.run(inputs)[0]).any(-1)).tolist() == [[1, 5]]
