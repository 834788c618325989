"""Dynamic int8 quantization, between float32 tensors. Scales are computed at run time, so no input saturates."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom import te
from tenloom.base import dtypes, progress
from tenloom.budget.calibration import Statistics
from tenloom.budget.graphs import with_results
from tenloom.budget.layers import Layer, along
from tenloom.budget.rotation import parts_for, rotated, rotated_array
from tenloom.budget.rounding import LARGEST, Rounded, rounded
from tenloom.budget.smoothing import WEIGHTS_SHARE, balancing_gains, smoothing_gains
from tenloom.ir import ops
from tenloom.relay import qnn
from tenloom.relay.expr import Constant, Expr, Function
from tenloom.relay.operator import operator
from tenloom.runtime.model import Array
from tenloom.te.narrow.int16 import ROUNDER
from tenloom.te.narrow.norms import magnitude_bits
from tenloom.topi.stages import combined, define, mapped, spans, stretched

_LEVELS = 255
# How many of the levels lie below zero. With few choices, alike layers share their kernels.
_ZERO_POINTS = 1, 16, 32, 64, 128, 192, 240
_LEAST_BITS = 1 << 23  # Those of the smallest normal float.
_MOST_ROWS = 1024
# Rotating is a pass over the data, so it must serve so many filters, and cut the squared error by so much.
_FEWEST_FILTERS, _LEAST_BENEFIT = 128, 1.25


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
        return magnitude_bits(step)

    return _largest(data.shape, [axis % data.ndim], bits)


@operator("int8.common_scale")
def _common_scale(scales: te.Tensor, axes: tuple[int, ...]) -> te.Tensor:
    """Return the coarsest of some scales."""
    return _largest(scales.shape, axes, lambda at: ops.reinterpret("int32", scales(*at)))


@operator("int8.quantize")
def _quantize(data: te.Tensor, gains: te.Tensor, inverse: te.Tensor, zero_point: int, dtype: str) -> te.Tensor:
    """Round data that its scale is known to hold."""

    def element(value: Any, gain: Any, factor: Any) -> Any:
        return ops.reinterpret("int32", te.fma(value * gain, factor, ROUNDER + zero_point)).astype(dtype)

    return combined("quantize", element, data, gains, inverse)


class _InputQuantizer(NamedTuple):
    """How activations are quantized: times per-channel `gains`, and Hadamard-rotated if `parts` is above 1."""

    gains: Array
    zero_point: int
    parts: int = 1

    def of_data(self, rows: Array) -> Array:
        return rotated_array(rows * self.gains, self.parts)

    def of_weights(self, weights: Array) -> Array:
        scaled = weights / (self.gains.astype("float64") * self.parts).reshape(*weights.shape[:2], 1, 1)
        return np.moveaxis(rotated_array(np.moveaxis(scaled, 1, -1), self.parts), -1, 1)


def _squared_steps(low: Array, high: Array, zero_point: int) -> float:
    return float(np.square(np.maximum(high.max(1) / (_LEVELS - zero_point), low.min(1) / -zero_point)).mean())


def _best_zero_point(low: Array, high: Array) -> int:
    ends = low.min(1, keepdims=True), high.max(1, keepdims=True)
    return min(_ZERO_POINTS, key=lambda each: _squared_steps(*ends, each))


def _smoothed(low: Array, high: Array, deviations: Array, weights: Sequence[Array]) -> _InputQuantizer:
    zero = _best_zero_point(low, high)
    # The data's steps, were they as many as the weights' are.
    peaks = np.maximum(high / (_LEVELS - zero), low / -zero) * LARGEST
    gains = smoothing_gains(peaks, deviations, weights).astype("float32")
    return _InputQuantizer(gains, _best_zero_point(low * gains, high * gains))


def _noise(quantizer: _InputQuantizer, rows: Array, weights: Sequence[Array]) -> float:
    """Estimate the squared error of the sums."""
    data, matrices = quantizer.of_data(rows), [quantizer.of_weights(each) for each in weights]
    of_data = _squared_steps(data, data, quantizer.zero_point) * sum(np.square(each).sum() for each in matrices)
    steps = sum(np.square(np.abs(each).max(1) / LARGEST).sum() for each in matrices)
    return float(of_data + WEIGHTS_SHARE * steps * data.var(0).sum())


def _quantizer_for(statistics: Statistics, layers: Sequence[Layer]) -> _InputQuantizer:
    rows, weights = statistics.rows, [each.weights for each in layers]
    few = rows[:: -(-len(rows) // _MOST_ROWS)]
    low, high = (few, few) if layers[0].is_pointwise else statistics.ends
    plain = _smoothed(low, high, rows.std(0), weights)
    parts = parts_for(rows.shape[1])
    if layers[0].channel_axis != -1 or parts == 1 or sum(each.shape[-1] for each in weights) < _FEWEST_FILTERS:
        return plain
    # Random signs keep the channels' means from adding up.
    gains = balancing_gains(rows, weights) * np.random.default_rng(0).choice([-1, 1], rows.shape[1])
    with_rotation = _InputQuantizer(gains.astype("float32"), (_LEVELS + 1) // 2, parts)
    return (
        with_rotation if _noise(with_rotation, few, weights) * _LEAST_BENEFIT < _noise(plain, few, weights) else plain
    )


class DynamicInt8:
    """The int8 forms of some layers. `statistics` gives those of what a layer reads."""

    def __init__(self, layers: Sequence[Layer], statistics: Callable[[Layer], Statistics], dtype: str) -> None:
        self._dtype = dtype
        self._quantizers: dict[Hashable, _InputQuantizer] = {}
        self._weights: dict[Layer, Rounded] = {}
        for done, each in enumerate(layers):
            progress.report("quantizing weights", done, len(layers))
            seen = statistics(each)
            if each.input_key not in self._quantizers:
                self._quantizers[each.input_key] = _quantizer_for(
                    seen, [x for x in layers if x.input_key == each.input_key]
                )
            own = self._quantizers[each.input_key]
            self._weights[each] = rounded(own.of_weights(each.weights), own.of_data(seen.rows), own.of_data(seen.mean))

    def result(self, layer: Layer, source: Expr, shared: dict[Hashable, Any]) -> Expr:
        """Return a layer's result. `shared` keeps the quantized data for the other layers of the graph."""
        if layer.input_key not in shared:
            (gains, zero, parts), rows = self._quantizers[layer.input_key], layer.rows(source)
            if parts > 1:
                rows, gains = rotated(rows, gains, parts), np.ones(1, "float32")
            factors = Constant(along(gains, layer.channel_axis, rows))
            scale = _row_scale(rows, factors, layer.channel_axis, zero)
            scale = _common_scale(scale, layer.window_axes) if layer.window_axes else scale
            zero += dtypes.integer_range(self._dtype)[0]
            values = _quantize(rows, factors, Constant(np.float32(1)) / scale, zero, self._dtype)
            shared[layer.input_key] = qnn.Quantized(values, 1, zero), scale
        (data, scale), weights = shared[layer.input_key], self._weights[layer]
        sums = qnn.dequantize(layer.sums(data, weights.values, weights.scales))
        bias = along((layer.bias + weights.correction).astype("float32"), layer.channel_axis, sums)
        return layer.finished(sums * scale + Constant(bias))

    def applied(self, function: Function, layers: Sequence[Layer]) -> Function:
        """Return a graph with some of its layers in int8."""
        shared: dict[Hashable, Any] = {}
        return with_results(function, layers, lambda each, source, _: self.result(each, source, shared))
