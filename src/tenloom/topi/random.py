"""Counter-based random numbers: each is a hash of a key and a position, so no schedule can change them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import as_sizes, ravel
from tenloom.topi.stages import Position, define

__all__ = ["random_normal", "random_uniform"]

# SplitMix64's step and multipliers.
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _word(value: Any) -> Expr:
    return ops.const(value % 2**64, "uint64") if isinstance(value, int) else ops.cast("uint64", value)


def _mixed(word: Expr) -> Expr:
    word = (word ^ (word >> _word(30))) * _word(_FIRST)
    word = (word ^ (word >> _word(27))) * _word(_SECOND)
    return word ^ (word >> _word(31))


def unit_interval(word: Expr, dtype: str) -> Expr:
    """Return a random uint64 as a float32 or a float64 from 0 up to 1, which `dtype` holds exactly."""
    working = "float64" if dtype == "float64" else "float32"
    precision = dtypes.PRECISION[dtype if dtype in dtypes.FLOATS else working]
    whole = (word >> _word(64 - precision)).astype("int64" if working == "float64" else "int32")
    return whole.astype(working) * 2.0**-precision


def box_muller(first: Expr, second: Expr) -> Expr:
    """Return a standard normal number, from two uniform ones that are from 0 up to 1."""
    radius: Expr = te.sqrt(te.log(1.0 - first) * -2.0)
    return radius * te.cos(second * (2 * math.pi))


def _drawn(
    counter: Tensor, key: Sequence[Any], shape: Any, dtype: str, value: Callable[[Callable[[int], Expr]], Expr]
) -> Tensor:
    """Define each element by `value(uniform)`, where `uniform(0)` and `uniform(1)` are independent, from 0 up to 1."""
    sizes = as_sizes(shape)

    def start(at: Position) -> Expr:
        word = counter(*[0] * counter.ndim)
        for part in key:
            word = _mixed(word + _word(_STEP)) ^ _word(part)
        return _mixed(word + _word(_STEP))

    first = define([1], start, "random_key")

    def element(at: Position) -> Expr:
        def uniform(draw: int) -> Expr:
            word = _mixed(first(0) + (_word(ops.convert(ravel(at, sizes))) * _word(2) + _word(draw)) * _word(_STEP))
            return unit_interval(word, dtype)

        return value(uniform).astype(dtype)

    return define(sizes, element, "random")


def random_uniform(
    counter: Tensor, key: Any, shape: Any, dtype: str = "float32", low: float = 0.0, high: float = 1.0
) -> Tensor:
    """Draw from `low` up to `high`. The numbers follow from the one uint64 in `counter` and the integers of `key`."""
    return _drawn(counter, key, shape, dtype, lambda uniform: uniform(0) * (high - low) + low)


def random_normal(
    counter: Tensor, key: Any, shape: Any, dtype: str = "float32", mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    """Draw from a normal distribution, by the Box-Muller transform. The rest is as for `random_uniform`."""

    def value(uniform: Callable[[int], Expr]) -> Expr:
        return box_muller(uniform(0), uniform(1)) * scale + mean

    wide = _drawn(counter, key, shape, "float64" if dtype == "float64" else "float32", value)
    return wide if wide.dtype == dtype else define(wide.shape, lambda at: wide(*at).astype(dtype), "random_narrow")
