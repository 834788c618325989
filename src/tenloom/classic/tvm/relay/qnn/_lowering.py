"""What each quantized operator computes, if its scales and zero points are constants."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.relay import Expr, qnn
from tenloom.relay.qnn import Encoding, Quantized
from tenloom.relay.qnn.tensors import centered, checked
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import need_choice

__all__ = [
    "abs", "add", "avg_pool2d", "batch_matmul", "concatenate", "conv2d", "conv2d_transpose", "dense", "dequantize",
    "erf", "exp", "hardswish", "leaky_relu", "log", "mul", "quantize", "requantize", "rsqrt",
    "sigmoid", "softmax", "sqrt", "subtract", "tanh",
]  # fmt: skip

_ROUNDINGS = {"UPWARD": "single", "TONEAREST": "away"}
_rounding: ContextVar[str] = ContextVar("rounding", default="UPWARD")
_compute_dtype: ContextVar[str] = ContextVar("compute_dtype", default="int64")


@contextlib.contextmanager
def requantize_config(rounding: str = "None", compute_dtype: str = "None") -> Iterator[None]:
    """Set the rounding and the arithmetic of the operators that are made inside, where they have none of their own."""
    need_choice("requantize", "compute_dtype", compute_dtype, ("None", "int64", "float32", "float64"))
    need_choice("requantize", "rounding", rounding, ("None", *_ROUNDINGS))
    with contextlib.ExitStack() as stack:
        for setting, value in ((_rounding, rounding), (_compute_dtype, compute_dtype)):
            if value != "None":
                stack.callback(setting.reset, setting.set(value))
        yield


def settings() -> tuple[str, str]:
    """Return the rounding and the arithmetic that are in force."""
    return _rounding.get(), _compute_dtype.get()


def rounded(real: Expr) -> Expr:
    """Return the nearest whole numbers as float64, with ties as the rounding in force says."""
    zero, half, one = (relay.const(value, real.checked_type.dtype) for value in (0, 0.5, 1))
    below = relay.floor(real)  # Adding a half before rounding down would itself round.
    is_half, is_more = relay.equal(real - below, half), real - below > half
    ties_up = is_half if _rounding.get() == "UPWARD" else relay.logical_and(is_half, real > zero)
    return relay.where(relay.logical_or(is_more, ties_up), below + one, below).astype("float64")


def _stored_by_floats(x: Quantized, to: Encoding, dtype: str) -> Expr:
    scale, zero_point = to._spread(x.values)
    whole = rounded(centered(x, "int64").astype(dtype) * relay.const(x.scale / scale, dtype))
    return relay.clip(whole + relay.const(zero_point, "float64"), *dtypes.integer_range(to.dtype)).astype(to.dtype)


def _stored(x: Quantized, scale: Any, zero_point: Any, dtype: str) -> Expr:
    to = Encoding(scale, zero_point, dtype)
    if _compute_dtype.get() != "int64":
        return _stored_by_floats(x, to, _compute_dtype.get())
    return qnn.requantize(x, to, _ROUNDINGS[_rounding.get()]).values


def requantize(
    data: Expr, input_scale: Any, input_zero_point: Any, output_scale: Any, output_zero_point: Any, axis: int = -1,
    rounding: str = "None", compute_dtype: str = "None", out_dtype: str = "int8",
) -> Expr:  # fmt: skip
    """Store the same real values at another scale. Ties go "UPWARD", or "TONEAREST" away from zero."""
    with requantize_config(rounding, compute_dtype):
        return _stored(Quantized(data, input_scale, input_zero_point, axis), output_scale, output_zero_point, out_dtype)


def quantize(data: Expr, output_scale: Any, output_zero_point: Any, axis: int = -1, out_dtype: str = "int8") -> Expr:
    """Turn floats into the nearest integers, with ties away from zero."""
    return qnn.quantize(data, Encoding(output_scale, output_zero_point, out_dtype, axis=axis), "away").values


def dequantize(data: Expr, input_scale: Any, input_zero_point: Any, axis: int = -1, out_dtype: str = "float32") -> Expr:
    """Return the real values."""
    return _as(qnn.dequantize(Quantized(data, input_scale, input_zero_point, axis)), out_dtype)


def _as(x: Expr, dtype: str) -> Expr:
    return x if x.checked_type.dtype == dtype else x.astype(dtype)


def conv2d(
    data: Expr, kernel: Expr, input_zero_point: Any, kernel_zero_point: Any, input_scale: Any, kernel_scale: Any,
    kernel_size: Any, channels: Any, strides: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1),
    groups: int = 1, data_layout: str = "NCHW", kernel_layout: str = "OIHW", out_layout: str = "",
    out_dtype: str = "int32",
) -> Expr:  # fmt: skip
    """Return the sums of a convolution, which are at the product of the two scales."""
    window = strides, padding, dilation, groups
    # The plain operator checks `channels` and `kernel_size`, or shapes the kernel by them.
    checked(relay.nn.conv2d(data, kernel, *window, channels, kernel_size, data_layout, kernel_layout, "", "int32"))
    filters, layout = Quantized(kernel, 1, kernel_zero_point, kernel_layout.find("O")), kernel_layout
    inputs = DataLayout("conv2d", data_layout).sizes(data.checked_type.shape)["C"]
    taps = DataLayout("conv2d", layout).sizes(kernel.checked_type.shape)
    if groups > 1 and inputs == taps["O"] == groups and taps["I"] != 1:
        layout = layout.translate(str.maketrans("OI", "CM"))  # A depthwise kernel with several filters a channel.
    sums = qnn.conv(Quantized(data, 1, input_zero_point), filters, None, *window, data_layout, layout).values
    moved = out_layout not in ("", data_layout)
    return _as(relay.layout_transform(sums, data_layout, out_layout) if moved else sums, out_dtype)


def conv2d_transpose(
    data: Expr, weight: Expr, input_zero_point: Any, kernel_zero_point: Any, input_scale: Any, kernel_scale: Any,
    strides: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1), groups: int = 1, channels: Any = None,
    kernel_size: Any = None, data_layout: str = "NCHW", kernel_layout: str = "IOHW", out_layout: str = "",
    output_padding: Any = (0, 0), out_dtype: str = "int32",
) -> Expr:  # fmt: skip
    """Return the sums of a transposed convolution, which are at the product of the two scales."""
    x = centered(Quantized(data, 1, input_zero_point, data_layout.find("C")), "int32")
    filters = centered(Quantized(weight, 1, kernel_zero_point, kernel_layout.find("O")), "int32")
    rest = channels, kernel_size, data_layout, kernel_layout, out_layout, output_padding
    return _as(relay.nn.conv2d_transpose(x, filters, strides, padding, dilation, groups, *rest), out_dtype)


def dense(
    data: Expr, weight: Expr, input_zero_point: Any, kernel_zero_point: Any, input_scale: Any, kernel_scale: Any,
    units: Any, out_dtype: str = "int32",
) -> Expr:  # fmt: skip
    """Return the sums of a fully connected layer, which are at the product of the two scales."""
    checked(relay.nn.dense(data, weight, units, "int32"))
    sums = qnn.dense(Quantized(data, 1, input_zero_point), Quantized(weight, 1, kernel_zero_point, 0))
    return _as(sums.values, out_dtype)


def batch_matmul(
    x: Expr, y: Expr, x_zero_point: Any, y_zero_point: Any, x_scale: Any, y_scale: Any, out_dtype: str = "int32"
) -> Expr:
    """Multiply (batch, M, K) by (batch, N, K). The sums are at the product of the two scales."""
    sums = qnn.matmul(Quantized(x, 1, x_zero_point), Quantized(y, 1, y_zero_point), transpose_b=True)
    return _as(sums.values, out_dtype)


def _binary(combine: Callable[[Quantized, Quantized, Any], Quantized]) -> Callable[..., Expr]:
    def operator(
        lhs: Expr, rhs: Expr, lhs_scale: Any, lhs_zero_point: Any, rhs_scale: Any, rhs_zero_point: Any,
        output_scale: Any, output_zero_point: Any, lhs_axis: int = -1, rhs_axis: int = -1,
    ) -> Expr:  # fmt: skip
        """Combine two tensors, with broadcasting. The terms of a sum are each rounded to the result's scale first."""
        a, b = Quantized(lhs, lhs_scale, lhs_zero_point, lhs_axis), Quantized(rhs, rhs_scale, rhs_zero_point, rhs_axis)
        return _stored(combine(a, b, output_scale), output_scale, output_zero_point, a.dtype)

    return operator


