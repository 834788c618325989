"""Seeded ONNX models of one layer each, with the work that usually comes before it and after it."""

import math
import random

import numpy as np
import onnx
from support.onnx_models import expected

import tenloom

WIDTHS = 16, 24, 32, 40, 64, 96, 116, 128, 256
FEW = 1, 2, 3, 4, 6
# The spatial sizes are even, so that space can be moved into the channels.
SIDES = {1: (250, 1000, 4002, 16_000), 2: (14, 20, 38, 56, 80, 130), 3: (8, 14, 24, 36)}
MOST_ELEMENTS = 1 << 20
KINDS = {}


def kind(*ranks):
    """Register a layer, for data with these numbers of spatial axes."""

    def register(method):
        KINDS[method.__name__] = ranks
        return method

    return register


class Builder:
    """Writes ONNX nodes. Values are names, and anything else becomes a constant."""

    def __init__(self, seed, shape):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.shape, self.rank, self.channels = shape, len(shape) - 2, shape[1]
        self.nodes, self.weights, self.notes = [], [], []

    def pick(self, *options):
        self.notes.append(self.rng.choice(options))
        return self.notes[-1]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype.kind == "f" else array
        self.weights.append(onnx.numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, terms=1):
        return self.numbers.standard_normal(shape) / terms**0.5

    def by_channel(self):
        return self.normal(self.channels, *[1] * self.rank)

    def node(self, operator, *operands, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        results = [f"v{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(onnx.helper.make_node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def sizes(self, x, start, end=99):
        return self.node("Shape", x, start=start, end=end)

    def reshape(self, x, *parts):
        return self.node("Reshape", x, self.node("Concat", *parts, axis=0))

    def conv(self, x, filters, size=1, stride=1, dilation=1, groups=1, padded=True):
        shape, self.channels = (filters, self.channels // groups, *[size] * self.rank), filters
        return self.node(
            "Conv", x, self.normal(*shape, terms=math.prod(shape[1:])), self.normal(filters), group=groups,
            strides=[stride] * self.rank, dilations=[dilation] * self.rank,
            pads=[size // 2 * dilation * padded] * 2 * self.rank,
        )  # fmt: skip

    def activation(self, x, name):
        if name == "gelu":
            gate = self.node("Add", self.node("Erf", self.node("Div", x, 2**0.5)), 1.0)
            return self.node("Mul", self.node("Mul", x, gate), 0.5)
        if name == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if name == "affine":
            return self.node("Relu", self.node("Add", self.node("Mul", x, self.by_channel()), self.by_channel()))
        return self.node(name, x, *[self.by_channel()] * (name == "PRelu")) if name else x

    def model(self, result, mode):
        """Return the model, with its sizes all fixed, all symbolic, or mixed: only the batch is fixed."""
        names = ["batch", None, *["depth", "height", "width"][3 - self.rank :]]
        names = {"fixed": [], "mixed": [None, *names[1:]], "symbolic": names}[mode]
        shape = [name or size for name, size in zip(names or self.shape, self.shape, strict=True)]
        given = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        wanted = onnx.helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None)
        graph = onnx.helper.make_graph(self.nodes, "layer", [given], [wanted], self.weights)
        return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 18)])


