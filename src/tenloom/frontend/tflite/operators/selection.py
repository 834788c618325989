"""Operators that select by value: positions, distinct elements and boxes. Those of boxes have bounded results."""

import math
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import selections
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import Size, is_fixed, shape_of
from tenloom.frontend.tensors import along, cast, item, part, reshaped, scalar_like, transposed
from tenloom.frontend.tflite.files import DETECTION, MAX_ELEMENTS
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.relay.op import selection


@converter("WHERE")
def where(node: Node, x: Value) -> Any:
    if not x.shape:
        raise UnsupportedError("of a scalar")
    return transposed(selections.nonzero(node.reader, x.expr), [1, 0])


@converter("UNIQUE")
def unique(node: Node, x: Value) -> Any:
    found = selections.unique(node.reader, node.fitted(x, [None]).expr, None, is_sorted=False)
    return [found.values, cast(found.inverse, node.outputs[-1].dtype)]


def _boxes(node: Node, boxes: Value, scores: Value, most: Value, *limits: Value) -> tuple[Any, ...]:
    for each in (boxes, scores, *limits):
        need_dtype(each, "float32")
    boxes, (room,) = node.fitted(boxes, [None, 4]), node.numbers(most, "a count", 1, signed=False)
    return room, boxes.expr, node.fitted(scores, boxes.shape[:1]).expr, *(node.fitted(x, ()).expr for x in limits)


def _suppressed(room: Size, boxes: relay.Expr, scores: relay.Expr, *limits: relay.Expr) -> list[relay.Expr]:
    tensors = relay.expand_dims(boxes, 0), relay.expand_dims(scores, 0, 2), relay.const(MAX_ELEMENTS, "int64")
    taken, total = selection.suppress_overlaps(*tensors, *limits, room, inclusive=True)
    return [cast(reshaped(taken, [room]), "int32"), cast(reshaped(total, ()), "int32")]


@converter("NON_MAX_SUPPRESSION_V4")
def suppression(node: Node, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value) -> Any:
    return _suppressed(*_boxes(node, boxes, scores, most, overlap, least))


@converter("NON_MAX_SUPPRESSION_V5")
def soft_suppression(
    node: Node, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value, sigma: Value
) -> Any:
    room, *tensors, spread = _boxes(node, boxes, scores, most, overlap, least, sigma)
    known, (count,) = node.reader.evaluate(spread), shape_of(tensors[1])
    if known is not None and known.item() == 0 and is_fixed(room, count) and count:
        taken, total = _suppressed(room, *tensors)
        return [taken, _first_rows(relay.take(tensors[1], taken, 0), total), total]
    taken, decayed, total = selection.decay_overlaps(*tensors, spread, room)
    return [cast(taken, "int32"), decayed, cast(total, "int32")]


def _first_rows(x: relay.Expr, count: relay.Expr, others: float = 0) -> relay.Expr:
    """Keep some rows of a tensor, and fill the others with a number."""
    rows, *rest = shape_of(x)
    is_kept = relay.Constant(np.arange(rows, dtype="int32")) < cast(count, "int32")
    return relay.where(along(is_kept, 0, 1 + len(rest)), x, scalar_like(x, others))


