"""Operators on the integers of quantized tensors. `relay.qnn` derives their parameters from scales."""

from tenloom.topi.qnn.fixed_point import fixed_point_multiplier
from tenloom.topi.qnn.layers import add, avg_pool, conv, lookup
from tenloom.topi.qnn.normalizing import softmax
from tenloom.topi.qnn.scaling import dequantize, quantize, requantize, requantize_float32, requantize_float64

__all__ = [
    "add", "avg_pool", "conv", "dequantize", "fixed_point_multiplier", "lookup", "quantize", "requantize",
    "requantize_float32", "requantize_float64", "softmax",
]  # fmt: skip
