"""The layers that can be int8: matrix products and convolutions of float32 data by constant weights."""

from __future__ import annotations

import collections
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.ir.expr import ONE, ZERO, Load, constant_value
from tenloom.relay import op, qnn
from tenloom.relay.expr import Call, Constant, Expr, Function, layer
from tenloom.relay.inference import instance_of
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.movement import permute, view
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite, users
from tenloom.runtime.model import Array
from tenloom.te.narrow.products import Product
from tenloom.te.tensor import ComputeOp
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.sizes import per_axis

# With more, a sum of products of 8-bit integers might leave int32 no room for a bias.
_MOST_TERMS = 2**30 // (255 * 127)
_CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")


def along(vector: Array, axis: int, value: Expr) -> Array:
    """Shape a vector to run along one axis of a value."""
    rank = len(value.checked_type.shape)
    return vector.reshape([-1 if at == axis % rank else 1 for at in range(rank)])


def operands_of(node: Expr) -> list[Expr]:
    """Return the tensors that a node takes, also within tuples."""
    return [leaf for each in node._operands for leaf in leaves(each)]


class Layer(ABC):
    """A call that sums the channels of `source`, which lie along `axis`. With its bias, it gives `result`.

    `weights` has the axes (group, channel, tap, filter). `sums` and `rows` have their channels at `channel_axis`.
    """

    channel_axis = -1
    result_axis: int | None = None  # Where the filters lie in the result, if that is one axis.

    def __init__(self, call: Call, source: Expr, axis: int, weights: Array) -> None:
        self.name, self.source, self.axis, self.weights = call.origin, source, axis, weights
        self.call, self.result = call, call
        self.bias = np.zeros(weights.shape[0] * weights.shape[-1], "float32")

    @property
    def is_pointwise(self) -> bool:
        """Whether each sum reads one row of channels, so that each row can have a scale of its own."""
        return bool(self.weights.shape[2] == 1)

    @property
    def input_key(self) -> Hashable:
        """A key that is equal for layers that can share their quantized input."""
        return self.source, self.axis, self.channel_axis, self.is_pointwise

    @abstractmethod
    def rows(self, source: Expr) -> Expr:
        """Return the part of the source that the sums read."""

    @abstractmethod
    def sums(self, rows: qnn.Quantized, weights: Array, scales: Array, bias: Array | None = None) -> qnn.Quantized:
        """Return the exact sums of some rows by integer weights, which have a scale for each filter."""

    @property
    def window_axes(self) -> Sequence[int]:
        """The axes along which one sum reads several rows, which must therefore share a scale."""
        return ()

    def finished(self, value: Expr) -> Expr:
        """Arrange the sums as the result is."""
        return value

    def take_bias(self, reader: Expr) -> None:
        """Make the call's only reader a part of the layer, if it adds a constant to each filter."""
        if self.result_axis is None or not isinstance(reader, Call) or reader.op.name != "add":
            return
        constants = [each._array for each in reader.args if isinstance(each, Constant)]
        if len(constants) != 1 or reader.checked_type != self.result.checked_type:
            return
        shape = along(self.bias, self.result_axis, reader).shape
        if constants[0].shape == shape[len(shape) - constants[0].ndim :] and constants[0].size == self.bias.size:
            self.result, self.bias = reader, constants[0].reshape(-1)


class _Matmul(Layer):
    """Any einsum that sums one axis. `order` takes the data's other axes, then the weight's, to the result's."""

    def __init__(self, call: Call, source: Expr, axis: int, matrix: Array, order: Sequence[int]) -> None:
        super().__init__(call, source, axis, matrix.reshape(1, len(matrix), 1, -1))
        self._columns, self._order = matrix.shape[1:], order
        if matrix.ndim == 2 and len(order) - 1 in order:
            self.result_axis = order.index(len(order) - 1)

    def rows(self, source: Expr) -> Expr:
        others = [at for at in range(len(source.checked_type.shape)) if at != self.axis]
        return permute(source, [*others, self.axis])

    def sums(self, rows: qnn.Quantized, weights: Array, scales: Array, bias: Array | None = None) -> qnn.Quantized:
        return qnn.dense(rows, qnn.Quantized(weights[0, :, 0].T, scales, axis=0), bias)

    def finished(self, value: Expr) -> Expr:
        return permute(view(value, [*value.checked_type.shape[:-1], *self._columns]), self._order)


