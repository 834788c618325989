"""Quantized tensors in a graph. Each function works out, from their scales, the calls on integers that it makes."""

from tenloom.relay.qnn.blocks import unpack_bits
from tenloom.relay.qnn.layers import (
    add,
    avg_pool,
    concatenate,
    interpolate,
    l2_normalize,
    lookup,
    max_pool,
    mean,
    multiply,
    pad,
    softmax,
    subtract,
    tabulated,
)
from tenloom.relay.qnn.products import conv, conv_transpose, dense, matmul
from tenloom.relay.qnn.scaling import dequantize, quantize, requantize, rescale
from tenloom.relay.qnn.tensors import Encoding, Quantized

__all__ = [
    "Encoding", "Quantized", "add", "avg_pool", "concatenate", "conv", "conv_transpose", "dense",
    "dequantize", "interpolate", "l2_normalize", "lookup", "matmul", "max_pool", "mean", "multiply", "pad", "quantize",
    "requantize", "rescale", "softmax", "subtract", "tabulated", "unpack_bits",
]  # fmt: skip
