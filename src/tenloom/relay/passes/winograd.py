"""Computes 3x3 convolutions, of volumes too, by Winograd's minimal filtering, where only their rounding can tell.

A layer's error is a few times that of the direct sum, about 1e-6 in relative norm. The direct sum stays wherever
it is better than that: for weights that make it exact or keep a sign or a mask, and for results whose readers
magnify errors. The kernel itself sees to images of a wide range.
"""

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from tenloom.arith.analyzer import Analyzer
from tenloom.base.precision import FULL_PRECISION
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import IntImm, index_const
from tenloom.ir.visit import substitute
from tenloom.relay.conditioning import are_fixed_point, sensitive_values
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.narrow import NarrowConstant
from tenloom.relay.operator import Operator
from tenloom.relay.passes.movement import inverse, permute
from tenloom.relay.visit import rewrite
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.nn.winograd import POINTS, TAPS, Array, convolve, move_weights
from tenloom.topi.sizes import per_axis

# Costs in multiply-adds: fetching a weight from memory, and moving an element of a tile to or from the basis.
_FETCH, _MOVE = 18, 18
_FEWEST_CHANNELS = 16
# What the symbolic height or width of a model's input is taken to be.
_TYPICAL_SIDE = 320
# Weights this far from 1 could overflow or underflow in the basis.
_EXTREME = 2.0**60
# A weight this much smaller than the others is lost in their rounding.
_NEGLIGIBLE = 2.0**-20
# A channel with no weights counts this much, so that its overflow is seen but its size hides no other's range.
_LEAST_GAIN = 2.0**-70
# A filter this much smaller than the typical one is dead.
_DEAD = 2.0**-10
# Dense weights have a few negligible ones by chance: at most so many in a filter, and such a share of all.
_MOST_IN_A_FILTER, _LARGEST_SHARE = 4, 1e-4

_WINOGRAD = {f"nn.conv{rank}d": Operator(f"conv{rank}d_winograd", convolve) for rank in (2, 3)}


def _typical(side: Scalar) -> int:
    guess = Analyzer().simplify(substitute(side, dict.fromkeys(side.free, index_const(_TYPICAL_SIDE))))
    return max(1, guess.value) if isinstance(guess, IntImm) else _TYPICAL_SIDE


def _best_tile(batch: int, size: Sequence[int], channels: int, filters: int) -> int | None:
    """Larger tiles multiply less but have more weights, which a small image has no time to fetch."""

    def time(tile: int) -> float:
        count, positions = batch * math.prod(-(-side // tile) for side in size), (tile + TAPS - 1) ** 2
        moving = count * (channels + filters) * _MOVE if tile > 1 else 0
        return positions * (channels * filters * math.hypot(count, _FETCH) + moving)

    best = min([1, *POINTS], key=time)
    return best if best > 1 and filters >= _FEWEST_CHANNELS else None


def _channel_gains(weight: Array) -> Array | None:
    """Return how much each channel counts, or None if some filter needs the direct sum. The layout ends in IO."""
    weight = weight.reshape(-1, *weight.shape[-2:])
    lows, highs = weight.min((0, 1)), weight.max((0, 1))
    peaks = np.maximum(-lows, highs)
    used = peaks > 1 / _EXTREME
    if not used.any() or not peaks.max() < _EXTREME or (((lows >= 0) | (highs <= 0)) & (peaks > 0)).any():
        return None
    # One tap clears nearly every filter.
    suspects = used & are_fixed_point(weight[:1], peaks).all((0, 1))
    if are_fixed_point(weight[..., suspects], peaks[suspects]).all((0, 1)).any():
        return None
    relative = np.abs(weight)
    largest_sum = relative.sum((0, 1)).max()
    relative /= np.where(used, peaks, 1)
    # Training leaves whole filters and channels dead, which masks no tap of the others.
    live = peaks > np.median(peaks[used]) * _DEAD
    gains = relative.max(0)[:, live].max(1)
    masked = (relative < gains[:, None] * _NEGLIGIBLE).sum((0, 1))[used]
    if masked.max() > _MOST_IN_A_FILTER or masked.sum() > _LARGEST_SHARE * relative.size:
        return None
    scaled: Array = np.maximum(gains / _LEAST_GAIN, 1) * max(1, largest_sum)
    return scaled


def _rule(sensitive: Collection[Expr], node: Expr, original: Expr) -> Expr:
    if not isinstance(node, Call) or node.op.name not in _WINOGRAD:
        return node
    attrs, (data, weight), rank = node.attrs, node.args, len(node.checked_type.shape) - 2
    if not isinstance(weight, Constant) or isinstance(weight, NarrowConstant):
        return node
    image, kernel = f"N{'DHW'[-rank:]}C", f"{'HWD'[:rank]}IO"
    plain = sorted(attrs.data_layout) == sorted(image) and sorted(attrs.kernel_layout) == sorted(kernel)
    if not plain or attrs.out_layout not in ("", attrs.data_layout) or attrs.groups != 1 or original in sensitive:
        return node
    steps = {step for each in (attrs.strides, attrs.dilation) for step in per_axis("conv", "strides", each, rank)}
    taps = weight._array.transpose([attrs.kernel_layout.index(letter) for letter in kernel])
    dtypes = {each.checked_type.dtype for each in (node, data, weight)}
    if steps != {1} or taps.shape[:2] != (TAPS, TAPS) or dtypes != {"float32"}:
        return node
    order = [attrs.data_layout.index(letter) for letter in image]
    batch, *size, _ = (node.checked_type.shape[at] for at in order)
    *planes, height, width = map(_typical, size)
    images = math.prod(planes, start=batch.value if isinstance(batch, IntImm) else 1)
    tile = _best_tile(images, (height, width), math.prod(taps.shape[2:-1]), taps.shape[-1])
    window = [*taps.shape[2:-2], TAPS, TAPS]
    before, after = window_padding("conv", attrs.padding, window)
    # A window of nothing but padding has to give exactly zero.
    pads = zip((*before, *after), window * 2, strict=True)
    if (
        tile is None
        or taps.shape[-2] < _FEWEST_CHANNELS
        or not all(isinstance(n, int) and 0 <= n < most for n, most in pads)
    ):
        return node
    taps = np.ascontiguousarray(taps)
    if (gains := _channel_gains(taps)) is None:
        return node
    constants = map(Constant, (taps, move_weights(taps, tile), gains))
    return permute(_WINOGRAD[node.op.name](permute(data, order), *constants, tile, before, size), inverse(order))


def use_winograd(function: Function) -> Function:
    """Run the pass."""
    precision = function.attrs.get("precision", FULL_PRECISION)
    is_strict = precision.level == "highest" and not precision.layers
    sensitive = sensitive_values(function) if is_strict else ()
    result: Function = rewrite(function, functools.partial(_rule, sensitive))
    return result
