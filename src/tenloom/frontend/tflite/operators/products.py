"""Convolutions and matrix products."""

import math
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.shaping import reshape
from tenloom.frontend.sizes import is_fixed, replaced
from tenloom.frontend.tensors import cast, reshaped, scalar_like
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.frontend.tflite.operators.windows import need_rank, padding_of, strides_of
from tenloom.relay import qnn
from tenloom.topi.sizes import greatest


def _biased(node: Node, sums: relay.Expr, bias: Value | None) -> relay.Expr:
    return node.activated(sums if bias is None else relay.nn.bias_add(sums, bias.expr, -1))


def coarsened(x: Value, weight: Value, axes: list[int], asymmetric: bool) -> relay.Expr:
    """Return float data as it meets a weight. For an 8-bit one, LiteRT rounds it to 8 bits of its own range."""
    need_dtype(x, "float32")
    if not weight.is_quantized:
        return x.expr
    need_dtype(weight, "int8")
    zero, one = scalar_like(x.expr, 0), scalar_like(x.expr, 1)
    low, high = relay.minimum(relay.min(x.expr, axes, True), zero), relay.maximum(relay.max(x.expr, axes, True), zero)
    span = high - low if asymmetric else relay.maximum(high, -low)
    step = relay.where(relay.equal(span, zero), one, span) / scalar_like(x.expr, 255 if asymmetric else 127)
    steps = relay.round(x.expr * (one / step))
    if asymmetric:
        first = relay.round(low / step)
        steps = relay.minimum(relay.maximum(steps, first), first + scalar_like(x.expr, 255))
    return steps * step


def _stored(node: Node, sums: qnn.Quantized, bias: Value | None = None) -> qnn.Quantized:
    """Requantize sums. Those of 16-bit data have 64 bits, unless the bias has 32."""
    if bias is not None and bias.dtype == "int32":
        sums = sums._like(cast(sums.values, "int32"))
    return qnn.requantize(sums, node.encoding(), "single16" if sums.dtype == "int64" else "double")


def _convolved(node: Node, x: Value, weight: Value, bias: Value | None, kernel_layout: str) -> Any:
    for each in (x, weight):
        need_rank(each, 4)
    if not is_fixed(x.shape[3]):
        raise UnsupportedError("with a symbolic number of channels")
    is_depthwise = kernel_layout == "IHWO"
    groups = x.shape[3] if is_depthwise else max(x.shape[3] // max(weight.shape[3], 1), 1)
    gaps = node.options.dilation_h_factor, node.options.dilation_w_factor
    window = strides_of(node), padding_of(node, x.shape[1:3], weight.shape[1:3], gaps), gaps, groups
    layouts: dict[str, Any] = {"data_layout": "NHWC", "kernel_layout": kernel_layout}
    if x.is_quantized:
        return _stored(node, qnn.conv(x.quantized, weight.quantized, bias and bias.expr, *window, **layouts), bias)
    scales = weight.declared.scale
    data = coarsened(x, weight, [1, 2, 3], is_depthwise or (scales is not None and scales.size > 1))
    return _biased(node, relay.nn.conv2d(data, weight.real, *window, **layouts), bias)


@converter("CONV_2D", "Conv2D")
def conv(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Any:
    return _convolved(node, x, weight, bias, "OHWI")


@converter("DEPTHWISE_CONV_2D", "DepthwiseConv2D")
def depthwise(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Any:
    return _convolved(node, x, weight, bias, "IHWO")


@converter("TRANSPOSE_CONV", "TransposeConv")
def transpose_conv(node: Node, shape: Value, weight: Value, x: Value, bias: Value | None = None) -> Any:
    for each in (x, weight):
        need_rank(each, 4)
    sizes, taps, strides = shape.vector("a shape", 4)[1:3], weight.shape[1:3], strides_of(node)
    before = padding_of(node, sizes, taps)[:2]
    axes = zip(x.shape[1:3], strides, taps, before, sizes, strict=True)
    excess = [(size - 1) * step + count - first - wanted for size, step, count, first, wanted in axes]
    window = strides, [*before, *(greatest(each, 0) for each in excess)], [greatest(-each, 0) for each in excess]
    layouts: dict[str, Any] = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
    if x.is_quantized:
        sums = qnn.conv_transpose(x.quantized, weight.quantized, bias and bias.expr, *window, **layouts)
        return _stored(node, sums, bias)
    data = coarsened(x, weight, [1, 2, 3], asymmetric=True)
    return _biased(
        node, relay.nn.conv2d_transpose(data, weight.real, *window[:2], output_padding=window[2], **layouts), bias
    )


@converter("FULLY_CONNECTED", "FullyConnected")
def fully_connected(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Any:
    need_rank(weight, 2)
    if node.options.weights_format:
        raise UnsupportedError("with shuffled weights")
    if not weight.shape[1] or (is_fixed(*x.shape) and math.prod(x.shape) % weight.shape[1]):
        raise ProgramError(f"the shape {list(x.shape)} does not divide into rows of {weight.shape[1]}")
    if node.options.keep_num_dims:
        rows = node.fitted(x, [*x.shape[:-1], weight.shape[1]])
    else:
        rows = x._replace(expr=reshape(node.sizes, x.expr, [-1, weight.shape[1]]))
    bias = bias and bias._replace(expr=reshaped(bias.expr, [math.prod(bias.shape)]))
    if not x.is_quantized:
        data = coarsened(rows, weight, [-1], node.options.asymmetric_quantize_inputs)
        return _biased(node, relay.nn.dense(data, weight.real), bias)
    return qnn.requantize(qnn.dense(rows.quantized, weight.quantized, bias and bias.expr), node.encoding(), "float64")


@converter("BATCH_MATMUL", "BatchMatMul")
def batch_matmul(node: Node, a: Value, b: Value) -> Any:
    flips = node.options.adj_x, node.options.adj_y
    if min(len(a.shape), len(b.shape)) >= 2:
        axes = len(a.shape) - 1 - flips[0], len(b.shape) - 2 + flips[1]
        inner = node.sizes.common(a.shape[axes[0]], b.shape[axes[1]], f"to multiply {list(a.shape)} by {list(b.shape)}")
        batch = node.sizes.broadcast_shape(a.shape[:-2], b.shape[:-2])
        a, b = (node.fitted(x, replaced(x.shape, axis, inner)) for x, axis in zip((a, b), axes, strict=True))
        a, b = (x._replace(expr=node.sizes.fitted(x.expr, (*batch, *x.shape[-2:]))) for x in (a, b))
    if not a.is_quantized:
        data = coarsened(a, b, [-2 if flips[0] else -1], node.options.asymmetric_quantize_inputs)
        return relay.nn.matmul(data, b.real, None, "", *flips)
    sums = qnn.matmul(a.quantized, b.quantized, *flips)
    return sums if node.dtype == "int32" else _stored(node, sums)
