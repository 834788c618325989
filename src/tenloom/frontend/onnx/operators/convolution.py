"""Convolutions."""

import math
from typing import Any

from tenloom import relay
from tenloom.frontend.layers import with_bias
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.windows import window_of
from tenloom.frontend.sizes import replaced, shape_of


@converter("Conv", widened=True)
def conv(
    node: Node, x: relay.Expr, w: relay.Expr, bias: relay.Expr | None = None, *, group: int = 1, **attributes: Any
) -> relay.Expr:
    filters, channels, *kernel = shape_of(w)
    window = window_of(node, kernel, attributes)
    pads, operator = window.padding_of(node, x), relay.get_operator(f"nn.conv{len(window.layout) - 2}d")
    x = node.sizes.conform(x, replaced(shape_of(x), 1, channels * group), "its input")
    result = operator(x, w, window.strides, pads, window.dilations, group, filters, window.kernel)
    return with_bias(node.sizes, result, bias)


@converter("ConvTranspose", widened=True)
def conv_transpose(
    node: Node,
    x: relay.Expr,
    w: relay.Expr,
    bias: relay.Expr | None = None,
    *,
    group: int = 1,
    output_padding: tuple[int, ...] = (),
    output_shape: tuple[int, ...] = (),
    **attributes: Any,
) -> relay.Expr:
    window = window_of(node, shape_of(w)[2:], attributes)
    x = node.sizes.conform(x, replaced(shape_of(x), 1, shape_of(w)[0]), "its input")
    extra, pads = list(output_padding or [0] * window.rank), list(window.pads)
    axes = list(zip(shape_of(x)[2:], window.strides, window.reach, extra, strict=True))
    if output_shape or window.auto_pad.startswith("SAME"):
        wanted = output_shape[-window.rank :] or [size * step for size, step, _, _ in axes]
        full = [(size - 1) * step + reach + more for size, step, reach, more in axes]
        totals = [node.fixed(a - b, "padding") for a, b in zip(full, wanted, strict=True)]
        pads = list(window.shared_out([max(total, 0) for total in totals]))
        if output_shape:  # A larger result than the kernel reaches ends in zeros.
            extra = [more + max(-total, 0) for more, total in zip(extra, totals, strict=True)]
    operator = relay.get_operator(f"nn.conv{window.rank}d_transpose")
    result = operator(
        x, w, window.strides, pads, window.dilations, group, data_layout=window.layout, output_padding=extra
    )
    return with_bias(node.sizes, result, bias)


@converter("Col2Im", widened=True)
def col2im(node: Node, x: relay.Expr, image: relay.Expr, block: relay.Expr, **attributes: Any) -> relay.Expr:
    window, sizes = window_of(node, node.numbers(block, "block shape"), attributes), node.shape(image, "image shape")
    (batch, columns, _), taps, places = shape_of(x), math.prod(window.kernel), window.places(node, sizes)
    x = node.sizes.conform(x, [batch, columns // taps * taps, node.sizes.product(places)], "its input")
    return relay.nn.col2im(x, sizes, window.kernel, window.strides, window.dilations, window.pads)
