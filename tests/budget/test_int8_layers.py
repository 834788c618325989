"""The int8 forms of single layers, beside NumPy and the float32 graph."""

import numpy as np
import pytest

import tenloom
from tenloom import relay, te
from tenloom.budget.calibration import Statistics
from tenloom.budget.dynamic import DynamicInt8
from tenloom.budget.layers import layers_of
from tenloom.budget.plans import Option, plans_for
from tenloom.budget.rounding import rounded
from tenloom.budget.static import StaticInt8


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def error(actual, expected):
    return np.linalg.norm(actual.astype("float64") - expected) / np.linalg.norm(expected.astype("float64"))


def in_int8(define, data, dtype="uint8", shape=None):
    """A graph of one layer, and a model of it that is fitted to some data. Without a dtype, its scales are fixed."""
    x = relay.var("x", shape=shape or data.shape)
    function = relay.Function([x], define(x))
    (layer,) = layers_of(function)
    seen = {axis: Statistics(axis, 1) for axis in (layer.axis, -1)}
    for each in seen.values():
        each.add(data)
    if dtype:
        int8 = DynamicInt8([layer], lambda _: seen[layer.axis], dtype)
    else:
        int8 = StaticInt8(function, [layer], {(x, axis): each for axis, each in seen.items()})
    model = tenloom.compile(int8.applied(function, [layer]))
    assert "int8" in [each.arithmetic for each in model._layers]
    return function, model


def conv(kernel, **attrs):
    return lambda x: relay.nn.conv2d(x, relay.const(normal(*kernel)), **attrs)


NHWC = {"data_layout": "NHWC", "padding": 1}
LAYERS = {
    "dense with a bias": ((7, 37), lambda x: relay.nn.dense(x, relay.const(normal(19, 37))) + relay.const(normal(19))),
    "rotated": ((2, 5, 272), lambda x: relay.matmul(x, relay.const(normal(272, 130)))),
    "weights first": ((3, 21, 6), lambda x: relay.matmul(relay.const(normal(9, 21)), x)),
    "einsum of heads": ((5, 2, 18), lambda x: relay.einsum([x, relay.const(normal(3, 18, 4))], "lbk,hkd->bhld")),
    "one row and one filter": ((1, 40), lambda x: relay.nn.dense(x, relay.const(abs(normal(1, 40))))),
    "window": ((2, 5, 9, 8), conv((7, 5, 3, 2), padding=(1, 0, 2, 1), strides=(2, 1), dilation=(1, 2))),
    "strided pointwise": ((2, 18, 7, 8), conv((9, 18, 1, 1), strides=(2, 3))),
    "padded pointwise": ((1, 6, 4, 5), conv((9, 6, 1, 1), padding=1, strides=2)),
    "groups": ((1, 6, 7, 12), conv((3, 3, 4, 15), groups=3, kernel_layout="HWIO", **NHWC)),
    "depthwise multiplier": ((1, 6, 7, 5), conv((3, 3, 5, 2), groups=5, kernel_layout="HWOI", **NHWC)),
    "one dimension": ((2, 6, 17), lambda x: relay.nn.conv1d(x, relay.const(normal(5, 6, 3)), padding=1)),
}


@pytest.mark.parametrize("dtype", ["uint8", "int8", None])
@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer_is_near_float32(name, dtype):
    shape, define = LAYERS[name]
    data = normal(*shape) + 0.5
    function, model = in_int8(define, data, dtype)
    (actual,), (expected,) = (each.run({"x": data}) for each in (model, tenloom.compile(function)))
    assert actual.shape == expected.shape
    assert 0 < error(actual, expected) < 2e-2


@pytest.mark.parametrize("channels", [50, 256])
def test_rows_unlike_the_samples_neither_saturate_nor_disturb_others(channels):
    weights, samples = normal(channels, 128), np.maximum(normal(300, channels), 0) ** 2
    shape = te.size_var("n"), channels
    _, model = in_int8(lambda x: relay.matmul(x, relay.const(weights)), samples, shape=shape)
    data = samples[:6] * np.array([[1], [1e20], [-1e3], [1], [1], [0]], "float32")
    data[3, 7], data[4, 9] = np.nan, np.inf
    (actual,) = model.run({"x": data})
    assert max(error(actual[row], data[row] @ weights) for row in (0, 1)) < 3e-2
    assert error(actual[2], data[2] @ weights) < 0.9  # It has few levels below zero, but is not clipped.
    assert not np.isfinite(actual[3:5]).any()
    assert np.abs(actual[5]).max() < 0.02 * actual[0].std()


def test_smoothing_takes_channels_of_very_different_sizes():
    sizes = np.array([1] * 45 + [30, 100, 300, 1000, 3000], "float32")
    weights = normal(50, 30) / sizes[:, None]
    _, model = in_int8(lambda x: relay.matmul(x, relay.const(weights)), normal(400, 50) * sizes)
    fresh = normal(400, 50, seed=1) * sizes
    assert error(model.run({"x": fresh})[0], fresh @ weights) < 1.5e-2


def test_rotation_takes_outliers_that_move_from_row_to_row():
    def spiky(seed):
        data = normal(600, 512, seed=seed)
        data[np.arange(600), np.random.default_rng(seed).integers(0, 512, 600)] = 40
        return data

    weights = normal(512, 128)
    _, model = in_int8(lambda x: relay.matmul(x, relay.const(weights)), spiky(0))
    # Each row's step would be 40 / 255 at best, and its size is about 2.
    assert error(model.run({"x": spiky(1)})[0], spiky(1) @ weights) < 0.8 * 40 / 255 / 12**0.5 / 2


def test_compensated_rounding_beats_the_nearest_on_fresh_correlated_data():
    mixing, weights = normal(12, 96), normal(1, 96, 1, 40).astype("float64")
    seen, fresh = (normal(800, 12, seed=x) @ mixing + 0.3 * normal(800, 96, seed=x) + 2 for x in (1, 2))
    values, scales, correction = rounded(weights, seen.astype("float64"), seen.mean(0))
    exact, nearest = fresh @ weights[0, :, 0], fresh @ (np.rint(weights / scales) * scales)[0, :, 0]
    assert error(fresh @ (values * scales)[0, :, 0] + correction, exact) < 0.5 * error(nearest, exact)


def test_plans_widen_the_layer_that_removes_most_error_for_its_time():
    def options(times, variances):
        kinds = zip(["float32", "int16", "int8"], times, variances, strict=True)
        return [Option(name, time, np.array([variance])) for name, time, variance in kinds]

    plans = plans_for(
        {
            "large": options([40, 20, 10], [0, 0.01, 9]),
            "small": options([4, 2, 1], [0, 0.01, 4]),
            "no faster": options([1, 1, 1.2], [0, 0.01, 1]),
        }
    )
    assert [each.named("int8") for each in plans[:3]] == [["large", "small"], ["large"], []]
    assert all("no faster" in each.named("float32") for each in plans)
    assert plans[-1].error == 0
