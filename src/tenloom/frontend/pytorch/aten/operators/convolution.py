"""Convolutions."""

from typing import Any

from tenloom import relay
from tenloom.frontend.layers import layout_of, with_bias
from tenloom.frontend.pytorch.aten.node import Node, converter, per_axis
from tenloom.frontend.sizes import rank_of, replaced, shape_of
from tenloom.frontend.tensors import reshaped


@converter("convolution", "_convolution.default", widened=True)
def convolution(
    node: Node, x: relay.Expr, w: relay.Expr, bias: Any, strides: Any, padding: Any, dilation: Any,
    transposed: bool, extra: Any, groups: int, *_: Any,
) -> relay.Expr:  # fmt: skip
    rank, (filters, channels, *kernel) = rank_of(w) - 2, shape_of(w)
    strides, padding, dilation, extra = (per_axis(each, rank) for each in (strides, padding, dilation, extra))
    padding, layout = padding * 2 if len(padding) == rank else padding, layout_of(rank)
    x = node.sizes.conform(x, replaced(shape_of(x), 1, filters if transposed else channels * groups), "its input")
    if transposed:
        operator = relay.get_operator(f"nn.conv{rank}d_transpose")
        result = operator(x, w, strides, padding, dilation, groups, data_layout=layout, output_padding=extra)
    else:
        for size, taps, gap, before, after in zip(
            shape_of(x)[2:], kernel, dilation, padding, padding[rank:], strict=False
        ):
            node.sizes.require(size + before + after > (taps - 1) * gap, f"for its kernel to fit a size of {size}")
        result = relay.get_operator(f"nn.conv{rank}d")(x, w, strides, padding, dilation, groups, filters, kernel)
    return with_bias(node.sizes, result, bias)


@converter("conv1d", "conv2d", "conv3d", widened=True)
def conv(
    node: Node, x: relay.Expr, w: relay.Expr, bias: Any, strides: Any, padding: Any, dilation: Any, groups: int
) -> relay.Expr:
    if isinstance(padding, str):
        kernel = shape_of(w)[2:]
        gaps = per_axis(dilation, len(kernel))
        totals = [(taps - 1) * gap * (padding == "same") for taps, gap in zip(kernel, gaps, strict=True)]
        padding = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    if rank_of(x) == rank_of(w):
        return convolution(node, x, w, bias, strides, padding, dilation, False, 0, groups)
    result = convolution(node, reshaped(x, [1, *shape_of(x)]), w, bias, strides, padding, dilation, False, 0, groups)
    return reshaped(result, shape_of(result)[1:])
