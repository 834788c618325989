"""Operators that read an image between its pixels, at positions held in a tensor."""

import functools
import math
from typing import Any

from tenloom import relay, te
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.convolution import with_bias
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.onnx.operators.windows import layout_of, window_of
from tenloom.frontend.sizes import Shape, rank_of, shape_of
from tenloom.frontend.tensors import transposed
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.topi.image.sampling import interpolated, kept_inside, taps, weighted
from tenloom.topi.sizes import greatest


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
    rank = rank_of(x) - 2
    grid = node.sizes.conform(grid, [shape_of(x)[0], *shape_of(grid)[1 : rank + 1], rank], "the grid")
    grid = transposed(grid, [0, rank + 1, *range(1, rank + 1)])
    return relay.image.grid_sample(x, grid, mode, layout_of(rank), padding_mode, bool(align_corners))


@relay.operator("onnx.affine_grid")
def _affine_grid(theta: te.Tensor, sizes: Shape, align_corners: bool) -> Any:
    def coordinate(index: Expr, size: Any) -> Expr:
        """Return where a pixel's centre is, from -1 to 1. With aligned corners, a lone one is at 1."""
        span = greatest(size - 1, 1) if align_corners else size
        steps = 2 * (index - size + 1) + span - (not align_corners)
        return ops.cast(theta.dtype, steps) / ops.cast(theta.dtype, span)

    def element(image: Expr, *at: Expr) -> Expr:
        point = list(map(coordinate, at[:-1], sizes))[::-1]
        return sum((theta(image, at[-1], n) * each for n, each in enumerate(point)), theta(image, at[-1], len(sizes)))

    return te.compute([theta.shape[0], *sizes, len(sizes)], element, "affine_grid")


@converter("AffineGrid", widened=True)
def affine_grid(node: Node, theta: relay.Expr, size: relay.Expr, *, align_corners: int = 0) -> relay.Expr:
    shape = extents(node, size, "size")
    node.choice("number of sizes", len(shape), 4, 5)
    theta = node.sizes.conform(theta, [shape[0], len(shape) - 2, len(shape) - 1], "the matrices")
    return _affine_grid(theta, tuple(shape[2:]), bool(align_corners))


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
        ks, each_axis, near = [], [], []
        for axis, extent in enumerate(data.shape[2:]):
            start, size, samples = bin_of(roi, axis)
            ks.append(te.reduce_axis((0, samples), "k"))
            position = start + size * at[axis] + (ks[-1].astype(data.dtype) + 0.5) * size / samples
            near.append(te.all(position >= -1.0, position <= extent))
            each_axis.append(taps(kept_inside(position, extent.astype(data.dtype), "border"), "linear"))
        around = functools.partial(data, batches(roi), channel), data.shape[2:], each_axis
        value = interpolated(*around) if mode == "avg" else te.max(*weighted(*around))
        value = ops.conditional("select", te.all(*near), value, 0.0)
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
    (_, channels, *kernel), (batch, _, *sizes) = shape_of(w), shape_of(x)
    window = window_of(node, kernel, attributes)
    places, count = window.places(node, sizes), math.prod(window.kernel)
    x = node.sizes.conform(x, [batch, channels * group, *sizes], "its input")
    offsets = node.sizes.conform(offsets, [batch, offset_group * count * window.rank, *places], "the offsets")
    mask = None if mask is None else node.sizes.conform(mask, [batch, offset_group * count, *places], "the mask")
    geometry = window.strides, window.pads, window.dilations, offset_group, group
    return with_bias(node, relay.nn.deformable_conv(x, offsets, w, *geometry, mask=mask), bias)
