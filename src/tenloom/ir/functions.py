"""The scalar functions that programs are written with."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, VSCALE, Expr
from tenloom.ir.vectors import lanewise

# Given a vector, each of these gives a vector. The compiler itself has only scalars, and annotations say so.
_in_lanes: Callable[..., Expr] = lanewise


def _unary(op: str, meaning: str) -> Callable[[Any], Expr]:
    def function(x: Any) -> Expr:
        return _in_lanes(functools.partial(ops.unary, op), x)

    function.__name__, function.__doc__ = op, f"Return {meaning}."
    return function


def _binary(op: str, meaning: str) -> Callable[[Any, Any], Expr]:
    def function(a: Any, b: Any) -> Expr:
        return _in_lanes(functools.partial(ops.binary, op), a, b)

    function.__name__, function.__doc__ = op, f"Return {meaning}."
    return function


exp = _unary("exp", "e to the power x")
exp2 = _unary("exp2", "2 to the power x")
expm1 = _unary("expm1", "exp(x) - 1, accurately for small x")
log = _unary("log", "the natural logarithm")
log2 = _unary("log2", "the base-2 logarithm")
log10 = _unary("log10", "the base-10 logarithm")
log1p = _unary("log1p", "log(1 + x), accurately for small x")
sqrt = _unary("sqrt", "the square root")
cbrt = _unary("cbrt", "the cube root")
rsqrt = _unary("rsqrt", "1 / sqrt(x)")
tanh = _unary("tanh", "the hyperbolic tangent")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x))")
erf = _unary("erf", "the error function")
sin = _unary("sin", "the sine")
cos = _unary("cos", "the cosine")
tan = _unary("tan", "the tangent")
asin = _unary("asin", "the inverse sine")
acos = _unary("acos", "the inverse cosine")
atan = _unary("atan", "the inverse tangent")
sinh = _unary("sinh", "the hyperbolic sine")
cosh = _unary("cosh", "the hyperbolic cosine")
asinh = _unary("asinh", "the inverse hyperbolic sine")
acosh = _unary("acosh", "the inverse hyperbolic cosine")
atanh = _unary("atanh", "the inverse hyperbolic tangent")
abs = _unary("abs", "the magnitude")
floor = _unary("floor", "x rounded down")
ceil = _unary("ceil", "x rounded up")
trunc = _unary("trunc", "x rounded towards zero")
round = _unary("round", "the nearest integer, halves going to the even one")
popcount = _unary("popcount", "the number of bits that are set")
floordiv = _binary("floordiv", "the quotient rounded down")
floormod = _binary("floormod", "the remainder of `floordiv`, with the sign of b")
truncdiv = _binary("div", "the quotient, for integers rounded towards zero")
truncmod = _binary("mod", "the remainder of `truncdiv`, with the sign of a")
power = _binary("pow", "a to the power b")
atan2 = _binary("atan2", "the angle of the point (b, a)")
hypot = _binary("hypot", "sqrt(a * a + b * b), without overflow")

nearbyint = round
div, fmod, indexdiv, indexmod = truncdiv, truncmod, floordiv, floormod
ceildiv, fma = ops.ceildiv, ops.fma


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """Return `t` where `cond` holds and `f` elsewhere. Only the chosen side is evaluated."""
    return _in_lanes(functools.partial(ops.conditional, "if_then_else"), cond, t, f)


def all(*conds: Any) -> Expr:
    """Return the conjunction of some conditions."""
    return ops.all_of(conds)


def any(*conds: Any) -> Expr:
    """Return the disjunction of some conditions."""
    return ops.any_of(conds)


def isnan(x: Any) -> Expr:
    """Tell whether x is not a number."""
    return ops.binary("ne", x, x) if ops.convert(x).dtype in dtypes.FLOATS else FALSE


def isinf(x: Any) -> Expr:
    """Tell whether x is infinite."""
    dtype = ops.convert(x).dtype
    return abs(x).equal(ops.const(math.inf, dtype)) if dtype in dtypes.FLOATS else FALSE


def isfinite(x: Any) -> Expr:
    """Tell whether x is neither infinite nor NaN."""
    return ~any(isnan(x), isinf(x))


def max_value(dtype: Any) -> Expr:
    """Return the greatest finite value of a dtype."""
    name = dtypes.canonical(dtype)
    return ops.const(dtypes.largest_float(name) if name in dtypes.FLOATS else dtypes.integer_range(name)[1], name)


def min_value(dtype: Any) -> Expr:
    """Return the least finite value of a dtype."""
    name = dtypes.canonical(dtype)
    return ops.const(-dtypes.largest_float(name) if name in dtypes.FLOATS else dtypes.integer_range(name)[0], name)


def vscale() -> Expr:
    """Return how many times 128 bits fit a vector register of the machine that the program is built for."""
    return VSCALE


__all__ = [
    "abs",
    "acos",
    "acosh",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "ceildiv",
    "cos",
    "cosh",
    "div",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "fma",
    "fmod",
    "hypot",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "max_value",
    "min_value",
    "nearbyint",
    "popcount",
    "power",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]
