"""Static int8 quantization, for microcontrollers: scales come from calibration, and tensors stay int8."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.budget.calibration import Statistics
from tenloom.budget.layers import Layer, layers_of, operands_of
from tenloom.budget.rounding import Rounded, rounded
from tenloom.budget.smoothing import smoothing_gains
from tenloom.ir.expr import Load
from tenloom.relay import qnn
from tenloom.relay.control import all_functions
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple, layer
from tenloom.relay.inference import instance_of
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.qnn import Encoding, Quantized
from tenloom.relay.types import TensorType
from tenloom.relay.visit import post_order, rewrite, users
from tenloom.runtime.model import Array
from tenloom.te.tensor import ComputeOp

# In fixed point, as TFLite does, so that no FPU is needed.
_ROUNDING = "double"
_LOW, _HIGH = dtypes.integer_range("int8")
_LARGEST_BIAS = 2**29
_DEVIATIONS = 4
_SMALLEST_SCALE = 2.0**-100
_LAYOUTS = ("NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC")


def _is_float32(value: Expr) -> bool:
    return isinstance(value.checked_type, TensorType) and value.checked_type.dtype == "float32"


def _only_moves(call: Call) -> bool:
    instance = instance_of(call)
    stage = instance.outputs[0].op
    value = stage.formula.values[0] if isinstance(stage, ComputeOp) and not stage.reduce_axis else None
    return stage is instance.inputs[0].op or (isinstance(value, Load) and value.source is instance.inputs[0])


def _averaged_axes(call: Call) -> list[int] | None:
    attrs, rank = call.attrs, len(call.args[0].checked_type.shape)
    if call.op.name == "nn.global_avg_pool2d" and attrs.layout in _LAYOUTS:
        return [attrs.layout.index(letter) for letter in "HW"]
    if call.op.name != "mean" or attrs.exclude:
        return None
    return list(range(rank)) if attrs.axis is None else [int(axis) % rank for axis in np.atleast_1d(attrs.axis)]


def _kind(node: Expr) -> str | None:
    """Say how a call can work on int8, if it can."""
    if not isinstance(node, Call) or not node.args or not _is_float32(node) or node.attrs.get("out_layout"):
        return None
    name, operands, attrs = node.op.name, operands_of(node), node.attrs
    if not all(map(_is_float32, operands)):
        return None
    if name == "add" or (name == "concatenate" and isinstance(node.args[0], Tuple)):
        return name
    if len(operands) != 1 or operands[0] is not node.args[0]:
        return None
    if name in ("nn.relu", "clip"):
        return "clip" if _ends(node)[0] <= _ends(node)[1] else None
    if name.startswith("nn.avg_pool") and attrs.layout in _LAYOUTS:
        return None if attrs.count_include_pad and np.any(attrs.padding) else "average"
    if _averaged_axes(node):
        return "mean"
    return "move" if name.startswith(("nn.max_pool", "nn.global_max_pool")) or _only_moves(node) else None


def _ends(clip: Call) -> tuple[float, float]:
    low, high = clip.attrs.get("a_min", 0), clip.attrs.get("a_max")
    return -np.inf if low is None else low, np.inf if high is None else high


def _readers(function: Function) -> dict[Expr, list[Expr]]:
    """Return the nodes from the last, with their readers. A tuple only passes values on."""
    readers: dict[Expr, list[Expr]] = {}
    for node, direct in reversed(users(function).items()):
        readers[node] = [each for user in direct for each in (readers[user] if isinstance(user, Tuple) else [user])]
    return readers


def _in_integers(function: Function, layers: Sequence[Layer], can_store: Callable[[Expr], bool]) -> dict[Expr, None]:
    """Return the calls, other than layers, that work on int8: those that can, and whose readers all take it."""
    calls, results = {each.call for each in layers}, {each.result for each in layers_of(function)}
    found: dict[Expr, None] = {}
    for node, readers in _readers(function).items():
        is_wanted = readers and all(each in calls or each in found for each in readers)
        if is_wanted and node not in results and _kind(node) and all(map(can_store, [node, *operands_of(node)])):
            found[node] = None
    return found


def tensors_to_calibrate(function: Function, layers: Sequence[Layer]) -> list[Expr]:
    """Return the tensors that may be stored in int8."""
    between = _in_integers(function, layers, lambda value: True)
    return list(
        dict.fromkeys([*(x.source for x in layers), *(x for node in between for x in (node, *operands_of(node)))])
    )


def _reach(peaks: Array) -> float:
    return float(max(peaks.max(), peaks.mean() + _DEVIATIONS * peaks.std(ddof=int(len(peaks) > 1))))


def _encoding(ends: Array) -> Encoding:
    """`ends` has the axes (end, run, channel). Other inputs get room by how much the runs' own extremes vary."""
    lows, highs = np.minimum(ends[0].min(1), 0), np.maximum(ends[1].max(1), 0)
    low, high = -_reach(-lows), _reach(highs)
    scale = float(np.float32(max((high - low) / (_HIGH - _LOW), _SMALLEST_SCALE)))
    return Encoding(scale, int(np.clip(np.rint(_LOW - low / scale), _LOW, _HIGH)))


