"""Layers that differ from their float forms: in their padding, their rounding, or by being a table."""

from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.nn.convolution import convolve
from tenloom.topi.nn.pooling import window_sums
from tenloom.topi.qnn.fixed_point import ROUNDINGS, scaled, select
from tenloom.topi.qnn.scaling import Limits, limits_of, need_integers, saturated
from tenloom.topi.sizes import need_choice, need_shape
from tenloom.topi.stages import ELEMWISE, Position, combined, define, mapped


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


def entry(table: Tensor, code: Expr) -> Any:
    """Return the entry of a table that has one for each value of a dtype, from the least."""
    low, high = dtypes.integer_range(code.dtype)
    return table(te.max(te.min(ops.as_index(code) - low, high - low), 0))


def lookup(data: Tensor, table: Tensor) -> Tensor:
    """Replace each element by its entry in a table, which has one for each value of the dtype, from the least."""
    need_integers("lookup", data, 16)
    need_shape("lookup", table, [2 ** dtypes.BITS[data.dtype]])
    return mapped(data, lambda x: entry(table, x), "T_lookup")
