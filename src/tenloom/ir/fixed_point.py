"""Products of an int32 and a fixed-point multiplier, exact in 64 bits and rounded once, with ties going up."""

from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr

__all__ = ["q_multiply_shift", "q_multiply_shift_per_axis"]


def _shifted_product(x: Any, y: Any, right: Any) -> Expr:
    left_factor, right_factor = (ops.cast("int64", ops.convert_index(each, "a fixed-point factor")) for each in (x, y))
    product, distance = left_factor * right_factor, ops.cast("int64", right)
    # The last bit is shifted out apart, since adding half beforehand could overflow.
    rounded = ((product >> ops.binary("max", distance - 1, 0)) + 1) >> 1
    exact = product << ops.binary("max", -distance, 0)
    return ops.cast("int32", ops.conditional("select", distance > 0, rounded, exact))


def q_multiply_shift(x: Any, y: Any, q: Any, s: Any) -> Expr:
    """Return `x * y * 2 ** (s - q)`, where y has q fractional bits."""
    return _shifted_product(x, y, ops.convert_index(q, "a number of bits") - ops.convert_index(s, "a shift"))


def q_multiply_shift_per_axis(
    x: Any, y: Any, ls: Any, rs: Any, q: Any, is_lshift_required: Any, is_rshift_required: Any
) -> Expr:
    """Return `x * y * 2 ** (ls - rs - q)`. Without its flag, `ls` counts as 0.

    The other flag only tells whether any `rs` differs from 0, so the result does not depend on it.
    """
    left = ops.conditional("select", is_lshift_required, ops.convert_index(ls, "a shift"), 0)
    return q_multiply_shift(x, y, q, left - ops.convert_index(rs, "a shift"))
