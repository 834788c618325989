"""Winograd's inner product, against the direct sum in float64."""

import numpy as np
import pytest

import tenloom
import tenloom.topi.testing
from tenloom import relay, te, topi
from tenloom.model.compiler import Compilation
from tenloom.target import cpus
from tenloom.target.machine import host

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(cpus, "inner_product_rate", lambda cpu, features: 2.0)


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    """A few random weights keep the direct sum by chance."""
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def dense(weights, rows=None):
    x = relay.var("x", shape=(rows or te.size_var("rows"), weights.shape[1]))
    return relay.Function([x], relay.nn.dense(x, relay.const(weights)))


def is_rewritten(function):
    return any(
        each.name == "gains" for kernel in Compilation(function, host()).kernels for each in kernel.instance.inputs
    )


def built(function):
    assert is_rewritten(function)
    return relay.build(function)


def exact(x, weights):
    with np.errstate(all="ignore"):
        return np.einsum("ik,jk->ij", x.astype("float64"), weights.astype("float64"))


def worst_row_error(actual, expected):
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


@pytest.fixture(scope="module")
def layer():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpus, "inner_product_rate", lambda cpu, features: 2.0)
        weights = np.random.default_rng(1).standard_normal((203, 301), "float32")
        weights[5], weights[:, 7] = 0, 0
        return built(dense(weights)), weights


@pytest.mark.parametrize(
    ("rows", "inputs", "columns"), [(67, 128, 256), (131, 257, 97), (41, 2051, 160), (None, 1100, 77)]
)
def test_the_error_is_that_of_the_direct_sum(rows, inputs, columns):
    weights, x = normal(columns, inputs), normal(rows or 70, inputs)
    assert worst_row_error(built(dense(weights, rows)).run({"x": x})[0], exact(x, weights)) < 1e-6


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(layer):
    model, _ = layer
    x = normal(203, 301)
    whole = model.run({"x": x})[0]
    for count in (0, 1, 2, 7, 8, 9, 63, 64, 65, 130):
        np.testing.assert_array_equal(model.run({"x": x[:count]})[0], whole[:count])
    np.testing.assert_array_equal(model.session(threads=1).run({"x": x})[0], whole)


HARD_ROWS = {
    "huge": lambda x: x * 1e30,
    "tiny": lambda x: x * 1e-30,
    "each of its own size": lambda x: x * np.logspace(-25, 25, len(x), dtype="float32")[:, None],
    "of one sign": lambda x: np.abs(x),
    "constant": lambda x: x * 0 + 3,
    "far from zero": lambda x: x + 1000,
    "one-hot": lambda x: np.eye(*x.shape, 8, "float32"),
    "with an outlier": lambda x: x + 1e6 * np.eye(*x.shape, 8, "float32"),
    "with an outlier that has no weights": lambda x: x + 1e20 * (np.arange(x.shape[1]) == 7).astype("float32"),
}


@pytest.mark.parametrize("kind", HARD_ROWS)
def test_hard_rows_keep_their_accuracy(layer, kind):
    model, weights = layer
    x = HARD_ROWS[kind](normal(40, 301))
    assert worst_row_error(model.run({"x": x})[0], exact(x, weights)) < 1.5e-6


def test_zeros_stay_exact(layer):
    model, _ = layer
    x = normal(9, 301)
    x[3] = 0
    (result,) = model.run({"x": x})
    assert not result[3].any()
    assert not result[:, 5].any()


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_an_infinity_or_a_nan_anywhere_gives_what_the_direct_sum_does(layer, value):
    model, weights = layer
    x = normal(302, 301)
    x[np.arange(301), np.arange(301)] = value
    result, expected = model.run({"x": x})[0], exact(x, weights)
    np.testing.assert_array_equal(result[:-1], expected[:-1])
    assert worst_row_error(result[-1], expected[-1]) < 1e-6


