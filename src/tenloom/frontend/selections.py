"""Results whose size depends on data, for any importer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tenloom import relay
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.sizes import Size, dtype_of, is_fixed, rank_of, shape_of
from tenloom.frontend.tensors import cast, filled, item, joined, part, reshaped, scalar_like, transposed
from tenloom.relay.op import selection
from tenloom.relay.passes.constants import fold_constants


def _count(reader: SizeReader, counts: relay.Expr) -> Size:
    return reader.read(relay.sum(cast(counts, "int64")))[0]


def nonzero(reader: SizeReader, x: relay.Expr) -> relay.Expr:
    """Return the positions of the elements that are not zero, as [axis, element]."""
    x = reshaped(x, shape_of(x) or [1])
    mask = x if dtype_of(x) == "bool" else relay.not_equal(x, scalar_like(x, 0))
    if is_fixed(*shape_of(x)) and not reader.inputs_behind(x):
        known = fold_constants(relay.Function([], mask)).body
        if isinstance(known, relay.Constant):
            return relay.Constant(np.ascontiguousarray(np.argwhere(known.numpy()).T, np.int64))
    return selection.argwhere(mask, _count(reader, mask))


class Unique(NamedTuple):
    """The distinct values, where each first stands, which of them each original is, and how often each occurs."""

    values: relay.Expr
    indices: relay.Expr
    inverse: relay.Expr
    counts: relay.Expr


def _inverted(order: relay.Expr, values: relay.Expr) -> relay.Expr:
    return relay.scatter_elements(values, order, values, 0)


def unique(reader: SizeReader, x: relay.Expr, axis: int | None, *, is_sorted: bool) -> Unique:
    """Find the distinct elements, or slices along an axis. Unless `is_sorted`, they keep their order."""
    sizes = reader.sizes
    x, axis = (reshaped(x, [sizes.product(shape_of(x))]), 0) if axis is None else (x, axis)
    leading = transposed(x, [axis, *(at for at in range(rank_of(x)) if at != axis)])
    count, *others = shape_of(leading)
    rows = reshaped(leading, [count, sizes.product(others)])
    order = selection.lexsort(rows)
    places = relay.cumsum(filled([count], "int64", 1), 0, exclusive=True)
    before = relay.take(order, relay.maximum(places - scalar_like(places, 1), scalar_like(places, 0)), 0)
    differs = relay.any(relay.not_equal(relay.take(rows, order, 0), relay.take(rows, before, 0)), 1)
    is_first = relay.logical_or(differs, relay.equal(places, scalar_like(places, 0)))
    starts = item(nonzero(reader, is_first), 0, 0)
    (distinct,) = shape_of(starts)
    counts = part(joined(sizes, [starts, tensor_of([count], (1,))], 0), 0, 1, distinct) - starts
    indices = relay.take(order, starts, 0)
    inverse = _inverted(order, relay.cumsum(cast(is_first, "int64"), 0) - scalar_like(places, 1))
    if not is_sorted:
        by_use = relay.argsort(indices, 0, True, "int64")
        ranks = _inverted(by_use, relay.cumsum(filled([distinct], "int64", 1), 0, exclusive=True))
        indices, counts, inverse = (
            relay.take(indices, by_use, 0),
            relay.take(counts, by_use, 0),
            relay.take(ranks, inverse, 0),
        )
    return Unique(relay.take(x, indices, axis), indices, inverse, counts)


def non_max_suppression(
    reader: SizeReader,
    corners: relay.Expr,
    scores: relay.Expr,
    most: relay.Expr,
    overlap: relay.Expr,
    least_score: relay.Expr | None,
) -> relay.Expr:
    """Return the batch, the class and the index of each box that `topi.selection.suppress_overlaps` takes."""
    taken, totals = selection.suppress_overlaps(corners, scores, most, overlap, least_score)
    return selection.kept_rows(taken, totals, _count(reader, totals))
