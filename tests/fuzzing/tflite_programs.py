"""Generators of TFLite models with state, control flow, selections and shapes from data."""

import functools
import random

import numpy as np
from flatbuffers import flexbuffers
from fuzzing.tflite_layers import Layer, assert_matches
from fuzzing.variations import random_target

# By name: the kinds of arithmetic that it is for, whether C can do it, and a function that adds it to a `Program`.
PROGRAMS = {}
FLOAT, HYBRID, INTEGER = ("float32",), ("float32", "hybrid"), ("float32", "hybrid", "int8")


class Program(Layer):
    def __init__(self, kind, seed, **choices):
        super().__init__("int8" if kind == "int8" else "float32", seed)
        self.arithmetic, self._choices = kind, choices

    def option(self, name, *choices):
        return self._choices.get(name, self.pick(*choices or (False, True)))

    def matrix(self, *shape, bits=8):
        """Return weights that keep sums near 1."""
        spread = self.rng.uniform(1, 3) / shape[-1] ** 0.5
        if self.arithmetic == "float32":
            return self.floats(*shape, spread=spread / 2)
        most = 2 ** (bits - 1) - 1
        return self.constant(self.rng.integers(-most, most + 1, shape), f"int{bits}", spread / most)

    def floats(self, *shape, spread=1):
        return self.constant(self.rng.standard_normal(shape) * spread, "float32")

    def bias(self, size):
        return (
            self.floats(size)
            if self.kind == "float32"
            else self.constant(self.rng.integers(-5000, 5000, size), "int32")
        )

    def apply(self, kind, *operands, dtype=None, shape=(), **fields):
        """Add an operator, with numbers as constants. Its result has the first operand's dtype, or the one given."""
        dtype = dtype or self.dtype(operands[0])
        return self.op(
            kind, operands, self.tensor(shape, dtype), kind.title().replace("_", "") * bool(fields), **fields
        )

    def number(self, below):
        """Return an int32 that depends on a new input."""
        return self.apply("ARG_MAX", self.data((below,)), self.constant(0), dtype="int32", output_type=2)

    def vector(self, *items):
        """Pack scalars: tensors, or constants in lists."""
        scalars = [self.constant(each[0]) if isinstance(each, list) else each for each in items]
        return self.apply("PACK", *scalars, shape=[len(items)], values_count=len(items))

    def plus(self, x, number):
        return self.apply("ADD", x, self.constant(number, self.dtype(x)), shape=self.shape(x))

    def less(self, a, b):
        return self.apply("LESS", a, b, dtype="bool")


def build(name, kind, seed, **choices):
    """Return the bytes of a model."""
    model = Program(kind, seed, **choices)
    results = PROGRAMS[name][2](model)
    return model.finish(*results if isinstance(results, list) else [results])


def program(kinds, *, bounded=True):
    def register(function):
        PROGRAMS[function.__name__] = kinds, bounded, function
        return function

    return register


def _lstm_weights(m, features, cells, width, cifg, peepholes, projection):
    def gates(make, count=4):
        return [-1 if cifg and not at else make() for at in range(count)]

    bits = 16 if m.kind == "int8" else 8
    return [
        *gates(lambda: m.matrix(cells, features)),
        *gates(lambda: m.matrix(cells, width)),
        *gates(lambda: m.matrix(cells, bits=bits) if peepholes else -1, 3),
        *gates(lambda: m.bias(cells)),
        m.matrix(width, cells) if projection else -1,
        m.bias(width) if projection and m.option("projection_bias") else -1,
    ]


def _recurrent_options(m, *clips):
    fields = {"activation": "TANH" if m.kind == "int8" else m.option("activation", "TANH", "TANH", "RELU6")}
    return (
        fields
        | {name: m.option(name, 0, 0.8, 10) for name in clips}
        | {"asymmetric_quantize_inputs": m.option("asymmetric")}
    )


