"""Sorting and searching. Sorts are stable, and NaN is above every number."""

from collections.abc import Callable
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import assertion
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, counter, positions
from tenloom.topi.reduction import outranks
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
    volume,
)
from tenloom.topi.stages import as_subscript

__all__ = ["argsort", "searchsorted", "sort", "topk"]

# Up to this many of the first elements are found by insertion, which passes over most others with one test.
_FEW = 32

Precedes = Callable[[Expr, Expr], Expr]
# From a place in sorted order, to the value there and its original index.
Sorted = Callable[[Any], tuple[Expr, Expr]]


def merge_sort(builder: IRBuilder, read: Callable[[Any], Expr], size: Size, count: Any, precedes: Precedes) -> Sorted:
    """Sort the first `count` of a row's elements, merging runs back and forth between two copies."""
    keys, order = builder.allocate(read(0).dtype, [2, size], "keys"), builder.allocate("int64", [2, size], "order")
    with positions(builder, [2, size]) as at:
        keys[at], order[at] = read(at[1]), at[1].astype("int64")
    widths, sides = counter(builder, "width", 1), counter(builder, "side", 0)
    with builder.while_loop(widths[0] < count):
        width, side = builder.let("width", widths[0]), builder.let("side", sides[0] & 1)
        with builder.for_range(0, ceildiv(count, 2 * width), "pair", "int64") as pair:
            start = builder.let("start", pair * 2 * width)
            middle, stop = (builder.let("end", least(start + runs * width, count)) for runs in (1, 2))
            left, right = counter(builder, "left", start), counter(builder, "right", middle)
            with builder.for_range(start, stop, "place", "int64") as place:
                overtakes = te.all(
                    right[0] < stop, te.any(left[0] >= middle, precedes(keys[side, right[0]], keys[side, left[0]]))
                )
                step = builder.let("step", overtakes.astype("int64"))
                taken = builder.let("taken", ops.conditional("select", step, right[0], left[0]))
                keys[1 - side, place], order[1 - side, place] = keys[side, taken], order[side, taken]
                left[0], right[0] = left[0] + (1 - step), right[0] + step
        widths[0], sides[0] = 2 * width, 1 - side
    return lambda place: (keys[sides[0], place], order[sides[0], place])


def _insertion(builder: IRBuilder, read: Callable[[Any], Expr], size: Size, kept: int, precedes: Precedes) -> Sorted:
    """Find the first `kept` of a row in sorted order. One spare place takes the element that drops out."""
    keys, order = builder.allocate(read(0).dtype, [kept + 1], "keys"), builder.allocate("int64", [kept + 1], "order")
    with builder.for_range(0, size, "next", "int64") as index:
        value, place = builder.let("value", read(index)), counter(builder, "place", least(index, kept))
        with builder.while_loop(te.all(place[0] > 0, precedes(value, keys[place[0] - 1]))):
            keys[place[0]], order[place[0]] = keys[place[0] - 1], order[place[0] - 1]
            place[0] = place[0] - 1
        keys[place[0]], order[place[0]] = value, index
    return lambda place: (keys[place], order[place])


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
    fields = [(0, data.dtype)] * values + ([] if index_dtype is None else [(1, dtypes.canonical(index_dtype))])
    if index_dtype is not None:
        _need_room(name, fields[-1][1], size - 1)
    counts = [] if valid_count is None else [valid_count]
    for each in counts:
        need_same(name, "the number of rows", volume(each.shape), volume(rows), each, data)

    def precedes(a: Expr, b: Expr) -> Expr:
        return outranks(b, a, greatest=True) if ascending else outranks(a, b, greatest=True)

    def write(builder: IRBuilder, source: BufferVar, *rest: BufferVar) -> None:
        if not isinstance(as_size(size - kept), int):
            builder.emit(assertion(kept <= size, f"{name}: k is {kept}, more than axis {along} of {shapes(data)}"))
        with positions(builder, rows, size) as row:

            def read(index: Any) -> Expr:
                return source[[*row[:along], index, *row[along:]]]

            if isinstance(kept, int) and kept <= _FEW and not counts:
                found = _insertion(builder, read, size, kept, precedes)
            else:
                count = least(greatest(as_subscript(rest[0][ravel(row, rows)]), 0), size) if counts else size
                found = merge_sort(builder, read, size, count, precedes)
            with builder.for_range(0, kept, "place") as place:
                for out, (field, dtype) in zip(rest[len(counts) :], fields, strict=True):
                    out[[*row[:along], place, *row[along:]]] = found(place)[field].astype(dtype)

    outputs = [(replaced(data.shape, along, kept), dtype) for _, dtype in fields]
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
    """Return the `k` greatest along an axis in order: their "values", their "indices" or "both". A `k` of 0 is all."""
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
    dtype = dtypes.canonical(out_dtype)
    _need_room("searchsorted", dtype, size)

    def write(builder: IRBuilder, sequence: BufferVar, sought: BufferVar, out: BufferVar) -> None:
        with positions(builder, values.shape, 1) as at:
            low, high = counter(builder, "low", 0), counter(builder, "high", size)
            with builder.while_loop(low[0] < high[0]):
                middle = builder.let("middle", (low[0] + high[0]) // 2)
                met = sequence[[*at[: len(rows)], middle]]
                beyond = (
                    ~outranks(met, sought[at], greatest=True) if right else outranks(sought[at], met, greatest=True)
                )
                with builder.if_scope(beyond):
                    low[0] = middle + 1
                with builder.else_scope():
                    high[0] = middle
            out[at] = low[0].astype(dtype)

    return by_loops("T_searchsorted", [sorted_sequence, values], [(values.shape, dtype)], write)[0]
