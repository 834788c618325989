"""Attention, and what goes with it in a decoder. Tensors are [batch, heads, positions, features]."""

import math
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import (
    as_size,
    axis_of,
    broadcast_shape,
    constant,
    greatest,
    least,
    need_rank,
    need_shape,
    refuse,
    replaced,
    same_shape,
    shapes,
)
from tenloom.topi.stages import Position, as_subscript, checked_index, define, need_float, stretched, working_dtype

__all__ = ["attention", "extend_cache", "rotary_embedding", "update_cache"]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
) -> Tensor:
    """Scaled dot-product attention: softmax(query @ key.T * scale + mask) @ value. Heads may be grouped (GQA).

    `scale` is 1 / sqrt(features) by default. `mask` broadcasts to [batch, heads, queries, keys]: floats are added,
    and booleans say which keys are seen. A query that sees none gives NaN. Before the mask, a `softcap` of c turns
    a score s into c * tanh(s / c). `sinks` has one more score for each head, which has no value.
    """
    for each in (query, key, value):
        need_rank("attention", each, 4)
        need_float("attention", each)
    (batch, heads, queries, features), (_, shared, keys, width) = query.shape, value.shape
    need_shape("attention", key, [batch, shared, keys, features])
    need_shape("attention", value, [batch, shared, keys, width])
    group, extra = 1, 0
    if not same_shape([heads], [shared]):
        many, few = (constant("attention", "a number of heads", as_size(each), 1) for each in (heads, shared))
        group, extra = divmod(many, few)
    if extra:
        raise refuse("attention", f"the heads of {shapes(query, key)} cannot be shared out evenly")
    full = [batch, heads, queries, keys]
    if mask is not None and not same_shape(broadcast_shape("attention", [full, mask.shape], mask), full):
        raise refuse("attention", f"{shapes(mask)} does not broadcast to {full}")
    if sinks is not None:
        need_shape("attention", sinks, [heads])
    dtype = working_dtype(query.dtype)
    factor = 1.0 / te.sqrt(features.astype(dtype)) if scale is None else scale
    # The heads of a group are rows of one matrix, so that their keys and values are read once.
    rows = [batch, shared, queries * group]

    def own(at: Position) -> Position:
        return [at[0], at[1] * group + at[2] % group, at[2] // group]

    def product(at: Position) -> Any:
        k = te.reduce_axis((0, features), "k")
        return te.sum(query(*own(at), k).astype(dtype) * key(*at[:2], at[3], k).astype(dtype), axis=k)

    def score(at: Position) -> Expr:
        result = products(*at) * factor
        result = te.tanh(result / softcap) * softcap if softcap else result
        if mask is None:
            return result
        given = stretched(mask, [*own(at), at[3]])
        return (
            ops.conditional("select", given, result, -math.inf)
            if mask.dtype == "bool"
            else result + given.astype(dtype)
        )

    def over_keys(reducer: Any, tensor: Tensor, name: str) -> Tensor:
        k = te.reduce_axis((0, keys), "k")
        return define(rows, lambda at: reducer(tensor(*at, k), axis=k), name, "")

    products = define([*rows, keys], product, "attention_products", "")
    scores = define([*rows, keys], score, "attention_scores")
    top = over_keys(te.max, scores, "attention_top")
    powers = define(scores.shape, lambda at: te.exp(scores(*at) - top(*at[:3])), "attention_powers")
    total = seen = over_keys(te.sum, powers, "attention_total")
    if sinks is not None:
        total = define(rows, lambda at: seen(*at) + te.exp(sinks(own(at)[1]).astype(dtype) - top(*at)), "with_sinks")
    weights = define(scores.shape, lambda at: powers(*at) / total(*at[:3]), "attention_weights")

    def average(at: Position) -> Any:
        k = te.reduce_axis((0, keys), "k")
        return te.sum(weights(*at[:3], k) * value(*at[:2], k, at[3]).astype(dtype), axis=k)

    averages = define([*rows, width], average, "attention_averages", "")
    return define(
        [batch, heads, queries, width],
        lambda at: averages(at[0], at[1] // group, at[2] * group + at[1] % group, at[3]).astype(query.dtype),
        "T_attention",
    )


def rotary_embedding(data: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Rotary position embedding (RoPE): rotate pairs of features. `cos` and `sin` are [..., pairs], and broadcast.

    A pair is two neighbours if `interleaved`, and otherwise lies `pairs` apart. Features beyond the pairs are kept.
    """
    need_float("rotary_embedding", data)
    need_rank("rotary_embedding", cos, 1, or_more=True)
    need_shape("rotary_embedding", sin, cos.shape)
    pairs, features = (constant("rotary_embedding", "a last size", as_size(each.shape[-1]), 1) for each in (cos, data))
    outer = broadcast_shape("rotary_embedding", [data.shape[:-1], cos.shape[:-1]], data, cos)
    if 2 * pairs > features or not same_shape(outer, data.shape[:-1]):
        raise refuse("rotary_embedding", f"the angles do not fit the data: {shapes(cos, data)}")
    dtype = working_dtype(data.dtype)

    def element(at: Position) -> Expr:
        *row, index = at
        pair, side = (index // 2, index % 2) if interleaved else (index % pairs, index // pairs)
        partner = data(*row, pair * 2 + 1 - side if interleaved else pair + (1 - side) * pairs).astype(dtype)
        c, s = (stretched(each, [*row, pair]).astype(dtype) for each in (cos, sin))
        turned = data(*at).astype(dtype) * c + ops.conditional("select", side.equal(0), -partner, partner) * s
        return te.if_then_else(index < 2 * pairs, turned.astype(data.dtype), data(*at))

    return define(data.shape, element, "T_rotary_embedding")


def cache_start(start: Expr, size: Any, count: Any, circular: bool) -> Expr:
    """Return where an update of a cache begins, checked."""
    start = as_subscript(start)
    return start if circular else checked_index(start, size - count + 1, "the update overruns the cache")


def update_cache(cache: Tensor, update: Tensor, starts: Tensor, axis: Any = -2, circular: bool = False) -> Tensor:
    """Update a KV cache: replace consecutive positions along an axis, from a start for each row of the batch.

    An update that overruns the cache is an error, unless it is `circular` and wraps around.
    """
    along = axis_of("update_cache", axis, cache)
    need_rank("update_cache", update, cache.ndim)
    size, count = cache.shape[along], update.shape[along]
    need_shape("update_cache", update, replaced(cache.shape, along, count))
    need_shape("update_cache", starts, cache.shape[:1])

    def element(at: Position) -> Expr:
        offset = (at[along] - cache_start(starts(at[0]), size, count, circular)) % size
        return te.if_then_else(offset < count, update(*replaced(at, along, least(offset, count - 1))), cache(*at))

    return cache if count == 0 else define(cache.shape, element, "T_update_cache")


def extend_cache(past: Tensor, new: Tensor, starts: Tensor, total: Any, length: Any, first: Any = 0) -> Tensor:
    """Keep each sequence of the past up to its start, and follow that with the new positions and then zeros.

    Each must end within `total`. The result holds the positions from `first` up to `length`.
    """
    need_rank("extend_cache", past, 4)
    need_rank("extend_cache", new, 4)
    before, count = past.shape[2], new.shape[2]
    need_shape("extend_cache", past, replaced(new.shape, 2, before))
    need_shape("extend_cache", starts, new.shape[:1])

    def element(at: Position) -> Expr:
        (b, h, _, d), t = at, first + at[2]
        start = checked_index(starts(b), least(before, total - count) + 1, "a sequence's length does not fit the cache")
        later = te.if_then_else(t - start < count, new(b, h, t - start, d), ops.const(0, new.dtype))
        return te.if_then_else(t < start, past(b, h, t, d), later)

    return define(replaced(new.shape, 2, greatest(length - first, 0)), element, "T_extend_cache")