class _Convolution(Layer):
    def __init__(self, call: Call, kernel: Array) -> None:
        """The kernel's axes are the input channels of a group, those of the window, and the filters."""
        self._attrs, self._window = call.attrs, kernel.shape[1:-1]
        self.channel_axis = self.result_axis = call.attrs.data_layout.index("C")
        self._spatial = [at for at, letter in enumerate(call.attrs.data_layout) if letter not in "NC"]
        self._strides = per_axis("conv", "strides", call.attrs.strides, len(self._window))
        grouped = kernel.reshape(len(kernel), math.prod(self._window), call.attrs.groups, -1)
        super().__init__(call, call.args[0], self.channel_axis, np.moveaxis(grouped, 2, 0))

    @property
    def is_pointwise(self) -> bool:
        ends = window_padding("conv", self._attrs.padding, self._window)
        return super().is_pointwise and all(isinstance(size, int) and not size for end in ends for size in end)

    @property
    def input_key(self) -> Hashable:
        return super().input_key, tuple(self._strides) if self.is_pointwise else None

    def rows(self, source: Expr) -> Expr:
        if not self.is_pointwise or set(self._strides) == {1}:
            return source
        ends = [source.checked_type.shape[at] for at in self._spatial]
        return op.strided_slice(source, [0] * len(ends), ends, self._strides, self._spatial)

    @property
    def window_axes(self) -> Sequence[int]:
        return () if self.is_pointwise else self._spatial

    def sums(self, rows: qnn.Quantized, weights: Array, scales: Array, bias: Array | None = None) -> qnn.Quantized:
        attrs, layout = self._attrs, self._attrs.kernel_layout
        kernel = np.moveaxis(weights, 0, 2).reshape(weights.shape[1], *self._window, -1)
        kernel = kernel.transpose(np.argsort(_kernel_axes(attrs)))
        window = 1 if self.is_pointwise else attrs.strides, attrs.padding, attrs.dilation
        filters = qnn.Quantized(kernel, scales, axis=layout.index("O"))
        return qnn.conv(rows, filters, bias, *window, attrs.groups, attrs.data_layout, layout)


def _kernel_axes(attrs: Mapping[str, Any]) -> list[int]:
    spatial = [letter for letter in attrs["data_layout"] if letter not in "NC"]
    return [attrs["kernel_layout"].index(letter) for letter in ("I", *spatial, "O")]


def _convolution(call: Call) -> Layer | None:
    attrs, kernel = call.attrs, call.args[1]
    if not isinstance(kernel, Constant) or attrs.out_layout not in ("", attrs.data_layout):
        return None
    spatial = [letter for letter in attrs.data_layout if letter not in "NC"]
    if [letter for letter in attrs.data_layout if letter in "DHW"] != sorted(spatial):
        return None
    if sorted(attrs.kernel_layout) != sorted(["I", "O", *spatial]):
        return None
    taps = kernel._array.transpose(_kernel_axes(attrs))
    channels = constant_value(call.args[0].checked_type.shape[attrs.data_layout.index("C")])
    if attrs.groups > 1 and channels == taps.shape[-1] == attrs.groups:  # Its O is the groups, and its I their filters.
        taps = np.moveaxis(taps, 0, -1).reshape(1, *taps.shape[1:-1], -1)
    return _Convolution(call, taps) if channels == len(taps) * attrs.groups else None