add = _binary(lambda a, b, scale: Quantized(_stored(a, scale, 0, "int32") + _stored(b, scale, 0, "int32"), scale))
subtract = _binary(lambda a, b, scale: Quantized(_stored(a, scale, 0, "int32") - _stored(b, scale, 0, "int32"), scale))
mul = _binary(lambda a, b, _: Quantized(centered(a, "int32") * centered(b, "int32"), a.scale * b.scale))


def concatenate(
    data: Any, input_scales: Any, input_zero_points: Any, output_scale: Any, output_zero_point: Any, axis: int
) -> Expr:
    """Join tensors at the result's scale."""
    parts = [Quantized(*each) for each in zip(data, input_scales, input_zero_points, strict=True)]
    if _compute_dtype.get() != "int64":
        return relay.concatenate([_stored(x, output_scale, output_zero_point, parts[0].dtype) for x in parts], axis)
    to = Encoding(output_scale, output_zero_point, parts[0].dtype)
    return qnn.concatenate(parts, axis, to, _ROUNDINGS[_rounding.get()]).values


def _tabulated(function: Callable[[Any], Any]) -> Callable[..., Expr]:
    def operator(x: Expr, scale: Any, zero_point: Any, output_scale: Any, output_zero_point: Any) -> Expr:
        """Apply the function to the real values, through a table."""
        data = Quantized(x, scale, zero_point)
        return qnn.tabulated(data, function, Encoding(output_scale, output_zero_point, data.dtype), "away").values

    return operator


