"""Matrix products and other contractions of two tensors."""

from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import (
    axes_of,
    broadcast_index,
    broadcast_shape,
    constant,
    is_sequence,
    need_rank,
    need_same,
    refuse,
    shapes,
    updated,
)
from tenloom.topi.stages import Position, define, result_dtype, spans

__all__ = ["matmul", "tensordot"]


def matrix_product(
    name: str, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, out_dtype: Any, stage: str, tag: str
) -> Tensor:
    """Multiply stacks of matrices as NumPy does. A vector is a row on the left and a column on the right."""
    for operand in (a, b):
        need_rank(name, operand, 1, or_more=True)
    dtype = result_dtype(out_dtype, dtypes.promote(a.dtype, b.dtype))
    *rows, depth = a.shape[-2:][::-1] if transpose_a else a.shape[-2:]
    *columns, other_depth = b.shape[-2:] if transpose_b else b.shape[-2:][::-1]
    need_same(name, "the length of the sum", depth, other_depth, a, b)
    batch = broadcast_shape(name, [a.shape[:-2], b.shape[:-2]], a, b)
    k = te.reduce_axis((0, depth), "k")

    def element(at: Position) -> Any:
        outer, i, j = at[: len(batch)], at[len(batch) : len(batch) + len(rows)], at[len(batch) + len(rows) :]
        left = a(*broadcast_index(a.shape[:-2], outer), *([k, *i] if transpose_a else [*i, k]))
        right = b(*broadcast_index(b.shape[:-2], outer), *([*j, k] if transpose_b else [k, *j]))
        return te.sum(left.astype(dtype) * right.astype(dtype), axis=k)

    outer_names = ["b"] if len(batch) == 1 else [f"b{n}" for n in range(len(batch))]
    return define([*batch, *rows, *columns], element, stage, tag, [*outer_names, *"i" * len(rows), *"j" * len(columns)])


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False, out_dtype: Any = None) -> Tensor:
    """Multiply matrices, vectors or stacks of matrices, as NumPy's `@` does."""
    return matrix_product("matmul", a, b, transp_a, transp_b, out_dtype, "T_matmul", "matmul")


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    """Sum products over pairs of axes: two lists of them, or a number of the last of `a` and the first of `b`."""
    if not is_sequence(axes):
        count = constant("tensordot", "axes", axes, 0)
        axes = (range(-count, 0), range(count))
    a_axes, b_axes = axes_of("tensordot", axes[0], a), axes_of("tensordot", axes[1], b)
    if len(a_axes) != len(b_axes):
        raise refuse("tensordot", f"the axes {a_axes} and {b_axes} of {shapes(a, b)} are not in pairs")
    for left, right in zip(a_axes, b_axes, strict=True):
        need_same("tensordot", f"axes {left} and {right}", a.shape[left], b.shape[right], a, b)
    a_kept, b_kept = ([n for n in range(t.ndim) if n not in summed] for t, summed in ((a, a_axes), (b, b_axes)))
    ks = spans([a.shape[axis] for axis in a_axes])

    def element(at: Position) -> Expr:
        left = a(*updated(a.shape, a_kept + a_axes, [*at[: len(a_kept)], *ks]))
        term = left * b(*updated(b.shape, b_kept + b_axes, [*at[len(a_kept) :], *ks]))
        return te.sum(term, axis=ks) if ks else term

    return define([*(a.shape[n] for n in a_kept), *(b.shape[n] for n in b_kept)], element, "T_tensordot", "matmul")
