"""Sorting and searching. Sorts are stable, and NaN is above every number."""

from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import assertion
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.keys import Row, ordinal, sorted_indices, sorted_values
from tenloom.topi.loops import by_loops, clamped, counter, in_lanes, positions
from tenloom.topi.sizes import (
    Size,
    as_size,
    axis_of,
    ceildiv,
    greatest,
    is_below,
    least,
    need_choice,
    need_rank,
    need_same,
    ravel,
    refuse,
    replaced,
    same_shape,
    shape_of,
    shapes,
    unravel,
    volume,
)
from tenloom.topi.stages import as_subscript

__all__ = ["argsort", "searchsorted", "sort", "topk"]

# Binary searches that run side by side, so that they wait for memory together.
_SEARCHES = 64


def _need_room(name: str, dtype: str, size: Size) -> None:
    limit = 2 ** dtypes.PRECISION[dtype] if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)[1]
    if is_below(limit, size):
        raise refuse(name, f"{dtype} cannot hold indices up to {size}", "Ask for int64.")


def _sorted(
    name: str,
    data: Tensor,
    axis: Any,
    ascending: Any,
    kept: Size | None,
    values: bool,
    index_dtype: Any,
    valid_count: Tensor | None = None,
) -> list[Tensor]:
    """Return the first `kept` of each row in sorted order, their indices, or both."""
    along = axis_of(name, axis, data)
    size, rows = shape_of(data)[along], replaced(data.shape, along)
    kept = size if kept is None else kept
    if is_below(size, kept):
        raise refuse(name, f"k is {kept}, more than axis {along} of {shapes(data)}")
    dtypes_out = [data.dtype] * values + ([] if index_dtype is None else [dtypes.canonical(index_dtype)])
    if index_dtype is not None:
        _need_room(name, dtypes_out[-1], size - 1)
    counts = [] if valid_count is None else [valid_count]
    for each in counts:
        need_same(name, "the number of rows", volume(each.shape), volume(rows), each, data)

    def write(builder: IRBuilder, source: BufferVar, *rest: BufferVar) -> None:
        if not isinstance(as_size(size - kept), int):
            builder.emit(assertion(kept <= size, f"{name}: k is {kept}, more than axis {along} of {shapes(data)}"))
        with positions(builder, [volume(rows)], size) as (number,), builder.if_scope(ops.convert(kept) > 0):
            row = unravel(number, rows)

            def read(index: Any) -> Expr:
                return source[[*row[:along], index, *row[along:]]]

            length = clamped(builder, "length", rest[0][number], size) if counts else size
            wanted = Row(read, size, length, length if counts else kept, bool(ascending))
            found = sorted_values(builder, wanted) if index_dtype is None else sorted_indices(builder, wanted)
            with in_lanes(builder, kept) as place:
                entry = te.if_then_else(place < length, found(place), place) if counts else found(place)
                results = [read(entry), entry] if len(dtypes_out) > 1 else [entry]
                for out, result in zip(rest[len(counts) :], results, strict=True):
                    out[[*row[:along], place, *row[along:]]] = result.astype(out.dtype)

    outputs = [(replaced(data.shape, along, kept), dtype) for dtype in dtypes_out]
    return by_loops(f"T_{name}", [data, *counts], outputs, write)


def sort(data: Tensor, axis: Any = -1, is_ascend: bool = True) -> Tensor:
    """Sort along an axis."""
    return _sorted("sort", data, axis, is_ascend, None, True, None)[0]


def argsort(
    data: Tensor, valid_count: Tensor | None = None, axis: Any = -1, is_ascend: bool = True, dtype: Any = "float32"
) -> Tensor:
    """Return the indices that sort an axis. `valid_count` says how much of each row to sort; the rest stays put."""
    return _sorted("argsort", data, axis, is_ascend, None, False, dtype, valid_count)[0]


def topk(
    data: Tensor, k: Any = 1, axis: Any = -1, ret_type: str = "both", is_ascend: bool = False, dtype: Any = "int64"
) -> Any:
    """Return the `k` largest elements along an axis, sorted: "values", "indices" or "both". A `k` of 0 is all."""
    need_choice("topk", "ret_type", ret_type, ("both", "values", "indices"))
    kept = None if is_below(as_size(k), 1) else as_size(k)
    found = _sorted("topk", data, axis, is_ascend, kept, ret_type != "indices", None if ret_type == "values" else dtype)
    return found if ret_type == "both" else found[0]


def searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool = False, out_dtype: Any = "int64") -> Tensor:
    """Return where each value would go in a sorted vector, or in the row of the same position.

    That is before any equal elements, or with `right` after them.
    """
    need_rank("searchsorted", sorted_sequence, 1, or_more=True)
    *rows, size = shape_of(sorted_sequence)
    if rows and not same_shape(rows, values.shape[:-1]):
        raise refuse("searchsorted", f"{shapes(sorted_sequence, values)} must differ only in their last size")
    dtype, common = dtypes.canonical(out_dtype), dtypes.promote(sorted_sequence.dtype, values.dtype)
    _need_room("searchsorted", dtype, size)

    total = values.shape[-1] if rows else volume(values.shape)

    def write(builder: IRBuilder, sequence: BufferVar, sought: BufferVar, out: BufferVar) -> None:
        blocks = ceildiv(total, _SEARCHES)
        with positions(builder, [volume(rows) * blocks], _SEARCHES) as (task,):
            *row, block = unravel(task, [*rows, blocks])
            count, first = least(total - block * _SEARCHES, _SEARCHES), ravel(row, rows) * total + block * _SEARCHES
            low, span = builder.allocate("int64", [_SEARCHES], "low"), counter(builder, "span", size + 1)
            with in_lanes(builder, count) as at:
                low[at] = ops.const(0, "int64")
            # Each answer is among the `span` places from its `low`. The searches take their steps together.
            with builder.while_loop(te.all(size > 0, span[0] > 1)):
                half = builder.let("half", span[0] >> 1)
                with in_lanes(builder, count) as at:
                    place = least(greatest(as_subscript(low[at] + half - 1), 0), size - 1)
                    met, own = sequence[[*row, place]].astype(common), sought[first + at].astype(common)
                    is_beyond = ordinal(met) <= ordinal(own) if right else ordinal(met) < ordinal(own)
                    low[at] = low[at] + is_beyond.astype("int64") * half
                span[0] = span[0] - half
            with in_lanes(builder, count) as at:
                out[first + at] = low[at].astype(dtype)

    return by_loops("T_searchsorted", [sorted_sequence, values], [(values.shape, dtype)], write)[0]
