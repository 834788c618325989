"""Operators on two operands, which broadcast as in NumPy. Either operand may be a scalar."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr, FloatImm
from tenloom.te import Tensor
from tenloom.topi.sizes import as_sizes, broadcast_shape, refuse, same_shape, shapes
from tenloom.topi.stages import BROADCAST, combined, define, stretched

__all__ = [
    "add", "atan2", "bitwise_and", "bitwise_or", "bitwise_xor", "broadcast_to", "divide", "equal", "floor_divide",
    "floor_mod", "greater", "greater_equal", "left_shift", "less", "less_equal", "log_add_exp", "logical_and",
    "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "not_equal", "power", "right_shift",
    "subtract", "trunc_divide", "trunc_mod", "where",
]  # fmt: skip


def _binary(name: str, rule: str | Callable[[Any, Any], Expr], meaning: str) -> Callable[[Any, Any], Any]:
    element = functools.partial(ops.binary, rule) if isinstance(rule, str) else rule

    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, Tensor) or isinstance(rhs, Tensor):
            return combined(name, element, lhs, rhs)
        return element(lhs, rhs)

    function.__name__, function.__doc__ = name, f"Return {meaning}."
    return function


def _logical(op: str) -> Callable[[Any, Any], Expr]:
    return lambda a, b: ops.binary(op, ops.cast("bool", a), ops.cast("bool", b))


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """Square and multiply, wrapping as repeated multiplication does."""
    one, zero = ops.const(1, base.dtype), ops.const(0, base.dtype)
    result, square = one, base
    # An odd number's powers repeat with a period that divides 2 ** bits, and an even number's reach zero.
    for bit in range(dtypes.BITS[base.dtype] - (base.dtype in dtypes.SIGNED)):
        is_set = (exponent >> ops.const(bit, base.dtype) & one).equal(one)
        result, square = result * ops.conditional("select", is_set, square, one), square * square
    return ops.conditional("select", te.all(exponent < zero, te.abs(base) != one), zero, result)


def _power(a: Any, b: Any) -> Expr:
    dtype = dtypes.promote(ops.convert(a).dtype, ops.convert(b).dtype)
    base, exponent = ops.cast(dtype, a), ops.cast(dtype, b)
    if dtype in dtypes.INTEGERS:
        return _integer_power(base, exponent)
    return base * base if isinstance(exponent, FloatImm) and exponent.value == 2 else te.power(base, exponent)


def _log_add_exp(a: Any, b: Any) -> Expr:
    high, low = ops.binary("max", a, b), ops.binary("min", a, b)
    return ops.conditional("select", te.isinf(high), high, high + te.log1p(te.exp(low - high)))


add = _binary("add", "add", "the sum")
subtract = _binary("subtract", "sub", "the difference")
multiply = _binary("multiply", "mul", "the product")
divide = _binary("divide", "div", "the quotient, for integers rounded towards zero")
floor_divide = _binary("floor_divide", "floordiv", "the quotient rounded down")
trunc_divide = _binary("trunc_divide", lambda a, b: te.trunc(te.div(a, b)), "the quotient rounded towards zero")
mod = _binary("mod", "mod", "the remainder with the sign of `lhs`")
trunc_mod = _binary("trunc_mod", "mod", "the remainder with the sign of `lhs`")
floor_mod = _binary("floor_mod", "floormod", "the remainder with the sign of `rhs`")
maximum = _binary("maximum", "max", "the larger, or NaN if either is NaN")
minimum = _binary("minimum", "min", "the smaller, or NaN if either is NaN")
power = _binary("power", _power, "`lhs` to the power `rhs`, exactly for integers")
atan2 = _binary("atan2", "atan2", "the angle of the point (`rhs`, `lhs`)")
log_add_exp = _binary("log_add_exp", _log_add_exp, "log(exp(lhs) + exp(rhs)), without overflow")
left_shift = _binary("left_shift", "shl", "`lhs` shifted left")
right_shift = _binary("right_shift", "shr", "`lhs` shifted right, keeping its sign")
bitwise_and = _binary("bitwise_and", "and", "the bits set in both")
bitwise_or = _binary("bitwise_or", "or", "the bits set in either")
bitwise_xor = _binary("bitwise_xor", "xor", "the bits set in just one")
logical_and = _binary("logical_and", _logical("and"), "whether both are true")
logical_or = _binary("logical_or", _logical("or"), "whether either is true")
logical_xor = _binary("logical_xor", _logical("xor"), "whether just one is true")
equal = _binary("equal", "eq", "`lhs == rhs`")
not_equal = _binary("not_equal", "ne", "`lhs != rhs`")
less = _binary("less", "lt", "`lhs < rhs`")
less_equal = _binary("less_equal", "le", "`lhs <= rhs`")
greater = _binary("greater", "gt", "`lhs > rhs`")
greater_equal = _binary("greater_equal", "ge", "`lhs >= rhs`")


def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    """Broadcast a tensor to a shape."""
    sizes = as_sizes(shape)
    if not same_shape(broadcast_shape("broadcast_to", [data.shape, sizes], data), sizes):
        raise refuse("broadcast_to", f"{shapes(data)} does not stretch to {sizes}", "Only a size of 1 stretches.")
    return define(sizes, lambda at: stretched(data, at), "T_broadcast_to", BROADCAST)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Return `x` where the condition is not zero, and `y` elsewhere."""
    return combined("where", functools.partial(ops.conditional, "select"), condition, x, y)
