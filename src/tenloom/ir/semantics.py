"""What each operator computes, on NumPy scalars or arrays.

Constant folding, the interpreter and `check` all use this table, and generated code is tested against it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom.base import dtypes


def _is_integer(value: Any) -> bool:
    return bool(np.asarray(value).dtype.kind in "iu")


def _divide(a: Any, b: Any) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b) if _is_integer(a) else np.divide(a, b)


def _population_count(a: Any) -> Any:
    a = np.asarray(a)
    return np.bitwise_count(a.view(f"u{a.itemsize}")).astype(a.dtype)


# Operators on two int32 words, by the dtypes of their parts. See `words`.
DOT_PRODUCTS = {"dot_u8s8": ("uint8", "int8"), "dot_s8s8": ("int8", "int8"), "dot_s16s16": ("int16", "int16")}
# `sub_s16` subtracts each half of a word from that of another.
WORD_OPERATORS = (*DOT_PRODUCTS, "sub_s16")
# Products that a compiler may treat more freely. `scale(term, factor)` lets a sum add terms first and scale them once.
# `loose_mul` lets it round both operands to 16 bits, or on a GPU to TF32.
MARKED_PRODUCTS = ("scale", "loose_mul")
# These take and give float32. `dot_bf16` reads each operand's bits as two bfloat16.
FLOAT32_OPERATORS = (*MARKED_PRODUCTS, "dot_bf16")


def _subtract_halves(a: Any, b: Any) -> Any:
    high = np.subtract(np.right_shift(a, 16), np.right_shift(b, 16))
    return np.left_shift(high, 16) | np.subtract(a, b) & 0xFFFF


def _dot_bfloat16(a: Any, b: Any) -> Any:
    words = [np.asarray(each, np.float32).view(np.uint32) for each in (a, b)]
    lows = [(each << np.uint32(16)).view(np.float32) for each in words]
    highs = [(each & np.uint32(0xFFFF0000)).view(np.float32) for each in words]
    return np.asarray(np.multiply(*lows) + np.multiply(*highs))


def _dot_product(first: str, second: str) -> Callable[..., Any]:
    def of_words(a: Any, b: Any) -> Any:
        a, b = np.array(a, "<i4")[..., None].view(first), np.array(b, "<i4")[..., None].view(second)
        return np.asarray(np.einsum("...i,...i", a, b, dtype=np.int32))

    return of_words


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    def rounded_once(*args: Any) -> Any:
        wide = [np.asarray(arg, np.float64) for arg in args]
        return np.asarray(function(*wide)).astype(args[0].dtype)

    return rounded_once


# Functions of floats whose last bits depend on the implementation. They are never folded.
APPROXIMATE: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "pow": np.power,
}
BINARY_FUNCTIONS = ("atan2", "hypot", "pow")

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    **dict.fromkeys(("mul", *MARKED_PRODUCTS), np.multiply),
    "dot_bf16": _dot_bfloat16,
    "sub_s16": _subtract_halves,
    "fma": lambda a, b, c: np.add(np.multiply(a, b), c),  # Generated code may skip the first rounding.
    "div": _divide,
    "mod": np.fmod,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "neg": np.negative,
    "abs": np.abs,
    "popcount": _population_count,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "select": np.where,
    **{name: _dot_product(*taken) for name, taken in DOT_PRODUCTS.items()},
    **{name: _in_float64(function) for name, function in APPROXIMATE.items()},
}


def _truncating_divide(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Indices are Python integers, which never overflow. As for data, dividing by zero gives zero.
INDEX_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncating_divide,
    "mod": lambda a, b: a - b * _truncating_divide(a, b) if b else 0,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _truncate(value: Any, dtype: str) -> Any:
    """Round floats towards zero. Those out of range saturate, and NaN gives zero."""
    low, high = dtypes.integer_range(dtype)
    above = value >= float(high + 1)
    whole = np.where(above | np.isnan(value), 0, np.maximum(value, float(low))).astype(dtype)
    return np.where(above, np.array(high, dtype), whole)


def convert(value: Any, dtype: str) -> Any:
    """Convert a NumPy value, or an exact index, to a dtype."""
    if type(value) is int and dtype not in dtypes.FLOATS:
        return dtypes.to_numpy(dtype).type(dtypes.wrap(value, dtype))
    array = np.asarray(value)
    if dtype in dtypes.INTEGERS and array.dtype.kind not in "biu":
        array = _truncate(array.astype(np.float64), dtypes.truncation_type(dtype))
    return array.astype(dtypes.to_numpy(dtype))[()]


def apply(op: str, dtype: str, *values: Any) -> Any:
    """Apply an operator whose result has the given dtype to NumPy values."""
    if op == "cast":
        return convert(values[0], dtype)
    if op == "reinterpret":
        return np.asarray(values[0]).view(dtypes.to_numpy(dtype))[()]
    return OPERATORS[op](*values)[()]
