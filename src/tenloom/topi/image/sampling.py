"""Operators that read an image between its pixels, at positions held in a tensor."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.image.resizing import cubic_weight, interpolation_dtype, rounded_to
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import (
    as_sizes,
    greatest,
    least,
    need_choice,
    need_rank,
    need_shape,
    per_axis,
    updated,
)
from tenloom.topi.stages import Position, as_subscript, define, need_float, result_dtype, scalar

__all__ = ["affine_grid", "crop_and_resize", "grid_sample", "roi_align"]

Tap = tuple[Expr, Any]  # A whole position, as a float, and its weight.


def taps(position: Expr, method: str) -> list[Tap]:
    """Return the neighbours that make up the value at a position: the "nearest", two "linear" or four "cubic"."""
    if method == "nearest":
        return [(te.round(position), 1.0)]
    low = te.floor(position)
    if method == "linear":
        return [(low, 1.0 - (position - low)), (low + 1.0, position - low)]
    return [(low + offset, cubic_weight(te.abs(position - low - offset), -0.75)) for offset in (-1.0, 0.0, 1.0, 2.0)]


def weighted(read: Callable[..., Expr], sizes: Sequence[Any], each_axis: Sequence[Sequence[Tap]]) -> list[Expr]:
    """Return each weighted neighbour of a position. Outside the image it is zero."""
    terms = []
    for corner in itertools.product(*each_axis):
        places = [(place, size) for (place, _), size in zip(corner, sizes, strict=True)]
        inside = ops.all_of((place >= 0.0) & (place < size) for place, size in places)
        value = read(*(greatest(least(as_subscript(place), size - 1), 0) for place, size in places))
        value = value.astype(places[0][0].dtype) * math.prod(weight for _, weight in corner)
        terms.append(ops.conditional("select", inside, value, 0.0))
    return terms


def interpolated(read: Callable[..., Expr], sizes: Sequence[Any], each_axis: Sequence[Sequence[Tap]]) -> Expr:
    """Add up the weighted neighbours of a position."""
    return functools.reduce(functools.partial(ops.binary, "add"), weighted(read, sizes, each_axis))


def kept_inside(position: Expr, size: Expr, padding: str, align_corners: bool = False) -> Expr:
    """Move a position onto an axis, to its "border" or by "reflection". With "zeros" it stays."""
    if padding == "reflection":
        low, span = (0.0, size - 1.0) if align_corners else (-0.5, size)
        folded = te.fmod(te.abs(position - low), greatest(span * 2.0, 1.0))
        position = least(folded, span * 2.0 - folded) + low
    return position if padding == "zeros" else ops.convert(least(greatest(position, 0.0), size - 1.0))


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """Read each image at the points of a grid (batch, coordinate, *result), whose coordinates run W, H, D.

    -1 and 1 are the centres of the outermost pixels, or without `align_corners` their outer edges.
    """
    kind, rank, dtype = method.removeprefix("bi"), data.ndim - 2, interpolation_dtype(data.dtype)
    need_choice("grid_sample", "method", kind, ("nearest", "linear", "cubic"))
    need_choice("grid_sample", "layout", layout, ("NCW", "NCHW", "NCDHW"))
    need_choice("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    need_rank("grid_sample", data, len(layout))
    need_rank("grid_sample", grid, len(layout))
    need_shape("grid_sample", grid, [data.shape[0], rank, *grid.shape[2:]])

    def along(axis: int, at: Position) -> list[Tap]:
        size, unit = data.shape[2 + axis].astype(dtype), grid(at[0], rank - 1 - axis, *at[2:]).astype(dtype) + 1.0
        position = unit / 2.0 * (size - 1.0) if align_corners else (unit * size - 1.0) / 2.0
        inside = functools.partial(kept_inside, size=size, padding=padding_mode, align_corners=align_corners)
        if kind == "cubic":
            return [(inside(place), weight) for place, weight in taps(position, kind)]
        return taps(inside(position), kind)

    def element(at: Position) -> Expr:
        each_axis = [along(axis, at) for axis in range(rank)]
        return rounded_to(interpolated(functools.partial(data, *at[:2]), data.shape[2:], each_axis), data.dtype)

    return define([*data.shape[:2], *grid.shape[2:]], element, "grid_sample")


def _share(index: Expr, count: Any, dtype: str) -> Expr:
    """Return how far along some evenly spaced points one is, from 0 to 1. A single point is in the middle."""
    return te.if_then_else(ops.convert(count) > 1, index.astype(dtype) / scalar(greatest(count - 1, 1), dtype), 0.5)


def affine_grid(data: Tensor, target_shape: Any, align_corners: bool = True, lone: float = 0.0) -> Tensor:
    """Make a grid for `grid_sample` by applying matrices (batch, 2, 3) to points (x, y, 1) from -1 to 1.

    Those are the centres of the corner pixels with `align_corners`, and then an axis of one pixel has it at `lone`.
    Otherwise they are the image's edges.
    """
    need_float("affine_grid", data)
    sizes, dtype = as_sizes(target_shape), interpolation_dtype(data.dtype)
    need_shape("affine_grid", data, [*data.shape[:1], len(sizes), len(sizes) + 1])

    def coordinate(index: Expr, size: Any) -> Expr:
        centre = scalar(2 * index - size + 1, dtype) / scalar(greatest(size - 1, 1) if align_corners else size, dtype)
        return te.if_then_else(ops.convert(size) > 1, centre, lone) if align_corners else centre

    def element(at: Position) -> Expr:
        point = list(map(coordinate, at[2:], sizes))
        terms = (data(*at[:2], n).astype(dtype) * each for n, each in enumerate(reversed(point)))
        return sum(terms, data(*at[:2], len(sizes)).astype(dtype)).astype(data.dtype)

    return define([*data.shape[:2], *sizes], element, "affine_grid")


def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: float | None = 0.0,
    out_dtype: Any = None,
) -> Tensor:
    """Resize boxes (top, left, bottom, right), given from 0 to 1, of the images that `box_indices` names."""
    name, dtype = "crop_and_resize", interpolation_dtype(data.dtype)
    need_choice(name, "method", method, ("bilinear", "linear", "nearest_neighbor"))
    need_rank(name, box_indices, 1)
    need_shape(name, boxes, [box_indices.shape[0], 4])
    axes, counts = DataLayout(name, layout, data).whole("NHW"), per_axis(name, "crop_size", crop_size, 2)
    sizes, wanted = [data.shape[axis] for axis in axes[1:]], result_dtype(out_dtype, data.dtype)

    def element(at: Position) -> Expr:
        box, inside, each_axis = at[axes[0]], [], []
        for n, (axis, count) in enumerate(zip(axes[1:], counts, strict=True)):
            first, last, share = *(boxes(box, n + k).astype(dtype) for k in (0, 2)), _share(at[axis], count, dtype)
            place = first * (1.0 - share) + last * share
            inside += [place >= 0.0, place <= 1.0]
            position = place * (sizes[n] - 1).astype(dtype)
            each_axis.append([(te.floor(position + 0.5), 1.0)] if "nearest" in method else taps(position, "linear"))
        image = as_subscript(box_indices(box))
        value = interpolated(lambda *place: data(*updated(at, axes, [image, *place])), sizes, each_axis)
        return te.if_then_else(te.all(*inside), rounded_to(value, wanted), scalar(extrapolation_value or 0, wanted))

    return define(updated(data.shape, axes, [boxes.shape[0], *counts]), element, name)


def roi_align(
    data: Tensor,
    rois: Tensor,
    batches: Tensor,
    pooled_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
) -> Any:
    """Pool regions (left, top, right, bottom) of the NCHW images that `batches` names, by the "avg" or the "max".

    A bin has `sampling_ratio` samples along each axis, or if that is 0, about one for each pixel. With `aligned`,
    a pixel's centre is at a half. "max" is ONNX's, over the weighted corners, and "max_sample" is over the samples.
    """
    need_choice("roi_align", "mode", mode, ("avg", "max", "max_sample"))
    need_float("roi_align", data)
    need_rank("roi_align", data, 4)
    need_rank("roi_align", batches, 1)
    need_shape("roi_align", rois, [batches.shape[0], 4])
    bins = per_axis("roi_align", "pooled_size", pooled_size, 2)

    def bin_of(roi: Expr, axis: int) -> tuple[Expr, Expr, Any]:
        """Return where a region starts along an axis, the size of its bins, and the samples in each."""
        start, end = (rois(roi, first + 1 - axis) * spatial_scale - (0.5 if aligned else 0.0) for first in (0, 2))
        size = (end - start if aligned else te.max(end - start, 1.0)) / scalar(bins[axis], data.dtype)
        return start, size, sampling_ratio or ops.binary("max", ops.as_index(te.ceil(size).astype("int32")), 0)

    def element(roi: Expr, channel: Expr, *at: Expr) -> Any:
        ks, each_axis, near = [], [], []
        for axis, extent in enumerate(data.shape[2:]):
            start, size, samples = bin_of(roi, axis)
            ks.append(te.reduce_axis((0, samples), "k"))
            position = start + size * at[axis] + (ks[-1].astype(data.dtype) + 0.5) * size / samples
            near.append(te.all(position >= -1.0, position <= extent))
            each_axis.append(taps(kept_inside(position, extent.astype(data.dtype), "border"), "linear"))
        around = functools.partial(data, batches(roi), channel), data.shape[2:], each_axis
        value = te.max(*weighted(*around)) if mode == "max" else interpolated(*around)
        value = ops.conditional("select", te.all(*near), value, 0.0)
        return (te.sum if mode == "avg" else te.max)(value, ks)

    total = te.compute((rois.shape[0], data.shape[1], *bins), element, "roi_total")

    def finished(roi: Expr, *at: Expr) -> Expr:
        count = ops.convert(bin_of(roi, 0)[2] * bin_of(roi, 1)[2])
        return te.if_then_else(count > 0, total(roi, *at) / (te.max(count, 1) if mode == "avg" else 1.0), 0.0)

    return te.compute(total.shape, finished, "roi_align")
