"""Random numbers from a key that is passed along. Each function also returns the key to use next.

The generator is Threefry-4x64 with 20 rounds, from "Parallel random numbers: as easy as 1, 2, 3" (Salmon et al., 2011).
A key is ten uint64: the cipher's key, its counter, and two words that are only carried along.
"""

from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.cumulative import cumsum
from tenloom.topi.loops import by_loops, positions
from tenloom.topi.random import box_muller, unit_interval
from tenloom.topi.sizes import as_sizes, ravel, refuse, shape_of, shapes, volume
from tenloom.topi.stages import Position, combined, define, need_float, scalar, spans

__all__ = ["multinomial", "normal", "random_bits", "split_key", "uniform"]

KEY_WORDS = 10
_WORDS, _ROUNDS, _PARITY = 4, 20, 0x1BD11BDAA9FC1A22
_ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))


def _word(value: Any) -> Expr:
    return ops.const(value, "uint64") if isinstance(value, int) else ops.cast("uint64", value)


def _blocks(key: Tensor, count: Any, stream: int = 0) -> Tensor:
    """Encrypt `count` counters from the key's own on. Streams differ in the counter's last word."""
    if (shape_of(key), key.dtype) != ([KEY_WORDS], "uint64"):
        raise refuse("a random generator", f"its key {shapes(key)} is {key.dtype}, not {KEY_WORDS} uint64")

    def write(builder: IRBuilder, given: BufferVar, blocks: BufferVar) -> None:
        keys = [given[at] for at in range(_WORDS)]
        keys.append(builder.let("parity", _word(_PARITY) ^ keys[0] ^ keys[1] ^ keys[2] ^ keys[3]))
        with positions(builder, [count], _ROUNDS) as (block,):
            x = [given[_WORDS + at] + keys[at] + _word(step) for at, step in enumerate((block, 0, 0, stream))]
            for number in range(_ROUNDS):
                for at, bits in zip((0, 2), _ROTATIONS[number % len(_ROTATIONS)], strict=True):
                    x[at] = builder.let("sum", x[at] + x[at + 1])
                    x[at + 1] = builder.let("mix", (x[at + 1] << _word(bits) | x[at + 1] >> _word(64 - bits)) ^ x[at])
                x[1], x[3] = x[3], x[1]
                if number % 4 == 3:
                    injection = number // 4 + 1
                    x = [word + keys[(injection + at) % len(keys)] for at, word in enumerate(x)]
                    x[3] += _word(injection)
            for at, word in enumerate(x):
                blocks[block, at] = word

    return by_loops("T_threefry", [key], [([count, _WORDS], "uint64")], write)[0]


def split_key(key: Tensor) -> list[Tensor]:
    """Return two keys whose numbers are independent."""
    fresh = _blocks(key, 2, stream=1)

    def child(side: int) -> Tensor:
        return define(
            key.shape, lambda at: te.if_then_else(at[0] < _WORDS, fresh(side, at[0] % _WORDS), key(*at)), "T_key"
        )

    return [child(0), child(1)]


def random_bits(key: Tensor, shape: Any) -> list[Tensor]:
    """Draw uint64."""
    sizes = as_sizes(shape)
    blocks = _blocks(key, count := (volume(sizes) + _WORDS - 1) // _WORDS)

    def element(at: Position) -> Any:
        position = ravel(at, sizes)
        return blocks(position // _WORDS, position % _WORDS)

    following = define(key.shape, lambda at: key(*at) + _word(at[0].equal(_WORDS)) * _word(count), "T_key")
    return [following, define(sizes, element, "T_bits")]


def uniform(key: Tensor, shape: Any, dtype: str = "float32", low: Any = 0.0, high: Any = 1.0) -> list[Tensor]:
    """Draw from `low` up to `high`."""
    following, bits = random_bits(key, shape)
    unit = define(bits.shape, lambda at: unit_interval(bits(*at), dtype).astype(dtype), "T_unit")
    need_float("uniform", unit)
    start, stop = scalar(low, dtype), scalar(high, dtype)
    return [following, combined("uniform", lambda value: value * (stop - start) + start, unit)]


def normal(key: Tensor, shape: Any, dtype: str = "float32", mean: Any = 0.0, scale: Any = 1.0) -> list[Tensor]:
    """Draw from a normal distribution."""
    following, bits = random_bits(key, [*as_sizes(shape), 2])
    wide = "float64" if dtype == "float64" else "float32"

    def element(at: Position) -> Any:
        return box_muller(*(unit_interval(bits(*at, draw), wide) for draw in (0, 1))).astype(dtype)

    need_float("normal", unit := define(bits.shape[:-1], element, "T_unit"))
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
