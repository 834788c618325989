"""The layers of object detectors, on tensors of fixed sizes. A box is (left, top, right, bottom)."""

import math
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.creation import listed
from tenloom.topi.loops import by_loops, counter, positions
from tenloom.topi.selection import overlap_of
from tenloom.topi.sizes import (
    ceildiv,
    constant,
    greatest,
    is_below,
    least,
    need_rank,
    need_shape,
    per_axis,
    refuse,
    shape_of,
    shapes,
    share,
)
from tenloom.topi.sorting import argsort
from tenloom.topi.stages import Position, as_subscript, define, need_float, scalar, spans
from tenloom.topi.transform import reshape

__all__ = ["get_valid_counts", "multibox_prior", "non_max_suppression", "reorg", "roi_pool_nchw"]


def multibox_prior(
    data: Tensor, sizes: Any = (1.0,), ratios: Any = (1.0,), steps: Any = (-1.0, -1.0), offsets: Any = (0.5, 0.5),
    clip: bool = False,
) -> Tensor:  # fmt: skip
    """Return SSD's anchors as [1, box, 4]. Each pixel has a square of each size, and one box of each further ratio."""
    need_rank("multibox_prior", data, 4)
    height, width = data.shape[2:]
    roots = [math.sqrt(ratio) for ratio in ratios[1:]]
    halves = [*((size / 2, size / 2) for size in sizes), *((sizes[0] * x / 2, sizes[0] / x / 2) for x in roots)]

    def side(at: Position) -> Any:
        def along(axis: int, extent: Expr, stretch: Any) -> Any:
            step = steps[axis] if steps[axis] > 0 else 1.0 / extent.astype("float32")
            half = listed([float(pair[1 - axis]) for pair in halves], at[2], "float32") * stretch
            return (at[axis].astype("float32") + float(offsets[axis])) * step + te.if_then_else(at[3] < 2, -half, half)

        x, y = along(1, width, height.astype("float32") / width.astype("float32")), along(0, height, 1.0)
        value = te.if_then_else((at[3] % 2).equal(0), x, y)
        return te.min(te.max(value, 0.0), 1.0) if clip else value

    return reshape(define([height, width, len(halves), 4], side, "T_multibox_prior"), [1, -1, 4])


