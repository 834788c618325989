"""3x3 convolutions of a model, against the direct sum in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import onnx_models
from support.gpu_rules import LARGE_OPENCL
from support.programs import runnable_targets

import tenloom
import tenloom.topi.testing
from tenloom import relay, te, topi
from tenloom.ir.stmt import For, LoopKind
from tenloom.ir.visit import statements
from tenloom.passes.pipeline import lower_function
from tenloom.relay.passes.winograd import use_winograd
from tenloom.topi.nn import winograd

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    """A few random weights keep the direct sum by chance."""
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def layer(shape, weights, padding, target="llvm -num-cores=2"):
    x = relay.var("x", shape=shape)
    return relay.build(relay.Function([x], relay.nn.conv2d(x, relay.const(weights), padding=padding)), target)


def is_winograd(model):
    return any("conv2d_winograd" in each.operators for each in model._layers)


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
    image, weights = normal(*shape), normal(filters, shape[1], 3, 3)
    model = layer(shape, weights, padding)
    assert is_winograd(model)
    assert error(model, image, weights, padding) < 2e-6


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
def test_symbolic_sizes(target):
    weights = normal(40, 36, 3, 3)
    model = layer((te.size_var("n"), 36, te.size_var("h"), te.size_var("w")), weights, (1, 1), target)
    assert is_winograd(model)
    for shape in [(1, 36, 1, 1), (2, 36, 9, 23), (1, 36, 16, 4)]:
        assert error(model, normal(*shape), weights, (1, 1)) < 2e-6


def test_it_can_be_turned_off():
    with tenloom.PassContext(disabled_pass=["Winograd"]):
        assert not is_winograd(layer((1, 32, 20, 20), normal(32, 32, 3, 3), (1, 1)))


def direct(image, weights, padding=1):
    padded = np.pad(image.astype("float64"), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    with np.errstate(invalid="ignore"):
        return np.einsum("ncyxij,fcij->nfyx", sliding_window_view(padded, (3, 3), (2, 3)), weights.astype("float64"))


def assert_as_right_as_the_direct_sum(model, image, weights):
    """Each output's error is small against its own terms, whatever lies beside its window."""
    (result,), expected, terms = model.run({"x": image}), direct(image, weights), direct(abs(image), abs(weights))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    assert (abs(result[finite] - expected[finite]) <= 1e-5 * terms[finite]).all()


def hard_images(shape):
    for where, factor in [
        (np.s_[..., 2:9, 3:12], 0),
        (np.s_[..., 1:, :], 0),
        (np.s_[..., ::2, :], 1e-6),
        (np.s_[..., 3, 4], 1e9),
        (np.s_[..., 4, 3], 9),
        (np.s_[0, 5, -1, -1], 1e30),
        (np.s_[:, 5], 1e9),
        (np.s_[-1, -1, 0, 4], np.inf),
        (np.s_[:, 2, 4:], np.inf),
        (np.s_[0, 0, 5, 0], np.nan),
        (np.s_[...], 1e-30),
        (np.s_[...], 0),
    ]:
        image = normal(*shape)
        image[where] *= factor
        yield image
    yield normal(*shape) * (RANDOM.random(shape) < 0.002)
    yield np.sign(normal(*shape)) * np.float32(2e38)


@pytest.mark.parametrize(
    ("shape", "filters", "target"),
    [
        ((1, 33, 26, 23), 35, "llvm -num-cores=1"),
        ((2, 24, 18, 21), 70, f"{runnable_targets().get('avx2', 'llvm')} -num-cores=16"),
        ((1, 150, 7, 7), 130, "llvm -num-cores=64"),
        ((te.size_var("n"), 36, te.size_var("h"), te.size_var("w")), 40, "llvm -num-cores=2"),
        ((1, 24, 18, 21), 24, "c"),
        ((1, 24, 18, 21), 24, LARGE_OPENCL),
    ],
)
@pytest.mark.slow
def test_images_of_a_wide_range(shape, filters, target):
    weights = normal(filters, shape[1], 3, 3) / 1000
    with tenloom.PassContext(required_pass=["Winograd"]):
        model = layer(shape, weights, (1, 1), target)
    assert is_winograd(model)
    for image in hard_images(shape if isinstance(shape[0], int) else (2, 36, 13, 10)):
        assert_as_right_as_the_direct_sum(model, image, weights)


