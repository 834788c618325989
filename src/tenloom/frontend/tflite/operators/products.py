"""Convolutions and matrix products."""

import math
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import is_fixed
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.frontend.tflite.operators.windows import need_rank, padding_of, strides_of
from tenloom.relay import qnn


def _biased(node: Node, sums: relay.Expr, bias: Value | None) -> relay.Expr:
    return node.activated(sums if bias is None else relay.nn.bias_add(sums, bias.expr, -1))


def _stored(node: Node, sums: qnn.Quantized, x: Value) -> qnn.Quantized:
    """Requantize the sums of a convolution."""
    need_dtype(x, "int8", "uint8")
    # For uint8, LiteRT multiplies the two scales in float32.
    scale = sums.scale.astype("float32").astype("float64") if x.dtype == "uint8" else sums.scale
    return qnn.rescale(sums.values, scale / np.float64(node.scale), node.encoding(), "double")


def _convolved(node: Node, x: Value, weight: Value, bias: Value | None, groups: Any, kernel_layout: str) -> Any:
    if not is_fixed(groups):
        raise UnsupportedError("with a symbolic number of channels")
    gaps = node.options.dilation_h_factor, node.options.dilation_w_factor
    window = strides_of(node), padding_of(node, x.shape[1:3], weight.shape[1:3], gaps), gaps, groups
    layouts: dict[str, Any] = {"data_layout": "NHWC", "kernel_layout": kernel_layout}
    if x.is_quantized:
        return _stored(node, qnn.conv(x.quantized, weight.quantized, bias and bias.expr, *window, **layouts), x)
    need_dtype(weight, "float32")
    return _biased(node, relay.nn.conv2d(x.expr, weight.expr, *window, **layouts), bias)


@converter("CONV_2D", "Conv2D")
def conv(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Any:
    for each in (x, weight):
        need_rank(each, 4)
    return _convolved(node, x, weight, bias, max(x.shape[3] // max(weight.shape[3], 1), 1), "OHWI")


@converter("DEPTHWISE_CONV_2D", "DepthwiseConv2D")
def depthwise(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Any:
    for each in (x, weight):
        need_rank(each, 4)
    return _convolved(node, x, weight, bias, x.shape[3], "IHWO")


@converter("FULLY_CONNECTED", "FullyConnected")
def fully_connected(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Any:
    need_rank(weight, 2)
    if node.options.weights_format:
        raise UnsupportedError("with shuffled weights")
    if not weight.shape[1] or (is_fixed(*x.shape) and math.prod(x.shape) % weight.shape[1]):
        raise ProgramError(f"the shape {list(x.shape)} does not divide into rows of {weight.shape[1]}")
    rows = x if node.options.keep_num_dims else x._replace(expr=relay.reshape(x.expr, [-1, weight.shape[1]]))
    if not x.is_quantized:
        need_dtype(weight, "float32")
        return _biased(node, relay.nn.dense(rows.expr, weight.expr), bias)
    return qnn.requantize(qnn.dense(rows.quantized, weight.quantized, bias and bias.expr), node.encoding(), "float64")
