"""Pooling."""

import math
from collections.abc import Callable
from typing import Any

from tenloom import relay
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.layers import layout_of
from tenloom.frontend.pytorch.aten.node import Call, Node, converter, per_axis
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import reshaped, scalar_like


def _rank(call: Call) -> int:
    return int(call.name.partition("pool")[2][0])


def _batched(node: Node, x: relay.Expr, pool: Callable[[relay.Expr], Any]) -> list[relay.Expr]:
    """Apply a pool to data that may have no batch axis."""
    has_batch = rank_of(x) == _rank(node) + 2
    results = pool(x if has_batch else reshaped(x, [1, *shape_of(x)]))
    results = results if isinstance(results, list) else [results]
    return results if has_batch else [reshaped(each, shape_of(each)[1:]) for each in results]


def _window(
    node: Node, x: relay.Expr, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Any]:
    rank = _rank(node)
    kernel, strides, dilation, padding = (
        per_axis(each, rank) for each in (kernel, strides or kernel, dilation, padding)
    )
    for size, taps, step, gap, pad in zip(shape_of(x)[-rank:], kernel, strides, dilation, padding, strict=True):
        room = size + 2 * pad + (step - 1 if ceil_mode else 0)
        node.sizes.require(room > (taps - 1) * gap, f"for its window to fit a size of {size}")
    return [kernel, strides, dilation, padding * 2]


@converter(*(f"max_pool{rank}d{more}" for rank in (1, 2, 3) for more in ("", "_with_indices")))
def max_pool(node: Node, x: relay.Expr, *arguments: Any) -> Any:
    rank, window, has_indices = _rank(node), _window(node, x, *arguments), node.name.endswith("indices")
    options = {"ceil_mode": arguments[-1], "layout": layout_of(rank)}

    def pool(x: relay.Expr) -> Any:
        if not has_indices or not node.wants(1):
            return relay.get_operator(f"nn.max_pool{rank}d")(x, *window, **options)
        both = relay.nn.max_pool_with_indices(x, *window, **options)
        return [both[0], relay.floor_mod(both[1], tensor_of([node.sizes.product(shape_of(x)[2:])], ()))]

    results = _batched(node, x, pool)
    return results if has_indices else results[0]


def _has_divisor(call: Call) -> str | None:
    is_plain = call["divisor_override"] is None or (call.result.is_floating_point() and not call["ceil_mode"])
    return None if is_plain else "divisor_override is not supported for integers, or with ceil_mode"


@converter("avg_pool1d", "avg_pool2d", "avg_pool3d", refuses=_has_divisor)
def average_pool(
    node: Node, x: relay.Expr, kernel: Any, strides: Any, padding: Any, ceil_mode: bool, with_padding: bool, *_: Any
) -> relay.Expr:
    rank, window = _rank(node), _window(node, x, kernel, strides, padding, 1, ceil_mode)
    operator, divisor = relay.get_operator(f"nn.avg_pool{rank}d"), node["divisor_override"]
    options = layout_of(rank), "", ceil_mode, with_padding or divisor is not None
    (mean,) = _batched(node, x, lambda x: operator(x, *window, *options))
    return mean if divisor is None else mean * scalar_like(mean, math.prod(window[0]) / divisor)


def _wants_indices(call: Call) -> str | None:
    return "its indices are not supported" if "max" in call.name and call.wants(1) else None


@converter(
    *(f"{kind}_pool{rank}d" for kind in ("adaptive_avg", "adaptive_max") for rank in (1, 2, 3)),
    "_adaptive_avg_pool2d",
    "_adaptive_avg_pool3d",
    refuses=_wants_indices,
)
def adaptive_pool(node: Node, x: relay.Expr, size: Any) -> Any:
    name, size = node.name.lstrip("_"), per_axis(size, _rank(node))
    if all(each == 1 for each in size):
        results = _batched(node, x, relay.get_operator(f"nn.{name.replace('adaptive', 'global')}"))
    else:
        results = _batched(node, x, lambda x: relay.get_operator(f"nn.{name}")(x, size))
    return results if "max" in name else results[0]
