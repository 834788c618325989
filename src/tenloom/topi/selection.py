"""Operators whose results have a size that depends on data. Each is counted first, and then given that count."""

from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.keys import Row, sorted_indices
from tenloom.topi.loops import any_in_blocks, by_loops, clamped, counter, positions
from tenloom.topi.sizes import least, need_rank, shape_of

__all__ = ["argwhere", "decay_overlaps", "kept_rows", "lexsort", "suppress_overlaps"]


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
            found = sorted_indices(
                builder, Row(lambda at: source[earlier[at], width - 1 - column], count, count, count)
            )
            with builder.for_range(0, count, "row") as row:
                order[row] = earlier[found(row)]

    return by_loops("T_lexsort", [rows], [([count], "int64")], write)[0]


def overlap_of(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """Return the intersection over union of two boxes, each a low and a high corner."""
    height, width = (te.min(a[axis + 2], b[axis + 2]) - te.max(a[axis], b[axis]) for axis in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    shared = height * width
    return te.if_then_else(te.min(height, width) > 0.0, shared / (areas[0] + areas[1] - shared), 0.0)


def _sides(builder: IRBuilder, corners: BufferVar, *box: Any) -> list[Expr]:
    ends = [[corners[[*box, axis + step]] for step in (0, 2)] for axis in (0, 1)]
    return [builder.let("side", pick(*pair)) for pick in (te.min, te.max) for pair in ends]


def suppress_overlaps(
    corners: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    least_score: Tensor | None = None,
    room: Any = None,
    inclusive: bool = False,
) -> list[Tensor]:
    """Non-maximum suppression of boxes [batch, box, 4], for each class of scores [batch, class, box].

    A box is two opposite corners. Those above `least_score` are taken from the best down, up to `most` of them, unless
    their intersection over union with one that was taken is above `overlap` or, if `inclusive`, equal to it.
    Returns the boxes that were taken, as [batch, class, room] with zeros after the last, and how many they are.
    By default there is room for all.
    """
    batch, classes, count = shape_of(scores)
    room = count if room is None else room
    limits = [most, overlap, *([] if least_score is None else [least_score])]

    def suppresses(share: Expr, threshold: Expr) -> Expr:
        return share >= threshold if inclusive else share > te.max(threshold, 0.0)

    def write(builder: IRBuilder, boxes: BufferVar, ratings: BufferVar, *rest: BufferVar) -> None:
        *given, taken, totals = rest
        wanted, threshold, *floor = (each[[0] * tensor.ndim] for each, tensor in zip(given, limits, strict=True))
        with positions(builder, [batch * classes], count) as (row,):
            image, kind = row // te.max(classes, 1), row % te.max(classes, 1)
            candidates, found = builder.allocate("int64", [count], "candidates"), counter(builder, "found", 0)
            with builder.for_range(0, room, "place") as place:
                taken[image, kind, place] = ops.const(0, "int64")
            with builder.for_range(0, count, "box") as box:
                candidates[box] = ops.const(0, "int64")
            with (
                builder.for_range(0, count, "box") as box,
                builder.if_scope(te.all(*(ratings[image, kind, box] > x for x in floor), True)),
            ):
                candidates[found[0]], found[0] = box.astype("int64"), found[0] + 1
            total = clamped(builder, "total", found[0], count)
            ranked = sorted_indices(
                builder, Row(lambda at: ratings[image, kind, candidates[at]], count, total, total, False)
            )
            kept, rank = builder.allocate(corners.dtype, [4, room], "kept"), counter(builder, "rank", 0)
            found[0] = ops.const(0, "int64")
            with builder.while_loop(te.all(rank[0] < total, found[0] < wanted, found[0] < room)):
                box = builder.let("box", candidates[ranked(rank[0])])
                own, before = _sides(builder, boxes, image, box), clamped(builder, "before", found[0], room)

                def hides(other: Expr) -> Expr:
                    return suppresses(overlap_of(own, [kept[side, other] for side in range(4)]), threshold)

                with builder.if_scope(~any_in_blocks(builder, before, hides)):
                    for side, value in enumerate(own):
                        kept[side, found[0]] = value
                    taken[image, kind, found[0]], found[0] = box, found[0] + 1
                rank[0] = rank[0] + 1
            totals[image, kind] = found[0]

    outputs = [([batch, classes, room], "int64"), ([batch, classes], "int64")]
    return by_loops("T_suppress_overlaps", [corners, scores, *limits], outputs, write)


def decay_overlaps(
    corners: Tensor, scores: Tensor, overlap: Tensor, least_score: Tensor, sigma: Tensor, most: Any
) -> list[Tensor]:
    """Soft non-maximum suppression of boxes [box, 4]. Returns up to `most` boxes, their scores, and how many they are.

    The best box above `least_score` is taken. Each other is dropped if its intersection over union with that one is at
    least `overlap`, and else its score is multiplied by `exp(-iou² / 2 sigma)`, if `sigma` is positive.
    """
    (count,) = shape_of(scores)

    def write(builder: IRBuilder, boxes: BufferVar, ratings: BufferVar, *rest: BufferVar) -> None:
        *given, taken, results, total = rest
        threshold, floor, spread = (each[[]] for each in given)
        rate = builder.let("rate", te.if_then_else(spread > 0.0, -0.5 / spread, 0.0))
        alive, now = builder.allocate("int64", [count], "alive"), builder.allocate(scores.dtype, [count], "now")
        found, left, best = (counter(builder, name, 0) for name in ("found", "left", "best"))

        def keep(box: Expr, score: Expr) -> None:
            with builder.if_scope(score > floor):
                alive[left[0]], now[left[0]] = box, score
                with builder.if_scope(score > now[best[0]]):
                    best[0] = left[0]
                left[0] = left[0] + 1

        with builder.for_range(0, most, "place") as place:
            taken[place], results[place] = ops.const(0, "int64"), ops.const(0, scores.dtype)
        with builder.for_range(0, count, "box") as box:
            keep(box.astype("int64"), ratings[box])
        with builder.while_loop(te.all(left[0] > 0, found[0] < most)):
            chosen, before = builder.let("chosen", alive[best[0]]), builder.let("before", left[0])
            taken[found[0]], results[found[0]], found[0] = chosen, now[best[0]], found[0] + 1
            own = _sides(builder, boxes, chosen)
            left[0], best[0] = ops.const(0, "int64"), ops.const(0, "int64")
            with builder.for_range(0, before, "place", "int64") as place:
                box = builder.let("box", alive[place])
                share = builder.let("share", overlap_of(own, _sides(builder, boxes, box)))
                with builder.if_scope(te.all(~box.equal(chosen), ~(share >= threshold))):
                    decayed = te.if_then_else(share > 0.0, now[place] * te.exp(rate * share * share), now[place])
                    keep(box, builder.let("score", decayed))
        total[[]] = found[0]

    outputs = [([most], "int64"), ([most], scores.dtype), ([], "int64")]
    return by_loops("T_decay_overlaps", [corners, scores, overlap, least_score, sigma], outputs, write)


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
