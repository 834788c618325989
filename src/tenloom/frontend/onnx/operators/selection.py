"""Operators whose results have a shape that depends on data."""

from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import selections
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.indexing import gather
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import item, joined, part, reshaped, scalar_like


@converter("NonZero")
def non_zero(node: Node, x: relay.Expr) -> relay.Expr:
    return selections.nonzero(node.reader, x)


@converter("Compress")
def compress(node: Node, x: relay.Expr, condition: relay.Expr, *, axis: int | None = None) -> relay.Expr:
    if rank_of(condition) != 1:
        raise ProgramError(f"its condition has the shape {list(shape_of(condition))}, not one dimension")
    x, axis = (reshaped(x, [node.sizes.product(shape_of(x))]), 0) if axis is None else (x, node.axis(axis, x))
    condition = part(condition, 0, 0, node.sizes.least(shape_of(condition)[0], shape_of(x)[axis]))
    return gather(node, x, item(selections.nonzero(node.reader, condition), 0, 0), axis=axis)


@converter("Unique")
def unique(node: Node, x: relay.Expr, *, axis: int | None = None, sorted: int = 1) -> tuple[relay.Expr, ...]:
    return tuple(
        selections.unique(node.reader, x, None if axis is None else node.axis(axis, x), is_sorted=bool(sorted))
    )


@converter("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: relay.Expr,
    scores: relay.Expr,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int = 0,
) -> relay.Expr:
    batch, _, count = shape_of(scores)
    boxes = node.sizes.conform(boxes, [batch, count, 4], "its boxes")
    if center_point_box:
        centers, halves = part(boxes, 2, 0, 2), part(boxes, 2, 2, 2) * scalar_like(boxes, 0.5)
        boxes = joined(node.sizes, [centers - halves, centers + halves], 2)
    most, overlap, least = (None if x is None or 0 in shape_of(x) else reshaped(x, ()) for x in (most, overlap, least))
    most, overlap = most or relay.const(0, "int64"), overlap or scalar_like(boxes, 0)
    return selections.non_max_suppression(node.reader, boxes, scores, most, overlap, least)
