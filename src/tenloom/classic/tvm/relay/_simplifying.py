"""`SimplifyExpr`: local rewrites, in the operators that classic programs wrote."""

from collections.abc import Callable
from typing import Any

from tenloom.base import dtypes
from tenloom.classic.tvm.relay._layouts import conversion
from tenloom.classic.tvm.relay._macros import name_of
from tenloom.relay import op
from tenloom.relay.expr import Call, Constant, Expr, const
from tenloom.relay.passes.simplify import selected, single_value

_FILLS = {"ones": 1, "ones_like": 1, "zeros": 0, "zeros_like": 0}
# The value with which an operator returns its other operand, and the sides on which it may stand.
_IDENTITIES = {"add": (0, (1, 0)), "subtract": (0, (1,)), "multiply": (1, (1, 0)), "divide": (1, (1,))}
_RESHAPES = ("reshape", "reverse_reshape")


def _static_shape(value: Expr) -> tuple[int, ...] | None:
    return value.checked_type.concrete_shape if value.checked_type.is_static else None


def _reshaped(call: Any) -> Any:
    data, shape = call.args[0], _static_shape(call)
    if shape is not None and 0 not in shape and name_of(data) in _RESHAPES:
        return op.reshape(data.args[0], shape)
    return call


def _order(value: Any) -> list[int] | None:
    """Return the axis of its operand that each axis of a transposition is."""
    if name_of(value) == "transpose":
        rank = len(value.checked_type.shape)
        return [axis % rank for axis in value.attrs.axes or range(rank)[::-1]]
    layouts = conversion(value)
    return [layouts[0].index(letter) for letter in layouts[1]] if layouts else None


def _transposed(call: Any) -> Any:
    data, order = call.args[0], _order(call)
    if order is None:
        return call
    if (inner := _order(data)) is not None:
        data, order = data.args[0], [inner[axis] for axis in order]
    return data if order == sorted(order) else call if data is call.args[0] else op.transpose(data, order)


def _is_widening(old: str, new: str) -> bool:
    if old in dtypes.INTEGERS and new in dtypes.INTEGERS:
        (low, high), (lowest, highest) = dtypes.integer_range(old), dtypes.integer_range(new)
        return lowest <= low and high <= highest
    return old in dtypes.FLOATS and new in dtypes.FLOATS and dtypes.BITS[old] < dtypes.BITS[new]


def _cast(call: Any) -> Any:
    data, dtype = call.args[0], call.checked_type.dtype
    if name_of(data) == "cast" and _is_widening(data.args[0].checked_type.dtype, data.checked_type.dtype):
        data = data.args[0]
    return data if data.checked_type.dtype == dtype else op.cast(data, dtype)


def _clipped(call: Any) -> Any:
    data, (low, high) = call.args[0], (call.attrs.get(name) for name in ("a_min", "a_max"))
    if name_of(data) == "clip":
        bounds = low, high, data.attrs.get("a_min"), data.attrs.get("a_max")
        if all(isinstance(each, int | float) for each in bounds) and max(bounds[::2]) <= min(bounds[1::2]):
            return op.clip(data.args[0], max(bounds[::2]), min(bounds[1::2]))
    return call


def _fill_of(value: Any) -> Any:
    """Return the number in every element of a value, if that is known."""
    if name_of(value) in ("full", "full_like") and value.args and isinstance(value.args[-1], Constant):
        return single_value(const(value.args[-1].numpy(), value.checked_type.dtype))
    return _FILLS.get(name_of(value), single_value(value))


def _arithmetic(call: Any) -> Any:
    identity, sides = _IDENTITIES[call.op.name]
    for side in (1, 0):
        other, fill = call.args[1 - side], _fill_of(call.args[side])
        if fill is not None and other.checked_type == call.checked_type:
            if fill == identity and side in sides:
                return other
            if not isinstance(call.args[side], Constant):
                return Call(call.op, [other, const(fill, other.checked_type.dtype)][:: 1 if side else -1])
    return call


def _with_shape(make: Callable[[Any, tuple[int, ...]], Expr]) -> Callable[[Any], Expr]:
    """Return a rule that spells out the shape which a call takes from another tensor."""
    return lambda call: call if (shape := _static_shape(call)) is None else make(call, shape)


_RULES: dict[str, Callable[[Any], Expr]] = {
    **dict.fromkeys(_RESHAPES, _reshaped),
    **dict.fromkeys(("transpose", "layout_transform"), _transposed),
    **dict.fromkeys(("cast", "cast_like"), _cast),
    **dict.fromkeys(_IDENTITIES, _arithmetic),
    "clip": _clipped,
    "zeros_like": _with_shape(lambda call, shape: op.zeros(shape, call.checked_type.dtype)),
    "ones_like": _with_shape(lambda call, shape: op.ones(shape, call.checked_type.dtype)),
    "reshape_like": _with_shape(lambda call, shape: _reshaped(op.reshape(call.args[0], shape, 0 in shape))),
    "broadcast_to_like": _with_shape(lambda call, shape: op.broadcast_to(call.args[0], shape)),
    "collapse_sum_like": _with_shape(lambda call, shape: op.collapse_sum_to(call.args[0], shape)),
}


def simplified(node: Expr) -> Expr:
    """Return the simplest form of a node whose operands have theirs."""
    return _RULES[node.op.name](node) if isinstance(node, Call) and node.op.name in _RULES else selected(node)