def test_only_uneven_tiles_fall_back():
    """With zeros for its weights, the direct sum shows where it is used."""
    weights, image = normal(3, 3, 16, 16), np.maximum(normal(1, 14, 14, 16), 0)
    image[0, 4, 9] = 0
    arrays = image, np.zeros_like(weights), winograd.move_weights(weights, 4), np.ones(16, "float32")
    inputs = [te.placeholder(each.shape) for each in arrays]
    kernel = tenloom.kernel([*inputs, winograd.convolve(*inputs, 4, (1, 1), (14, 14))])
    result, expected = np.empty_like(image), np.zeros((14, 14), bool)
    kernel(*arrays, result)
    expected[:8, 8:12] = True
    np.testing.assert_array_equal(~result[0].any(-1), expected)


def test_images_of_one_tile():
    weights, image = normal(48, 48, 3, 3), normal(40, 48, 4, 4)
    image[::3, :, 1:] = 0
    model = layer(image.shape, weights, (1, 1))
    assert is_winograd(model)
    assert_as_right_as_the_direct_sum(model, image, weights)


def test_dead_filters_and_channels_hide_no_hole():
    weights, image = normal(32, 32, 3, 3), normal(1, 32, 20, 20)
    weights[3], weights[:, 4] = 0, 0
    weights[5] *= 1e-12
    weights[:, 6] *= 1e-12
    image[:, 7:, 5:14, 3:9] = image[:, :4, 5:14, 3:9] = image[:, 5, 5:14, 3:9] = 0
    model = layer(image.shape, weights, (1, 1))
    assert is_winograd(model)
    assert_as_right_as_the_direct_sum(model, image, weights)


def changed(where, value):
    weights = normal(32, 32, 3, 3)
    weights[where] = value(weights[where])
    return weights


WEIGHTS = {
    "positive": changed(..., abs),
    "one negative filter": changed(7, lambda part: -abs(part)),
    "causal": changed(np.s_[..., 2, :], np.zeros_like),
    "nearly causal": changed(np.s_[..., 2, 2], lambda part: part * 1e-9),
    "one masked filter": changed(np.s_[9, :, 0, 0], np.zeros_like),
    "one small masked filter": changed(9, lambda part: part * np.tri(3, dtype="float32") * 1e-6),
    "blind spot": changed((range(32), range(32), 1, 1), np.zeros_like),
    "pruned": changed(..., lambda part: part * (abs(part) > 0.1)),
    "groups": changed(np.s_[:16, 16:], np.zeros_like),
    "odd integers": changed(..., lambda part: np.floor(part * 50) * 2 + 1),
    "one filter of eighths": changed(0, lambda part: np.floor(part * 4) / 4 + 0.125),
    "infinite": changed((0, 0, 1, 1), lambda part: np.inf),
    "not a number": changed((0, 0, 1, 1), lambda part: np.nan),
    "huge": changed(..., lambda part: part * 1e37),
    "subnormal": changed(..., lambda part: part * 1e-40),
    "zero": changed(..., np.zeros_like),
}


def is_rewritten(weights, reader=lambda y: y, padding=(1, 1)):
    x = relay.var("x", shape=(1, 32, 20, 20))
    function = relay.Function([x], reader(relay.nn.conv2d(x, relay.const(weights), padding=padding)))
    return use_winograd(function) is not function


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
def test_weights_that_need_the_direct_sum(weights):
    assert not is_rewritten(weights)


def test_windows_of_padding_need_the_direct_sum():
    assert not is_rewritten(normal(32, 32, 3, 3), padding=(0, 0, 3, 0))


def test_sums_of_integers_are_exact():
    weights, image = WEIGHTS["odd integers"], RANDOM.integers(1, 9, (1, 32, 20, 20)).astype("float32")
    np.testing.assert_array_equal(layer(image.shape, weights, (1, 1)).run({"x": image})[0], direct(image, weights))


ZERO, TWO = relay.const(0.0), relay.const(2.0)


