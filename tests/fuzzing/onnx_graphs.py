"""Small ONNX models that slice symbolic axes and then run recurrences, reductions or attention over them.

`tenloom.check` compares each with ONNX Runtime, on hard inputs and at sizes of 1 too.
"""

import random

import numpy as np
from fuzzing.variations import INT64_MAX, random_target
from support.onnx_models import parsed

import tenloom

WIDTHS = (1, 3, 8, 16, 17, 40, 128)
SLICES = [(0, INT64_MAX, 1)] * 3 + [(1, INT64_MAX, 1), (0, -1, 1), (-1, INT64_MAX, 1), (-3, INT64_MAX, 1), (0, 4, 1)]
SLICES += [(0, INT64_MAX, 2), (1, -1, 3), (-1, -INT64_MAX, -1), (-2, -INT64_MAX - 1, -2), (0, 2**31 - 1, 1)]


class Network:
    """Each step takes `x`, the latest value, to a new one of three axes. Only the first two may be symbolic."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.shape = [rng.choice((2, 3, 5, 9, 20)), rng.choice((1, 2, 5, 19, 70)), rng.choice(WIDTHS)]
        self.sizes = {name: size for name, size in zip("nm", self.shape, strict=False) if rng.random() < 0.7}
        declared = [name if name in self.sizes else size for name, size in zip("nmc", self.shape, strict=True)]
        self.input = f"float[{', '.join(map(str, declared))}] x"
        self.x, self.lines, self.weights = "x", [], {}
        self.keeps_one = [True, True]  # Whether the slices leave something of an axis of size 1.

    def constant(self, value):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(value)
        return name

    def weight(self, *shape, terms=None):
        return self.constant(self.numbers.standard_normal(shape, "float32") / np.float32(terms or shape[-1]) ** 0.5)

    def node(self, operator, *operands):
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.lines.append(f"v{len(self.lines)} = {operator} ({', '.join(names)})")
        return f"v{len(self.lines) - 1}"

    def sliced(self):
        axis = self.rng.randrange(2)
        lengths = {bounds: len(range(self.shape[axis])[slice(*bounds)]) for bounds in SLICES}
        begin, end, step = bounds = self.rng.choice([each for each in SLICES if lengths[each]])
        self.shape[axis] = lengths[bounds]
        self.keeps_one[axis] &= bool(range(1)[slice(*bounds)])
        return self.node("Slice", self.x, [begin], [end], [axis], [step])

    def recurrence(self):
        kind, gates = self.rng.choice([("RNN", 1), ("RNN", 1), ("GRU", 3), ("LSTM", 4)])
        direction, width = self.rng.choice(("forward",) * 4 + ("reverse", "bidirectional")), self.shape[2]
        ways, hidden = 1 + (direction == "bidirectional"), self.rng.choice((width, width, *WIDTHS))
        operands = [self.x, self.weight(ways, gates * hidden, width), self.weight(ways, gates * hidden, hidden)]
        operands.append(self.weight(ways, 2 * gates * hidden))
        if ways == 1 and hidden == width and self.rng.random() < 0.6:
            first = self.node("Unsqueeze", self.node("Gather", self.x, 0), [0])
            operands += ['""', self.node("Tanh", first)]
        options = f", linear_before_reset = {self.rng.randint(0, 1)}" if kind == "GRU" else ""
        states = self.node(f'{kind} <hidden_size = {hidden}, direction = "{direction}"{options}>', *operands)
        self.shape[2] = hidden
        return self.node("Gather <axis = 1>", states, ways - 1)

    def cumulative_sum(self):
        options = f"exclusive = {self.rng.randint(0, 1)}, reverse = {self.rng.randint(0, 1)}"
        return self.node(f"CumSum <{options}>", self.x, self.rng.randrange(3))

    def reduction(self):
        operator = self.rng.choice(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"))
        reduced = self.node(operator, self.x, self.rng.sample(range(3), self.rng.randint(1, 2)))
        return self.node(self.rng.choice(("Sub", "Add", "Max")), self.x, reduced)

    def normalization(self):
        if self.rng.random() < 0.5:
            return self.node(f"Softmax <axis = {self.rng.randrange(3)}>", self.x)
        return self.node("LayerNormalization", self.x, self.weight(self.shape[2], terms=1))

    def dense(self):
        width, self.shape[2] = self.shape[2], self.rng.choice(WIDTHS)
        product = self.node("MatMul", self.x, self.weight(width, self.shape[2], terms=width))
        return self.node(self.rng.choice(("Relu", "Tanh", "Identity")), product)

    def attention(self):
        scores = self.node("MatMul", self.x, self.node("Transpose <perm = [0, 2, 1]>", self.x))
        scaled = self.node("Mul", scores, np.float32(self.shape[2] ** -0.5))
        return self.node("MatMul", self.node("Softmax", scaled), self.x)

    def convolution(self):
        width, self.shape[2], stride = self.shape[2], self.rng.choice(WIDTHS[:-1]), self.rng.randint(1, 2)
        self.shape[1] = (self.shape[1] - 1) // stride + 1
        turn, weight = "Transpose <perm = [0, 2, 1]>", self.weight(self.shape[2], width, 3, terms=3 * width)
        convolved = self.node(f"Conv <pads = [1, 1], strides = [{stride}]>", self.node(turn, self.x), weight)
        return self.node(turn, convolved)

    def shifted(self):
        """As a cache that drops its oldest entry."""
        axis = self.rng.randrange(2)
        rest, first = (self.node("Slice", self.x, [a], [b], [axis]) for a, b in ((1, INT64_MAX), (0, 1)))
        return self.node(f"Concat <axis = {axis}>", rest, self.node("Neg", first))

    def relative_to_last(self):
        return self.node("Sub", self.x, self.node("Slice", self.x, [-1], [INT64_MAX], [self.rng.randrange(2)]))

    def model(self):
        return parsed(f"g ({self.input}) => ({self.x}) {{ {'  '.join(self.lines)} }}", 18, **self.weights)


LAYERS = (Network.cumulative_sum, Network.reduction, Network.normalization, Network.dense, Network.attention)
LAYERS += (Network.convolution, Network.shifted, Network.relative_to_last)


def _run(rng, layers):
    network, target = Network(rng), random_target(rng)
    for step in [*[Network.sliced] * rng.choice((0, 1, 1, 1, 2)), *layers]:
        network.x = step(network)
    source = network.model()
    try:
        model = tenloom.compile(source, target=target)
        tenloom.check(model, sizes=network.sizes, seed=rng.randrange(100), against="onnxruntime")
        if network.sizes and (name := rng.choice(list(network.sizes))) and network.keeps_one["nm".index(name)]:
            tenloom.check(model, sizes={**network.sizes, name: 1}, against="onnxruntime")
    except Exception as error:
        constants = {name: each.tolist() if each.size < 4 else each.shape for name, each in network.weights.items()}
        error.add_note("\n".join([f"{target}, {network.sizes}", network.input, *network.lines, str(constants)]))
        raise


def slices(seed):
    rng = random.Random(seed)
    _run(rng, rng.choices(LAYERS, k=rng.choice((1, 1, 2))))


def recurrences(seed):
    rng = random.Random(f"recurrence {seed}")
    _run(rng, [Network.recurrence, *rng.choices(LAYERS, k=rng.random() < 0.15)])