def _clipped(to: Encoding, ends: tuple[float, float]) -> Encoding:
    """Return an encoding whose limits clip. With a scale for each channel, the ends must be zero or infinite."""
    low, high = (np.rint(np.array(ends) / to.scale.max()) + to.zero_point).clip(*to.limits or (_LOW, _HIGH))
    return Encoding(to.scale, to.zero_point, to.dtype, (low, high), to.axis)


class StaticInt8:
    """The int8 forms of some layers. `seen` has the statistics of tensors, by the axis of their channels."""

    def __init__(
        self, function: Function, layers: Sequence[Layer], seen: Mapping[tuple[Expr, int], Statistics]
    ) -> None:
        self._encodings = {x: _encoding(own.ends) for (x, axis), own in seen.items() if axis == -1 and own.is_usable}
        self._gains: dict[Expr, Array] = {}
        self._weights: dict[Layer, Rounded] = {}
        readers, results = _readers(function), {each.result for each in layers}
        for each in layers:
            source, statistics = each.source, seen[each.source, each.axis]
            alike = [x for x in layers if x.source is source and x.axis == each.axis]
            is_relu = isinstance(source, Call) and source.op.name == "nn.relu"
            is_result = (source._operands[0] if is_relu else source) in results
            # A layer rescales each of its filters anyway, so gains on what it alone passes to others cost nothing.
            if is_result and len(alike) == len(readers[source]) and source not in self._gains:
                self._smooth(source, each.axis, statistics, [x.weights for x in alike])
            gains = self._gains.get(source, np.ones_like(statistics.mean))
            scale = (self._encodings[source].scale * gains).max()
            weights = each.weights / gains.reshape(*each.weights.shape[:2], 1, 1)
            least = np.abs(each.bias) / (scale * _LARGEST_BIAS)
            self._weights[each] = rounded(weights, statistics.rows * gains, statistics.mean * gains, least)

    def _smooth(self, source: Expr, axis: int, statistics: Statistics, weights: Sequence[Array]) -> None:
        peaks = np.abs(statistics.ends).max((0, 1))[None] * (_HIGH / (_HIGH - _LOW))
        # Half of the way, since a channel that was quiet in the samples would saturate first.
        gains = self._gains[source] = np.sqrt(smoothing_gains(peaks, statistics.rows.std(0), weights))
        common = _encoding(statistics.ends * gains)
        self._encodings[source] = Encoding(common.scale / gains, common.zero_point, axis=axis)

    def _sums(self, own: Layer, data: Quantized) -> Quantized:
        weights, gains = self._weights[own], self._gains.get(own.source)
        scale = float(data.scale if gains is None else data.scale.flat[0] * gains[0])
        bias = np.rint((own.bias + weights.correction) / (scale * weights.scales)).clip(-_LARGEST_BIAS, _LARGEST_BIAS)
        rows = Quantized(own.rows(data.values), scale, data.zero_point)
        return own.sums(rows, weights.values, weights.scales, bias.astype("int32"))

    def result(self, layer: Layer, source: Expr, shared: dict[Hashable, Any]) -> Expr:
        """Return a layer's result in float32. `shared` keeps quantized data for the other layers of the graph."""
        if source not in shared:
            shared[source] = qnn.quantize(source, self._encodings[layer.source], "even")
        return layer.finished(qnn.dequantize(self._sums(layer, shared[source])))

    def applied(self, function: Function, layers: Sequence[Layer]) -> Function:
        """Return a graph with some of its layers, and what lies between those, in int8."""
        between = _in_integers(function, layers, self._encodings.__contains__)
        writer = _Writer(self._encodings, between, {each.result: each for each in layers}, self._sums)
        changed: Function = rewrite(function, writer.rule)
        return changed


