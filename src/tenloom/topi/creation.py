"""Operators that make tensors from numbers and positions."""

import math
from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr, FloatImm, IntImm
from tenloom.te import Tensor
from tenloom.topi.sizes import (
    as_size,
    as_sizes,
    axis_of,
    ceildiv,
    constant,
    greatest,
    is_sequence,
    least,
    need_choice,
    need_rank,
    need_shape,
    refuse,
    replaced,
    shapes,
    volume,
)
from tenloom.topi.stages import BROADCAST, ELEMWISE, Position, as_subscript, chosen, define, scalar

__all__ = [
    "arange", "eye", "full", "full_like", "matrix_set_diag", "meshgrid", "ndarray_size", "one_hot", "shape", "trilu",
    "vector",
]  # fmt: skip


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """Return a tensor of a shape and a dtype, filled with one value."""
    return define(as_sizes(shape), lambda _: scalar(fill_value, dtypes.canonical(dtype)), "T_full", ELEMWISE)


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """Fill the shape and dtype of a tensor with one value."""
    return full(x.shape, x.dtype, fill_value)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = "float32") -> Tensor:
    """Count from `start` up to, not including, `stop`. With one argument, count from zero."""
    if stop is None:
        start, stop = 0, start
    step = 1 if step is None else step
    start, stop, step = (each.value if isinstance(each, IntImm | FloatImm) else each for each in (start, stop, step))
    if isinstance(step, Expr) or step == 0:
        raise refuse("arange", f"the step must be a constant other than zero, but is {step}")
    distance = stop - start
    if isinstance(distance, Expr):
        sizes = te.all(*(var >= 0 for var in distance.free))
        count = ceildiv(distance if step > 0 else -distance, abs(as_size(step)))
        count = count if Analyzer().assuming(sizes).holds(count >= 0) else greatest(count, 0)
    else:
        count = max(0, -(-distance // step) if isinstance(distance + step, int) else math.ceil(distance / step))
    exact = "int64" if all(ops.convert(each).dtype in dtypes.INTEGERS for each in (start, step)) else "float64"
    return define(
        [count], lambda at: (at[0].astype(exact) * scalar(step, exact) + scalar(start, exact)).astype(dtype), "T_arange"
    )


def listed(values: Sequence[Any], index: Expr, dtype: str) -> Expr:
    """Return one of a few numbers or expressions, by its index."""
    return chosen(index, range(len(values)), [scalar(value, dtype) for value in values] or [scalar(0, dtype)])


def vector(values: Sequence[Any], dtype: Any) -> Tensor:
    """Make a tensor of one dimension from a few numbers or expressions, such as sizes."""
    return define([len(values)], lambda at: listed(values, at[0], dtypes.canonical(dtype)), "T_vector")


def shape(array: Tensor, dtype: Any = "int32") -> Tensor:
    """Return a tensor's shape as a tensor."""
    return vector(array.shape, dtype)


def ndarray_size(array: Tensor, dtype: Any = "int32") -> Tensor:
    """Return a tensor's number of elements, as a tensor with no dimensions."""
    return full((), dtype, volume(array.shape))


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = "float32") -> Tensor:
    """Make a matrix with ones on the `k`th diagonal above the main one, and zeros elsewhere."""
    return define([n, n if m is None else m], lambda at: (at[1] - at[0]).equal(k).astype(dtype), "T_eye")


def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: Any, dtype: Any) -> Tensor:
    """Add an axis of `depth` that holds `on_value` at each index, and `off_value` elsewhere."""
    along = axis_of("one_hot", axis, indices, 1)
    on, off = (scalar(value, dtypes.canonical(dtype)) for value in (on_value, off_value))
    return define(
        [*indices.shape[:along], depth, *indices.shape[along:]],
        lambda at: ops.conditional("select", as_subscript(indices(*replaced(at, along))).equal(at[along]), on, off),
        "T_one_hot",
    )


def trilu(data: Tensor, k: Any = 0, upper: bool = True) -> Tensor:
    """Keep one triangle of each matrix, bounded by the `k`th diagonal above the main one, and zero the rest."""
    need_rank("trilu", data, 2, or_more=True)
    diagonal = scalar(k, "int64")

    def element(at: Position) -> Expr:
        above = at[-1] - at[-2]
        return te.if_then_else(above >= diagonal if upper else above <= diagonal, data(*at), scalar(0, data.dtype))

    return define(data.shape, element, "T_trilu", ELEMWISE)


def matrix_set_diag(data: Tensor, diagonal: Tensor, k: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """Replace the `k`th diagonal of each matrix, or the band from `k[0]` to `k[1]`, given from the highest down.

    `align` says at which end of their rows the shorter diagonals lie: those above the main one, then those below.
    """
    need_rank("matrix_set_diag", data, 2, or_more=True)
    need_choice("matrix_set_diag", "align", align, ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"))
    ends = [constant("matrix_set_diag", "k", each) for each in (k if is_sequence(k) else [k])]
    low, high, (*batch, rows, columns) = ends[0], ends[-1], as_sizes(data.shape)
    longest, band = least(rows + min(high, 0), columns - max(low, 0)), [high - low + 1] * (low != high)
    need_shape("matrix_set_diag", diagonal, [*batch, *band, longest])

    def element(at: Position) -> Expr:
        offset = at[-1] - at[-2]
        spare = longest - least(rows + least(offset, 0), columns - greatest(offset, 0))
        above, below = (spare if side == "RIGHT" else 0 for side in align.split("_"))
        place = least(at[-2], at[-1]) + ops.conditional("select", offset >= 0, above, below)
        value = diagonal(*at[:-2], *[high - offset] * len(band), place).astype(data.dtype)
        return te.if_then_else((offset >= low) & (offset <= high), value, data(*at))

    return define(data.shape, element, "T_matrix_set_diag")


def meshgrid(a_tuple: Sequence[Tensor], indexing: str = "ij") -> list[Tensor]:
    """Broadcast vectors to coordinate grids, as NumPy does. `indexing="xy"` swaps the first two axes."""
    need_choice("meshgrid", "indexing", indexing, ("ij", "xy"))
    if any(each.ndim > 1 for each in a_tuple):
        raise refuse("meshgrid", f"{shapes(*a_tuple)} must be vectors or scalars")
    order = list(range(len(a_tuple)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    sizes = [volume(a_tuple[each].shape) for each in order]

    def spread(line: Tensor, axis: int) -> Tensor:
        return define(sizes, lambda at: line(*at[axis : axis + line.ndim]), "T_meshgrid", BROADCAST)

    return list(map(spread, a_tuple, order))
