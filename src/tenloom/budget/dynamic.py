"""Layers in int8 between float32 tensors. Each row or image is scaled as the model runs, so no input saturates."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom import te
from tenloom.base import dtypes
from tenloom.budget.calibration import Statistics
from tenloom.budget.graphs import with_results
from tenloom.budget.layers import Array, Layer, along
from tenloom.budget.rounding import Rounded, rounded
from tenloom.budget.smoothing import smoothing_gains
from tenloom.ir import ops
from tenloom.relay import qnn
from tenloom.relay.expr import Constant, Expr, Function
from tenloom.relay.operator import operator
from tenloom.topi.stages import combined, define, mapped, spans, stretched

_LEVELS = 255
# How many of the levels lie below zero. With few choices, alike layers share their kernels.
_ZERO_POINTS = 1, 16, 32, 64, 128, 192, 240
_LEAST_BITS = 1 << 23  # Those of the smallest normal float.
# Adding this leaves a small number, rounded to an integer, in a float's low bits.
_ROUNDER = 1.5 * 2**23


def _largest(shape: Sequence[Any], axes: Sequence[int], bits: Callable[[Any], Any]) -> te.Tensor:
    """Return the largest of some magnitudes along some axes. They are ordered by their bits, with NaN above all."""
    inner = dict(zip(axes, spans([shape[axis] for axis in axes]), strict=True))

    def peak(at: Any) -> Any:
        return te.max(bits([inner.get(axis, index) for axis, index in enumerate(at)]), axis=list(inner.values()))

    peaks = define([1 if axis in inner else size for axis, size in enumerate(shape)], peak, "peak", "comm_reduce")
    return mapped(peaks, lambda each: ops.reinterpret("float32", ops.binary("max", each, _LEAST_BITS)), "scale")


@operator("int8.row_scale")
def _row_scale(data: te.Tensor, gains: te.Tensor, axis: int, zero_point: int) -> te.Tensor:
    """Return the finest scale that holds each row times its gains. A NaN or an infinity stays in it."""

    def bits(at: Any) -> Any:
        value = data(*at) * stretched(gains, at)
        step = value * ops.conditional("select", value > 0, 1 / (_LEVELS - zero_point), -1 / zero_point)
        return ops.reinterpret("int32", abs(step))

    return _largest(data.shape, [axis % data.ndim], bits)


@operator("int8.common_scale")
def _common_scale(scales: te.Tensor, axes: tuple[int, ...]) -> te.Tensor:
    """Return the coarsest of some scales."""
    return _largest(scales.shape, axes, lambda at: ops.reinterpret("int32", scales(*at)))


@operator("int8.quantize")
def _quantize(data: te.Tensor, gains: te.Tensor, inverse: te.Tensor, zero_point: int, dtype: str) -> te.Tensor:
    """Round data that its scale is known to hold."""

    def element(value: Any, gain: Any, factor: Any) -> Any:
        return ops.reinterpret("int32", te.fma(value * gain, factor, _ROUNDER + zero_point)).astype(dtype)

    return combined("quantize", element, data, gains, inverse)


class _Reading(NamedTuple):
    gains: Array
    zero_point: int


def _reading(statistics: Statistics, layers: Sequence[Layer]) -> _Reading:
    rows = statistics.rows
    low, high = (rows, rows) if layers[0].is_pointwise else statistics.ends

    def steps(gains: Any, zero_point: int) -> Array:
        return np.asarray(np.maximum(high * (gains / (_LEVELS - zero_point)), low * (-gains / zero_point)))

    def best_zero_point(gains: Any) -> int:
        above, below = (high * gains).max(1), (low * -gains).max(1)
        return min(_ZERO_POINTS, key=lambda zero: np.square(np.maximum(above / (_LEVELS - zero), below / zero)).sum())

    weights = [each.weights for each in layers]
    # In steps of the data, and of weights that reach 127.
    gains = smoothing_gains(steps(127.0, best_zero_point(1.0)), rows.std(0), weights).astype("float32")
    return _Reading(gains, best_zero_point(gains))


class DynamicInt8:
    """The int8 forms of some layers. `statistics` gives those of what a layer reads."""

    def __init__(self, layers: Sequence[Layer], statistics: Callable[[Layer], Statistics], dtype: str) -> None:
        self._dtype = dtype
        self._readings: dict[Hashable, _Reading] = {}
        self._weights: dict[Layer, Rounded] = {}
        for each in layers:
            seen = statistics(each)
            if each.reading not in self._readings:
                self._readings[each.reading] = _reading(seen, [x for x in layers if x.reading == each.reading])
            gains = self._readings[each.reading].gains.astype("float64")
            weights = each.weights / gains.reshape(*each.weights.shape[:2], 1, 1)
            self._weights[each] = rounded(weights, seen.rows * gains, seen.mean * gains)

    def result(self, layer: Layer, source: Expr, shared: dict[Hashable, Any]) -> Expr:
        """Return a layer's result. `shared` keeps the quantized data for the other layers of the graph."""
        if layer.reading not in shared:
            (gains, zero), rows = self._readings[layer.reading], layer.rows(source)
            factors = Constant(along(gains, layer.channel_axis, rows))
            scale = _row_scale(rows, factors, layer.channel_axis, zero)
            scale = _common_scale(scale, layer.window_axes) if layer.window_axes else scale
            zero += dtypes.integer_range(self._dtype)[0]
            values = _quantize(rows, factors, Constant(np.float32(1)) / scale, zero, self._dtype)
            shared[layer.reading] = qnn.Quantized(values, 1, zero), scale
        (data, scale), weights = shared[layer.reading], self._weights[layer]
        sums = qnn.dequantize(layer.sums(data, weights.values, weights.scales))
        bias = along((layer.bias + weights.correction).astype("float32"), layer.channel_axis, sums)
        return layer.finished(sums * scale + Constant(bias))

    def applied(self, function: Function, layers: Sequence[Layer]) -> Function:
        """Return a graph with some of its layers in int8."""
        shared: dict[Hashable, Any] = {}
        return with_results(function, layers, lambda each, source, _: self.result(each, source, shared))
