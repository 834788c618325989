"""Decoding and choosing the boxes of SSD and Faster R-CNN. A box is (left, top, right, bottom)."""

import math
from collections.abc import Callable
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi import reduction
from tenloom.topi.creation import listed
from tenloom.topi.loops import by_loops, positions
from tenloom.topi.selection import kept_rows, suppress_overlaps
from tenloom.topi.sizes import is_below, least, need_choice, need_rank, need_shape, refuse, shape_of, unravel, volume
from tenloom.topi.sorting import topk
from tenloom.topi.stages import Position, as_subscript, chosen, define, need_float, scalar
from tenloom.topi.transform import reshape

__all__ = ["all_class_non_max_suppression", "multibox_transform_loc", "proposal", "regular_non_max_suppression"]


def _number(value: Any, dtype: str, name: str) -> Tensor:
    return define([], lambda at: scalar(value, dtype), name)


def multibox_transform_loc(
    cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor, clip: bool = True, threshold: float = 0.01,
    variances: Any = (0.1, 0.1, 0.2, 0.2), keep_background: bool = False,
) -> list[Tensor]:  # fmt: skip
    """Move SSD's anchors by predicted offsets. Class 0 of [image, class, anchor] is the background.

    Returns a row of a class, its score and a box for each anchor that reaches the threshold, and how many each image
    has. The rows after those are -1.
    """
    name, first = "multibox_transform_loc", int(not keep_background)
    need_rank(name, cls_prob, 3)
    need_float(name, cls_prob)
    (images, classes, count), dtype = shape_of(cls_prob), cls_prob.dtype
    need_shape(name, loc_pred, [images, count * 4])
    need_shape(name, anchor, [1, count, 4])
    scores = define([images, classes - first, count], lambda at: cls_prob(at[0], at[1] + first, at[2]), "T_scores")

    def write(builder: IRBuilder, *buffers: BufferVar) -> None:
        best, kinds, offsets, anchors, rows, totals = buffers

        def side(image: Expr, box: Expr, axis: int, sign: float) -> Any:
            low, high = anchors[0, box, axis], anchors[0, box, axis + 2]
            shift, growth = (offsets[image, box * 4 + at] * float(variances[at]) for at in (axis, axis + 2))
            value = (shift + te.exp(growth) * (sign / 2)) * (high - low) + (low + high) / 2.0
            return te.min(te.max(value, 0.0), 1.0) if clip else value

        with positions(builder, [images, count, 6]) as at:
            rows[at] = ops.const(-1, dtype)
        with positions(builder, [images]) as (image,):
            totals[image] = ops.const(0, "int32")
            with positions(builder, [count]) as (box,):
                is_found = best[image, box] >= threshold
                with builder.if_scope(True if keep_background else is_found):
                    sides = [side(image, box, axis, sign) for sign in (-1, 1) for axis in (0, 1)]
                    fields = [te.if_then_else(is_found, kinds[image, box], 0), best[image, box], *sides]
                    for position, field in enumerate(fields):
                        rows[image, totals[image], position] = field.astype(dtype)
                    totals[image] = totals[image] + 1

    inputs = [reduction.max(scores, 1), reduction.argmax(scores, 1), loc_pred, anchor]
    return by_loops(f"T_{name}", inputs, [([images, count, 6], dtype), ([images], "int32")], write)