def _lstm(m, kind, options, leading, batch, **fields):
    cifg, peepholes, projection, norm = map(m.option, ("cifg", "peepholes", "projection", "norm"))
    features, cells = m.option("features", 1, 5, 19, 32), m.option("cells", 3, 16, 21)
    # With integers, LiteRT takes the width for the number of peepholes.
    width = m.count(1, 20) if projection and not (peepholes and m.kind == "int8") else cells
    x, y = m.data((*leading, features), span=4), m.tensor((*leading, width), m.kind, *m.encoding(2))
    memory = m.variable(
        (batch, cells), "int16" if m.kind == "int8" else m.kind, 2.0 ** -m.option("exponent", *range(9, 16))
    )
    operands = [x, *_lstm_weights(m, features, cells, width, cifg, peepholes, projection)]
    operands += [m.variable((batch, width), m.kind, *m.quantization(y)), memory]
    for gate in range(4):
        make = functools.partial(m.matrix, bits=16) if m.kind == "int8" else m.floats
        operands.append(make(cells) if norm and (gate or not cifg) else -1)
    m.op(kind, operands, y, options, **fields, **_recurrent_options(m, "cell_clip", "proj_clip"))
    if m.kind == "int8":
        gates = [m.tensor((0,), "int16", m.rng.uniform(1, 4) * 2**-12) for _ in range(4)]
        m.graph.operators[-1].intermediates = [*gates, m.like(y, (0,), *m.encoding(m.pick(1, 2)))]
    return y


@program(INTEGER)
def lstm(m):
    return _lstm(m, "LSTM", "LSTM", [batch := m.count(1, 3)], batch)


def _sequence(m, may_be_time_major=True):
    batch, steps, time_major = (
        m.option("batch", 1, 2, 3),
        m.option("steps", 1, 2, 7, 7),
        may_be_time_major and m.option("time_major"),
    )
    return (steps, batch) if time_major else (batch, steps), batch, time_major


@program(INTEGER)
def sequence_lstm(m):
    leading, batch, time_major = _sequence(m)
    return _lstm(m, "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", leading, batch, time_major=time_major)


def _both_ways(m, kind, options, operands, time_major, *clips):
    # LiteRT reads outside the states of a batch-major LSTM whose outputs are merged.
    merged = m.option("merged") and (time_major or "RNN" in kind or m.shape(operands[0])[0] == 1)
    fields = {"time_major": time_major, "merge_outputs": merged, **_recurrent_options(m, *clips)}
    return m.op(kind, operands, [m.out() for _ in range(2 - merged)], options, **fields)


@program(HYBRID)
def bidirectional_lstm(m):
    (leading, batch, time_major), features, cells = _sequence(m), m.count(1, 9), m.count(1, 20)
    cifg, peepholes, projection = map(m.option, ("cifg", "peepholes", "projection"))
    width, second = m.count(1, 9) if projection else cells, m.option("second", "", "backward", "weighted")
    operands = [m.data((*leading, features))]
    for _ in range(2):
        operands += _lstm_weights(m, features, cells, width, cifg, peepholes, projection)
    operands += [m.variable((batch, size)) for size in (width, cells) * 2]
    operands.append(m.data((*leading, features)) if second else -1)
    operands += [m.matrix(cells, features) if second == "weighted" and (at % 4 or not cifg) else -1 for at in range(8)]
    return _both_ways(m, "BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM", operands, time_major, "cell_clip")


def _rnn_operands(m, batch, features, width):
    return [m.matrix(width, features), m.matrix(width, width), m.bias(width), m.variable((batch, width))]


@program(HYBRID)
def rnn(m):
    batch, features, width = m.sizes(3, 20, 20)
    operands = [m.data((batch, features)), *_rnn_operands(m, batch, features, width)]
    return m.op("RNN", operands, m.out(), "RNN", **_recurrent_options(m))


@program(HYBRID)
def sequence_rnn(m):
    (leading, batch, time_major), (features, width) = _sequence(m), m.sizes(20, 20)
    operands, fields = [m.data((*leading, features)), *_rnn_operands(m, batch, features, width)], _recurrent_options(m)
    return m.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, m.out(), "SequenceRNN", time_major=time_major, **fields)


@program(HYBRID)
def bidirectional_rnn(m):
    # LiteRT repeats a time-major sequence for each step if the weights have 8 bits. Any other ignores a backward input.
    (leading, batch, time_major), (features, width) = _sequence(m, m.arithmetic == "float32"), m.sizes(20, 20)
    second, operands = m.option("second", "", "weighted", *["backward"] * time_major), [m.data((*leading, features))]
    operands += [*_rnn_operands(m, batch, features, width), *_rnn_operands(m, batch, features, width)]
    operands.append(m.data((*leading, features)) if second else -1)
    operands += [m.matrix(width, features) if second == "weighted" else -1 for _ in range(2)]
    return _both_ways(m, "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN", operands, time_major)


