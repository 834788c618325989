"""Reductions over some axes. `axis=None` means all of them, and `axis=()` none."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import IterVar, Tensor
from tenloom.te.reduction import Reducer
from tenloom.topi.sizes import as_sizes, axes_of, ravel, refuse, same_size, shapes, updated, volume
from tenloom.topi.stages import (
    COMM_REDUCE,
    COMM_REDUCE_IDX,
    Position,
    combined,
    converted,
    define,
    define_all,
    mapped,
    need_float,
    spans,
    working_dtype,
)

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "collapse_sum",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "sum",
    "variance",
]

_product = te.comm_reducer(functools.partial(ops.binary, "mul"), functools.partial(ops.const, 1), "prod")


def reduce_over(
    shape: Sequence[Any],
    axes: Sequence[int],
    keepdims: bool,
    reduction: Callable[[Position, list[IterVar]], Any],
    name: str,
    tag: str = COMM_REDUCE,
) -> Any:
    """Define a stage by `reduction(position in the input, reduction axes)`."""
    axes = sorted(axes)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    ks = spans([shape[axis] for axis in axes], [f"k{axis}" for axis in axes])
    result = updated(shape, axes, [1] * len(axes)) if keepdims else [shape[axis] for axis in kept]
    return define_all(
        result, lambda at: reduction(updated(at if keepdims else updated(shape, kept, at), axes, ks), ks), name, tag
    )


def _reduce(name: str, reducer: Reducer, data: Tensor, axis: Any, keepdims: bool, dtype: str = "") -> Tensor:
    axes, dtype = axes_of(name, axis, data), dtype or data.dtype
    if not axes:
        return mapped(data, lambda value: value.astype(dtype), f"T_{name}")
    result: Tensor = reduce_over(
        data.shape, axes, keepdims, lambda at, ks: reducer(data(*at).astype(dtype), axis=ks), f"T_{name}"
    )
    return result


def sum(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Add the elements along some axes. 16-bit floats are added in float32, and booleans are counted in int32."""
    if data.dtype == "bool":
        return _reduce("sum", te.sum, data, axis, keepdims, "int32")
    return converted(_reduce("sum", te.sum, data, axis, keepdims, working_dtype(data.dtype)), data.dtype)