class _Writer:
    """Gives each node its float32 form and its int8 one. Whichever nothing reads is no part of the result."""

    def __init__(
        self,
        encodings: Mapping[Expr, Encoding],
        between: Mapping[Expr, None],
        layers: Mapping[Expr, Layer],
        sums: Callable[[Layer, Quantized], Quantized],
    ) -> None:
        self._encodings, self._between, self._layers, self._sums = encodings, between, layers, sums
        self._floats: dict[Expr, Expr] = {}
        self._stored: dict[Expr, Quantized] = {}
        # For the nodes that round into any encoding, so that a clip after one costs nothing.
        self._rounders: dict[Expr, Callable[[Encoding], Quantized]] = {}

    def _int8(self, node: Expr) -> Quantized:
        if node not in self._stored:
            self._stored[node] = self._rounded(node, self._encodings[node])
        return self._stored[node]

    def _rounded(self, node: Expr, to: Encoding) -> Quantized:
        if node not in self._rounders:
            return qnn.quantize(self._floats[node], to, "even")
        with layer(self._layers[node].name if node in self._layers else getattr(node, "origin", "")):
            return self._rounders[node](to)

    def _layer(self, own: Layer) -> Expr:
        sums = self._sums(own, self._int8(own.source))

        def rounder(to: Encoding) -> Quantized:
            if to.scale.ndim and to.axis != own.result_axis:
                return qnn.quantize(own.finished(qnn.dequantize(sums)), to, "even")
            in_place = Encoding(to.scale, to.zero_point, to.dtype, to.limits, own.channel_axis)
            return to._of(own.finished(qnn.requantize(sums, in_place, _ROUNDING).values))

        self._rounders[own.result] = rounder
        return own.finished(qnn.dequantize(sums))

    def _between_layers(self, call: Call) -> None:
        kind, attrs, first = _kind(call), call.attrs, operands_of(call)[0]
        if kind == "clip" and first not in self._stored:
            self._rounders[call] = lambda to: self._rounded(first, _clipped(to, _ends(call)))
            return
        parts = list(map(self._int8, operands_of(call)))
        data = parts[0]
        if kind == "clip":
            self._rounders[call] = lambda to: qnn.requantize(data, _clipped(to, _ends(call)), _ROUNDING)
        elif kind == "add":
            self._rounders[call] = lambda to: qnn.add(data, parts[1], to, _ROUNDING)
        elif kind == "concatenate":
            self._rounders[call] = lambda to: qnn.concatenate(parts, attrs.axis, to, _ROUNDING)
        elif kind == "mean":
            axes = _averaged_axes(call) or ()
            self._rounders[call] = lambda to: qnn.mean(data, axes, attrs.get("keepdims", True), to, _ROUNDING)
        elif kind == "average":
            window = attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding, attrs.layout, attrs.ceil_mode
            self._stored[call] = qnn.avg_pool(data, *window)
        else:
            self._stored[call] = data._like(Call(call.op, [data.values], attrs))

    def rule(self, node: Expr, original: Expr) -> Expr:
        if original in self._layers:
            with layer(self._layers[original].name):
                node = self._layer(self._layers[original])
        self._floats[original] = node
        if isinstance(original, Call) and original in self._between:
            self._between_layers(original)
        return node


def float_operators(function: Function) -> tuple[str, ...]:
    """Name the calls that compute in floats. Conversions and views do not count."""
    found: dict[str, dict[str, None]] = {}
    for node in (node for each in all_functions(function) for node in post_order(each)):
        if isinstance(node, Call) and node.op.name not in ("qnn.quantize", "qnn.dequantize"):
            values = operands_of(node) if not all(isinstance(x, Constant) for x in operands_of(node)) else []
            if (
                any(getattr(x.checked_type, "dtype", "") in dtypes.FLOATS for x in values)
                and pattern_of(node) is not Pattern.VIEW
            ):
                found.setdefault(node.origin, {})[node.op.name] = None
    return tuple(f"{origin} ({', '.join(names)})" for origin, names in found.items())
