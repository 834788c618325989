"""Elementwise functions of one tensor."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import refuse, same_shape, shapes
from tenloom.topi.stages import ELEMWISE, define, mapped, scalar

__all__ = [
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "bitwise_not", "cast", "ceil", "clip", "cos", "cosh",
    "elemwise_sum", "erf", "exp", "expm1", "floor", "identity", "isfinite", "isinf", "isnan", "log", "log1p", "log2",
    "log10", "logical_not", "negative", "reinterpret", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt",
    "tan", "tanh", "trunc",
]  # fmt: skip


def _unary(name: str, element: Callable[[Any], Expr], meaning: str = "") -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        return mapped(x, element, f"T_{name}")

    function.__name__, function.__doc__ = name, f"Return {meaning}." if meaning else element.__doc__
    return function


def _sign(x: Expr) -> Expr:
    zero = ops.const(0, x.dtype)
    below = ops.conditional("select", x < zero, ops.cast(x.dtype, -1), x)
    return ops.conditional("select", x > zero, ops.const(1, x.dtype), below)


abs = _unary("abs", te.abs)
acos = _unary("acos", te.acos)
acosh = _unary("acosh", te.acosh)
asin = _unary("asin", te.asin)
asinh = _unary("asinh", te.asinh)
atan = _unary("atan", te.atan)
atanh = _unary("atanh", te.atanh)
ceil = _unary("ceil", te.ceil)
cos = _unary("cos", te.cos)
cosh = _unary("cosh", te.cosh)
erf = _unary("erf", te.erf)
exp = _unary("exp", te.exp)
expm1 = _unary("expm1", te.expm1)
floor = _unary("floor", te.floor)
isfinite = _unary("isfinite", te.isfinite)
isinf = _unary("isinf", te.isinf)
isnan = _unary("isnan", te.isnan)
log = _unary("log", te.log)
log1p = _unary("log1p", te.log1p)
log2 = _unary("log2", te.log2)
log10 = _unary("log10", te.log10)
round = _unary("round", te.round)
rsqrt = _unary("rsqrt", te.rsqrt)
sigmoid = _unary("sigmoid", te.sigmoid)
sin = _unary("sin", te.sin)
sinh = _unary("sinh", te.sinh)
sqrt = _unary("sqrt", te.sqrt)
tan = _unary("tan", te.tan)
tanh = _unary("tanh", te.tanh)
trunc = _unary("trunc", te.trunc)
identity = _unary("identity", lambda x: x, "a copy")
negative = _unary("negative", lambda x: -x, "-x")
sign = _unary("sign", _sign, "-1, 0 or 1, or NaN for NaN")
bitwise_not = _unary("bitwise_not", lambda x: ~x, "x with each bit flipped")
logical_not = _unary("logical_not", lambda x: ~x.astype("bool"), "whether x is false")


def cast(x: Any, dtype: Any) -> Any:
    """Convert a tensor or a scalar to a dtype. A float becomes an integer by truncation."""
    return mapped(x, lambda value: value.astype(dtype), "T_cast") if isinstance(x, Tensor) else ops.cast(dtype, x)


def reinterpret(x: Tensor, dtype: Any) -> Tensor:
    """Read each element's bits as another dtype of the same width."""
    return mapped(x, lambda value: ops.reinterpret(dtype, value), "T_reinterpret")


def _limit(bound: Any, dtype: str) -> Expr:
    if isinstance(bound, int | float) and dtype not in dtypes.FLOATS:
        low, high = dtypes.integer_range(dtype)
        bound = min(max(bound, low), high)
    return scalar(bound, dtype)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    """Clamp each element to at least `a_min`, and then to at most `a_max`. Either may be None."""

    def element(value: Expr) -> Expr:
        for op, bound in (("max", a_min), ("min", a_max)):
            if bound is not None:
                value = ops.binary(op, value, _limit(bound, x.dtype))
        return value

    return mapped(x, element, "T_clip")


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """Add tensors of one shape."""
    if not xs or not all(same_shape(x.shape, xs[0].shape) for x in xs):
        raise refuse("elemwise_sum", f"needs tensors of one shape, but got {shapes(*xs) or 'none'}")
    return define(xs[0].shape, lambda at: sum((x(*at) for x in xs[1:]), xs[0](*at)), "T_elemwise_sum", ELEMWISE)
