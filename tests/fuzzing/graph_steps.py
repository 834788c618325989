"""Grows a random graph, and works out each of its values in NumPy, in float64, for each set of inputs."""

from typing import Any, NamedTuple

import numpy as np
from fuzzing.variations import INT64_MAX
from numpy.lib.stride_tricks import sliding_window_view

from tenloom import relay, te
from tenloom.api.hard_inputs import HARDENINGS

CHANNELS = (1, 3, 4, 8, 9, 16, 17, 24, 32, 40)
MOST_ELEMENTS = 60_000


class Value(NamedTuple):
    expr: Any
    samples: list

    @property
    def shape(self):
        """Sizes, with None for each that is symbolic."""
        return [getattr(size, "value", None) for size in self.expr.checked_type.shape]

    @property
    def rank(self):
        return self.samples[0].ndim

    def least(self, axis):
        return min(sample.shape[axis] for sample in self.samples)


def windows(image, size, stride, padding, dilation=1, fill=0.0):
    """Returns (batch, channel, row, column, tap's row, tap's column)."""
    padded = np.pad(image, [(0, 0), (0, 0), padding[::2], padding[1::2]], constant_values=fill)
    reach = [(each - 1) * dilation + 1 for each in size]
    return sliding_window_view(padded, reach, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]


def convolve(image, weight, stride=1, padding=(0, 0, 0, 0), dilation=1, groups=1):
    taps = np.split(windows(image, weight.shape[2:], stride, padding, dilation), groups, 1)
    pairs = zip(taps, np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("ncyxrs,fcrs->nfyx", *pair, optimize=True) for pair in pairs], 1)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


