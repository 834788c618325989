"""Operators that read an image between its pixels, at positions held in a tensor."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import relay, te
from tenloom.base import dtypes
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.convolution import with_bias
from tenloom.frontend.onnx.operators.windows import window_of
from tenloom.frontend.sizes import Shape, dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import cast, reshaped
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.topi.sizes import ravel, unravel

_Tap = tuple[Expr, Any]  # A whole position, as a float, and its weight.


def clamped(index: Any, size: Any) -> Expr:
    """Return the index of an axis that is nearest to a whole number."""
    index = ops.convert(index)
    exact = ops.as_index(index if index.dtype in dtypes.INTEGERS else index.astype("int64"))
    return ops.binary("max", ops.binary("min", exact, size - 1), 0)


def cubic(distance: Expr, a: float) -> Expr:
    """Return the weight of a sample at some distance, in Keys's cubic convolution."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a
    return ops.conditional("select", distance <= 1.0, near, ops.conditional("select", distance < 2.0, far, 0.0))


def _taps(position: Expr, mode: str) -> list[_Tap]:
    if mode == "nearest":
        return [(te.round(position), 1.0)]
    low = te.floor(position)
    if mode == "linear":
        return [(low, 1.0 - (position - low)), (low + 1.0, position - low)]
    return [(low + offset, cubic(te.abs(position - low - offset), -0.75)) for offset in (-1.0, 0.0, 1.0, 2.0)]


def _terms(read: Callable[..., Expr], sizes: Shape, taps: Sequence[Sequence[_Tap]]) -> list[Expr]:
    """Return each weighted neighbour of a position. Outside the image it is zero."""
    terms = []
    for corner in itertools.product(*taps):
        places = [place for place, _ in corner]
        inside = te.all(*(te.all(place >= 0.0, place < size) for place, size in zip(places, sizes, strict=True)))
        value = read(*map(clamped, places, sizes)) * math.prod(weight for _, weight in corner)
        terms.append(ops.conditional("select", inside, value, 0.0))
    return terms


def _total(terms: Sequence[Expr]) -> Expr:
    return functools.reduce(lambda a, b: a + b, terms)


def _kept_inside(position: Expr, size: Expr, padding: str, align_corners: bool) -> Expr:
    if padding == "reflection":
        low, span = (0.0, size - 1.0) if align_corners else (-0.5, size)
        folded = te.fmod(te.abs(position - low), te.max(span * 2.0, 1.0))
        position = te.min(folded, span * 2.0 - folded) + low
    return position if padding == "zeros" else te.min(te.max(position, 0.0), size - 1.0)


@relay.operator("onnx.grid_sample")
def _grid_sample(data: te.Tensor, grid: te.Tensor, mode: str, padding: str, align_corners: bool) -> Any:
    sizes = data.shape[2:]

    def element(batch: Expr, channel: Expr, *at: Expr) -> Expr:
        taps = []
        for axis, extent in enumerate(sizes):
            size, unit = extent.astype(data.dtype), grid(batch, *at, len(sizes) - 1 - axis) + 1.0
            position = unit / 2.0 * (size - 1.0) if align_corners else (unit * size - 1.0) / 2.0
            if mode == "cubic":
                taps.append([(_kept_inside(p, size, padding, align_corners), w) for p, w in _taps(position, mode)])
            else:
                taps.append(_taps(_kept_inside(position, size, padding, align_corners), mode))
        return _total(_terms(functools.partial(data, batch, channel), sizes, taps))

    return te.compute((*data.shape[:2], *grid.shape[1:-1]), element, "grid_sample")


