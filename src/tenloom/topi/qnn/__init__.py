"""Operators on the integers of quantized tensors. `relay.qnn` derives their parameters from scales."""

from tenloom.topi.qnn.blocks import unpack_bits
from tenloom.topi.qnn.fixed_point import fixed_point_multiplier
from tenloom.topi.qnn.layers import add, avg_pool, conv, interpolate, lookup, matmul
from tenloom.topi.qnn.normalizing import l2_normalize, softmax, softmax16
from tenloom.topi.qnn.scaling import dequantize, quantize, requantize, requantize_float32, requantize_float64

__all__ = [
    "add", "avg_pool", "conv", "dequantize", "fixed_point_multiplier", "interpolate", "l2_normalize",
    "lookup", "matmul", "quantize", "requantize", "requantize_float32", "requantize_float64", "softmax", "softmax16",
    "unpack_bits",
]  # fmt: skip
