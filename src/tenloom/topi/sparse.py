"""Sparse tensors: lists of coordinates, and matrices of compressed rows (CSR), or rows of blocks (BSR).

Such a matrix is its values, their columns, and where each row's values start.
"""

from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, positions
from tenloom.topi.reduction import prod
from tenloom.topi.sizes import greatest, need_rank, need_shape, refuse, shape_of, shapes
from tenloom.topi.stages import Position, as_subscript, define, spans
from tenloom.topi.transform import expand_dims

__all__ = ["sparse_add", "sparse_dense", "sparse_reshape", "sparse_transpose"]


def _strides(shape: Tensor) -> Tensor:
    later = define([*shape.shape, *shape.shape], lambda at: te.if_then_else(at[1] > at[0], shape(at[1]), 1), "T_later")
    return prod(later, 1)


def sparse_reshape(sparse_indices: Tensor, prev_shape: Tensor, new_shape: Tensor) -> list[Tensor]:
    """Return the rows of coordinates that some elements have in a new shape, and that shape with its -1 worked out."""
    rows = expand_dims(sparse_indices, 1) if sparse_indices.ndim == 1 else sparse_indices
    need_rank("sparse_reshape", rows, 2)
    need_rank("sparse_reshape", prev_shape, 1)
    need_rank("sparse_reshape", new_shape, 1)
    old = define(rows.shape[1:], lambda at: prev_shape(*at).astype("int64"), "T_old_shape")
    if isinstance(shape_of(rows)[1], int) and isinstance(shape_of(prev_shape)[0], int):
        need_shape("sparse_reshape", prev_shape, rows.shape[1:])
    total, given = (
        prod(old),
        prod(define(new_shape.shape, lambda at: te.abs(new_shape(*at)).astype("int64"), "T_given")),
    )
    new = define(
        new_shape.shape,
        lambda at: te.if_then_else(new_shape(*at) < 0, total() // te.max(given(), 1), new_shape(*at).astype("int64")),
        "T_new_shape",
    )
    before, after, (k,) = _strides(old), _strides(new), spans(old.shape)
    flat = define(rows.shape[:1], lambda at: te.sum(rows(*at, k).astype("int64") * before(k), axis=k), "T_flat")

    def coordinate(at: Position) -> Any:
        return (flat(at[0]) // te.max(after(at[1]), 1) % te.max(new(at[1]), 1)).astype(rows.dtype)

    resolved = define(new.shape, lambda at: new(*at).astype(new_shape.dtype), "T_resolved_shape")
    return [define([rows.shape[0], *new.shape], coordinate, "T_sparse_reshape"), resolved]


def _row_count(name: str, values: Tensor, columns: Tensor, starts: Tensor, ranks: tuple[int, ...] = (1,)) -> Any:
    if values.ndim not in ranks or starts.ndim != 1:
        raise refuse(
            name, f"{shapes(values, columns, starts)} are not a sparse matrix's values, columns and row starts"
        )
    need_shape(name, columns, values.shape[:1])
    return starts.shape[0] - 1


def _entries(starts: Any, row: Any) -> tuple[Expr, Expr]:
    """Return where a row's values start, and how many they are."""
    first = as_subscript(starts[row])
    return first, greatest(as_subscript(starts[row + 1]) - first, 0)


def sparse_dense(
    dense_data: Tensor, sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor, sparse_lhs: bool = False
) -> Tensor:
    """Return `dense @ sparse.T`, or with `sparse_lhs`, `sparse @ dense.T`. Values of three dimensions are blocks."""
    need_rank("sparse_dense", dense_data, 2)
    rows = _row_count("sparse_dense", sparse_data, sparse_indices, sparse_indptr, (1, 3))
    height, width = shape_of(sparse_data)[1:] or (1, 1)

    def element(at: Position) -> Any:
        other, row = at[::-1] if sparse_lhs else at
        first, count = _entries(sparse_indptr, row // height)
        entry, column = spans([count, width])
        value = sparse_data(*[first + entry, row % height, column][: sparse_data.ndim])
        place = as_subscript(sparse_indices(first + entry)) * width + column
        return te.sum(value * dense_data(other, place), axis=[entry, column])

    shape = [dense_data.shape[0], rows * height]
    return define(shape[::-1] if sparse_lhs else shape, element, "T_sparse_dense", "sparse_dense")


def sparse_add(dense_data: Tensor, sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor) -> Tensor:
    """Add a CSR matrix to a dense one."""
    need_rank("sparse_add", dense_data, 2)
    _row_count("sparse_add", sparse_data, sparse_indices, sparse_indptr)
    need_shape("sparse_add", sparse_indptr, [dense_data.shape[0] + 1])

    def write(
        builder: IRBuilder, dense: BufferVar, values: BufferVar, columns: BufferVar, starts: BufferVar, out: BufferVar
    ) -> None:
        with positions(builder, dense_data.shape, 1, in_vectors=True) as at:
            out[at] = dense[at]
        with positions(builder, dense_data.shape[:1]) as (row,):
            first, count = _entries(starts, row)
            with builder.for_range(0, count, "entry", "int64") as entry:
                place = [row, columns[first + entry]]
                out[place] = out[place] + values[first + entry].astype(out.dtype)

    tensors = [dense_data, sparse_data, sparse_indices, sparse_indptr]
    return by_loops("T_sparse_add", tensors, [(dense_data.shape, dense_data.dtype)], write)[0]


def sparse_transpose(sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor) -> list[Tensor]:
    """Transpose a square CSR matrix."""
    tensors = [sparse_data, sparse_indices, sparse_indptr]
    rows = _row_count("sparse_transpose", sparse_data, sparse_indices, sparse_indptr)

    def write(
        builder: IRBuilder, values: BufferVar, columns: BufferVar, starts: BufferVar, *results: BufferVar
    ) -> None:
        new_values, new_columns, new_starts = results
        free = builder.allocate(new_starts.dtype, [rows + 1], "free")  # The next place in each new row.
        for each, tensor in zip(results, tensors, strict=True):
            with positions(builder, tensor.shape) as at:
                each[at] = ops.const(0, each.dtype)
        with positions(builder, sparse_data.shape) as at:
            new_starts[columns[at] + 1] = new_starts[columns[at] + 1] + 1
        with positions(builder, [rows]) as (row,):
            new_starts[row + 1] = new_starts[row + 1] + new_starts[row]
        with positions(builder, [rows + 1]) as at:
            free[at] = new_starts[at]
        with positions(builder, [rows]) as (row,):
            first, count = _entries(starts, row)
            with builder.for_range(0, count, "entry", "int64") as entry:
                place = builder.let("place", free[columns[first + entry]])
                new_values[place], new_columns[place] = values[first + entry], row.astype(new_columns.dtype)
                free[columns[first + entry]] = place + 1

    return by_loops("T_sparse_transpose", tensors, [(each.shape, each.dtype) for each in tensors], write)


def fill_empty_rows(indices: Tensor, values: Tensor, default_value: Tensor, rows: Any, count: Any) -> list[Tensor]:
    """Give each of `rows` rows that has no element one in its first column, which makes `count` elements.

    Returns their coordinates and values, by row, and which rows were empty.
    """
    need_rank("sparse_fill_empty_rows", indices, 2)
    need_shape("sparse_fill_empty_rows", values, indices.shape[:1])

    def write(builder: IRBuilder, *buffers: BufferVar) -> None:
        places, given, default, new_places, new_values, is_empty = buffers
        free = builder.allocate("int64", [rows + 1], "free")  # The next place in each row.
        with positions(builder, [count, indices.shape[1]]) as at:
            new_places[at] = ops.const(0, new_places.dtype)
        with positions(builder, [count]) as at:
            new_values[at] = default[[0] * default_value.ndim].astype(values.dtype)
        with positions(builder, [rows + 1]) as at:
            free[at] = ops.const(0, "int64")
        with positions(builder, values.shape) as (entry,):
            free[places[entry, 0] + 1] = free[places[entry, 0] + 1] + 1
        with positions(builder, [rows]) as (row,):
            is_empty[row], new_places[free[row], 0] = free[row + 1].equal(0), row.astype(new_places.dtype)
            free[row + 1] = free[row] + te.max(free[row + 1], 1)
        with positions(builder, values.shape) as (entry,):
            place = builder.let("place", free[places[entry, 0]])
            with positions(builder, indices.shape[1:]) as (axis,):
                new_places[place, axis] = places[entry, axis]
            new_values[place], free[places[entry, 0]] = given[entry], place + 1

    outputs = [([count, indices.shape[1]], indices.dtype), ([count], values.dtype), ([rows], "bool")]
    return by_loops("T_fill_empty_rows", [indices, values, default_value], outputs, write)
