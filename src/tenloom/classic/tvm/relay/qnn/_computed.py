"""The quantized operators for scales and zero points that are computed while the model runs."""

from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.classic.tvm.relay.qnn import _lowering
from tenloom.relay import Expr
from tenloom.relay.op.defining import from_topi
from tenloom.topi import simulated

__all__ = ["batch_matmul", "conv2d", "dense", "dequantize", "quantize", "requantize"]

_simulated_quantize = from_topi("simulated_quantize", simulated.simulated_quantize)
_simulated_dequantize = from_topi("simulated_dequantize", simulated.simulated_dequantize)


def _along(number: Any, data: Expr, axis: int, dtype: str) -> Expr:
    """Return a number, or a vector of them along an axis, shaped to broadcast to some data."""
    value = (number if isinstance(number, Expr) else relay.const(number, dtype)).astype(dtype)
    after = (-1 - axis) % max(len(data.checked_type.shape), 1)
    return relay.expand_dims(value, 1, after) if value.checked_type.shape and after else value


def _centered(data: Expr, zero_point: Any, axis: int, dtype: str = "int32") -> Expr:
    return data.astype(dtype) - _along(zero_point, data, axis, dtype)


def _stored(real: Expr, zero_point: Any, axis: int, dtype: str) -> Expr:
    whole = _lowering.rounded(real) + _along(zero_point, real, axis, "float64")
    return relay.clip(whole, *dtypes.integer_range(dtype)).astype(dtype)


def quantize(data: Expr, output_scale: Any, output_zero_point: Any, axis: int, out_dtype: str) -> Expr:
    """Turn floats into the nearest integers, with ties away from zero."""
    with _lowering.requantize_config("TONEAREST"):
        return _stored(
            data / _along(output_scale, data, axis, data.checked_type.dtype), output_zero_point, axis, out_dtype
        )


def dequantize(data: Expr, input_scale: Any, input_zero_point: Any, axis: int, out_dtype: str) -> Expr:
    """Return the real values."""
    real = _centered(data, input_zero_point, axis, "int64").astype("float32") * _along(
        input_scale, data, axis, "float32"
    )
    return real.astype(out_dtype)


def requantize(
    data: Expr, input_scale: Any, input_zero_point: Any, output_scale: Any, output_zero_point: Any, axis: int,
    rounding: str, compute_dtype: str, out_dtype: str,
) -> Expr:  # fmt: skip
    """Store the same real values at another scale, in float64 unless float32 is asked for."""
    dtype = "float32" if compute_dtype == "float32" else "float64"
    ratio = _along(input_scale, data, axis, dtype) / _along(output_scale, data, axis, dtype)
    with _lowering.requantize_config(rounding):
        real = _centered(data, input_zero_point, axis, "int64").astype(dtype) * ratio
        return _stored(real, output_zero_point, axis, out_dtype)


def conv2d(
    data: Expr, kernel: Expr, input_zero_point: Any, kernel_zero_point: Any, input_scale: Any, kernel_scale: Any,
    **attrs: Any,
) -> Expr:  # fmt: skip
    """Return the sums of a convolution, in which the scales play no part."""
    x = _centered(data, input_zero_point, attrs["data_layout"].find("C"))
    return relay.nn.conv2d(x, _centered(kernel, kernel_zero_point, attrs["kernel_layout"].find("O")), **attrs)


def dense(
    data: Expr, weight: Expr, input_zero_point: Any, kernel_zero_point: Any, input_scale: Any, kernel_scale: Any,
    units: Any, out_dtype: str,
) -> Expr:  # fmt: skip
    """Return the sums of a fully connected layer."""
    x, filters = _centered(data, input_zero_point, -1), _centered(weight, kernel_zero_point, 0)
    return relay.nn.dense(x, filters, units, out_dtype)


def batch_matmul(
    x: Expr, y: Expr, x_zero_point: Any, y_zero_point: Any, x_scale: Any, y_scale: Any, out_dtype: str
) -> Expr:
    """Return the sums of a batched product."""
    return relay.nn.batch_matmul(_centered(x, x_zero_point, -1), _centered(y, y_zero_point, -1), out_dtype)


def _code(dtype: Any) -> Any:
    return relay.const(simulated.SQNN_DTYPE_TO_CODE[dtype], "int32") if isinstance(dtype, str) else dtype


def simulated_quantize(
    data: Expr, output_scale: Any, output_zero_point: Any, axis: int = -1, out_dtype: Any = "int8"
) -> Expr:
    """Quantize, but keep the values in floats. The dtype is a name, or a value that holds its code."""
    return _simulated_quantize(data, _code(out_dtype), output_scale, output_zero_point, axis)


def simulated_dequantize(
    data: Expr, input_scale: Any, input_zero_point: Any, axis: int = -1, in_dtype: Any = "int8"
) -> Expr:
    """Return the real values of what `simulated_quantize` gave."""
    return _simulated_dequantize(data, _code(in_dtype), input_scale, input_zero_point, axis)