@pytest.mark.parametrize(
    "reader",
    [
        lambda y: relay.sqrt(relay.nn.relu(y)),
        lambda y: relay.log(relay.abs(relay.transpose(y))),
        lambda y: TWO / relay.concatenate([y, y], 1),
        lambda y: relay.floor(relay.split(y * TWO, 2, 1)[1]),
        lambda y: relay.equal(relay.nn.max_pool2d(y, (2, 2)), TWO),
        lambda y: relay.Tuple([y, relay.sign(y)]),
        lambda y: relay.where(y > TWO, y, -y),
        lambda y: relay.where(y < ZERO, y + TWO, y),
        lambda y: relay.Tuple([relay.where(negative := y < ZERO, y * TWO, y), negative]),
        lambda y: relay.log(relay.where(y < ZERO, y * TWO, y)),
        lambda y: relay.cast(y, "int32"),
        lambda y: relay.argmax(y, 1),
        lambda y: relay.sum(relay.sqrt(y)),
    ],
)
def test_readers_that_magnify_errors_need_the_direct_sum(reader):
    assert not is_rewritten(normal(32, 32, 3, 3), reader)


@pytest.mark.parametrize(
    "reader",
    [
        lambda y: relay.nn.max_pool2d(relay.nn.relu(y + y), (2, 2)),
        lambda y: relay.nn.leaky_relu(y / TWO),
        lambda y: relay.where(y < ZERO, y * TWO, y),
        relay.nn.elu,
        lambda y: y * relay.sigmoid(y),
        lambda y: relay.nn.layer_norm(y, relay.const(normal(20)), relay.const(normal(20))),
        lambda y: relay.nn.softmax(relay.clip(y, 0.0, 6.0)),
        lambda y: relay.sqrt(relay.mean(y * y)),
        lambda y: relay.argmax(relay.nn.global_avg_pool2d(y), 1),
    ],
)
def test_ordinary_readers_do_not(reader):
    assert is_rewritten(normal(32, 32, 3, 3), reader)


@pytest.mark.parametrize("shape", ["n, 16, d, h, w", "2, 16, 5, 21, 18"])
def test_volumes_in_blocks_of_tiles_with_zeros_and_outliers(shape):
    text = f"g (float[{shape}] x) => (y) {{ y = Conv <pads=[1, 1, 0, 0, 2, 1]> (x, filters) }}"
    network = onnx_models.parsed(text, filters=onnx_models.normal(19, 16, 2, 3, 3))
    model = tenloom.compile(network)
    assert any("conv3d_winograd" in layer.operators for layer in model._layers)
    x = onnx_models.normal(2, 16, 5, 21, 18)
    x[0, :, :2, 8:], x[1, 3, 2, 9, 9], x[1, 0, 4, 0, 0] = 0, 1e12, np.inf
    [actual], [expected] = model.run({"x": x}), onnx_models.expected(network, {"x": x})
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=3e-4)
    assert not actual[0, :, :2, 9:].any()


@pytest.mark.parametrize("size", [1e9, 1e18, 3e38])
def test_a_huge_channel_without_weights_hides_no_outlier(size):
    image, weights = normal(1, 32, 20, 20), normal(32, 32, 3, 3)
    image[..., 9, 10] *= 5e3
    image[:, 3], weights[:, 3] = size, 0
    model = layer(image.shape, weights, (1, 1))
    assert is_winograd(model)
    assert_as_right_as_the_direct_sum(model, image, weights)


@pytest.mark.slow
def test_a_tile_stays_small_after_derived_sizes():
    """Indices that keep a bounds check must not make a block compute or prefetch the whole image."""
    weights, x = normal(16, 16, 3, 3), relay.var("x", shape=(1, 16, te.size_var("h"), te.size_var("w")))
    larger = relay.nn.upsampling(relay.nn.max_pool2d(x, (1, 1), (4, 4)), 2, 2)
    padded = relay.nn.pad(larger, [(0, 0), (0, 0), (1, 1), (1, 1)], pad_mode="reflect")
    model = relay.build(relay.Function([x], relay.nn.conv2d(padded, relay.const(weights))), "llvm")
    kernel = next(each for each in model._program.blueprint.kernels if "winograd" in each.name)
    for each in (kernel, kernel.generalized()[0]):
        lowered = lower_function(each.function()[0], each.definition.machine)
        *_, blocks = (loop for loop in statements(lowered.body) if getattr(loop, "kind", None) is LoopKind.PARALLEL)
        inner = [loop for loop in statements(blocks.body) if isinstance(loop, For)]
        assert all(loop.limit or not loop.extent.free for loop in inner)
    image = normal(1, 16, 30, 21)
    expected = np.pad(image[..., ::4, ::4].repeat(2, 2).repeat(2, 3), [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    np.testing.assert_allclose(model.run({"x": image})[0], direct(expected, weights, 0), atol=1e-4)