class _Detector:
    """Deencodings boxes from their anchors, and keeps the best that do not overlap."""

    def __init__(self, options: dict[str, float], encodings: relay.Expr, anchors: relay.Expr) -> None:
        self._options, (self._count, _) = options, shape_of(encodings)
        self.most = self.count("max_detections")
        self._overlap, self._least = self._number("nms_iou_threshold"), self._number("nms_score_threshold")
        if not 0 < self._overlap <= 1:
            raise ProgramError(f"its nms_iou_threshold is {self._overlap}, which is not above 0 and at most 1")
        scales = relay.Constant(np.array([self._number(f"{name}_scale") for name in "yxhw"], "float32"))
        steps, sizes = part(encodings, 1, 0, 4) / scales, part(anchors, 1, 2, 2)
        centers = part(steps, 1, 0, 2) * sizes + part(anchors, 1, 0, 2)
        halves = relay.exp(part(steps, 1, 2, 2)) * scalar_like(encodings, 0.5) * sizes
        self._corners = relay.concatenate([centers - halves, centers + halves], 1)

    def _number(self, name: str, default: float | None = None) -> float:
        if (number := self._options.get(name, default)) is None or not math.isfinite(number):
            raise ProgramError(f"its option {name} is {'missing' if number is None else number}")
        return number

    def count(self, name: str, default: int | None = None) -> int:
        if not 1 <= (number := int(self._number(name, default))) <= MAX_ELEMENTS:
            raise ProgramError(f"its option {name} is {number}")
        return number

    def _kept(self, scores: relay.Expr, room: int) -> tuple[relay.Expr, relay.Expr]:
        """Return the boxes that are kept for each row of scores, and how many they are."""
        least = np.nextafter(np.float32(self._least), np.float32(-np.inf))  # A score at the threshold counts.
        limits = relay.const(room, "int64"), scalar_like(scores, self._overlap), scalar_like(scores, float(least))
        batches = (relay.expand_dims(each, 0) for each in (self._corners, scores))
        taken, totals = selection.suppress_overlaps(*batches, *limits, room)
        return item(taken, 0, 0), cast(item(totals, 0, 0), "int32")

    def of_any_class(self, scores: relay.Expr, labels: int) -> list[relay.Expr]:
        """Suppress by each box's best score. A box that stays has a row for each of its best `labels` classes."""
        taken, totals = self._kept(relay.expand_dims(relay.max(scores, 1), 0), min(self.most, self._count))
        taken, total, count = item(taken, 0, 0), item(totals, 0, 0), min(labels, shape_of(scores)[1])
        best, classes = relay.topk(relay.take(scores, taken, 0), count, dtype="int32")
        boxes = relay.repeat(relay.expand_dims(relay.take(self._corners, taken, 0), 1), count, 1)
        columns = [_padded(_first_rows(x, total), 1, labels) for x in (boxes, cast(classes, "float32"), best)]
        return [*(reshaped(x, [shape_of(x)[0] * labels, *shape_of(x)[2:]]) for x in columns), total]

    def of_each_class(self, scores: relay.Expr) -> list[relay.Expr]:
        """Suppress within each class, and keep the best of all."""
        by_class, room = (
            transposed(scores, [1, 0]),
            min(self.count("detections_per_class", 100), self.most, self._count),
        )
        taken, totals = self._kept(by_class, room)
        is_kept = relay.Constant(np.arange(room, dtype="int32")) < relay.expand_dims(totals, 1)
        rated = relay.where(is_kept, relay.gather(by_class, 1, taken), scalar_like(scores, -np.inf))
        count = shape_of(scores)[1] * room
        best, places = relay.topk(reshaped(rated, [count]), min(self.most, count), dtype="int32")
        total = relay.minimum(relay.sum(totals), scalar_like(totals, self.most))
        boxes = relay.take(self._corners, relay.take(reshaped(taken, [count]), places, 0), 0)
        return [
            *(_first_rows(x, total) for x in (boxes, cast(places / scalar_like(places, room), "float32"), best)),
            total,
        ]


def _padded(x: relay.Expr, axis: int, size: int) -> relay.Expr:
    widths = [(0, size - own if at == axis else 0) for at, own in enumerate(shape_of(x))]
    return x if shape_of(x)[axis] == size else relay.nn.pad(x, widths)


@converter(DETECTION)
def detection(node: Node, encodings: Value, scores: Value, anchors: Value) -> Any:
    for each in (encodings, scores, anchors):
        need_dtype(each, "float32", *["uint8", "int8"] * each.is_quantized)
    anchors = node.fitted(anchors, [None, 4])
    encodings, scores = (node.fitted(each, [1, anchors.shape[0], None]) for each in (encodings, scores))
    if not is_fixed(*encodings.shape, *scores.shape) or not anchors.shape[0]:
        raise UnsupportedError("with no anchors, or with a symbolic number of anchors or classes")
    if encodings.shape[2] < 4:
        raise ProgramError(f"it has {encodings.shape[2]} numbers for each box")
    detector = _Detector(node.options, item(encodings.real, 0, 0), anchors.real)
    classes, labels = detector.count("num_classes"), detector.count("max_classes_per_detection")
    if scores.shape[2] - classes not in (0, 1):  # The first may be for the background.
        raise ProgramError(f"it has {scores.shape[2]} scores for {classes} classes")
    rated = part(item(scores.real, 0, 0), 1, scores.shape[2] - classes, classes)
    is_regular = node.options.get("use_regular_nms")
    *columns, total = detector.of_each_class(rated) if is_regular else detector.of_any_class(rated, labels)
    results = [_padded(each, 0, detector.most * labels) for each in columns]
    return [relay.expand_dims(each, 0) for each in (*results, cast(total, "float32"))]