@program(INTEGER)
def svdf(m):
    batch, rank, units = m.option("batch", 1, 2, 3), m.option("rank", 1, 2, 3), m.option("units", 1, 7, 16)
    features, length, is_integer = m.option("features", 1, 9, 40), m.option("length", 1, 3, 10), m.kind == "int8"
    operands = [m.data((batch, features), span=4), m.matrix(units * rank, features)]
    operands += [
        m.matrix(units * rank, length, bits=16 if is_integer else 8),
        m.bias(units) if m.option("bias") else -1,
    ]
    operands.append(m.variable((batch, units * rank * length), "int16" if is_integer else "float32", 0.002))
    fields = {
        "activation": "RELU" if is_integer else m.activation(),
        "asymmetric_quantize_inputs": m.option("asymmetric"),
    }
    return m.op("SVDF", operands, m.out(), "SVDF", rank=rank, **fields)


@program(("float32", "int8"))
def densify(m):
    blocks = m.pick([], [(1, 4)], [(0, 2), (1, 3)])
    values = (m.rng.integers(-127, 128, (6, 12)) * (m.rng.random((6, 12)) < 0.15)).astype(m.kind)
    stored = m.sparse(values, m.pick([1], [0, 1]), blocks, 0.01)
    operands = [m.data((3, 12)), m.op("DENSIFY", [stored], m.like(stored)), -1]
    return m.op("FULLY_CONNECTED", operands, m.out(), "FullyConnected")


@program(FLOAT)
def variables(m):
    """A ring buffer, as in streaming models, a counter, and weights that never change."""
    first = {"ring": m.rng.standard_normal((4, 3), "float32"), "runs": np.int32(m.count(0, 5))}
    m.initialize(**first, weights=m.rng.standard_normal(3, "float32"))
    ring, runs = m.handle("ring"), m.handle("runs")
    old = m.apply("READ_VARIABLE", ring, dtype="float32", shape=(4, 3))
    new = m.apply("CONCATENATION", old, m.data((1, 3)), axis=0)
    m.op("ASSIGN_VARIABLE", [m.handle("ring"), m.apply("SLICE", new, m.constant([1, 0]), m.constant([4, 3]))], [])
    m.op("ASSIGN_VARIABLE", [runs, m.plus(m.apply("READ_VARIABLE", runs, dtype="int32"), 1)], [])
    weights = m.apply("READ_VARIABLE", m.handle("weights"), dtype="float32", shape=(3,))
    return [m.apply("MUL", new, weights), m.apply("READ_VARIABLE", runs, dtype="int32")]


@program(FLOAT)
def branches(m):
    """One side has a layer with state, and the other assigns a variable."""

    def counted(x):
        total = m.apply("READ_VARIABLE", m.handle("total"), dtype="float32", shape=(2, 5))
        m.op("ASSIGN_VARIABLE", [m.handle("total"), m.apply("ADD", total, x, shape=(2, 5))], [])
        return [m.apply("NEG", x, shape=(2, 5))]

    def recurred(x):
        return [m.op("RNN", [x, *_rnn_operands(m, 2, 5, 5)], m.like(x), "RNN", activation="TANH")]

    m.initialize(total=np.ones((2, 5), "float32"))
    (y,) = m.branch(m.less(m.number(4), m.constant(2)), counted, recurred, m.data((2, 5)))
    return [y, m.apply("READ_VARIABLE", m.handle("total"), dtype="float32", shape=(2, 5))]