def test_two_infinities_give_the_same_infinity_or_a_nan(layer):
    model, weights = layer
    x = normal(300, 301)
    x[:, 0], x[np.arange(300), np.arange(1, 301)] = np.inf, -np.inf
    result, expected = model.run({"x": x})[0], exact(x, weights)
    differs = (result != expected) & ~np.isnan(expected)
    assert np.isnan(result[differs | np.isnan(expected)]).all()
    assert differs.any(1).sum() <= 1


def test_weights_of_any_size_for_each_input_and_output():
    of_inputs, of_outputs = np.logspace(-16, 2, 200, dtype="float32"), np.logspace(-16, 2, 150, dtype="float32")
    weights, x = normal(150, 200) * of_inputs * of_outputs[:, None], normal(50, 200) / of_inputs
    result = built(dense(weights)).run({"x": x})[0]
    assert worst_row_error(result / of_outputs, exact(x, weights) / of_outputs) < 1e-6


def changed(at, value):
    weights = normal(192, 192)
    weights[at] = value
    return weights


@pytest.mark.parametrize(
    "weights",
    [
        np.eye(192, dtype="float32"),
        normal(192, 192) * (normal(192, 192) > -2),
        np.tril(normal(192, 192)),
        changed((slice(0, 96), 3), 0),
        changed(4, np.abs(normal(192))),
        np.rint(normal(192, 192) * 1000),
        changed((3, 3), 1e9),
        changed((3, 3), np.inf),
        changed((3, 3), np.nan),
        normal(192, 192) * 1e35,
    ],
    ids=["identity", "pruned", "masked", "ignored-input", "one-sign", "integers", "outlier", "infinite", "nan", "huge"],
)
def test_weights_that_would_show_it_keep_the_direct_sum(weights):
    assert not is_rewritten(dense(weights))


def column_errors(weights, x):
    expected = exact(x, weights)
    return worst_row_error(relay.build(dense(weights)).run({"x": x})[0].T, expected.T)


@pytest.mark.parametrize("size", [100, 1e4])
def test_two_outliers_that_meet_in_a_pair(size):
    weights = normal(256, 1020)
    weights[3, [3, 344]] = size
    assert column_errors(weights, normal(64, 1020)) < 5e-6


def test_outputs_that_nearly_ignore_half_of_the_inputs():
    weights, x = normal(256, 1020), normal(64, 1020)
    weights[:128, 510:] /= 50
    weights[128:, :510] /= 50
    x[:, :510] = 0
    assert column_errors(weights, x) < 5e-6


@pytest.mark.parametrize(("of_weights", "of_data"), [(1e-31, 1e20), (1e20, 1e-41)])
def test_weights_near_the_limits(of_weights, of_data):
    assert column_errors(normal(256, 300) * np.float32(of_weights), normal(64, 300) * np.float32(of_data)) < 5e-6


def test_a_scaled_input_that_would_underflow():
    weights, x = normal(256, 300) * np.logspace(8, 20, 300, dtype="float32"), normal(64, 300) * np.float32(1e-32)
    x[:, 30:] = 0
    assert column_errors(weights, x) < 5e-6


def test_it_can_be_turned_off():
    with tenloom.PassContext(disabled_pass=["WinogradInnerProduct"]):
        assert not is_rewritten(dense(normal(192, 192)))


@pytest.mark.parametrize(("taps", "stride", "is_symbolic"), [(1, 1, True), (1, 2, False), (3, 2, False), (2, 1, True)])
def test_convolutions(taps, stride, is_symbolic):
    image, weights = np.maximum(normal(2, 130, 15, 19), 0), normal(165, 130, taps, taps)
    image[0, :, :6] = 0
    n, h, w = (te.size_var(name) for name in "nhw")
    x = relay.var("x", shape=(n, 130, h, w) if is_symbolic else image.shape)
    y = relay.nn.conv2d(x, relay.const(weights), strides=(stride, stride), padding=(taps // 2, taps // 2))
    (result,) = built(relay.Function([x], y)).run({"x": image})
    expected = topi.testing.conv2d_nchw_python(image.astype("float64"), weights.astype("float64"), stride, taps // 2)
    assert np.linalg.norm(result - expected) < 1e-6 * np.linalg.norm(expected)
    assert not result[expected == 0].any()