class Layers(Builder):
    """Each kind of layer takes a value with channels first, and gives one."""

    def _taps(self):
        return self.pick(*{1: (3, 7, 15, 31), 2: (3, 3, 5, 7), 3: (3,)}[self.rank])

    def _padded(self, x, amount, mode):
        return self.node("Pad", x, ([0, 0] + [amount] * self.rank) * 2, mode=mode)

    @kind(1, 2, 2, 3)
    def convolution(self, x):
        stride, dilation = self.pick((1, 1), (2, 1), (1, 2))
        return self.conv(x, self.pick(*WIDTHS[:6]), self.pick(1, 3, 3, 5 - 2 * (self.rank > 2)), stride, dilation)

    @kind(1, 2, 2, 3)
    def few_filters(self, x):
        size, mode = 1 if self.rng.random() < 0.3 else self._taps(), self.pick("", "", "reflect")
        return self.conv(self._padded(x, size // 2, mode) if mode else x, self.pick(*FEW), size, padded=not mode)

    @kind(1, 2, 2, 3)
    def depthwise(self, x):
        stride, dilation = self.pick((1, 1), (1, 1), (2, 1), (1, 2), (1, 4))
        return self.conv(x, self.channels * self.pick(1, 1, 1, 2), self._taps(), stride, dilation, self.channels)

    @kind(1, 2, 2)
    def grouped(self, x):
        members = self.pick(*(each for each in (2, 4, 8, 16, 24, 29, 32) if self.channels % each == 0))
        return self.conv(x, self.channels, self.pick(1, 3, 3), self.pick(1, 1, 2), 1, self.channels // members)

    @kind(1, 2, 2, 3)
    def transposed(self, x):
        size, stride = self.pick((2, 2), (4, 2), (3, 2), (16, 8) if self.rank == 1 else (3, 1))
        filters, groups = self.pick((1, 1), (3, 1), (16, 1), (32, 1), (self.channels, self.channels))
        weight = self.normal(self.channels, filters // groups, *[size] * self.rank, terms=self.channels // groups)
        self.channels, trimmed = filters, (size - stride + 1) // 2
        return self.node(
            "ConvTranspose", x, weight, self.normal(filters), group=groups, strides=[stride] * self.rank,
            pads=[trimmed] * 2 * self.rank, output_padding=[(size - stride) % 2] * self.rank,
        )  # fmt: skip

    @kind(1, 2, 2, 3)
    def pool(self, x):
        size, stride, padding = self.pick((2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (4, 4, 0))
        window = {"kernel_shape": [size] * self.rank, "strides": [stride] * self.rank}
        return self.node(self.pick("MaxPool", "AveragePool"), x, pads=[padding] * 2 * self.rank, **window)

    @kind(1, 2, 3)
    def instance_norm(self, x):
        return self.node("InstanceNormalization", x, self.normal(self.channels), self.normal(self.channels))

    @kind(1, 2, 2)
    def group_norm(self, x):
        groups = self.pick(*(each for each in (1, 4, 8, 32) if self.channels % each == 0))
        rows = self.node("Reshape", x, [0, groups, -1])
        unit = self.node("InstanceNormalization", rows, np.ones(groups), np.zeros(groups))
        scaled = self.node("Mul", self.reshape(unit, self.sizes(x, 0)), self.by_channel())
        return self.node("Add", scaled, self.by_channel())

    @kind(1, 2)
    def channel_norm(self, x):
        if self.pick("softmax", "layer") == "softmax":
            return self.node("Softmax", x, axis=1)
        centered = self.node("Sub", x, self.node("ReduceMean", x, [1]))
        variance = self.node("ReduceMean", self.node("Mul", centered, centered), [1])
        return self.node("Div", centered, self.node("Sqrt", self.node("Add", variance, 1e-5)))

    @kind(1, 2, 2, 3)
    def resize(self, x):
        mode = self.pick("nearest", "linear", "linear", "cubic" if self.rank == 2 else "nearest")
        scale = self.pick(2.0, 2.0, 0.5, 1.5)
        rule = "asymmetric" if mode == "nearest" else self.pick("half_pixel", "align_corners")
        options = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": "floor"}
        return self.node("Resize", x, "", [1.0, 1.0] + [scale] * self.rank, **options)

    @kind(1, 2)
    def pad(self, x):
        return self._padded(x, self.pick(1, 3), self.pick("constant", "reflect", "edge"))

    @kind(2)
    def pixel_shuffle(self, x):
        block, channels = self.pick(2, 2, 3, 4), self.pick(1, 3, 16)
        x, self.channels = self.conv(x, channels * block**2), channels
        return self.node("DepthToSpace", x, blocksize=block, mode=self.pick("CRD", "CRD", "DCR"))

    @kind(2)
    def space_to_depth(self, x):
        self.channels *= 4
        if self.pick("operator", "slices") == "operator":
            return self.node("SpaceToDepth", x, blocksize=2)
        corners = [self.node("Slice", x, [y, z], [2**62] * 2, [2, 3], [2, 2]) for z in (0, 1) for y in (0, 1)]
        return self.node("Concat", *corners, axis=1)

    @kind(2)
    def channel_shuffle(self, x):
        whole, groups = self.channels, self.pick(2, 2, 4)
        kept, changed = self.node("Split", x, axis=1, num_outputs=2, outputs=2)
        self.channels = whole // 2
        joined = self.node("Concat", kept, self.node("Relu", self.conv(changed, whole // 2)), axis=1)
        parts = self.reshape(joined, self.sizes(x, 0, 1), [groups, whole // groups], self.sizes(x, 2))
        self.channels = whole
        return self.reshape(self.node("Transpose", parts, perm=[0, 2, 1, 3, 4]), self.sizes(x, 0))

    @kind(1, 2)
    def squeeze_excite(self, x):
        whole, pooled = self.channels, self.node("ReduceMean", x, list(range(2, 2 + self.rank)), keepdims=0)
        hidden = self.node("Relu", self.node("MatMul", pooled, self.normal(whole, 8)))
        gate = self.node("Sigmoid", self.node("MatMul", hidden, self.normal(8, whole)))
        return self.node("Mul", x, self.node("Reshape", gate, [0, 0] + [1] * self.rank))

    @kind(2)
    def spatial_gate(self, x):
        whole, self.channels = self.channels, 2
        summary = self.node("Concat", self.node("ReduceMean", x, [1]), self.node("ReduceMax", x, [1]), axis=1)
        gate, self.channels = self.node("Sigmoid", self.conv(summary, 1, 7)), whole
        return self.node("Mul", x, gate)

    @kind(2, 3)
    def tokens(self, x):
        rows = self.node("Transpose", self.node("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
        rows = self.node("LayerNormalization", rows, self.normal(self.channels), self.normal(self.channels))
        return self.reshape(self.node("Transpose", rows, perm=[0, 2, 1]), self.sizes(x, 0))

    @kind(1, 2)
    def gated(self, x):
        value, gate = self.node("Split", x, axis=1, num_outputs=2, outputs=2)
        self.channels //= 2
        return self.node("Mul", value, self.node("Sigmoid", gate))

    @kind(2)
    def dense_block(self, x):
        for _ in range(self.pick(2, 3)):
            whole = self.channels
            x = self.node("Concat", x, self.conv(self.activation(x, "affine"), 32), axis=1)
            self.channels = whole + 32
        return x

    @kind(2)
    def partial_block(self, x):
        parts = self.node("Split", x, axis=1, num_outputs=2, outputs=2)
        self.channels //= 2
        parts.append(self.node("Add", parts[1], self.activation(self.conv(parts[1], self.channels, 3), "silu")))
        self.channels *= 3
        return self.node("Concat", *parts, axis=1)

    @kind(2)
    def pyramid(self, x):
        coarse = self.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        wanted = self.node("Concat", self.sizes(coarse, 0, 2), self.sizes(x, 2), axis=0)
        fine = self.node("Resize", coarse, "", "", wanted, mode=self.pick("nearest", "linear"))
        if self.pick("add", "concatenate") == "add":
            return self.node("Add", x, fine)
        self.channels *= 2
        return self.node("Concat", x, fine, axis=1)

    @kind(2)
    def detection_head(self, x):
        levels = [x, self.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])]
        joined = self.node("Concat", *(self.node("Reshape", each, [0, 0, -1]) for each in levels), axis=2)
        bins = self.node("Transpose", self.node("Reshape", joined, [0, 4, self.channels // 4, -1]), perm=[0, 2, 1, 3])
        self.channels //= 4
        return self.conv(self.node("Softmax", bins, axis=1), 1)

    @kind(2)
    def grid_sample(self, x):
        whole, grid = self.channels, self.node("Transpose", self.node("Tanh", self.conv(x, 2)), perm=[0, 2, 3, 1])
        self.channels = whole
        return self.node("GridSample", x, grid, padding_mode=self.pick("zeros", "border"))

    @kind(1, 2)
    def gather(self, x):
        axis = self.pick(*range(1, 2 + self.rank))
        return self.node("Gather", x, self.numbers.permutation(self.shape[axis]), axis=axis)

    @kind(1, 2, 3)
    def reduction(self, x):
        axes = sorted(self.rng.sample(range(1, 2 + self.rank), self.rng.randint(1, self.rank)))
        self.notes.append(axes)
        return self.node("Sub", x, self.node(self.pick("ReduceMean", "ReduceMax", "ReduceL2"), x, axes))

    @kind(2, 3)
    def transposition(self, x):
        order = [0, 1, *self.rng.sample(range(2, 2 + self.rank), self.rank)]
        self.notes.append(order)
        return self.node("Transpose", x, perm=order)

    @kind(2)
    def einsum(self, x):
        whole, self.channels = self.channels, self.pick(20, 100)
        return self.node("Einsum", self.normal(self.channels, whole, terms=whole), x, equation="qc,bchw->bqhw")


def random_case(seed, kinds=tuple(KINDS), most=MOST_ELEMENTS):
    """Return a model, its input, and what it is."""
    rng, name = random.Random(seed), kinds[seed % len(kinds)]
    rank, mode = rng.choice(KINDS[name]), rng.choice(("fixed", "mixed", "symbolic"))
    shape = [most + 1]
    while not most // 16 <= math.prod(shape) <= most:
        shape = [rng.choice((1, 1, 2)), rng.choice(WIDTHS), *(rng.choice(SIDES[rank]) for _ in range(rank))]
    layers, activations = Layers(seed, shape), ("", "", "", "", "Relu", "PRelu", "silu", "gelu", "affine")
    before, after = rng.random() < 0.75, rng.random() < 0.6
    # A stride makes each later size a quotient.
    stride = layers.pick(1, 2) if before and rank < 3 else 1
    x = layers.conv("x", shape[1], stride=stride) if before else "x"
    x = getattr(layers, name)(layers.activation(x, layers.pick(*activations)))
    x = layers.activation(x, layers.pick(*activations))
    x = layers.conv(x, 32, layers.pick(1, 3)) if after else x
    layers.shape = shape = [*shape[:2], *(side * stride for side in shape[2:])]
    title = f"{'conv, ' * before}{name}{tuple(layers.notes)}{', conv' * after} {shape} {mode}"
    return layers.model(x, mode), layers.normal(*shape).astype("float32"), title


def run(seed):
    """Compare a small case with ONNX Runtime."""
    network, x, title = random_case(seed, most=MOST_ELEMENTS // 16)
    [actual], [wanted] = tenloom.compile(network).run({"x": x}), expected(network, {"x": x})
    scale = max(1, np.abs(wanted).max())
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * scale, strict=True, err_msg=title)
