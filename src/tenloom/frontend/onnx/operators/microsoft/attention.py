"""Attention in its several spellings, and rotary embeddings."""

import math
from typing import Any

from tenloom import relay, te
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.microsoft.domain import DOMAIN, refuse_inputs, standard
from tenloom.frontend.onnx.operators.microsoft.fused import added
from tenloom.frontend.onnx.operators.microsoft.quantized import matmul_to_float
from tenloom.frontend.sizes import Size, dtype_of, rank_of, replaced, shape_of
from tenloom.frontend.tensors import cast, filled, item, joined, part, reshaped, scalar_like, stacked, transposed

Results = tuple[Any, ...]

_SWAP = (0, 2, 1, 3)


@relay.operator("onnx.positions")
def _positions(count: Size) -> Any:
    return te.compute([count], lambda i: i.astype("int32"), "positions")


def _split_heads(node: Node, x: relay.Expr, heads: int) -> relay.Expr:
    """From [batch, positions, heads * features] to [batch, heads, positions, features]."""
    batch, length, hidden = shape_of(x)
    features, extra = divmod(node.fixed(hidden, "hidden size"), heads)
    if extra:
        raise ProgramError(f"its hidden size {hidden} is not a multiple of {heads} heads")
    return transposed(reshaped(x, [batch, length, heads, features]), _SWAP)


def _merge_heads(x: relay.Expr) -> relay.Expr:
    batch, heads, length, features = shape_of(x)
    return reshaped(transposed(x, _SWAP), [batch, length, heads * features])


def _cut(node: Node, x: relay.Expr, sizes: list[int]) -> list[relay.Expr]:
    """Cut the last axis into the query's, the key's and the value's parts."""
    x = node.sizes.conform(x, [*shape_of(x)[:-1], sum(sizes)], "what holds the query, the key and the value")
    return [part(x, rank_of(x) - 1, sum(sizes[:n]), size) for n, size in enumerate(sizes)]


def _fitted(node: Node, x: relay.Expr, shape: list[Size], role: str) -> relay.Expr:
    """Require a tensor to broadcast to a shape."""
    node.sizes.conform(filled(node.sizes.broadcast_shape(shape, shape_of(x)), "bool", 0), shape, role)
    return node.sizes.fitted(x, tuple(shape))


def _attended(node: Node, q: Any, k: Any, v: Any, mask: Any, scale: float, **options: Any) -> relay.Expr:
    (batch, heads, queries, features), (_, shared, keys, _) = shape_of(q), shape_of(k)
    k = node.sizes.conform(k, [batch, shared, keys, features], "the key")
    v = node.sizes.conform(v, [batch, shared, keys, shape_of(v)[3]], "the value")
    mask = None if mask is None else _fitted(node, mask, [batch, heads, queries, keys], "the mask")
    return _merge_heads(relay.nn.attention(q, k, v, mask, scale or None, **options))


def _kept_keys(node: Node, mask: relay.Expr, batch: Size, keys: Size) -> relay.Expr:
    """Return which keys a padding mask keeps. A vector holds each row's end, and then perhaps each row's start."""
    shape = shape_of(mask)
    if len(shape) in (2, 3):
        return reshaped(mask > scalar_like(mask, 0), [shape[0], *[1] * (4 - len(shape)), *shape[1:]])
    if len(shape) != 1:
        raise UnsupportedError(f"a mask of the shape {list(shape)} is not supported")
    count = 2 if node.sizes.holds(shape[0] == 2 * batch) else 1
    bounds = reshaped(node.sizes.conform(mask, [count * batch], "the mask"), [count, batch, 1, 1, 1])
    kept = _positions(keys) < item(bounds, 0, 0)
    return kept if count == 1 else relay.logical_and(kept, _positions(keys) >= item(bounds, 0, 1))


