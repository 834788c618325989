"""A generator for each kind of TFLite operator, with random shapes, options and scales."""

import functools
import random

import numpy as np
from fuzzing.variations import random_target
from support.tflite_models import Builder, Reference, random_array

import tenloom

ALL, NARROW = ("int8", "uint8", "int16", "float32"), ("int8", "uint8", "float32")
SIGNED, FLOAT = ("int8", "int16", "float32"), ("float32",)

# By name: the dtypes that it is for, and a function that adds it to a `Layer` and returns its results.
LAYERS = {}


class Layer(Builder):
    def __init__(self, dtype, seed):
        super().__init__(seed)
        self.kind, self.finer = dtype, 256 if dtype == "int16" else 1

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def count(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, *most):
        return [self.count(1, each) for each in most]

    def encoding(self, span):
        """Return a scale at which the dtype covers about a span, and a zero point."""
        zero = 0 if self.kind == "int16" else self.count(-60, 60) + 128 * (self.kind == "uint8")
        return span * self.rng.uniform(0.6, 1.4) / 256 / self.finer, zero

    def data(self, shape=None, span=10):
        return self.input(shape or (2, 7, 5, 37), self.kind, *self.encoding(span))

    def image(self, channels=None):
        return self.data((self.count(1, 2), self.count(5, 12), self.count(5, 12), channels or self.count(1, 19)))

    def out(self, span=10):
        """Declare a result. LiteRT works out its shape."""
        return self.tensor((), self.kind, *self.encoding(span))

    def same(self, x):
        return self.like(x, ())

    def activation(self):
        return self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")

    def window(self):
        return {"kernel": self.sizes(3, 3), "stride": self.sizes(3, 3), "padding": self.pick("SAME", "VALID")}


def build(name, dtype, seed):
    """Return the bytes of a model of one layer."""
    model = Layer(dtype, seed)
    results = LAYERS[name][1](model)
    return model.finish(*results if isinstance(results, list) else [results])


def assert_matches(content, exactly=True, target=None, runs=1, tolerance=1e-5, model=None):
    """Compare consecutive runs. A model that keeps state gets at least four."""
    reference, model = Reference(content), model or tenloom.compile(content, target=target)
    for seed in range(max(runs, 4 * bool(model.states))):
        inputs = reference.random_inputs(seed)
        for actual, expected in zip(model.run(inputs), reference.run(inputs), strict=True):
            if exactly or expected.dtype.kind != "f":
                np.testing.assert_array_equal(actual, expected, strict=True)
            else:
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=tolerance, strict=True)
    return model


def layer(dtypes, *kinds):
    """Register a generator under its name, or under each of some kinds of operator, which it is then given."""

    def register(function):
        for kind in kinds:
            LAYERS[kind.lower()] = dtypes, functools.partial(function, kind=kind)
        if not kinds:
            LAYERS[function.__name__] = dtypes, function
        return function

    return register


@layer(ALL)
def conv(m):
    options = {"activation": m.activation(), "dilation": m.sizes(2, 2), "per_channel": m.pick(True, True, False)}
    return m.conv(m.image(), m.count(1, 35), **m.window(), **options)


@layer(NARROW)
def grouped_conv(m):
    return m.conv(m.image(6), 9, groups=3, **m.window())


@layer(ALL)
def depthwise(m):
    return m.depthwise(m.image(), m.pick(1, 1, 2, 8), activation=m.activation(), dilation=m.sizes(2, 2), **m.window())


@layer(ALL)
def transpose_conv(m):
    x, window, channels = m.image(), m.window(), m.count(1, 9)
    batch, *sizes, inputs = m.shape(x)
    taps = window["kernel"] if window["padding"] == "VALID" else (1, 1)
    sizes = [(n - 1) * s + k + m.count(0, s - 1) for n, s, k in zip(sizes, window["stride"], taps, strict=True)]
    weight, bias, scale = m.weights(x, (channels, *window["kernel"], inputs), 0)
    operands = [m.constant([batch, *sizes, channels]), weight, x, bias][: m.pick(3, 4)]
    fields = {"stride_h": window["stride"][0], "stride_w": window["stride"][1], "padding": window["padding"]}
    return m.op(
        "TRANSPOSE_CONV", operands, m.result(x, (), scale), "TransposeConv", activation=m.activation(), **fields
    )