class Grower:
    """Each step takes a value and returns a new one, or None if it does not apply."""

    def __init__(self, choices):
        self.choices, self.random = choices, np.random.default_rng(choices.getrandbits(32))
        self.params, self.inputs = [], [{}, {}]
        shape = [choices.choice((1, 1, 2, 3)), choices.choice(CHANNELS), choices.randint(3, 19), choices.randint(3, 19)]
        if choices.random() < 0.25:
            shape = [shape[0], shape[2], choices.choice(CHANNELS)]
        symbolic = choices.choice([(), (), (), (0,), (0, -2), (-2,), (0, -2, -1)])
        other = list(shape)
        for axis in symbolic:
            other[axis] = choices.randint(1, 4) if axis == 0 else choices.randint(3, 19)
        declared = list(shape)
        for axis in symbolic:
            declared[axis] = te.size_var("nhw"[axis])
        harden = HARDENINGS[choices.choice(("regions of zeros", "nonnegative data", "masks"))]
        self.values = [self.input(declared, [self.normal(*shape), harden(self.normal(*other), self.random)])]

    def normal(self, *shape):
        return np.asarray(self.random.standard_normal(shape), "float32")

    def input(self, shape, arrays):
        var = relay.var(f"input{len(self.params)}", shape=shape, dtype=arrays[0].dtype.name)
        self.params.append(var)
        for inputs, array in zip(self.inputs, arrays, strict=True):
            inputs[var.name_hint] = array
        return Value(var, [array.astype("float64") if array.dtype == "float32" else array for array in arrays])

    def weight(self, array):
        """Usually a constant, and sometimes an input."""
        array = np.asarray(array, "float32")
        if self.choices.random() < 0.12:
            return self.input(array.shape, [array, array])
        return Value(relay.const(array), [array.astype("float64")] * 2)

    def apply(self, operator, function, *operands):
        samples = [np.asarray(function(*each)) for each in zip(*(value.samples for value in operands), strict=True)]
        if any(sample.size > MOST_ELEMENTS or np.abs(sample).max(initial=0) > 200 for sample in samples):
            return None
        return Value(operator(*(value.expr for value in operands)), samples)

    def like(self, x):
        return self.choices.choice([each for each in self.values if each.expr.checked_type == x.expr.checked_type])

    def axis(self, x, *, fixed=False):
        axes = [axis for axis, size in enumerate(x.shape) if size is not None or not fixed]
        return self.choices.choice(axes) if axes else None

    def grow(self):
        steps = [name for name, weight in STEPS.items() for _ in range(weight)]
        for _ in range(50):
            x = self.values[-1] if self.choices.random() < 0.75 else self.choices.choice(self.values)
            if (made := getattr(self, self.choices.choice(steps))(x)) is not None:
                self.values.append(made)
                return

    def _window(self, x, sizes):
        size = self.choices.choice(sizes)
        stride, dilation = self.choices.choice((1, 1, 1, 2)), self.choices.choice((1, 1, 1, 1, 2))
        padding = [each // 2 for each in size] * 2
        if self.choices.random() < 0.4:
            padding = [self.choices.randint(0, each) for each in padding]
        room = [x.least(2 + at) + padding[at] + padding[2 + at] - (size[at] - 1) * dilation for at in (0, 1)]
        return (size, stride, padding, dilation) if min(room) > 0 else None

    def convolution(self, x):
        if x.rank != 4 or x.shape[1] is None or x.shape[1] > 100:
            return None
        if not (window := self._window(x, [(1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (1, 3), (2, 2)])):
            return None
        size, stride, padding, dilation = window
        channels = x.shape[1]
        groups = self.choices.choice([1, 1, 1, channels, *(each for each in (2, 4) if channels % each == 0)])
        filters = (
            self.choices.choice(CHANNELS + (channels,) * 5) if groups == 1 else groups * self.choices.randint(1, 2)
        )
        shape, layout = (filters, channels // groups, *size), self.choices.choice(["NCHW"] * 5 + ["NHWC"])

        def layer(a, w):
            settings = (stride, stride), padding, (dilation, dilation), groups
            if layout == "NCHW":
                return relay.nn.conv2d(a, w, *settings)
            turned = relay.transpose(a, (0, 2, 3, 1)), relay.transpose(w, (2, 3, 1, 0))
            result = relay.nn.conv2d(*turned, *settings, data_layout=layout, kernel_layout="HWIO")
            return relay.transpose(result, (0, 3, 1, 2))

        return self.apply(
            layer,
            lambda a, w: convolve(a, w, stride, padding, dilation, groups),
            x,
            self.weight(self.normal(*shape) / np.sqrt(np.prod(shape[1:]))),
        )

    def transposed_convolution(self, x):
        if x.rank != 4 or x.shape[1] is None or x.shape[1] > 100:
            return None
        size, filters = self.choices.randint(2, 4), self.choices.choice(CHANNELS)
        padding = self.choices.randrange(size // 2)

        def expected(a, w):
            spread = np.zeros((*a.shape[:2], *(2 * each - 1 for each in a.shape[2:])))
            spread[..., ::2, ::2] = a
            return convolve(spread, w.swapaxes(0, 1)[..., ::-1, ::-1], padding=[size - 1 - padding] * 4)

        weight = self.weight(self.normal(x.shape[1], filters, size, size) / np.sqrt(x.shape[1] * size))
        return self.apply(lambda a, w: relay.nn.conv2d_transpose(a, w, (2, 2), (padding, padding)), expected, x, weight)

    def pool(self, x):
        if x.rank != 4 or not (window := self._window(x, [(2, 2), (3, 3), (3, 1)])):
            return None
        size, stride, padding, _ = window
        settings = {"pool_size": size, "strides": (stride, stride), "padding": padding}
        return self.choices.choice(
            [
                lambda: self.apply(
                    lambda a: relay.nn.max_pool2d(a, **settings),
                    lambda a: windows(a, size, stride, padding, fill=-np.inf).max((4, 5)),
                    x,
                ),
                lambda: self.apply(
                    lambda a: relay.nn.avg_pool2d(a, **settings),
                    lambda a: np.nanmean(windows(a, size, stride, padding, fill=np.nan), (4, 5)),
                    x,
                ),
                lambda: self.apply(relay.nn.global_avg_pool2d, lambda a: a.mean((2, 3), keepdims=True), x),
            ]
        )()

    def batch_norm(self, x):
        axis = 1 if x.rank == 4 else x.rank - 1
        if x.rank < 2 or x.shape[axis] is None:
            return None
        statistics = [self.weight(self.random.uniform(low, 1.5, x.shape[axis])) for low in (-1.5, -1.5, -1.5, 0.5)]

        def expected(a, *vectors):
            gain, bias, mean, variance = (each.reshape(-1, *[1] * (a.ndim - 1 - axis)) for each in vectors)
            return (a - mean) / np.sqrt(variance + 1e-5) * gain + bias

        return self.apply(lambda *args: relay.nn.batch_norm(*args, axis=axis)[0], expected, x, *statistics)

    def activation(self, x):
        pairs = [
            (relay.nn.relu, lambda a: np.maximum(a, 0)),
            (relay.nn.relu, lambda a: np.maximum(a, 0)),
            (relay.tanh, np.tanh),
            (relay.sigmoid, lambda a: 1 / (1 + np.exp(-a))),
            (relay.negative, np.negative),
            (lambda a: relay.clip(a, -0.5, 1.0), lambda a: np.clip(a, -0.5, 1)),
            (lambda a: a * relay.sigmoid(a), lambda a: a / (1 + np.exp(-a))),
            (lambda a: relay.power(a, relay.const(2.0)), np.square),
            (lambda a: a.astype("float64").astype("float32"), lambda a: a),
        ]
        return self.apply(*self.choices.choice(pairs), x)

    def _combined(self, x, y):
        pairs = [(relay.add, np.add)] * 2 + [(relay.multiply, np.multiply)] * 2
        pair = self.choices.choice([*pairs, (relay.subtract, np.subtract), (relay.maximum, np.maximum)])
        return self.apply(*pair, *self.choices.sample([x, y], 2))

    def residual(self, x):
        return self._combined(x, self.like(x))

    def with_weights(self, x):
        shape = [size if size is not None and self.choices.random() < 0.4 else 1 for size in x.shape]
        return self._combined(x, self.weight(self.normal(*shape[self.choices.randint(0, x.rank) :])))

    def reduction(self, x):
        if not x.rank:
            return None
        axes = tuple(sorted(self.choices.sample(range(x.rank), self.choices.randint(1, min(2, x.rank)))))
        name, keeps = self.choices.choice(["sum", "mean", "max", "min"]), self.choices.random() < 0.7
        reduced = self.apply(
            lambda a: getattr(relay, name)(a, axes, keeps), lambda a: getattr(np, name)(a, axes, keepdims=keeps), x
        )
        return self._combined(x, reduced) if reduced and keeps and self.choices.random() < 0.7 else reduced

    def normalisation(self, x):
        if (axis := self.axis(x)) is None:
            return None
        if self.choices.random() < 0.5:
            return self.apply(lambda a: relay.nn.softmax(a, axis), lambda a: softmax(a, axis), x)
        return self.apply(
            lambda a: relay.nn.layer_norm(a, None, None, axis, 0.1),
            lambda a: (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + 0.1),
            x,
        )

    def product(self, x):
        if x.rank < 2:
            return None
        if x.shape[-1] is None or self.choices.random() < 0.3:
            scores = self.apply(
                lambda a, b: relay.matmul(a, b, False, True) * relay.const(0.125),
                lambda a, b: a @ b.swapaxes(-1, -2) * 0.125,
                x,
                self.like(x),
            )
            weights = scores and self.apply(relay.nn.softmax, lambda a: softmax(a, -1), scores)
            return (
                self.apply(relay.matmul, np.matmul, weights, x) if weights and self.choices.random() < 0.6 else scores
            )
        weight = self.weight(self.normal(x.shape[-1], self.choices.choice(CHANNELS)) / np.sqrt(x.shape[-1]))
        return self.apply(relay.matmul, np.matmul, x, weight)

    def transposition(self, x):
        order = self.choices.sample(range(x.rank), x.rank)
        if x.rank == 4 and self.choices.random() < 0.5:
            order = self.choices.choice([(0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3)])
        return self.apply(lambda a: relay.transpose(a, order), lambda a: a.transpose(order), x) if x.rank > 1 else None

    def reshaping(self, x):
        if (axis := self.axis(x)) is None:
            return None
        if x.rank >= 4 or (axis < x.rank - 1 and self.choices.random() < 0.4):
            axis = min(axis, x.rank - 2)
            codes, count, parts = [-3], 2, [-1]
        else:
            factor = self.choices.choice([each for each in (1, 2, 3, 4, 8) if (x.shape[axis] or 1) % each == 0])
            parts = self.choices.choice([[factor, -1], [-1, factor]])
            codes, count = [-4, *parts], 1
        return self.apply(
            lambda a: relay.reshape(a, [*[0] * axis, *codes, -2]),
            lambda a: a.reshape(*a.shape[:axis], *parts, *a.shape[axis + count :]),
            x,
        )

    def concatenation(self, x):
        if (axis := 1 if x.rank == 4 and self.choices.random() < 0.7 else self.axis(x)) is None:
            return None

        def rest(value):
            return value.rank == x.rank and relay.TensorType(np.delete(value.expr.checked_type.shape, axis).tolist())

        fitting = [each for each in self.values if rest(each) == rest(x)]
        parts = [x, *self.choices.choices(fitting, k=self.choices.randint(1, 2))]
        return self.apply(lambda *a: relay.concatenate(a, axis), lambda *a: np.concatenate(a, axis), *parts)

    def cut(self, x):
        if (axis := self.axis(x, fixed=True)) is None or x.shape[axis] < 2:
            return None
        size, kind = x.shape[axis], self.choices.choice(["slice", "split", "take", "reverse"])
        if kind == "slice":
            begin, step = self.choices.randrange(size // 2), self.choices.randint(1, 2)
            return self.apply(
                lambda a: relay.strided_slice(a, [begin], [size], [step], axes=[axis]),
                lambda a: a.take(range(begin, size, step), axis),
                x,
            )
        if kind == "split":
            whole = relay.split(x.expr, [size // 2], axis)
            halves = [Value(whole[at], [np.split(each, [size // 2], axis)[at] for each in x.samples]) for at in (0, 1)]
            self.values.append(halves[0])
            return halves[1]
        if kind == "take":
            indices = self.input([5], [self.random.integers(0, size, 5) for _ in range(2)])
            return self.apply(
                lambda a, at: relay.take(a, at, axis, mode="raise"), lambda a, at: a.take(at, axis), x, indices
            )
        return self.apply(lambda a: relay.reverse(a, axis), lambda a: np.flip(a, axis), x)

    def symbolic_slice(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if size is None]
        begin, end, step = self.choices.choice([(0, INT64_MAX, 1), (1, INT64_MAX, 1), (0, -1, 2), (-2, INT64_MAX, 1)])
        if not axes or x.least(axis := self.choices.choice(axes)) < 2:
            return None
        return self.apply(
            lambda a: relay.strided_slice(a, [begin], [end], [step], axes=[axis]),
            lambda a: a.take(range(a.shape[axis])[begin:end:step], axis),
            x,
        )

    def cumulative_sum(self, x):
        if (axis := self.axis(x)) is None:
            return None
        return self.apply(lambda a: relay.cumsum(a, axis), lambda a: a.cumsum(axis), x)

    def padding(self, x):
        widths = [
            (self.choices.randint(0, 1), self.choices.randint(0, 2)) if at > 1 else (0, 0) for at in range(x.rank)
        ]
        fill = self.choices.choice([0.0, 0.0, -1.5])
        if x.rank < 3:
            return None
        return self.apply(lambda a: relay.nn.pad(a, widths, fill), lambda a: np.pad(a, widths, constant_values=fill), x)

    def upsampling(self, x):
        if x.rank != 4 or None in x.shape[2:]:
            return None
        return self.apply(lambda a: relay.nn.upsampling(a, 2, 2), lambda a: a.repeat(2, 2).repeat(2, 3), x)

    def branch(self, x):
        flag = self.input([], self.choices.sample([np.array(True), np.array(False)], 2))
        other = self.choices.choice([self.like, self.activation, self.with_weights])(x) or x
        return self.apply(relay.If, lambda holds, a, b: a if holds else b, flag, *self.choices.sample([x, other], 2))


STEPS = {
    "convolution": 9, "pool": 2, "batch_norm": 3, "activation": 5, "residual": 5, "with_weights": 4, "reduction": 2,
    "normalisation": 1, "product": 3, "transposition": 2, "reshaping": 3, "concatenation": 2, "cut": 2, "padding": 1,
    "upsampling": 1, "branch": 1, "transposed_convolution": 1, "symbolic_slice": 5, "cumulative_sum": 1,
}  # fmt: skip
