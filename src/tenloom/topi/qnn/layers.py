"""Quantized layers that differ from their float forms: in padding, in rounding, or by using a lookup table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi import products
from tenloom.topi.nn.convolution import convolve
from tenloom.topi.nn.pooling import window_sums
from tenloom.topi.qnn.fixed_point import ROUNDINGS, rounded, scaled, select
from tenloom.topi.qnn.scaling import Limits, limits_of, need_integers, saturated
from tenloom.topi.sizes import need_choice, need_shape
from tenloom.topi.stages import ELEMWISE, Position, combined, define, mapped


def matmul(a: Tensor, b: Tensor, a_zero_point: Any, b_zero_point: Any) -> Tensor:
    """Multiply stacks of matrices in int32, less zero points that broadcast to them."""

    def centered(x: Tensor, zero: Any) -> Tensor:
        return combined("centered", lambda value, point: value.astype("int32") - ops.cast("int32", point), x, zero)

    return products.matmul(centered(a, a_zero_point), centered(b, b_zero_point))


def conv(
    data: Tensor,
    weight: Tensor,
    zero_point: int = 0,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str = "int32",
) -> Tensor:
    """Convolve integers as they are stored, padding with the zero point.

    Each sum exceeds that of the real values by the zero point times the sum of its filter.
    """
    for each in (data, weight):
        need_integers("conv", each)
    layouts = data_layout, kernel_layout, ""
    return convolve(data, weight, (strides, padding, dilation), groups, layouts, out_dtype, pad_value=zero_point)


def add(
    lhs: Tensor,
    rhs: Tensor,
    zero_points: tuple[int, int, int],
    multipliers: tuple[int, int, int],
    shifts: tuple[int, int, int],
    headroom: int,
    rounding: str,
    out_dtype: str = "int8",
    limits: Limits = None,
    subtract: bool = False,
) -> Tensor:
    """Bring two tensors, shifted left by `headroom`, to one scale, add or subtract them, and requantize.

    Each triple is for the two operands and then the result.
    """
    for each in (lhs, rhs):
        need_integers("add", each, 31 - headroom)
    need_choice("add", "rounding", rounding, ROUNDINGS)
    bounds = limits_of("add", out_dtype, limits)

    def rescaled(x: Expr, which: int) -> Any:
        return scaled(x, multipliers[which], ops.convert(shifts[which]), rounding, shifts[which] < 0)

    def operand(x: Expr, which: int) -> Any:
        centered = x.astype("int32") - zero_points[which]
        if multipliers[which] == 2**30 and 0 < headroom + shifts[which] <= headroom:
            return centered << (headroom + shifts[which] - 1)  # A power of two leaves nothing to round.
        return rescaled(centered << headroom, which)

    def element(a: Expr, b: Expr) -> Expr:
        total = operand(a, 0) - operand(b, 1) if subtract else operand(a, 0) + operand(b, 1)
        return saturated(rescaled(total, 2), zero_points[2], out_dtype, bounds)

    return combined("subtract" if subtract else "add", element, lhs, rhs)


def avg_pool(
    data: Tensor,
    pool_size: Any,
    strides: Any = 1,
    dilation: Any = 1,
    padding: Any = 0,
    layout: str = "NCHW",
    ceil_mode: bool = False,
) -> Tensor:
    """Average the stored integers of each window, rounding ties away from zero. Padding does not count."""
    need_integers("avg_pool", data, 16)
    total, counted = window_sums(data, (pool_size, strides, dilation, padding), ceil_mode, layout)

    def average(at: Position) -> Expr:
        count, x = ops.as_data(ops.cast("int32", counted(at)), "int32"), total(*at)
        half = count >> 1
        return ops.cast(data.dtype, te.truncdiv(x + select(x < 0, -half, half), count))

    return define(total.shape, average, "pool_avg", ELEMWISE)


def entry(table: Tensor, value: Expr) -> Any:
    """Return the entry of a table that has one for each value of a dtype, from the least."""
    low, high = dtypes.integer_range(value.dtype)
    return table(te.max(te.min(ops.as_index(value) - low, high - low), 0))


def lookup(data: Tensor, table: Tensor) -> Tensor:
    """Replace each element by its entry in a table, which has one for each value of the dtype, from the least."""
    need_integers("lookup", data, 16)
    need_shape("lookup", table, [2 ** dtypes.BITS[data.dtype]])
    return mapped(data, lambda x: entry(table, x), "T_lookup")


def sampled(function: Callable[[Any], Any], first: Any, last: Any, steps_per_unit: Any) -> Any:
    """Return a table for `interpolate`, computed in the dtype of the ends.

    Each entry is moved by half the error at the middle of its line, which halves the worst one.
    """
    step = (last - first) / 512
    starts = first + np.arange(513).astype(step.dtype) * step
    own, middle = (rounded(function(at) * steps_per_unit) for at in (starts[:-1], starts[:-1] + step / 2))
    error = rounded((function(starts[1:]) * steps_per_unit + own) / 2) - middle
    entries = np.append(own - rounded(error / 2), rounded(function(last) * steps_per_unit))
    return np.nan_to_num(entries).clip(*dtypes.integer_range("int16")).astype("int16")


def interpolated(table: Tensor, value: Expr) -> Any:
    """Return the point for an int16 on the line between two of a table's 513 entries."""
    index = te.max(te.min(ops.as_index(value) // 128 + 256, 511), 0)
    base, slope = table(index).astype("int32"), (table(index + 1) - table(index)).astype("int32")
    return (base + ((slope * (value.astype("int32") & 127) + 64) >> 7)).astype("int16")


def interpolate(data: Tensor, table: Tensor) -> Tensor:
    """Apply a function to int16 data, along straight lines between a table's 513 entries, which are 128 apart."""
    for each in (data, table):
        need_choice("interpolate", f"the dtype of {each.name}", each.dtype, ("int16",))
    need_shape("interpolate", table, [513])
    return mapped(data, lambda x: interpolated(table, x), "T_interpolate")