@converter("GridSample", widened=True)
def grid_sample(
    node: Node,
    x: relay.Expr,
    grid: relay.Expr,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> relay.Expr:
    mode, dtype = mode.removeprefix("bi"), dtype_of(x)
    node.choice("mode", mode, "nearest", "linear", "cubic")
    node.choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    grid = node.sizes.conform(grid, [shape_of(x)[0], *shape_of(grid)[1 : rank_of(x) - 1], rank_of(x) - 2], "the grid")
    working = dtype if dtype in dtypes.FLOATS else "float64"
    return cast(_grid_sample(cast(x, working), cast(grid, working), mode, padding_mode, bool(align_corners)), dtype)


@relay.operator("onnx.roi_align")
def _roi_align(
    data: te.Tensor,
    rois: te.Tensor,
    batches: te.Tensor,
    bins: Shape,
    ratio: int,
    scale: float,
    centred: bool,
    mode: str,
) -> Any:
    def bin_of(roi: Expr, axis: int) -> tuple[Expr, Expr, Any]:
        """Return where a region starts along an axis, the size of its bins, and the samples in each."""
        start, end = (rois(roi, first + 1 - axis) * scale - (0.5 if centred else 0.0) for first in (0, 2))
        size = (end - start if centred else te.max(end - start, 1.0)) / float(bins[axis])
        return start, size, ratio or ops.binary("max", ops.as_index(te.ceil(size).astype("int32")), 0)

    def element(roi: Expr, channel: Expr, *at: Expr) -> Any:
        ks, taps, near = [], [], []
        for axis, extent in enumerate(data.shape[2:]):
            start, size, samples = bin_of(roi, axis)
            ks.append(te.reduce_axis((0, samples), "k"))
            position = start + size * at[axis] + (ks[-1].astype(data.dtype) + 0.5) * size / samples
            near.append(te.all(position >= -1.0, position <= extent))
            taps.append(_taps(_kept_inside(position, extent.astype(data.dtype), "border", False), "linear"))
        terms = _terms(functools.partial(data, batches(roi), channel), data.shape[2:], taps)
        value = ops.conditional("select", te.all(*near), _total(terms) if mode == "avg" else te.max(*terms), 0.0)
        return (te.sum if mode == "avg" else te.max)(value, ks)

    total = te.compute((rois.shape[0], data.shape[1], *bins), element, "roi_total")

    def finished(roi: Expr, *at: Expr) -> Expr:
        count = ops.convert(bin_of(roi, 0)[2] * bin_of(roi, 1)[2])
        return te.if_then_else(count > 0, total(roi, *at) / (te.max(count, 1) if mode == "avg" else 1.0), 0.0)

    return te.compute(total.shape, finished, "roi_align")


@converter("RoiAlign", widened=True)
def roi_align(
    node: Node,
    x: relay.Expr,
    rois: relay.Expr,
    batches: relay.Expr,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> relay.Expr:
    node.choice("mode", mode, "avg", "max")
    node.choice("coordinate_transformation_mode", coordinate_transformation_mode, "half_pixel", "output_half_pixel")
    centred = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    rois = node.sizes.conform(rois, [*shape_of(batches), 4], "the regions")
    return _roi_align(
        x, rois, batches, (output_height, output_width), max(sampling_ratio, 0), spatial_scale, centred, mode
    )


@relay.operator("onnx.deformed_columns")
def _deformed_columns(data: te.Tensor, offsets: te.Tensor, mask: Any, window: tuple[Shape, ...], groups: int) -> Any:
    """The samples that each place of a deformable kernel takes: (batch, channel, tap, *place)."""
    (kernel, strides, dilations, pads), sizes = window, data.shape[2:]
    count = math.prod(kernel)

    def element(batch: Expr, channel: Expr, tap: Expr, *at: Expr) -> Expr:
        row, taps = ravel([channel // (data.shape[1] // groups), tap], [groups, count]), []
        for axis, k in enumerate(unravel(tap, kernel)):
            regular = at[axis] * strides[axis] + k * dilations[axis] - pads[axis]
            taps.append(_taps(offsets(batch, row * len(sizes) + axis, *at) + regular, "linear"))
        value = _total(_terms(functools.partial(data, batch, channel), sizes, taps))
        return value if mask is None else value * mask(batch, row, *at)

    return te.compute((*data.shape[:2], count, *offsets.shape[2:]), element, "deformed_columns")


@converter("DeformConv", widened=True)
def deform_conv(
    node: Node,
    x: relay.Expr,
    w: relay.Expr,
    offsets: relay.Expr,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **attributes: Any,
) -> relay.Expr:
    (filters, channels, *kernel), (batch, _, *sizes) = shape_of(w), shape_of(x)
    window = window_of(node, kernel, attributes)
    places, taps = window.places(node, sizes), math.prod(window.kernel)
    x = node.sizes.conform(x, [batch, channels * group, *sizes], "its input")
    offsets = node.sizes.conform(offsets, [batch, offset_group * taps * window.rank, *places], "the offsets")
    mask = None if mask is None else node.sizes.conform(mask, [batch, offset_group * taps, *places], "the mask")
    geometry = window.kernel, window.strides, window.dilations, window.pads
    columns = _deformed_columns(x, offsets, mask, geometry, offset_group)
    matrices = reshaped(columns, [batch, group, channels * taps, node.sizes.product(places)])
    product = relay.nn.matmul(reshaped(w, [group, filters // group, channels * taps]), matrices)
    return with_bias(node, reshaped(product, [batch, filters, *places]), bias)
