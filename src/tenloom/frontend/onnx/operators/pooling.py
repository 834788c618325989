"""Pooling."""

from typing import Any

from tenloom import relay
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.windows import Window, window_of
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import filled, reshaped, scalar_like


def _sliding(node: Node, x: relay.Expr, attributes: dict[str, Any]) -> tuple[Window, list[Any], dict[str, Any]]:
    """Return a pool's window, and the arguments that every pooling operator takes by position and by name."""
    rounds_up = bool(attributes.pop("ceil_mode", 0))
    window = window_of(node, attributes.get("kernel_shape", ()), attributes)
    pads = window.padding_of(node, x, must_fit=not rounds_up)
    options = {"ceil_mode": rounds_up and not window.auto_pad.startswith("SAME"), "layout": window.layout}
    return window, [x, window.kernel, window.strides, window.dilations, pads], options


@converter("MaxPool")
def max_pool(node: Node, x: relay.Expr, *, storage_order: int = 0, **attributes: Any) -> tuple[relay.Expr, ...]:
    window, arguments, options = _sliding(node, x, attributes)
    if node.wants(1):
        return tuple(relay.nn.max_pool_with_indices(*arguments, **options, column_major=bool(storage_order)))
    return (relay.get_operator(f"nn.max_pool{window.rank}d")(*arguments, **options),)


@converter("AveragePool")
def average_pool(node: Node, x: relay.Expr, *, count_include_pad: int = 0, **attributes: Any) -> relay.Expr:
    window, arguments, options = _sliding(node, x, attributes)
    if count_include_pad and options["ceil_mode"] and max(window.dilations) > 1:
        why = "ONNX's own tests and ONNX Runtime divide by different counts"
        raise UnsupportedError(f"dilations, ceil_mode and count_include_pad are not supported together: {why}")
    operator = relay.get_operator(f"nn.avg_pool{window.rank}d")
    return operator(*arguments, **options, count_include_pad=bool(count_include_pad))


@converter("LpPool")
def lp_pool(node: Node, x: relay.Expr, *, p: float = 2, **attributes: Any) -> relay.Expr:
    _, arguments, options = _sliding(node, x, attributes)
    return relay.nn.lp_pool(*arguments, p=p, **options)


@converter("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: relay.Expr) -> relay.Expr:
    is_max = node.op_type == "GlobalMaxPool"
    if rank_of(x) == 4:
        return relay.nn.global_max_pool2d(x) if is_max else relay.nn.global_avg_pool2d(x)
    return (relay.max if is_max else relay.mean)(x, list(range(2, rank_of(x))), True) if rank_of(x) > 2 else x


@converter("GlobalLpPool", widened=True)
def global_lp_pool(node: Node, x: relay.Expr, *, p: float = 2) -> relay.Expr:
    powers = relay.power(relay.abs(x), scalar_like(x, p))
    total = relay.sum(powers, list(range(2, rank_of(x))), True) if rank_of(x) > 2 else powers
    return relay.power(total, scalar_like(x, 1 / p))


@converter("MaxUnpool")
def max_unpool(node: Node, x: relay.Expr, indices: relay.Expr, shape: Any = None, **attributes: Any) -> relay.Expr:
    window, own = window_of(node, attributes.get("kernel_shape", ()), attributes), shape_of(x)
    ends = zip(own[2:], window.strides, window.kernel, window.pads, window.pads[window.rank :], strict=False)
    natural = [*own[:2], *((size - 1) * step + taps - a - b for size, step, taps, a, b in ends)]
    target = natural if shape is None else node.shape(shape, "output shape")
    flat = [reshaped(each, [node.sizes.product(own)]) for each in (node.sizes.conform(indices, own, "indices"), x)]
    zeros = filled([node.sizes.product(target)], dtype_of(x), 0)
    return reshaped(relay.scatter_elements(zeros, *flat, 0, "update"), target)