@program(FLOAT)
def loops(m):
    """A recurrence over some rows, as converters write one: weights go round unchanged, and a tensor collects rows."""

    def body(i, trips, h, rows, x, weights):
        begin = m.vector(i, [0])
        row = m.apply("SLICE", x, begin, m.constant([1, 5]), shape=(1, 5))
        last = m.apply(
            "STRIDED_SLICE", x, m.vector(m.plus(i, -6)), m.constant([0]), m.constant([1]), shrink_axis_mask=1
        )
        mixed = m.apply("ADD", m.op("FULLY_CONNECTED", [h, weights, -1], m.like(h), "FullyConnected"), row)
        h = m.apply("TANH", m.apply("MUL", mixed, last), shape=(1, 5))
        return [m.plus(i, 1), trips, h, m.apply("DYNAMIC_UPDATE_SLICE", rows, h, begin, shape=(6, 5)), x, weights]

    first = [m.constant(0), m.number(7), m.floats(1, 5), m.floats(6, 5), m.data((6, 5)), m.matrix(5, 5)]
    return m.loop(lambda i, trips, *_: m.less(i, trips), body, *first)[:4]


@program(FLOAT)
def nested_control(m):
    """A loop whose body branches, and assigns a variable through a handle that it is given."""

    def body(i, trips, x, handle):
        (x,) = m.branch(
            m.less(i, m.constant(2)), lambda x: [m.plus(x, 1)], lambda x: [m.apply("SIN", x, shape=(3,))], x
        )
        total = m.apply("READ_VARIABLE", handle, dtype="float32", shape=(3,))
        m.op("ASSIGN_VARIABLE", [handle, m.apply("ADD", total, x, shape=(3,))], [])
        return [m.plus(i, 1), trips, x, handle]

    m.initialize(total=np.zeros(3, "float32"))
    first = [m.constant(0), m.number(6), m.data((3,)), m.handle("total")]
    *_, x, handle = m.loop(lambda i, trips, *_: m.less(i, trips), body, *first)
    return [x, m.apply("READ_VARIABLE", handle, dtype="float32", shape=(3,))]


@program(FLOAT, bounded=False)
def tensor_list(m):
    """A loop that sets a list's items by cutting and joining it, as converters do, and lengthens another tensor."""

    def body(i, rows, grown, x):
        row = m.apply("EXPAND_DIMS", m.apply("TANH", m.apply("GATHER", x, i, axis=0)), m.constant(0))
        before = m.apply("SLICE", rows, m.constant([0, 0]), m.vector(i, [-1]))
        after = m.apply("SLICE", rows, m.vector(m.plus(i, 1), [0]), m.constant([-1, -1]))
        joined = [m.apply("CONCATENATION", *parts, axis=0) for parts in ((before, row, after), (grown, row))]
        return [m.plus(i, 1), *joined, x]

    x = m.data((5, 3))
    rows = m.apply("FILL", m.constant([5, 3]), m.constant(0, "float32"), dtype="float32", shape=(5, 3))
    _, rows, grown, _ = m.loop(lambda i, *_: m.less(i, m.constant(5)), body, m.constant(0), rows, m.floats(1, 3), x)
    dense = m.op("FULLY_CONNECTED", [m.apply("ADD", rows, x), m.matrix(2, 3), -1], m.out(), "FullyConnected")
    return [dense, grown]


@program(FLOAT, bounded=False)
def computed_arguments(m):
    x, n, k = m.data((4, 6)), m.number(5), m.plus(m.number(3), 1)
    backwards, real = m.apply("NEG", k), m.apply("CAST", k, dtype="float32")
    return [
        m.apply("RESHAPE", x, m.vector([-1], k)),
        m.apply("FILL", m.vector(n, k), m.constant(2.5, "float32"), dtype="float32"),
        m.apply("RANGE", m.constant(0), n, m.constant(1)),
        m.apply("RANGE", m.constant(7), n, backwards),
        m.apply(
            "RANGE",
            m.constant(0, "float32"),
            m.apply("MUL", real, m.constant(7, "float32")),
            m.constant(0.7, "float32"),
        ),
        m.apply("TILE", x, m.vector(k, [2])),
        m.apply("SLICE", x, m.vector([1], n), m.vector(k, [-1])),
        m.apply("STRIDED_SLICE", x, m.vector([0], m.plus(n, -3)), m.vector(n, [0]), m.constant([1, 2]), end_mask=2),
        m.apply(
            "STRIDED_SLICE",
            x,
            m.vector(n, [0]),
            m.constant([0, 1]),
            m.vector(backwards, backwards),
            begin_mask=2,
            end_mask=1,
        ),
        m.apply("PAD", x, m.apply("RESHAPE", m.vector(n, [1], [0], k), m.constant([2, 2]), shape=(2, 2))),
        m.apply(
            "MIRROR_PAD", x, m.apply("RESHAPE", m.vector(k, [1], [0], n), m.constant([2, 2]), shape=(2, 2)), mode=1
        ),
        m.op("BROADCAST_TO", [x, m.vector(k, [4], [6])], m.out(), version=2),
        m.apply("ONE_HOT", m.constant([0, 2, 1]), k, m.constant(1), m.constant(0), axis=-1),
        *m.op("SPLIT_V", [x, m.vector(k, [-1]), m.constant(1)], [m.out(), m.out()], "SplitV", num_splits=2),
        *m.op("TOPK_V2", [x, k], [m.out(), m.tensor((), "int32")]),
    ]