@layer(ALL)
def dense(m):
    return m.dense(m.data((m.count(1, 9), 3, m.count(1, 30))), m.count(1, 70), m.activation(), m.pick(True, False))


@layer(SIGNED)
def dense_of_the_last_axis(m):
    x = m.data((2, 3, 17))
    weight, _, scale = m.weights(x, (11, 17), 0)
    return m.op("FULLY_CONNECTED", [x, weight, -1], m.result(x, (), scale), "FullyConnected", keep_num_dims=True)


@layer(SIGNED)
def batch_matmul(m):
    (rows, inner, columns), flips = m.sizes(9, 20, 20), (m.pick(False, True), m.pick(False, True))
    a = m.data((2, 3, inner, rows) if flips[0] else (2, 3, rows, inner))
    shape = (*m.pick((), (3,), (2, 1)), *((columns, inner) if flips[1] else (inner, columns)))
    b = m.pick(m.data, lambda shape: m.constant(random_array(m.rng, shape, m.kind), None, *m.encoding(10)))(shape)
    return m.op("BATCH_MATMUL", [a, b], m.out(200), "BatchMatMul", adj_x=flips[0], adj_y=flips[1])


@layer(FLOAT, "HYBRID_CONV_2D", "HYBRID_DEPTHWISE_CONV_2D", "HYBRID_FULLY_CONNECTED")
def hybrid(m, kind):
    x, kind = m.image(8), kind.removeprefix("HYBRID_")
    shape, axis = {"CONV_2D": ((5, 3, 3, 8), 0), "DEPTHWISE_CONV_2D": ((1, 3, 3, 8), 3)}.get(kind, ((5, 8), 0))
    scales = m.rng.uniform(0.002, 0.004, shape[axis] if axis else m.pick(1, shape[axis]))
    weight = m.constant(m.rng.integers(-127, 128, shape, "int8"), None, scales, 0, axis)
    operands = [x, weight, m.constant(random_array(m.rng, shape[axis], "float32"))]
    if kind == "FULLY_CONNECTED":
        return m.op(kind, operands, m.out(), "FullyConnected", asymmetric_quantize_inputs=m.pick(True, False))
    return m.op(kind, operands, m.out(), "DepthwiseConv2D" if axis else "Conv2D", stride_h=1, stride_w=2)


@layer(ALL, "AVERAGE_POOL", "MAX_POOL")
def pool(m, kind):
    return m.pool(m.image(), kind.removesuffix("_POOL"), activation=m.activation(), **m.window())


@layer(FLOAT)
def l2_pool(m):
    return m.pool(m.image(), "L2", **m.window())


def _operands(m):
    return [m.data(span=m.pick(3, 10)), m.data(m.pick(None, None, (37,), (2, 1, 5, 1)))][:: m.pick(1, -1)]


@layer(ALL, "ADD", "SUB", "MUL")
def arithmetic(m, kind):
    return m.op(kind, _operands(m), m.out(20), kind.title(), activation=m.activation())


@layer(("int16",), "OLD_ADD", "OLD_SUB")
def sum_at_powers_of_two(m, kind):
    operands = [m.input((3, 50), "int16", scale) for scale in (2**-12, 2**-14)]
    return m.op(kind[4:], operands, m.same(operands[0]), kind[4:].title(), pot_scale_int16=m.pick(True, False))


@layer(("int8", "float32"))
def squared_difference(m):
    return m.op("SQUARED_DIFFERENCE", _operands(m), m.out(150))


@layer(ALL)
def prelu(m):
    slopes = random_array(m.rng, m.pick((37,), (1, 1, 37), (7, 5, 1)), m.kind.replace("16", "8"))
    alpha = m.constant(slopes, None, *m.encoding(2 * m.finer))
    return m.op("PRELU", [m.data(), alpha], m.out())


