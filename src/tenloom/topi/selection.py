"""Operators whose results have a size that depends on data. Each is counted first, and then given that count."""

from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, counter, positions
from tenloom.topi.reduction import outranks
from tenloom.topi.sizes import least, need_rank, shape_of
from tenloom.topi.sorting import merge_sort
from tenloom.topi.stages import as_subscript

__all__ = ["argwhere", "kept_rows", "lexsort", "suppress_overlaps"]


def argwhere(mask: Tensor, count: Any) -> Tensor:
    """Return the positions of the first `count` true elements, in row-major order, as [axis, element]."""

    def write(builder: IRBuilder, source: BufferVar, out: BufferVar) -> None:
        with positions(builder, [mask.ndim, count]) as at:
            out[at] = ops.const(0, "int64")
        found = counter(builder, "found", 0)
        with positions(builder, mask.shape) as at, builder.if_scope(te.all(source[at], found[0] < count)):
            for axis, index in enumerate(at):
                out[axis, found[0]] = index.astype("int64")
            found[0] = found[0] + 1

    return by_loops("T_argwhere", [mask], [([mask.ndim, count], "int64")], write)[0]


def lexsort(rows: Tensor) -> Tensor:
    """Return the indices that sort a matrix's rows, by their first elements and then by each next one."""
    need_rank("lexsort", rows, 2)
    count, width = shape_of(rows)

    def write(builder: IRBuilder, source: BufferVar, order: BufferVar) -> None:
        earlier = builder.allocate("int64", [count], "earlier")
        with builder.for_range(0, count, "row") as row:
            order[row] = row.astype("int64")
        # A stable sort by each column, from the last.
        with builder.for_range(0, width, "column") as column:
            with builder.for_range(0, count, "row") as row:
                earlier[row] = order[row]
            found = merge_sort(
                builder,
                lambda at: source[earlier[at], width - 1 - column],
                count,
                count,
                lambda a, b: outranks(b, a, greatest=True),
            )
            with builder.for_range(0, count, "row") as row:
                order[row] = earlier[found(row)[1]]

    return by_loops("T_lexsort", [rows], [([count], "int64")], write)[0]


def _overlap(a: Sequence[Expr], b: Sequence[Expr], threshold: Expr) -> Expr:
    """Tell whether the intersection over union of two boxes, each a low and a high corner, is above a threshold."""
    height, width = (te.min(a[axis + 2], b[axis + 2]) - te.max(a[axis], b[axis]) for axis in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    shared = height * width
    result: Expr = te.all(height > 0.0, width > 0.0, shared / (areas[0] + areas[1] - shared) > threshold)
    return result


def suppress_overlaps(
    corners: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, least_score: Tensor | None = None
) -> list[Tensor]:
    """Non-maximum suppression of boxes [batch, box, 4], for each class of scores [batch, class, box].

    A box is two opposite corners. Those above `least_score` are taken from the best down, up to `most` of them, unless
    their intersection over union with one that was taken is above `overlap`. Returns the boxes that were taken, as
    [batch, class, box] with zeros after the last, and how many they are.
    """
    batch, classes, count = shape_of(scores)
    limits = [most, overlap, *([] if least_score is None else [least_score])]

    def write(builder: IRBuilder, boxes: BufferVar, ratings: BufferVar, *rest: BufferVar) -> None:
        *given, taken, totals = rest
        wanted, threshold, *floor = (each[[0] * tensor.ndim] for each, tensor in zip(given, limits, strict=True))
        with positions(builder, [batch * classes], count) as (row,):
            image, kind = row // te.max(classes, 1), row % te.max(classes, 1)
            candidates, found = builder.allocate("int64", [count], "candidates"), counter(builder, "found", 0)
            with builder.for_range(0, count, "box") as box:
                taken[image, kind, box], candidates[box] = ops.const(0, "int64"), ops.const(0, "int64")
            with (
                builder.for_range(0, count, "box") as box,
                builder.if_scope(te.all(*(ratings[image, kind, box] > x for x in floor), True)),
            ):
                candidates[found[0]], found[0] = box.astype("int64"), found[0] + 1
            total = builder.let("total", least(as_subscript(found[0]), count))
            ranked = merge_sort(
                builder, lambda at: ratings[image, kind, candidates[at]], count, total, lambda a, b: a > b
            )
            kept, place = builder.allocate(corners.dtype, [count, 4], "kept"), counter(builder, "place", 0)
            found[0] = ops.const(0, "int64")
            with builder.while_loop(te.all(place[0] < total, found[0] < wanted)):
                box, other = builder.let("box", candidates[ranked(place[0])[1]]), counter(builder, "other", 0)
                ends = [[boxes[image, box, axis + step] for step in (0, 2)] for axis in (0, 1)]
                own = [builder.let("side", pick(*pair)) for pick in (te.min, te.max) for pair in ends]
                for side, value in enumerate(own):
                    kept[found[0], side] = value
                with builder.while_loop(
                    te.all(other[0] < found[0], ~_overlap(own, [kept[other[0], n] for n in range(4)], threshold))
                ):
                    other[0] = other[0] + 1
                with builder.if_scope(other[0].equal(found[0])):
                    taken[image, kind, found[0]], found[0] = box, found[0] + 1
                place[0] = place[0] + 1
            totals[image, kind] = found[0]

    outputs = [(scores.shape, "int64"), ([batch, classes], "int64")]
    return by_loops("T_suppress_overlaps", [corners, scores, *limits], outputs, write)


def kept_rows(taken: Tensor, totals: Tensor, count: Any) -> Tensor:
    """List the first `count` boxes that `suppress_overlaps` took, each as its batch, its class and its index."""

    def write(builder: IRBuilder, boxes: BufferVar, lengths: BufferVar, out: BufferVar) -> None:
        with positions(builder, [count, 3]) as at:
            out[at] = ops.const(0, "int64")
        row = counter(builder, "row", 0)
        with (
            positions(builder, totals.shape) as at,
            builder.for_range(0, least(lengths[at], count - row[0]), "place", "int64") as place,
        ):
            for column, value in enumerate([*at, boxes[[*at, place]]]):
                out[row[0], column] = value.astype("int64")
            row[0] = row[0] + 1

    return by_loops("T_kept_rows", [taken, totals], [([count, 3], "int64")], write)[0]