def all_class_non_max_suppression(
    boxes: Tensor, scores: Tensor, max_output_boxes_per_class: Any = -1, iou_threshold: Any = -1.0,
    score_threshold: Any = -1.0, output_format: str = "onnx",
) -> list[Tensor]:  # fmt: skip
    """Suppress overlapping boxes [image, box, 4] for each class of scores [image, class, box].

    Returns a row of its image, class and index for each box that is kept, then zeros, and their number as [1].
    A limit or an overlap that is not positive is none.
    """
    name = "all_class_non_max_suppression"
    need_choice(name, "output_format", output_format, ["onnx"])
    need_rank(name, scores, 3)
    need_shape(name, boxes, [scores.shape[0], scores.shape[2], 4])

    def positive_or(value: Any, otherwise: Any, dtype: str) -> Tensor:
        given = scalar(value, dtype)
        return _number(te.if_then_else(given > 0, given, scalar(otherwise, dtype)), dtype, "T_limit")

    most = positive_or(max_output_boxes_per_class, scores.shape[2], "int64")
    overlap, floor = positive_or(iou_threshold, 2.0, boxes.dtype), _number(score_threshold, scores.dtype, "T_floor")
    taken, totals = suppress_overlaps(boxes, scores, most, overlap, floor, inclusive=True)
    return [kept_rows(taken, totals, volume(scores.shape)), reshape(reduction.sum(totals), [1])]


def regular_non_max_suppression(
    boxes: Tensor, scores: Tensor, max_detections_per_class: int, max_detections: int, num_classes: int,
    iou_threshold: float, score_threshold: float,
) -> list[Tensor]:  # fmt: skip
    """Suppress overlapping boxes [image, box, 4] for each of the last `num_classes` of scores [image, box, class].

    Returns the boxes, classes and scores of each image's best `max_detections`, then zeros, and how many there are.
    """
    name = "regular_non_max_suppression"
    need_rank(name, scores, 3)
    (images, count, columns), dtype = shape_of(scores), scores.dtype
    need_shape(name, boxes, [images, count, 4])
    if min(max_detections_per_class, max_detections, num_classes) < 1 or is_below(columns, num_classes):
        raise refuse(name, f"the limits must be positive, and num_classes from 1 to {columns}")
    own = define([images, num_classes, count], lambda at: scores(at[0], at[2], at[1] + columns - num_classes), "T_own")
    room = least(max_detections_per_class, count)
    limits = _number(room, "int64", "T_most"), _number(iou_threshold, boxes.dtype, "T_overlap")
    taken, totals = suppress_overlaps(boxes, own, *limits, _number(score_threshold, dtype, "T_floor"), room, True)

    def kept_score(at: Position) -> Any:
        kind, rank = unravel(at[1], [num_classes, room])
        score = own(at[0], kind, as_subscript(taken(at[0], kind, rank)))
        return te.if_then_else(rank < totals(at[0], kind), score, scalar(-math.inf, dtype))

    ranks = least(max_detections, num_classes * room)
    best, order = topk(define([images, num_classes * room], kept_score, "T_kept"), ranks)
    found = reduction.sum(totals, 1)
    numbers = define([images], lambda at: te.min(found(*at), max_detections).astype("int32"), "T_detections")

    def result(field: Callable[..., Any], *inner: int) -> Tensor:
        def element(at: Position) -> Any:
            image, rank = at[0], least(at[1], ranks - 1)
            value = field(image, rank, *unravel(as_subscript(order(image, rank)), [num_classes, room]), *at[2:])
            return te.if_then_else(at[1] < numbers(image), value, scalar(0, value.dtype))

        return define([images, max_detections, *inner], element, f"T_{name}")

    return [
        result(lambda image, _, kind, slot, side: boxes(image, as_subscript(taken(image, kind, slot)), side), 4),
        result(lambda image, rank, kind, slot: ops.cast(dtype, kind)),
        result(lambda image, rank, kind, slot: best(image, rank)),
        numbers,
    ]


