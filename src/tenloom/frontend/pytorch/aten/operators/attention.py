"""Scaled dot-product attention. A query that sees no key gives zeros."""

import math
from typing import Any

from tenloom import relay
from tenloom.frontend.layers import multiplicable, safe_softmax
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import Size, dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import cast, counted, reshaped, scalar_like, transposed


def _drops(call: Call) -> str | None:
    return "dropout in attention is not supported" if call["dropout_p"] else None


def _repeated_heads(node: Node, x: relay.Expr, heads: Size) -> relay.Expr:
    """Give each query head its own copy of the key's or the value's head that it shares."""
    *batch, own, length, features = shape_of(x)
    if own == 1 or node.sizes.are_equal(own, heads):
        return x
    group = node.fixed(heads, "number of heads") // node.fixed(own, "number of heads")
    spread = node.expanded(reshaped(x, [*batch, own, 1, length, features]), [*batch, own, group, length, features])
    return reshaped(spread, [*batch, heads, length, features])


def _scores(node: Node, q: relay.Expr, k: relay.Expr, mask: Any, is_causal: bool, scale: Any) -> relay.Expr:
    rank, dtype, features = rank_of(k), dtype_of(q), shape_of(q)[-1]
    if scale is None:
        scale = 1 / math.sqrt(features or 1) if isinstance(features, int) else relay.rsqrt(as_tensor(features, dtype))
    turned = transposed(k, [*range(rank - 2), rank - 1, rank - 2])
    scores: relay.Expr = relay.nn.matmul(*multiplicable(node.sizes, q, turned))
    scores = scores if isinstance(scale, float) and scale == 1 else scores * as_tensor(scale, dtype)
    hidden = scalar_like(scores, -math.inf)
    if mask is not None:
        bias = relay.where(mask, scalar_like(scores, 0), hidden) if dtype_of(mask) == "bool" else cast(mask, dtype)
        scores = relay.add(*node.sizes.aligned(scores, bias))
    if is_causal:
        queries, keys = shape_of(scores)[-2:]
        seen = counted(0, 1, keys, "int32") <= reshaped(counted(0, 1, queries, "int32"), [queries, 1])
        scores = relay.where(seen, scores, hidden)
    return scores


def _attended(node: Node, qkv: list[relay.Expr], mask: Any, is_causal: bool, scale: Any) -> list[relay.Expr]:
    """Return the result and the scores."""
    q, k, v = qkv
    if min(map(rank_of, qkv)) > 2 and shape_of(q)[-3] != 1:
        k, v = (_repeated_heads(node, x, shape_of(q)[-3]) for x in (k, v))
    scores = _scores(node, q, k, mask, is_causal, scale)
    return [relay.nn.matmul(*multiplicable(node.sizes, safe_softmax(scores), v)), scores]


@converter("scaled_dot_product_attention", widened=True, refuses=_drops)
def attention(
    node: Node, q: Any, k: Any, v: Any, mask: Any, dropout: float, is_causal: bool, *, scale: Any, enable_gqa: bool
) -> relay.Expr:
    return _attended(node, [q, k, v], mask, is_causal, scale)[0]


@converter("_scaled_dot_product_flash_attention_for_cpu", widened=True, refuses=_drops)
def flash_attention(
    node: Node, q: Any, k: Any, v: Any, dropout: float, is_causal: bool, *, attn_mask: Any, scale: Any
) -> list[relay.Expr]:
    result, scores = _attended(node, [q, k, v], attn_mask, is_causal, scale)
    if not node.wants(1):
        return [result]
    total = relay.logsumexp(scores, -1)
    return [result, relay.where(relay.equal(total, scalar_like(total, -math.inf)), scalar_like(total, 0), total)]