def _matmul(call: Call) -> Layer | None:
    instance = instance_of(call)
    stage = instance.outputs[0].op
    product = Product.of(stage) if isinstance(stage, ComputeOp) and len(stage.reduce_axis) == 1 else None
    if product is None or not all(isinstance(each, Load) for each in product.factors):
        return None
    given = dict(zip(instance.inputs, operands_of(call), strict=True))
    reads = [each for each in product.factors if isinstance(each, Load) and each.source in given]
    reads.sort(key=lambda read: isinstance(given[read.source], Constant))
    if len(reads) < 2 or not isinstance(weight := given[reads[1].source], Constant):
        return None
    summed = product.op.reduce_axis[0].var
    extents: dict[Any, Any] = {axis.var: span.extent for axis, span in product.op._ranges().items()}
    # Each dimension is run through by an axis of its own, or else has one element.
    indices = [[ZERO if size is ONE else at for at, size in zip(x.indices, x.source.shape, strict=True)] for x in reads]
    pairs = (pair for own, x in zip(indices, reads, strict=True) for pair in zip(own, x.source.shape, strict=True))
    if not all(size is ONE or extents.get(at) is size for at, size in pairs):
        return None
    places = [[place for place, at in enumerate(each) if at is summed] for each in indices]
    if [len(each) for each in places] != [1, 1]:
        return None
    matrix = np.moveaxis(weight._array, places[1][0], 0)
    rows, columns = ([at for at in each if at is not summed] for each in indices)
    matrix = matrix.reshape(len(matrix), *([size for size in matrix.shape[1:] if size != 1] or [1]))
    free = [*rows, *([at for at in columns if at is not ZERO] or [ZERO])]
    wanted = [ZERO if size is ONE else axis.var for axis, size in zip(product.op.axis, product.op.shape, strict=True)]
    unused, order = dict(enumerate(free)), []
    for each in wanted:
        order.append(next((place for place, at in unused.items() if at is each), -1))
        unused.pop(order[-1], None)
    return None if unused or -1 in order else _Matmul(call, given[reads[0].source], places[0][0], matrix, order)


def is_contraction(node: Expr) -> bool:
    """Tell whether a node is a float32 contraction or convolution: the work that narrower arithmetic speeds up."""
    if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
        return False
    # A depthwise convolution is only a window, and a product of one row and one column only a reduction.
    is_named = any(word in node.op.name for word in ("conv", "dense", "matmul"))
    return node.checked_type.dtype == "float32" and (is_named or pattern_of(node) is Pattern.CONTRACTION)


def _layer(call: Call) -> Layer | None:
    kinds = [each.checked_type for each in operands_of(call)]
    if len(kinds) != 2 or not all(isinstance(each, TensorType) and each.dtype == "float32" for each in kinds):
        return None
    if any(size is ZERO for each in kinds for size in each.shape):
        return None
    found = _convolution(call) if call.op.name in _CONVOLUTIONS else _matmul(call)
    if found is None or math.prod(found.weights.shape[1:3]) > _MOST_TERMS or not np.isfinite(found.weights).all():
        return None
    return found


def layers_of(function: Function) -> list[Layer]:
    """Return the layers outside branches and loops, in order."""
    found = []
    for node, readers in users(function).items():
        if is_contraction(node) and isinstance(node, Call) and (each := _layer(node)) is not None:
            if len(readers) == 1:
                each.take_bias(readers[0])
            found.append(each)
    return found


def with_distinct_names(function: Function) -> Function:
    """Number the layers that share a name, as those do that one line of a loop made."""
    seen = collections.Counter[str]()

    def rule(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not is_contraction(original):
            return node
        seen[node.origin] += 1
        if seen[node.origin] == 1:
            return node
        with layer(f"{node.origin} #{seen[node.origin]}"):
            return Call(node.op, node.args, node.attrs)

    result: Function = rewrite(function, rule)
    return result
