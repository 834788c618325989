"""Arithmetic, logic and conversion, element by element, with PyTorch's type promotion."""

import functools
from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.pytorch.aten.node import Node, converter, widened
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import bit_shift, cast, filled, scalar_like

_NAMED_ALIKE = (
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "expm1", "log", "log10",
    "log1p", "log2", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh",
)  # fmt: skip
_UNARY = {name: name for name in _NAMED_ALIKE} | {"neg": "negative"}
_BINARY = {"atan2": "atan2", "maximum": "maximum", "minimum": "minimum", "fmod": "mod", "remainder": "floor_mod"}
_BITWISE = {f"bitwise_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")}
_BITWISE |= {f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")}
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
}  # fmt: skip


@converter(*_UNARY)
def unary(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.get_operator(_UNARY[node.name])(*node.operands(x))


@converter("ceil", "floor", "trunc", "round.default", widened=True)
def rounding(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.get_operator(node.name)(x) if dtype_of(x) in dtypes.FLOATS else x


@converter("round.decimals", widened=True)
def round_decimals(node: Node, x: relay.Expr, *, decimals: int) -> relay.Expr:
    scale = scalar_like(x, 10.0 ** abs(decimals))
    return relay.round(x * scale) / scale if decimals >= 0 else relay.round(x / scale) * scale


@converter("reciprocal")
def reciprocal(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.divide(*node.operands(1, x))


@converter("sign")
def sign(node: Node, x: relay.Expr) -> relay.Expr:
    x, zero = node.operands(x, 0)
    return cast(x > zero, dtype_of(x)) - cast(x < zero, dtype_of(x))  # Zero for NaN.


@converter("isnan", "isinf", widened=True)
def classify(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.get_operator(node.name)(x) if dtype_of(x) in dtypes.FLOATS else filled(shape_of(x), "bool", 0)


@converter(*_BINARY)
def binary(node: Node, a: Any, b: Any) -> relay.Expr:
    return relay.get_operator(_BINARY[node.name])(*node.operands(a, b))


@converter("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar", "rsub")
def add(node: Node, a: Any, b: Any, alpha: Any = 1) -> relay.Expr:
    x, y = node.operands(b, a) if node.name == "rsub" else node.operands(a, b)
    y = y if isinstance(alpha, int | float) and alpha == 1 else y * node.operands(alpha)[0]
    return x + y if node.name == "add" else x - y


def _with_factor(node: Node, a: Any, b: Any) -> list[relay.Expr]:
    """Return the operands of a product or a quotient. A scalar second one is not rounded to 16 bits first."""
    if isinstance(b, relay.Expr) and rank_of(b):
        return node.operands(a, b)
    return [
        *node.operands(a),
        cast(as_tensor(b, "float32" if node.dtype in dtypes.HALVES else node.dtype), widened(node.dtype)),
    ]


@converter("mul.Tensor", "mul.Scalar")
def multiply(node: Node, a: Any, b: Any) -> relay.Expr:
    return relay.multiply(*_with_factor(node, a, b))


@converter("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode", "floor_divide")
def divide(node: Node, a: Any, b: Any, *, rounding_mode: str | None = None) -> relay.Expr:
    a, b = _with_factor(node, a, b)
    if rounding_mode == "floor" or node.name == "floor_divide":
        return relay.floor_divide(a, b)
    return relay.trunc(cast(a / b, node.dtype)) if rounding_mode and dtype_of(a) in dtypes.FLOATS else a / b


@converter("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(node: Node, base: Any, exponent: Any) -> relay.Expr:
    x, y = node.operands(base, exponent)
    if not isinstance(exponent, int | float) or exponent not in (1, 2, 3, 0.5, -0.5, -1, -2):
        return relay.power(x, y)
    if exponent == -0.5:
        return relay.rsqrt(x)
    result = relay.sqrt(x) if exponent == 0.5 else functools.reduce(relay.multiply, [x] * int(abs(exponent)))
    return result if exponent > 0 else scalar_like(x, 1) / result


@converter(*(f"{name}.{overload}" for name in _COMPARISONS for overload in ("Tensor", "Scalar")))
def compare(node: Node, a: Any, b: Any) -> relay.Expr:
    return relay.get_operator(_COMPARISONS[node.name])(*node.operands(a, b, dtype=node.promoted))


@converter("logical_and", "logical_or", "logical_xor", "logical_not")
def logical(node: Node, *values: relay.Expr) -> relay.Expr:
    return relay.get_operator(node.name)(*node.sizes.aligned(*(cast(x, "bool") for x in values)))


@converter(*_BITWISE)
def bitwise(node: Node, a: Any, b: Any) -> relay.Expr:
    name = _BITWISE[node.name].replace("bitwise", "logical" if node.dtype == "bool" else "bitwise")
    return relay.get_operator(name)(*node.sizes.aligned(as_tensor(a, node.dtype), as_tensor(b, node.dtype)))


@converter("bitwise_not")
def bitwise_not(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.logical_not(x) if node.dtype == "bool" else relay.bitwise_not(x)


@converter("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__")
def shift(node: Node, x: Any, amount: Any) -> relay.Expr:
    return bit_shift(*node.operands(x, amount), node.name in ("bitwise_left_shift", "__lshift__"))


@converter("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def where(node: Node, condition: relay.Expr, a: Any, b: Any) -> relay.Expr:
    return relay.where(*node.sizes.aligned(condition, as_tensor(a, node.dtype), as_tensor(b, node.dtype)))


@converter("masked_fill")
def masked_fill(node: Node, x: relay.Expr, mask: relay.Expr, value: Any) -> relay.Expr:
    return where(node, mask, value, x)


@converter("clamp", "hardtanh")
def clamp(node: Node, x: relay.Expr, low: Any, high: Any) -> relay.Expr:
    if all(isinstance(bound, int | float | None) for bound in (low, high)):
        return relay.clip(*node.operands(x), low, high)
    for limit, bound in ((relay.maximum, low), (relay.minimum, high)):
        x = x if bound is None else limit(*node.operands(x, bound))
    return x


def converted(x: relay.Expr, dtype: str) -> relay.Expr:
    """Convert a tensor. A float wraps into a narrow integer, as it does in PyTorch."""
    is_narrowed = dtype_of(x) in dtypes.FLOATS and dtype in ("uint8", "int8", "int16")
    return cast(cast(x, "int64") if is_narrowed else x, dtype)


@converter("_to_copy", "to", "type_as", "prims::convert_element_type")
def to(node: Node, x: relay.Expr, *_: Any, **__: Any) -> relay.Expr:
    return converted(x, node.dtype)


@converter("copy")
def copy(node: Node, target: relay.Expr, source: Any) -> relay.Expr:
    source = converted(source, node.dtype) if isinstance(source, relay.Expr) else as_tensor(source, node.dtype)
    return node.expanded(source, shape_of(target))
