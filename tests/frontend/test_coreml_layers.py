"""Each CoreML layer against NumPy, written from Apple's specification."""

import math

import numpy as np
import pytest
from support.coreml import assert_close, builder, coremltools, run

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 6, 7, 10), "float32")
POSITIVE = np.abs(X) + 0.5
SLOPES, GAINS = RANDOM.uniform(0.5, 2, (2, 6)).astype("float32")


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def by_channel(vector):
    return vector[:, None, None]


def one_layer(method, x=X, **settings):
    net = builder({"x": x.shape[1:]})
    getattr(net, f"add_{method}")(name="layer", input_name="x", output_name="y", **settings)
    return run(net, x=x)[0]


def windows(x, size, stride, edges, fill=0, gap=(1, 1)):
    """[n, c, h, w, row, column]."""
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), *edges], constant_values=fill)
    reach = [(taps - 1) * step + 1 for taps, step in zip(size, gap, strict=True)]
    return np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))[
        :, :, :: stride[0], :: stride[1], :: gap[0], :: gap[1]
    ]


VALID = {"padding_top": 1, "padding_bottom": 0, "padding_left": 2, "padding_right": 1}
TOP_LEFT = {"same_padding_asymmetry_mode": "TOP_LEFT_HEAVY"}


def convolution(weight, stride, mode, groups, bias, inputs, outputs, **settings):
    sizes = {"height": weight.shape[0], "width": weight.shape[1], "stride_height": stride[0], "stride_width": stride[1]}
    channels = {"kernel_channels": inputs, "output_channels": outputs, "groups": groups}
    return one_layer("convolution", W=weight, b=bias, has_bias=True, border_mode=mode, **sizes, **channels, **settings)


