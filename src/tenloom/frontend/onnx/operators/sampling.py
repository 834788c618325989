"""Operators that read an image between its pixels, at positions held in a tensor."""

import math
from typing import Any

from tenloom import relay
from tenloom.frontend.layers import layout_of, with_bias
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.onnx.operators.windows import window_of
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import transposed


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


@converter("AffineGrid", widened=True)
def affine_grid(node: Node, theta: relay.Expr, size: relay.Expr, *, align_corners: int = 0) -> relay.Expr:
    shape = extents(node, size, "size")
    node.choice("number of sizes", len(shape), 4, 5)
    theta = node.sizes.conform(theta, [shape[0], len(shape) - 2, len(shape) - 1], "the matrices")
    grid = relay.image.affine_grid(theta, shape[2:], bool(align_corners), lone=1.0)
    return transposed(grid, [0, *range(2, len(shape)), 1])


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
    bins = output_height, output_width
    return relay.image.roi_align(x, rois, batches, bins, spatial_scale, max(sampling_ratio, 0), centred, mode)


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
    return with_bias(node.sizes, relay.nn.deformable_conv(x, offsets, w, *geometry, mask=mask), bias)