def prod(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the product of the elements along some axes."""
    return converted(_reduce("prod", _product, data, axis, keepdims, working_dtype(data.dtype)), data.dtype)


def max(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the maximum along some axes. NaN propagates."""
    return _reduce("max", te.max, data, axis, keepdims)


def min(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the minimum along some axes. NaN propagates."""
    return _reduce("min", te.min, data, axis, keepdims)


def all(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Tell whether every element along some axes is true."""
    return _reduce("all", te.min, data, axis, keepdims, "bool")


def any(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Tell whether some element along some axes is true."""
    return _reduce("any", te.max, data, axis, keepdims, "bool")


def averaging_dtype(dtype: str) -> str:
    """Return the dtype of a sum that is about to be divided, and so must not wrap."""
    return working_dtype(dtype) if dtype in dtypes.FLOATS else "uint64" if dtype == "uint64" else "int64"


def divided(total: Expr, count: Any, dtype: str) -> Expr:
    """Divide a sum by its number of terms. An integer is rounded towards zero."""
    if isinstance(count, int) and count == 0 and total.dtype not in dtypes.FLOATS:
        return total.astype(dtype)
    return te.div(total, ops.cast(total.dtype, count)).astype(dtype)


def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Average the elements along some axes. An integer result is rounded towards zero."""
    axes = axes_of("mean", axis, data)
    total = _reduce("mean_sum", te.sum, data, axes, keepdims, averaging_dtype(data.dtype))
    count = volume(data.shape[each] for each in axes)
    return mapped(total, lambda value: divided(value, count, data.dtype), "T_mean")


def variance(
    data: Tensor, axis: Any = None, keepdims: bool = False, unbiased: bool = False, center: Tensor | None = None
) -> Tensor:
    """Return the mean squared distance from `center`. That is the mean by default, and must keep the reduced axes."""
    need_float("variance", data)
    axes, wide = axes_of("variance", axis, data), converted(data, working_dtype(data.dtype))
    middle = mean(wide, axes, keepdims=True) if center is None else center
    squares = combined("variance_square", lambda x, m: (x - m) * (x - m), wide, middle)
    count = volume(data.shape[each] for each in axes) - int(unbiased)
    total = _reduce("variance_sum", te.sum, squares, axes, keepdims)
    return mapped(total, lambda value: divided(value, count, data.dtype), "T_variance")


def logsumexp(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return log(sum(exp(data))) along some axes, without overflow."""
    need_float("logsumexp", data)
    axes, dtype = axes_of("logsumexp", axis, data), working_dtype(data.dtype)
    top = _reduce("logsumexp_max", te.max, data, axes, True, dtype)
    shift = mapped(top, lambda x: ops.conditional("select", te.isinf(x), ops.const(0, dtype), x), "T_logsumexp_shift")
    powers = combined("logsumexp_exp", lambda x, by: te.exp(x - by), data, shift)
    total = _reduce("logsumexp_sum", te.sum, powers, axes, keepdims)
    kept = [each for each in range(data.ndim) if keepdims or each not in axes]
    return define(
        total.shape,
        lambda at: (te.log(total(*at)) + shift(*updated([0] * data.ndim, kept, at))).astype(data.dtype),
        "T_logsumexp",
    )


def collapse_sum(data: Tensor, target_shape: Any) -> Tensor:
    """Sum `data` down to `target_shape`, which reverses a broadcast."""
    shape = as_sizes(target_shape)
    extra = data.ndim - len(shape)
    axes = [axis for axis in range(data.ndim) if axis < extra or not same_size(data.shape[axis], shape[axis - extra])]
    if extra < 0 or [axis for axis in axes if axis >= extra and shape[axis - extra] != 1]:
        raise refuse("collapse_sum", f"the shape {shape} does not broadcast to {shapes(data)}")
    total = sum(data, axes, keepdims=True)
    return define(shape, lambda at: total(*[0] * extra, *at), "T_collapse_sum")


def outranks(a: Expr, b: Expr, *, greatest: bool) -> Expr:
    """Tell whether `a` is strictly further towards one end than `b`. NaN is beyond every number."""
    return (a > b if greatest else a < b) | (te.isnan(a) & ~te.isnan(b))


def arg_reducer(*, greatest: bool, last: bool) -> Reducer:
    """Return the reducer of (index, value) pairs that keeps the extreme value, and its first or last index."""

    def combine(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        earlier = left[0] > right[0] if last else left[0] < right[0]
        ahead, behind = (outranks(a[1], b[1], greatest=greatest) for a, b in ((left, right), (right, left)))
        return [ops.conditional("select", ahead | (earlier & ~behind), a, b) for a, b in zip(left, right, strict=True)]

    def identity(index: str, value: str) -> list[Expr]:
        return [ops.const(-1, index) if last else te.max_value(index), ops.extreme(value, greatest=not greatest)]

    return te.comm_reducer(combine, identity, "argmax" if greatest else "argmin")


def _arg_reduce(name: str, data: Tensor, axis: Any, keepdims: bool, last: bool, dtype: Any) -> Tensor:
    axes, reducer = sorted(axes_of(name, axis, data)), arg_reducer(greatest=name == "argmax", last=last)
    sizes, dtype = [data.shape[each] for each in axes], dtypes.canonical(dtype)
    count = volume(sizes)
    if count == 0:
        raise refuse(name, f"{shapes(data)} has no elements along the axes {axes}")
    if dtype not in dtypes.INTEGERS or (isinstance(count, int) and count - 1 > dtypes.integer_range(dtype)[1]):
        raise refuse(name, f"{dtype} cannot number the elements of {shapes(data)}", 'Pass dtype="int64".')
    if not axes:
        return mapped(data, lambda _: ops.const(0, dtype), f"T_{name}")
    counter = "int64" if dtypes.BITS[dtype] == 64 or dtype == "uint32" else "int32"

    def pair(at: Position, ks: list[IterVar]) -> Any:
        return reducer((ravel(ks, sizes).astype(counter), data(*at)), axis=ks)

    index, _ = reduce_over(data.shape, axes, keepdims, pair, f"{data.name}_red_temp", COMM_REDUCE_IDX)
    return define(index.shape, lambda at: index(*at).astype(dtype), f"{data.name}_red", COMM_REDUCE_IDX)


def argmax(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False, dtype: Any = "int32"
) -> Tensor:
    """Return the index of the maximum, flattened in row-major order over the axes. NaN counts as the maximum."""
    return _arg_reduce("argmax", data, axis, keepdims, select_last_index, dtype)


def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False, dtype: Any = "int32"
) -> Tensor:
    """Return the index of the minimum, flattened in row-major order over the axes. NaN counts as the minimum."""
    return _arg_reduce("argmin", data, axis, keepdims, select_last_index, dtype)