def reorg(data: Tensor, stride: int) -> Tensor:
    """Move blocks of space into the channels of NCHW, in the order of Darknet's YOLO."""
    need_rank("reorg", data, 4)
    (batch, channels, height, width), step = shape_of(data), constant("reorg", "stride", stride, 1)
    depth = share("reorg", data, 1, step * step)
    wide = reshape(data, [batch, depth, height * step, width * step])

    def element(at: Position) -> Expr:
        place = at[1] // depth
        return wide(at[0], at[1] % depth, at[2] * step + place // step, at[3] * step + place % step)

    shape = [batch, channels * step * step, *(share("reorg", data, axis, step) for axis in (2, 3))]
    return reshape(define(data.shape, element, "T_reorg"), shape)


def roi_pool_nchw(data: Tensor, rois: Tensor, pooled_size: Any, spatial_scale: float) -> Tensor:
    """Take the maximum of each bin of some regions, each an image's number and a box. An empty bin gives 0."""
    need_rank("roi_pool", data, 4)
    need_float("roi_pool", rois)
    need_shape("roi_pool", rois, [*rois.shape[:1], 5])
    bins = per_axis("roi_pool", "pooled_size", pooled_size, 2)

    def pixels(at: Position, axis: int) -> tuple[Expr, Expr]:
        """Return where a bin starts along an axis, and its length."""
        first, last = (
            as_subscript(te.round(rois(at[0], corner - axis) * spatial_scale).astype("int32")) for corner in (2, 4)
        )
        length, index = greatest(last - first + 1, 1), at[2 + axis]
        ends = index * length // bins[axis], ceildiv((index + 1) * length, bins[axis])
        start, stop = (least(greatest(first + each, 0), data.shape[2 + axis]) for each in ends)
        return start, greatest(stop - start, 0)

    def maximum(at: Position) -> Any:
        (top, height), (left, width) = pixels(at, 0), pixels(at, 1)
        y, x = spans([height, width])
        return te.max(data(as_subscript(rois(at[0], 0)), at[1], top + y, left + x), axis=[y, x])

    found = define([rois.shape[0], data.shape[1], *bins], maximum, "T_roi_maximum", "roi_pool_nchw")
    return define(
        found.shape,
        lambda at: te.if_then_else(least(pixels(at, 0)[1], pixels(at, 1)[1]) > 0, found(*at), scalar(0, data.dtype)),
        "T_roi_pool",
    )


def _need_fields(name: str, data: Tensor, *fields: int) -> None:
    need_rank(name, data, 3)
    need_float(name, data)
    if min(fields) < 0 or is_below(shape_of(data)[2], max(fields) + 1):
        raise refuse(name, f"a row of {shapes(data)} lacks one of the fields {list(fields)}")


def _fill(builder: IRBuilder, buffer: BufferVar, shape: Any) -> None:
    with positions(builder, shape) as at:
        buffer[at] = ops.const(-1, buffer.dtype)


def get_valid_counts(data: Tensor, score_threshold: Any = 0, id_index: int = 0, score_index: int = 1) -> list[Tensor]:
    """Keep the rows of [image, row, field] with a score above a threshold and, unless `id_index` is -1, a class from 0.

    Returns how many each image has, those rows, and their positions. The last two end in -1s.
    """
    _need_fields("get_valid_counts", data, max(id_index, 0), score_index)
    threshold = define([], lambda at: scalar(score_threshold, data.dtype), "T_threshold")

    def write(
        builder: IRBuilder, source: BufferVar, lowest: BufferVar, counts: BufferVar, kept: BufferVar, places: BufferVar
    ) -> None:
        _fill(builder, kept, data.shape)
        _fill(builder, places, data.shape[:2])
        with positions(builder, data.shape[:1]) as (image,):
            counts[image] = ops.const(0, "int32")
            with positions(builder, data.shape[1:2]) as (row,):
                has_class = source[image, row, id_index] >= 0 if id_index >= 0 else True
                with builder.if_scope(te.all(source[image, row, score_index] > lowest[[]], has_class)):
                    with positions(builder, data.shape[2:]) as (field,):
                        kept[image, counts[image], field] = source[image, row, field]
                    places[image, counts[image]], counts[image] = row.astype("int32"), counts[image] + 1

    outputs = [(data.shape[:1], "int32"), (data.shape, data.dtype), (data.shape[:2], "int32")]
    return by_loops("T_get_valid_counts", [data, threshold], outputs, write)


def non_max_suppression(
    data: Tensor, valid_count: Tensor, indices: Tensor, max_output_size: Any = -1, iou_threshold: Any = 0.5,
    force_suppress: bool = False, top_k: int = -1, coord_start: int = 2, score_index: int = 1, id_index: int = 0,
    return_indices: bool = True, invalid_to_bottom: bool = False,
) -> Any:  # fmt: skip
    """Sort what `get_valid_counts` gave by score, and drop the boxes that overlap a better one of their class.

    Returns the `indices` of those kept and their number, or else the rows, with -1s in the place of the others or,
    if `invalid_to_bottom`, after them. A limit below 1 is none, and so is a threshold of 0, which also sorts nothing.
    """
    _need_fields("non_max_suppression", data, max(id_index, 0), score_index, coord_start, coord_start + 3)
    need_shape("non_max_suppression", valid_count, data.shape[:1])
    need_shape("non_max_suppression", indices, data.shape[:2])
    limits = [
        define([], lambda at: scalar(max_output_size, "int64"), "T_most"),
        define([], lambda at: scalar(iou_threshold, data.dtype), "T_threshold"),
    ]
    order = argsort(
        define(data.shape[:2], lambda at: data(*at, score_index), "T_scores"), valid_count, 1, False, "int64"
    )

    def write(builder: IRBuilder, *buffers: BufferVar) -> None:
        source, counts, names, ranked, most, threshold, rows, chosen, totals = buffers
        taken, sorts = builder.allocate("int64", data.shape[1:2], "taken"), threshold[[]] > 0
        for buffer, shape in ((rows, data.shape), (chosen, data.shape[:2]), (taken, data.shape[1:2])):
            _fill(builder, buffer, shape)

        def box(image: Expr, row: Expr) -> list[Expr]:
            ends = [[source[image, row, coord_start + axis + step] for step in (0, 2)] for axis in (0, 1)]
            return [pick(*pair) for pick in (te.min, te.max) for pair in ends]

        with positions(builder, data.shape[:1]) as (image,):
            found, hidden, count = (
                counter(builder, "found", 0),
                counter(builder, "hidden", 0),
                as_subscript(counts[image]),
            )
            count = te.if_then_else(sorts, least(count, top_k), count) if top_k > 0 else count
            with builder.for_range(0, greatest(count, 0), "rank", "int64") as rank:
                row = builder.let("row", te.if_then_else(sorts, ranked[image, rank], rank))
                is_full = te.all(sorts, most[[]] > 0, found[0] >= most[[]])
                hidden[0] = te.any(is_full, source[image, row, id_index] < 0 if id_index >= 0 else False).astype(
                    "int64"
                )
                with builder.for_range(0, found[0], "earlier", "int64") as earlier:
                    other, is_rival = taken[earlier], ops.convert(True)
                    if id_index >= 0 and not force_suppress:
                        is_rival = source[image, row, id_index].equal(source[image, other, id_index])
                    overlaps = overlap_of(box(image, row), box(image, other)) >= threshold[[]]
                    hidden[0] = hidden[0] | te.all(sorts, is_rival, overlaps).astype("int64")
                with builder.if_scope(hidden[0].equal(0)):
                    with positions(builder, data.shape[2:]) as (field,):
                        rows[image, found[0] if invalid_to_bottom else rank, field] = source[image, row, field]
                    taken[found[0]], chosen[image, found[0]] = row, names[image, row].astype("int32")
                    found[0] = found[0] + 1
            totals[image, 0] = found[0].astype("int32")

    outputs = [(data.shape, data.dtype), (data.shape[:2], "int32"), ([data.shape[0], 1], "int32")]
    rows, *listing = by_loops("T_non_max_suppression", [data, valid_count, indices, order, *limits], outputs, write)
    return listing if return_indices else rows