def _anchor_sizes(stride: int, scales: Any, ratios: Any) -> list[tuple[float, float]]:
    """Return the width and the height of each anchor. They are whole numbers before they are scaled."""
    widths = [math.floor(math.sqrt(stride * stride // ratio) + 0.5) for ratio in ratios]
    sizes = [(width, math.floor(width * ratio + 0.5)) for width, ratio in zip(widths, ratios, strict=True)]
    return [(float(width * scale), float(height * scale)) for width, height in sizes for scale in scales]


def proposal(
    cls_prob: Tensor, bbox_pred: Tensor, im_info: Tensor, scales: Any, ratios: Any, feature_stride: int,
    threshold: float, rpn_pre_nms_top_n: int, rpn_post_nms_top_n: int, rpn_min_size: int, iou_loss: bool,
) -> Tensor:  # fmt: skip
    """Return Faster R-CNN's regions, each an image's number and a box of pixels. If too few are left, they repeat.

    A row of `im_info` is an image's height, width and scale. With `iou_loss`, each side is moved by its own offset.
    """
    need_rank("proposal", cls_prob, 4)
    need_float("proposal", cls_prob)
    sizes, dtype = _anchor_sizes(feature_stride, scales, ratios), cls_prob.dtype
    (images, _, *grid), kinds = shape_of(cls_prob), len(sizes)
    for tensor, shape in ((cls_prob, [2 * kinds, *grid]), (bbox_pred, [4 * kinds, *grid]), (im_info, [3])):
        need_shape("proposal", tensor, [images, *shape])
    count = volume([*grid, kinds])

    def moved(at: Position) -> Any:
        (y, x, kind), axis, sign = unravel(at[1], [*grid, kinds]), at[2] % 2, (at[2] // 2 * 2 - 1).astype(dtype)
        size = listed([each for pair in sizes for each in pair], kind * 2 + axis, dtype)
        center = (chosen(axis, [0, 1], [x, y]) * feature_stride).astype(dtype) + (feature_stride - 1) / 2
        shift, growth, own = (bbox_pred(at[0], kind * 4 + each, y, x) for each in (axis, axis + 2, at[2]))
        if iou_loss:
            side = center + sign * (size - 1.0) / 2.0 + own
        else:
            side = center + shift * size + sign * (te.exp(growth) * size - 1.0) / 2.0
        return te.max(te.min(side, im_info(at[0], 1 - axis) - 1.0), 0.0)

    boxes = define([images, count, 4], moved, "T_boxes")

    def is_small(image: Expr, box: Expr) -> Any:
        lengths = [boxes(image, box, axis + 2) - boxes(image, box, axis) + 1.0 for axis in (0, 1)]
        return te.min(*lengths) < im_info(image, 2) * rpn_min_size

    def score(at: Position) -> Any:
        *place, kind = unravel(at[1], [*grid, kinds])
        outside = [place[axis] >= (im_info(at[0], axis) / feature_stride).astype("int32") for axis in (0, 1)]
        return te.if_then_else(
            te.any(*outside, is_small(*at)), scalar(-1, dtype), cls_prob(at[0], kinds + kind, *place)
        )

    limit = least(rpn_pre_nms_top_n, count) if rpn_pre_nms_top_n > 0 else count
    best, order = topk(define([images, count], score, "T_scores"), limit)

    def ranked(at: Position) -> Any:
        box, growth = as_subscript(order(*at[:2])), im_info(at[0], 2) * (rpn_min_size / 2)
        return boxes(at[0], box, at[2]) + te.if_then_else(is_small(at[0], box), growth, 0.0) * (
            at[2] // 2 * 2 - 1
        ).astype(dtype)

    candidates = define([images, limit, 4], ranked, "T_candidates")
    # A box includes its last pixel.
    areas = define(candidates.shape, lambda at: candidates(*at) + (at[2] // 2).astype(dtype), "T_areas")
    limits = _number(rpn_post_nms_top_n, "int64", "T_most"), _number(threshold, dtype, "T_overlap")
    taken, totals = suppress_overlaps(areas, reshape(best, [images, 1, limit]), *limits)

    def field(at: Position) -> Any:
        image, rank = unravel(at[0], [images, rpn_post_nms_top_n])
        box = as_subscript(taken(image, 0, rank % te.max(as_subscript(totals(image, 0)), 1)))
        return te.if_then_else(at[1] > 0, candidates(image, box, at[1] - 1), image.astype(dtype))

    return define([images * rpn_post_nms_top_n, 5], field, "T_proposal")