@pytest.mark.parametrize(
    ("size", "stride", "groups", "mode", "settings", "edges"),
    [
        ((3, 2), (1, 2), 1, "valid", VALID, [(1, 0), (2, 1)]),
        ((2, 3), (2, 2), 2, "same", {}, [(0, 1), (0, 1)]),
        ((4, 1), (1, 3), 6, "same", TOP_LEFT, [(2, 1), (0, 0)]),
        ((3, 2), (1, 1), 1, "same", {"dilation_factors": [2, 3]}, [(2, 2), (1, 2)]),
    ],
)
def test_convolution(size, stride, groups, mode, settings, edges):
    weight, bias = normal(*size, 6 // groups, 12), normal(12)
    seen = windows(X, size, stride, edges, gap=settings.get("dilation_factors", (1, 1)))
    parts = zip(np.split(seen, groups, 1), np.split(weight, groups, 3), strict=True)
    expected = np.concatenate([np.einsum("nchwrs,rsco->nohw", *part) for part in parts], 1) + by_channel(bias)
    assert_close(convolution(weight, stride, mode, groups, bias, 6 // groups, 12, **settings), expected)


@pytest.mark.parametrize(
    ("groups", "mode", "settings", "start", "shape"),
    [
        (1, "valid", VALID, (1, 2), (14, 28)),
        (2, "same", {}, (0, 0), (14, 30)),
        (1, "same", TOP_LEFT, (1, 1), (14, 30)),
        (3, "valid", {"output_shape": (16, 29)}, (0, 0), (16, 29)),
    ],
)
def test_deconvolution(groups, mode, settings, start, shape):
    weight, bias, whole = normal(3, 4, 6, 6 // groups), normal(6), np.zeros((2, 6, 16, 32))
    for row, column, channel in np.ndindex(3, 4, 6):
        first = channel // (6 // groups) * (6 // groups)
        target = whole[:, first : first + 6 // groups, row : row + 14 : 2, column : column + 28 : 3]
        target += X[:, channel, None] * by_channel(weight[row, column, channel])
    expected = whole[:, :, start[0] :, start[1] :][:, :, : shape[0], : shape[1]] + by_channel(bias)
    assert_close(convolution(weight, (2, 3), mode, groups, bias, 6, 6, is_deconv=True, **settings), expected)


POOLS = {"MAX": np.nanmax, "AVERAGE": np.nanmean, "L2": lambda x, axes: np.sqrt(np.nansum(x * x, axes))}
WINDOW = {"height": 2, "width": 3, "stride_height": 2, "stride_width": 2}


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize(
    ("padding", "settings", "edges"),
    [
        ("VALID", VALID, [(1, 0), (2, 1)]),
        ("SAME", TOP_LEFT, [(1, 0), (1, 0)]),
        # The last row of windows would begin in the padding, so there is none.
        ("INCLUDE_LAST_PIXEL", {"padding_top": 1, "padding_bottom": 1}, [(1, 0), (0, 1)]),
    ],
)
def test_pooling(kind, padding, settings, edges):
    expected = POOLS[kind](windows(X, (2, 3), (2, 2), edges, np.nan), (4, 5))
    assert_close(one_layer("pooling", layer_type=kind, padding_type=padding, **WINDOW, **settings), expected)


def test_an_average_that_counts_the_padding():
    actual = one_layer("pooling", layer_type="AVERAGE", padding_type="SAME", exclude_pad_area=False, **WINDOW)
    assert_close(actual, windows(X, (2, 3), (2, 2), [(0, 1), (0, 1)]).mean((4, 5)))


@pytest.mark.parametrize("kind", POOLS)
def test_global_pooling(kind):
    actual = one_layer("pooling", layer_type=kind, padding_type="VALID", is_global=True, **WINDOW)
    assert_close(actual, POOLS[kind](X, (2, 3))[..., None, None])


ACTIVATIONS = {
    "LINEAR": ([1.5, -2], 1.5 * X - 2),
    "RELU": (None, np.maximum(X, 0)),
    "LEAKYRELU": ([0.3], np.where(X >= 0, X, 0.3 * X)),
    "THRESHOLDEDRELU": (float(X.flat[0]), np.where(X.flat[0] <= X, X, 0)),
    "PRELU": (SLOPES, np.where(X >= 0, X, by_channel(SLOPES) * X)),
    "TANH": (None, np.tanh(X)),
    "SCALED_TANH": ([2, 0.5], 2 * np.tanh(0.5 * X)),
    "SIGMOID": (None, 1 / (1 + np.exp(-X))),
    "SIGMOID_HARD": ([0.7, 0.2], np.clip(0.7 * X + 0.2, 0, 1)),
    "ELU": (1.5, np.where(X >= 0, X, 1.5 * np.expm1(X))),
    "SOFTSIGN": (None, X / (1 + np.abs(X))),
    "SOFTPLUS": (None, np.logaddexp(0, X)),
    "PARAMETRICSOFTPLUS": ([SLOPES, 50 * GAINS], by_channel(SLOPES) * np.logaddexp(0, 50 * by_channel(GAINS) * X)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    params, expected = ACTIVATIONS[name]
    assert_close(one_layer("activation", non_linearity=name, params=params), expected)


UNARY = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: (x + 0.25) ** -0.5,
    "inverse": lambda x: 1 / (x + 0.25),
    "power": lambda x: x**2.5,
    "exp": np.exp,
    "log": np.log,
    "abs": np.abs,
    "threshold": lambda x: np.maximum(x, 2.5),
}


@pytest.mark.parametrize("mode", UNARY)
def test_unary(mode):
    x = X if mode == "abs" else POSITIVE
    assert_close(
        one_layer("unary", x, mode=mode, alpha=2.5, scale=1.5, shift=0.5, epsilon=0.25), UNARY[mode](1.5 * x + 0.5)
    )


@pytest.mark.parametrize(
    ("mode", "axis", "expected"),
    [
        ("sum", "CHW", X.sum((1, 2, 3), keepdims=True)),
        ("avg", "HW", X.mean((2, 3), keepdims=True)),
        ("prod", "C", X.prod(1, keepdims=True)),
        ("logsum", "H", np.log(X + 10).sum(2, keepdims=True)),
        ("sumsquare", "W", (X * X).sum(3, keepdims=True)),
        ("L1", "C", np.abs(X).sum(1, keepdims=True)),
        ("L2", "HW", np.sqrt((X * X).sum((2, 3), keepdims=True))),
        ("max", "H", X.max(2, keepdims=True)),
        ("min", "CHW", X.min((1, 2, 3), keepdims=True)),
        ("argmax", "C", X.argmax(1, keepdims=True)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reduce(mode, axis, expected):
    assert_close(one_layer("reduce", mode=mode, axis=axis, epsilon=10), expected)


@pytest.mark.parametrize(("computed", "axes"), [(False, None), (True, (2, 3))])
def test_batch_norm(computed, axes):
    beta, mean = normal(2, 6)
    settings = {"compute_mean_var": computed, "instance_normalization": computed, "epsilon": 0.1}
    actual = one_layer("batchnorm", channels=6, gamma=GAINS, beta=beta, mean=mean, variance=SLOPES, **settings)
    centre, spread = by_channel(mean), by_channel(SLOPES)
    if computed:
        centre, spread = X.mean(axes, keepdims=True), X.var(axes, keepdims=True)
    assert_close(actual, by_channel(GAINS) * (X - centre) / np.sqrt(spread + 0.1) + by_channel(beta))


def test_softmax_and_norms_work_along_the_channels():
    assert_close(one_layer("softmax"), np.exp(X) / np.exp(X).sum(1, keepdims=True))
    assert_close(one_layer("l2_normalize", epsilon=3), X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True) + 3))
    near = np.stack([(X[:, max(channel - 1, 0) : channel + 2] ** 2).sum(1) for channel in range(6)], 1)
    assert_close(one_layer("lrn", alpha=0.6, beta=0.75, local_size=3, k=2), X / (2 + 0.6 / 3 * near) ** 0.75)


@pytest.mark.parametrize(("scales", "biases"), [([1], [6, 7, 10]), ([6], [1, 7, 10])])
def test_scale(scales, biases):
    scale, bias = normal(*scales), normal(*biases)
    actual = one_layer("scale", W=scale, b=bias, has_bias=True, shape_scale=scales, shape_bias=biases)
    assert_close(actual, X * by_channel(scale) + bias)


def test_inner_product_takes_a_whole_image():
    weight, bias = normal(5, 420) / 8, normal(5)
    actual = one_layer("inner_product", W=weight, b=bias, input_channels=420, output_channels=5, has_bias=True)
    assert_close(actual, X.reshape(2, -1) @ weight.T + bias)


ELEMENTWISE = {"ADD": np.sum, "MULTIPLY": np.prod, "AVE": np.mean, "MAX": np.max, "MIN": np.min}


@pytest.mark.parametrize("mode", ELEMENTWISE)
def test_elementwise_layers_broadcast_and_use_alpha_only_alone(mode):
    inputs = {"a": X, "b": normal(2, 6, 1, 1), "c": normal(2, 1, 7, 10)}
    net = builder({name: array.shape[1:] for name, array in inputs.items()}, ["all", "alone"])
    net.add_elementwise("all", list(inputs), "all", mode, alpha=3)
    net.add_elementwise("alone", ["a"], "alone", mode, alpha=3)
    together, alone = run(net, **inputs)
    assert_close(together, ELEMENTWISE[mode](np.broadcast_arrays(*inputs.values()), axis=0))
    assert_close(alone, {"ADD": X + 3, "MULTIPLY": X * 3}.get(mode, X))


def test_split_and_concat():
    net = builder({"x": X.shape[1:]}, ["channels", "sequence"])
    net.add_split("split", "x", ["a", "b", "c"])
    net.add_elementwise("channels", ["c", "x", "a"], "channels", "CONCAT")
    net.add_elementwise("sequence", ["c", "b"], "sequence", "SEQUENCE_CONCAT")
    channels, sequence = run(net, x=X)
    assert_close(channels, np.concatenate([X[:, 4:], X, X[:, :2]], 1))
    assert_close(sequence, np.stack([X[:, 4:], X[:, 2:4]]))


LAST = X.transpose(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("flatten", {"mode": 0}, X.reshape(2, -1)),
        ("flatten", {"mode": 1}, LAST.reshape(2, -1)),
        ("reshape", {"mode": 0, "target_shape": (1, 4, 15, 7)}, X.reshape(2, 4, 15, 7)),
        ("reshape", {"mode": 1, "target_shape": (4, 15, 7)}, LAST.reshape(2, 15, 7, 4).transpose(0, 3, 1, 2)),
        ("reshape", {"mode": 0, "target_shape": (3, 4, 5, 7)}, X.reshape(2, 3, 4, 5, 7).swapaxes(0, 1)),
        ("permute", {"dim": (0, 3, 1, 2)}, X.transpose(0, 3, 1, 2)),
        ("permute", {"dim": (3, 1, 2, 0)}, X[None].transpose(4, 1, 2, 3, 0)),
        ("upsample", {"scaling_factor_h": 3, "scaling_factor_w": 2}, X.repeat(3, 2).repeat(2, 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layers_that_move_elements(method, settings, expected):
    assert_close(one_layer(method, **settings), expected)


@pytest.mark.parametrize(
    ("kind", "mode"), [("constant", "constant"), ("reflection", "reflect"), ("replication", "edge")]
)
def test_padding(kind, mode):
    fill = {"constant_values": 1.5} if kind == "constant" else {}
    actual = one_layer("padding", left=1, right=2, top=3, bottom=0, value=1.5, padding_type=kind)
    assert_close(actual, np.pad(X, [(0, 0), (0, 0), (3, 0), (1, 2)], mode, **fill))


GRIDS = {
    "DEFAULT": lambda i, old, new: i * (old - old / new) / (new - 1),
    "ALIGN_CORNERS_TRUE": lambda i, old, new: i * (old - 1) / (new - 1),
    "ALIGN_CORNERS_FALSE": lambda i, old, new: (i + 0.5) * old / new - 0.5,
}


@pytest.mark.parametrize(
    ("grid", "factors"), [("DEFAULT", (2, 3)), ("ALIGN_CORNERS_TRUE", (3, 2)), ("ALIGN_CORNERS_FALSE", (1.5, 2.25))]
)
def test_bilinear_upsampling(grid, factors):
    expected = X
    for axis, factor in zip((2, 3), factors, strict=True):
        old, new = X.shape[axis], math.floor(X.shape[axis] * factor)
        points = GRIDS[grid](np.arange(new), old, new)
        matrix = np.stack([np.interp(points, np.arange(old), unit) for unit in np.eye(old)])
        expected = np.moveaxis(np.moveaxis(expected, axis, -1) @ matrix, -1, axis)
    settings = {"scaling_factor_h": factors[0], "scaling_factor_w": factors[1], "linear_upsample_mode": grid}
    assert_close(one_layer("upsample", mode="BILINEAR", **settings), expected)


LINEAR, TABLE = "_linear_quantization", "_lookup_table_quantization_linear"


@pytest.mark.parametrize(("bits", "mode"), [(16, LINEAR), (8, LINEAR), (3, LINEAR), (5, TABLE)])
def test_compressed_weights_are_those_that_coremltools_restores(bits, mode):
    tools = coremltools().models.neural_network.quantization_utils
    net = builder({"x": X.shape[1:]})
    net.add_convolution(
        "c", 6, 5, 3, 3, 1, 1, "same", 1, normal(3, 3, 6, 5), normal(5), True, input_name="x", output_name="a"
    )
    net.add_convolution("d", 5, 4, 2, 2, 1, 1, "valid", 1, normal(2, 2, 5, 4) / 8, None, False, True, None, "a", "y")
    exact = run(net, x=X)[0]
    selector = tools.QuantizedLayerSelector()
    tools._quantize_spec_weights(net.spec, bits, mode, selector=selector)
    assert not net.spec.neuralNetwork.layers[0].convolution.weights.floatValue
    actual = run(net, x=X)[0]
    if bits == 16:
        np.testing.assert_allclose(actual, exact, atol=0.02)
    else:
        tools._dequantize_nn_spec(net.spec.neuralNetwork)
        assert net.spec.neuralNetwork.layers[0].convolution.weights.floatValue
        assert_close(actual, run(net, x=X)[0])