@layer(ALL, "MAXIMUM", "MINIMUM")
def extreme(m, kind):
    x = m.data()
    return m.op(kind, [x, m.input((5, 1), m.kind, *m.quantization(x))], m.same(x))


@layer(NARROW, "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(m, kind):
    return m.op(kind, _operands(m), m.tensor((), "bool"))


@layer(FLOAT, "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "ATAN2", "ADD_N")
def float_arithmetic(m, kind):
    return m.op(kind, [m.data(), m.data()], m.out(), "Div" * (kind == "DIV"))


@layer(FLOAT, "SELECT", "SELECT_V2")
def select(m, kind):
    flags = [m.op("LESS", [m.data((3,)), m.data((3,))], m.tensor((), "bool")) for _ in range(3)]
    either = m.op("LOGICAL_OR", [flags[0], m.op("LOGICAL_NOT", flags[1:2], m.same(flags[0]))], m.same(flags[0]))
    condition = m.op("LOGICAL_AND", [either, flags[2]], m.same(either))
    return m.op(kind, [condition, m.data((3, 3)), m.data((3, 3))], m.out())


def _function(m, kind):
    return m.op(kind, [m.data(span=m.pick(2, 10, 30))], m.out())


layer(ALL, "RELU", "RELU6")(_function)
layer(NARROW, "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")(_function)
layer(SIGNED, "ABS", "EXP", "LOG")(_function)
layer(("int8", "float32"), "ELU")(_function)
layer(FLOAT, "CEIL", "COS", "FLOOR", "LOG_SOFTMAX", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE")(_function)


def _root(m, kind):
    x = m.op("ABS", [x := m.data()], m.like(x, None, 0.02 / m.finer, -128 * (m.kind == "int8")))
    return m.op(kind, [x], m.out())


layer(SIGNED, "RSQRT")(_root)
layer(("int8", "float32"), "SQRT")(_root)


@layer(ALL, "LOGISTIC", "TANH")
def bounded(m, kind):
    scale, zero = (2**-15, 0) if m.kind == "int16" else (2**-8, -128) if kind == "LOGISTIC" else (2**-7, 0)
    x = m.data((40, m.pick(1, 2, 29, 300)), m.pick(3, 30))
    return m.op(kind, [x], m.like(x, (), scale, zero + 128 * (m.kind == "uint8")), "L2Norm" * (kind[1] == "2"))


layer(NARROW, "L2_NORMALIZATION")(bounded)


@layer(ALL)
def leaky_relu(m):
    return m.op("LEAKY_RELU", [m.data()], m.out(), "LeakyRelu", alpha=m.pick(0.1, 0.2, 1.7, -0.3))


@layer(ALL)
def gelu(m):
    return m.op("GELU", [m.data()], m.out(), "Gelu", approximate=m.pick(False, True))


@layer(ALL)
def softmax(m):
    return m.softmax(m.data((23, m.pick(1, 2, 12, 101, 500)), m.pick(2, 20, 100)), m.pick(1.0, 1.0, 0.7))


@layer(FLOAT)
def local_response_normalization(m):
    # LiteRT's reference leaves out the last neighbour, unlike its usual kernel. Here there is none to leave out.
    fields = {"radius": m.count(3, 5), "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    return m.op("LOCAL_RESPONSE_NORMALIZATION", [m.image(3)], m.out(), "LocalResponseNormalization", **fields)


@layer(ALL[:3])
def quantize(m):
    (scale, zero), whole = m.encoding(5), m.op("CAST", [m.input((999,), "int8")], m.tensor((), "float32"))
    ties = m.op("QUANTIZE", [whole], m.tensor((), m.kind, 2, zero))
    return [ties, m.op("QUANTIZE", [m.input((999,), "float32")], m.tensor((), m.kind, scale, zero))]


@layer(ALL[:3])
def requantize(m):
    other = m.pick("int8", "uint8", "int16") if m.kind == "int8" else m.pick("int8", m.kind)
    scale, zero = (m.rng.uniform(1e-4, 3e-4), 0) if other == "int16" else (m.rng.uniform(0.02, 0.08), 9)
    return m.op("QUANTIZE", [m.data()], m.tensor((), other, scale, zero))


@layer((*ALL[:3], "float16"))
def dequantize(m):
    return m.op("DEQUANTIZE", [m.data()], m.tensor((), "float32"))


@layer(("uint8", "int16", "float32"))
def cast(m):
    return m.op("CAST", [m.data()], m.tensor((), m.pick("int32", "float32", "bool")))


def _reduction(m, kind):
    x, axes = m.image(), m.pick([1, 2], [1, 2], [-1], [0, 2, 2], [2, 1], [3, 1])
    y = m.out(10 if kind == "MEAN" else 200) if kind in ("MEAN", "SUM") and m.count(0, 3) else m.same(x)
    return m.op(kind, [x, m.constant(axes)], y, "Reducer", keep_dims=m.pick(True, False))


layer(ALL, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")(_reduction)
layer(FLOAT, "REDUCE_PROD")(_reduction)


@layer(FLOAT, "REDUCE_ANY", "REDUCE_ALL")
def logical_reduction(m, kind):
    flags = m.op("LESS", [m.data((20, 2)), m.data((20, 2))], m.tensor((), "bool"))
    return m.op(kind, [flags, m.constant([1])], m.same(flags), "Reducer")


@layer(NARROW, "ARG_MAX", "ARG_MIN")
def search(m, kind):
    dtype, code = m.pick(("int32", 2), ("int64", 4))
    operands = [m.data((3, 70, 50)), m.constant(m.pick(1, -1, [2]))]
    return m.op(kind, operands, m.tensor((), dtype), kind.title().replace("_", ""), output_type=code)


@layer(NARROW)
def top_k(m):
    return m.op("TOPK_V2", [x := m.data((3, 90)), m.constant(7)], [m.same(x), m.tensor((), "int32")])


@layer(FLOAT)
def cumsum(m):
    fields = {"exclusive": m.pick(True, False), "reverse": m.pick(True, False)}
    return m.op("CUMSUM", [m.image(), m.constant(m.pick(1, -1))], m.out(), "Cumsum", **fields)


@layer(ALL, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(m, kind):
    fields = m.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    operands = [x := m.image(), m.constant(m.sizes(40, 40))]
    return m.op(kind, operands, m.same(x), kind.title().replace("_", ""), **fields)


@layer(ALL)
def concatenation(m):
    x = m.data((2, 300, 3))
    others = [m.input((2, 300, n), m.kind, *m.encoding(10) if m.kind == "uint8" else m.quantization(x)) for n in (1, 4)]
    return m.op("CONCATENATION", [x, *others], m.same(x), "Concatenation", axis=m.pick(2, -1))


@layer(ALL)
def strided_slice(m):
    x, count = m.data((4, 5, 6, 7)), m.count(2, 4)
    steps = [m.pick(1, 1, 2, -1, -2) for _ in range(count)]
    ends = [(m.pick(0, 1, -4), m.pick(3, -1, 9))[:: 1 if step > 0 else -1] for step in steps]
    special = m.pick("shrink_axis_mask", "new_axis_mask", "ellipsis_mask")
    masks = {"begin_mask": m.count(0, 2**count - 1), "end_mask": m.count(0, 2**count - 1)}
    masks[special] = 1 << (at := m.count(0, count - 1))
    steps[at], ends[at] = 1, (m.pick(1, -1), 2)
    operands = [m.constant(each) for each in (*zip(*ends, strict=True), steps)]
    return m.op("STRIDED_SLICE", [x, *operands], m.same(x), "StridedSlice", **masks)


@layer(ALL)
def padv2(m):
    x = m.image()
    value = m.constant(random_array(m.rng, 1, m.kind), None, *m.quantization(x))
    return m.op("PADV2", [x, m.constant(m.rng.integers(0, 3, (4, 2), "int32")), value], m.same(x))


# For data of the shape (4, 6, 2, 8): the other operands, the options, and how many results there are.
_MOVES = {
    "BATCH_TO_SPACE_ND": ([[2, 2], [[1, 2], [0, 1]]], {}, 1),
    "BROADCAST_TO": ([[3, 4, 6, 2, 8]], {}, 1),
    "DEPTH_TO_SPACE": ([], {"block_size": 2}, 1),
    "EXPAND_DIMS": ([-2], {}, 1),
    "GATHER": ([[[5, 0], [1, 1], [2, 4], [0, 3]]], {"axis": 1, "batch_dims": 1}, 1),
    "GATHER_ND": ([[[3, 5], [0, 1], [2, 2]]], {}, 1),
    "MIRROR_PAD": ([[[0, 0], [2, 3], [1, 0], [0, 4]]], {"mode": 1}, 1),
    "PACK": ([], {"axis": -2, "values_count": 1}, 1),
    "PAD": ([[[0, 1], [2, 3], [1, 0], [0, 4]]], {}, 1),
    "RESHAPE": ([], {"new_shape": [3, -1, 4]}, 1),
    "REVERSE_V2": ([[1]], {}, 1),
    "SLICE": ([[1, 0, 1, 2], [2, -1, 1, 5]], {}, 1),
    "SPACE_TO_BATCH_ND": ([[2, 3], [[1, 1], [0, 1]]], {}, 1),
    "SPACE_TO_DEPTH": ([], {"block_size": 2}, 1),
    "SPLIT_V": ([[1, -1, 2], 1], {"num_splits": 3}, 3),
    "TILE": ([[1, 2, 3, 1]], {}, 1),
    "TRANSPOSE": ([[2, 0, 3, 1]], {}, 1),
    "UNPACK": ([], {"num": 2, "axis": -2}, 2),
}


@layer(("int8",), *_MOVES)
def move(m, kind):
    x, (operands, fields, count) = m.data((4, 6, 2, 8)), _MOVES[kind]
    options, version = kind.title().replace("_", "") if fields else "", 1 + (kind == "BROADCAST_TO")
    return m.op(kind, [x, *map(m.constant, operands)], [m.same(x) for _ in range(count)], options, version, **fields)


@layer(ALL)
def split(m):
    return m.op("SPLIT", [m.constant(-2), x := m.data((2, 6, 5))], [m.same(x) for _ in range(3)], "Split", num_splits=3)


@layer(ALL)
def squeeze(m):
    return m.op("SQUEEZE", [x := m.data((1, 6, 1, 5))], m.same(x), "Squeeze", squeeze_dims=m.pick([], [-2]))


@layer(NARROW)
def computed_shape(m):
    """As Keras flattens a tensor whose batch is not fixed."""
    x, scalar = m.image(), functools.partial(m.tensor, (), "int32")
    shape, bounds = m.op("SHAPE", [x], scalar(), "Shape", out_type=2), [m.constant([n]) for n in (0, 1, 1)]
    batch = m.op("STRIDED_SLICE", [shape, *bounds], scalar(), "StridedSlice", shrink_axis_mask=1)
    sizes = m.op("PACK", [batch, m.constant(-1)], m.tensor((2,), "int32"), "Pack", values_count=2)
    return [m.op("RESHAPE", [x, sizes], m.same(x)), m.op("FILL", [shape, m.op("RANK", [x], scalar())], scalar())]


@layer(FLOAT)
def one_hot(m):
    index = m.op("ARG_MAX", [m.data((6, 5)), m.constant(1)], m.tensor((), "int32"), "ArgMax", output_type=2)
    operands = [index, m.constant(4), m.constant(2, "float32"), m.constant(-1, "float32")]
    return m.op("ONE_HOT", operands, m.out(), "OneHot", axis=m.pick(0, -1))


def run(seed):
    rng = random.Random(seed)
    name = rng.choice(sorted(LAYERS))
    dtype, target = rng.choice(LAYERS[name][0]), random_target(rng)
    try:
        assert_matches(build(name, dtype, seed), dtype != "float32", target)
    except Exception as error:
        error.add_note(f"{name} of {dtype}, {target}")
        raise