abs, exp, log, sqrt, tanh = map(_tabulated, (np.abs, np.exp, np.log, np.sqrt, np.tanh))
erf = _tabulated(np.vectorize(math.erf))
hardswish = _tabulated(lambda x: x * np.clip(x + 3, 0, 6) / 6)
rsqrt = _tabulated(lambda x: 1 / np.sqrt(x))
sigmoid = _tabulated(lambda x: 1 / (1 + np.exp(-x)))


def leaky_relu(
    x: Expr, alpha: float, input_scale: Any, input_zero_point: Any, output_scale: Any, output_zero_point: Any
) -> Expr:
    """Multiply the negative real values by `alpha`."""
    operator = _tabulated(lambda real: np.where(real < 0, real * alpha, real))
    return operator(x, input_scale, input_zero_point, output_scale, output_zero_point)


def softmax(x: Expr, scale: Any, zero_point: Any, output_scale: Any, output_zero_point: Any, axis: int = -1) -> Expr:
    """Return probabilities at a scale."""
    data = Quantized(x, scale, zero_point)
    return _stored(qnn.softmax(data, axis, out_dtype="int16"), output_scale, output_zero_point, data.dtype)


def avg_pool2d(
    data: Expr, input_scale: Any, input_zero_point: Any, output_scale: Any, output_zero_point: Any, pool_size: Any,
    strides: Any, padding: Any, dilation: Any, ceil_mode: bool = False, count_include_pad: bool = True,
    layout: str = "NHWC", out_layout: str = "",
) -> Expr:  # fmt: skip
    """Average the real values of each window."""
    real = dequantize(data, input_scale, input_zero_point)
    pooled = relay.nn.avg_pool2d(
        real, pool_size, strides, dilation, padding, layout, out_layout, ceil_mode, count_include_pad
    )
    return quantize(pooled, output_scale, output_zero_point, -1, data.checked_type.dtype)