@program(FLOAT, bounded=False)
def selections(m):
    x = m.data((4, 7))
    places = m.apply("WHERE", m.less(x, m.constant(0, "float32")), dtype="int64")
    chosen, rounded = m.apply("GATHER_ND", x, places), m.apply("ROUND", m.data((23,)))
    distinct = m.op("UNIQUE", [rounded], [m.out(), m.tensor((), "int32")], "Unique", idx_out_type=2)
    sizes = m.apply("SHAPE", chosen, dtype="int32", out_type=2)
    return [
        places,
        m.apply("ADD", chosen, m.apply("FILL", sizes, m.constant(1, "float32"), dtype="float32")),
        *distinct,
    ]


@program(FLOAT)
def suppression(m):
    count, sigma = m.option("boxes", 1, 9, 70), m.option("sigma", None, 0, 0.5)
    limits = [m.constant(each, "float32") for each in (m.pick(0, 0.1, 0.4, 1), m.pick(0, 0.3))]
    operands = [m.data((count, 4)), m.data((count,)), m.constant(m.option("most", 1, 6, 80)), *limits]
    indices, total = m.tensor((), "int32"), m.tensor((), "int32")
    if sigma is None:
        return m.op("NON_MAX_SUPPRESSION_V4", operands, [indices, total])
    return m.op("NON_MAX_SUPPRESSION_V5", [*operands, m.constant(sigma, "float32")], [indices, m.out(), total])


@program(("float32", "uint8"))
def detection(m):
    count, classes, regular = m.option("boxes", 3, 40, 150), m.option("classes", 1, 3, 8), m.option("regular")
    dtype, anchors = m.arithmetic, m.rng.uniform(0.2, 0.8, (count, 4))
    operands = [
        m.input((1, count, 4), dtype, 0.02, 128),
        m.input((1, count, classes + m.option("background")), dtype, 1 / 128, 100),
        m.constant(anchors, dtype) if dtype == "float32" else m.constant(anchors * 255, dtype, 1 / 255),
    ]
    # LiteRT leaves the order of equal scores within a box open.
    labels = m.option("labels", 1, 1, 2, 4) if dtype == "float32" and not regular else 1
    options = {
        "max_detections": m.option("most", 1, 5, 20),
        "max_classes_per_detection": labels,
        "num_classes": classes,
    }
    options |= {"use_regular_nms": regular, "detections_per_class": m.option("per_class", 2, 100)}
    options |= {
        "nms_score_threshold": m.option("least", 0.0, 0.5, 1.0),
        "nms_iou_threshold": m.option("overlap", 0.2, 0.6),
    }
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    results = m.op("TFLite_Detection_PostProcess", operands, [m.out() for _ in range(4)])
    m.graph.operators[-1].customOptions = np.frombuffer(flexbuffers.Dumps(options), "uint8")
    return results


def assert_program_matches(name, kind, seed, target=None, **choices):
    """8-bit weights make LiteRT round floats to 8 bits, where a last bit now and then decides a whole step."""
    content = build(name, kind, seed, **choices)
    return assert_matches(content, kind == "int8", target, 4, 5e-2 if kind == "hybrid" else 5e-5)


def run(seed):
    rng = random.Random(seed)
    name = rng.choice(sorted(PROGRAMS))
    kinds, bounded, _ = PROGRAMS[name]
    kind, target = rng.choice(kinds), rng.choice([random_target(rng), *["c"] * bounded])
    try:
        assert_program_matches(name, kind, seed, target)
    except Exception as error:
        error.add_note(f"{name} of {kind}, {target}")
        raise
