"""Arithmetic, logic and conversion, element by element."""

import functools
import math
from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.onnx.idioms import as_log_softmax, with_upper_half_plane
from tenloom.frontend.onnx.narrow import converted, element_dtype
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import along, bit_shift, cast, filled, scalar_like

_NAMED_ALIKE = [
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "IsNaN",
    "Log", "Log1p", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh",
]  # fmt: skip
_UNARY = {name: name.lower() for name in _NAMED_ALIKE}
_UNARY |= {"Neg": "negative", "Not": "logical_not", "BitwiseNot": "bitwise_not"}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}


@converter(*_UNARY)
def unary(node: Node, x: relay.Expr) -> relay.Expr:
    result = relay.get_operator(_UNARY[node.op_type])(x)
    return result if node.op_type == "IsNaN" else cast(result, dtype_of(x))


@converter(*_BINARY)
def binary(node: Node, a: relay.Expr, b: relay.Expr, *, broadcast: int = 1, axis: int | None = None) -> relay.Expr:
    if broadcast and axis is not None:  # Before opset 7, an attribute could say where the second operand lies.
        b = along(b, node.axis(axis, a), rank_of(a))
    if node.op_type == "Sub" and (whole := as_log_softmax(a, b)) is not None:
        return whole
    return relay.get_operator(_BINARY[node.op_type])(*node.sizes.aligned(a, b))


@converter("Max", "Min")
def extremum(node: Node, *values: relay.Expr) -> relay.Expr:
    return functools.reduce(relay.maximum if node.op_type == "Max" else relay.minimum, node.sizes.aligned(*values))


@converter("Sum", "Mean", widened=True)
def total(node: Node, *values: relay.Expr) -> relay.Expr:
    result = functools.reduce(relay.add, node.sizes.aligned(*values))
    return result / scalar_like(result, len(values)) if node.op_type == "Mean" else result


@converter("Reciprocal")
def reciprocal(node: Node, x: relay.Expr) -> relay.Expr:
    return scalar_like(x, 1) / x


@converter("Expm1", widened=True)
def expm1(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.expm1(x)


@converter("Pow")
def power(node: Node, base: relay.Expr, exponent: relay.Expr) -> relay.Expr:
    dtype, known = dtype_of(base), node.known(exponent)
    if known is not None and known.size == 1 and known.ndim <= rank_of(base) and known.item() in (1, 2, 3):
        wide = cast(base, "float32") if dtype in ("float16", "bfloat16") else base
        return cast(functools.reduce(relay.multiply, [wide] * int(known.item())), dtype)
    if dtype in dtypes.FLOATS:
        working = dtypes.promote(dtypes.promote(dtype, "float32"), dtype_of(exponent))
    else:
        working = "float64" if dtype_of(exponent) in dtypes.FLOATS else "int64"
    return cast(relay.power(*node.sizes.aligned(cast(base, working), cast(exponent, working))), dtype)


@converter("Mod", widened=True)
def modulo(node: Node, a: relay.Expr, b: relay.Expr, *, fmod: int = 0) -> relay.Expr:
    node.choice("fmod", fmod, 0, 1)
    return (relay.mod if fmod else relay.floor_mod)(*node.sizes.aligned(a, b))


@converter("BitShift")
def shift(node: Node, x: relay.Expr, amount: relay.Expr, *, direction: str) -> relay.Expr:
    node.choice("direction", direction, "LEFT", "RIGHT")
    return bit_shift(*node.sizes.aligned(x, amount), direction == "LEFT")


@converter("IsInf")
def is_infinite(node: Node, x: relay.Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> relay.Expr:
    if bool(detect_negative) != bool(detect_positive):
        return relay.equal(x, scalar_like(x, math.inf if detect_positive else -math.inf))
    return relay.isinf(x) if detect_positive else filled(shape_of(x), "bool", 0)


@converter("Where")
def where(node: Node, condition: relay.Expr, x: relay.Expr, y: relay.Expr) -> relay.Expr:
    return relay.where(*node.sizes.aligned(with_upper_half_plane(condition, x), x, y))


@converter("Cast", any_value=True)
def cast_to(node: Node, x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, node.dtype(to, may_be_narrow=True), bool(saturate), round_mode)


@converter("CastLike", any_value=True)
def cast_like(node: Node, x: Any, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, element_dtype(like), bool(saturate), round_mode)


@converter("BitCast")
def bit_cast(node: Node, x: relay.Expr, *, to: int) -> relay.Expr:
    dtype, bytes_ = node.dtype(to), cast(x, "uint8") if dtype_of(x) == "bool" else x
    return cast(relay.reinterpret(bytes_, "uint8" if dtype == "bool" else dtype), dtype)
