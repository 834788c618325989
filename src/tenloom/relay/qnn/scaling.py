"""Into integers, out of them, and from one scale to another."""

from typing import Any

import numpy as np

from tenloom import topi
from tenloom.base import dtypes
from tenloom.relay.expr import Expr
from tenloom.relay.op.defining import from_topi
from tenloom.relay.qnn.tensors import Array, Encoding, Quantized, centered, parameter
from tenloom.topi.qnn import fixed_point
from tenloom.topi.sizes import need_choice, refuse

ROUNDINGS = (*fixed_point.ROUNDINGS, "float32", "float64")

_quantize = from_topi("qnn.quantize", topi.qnn.quantize)
_dequantize = from_topi("qnn.dequantize", topi.qnn.dequantize)
_requantize = from_topi("qnn.requantize", topi.qnn.requantize)
requantize_float32 = from_topi("qnn.requantize_float32", topi.qnn.requantize_float32)
_requantize_float64 = from_topi("qnn.requantize_float64", topi.qnn.requantize_float64)

_MOST_STEPS_COMPARED = 1 << 20


def quantize(data: Expr, to: Encoding, rounding: str) -> Quantized:
    """Turn floats into the nearest integers. Ties go to "even", as in ONNX, or "away" from zero, as in TFLite."""
    scale, zero = to._spread(data)
    return to._of(_quantize(data, parameter(scale, "float32"), rounding, parameter(zero, "int32"), to.dtype, to.limits))


def dequantize(data: Quantized) -> Expr:
    """Return the real values, as float32."""
    return _dequantize(data.values, parameter(data.scale, "float32"), parameter(data.zero_point, "int32"))


def _agrees_with_float64(factor: Array, dtype: str) -> bool:
    """Tell whether a 31-bit multiplier steps from each result to the next exactly where a float64 one does."""
    steps, factor = 2 ** dtypes.BITS[dtype], factor.reshape(-1, 1)
    if factor.size * steps > _MOST_STEPS_COMPARED:
        return False
    edges = np.floor((np.arange(steps) + 0.5) / np.maximum(factor, 2.0**-64))
    sizes = np.concatenate([edges + step for step in (-1, 0, 1)], 1).clip(0, fixed_point.INT32_MAX).astype("int32")
    products = sizes * factor
    rounded = np.floor(products) + (products % 1 >= 0.5)
    return np.array_equal(fixed_point.scaled(sizes, *fixed_point.fixed_point_multiplier(factor), "away"), rounded)


def multiplied(values: Expr, multiplier: Any, shift: Any, to: Encoding, rounding: str) -> Quantized:
    """Multiply integers by `multiplier * 2 ** (shift - 31)`, and store them in an encoding."""
    if np.any((np.asarray(shift) < -31) | (np.asarray(shift) > 30)):
        raise refuse("requantize", f"the shift is {shift}, which is not from -31 to 30")
    fixed, zero = (parameter(multiplier, "int32"), parameter(shift, "int32")), parameter(to._spread(values)[1], "int32")
    return to._of(_requantize(values, *fixed, rounding, zero, to.dtype, to.limits, bool(np.all(shift < 0))))


def rescale(values: Expr, factor: Any, to: Encoding, rounding: str) -> Quantized:
    """Multiply integers by a real factor, which broadcasts to them, and store them in an encoding.

    This is `requantize` for a caller that works out the ratio of the scales in a way of its own.
    """
    need_choice("requantize", "rounding", rounding, ROUNDINGS)
    factor, stored = np.asarray(factor, "float64"), (parameter(to._spread(values)[1], "int32"), to.dtype, to.limits)
    if rounding == "float32":
        return to._of(requantize_float32(values, parameter(factor, "float32"), *stored))
    multiplier, shift = fixed_point.fixed_point_multiplier(factor)
    if rounding == "single16" and np.any(shift > 14):
        raise refuse("requantize", f'the ratio of the scales is {factor.max()}, and the limit for "single16" is 2**14')
    if rounding == "float64" and np.any(factor < 0):
        raise refuse("requantize", 'the rounding "float64" takes no negative factor')
    if rounding == "float64" and (values.checked_type.dtype == "int64" or not _agrees_with_float64(factor, to.dtype)):
        fraction, shift = np.frexp(factor)
        mantissa = np.where(shift < -63, 0, fraction * 2**53)
        return to._of(
            _requantize_float64(values, parameter(mantissa, "int64"), parameter(shift.clip(-63), "int32"), *stored)
        )
    return multiplied(values, multiplier, shift, to, "away" if rounding == "float64" else rounding)


def requantize(data: Quantized, to: Encoding, rounding: str) -> Quantized:
    """Store the same real values in another encoding. The manual defines each rounding."""
    ratio_dtype = "float32" if rounding == "float32" else "float64"
    factor = data.scale.astype(ratio_dtype) / to._spread(data.values)[0].astype(ratio_dtype)
    wide = "int64" if dtypes.BITS[data.dtype] == 64 or data.dtype == "uint32" else "int32"
    return rescale(centered(data, wide) if data.zero_point.any() else data.values, factor, to, rounding)