def _padded_attention(
    node: Node,
    qkv: list[relay.Expr],
    past: list[Any],
    padding: Any,
    bias: Any,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Results:
    """Return the result, and the keys and values after those of the past. Padding is only discouraged, not hidden."""
    q, k, v = qkv
    (batch, _, queries, _), before = shape_of(q), 0 if past[0] is None else shape_of(past[0])[2]
    if any(each is not None for each in past):
        k, v = (joined(node.sizes, [old, new], 2) for old, new in zip(past, (k, v), strict=True))
    keys = shape_of(k)[2]
    mask: relay.Expr | None = None
    if padding is not None:
        kept = _kept_keys(node, padding, batch, keys)
        mask = relay.where(kept, relay.const(0, "float32"), relay.const(mask_filter_value, "float32"))
    if unidirectional:
        own = reshaped(_positions(queries), [queries, 1])
        # The last query sees every key, even where there are more new keys than queries.
        is_last = relay.equal(own, tensor_of([queries - 1], (), "int32"))
        seen = relay.logical_or(_positions(keys) <= own + tensor_of([before], (), "int32"), is_last)
        lowest = -dtypes.largest_float("float32")
        operands = seen, relay.const(0, "float32") if mask is None else mask, relay.const(lowest, "float32")
        mask = relay.where(*node.sizes.aligned(*operands))
    mask = mask if bias is None else added(node, cast(bias, "float32"), mask)
    return _attended(node, q, k, v, mask, scale), k, v


def _projected_attention(
    node: Node, projected: relay.Expr, padding: Any, past: Any, bias: Any, attributes: dict[str, Any]
) -> Results:
    for name in ("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"):
        node.choice(name, attributes.pop(name, 0), 0)
    sizes = attributes.pop("qkv_hidden_sizes", None) or [node.fixed(shape_of(projected)[2], "hidden size") // 3] * 3
    heads = attributes.pop("num_heads", 0)
    for unknown in attributes.keys() - {"mask_filter_value", "scale", "unidirectional"}:
        raise UnsupportedError(f"its attribute {unknown!r} is not supported")
    qkv = [_split_heads(node, each, heads) for each in _cut(node, projected, list(sizes))]
    past = None if past is None else node.sizes.conform(past, [2, *shape_of(past)[1:]], "the past")
    halves = [None if past is None else item(past, 0, n) for n in (0, 1)]
    result, *present = _padded_attention(node, qkv, halves, padding, bias, **attributes)
    return result, stacked(node.sizes, present, 0) if node.wants(1) else None


@converter("Attention", domain=DOMAIN)
def attention(
    node: Node,
    x: relay.Expr,
    weights: relay.Expr,
    bias: Any = None,
    padding: Any = None,
    past: Any = None,
    attention_bias: Any = None,
    past_sequence_length: Any = None,
    **attributes: Any,
) -> Results:
    refuse_inputs(past_sequence_length=past_sequence_length)
    wide = [None if each is None else cast(each, "float32") for each in (x, weights, bias)]
    projected = cast(added(node, standard(node, "MatMul", *wide[:2]), wide[2]), dtype_of(x))
    return _projected_attention(node, projected, padding, past, attention_bias, attributes)


@converter("QAttention", domain=DOMAIN)
def quantized_attention(node: Node, *inputs: Any, **attributes: Any) -> Results:
    given: list[Any] = [*inputs, *[None] * (9 - len(inputs))]
    x, weights, bias, x_scale, scale, padding, x_zero, zero, past = given
    projected = matmul_to_float(node, x, weights, x_scale, scale, x_zero, zero, bias)
    return _projected_attention(node, projected, padding, past, None, attributes)


@converter("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    node: Node,
    q: relay.Expr,
    k: Any = None,
    v: Any = None,
    bias: Any = None,
    padding: Any = None,
    attention_bias: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    past_sequence_length: Any = None,
    cache_indirection: Any = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Results:
    refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    qkv = [q, k, v]
    if v is None:  # They are packed together, as [batch, positions, heads, which, features].
        packed, count = (q, 3) if k is None else (k, 2)
        batch, length, _, _, features = shape_of(packed)
        packed = node.sizes.conform(packed, [batch, length, num_heads, count, features], "its packed input")
        qkv[-count:] = [reshaped(item(packed, 3, n), [batch, length, num_heads * features]) for n in range(count)]
    if bias is not None:  # Keys and values that are already in heads have had theirs.
        sizes = [shape_of(each)[-1] * (num_heads if rank_of(each) == 4 else 1) for each in qkv]
        pairs = zip(qkv, _cut(node, bias, sizes), strict=True)
        qkv = [x if rank_of(x) == 4 else x + own for x, own in pairs]
    qkv = [x if rank_of(x) == 4 else _split_heads(node, x, num_heads) for x in qkv]
    options: Any = {"mask_filter_value": mask_filter_value, "scale": scale, "unidirectional": unidirectional}
    return _padded_attention(node, qkv, [past_key, past_value], padding, attention_bias, **options)


def _rotated(node: Node, x: relay.Expr, positions: relay.Expr, cos: Any, sin: Any, interleaved: int) -> relay.Expr:
    """Rotate [batch, heads, positions, features] by the rows of two tables at [batch or 1, positions]."""
    batch, _, length, _ = shape_of(x)
    positions = _fitted(node, positions, [batch, length], "the positions")
    positions = reshaped(positions, [shape_of(positions)[0], 1, shape_of(positions)[1]])
    node.fixed(shape_of(cos)[1], "number of angles")
    tables = cos, node.sizes.conform(sin, shape_of(cos), "the table of sines")
    return relay.nn.rotary_embedding(
        x, *(relay.take(each, positions, 0, mode="fast") for each in tables), bool(interleaved)
    )


def _counted_from(first: relay.Expr, count: Size) -> relay.Expr:
    """Return [rows, count] consecutive positions, from a first one for each row."""
    return reshaped(first, [*shape_of(first)[:1], 1] if rank_of(first) else [1, 1]) + cast(
        _positions(count), dtype_of(first)
    )


@converter("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    node: Node,
    x: relay.Expr,
    positions: relay.Expr,
    cos: relay.Expr,
    sin: relay.Expr,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> relay.Expr:
    node.choice("is_packed_batching", is_packed_batching, 0)
    node.choice("scale", scale, 1.0)
    heads = x
    if rank_of(x) != 4:
        width = 2 * node.fixed(shape_of(cos)[1], "number of angles")
        heads = _split_heads(node, x, num_heads or node.fixed(shape_of(x)[2], "hidden size") // width)
    rotated = rotary_embedding_dim or shape_of(heads)[3]
    cos = node.sizes.conform(cos, [shape_of(cos)[0], rotated // 2], "the table of cosines")
    if rank_of(positions) < 2:
        first = node.sizes.conform(positions, [1] * rank_of(positions), "the first position")
        positions = _counted_from(first, shape_of(heads)[2])
    result = _rotated(node, heads, positions, cos, sin, interleaved)
    return result if heads is x else _merge_heads(result)


@converter("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(
    node: Node,
    q: relay.Expr,
    k: Any,
    v: Any,
    past_key: Any,
    past_value: Any,
    last_positions: relay.Expr,
    total_length: relay.Expr,
    cos: Any = None,
    sin: Any = None,
    positions: Any = None,
    bias: Any = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    q_norm_weight: Any = None,
    k_norm_weight: Any = None,
    query_seqlens: Any = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> Results:
    refuse_inputs(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse_inputs(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    node.choice("qk_output", qk_output, 0)
    node.choice("sliding_window_cache", sliding_window_cache, 0)
    node.choice("k_quant_type", k_quant_type, "NONE")
    node.choice("v_quant_type", v_quant_type, "NONE")
    heads, (batch, length, hidden) = [num_heads, kv_num_heads, kv_num_heads], shape_of(q)
    qkv = (
        _cut(node, q, [node.fixed(hidden, "hidden size") // sum(heads) * n for n in heads]) if k is None else [q, k, v]
    )
    q, k, v = (
        _split_heads(node, node.sizes.conform(x, [batch, length, shape_of(x)[2]], "a key or value"), count)
        for x, count in zip(qkv, heads, strict=True)
    )

    (total,) = node.shape(total_length, "total sequence length")
    node.sizes.require(total >= length, "for its total sequence length to include the query's")
    last_positions = node.sizes.conform(last_positions, [batch, *[1] * (rank_of(last_positions) - 1)], "seqlens_k")
    ends = reshaped(cast(last_positions, "int32"), [batch]) + relay.const(1, "int32")
    # Only a first prompt is shorter than the query. It is padded on the right.
    starts = relay.maximum(ends - tensor_of([length], (), "int32"), relay.const(0, "int32"))
    starts = relay.minimum(starts, ends - relay.const(1, "int32"))  # A negative seqlens_k must fail the cache's check.
    own = _counted_from(starts, length)
    if do_rotary:
        q, k = (
            _rotated(node, x, own if positions is None else positions, cos, sin, rotary_interleaved) for x in (q, k)
        )

    def extended(past: Any, new: relay.Expr) -> relay.Expr:
        past = filled(replaced(shape_of(new), 2, 0), dtype_of(new), 0) if past is None else past
        past = node.sizes.conform(past, replaced(shape_of(new), 2, shape_of(past)[2]), "the past")
        if dtype_of(past) != dtype_of(new):
            raise UnsupportedError(f"a cache of {dtype_of(past)} for a query of {dtype_of(new)} is not supported")
        return relay.nn.extend_cache(past, new, starts, total, node.sizes.greatest(total, shape_of(past)[2]))

    present = extended(past_key, k), extended(past_value, v)
    keys, own = _positions(total), reshaped(own, [batch, 1, length, 1])
    last = reshaped(ends, [batch, 1, 1, 1]) - relay.const(1, "int32")
    newest = relay.minimum(own, last) if causal else last
    mask = keys <= newest
    if local_window_size >= 0:
        mask = relay.logical_and(mask, keys > newest - relay.const(local_window_size, "int32"))
    if bias is not None:
        mask = relay.where(*node.sizes.aligned(mask, bias, scalar_like(bias, -math.inf)))
    sinks = filled([num_heads], dtype_of(q), 0) if sinks is None and smooth_softmax == 1 else sinks
    k, v = (part(each, 2, 0, total) for each in present)
    return _attended(node, q, k, v, mask, scale, softcap=max(softcap, 0.0), sinks=sinks), *present
