"""Operators on each element. Those with several operands broadcast, and need them in one dtype."""

from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi, need_one_dtype
from tenloom.relay.operator import Operator, operator
from tenloom.te import Tensor

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "cast", "cast_like", "ceil", "clip", "copy", "cos", "cosh", "decode_narrow", "divide",
    "encode_narrow", "equal", "erf", "exp", "expm1", "floor", "floor_divide", "floor_mod", "greater", "greater_equal",
    "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10", "log_add_exp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "negative",
    "not_equal", "power", "reinterpret", "right_shift", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt",
    "subtract", "tan", "tanh", "trunc", "trunc_divide", "trunc_mod", "where",
]  # fmt: skip


def _unary(name: str) -> Operator:
    return from_topi(name, getattr(topi, name), "data")


def _binary(name: str) -> Operator:
    def compute(lhs: Tensor, rhs: Tensor) -> Any:
        need_one_dtype(name, lhs, rhs)
        return getattr(topi, name)(lhs, rhs)

    compute.__name__, compute.__doc__ = name, getattr(topi, name).__doc__
    return operator(name)(compute)


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_not = _unary("bitwise_not")
ceil = _unary("ceil")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
exp = _unary("exp")
expm1 = _unary("expm1")
floor = _unary("floor")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log1p = _unary("log1p")
log2 = _unary("log2")
log10 = _unary("log10")
logical_not = _unary("logical_not")
negative = _unary("negative")
round = _unary("round")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
divide = _binary("divide")
equal = _binary("equal")
floor_divide = _binary("floor_divide")
floor_mod = _binary("floor_mod")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
left_shift = _binary("left_shift")
less = _binary("less")
less_equal = _binary("less_equal")
log_add_exp = _binary("log_add_exp")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
mod = _binary("mod")
multiply = _binary("multiply")
not_equal = _binary("not_equal")
power = _binary("power")
right_shift = _binary("right_shift")
subtract = _binary("subtract")
trunc_divide = _binary("trunc_divide")
trunc_mod = _binary("trunc_mod")

copy = from_topi("copy", topi.identity, "data")
cast = from_topi("cast", topi.cast, "data")
decode_narrow = from_topi("decode_narrow", topi.decode_narrow)
encode_narrow = from_topi("encode_narrow", topi.encode_narrow)
reinterpret = from_topi("reinterpret", topi.reinterpret, "data")
clip = from_topi("clip", topi.clip, "a")


@operator("cast_like")
def cast_like(data: Tensor, dtype_like: Tensor) -> Any:
    """Convert to the dtype of another tensor."""
    return topi.cast(data, dtype_like.dtype)


@operator("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return `x` where the condition is not zero, and `y` elsewhere."""
    need_one_dtype("where", x, y)
    return topi.where(condition, x, y)
