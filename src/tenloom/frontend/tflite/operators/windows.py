"""Pooling, and the padding of any window."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.relay import qnn
from tenloom.topi.sizes import as_size, greatest


def need_rank(x: Value, rank: int) -> None:
    """Refuse an operand with another number of axes."""
    if len(x.shape) != rank:
        raise ProgramError(f"{x.declared.name!r} has the shape {list(x.shape)}, not {rank} axes")


def strides_of(node: Node) -> tuple[int, int]:
    """Return a window's steps down and across."""
    strides = node.options.stride_h, node.options.stride_w
    if min(strides) < 1:
        raise ProgramError(f"its strides are {list(strides)}")
    return strides


def padding_of(node: Node, sizes: Sequence[Any], taps: Sequence[Any], gaps: Sequence[int] = (1, 1)) -> list[Any]:
    """Return the padding at the top, left, bottom and right. SAME puts an odd extra at the end."""
    if node.named("Padding", node.options.padding) == "VALID":
        return [0, 0, 0, 0]
    axes = zip(sizes, taps, gaps, strides_of(node), strict=True)
    totals = [greatest((count - 1) * gap - (size - 1) % step, 0) for size, count, gap, step in axes]
    return [as_size(each) for each in (*(total // 2 for total in totals), *(total - total // 2 for total in totals))]


def _window(node: Node, x: Value) -> dict[str, Any]:
    need_rank(x, 4)
    taps = node.options.filter_height, node.options.filter_width
    padding = padding_of(node, x.shape[1:3], taps)
    return {"pool_size": taps, "strides": strides_of(node), "padding": padding, "layout": "NHWC"}


@converter("AVERAGE_POOL_2D", "Pool2D")
def average_pool(node: Node, x: Value) -> Any:
    if x.is_quantized:
        return node.activated(qnn.avg_pool(x.quantized, **_window(node, x)).values)
    need_dtype(x, "float32")
    return node.activated(relay.nn.avg_pool2d(x.expr, **_window(node, x)))


@converter("MAX_POOL_2D", "Pool2D")
def max_pool(node: Node, x: Value) -> Any:
    return node.activated(relay.nn.max_pool2d(x.expr, **_window(node, x)))


@converter("L2_POOL_2D", "Pool2D")
def l2_pool(node: Node, x: Value) -> Any:
    need_dtype(x, "float32")
    return node.activated(relay.sqrt(relay.nn.avg_pool2d(x.expr * x.expr, **_window(node, x))))
