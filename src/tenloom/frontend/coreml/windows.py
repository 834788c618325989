"""The layers that work on the height and the width."""

import math
from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.coreml.values import as_batch, choice, image_shape, pair, shape_of, weights
from tenloom.relay import Expr, nn

Edges = list[tuple[Any, Any]]  # What is added before and after the height, and the width.


def _borders(amounts: Any) -> Edges:
    edges = [(edge.startEdgeSize, edge.endEdgeSize) for edge in amounts.borderAmounts] or [(0, 0)] * 2
    if len(edges) != 2:
        raise ProgramError(f"it pads {len(edges)} axes, not the height and the width")
    return edges


def _shared(total: int, same: Any) -> tuple[int, int]:
    """Divide padding between the two ends."""
    less, more = max(total, 0) // 2, (max(total, 0) + 1) // 2
    return (less, more) if choice(same, "asymmetryMode") == "BOTTOM_RIGHT_HEAVY" else (more, less)


def _extents(x: Expr) -> list[int]:
    sizes = image_shape(x)[1:]
    if not all(isinstance(size, int) for size in sizes):
        raise ProgramError("it needs a fixed height and width. Give them in the input's shape.")
    return sizes


def _edges(params: Any, x: Expr, reach: Sequence[int], strides: Sequence[int]) -> Edges:
    if not params.HasField("same"):
        return _borders(params.valid.paddingAmounts)
    sizes = [1, 1] if tuple(strides) == (1, 1) else _extents(x)  # With no stride, every size needs the same.
    axes = zip(sizes, reach, strides, strict=True)
    return [_shared(span - 1 - (size - 1) % step, params.same) for size, span, step in axes]


def _padding(edges: Edges) -> list[Any]:
    return [edge[end] for end in (0, 1) for edge in edges]


def _deconvolution(params: Any, x: Expr, window: Sequence[int], strides: Sequence[int]) -> Expr:
    groups, sizes = params.nGroups or 1, _extents(x)
    weight = weights(params.weights, [params.kernelChannels, params.outputChannels // groups, *window], "weight", 1)
    whole = [(size - 1) * step + taps for size, step, taps in zip(sizes, strides, window, strict=True)]
    if params.HasField("same"):
        wanted = params.outputShape or [size * step for size, step in zip(sizes, strides, strict=True)]
        before = [_shared(have - want, params.same)[0] for have, want in zip(whole, wanted, strict=False)]
    else:
        edges = _borders(params.valid.paddingAmounts)
        wanted = params.outputShape or [have - sum(edge) for have, edge in zip(whole, edges, strict=True)]
        before = [edge[0] for edge in edges]
    after = [have - cut - want for have, cut, want in zip(whole, before, pair(wanted, 1, "outputShape"), strict=True)]
    padding, extra = [*before, *(max(cut, 0) for cut in after)], [max(-cut, 0) for cut in after]
    return nn.conv2d_transpose(x, weight, strides, padding, groups=groups, output_padding=extra)


def convolution(params: Any, blob: Expr) -> Expr:
    """Convolve, or deconvolve."""
    window, strides = pair(params.kernelSize, 3, "kernelSize"), pair(params.stride, 1, "stride")
    dilation = pair(params.dilationFactor, 1, "dilationFactor")

    def apply(x: Expr) -> Expr:
        if params.isDeconvolution:
            result = _deconvolution(params, x, window, strides)
        else:
            weight = weights(params.weights, [params.outputChannels, params.kernelChannels, *window], "weight")
            reach = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilation, strict=True)]
            padding = _padding(_edges(params, x, reach, strides))
            result = nn.conv2d(x, weight, strides, padding, dilation, params.nGroups or 1)
        return nn.bias_add(result, weights(params.bias, [params.outputChannels], "bias")) if params.hasBias else result

    return as_batch(blob, apply)


def _global_pooling(kind: str, x: Expr) -> Expr:
    if kind == "L2":
        return relay.sqrt(relay.sum(x * x, axis=(2, 3), keepdims=True))
    return nn.global_max_pool2d(x) if kind == "MAX" else nn.global_avg_pool2d(x)


def pooling(params: Any, blob: Expr) -> Expr:
    """Take the maximum, the average or the norm of each window."""
    kind, to_the_end = choice(params, "type"), params.HasField("includeLastPixel")

    def apply(x: Expr) -> Expr:
        if params.globalPooling:
            return _global_pooling(kind, x)
        window, strides = pair(params.kernelSize, 3, "kernelSize"), pair(params.stride, 1, "stride")
        amounts = list(params.includeLastPixel.paddingAmounts) or [0, 0]
        padding = amounts * 2 if to_the_end else _padding(_edges(params, x, window, strides))
        sliding = x, window, strides, (1, 1), padding
        if kind == "AVERAGE":
            return nn.avg_pool2d(*sliding, ceil_mode=to_the_end, count_include_pad=not params.avgPoolExcludePadding)
        return (nn.max_pool2d if kind == "MAX" else nn.lp_pool)(*sliding, ceil_mode=to_the_end)

    return as_batch(blob, apply)


def padding(params: Any, blob: Expr) -> Expr:
    """Extend the height and the width."""
    mode = {"reflection": "reflect", "replication": "edge"}.get(params.WhichOneof("PaddingType"), "constant")
    widths = [*[(0, 0)] * (len(shape_of(blob)) - 2), *_borders(params.paddingAmounts)]
    return nn.pad(blob, widths, params.constant.value, mode)


def upsample(params: Any, blob: Expr) -> Expr:
    """Enlarge the height and the width by a factor."""
    factors = pair(params.fractionalScalingFactor or params.scalingFactor, 1, "scalingFactor")
    method, grid = "nearest_neighbor", "asymmetric"
    if choice(params, "mode") == "BILINEAR":
        grids = {"DEFAULT": grid, "ALIGN_CORNERS_TRUE": "align_corners", "ALIGN_CORNERS_FALSE": "half_pixel"}
        method, grid = "linear", grids[choice(params, "linearUpsampleMode")]
    if params.fractionalScalingFactor:
        size = [math.floor(extent * factor) for extent, factor in zip(_extents(blob), factors, strict=True)]
    else:
        size = [extent * factor for extent, factor in zip(image_shape(blob)[1:], factors, strict=True)]
    return as_batch(blob, lambda x: relay.image.resize2d(x, size, method=method, coordinate_transformation_mode=grid))
