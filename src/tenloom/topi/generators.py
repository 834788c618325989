"""Random numbers from a key that is passed along. Each function also returns the key to use next.

A key is a vector of uint64. The numbers are hashes of it, as in `random.py`.
"""

from typing import Any

from tenloom import te
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi import reduction
from tenloom.topi.cumulative import cumsum
from tenloom.topi.random import _STEP, _mixed, _word, random_normal, random_uniform
from tenloom.topi.sizes import as_sizes, ravel, refuse, shape_of, shapes
from tenloom.topi.stages import combined, define, need_float, scalar, spans

__all__ = ["multinomial", "normal", "random_bits", "split_key", "uniform"]

KEY_WORDS = 10
_DRAW, _NEXT, _LEFT, _RIGHT = range(4)


def _hashed(key: Tensor, purpose: int, shape: Any) -> Tensor:
    if (shape_of(key), key.dtype) != ([KEY_WORDS], "uint64"):
        raise refuse("a random generator", f"its key {shapes(key)} is {key.dtype}, not {KEY_WORDS} uint64")

    def mixed(word: Expr, position: Any) -> Expr:
        return _mixed(word + _word(position + 1) * _word(_STEP))

    words = define(key.shape, lambda at: mixed(key(*at), at[0] + purpose * KEY_WORDS), "T_key_words")
    seed, sizes = reduction.sum(words), as_sizes(shape)
    return define(sizes, lambda at: mixed(seed(), ravel(at, sizes)), "T_hashed")


def split_key(key: Tensor) -> list[Tensor]:
    """Return two keys whose numbers are independent."""
    return [_hashed(key, side, key.shape) for side in (_LEFT, _RIGHT)]


def random_bits(key: Tensor, shape: Any) -> list[Tensor]:
    """Draw uint64."""
    return [_hashed(key, _NEXT, key.shape), _hashed(key, _DRAW, shape)]


def uniform(key: Tensor, shape: Any, dtype: str = "float32", low: Any = 0.0, high: Any = 1.0) -> list[Tensor]:
    """Draw from `low` up to `high`."""
    following, counter = random_bits(key, [1])
    need_float("uniform", unit := random_uniform(counter, (), shape, dtype))
    start, stop = scalar(low, dtype), scalar(high, dtype)
    return [following, combined("uniform", lambda value: value * (stop - start) + start, unit)]


def normal(key: Tensor, shape: Any, dtype: str = "float32", mean: Any = 0.0, scale: Any = 1.0) -> list[Tensor]:
    """Draw from a normal distribution."""
    following, counter = random_bits(key, [1])
    need_float("normal", unit := random_normal(counter, (), shape, dtype))
    return [following, combined("normal", lambda value: value * scalar(scale, dtype) + scalar(mean, dtype), unit)]


def multinomial(key: Tensor, probs: Tensor, num_samples: int) -> list[Tensor]:
    """Draw int32 positions along the last axis, each as often as its weight says. A negative weight counts as 0."""
    need_float("multinomial", probs)
    *batch, count = shape_of(probs)
    following, unit = uniform(key, [*batch, num_samples], "float64")
    bounds = cumsum(combined("weights", lambda weight: te.max(weight.astype("float64"), 0.0), probs), -1)
    (k,) = spans([count - 1])

    def passed(at: Any) -> Any:
        return te.sum((bounds(*at[:-1], k) <= unit(*at) * bounds(*at[:-1], count - 1)).astype("int32"), axis=k)

    return [following, define(unit.shape, passed, "T_multinomial")]
