"""Operators that write at positions held in another tensor, in row-major order. One out of range stops the kernel."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.creation import arange, full
from tenloom.topi.indexing import coordinate_count, from_either_end, need_within
from tenloom.topi.loops import by_loops, positions
from tenloom.topi.sizes import (
    as_sizes,
    axis_of,
    is_below,
    need_choice,
    need_rank,
    need_shape,
    refuse,
    replaced,
    same_size,
    shape_of,
    shapes,
    volume,
)
from tenloom.topi.stages import Position, checked_index, combined, define, stretched
from tenloom.topi.transform import reshape, transpose

__all__ = ["invert_permutation", "scatter_elements", "scatter_nd", "segment_sum", "sparse_to_dense"]

_REDUCTIONS = ("update", "add", "mul", "min", "max", "mean")


def _scattered(
    name: str,
    tensors: Sequence[Tensor],
    reduction: str,
    target: Callable[[BufferVar, Position], Position],
    slice_rank: int = 0,
) -> Tensor:
    """Copy the data, then combine each update with the element at `target(indices, the update's position)`.

    The last `slice_rank` axes of that position are the element's own.
    """
    need_choice(name, "reduction", reduction, _REDUCTIONS)
    data, indices, updates = tensors
    if reduction == "mean":
        ones = [full(data.shape, "int64", 1), indices, full(updates.shape, "int64", 1)]
        totals = [_scattered(name, each, "add", target, slice_rank) for each in (tensors, ones)]
        op = "div" if data.dtype in dtypes.FLOATS else "floordiv"
        return combined(f"{name}_mean", lambda total, count: ops.binary(op, total, count).astype(data.dtype), *totals)

    def write(builder: IRBuilder, old: BufferVar, places: BufferVar, new: BufferVar, out: BufferVar) -> None:
        with positions(builder, data.shape, 1, in_vectors=True) as at:
            out[at] = old[at]
        leading = updates.ndim - slice_rank
        with positions(builder, updates.shape[:leading]) as at, contextlib.ExitStack() as loops:
            starts = zip(target(places, at), data.shape, strict=False)
            place = [
                builder.let("place", checked_index(start, size, f"T_{name} writes outside {data.name}"))
                if ops.convert(start).reads
                else start
                for start, size in starts
            ]
            within = loops.enter_context(positions(builder, updates.shape[leading:], in_vectors=True))
            place, value = [*place, *within], new[[*at, *within]].astype(data.dtype)
            out[place] = value if reduction == "update" else ops.binary(reduction, out[place], value).astype(data.dtype)

    return by_loops(f"T_{name}", tensors, [(data.shape, data.dtype)], write)[0]


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: Any = 0, reduction: str = "update"
) -> Tensor:
    """Scatter updates along one axis, as ONNX's ScatterElements does. A negative index counts from the end.

    An update replaces the element ("update"), or is combined with it by "add", "mul", "min", "max" or "mean". A mean of
    integers is rounded down.
    """
    along = axis_of("scatter_elements", axis, data)
    need_within("scatter_elements", data, indices, along)
    need_shape("scatter_elements", updates, indices.shape)
    return _scattered(
        "scatter_elements",
        [data, indices, updates],
        reduction,
        lambda places, at: replaced(at, along, from_either_end(places[at], data.shape[along])),
    )


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str = "update") -> Tensor:
    """Write slices at the coordinates that run along the first axis of `indices`. See `scatter_elements` for modes."""
    need_rank("scatter_nd", indices, 1, or_more=True)
    count = coordinate_count("scatter_nd", data, indices)
    need_shape("scatter_nd", updates, [*indices.shape[1:], *data.shape[count:]])

    def target(places: BufferVar, at: Position) -> Position:
        return [from_either_end(places[[n, *at]], data.shape[n]) for n in range(count)]

    return _scattered("scatter_nd", [data, indices, updates], mode, target, data.ndim - count)


def segment_sum(data: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """Add up the rows that have each id. Rows beyond the last id are left out."""
    if data.ndim and segment_ids.ndim and not same_size(data.shape[0], segment_ids.shape[0]):
        if is_below(shape_of(data)[0], shape_of(segment_ids)[0]):
            raise refuse("segment_sum", f"there are more ids than rows in {shapes(data, segment_ids)}")
        rows = data
        data = define([segment_ids.shape[0], *rows.shape[1:]], lambda at: rows(*at), "T_segment_rows")
    zeros = full([num_segments, *data.shape[segment_ids.ndim :]], data.dtype, 0)
    return scatter_nd(zeros, reshape(segment_ids, [1, *segment_ids.shape]), data, "add")


def sparse_to_dense(sparse_indices: Tensor, output_shape: Any, sparse_values: Tensor, default_value: Any = 0) -> Tensor:
    """Fill a shape with a default, but for some values. Each row of the indices is the position of one."""
    rows = sparse_indices if sparse_indices.ndim == 2 else reshape(sparse_indices, [volume(sparse_indices.shape), 1])
    if sparse_values.ndim:
        need_shape("sparse_to_dense", sparse_values, rows.shape[:1])
    values = define(rows.shape[:1], lambda at: stretched(sparse_values, at), "T_sparse_values")
    return scatter_nd(full(as_sizes(output_shape), values.dtype, default_value), transpose(rows), values)


def invert_permutation(data: Tensor) -> Tensor:
    """Return the inverse of a permutation."""
    need_rank("invert_permutation", data, 1)
    return scatter_elements(data, data, arange(data.shape[0], dtype=data.dtype))
