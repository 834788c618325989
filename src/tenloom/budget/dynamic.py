"""Layers in int8 between float32 tensors. Each row or image is scaled as the model runs, so no input saturates."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom import te
from tenloom.base import dtypes
from tenloom.budget.calibration import Statistics
from tenloom.budget.layers import Array, Layer, along
from tenloom.budget.rounding import Rounded, rounded
from tenloom.budget.smoothing import smoothing_gains
from tenloom.ir import ops
from tenloom.relay import qnn
from tenloom.relay.expr import Constant, Expr
from tenloom.relay.operator import operator
from tenloom.topi.stages import combined, define, mapped, spans, stretched

_LEVELS = 255
# How many of the levels lie below zero. With few choices, alike layers share their kernels.
_ZERO_POINTS = 1, 16, 32, 64, 128, 192, 240
_SMALLEST_NORMAL = 2.0**-126
# Adding this leaves a small number, rounded to an integer, in a float's low bits.
_ROUNDER = 1.5 * 2**23


@operator("int8.scale")
def _scale(data: te.Tensor, gains: te.Tensor, axes: tuple[int, ...], zero_point: int) -> te.Tensor:
    """Return the finest scale that holds the data times its gains, along some axes. A NaN or an infinity stays in it."""
    inner = dict(zip(axes, spans([data.shape[axis] for axis in axes]), strict=True))

    def peak(at: Any) -> Any:
        place = [inner.get(axis, index) for axis, index in enumerate(at)]
        value = data(*place) * stretched(gains, place)
        step = value * ops.conditional("select", value > 0, 1 / (_LEVELS - zero_point), -1 / zero_point)
        # Magnitudes are ordered by their bits, which puts NaN above all.
        return te.max(ops.reinterpret("int32", abs(step)), axis=list(inner.values()))

    peaks = define([1 if axis in inner else size for axis, size in enumerate(data.shape)], peak, "peak", "comm_reduce")
    least = int(np.float32(_SMALLEST_NORMAL).view("int32"))
    return mapped(peaks, lambda bits: ops.reinterpret("float32", ops.binary("max", bits, least)), "scale")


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
            scale = _scale(rows, factors, layer.scale_axes(), zero)
            zero += dtypes.integer_range(self._dtype)[0]
            values = _quantize(rows, factors, Constant(np.float32(1)) / scale, zero, self._dtype)
            shared[layer.reading] = qnn.Quantized(values, 1, zero), scale
        (data, scale), weights = shared[layer.reading], self._weights[layer]
        sums = qnn.dequantize(layer.sums(data, weights.values, weights.scales))
        bias = along((layer.bias + weights.correction).astype("float32"), layer.channel_axis, sums)
        return layer.finished(sums * scale + Constant(bias))
