"""What each operator and cast must give, worked out with NumPy and Python's integers, not by Tenloom's own table."""

import math
import operator

import numpy as np

from support.values import FLOATS, INTEGERS
from tenloom import te

_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def _truncated(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _integer_operators(dtype):
    bits = np.iinfo(dtype).bits

    def exactly(function):
        return lambda a, b: _wrapped(map(function, a.tolist(), b.tolist()), dtype)

    same = {name: getattr(operator, name) for name in ("add", "sub", "mul", "and_", "or_", "xor")}
    same |= {"neg": lambda a, b: -a, "abs": lambda a, b: abs(a), "not": lambda a, b: ~a}
    table = {name: (function, function) for name, function in same.items()} | {
        "floordiv": (operator.floordiv, lambda a, b: a // b if b else 0),
        "floormod": (operator.mod, lambda a, b: a % b if b else 0),
        "truncdiv": (te.truncdiv, lambda a, b: _truncated(a, b) if b else 0),
        "truncmod": (te.truncmod, lambda a, b: a - b * _truncated(a, b) if b else 0),
        "min": (te.min, min),
        "max": (te.max, max),
        "shl": (operator.lshift, lambda a, b: a << (b if 0 <= b < bits else bits)),
        "shr": (operator.rshift, lambda a, b: a >> (b if 0 <= b < bits else bits)),
        "popcount": (lambda a, b: te.popcount(a), lambda a, b: (a % 2**bits).bit_count()),
    }
    return {name: (ours, exactly(right)) for name, (ours, right) in table.items()}


def _float_operators():
    table = {name: (getattr(operator, name),) * 2 for name in ("add", "sub", "mul", "truediv")}
    unary = {"neg": (operator.neg, np.negative), "round": (te.round, np.rint)}
    for name in ("abs", "sqrt", "floor", "ceil", "trunc", "isnan", "isinf", "isfinite"):
        unary[name] = getattr(te, name), getattr(np, name)
    for name, pair in unary.items():
        table[name] = tuple(lambda a, b, function=function: function(a) for function in pair)
    return table | {
        "fmod": (te.fmod, np.fmod),
        "floordiv": (operator.floordiv, np.floor_divide),
        "floormod": (operator.mod, np.mod),
        # Adding zero hides which of two zeros was chosen, since either may be.
        "min": (lambda a, b: te.min(a, b) + te.const(0, a.dtype), lambda a, b: np.minimum(a, b) + a.dtype.type(0)),
        "max": (lambda a, b: te.max(a, b) + te.const(0, a.dtype), lambda a, b: np.maximum(a, b) + a.dtype.type(0)),
    }


def operators(dtype):
    """For each name: a function of two expressions, and one of two arrays that gives the right result."""
    table = {name: (function, function) for name, function in _COMPARISONS.items()}
    table["if_then_else"] = (lambda a, b: te.if_then_else(a < b, a, b), lambda a, b: np.where(a < b, a, b))
    if dtype != "bool":
        return table | (_float_operators() if dtype in FLOATS else _integer_operators(dtype))
    return table | {
        **{name: (getattr(operator, name),) * 2 for name in ("and_", "or_", "xor")},
        "not": (lambda a, b: ~a,) * 2,
        "min": (te.min, np.minimum),
        "max": (te.max, np.maximum),
        "sub": (operator.sub, lambda a, b: a.astype("int32") - b),
    }


def cast(array, dtype):
    """NumPy's cast, completed where C leaves it undefined: from a float beyond an integer's range."""
    if array.dtype.name not in FLOATS or dtype not in INTEGERS:
        with np.errstate(all="ignore"):
            return array.astype(dtype)
    info = np.iinfo(dtype if np.dtype(dtype).itemsize >= 4 else "int32")
    with np.errstate(invalid="ignore"):
        values = array.astype("float64").tolist()
    return _wrapped([0 if math.isnan(value) else int(max(info.min, min(value, info.max))) for value in values], dtype)
