"""3x3 convolutions of a model, against the direct sum in float64."""

import numpy as np
import pytest
from support.programs import runnable_targets

import tenloom
import tenloom.topi.testing
from tenloom import relay, te, topi

RANDOM = np.random.default_rng(0)


def layer(shape, weights, padding, target="llvm -num-cores=2"):
    x = relay.var("x", shape=shape)
    return relay.build(relay.Function([x], relay.nn.conv2d(x, relay.const(weights), padding=padding)), target)


def is_winograd(model):
    return any("conv2d_winograd" in each.operators for each in model._program.layers)


def error(model, image, weights, padding):
    expected = topi.testing.conv2d_nchw_python(image.astype("float64"), weights.astype("float64"), 1, padding)
    return np.linalg.norm(model.run({"x": image})[0] - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("shape", "filters", "padding"),
    [
        ((1, 33, 41, 38), 35, (1, 1)),  # In blocks of tiles, the last of which is short.
        ((3, 48, 13, 11), 70, (0, 0)),
        ((1, 150, 7, 7), 130, (1, 0, 2, 1)),  # Small tiles.
        ((1, 96, 18, 18), 96, (2, 2)),  # Too many weights for blocks.
    ],
)
def test_the_error_is_as_stated(shape, filters, padding):
    image, weights = (
        RANDOM.standard_normal(shape, "float32"),
        RANDOM.standard_normal((filters, shape[1], 3, 3), "float32"),
    )
    model = layer(shape, weights, padding)
    assert is_winograd(model)
    assert error(model, image, weights, padding) < 2e-6


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
def test_symbolic_sizes(target):
    weights = RANDOM.standard_normal((40, 36, 3, 3), "float32")
    model = layer((te.size_var("n"), 36, te.size_var("h"), te.size_var("w")), weights, (1, 1), target)
    assert is_winograd(model)
    for shape in [(1, 36, 1, 1), (2, 36, 9, 23), (1, 36, 16, 4)]:
        assert error(model, RANDOM.standard_normal(shape, "float32"), weights, (1, 1)) < 2e-6


def test_it_can_be_turned_off():
    weights = RANDOM.integers(-4, 5, (32, 32, 3, 3)).astype("float32")
    image = RANDOM.integers(-4, 5, (1, 32, 20, 20)).astype("float32")
    with tenloom.PassContext(disabled_pass=["Winograd"]):
        assert error(layer(image.shape, weights, (1, 1)), image, weights, (1, 1)) == 0


def test_an_infinite_weight_stays_infinite():
    weights = np.ones((32, 32, 3, 3), "float32")
    weights[0, 0, 1, 1] = np.inf
    (result,) = layer((1, 32, 20, 20), weights, (0, 0)).run({"x": np.ones((1, 32, 20, 20), "float32")})
    assert (result[0, 0] == np.inf).all()
    assert (result[0, 1:] == 288).all()
