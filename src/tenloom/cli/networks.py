"""The built-in networks, made in memory as ONNX models with random weights.

A sample image goes through each network as it is made, and gives every batch norm real statistics. Without
them the activations would vanish or explode, and any result would compare equal.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.runtime.model import Array

_IMAGE, _CLASSES = (1, 3, 224, 224), 1000


class _Value(NamedTuple):
    name: str
    sample: Array

    @property
    def channels(self) -> int:
        return int(self.sample.shape[1])


class _Network:
    def __init__(self) -> None:
        import onnx  # Slow to import, and every command lists these networks.

        from tenloom.topi import testing

        self._onnx, self._numpy, self._random = onnx, testing, np.random.default_rng(0)
        self._nodes: list[Any] = []
        self._weights: list[Any] = []
        self.image = _Value("image", self._random.standard_normal(_IMAGE, np.float32))

    def _node(self, operator: str, name: str, inputs: Sequence[Any], sample: Array, **attributes: Any) -> _Value:
        names = [each.name if isinstance(each, _Value) else f"{name}.{at}" for at, each in enumerate(inputs)]
        for each, text in zip(inputs, names, strict=True):
            if not isinstance(each, _Value):
                self._weights.append(self._onnx.numpy_helper.from_array(np.asarray(each, np.float32), text))
        self._nodes.append(self._onnx.helper.make_node(operator, names, [name], name, **attributes))
        return _Value(name, sample.astype(np.float32))

    def _weight(self, *shape: int) -> Array:
        scale = np.float32(2 * np.sqrt(3 / np.prod(shape[1:])))
        return (self._random.random(shape, np.float32) - np.float32(0.5)) * scale

    def convolve(self, name: str, x: _Value, channels: int, size: int, stride: int = 1, groups: int = 1) -> _Value:
        """A convolution and its batch norm."""
        weight = self._weight(channels, x.channels // groups, size, size)
        sample = self._numpy.conv2d_nchw_python(x.sample, weight, stride, size // 2, groups)
        x = self._node("Conv", name, [x, weight], sample, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        mean, variance = (statistic(x.sample, (0, 2, 3), keepdims=True) for statistic in (np.mean, np.var))
        gain, bias = self._random.uniform(0.5, 1, mean.shape), self._random.uniform(0, 0.5, mean.shape)
        sample = (x.sample - mean) * (gain / np.sqrt(variance + 1e-5)).astype(np.float32) + bias.astype(np.float32)
        statistics = [each.ravel() for each in (gain, bias, mean, variance)]
        return self._node("BatchNormalization", f"{name}.norm", [x, *statistics], sample)

    def relu(self, x: _Value) -> _Value:
        return self._node("Relu", f"{x.name}.relu", [x], np.maximum(x.sample, 0))

    def relu6(self, x: _Value) -> _Value:
        return self._node("Clip", f"{x.name}.relu6", [x, 0, 6], np.clip(x.sample, 0, 6))

    def add(self, name: str, x: _Value, y: _Value) -> _Value:
        return self._node("Add", name, [x, y], x.sample + y.sample)

    def max_pool(self, name: str, x: _Value) -> _Value:
        padded = np.pad(x.sample, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
        taps = [padded[..., row:, column:][..., : x.sample.shape[2] : 2, : x.sample.shape[3] : 2]
                for row, column in itertools.product(range(3), repeat=2)]  # fmt: skip
        return self._node("MaxPool", name, [x], np.max(taps, 0), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def classifier(self, x: _Value) -> Any:
        """Add the last layers, and return the model."""
        helper, float32 = self._onnx.helper, self._onnx.TensorProto.FLOAT
        x = self._node("GlobalAveragePool", "average", [x], x.sample.mean((2, 3), keepdims=True))
        x = self._node("Flatten", "flatten", [x], x.sample[..., 0, 0])
        weight, bias = self._weight(_CLASSES, x.channels), self._random.uniform(-0.1, 0.1, _CLASSES)
        x = self._node("Gemm", "logits", [x, weight, bias], x.sample @ weight.T + bias, transB=1)
        ends = ([helper.make_tensor_value_info(each.name, float32, each.sample.shape)] for each in (self.image, x))
        graph = helper.make_graph(self._nodes, "network", *ends, initializer=self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _resnet(depths: Sequence[int], *, bottleneck: bool) -> Any:
    """He et al., 2015, with a bottleneck's stride in its 3x3 convolution."""
    net = _Network()
    x = net.max_pool("pool", net.relu(net.convolve("stem", net.image, 64, 7, 2)))
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, width, stride = f"stage{stage + 1}.{block + 1}", 64 << stage, 2 if stage and not block else 1
            y = net.relu(net.convolve(f"{name}.reduce", x, width, 1)) if bottleneck else x
            y = net.relu(net.convolve(f"{name}.conv", y, width, 3, stride))
            y = net.convolve(f"{name}.last", y, *((4 * width, 1) if bottleneck else (width, 3)))
            if x.sample.shape != y.sample.shape:
                x = net.convolve(f"{name}.shortcut", x, y.channels, 1, stride)
            x = net.relu(net.add(f"{name}.add", x, y))
    return net.classifier(x)


def _mobilenet_v2() -> Any:
    """Sandler et al., 2018."""
    net = _Network()
    x = net.relu6(net.convolve("stem", net.image, 32, 3, 2))
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for stage, (channels, depth, stride) in enumerate(stages):
        for block in range(depth):
            name = f"stage{stage + 1}.{block + 1}"
            y = net.relu6(net.convolve(f"{name}.expand", x, 6 * x.channels, 1)) if stage else x
            y = net.relu6(net.convolve(f"{name}.depthwise", y, y.channels, 3, 1 if block else stride, y.channels))
            y = net.convolve(f"{name}.project", y, channels, 1)
            x = net.add(f"{name}.add", x, y) if block else y
    return net.classifier(net.relu6(net.convolve("head", x, 1280, 1)))


# Each returns an `onnx.ModelProto`, with the input `image` and the output `logits`.
NETWORKS: dict[str, Callable[[], Any]] = {
    "resnet18": functools.partial(_resnet, (2, 2, 2, 2), bottleneck=False),
    "resnet50": functools.partial(_resnet, (3, 4, 6, 3), bottleneck=True),
    "mobilenet_v2": _mobilenet_v2,
}
