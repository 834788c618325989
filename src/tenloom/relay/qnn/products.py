"""Convolutions and matrix products. Each gives its exact sums, at the product of its operands' scales.

The data is multiplied as it is stored. What its zero point adds to each sum goes into the bias.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom import topi
from tenloom.base import dtypes
from tenloom.relay import op
from tenloom.relay.expr import Constant, Expr
from tenloom.relay.op.defining import from_topi
from tenloom.relay.qnn.tensors import Array, Quantized, centered, checked
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import refuse

integer_conv = from_topi("qnn.conv", topi.qnn.conv)
integer_matmul = from_topi("qnn.matmul", topi.qnn.matmul)
_conv_transpose = from_topi("qnn.conv_transpose", topi.nn.conv_transpose, "data", "weight")


def symmetric(x: Quantized) -> Expr:
    """Return a tensor's integers less their zero point, in the narrowest dtype that holds them."""
    if not x.zero_point.any():
        return x.values
    if isinstance(x.values, Constant):
        exact = x.values.numpy() - x.zero_point
        if np.array_equal(exact, exact.astype("int8")):
            return centered(x, "int8")
    return centered(x, "int16" if dtypes.BITS[x.dtype] == 8 else "int32")


def _sum_dtype(name: str, *operands: Quantized) -> str:
    bits = [dtypes.BITS[each.dtype] for each in operands]
    if max(bits) > 16:
        raise refuse(name, f"its operands are {' and '.join(x.dtype for x in operands)}, and the limit is 16 bits")
    return "int32" if max(bits) == 8 else "int64"


def _kept_scale(name: str, x: Quantized, summed: Sequence[int]) -> Array:
    """Return a tensor's scale with the tensor's rank. It must not vary along the axes that are summed."""
    rank = len(x.values.checked_type.shape)
    scale = x.scale.reshape(*[1] * (rank - x.scale.ndim), *x.scale.shape) if rank else x.scale
    if any(scale.shape[axis] != 1 for axis in summed):
        raise refuse(name, "a scale varies along an axis that is summed", "Give one for each output channel.")
    return scale


def _by_channel(scale: Array, weight: Expr, summed: Sequence[int]) -> Array:
    """Return a weight's scale as one number, or as one for each filter."""
    if scale.size == 1:
        return scale.reshape(())
    kept = [1 if axis in summed else int(size) for axis, size in enumerate(weight.checked_type.shape)]
    return np.broadcast_to(scale, kept).reshape(-1)


def adjusted_bias(weight: Expr, summed: Sequence[int], zero_point: Any, bias: Any, dtype: str) -> Expr | None:
    """Return the bias less what the data's zero point adds to the sums, for each filter. That may be computed."""
    bias = bias if bias is None or isinstance(bias, Expr) else Constant(np.array(bias))
    if bias is not None and bias.checked_type.dtype not in ("int32", dtype):
        raise refuse("a quantized layer", f"its bias is {bias.checked_type.dtype}, not {dtype}")
    if bias is not None and bias.checked_type.dtype != dtype:
        bias = bias.astype(dtype)
    is_computed = isinstance(zero_point, Expr)
    if not is_computed and zero_point == 0:
        return bias  # type: ignore[no-any-return]
    if isinstance(weight, Constant) and not is_computed:
        excess: Expr = Constant((weight.numpy().sum(tuple(summed), "int64") * -zero_point).astype(dtype).reshape(-1))
    else:
        negated = -zero_point.astype(dtype) if is_computed else Constant(np.array(-zero_point, dtype))
        excess = op.reshape(op.sum(weight.astype(dtype), summed), [-1]) * negated
    return excess if bias is None else bias + excess


def _biased(sums: Expr, offset: Expr | None, scale: Array, axis: int) -> Quantized:
    return Quantized(sums if offset is None else op.nn.bias_add(sums, offset, axis), scale, 0, axis)


def conv(
    data: Quantized,
    weight: Quantized,
    bias: Any = None,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
) -> Quantized:
    """Convolve in any number of dimensions, as `topi.nn.conv` does. The bias is at the scale of the result."""
    (scale, zero), dtype, filters = data._per_tensor("conv"), _sum_dtype("conv", data, weight), symmetric(weight)
    sums = checked(
        integer_conv(data.values, filters, zero, strides, padding, dilation, groups, data_layout, kernel_layout, dtype)
    )
    (channels,) = DataLayout("conv", data_layout).whole("C")
    summed = [axis for axis, letter in enumerate(kernel_layout) if letter.upper() not in "OCM"]
    if [letter for letter in kernel_layout if letter.upper() in "OCM"] not in (["O"], ["C", "M"]):
        raise refuse("conv", f"the kernel layout {kernel_layout} has neither a whole O, nor C before M")
    scales = scale * _by_channel(_kept_scale("conv", weight, summed), filters, summed)
    return _biased(sums, adjusted_bias(filters, summed, zero, bias, dtype), scales, channels)


def conv_transpose(
    data: Quantized,
    weight: Quantized,
    bias: Any = None,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
) -> Quantized:
    """Convolve as `topi.nn.conv_transpose` does. The weight's O, with its scales, is the filters of one group."""
    name = "conv_transpose"
    (scale, _), dtype, filters = data._per_tensor(name), _sum_dtype(name, data, weight), symmetric(weight)
    window = strides, padding, output_padding, dilation
    sums = checked(_conv_transpose(symmetric(data), filters, *window, groups, data_layout, kernel_layout, dtype))
    (channels,) = DataLayout(name, data_layout).whole("C")
    summed = [axis for axis, letter in enumerate(kernel_layout) if letter != "O"]
    scales = scale * _by_channel(_kept_scale(name, weight, summed), filters, summed)
    offset = adjusted_bias(filters, summed, 0, bias, dtype)
    return _biased(sums, offset, np.tile(scales, groups) if scales.ndim else scales, channels)


def dense(data: Quantized, weight: Quantized, bias: Any = None) -> Quantized:
    """Apply a weight of shape (units, in) to the last axis. The bias is at the scale of the result."""
    (scale, zero), dtype, rows = data._per_tensor("dense"), _sum_dtype("dense", data, weight), symmetric(weight)
    sums = checked(op.nn.dense(data.values, rows, out_dtype=dtype))
    scales = scale * _by_channel(_kept_scale("dense", weight, [1]), rows, [1])
    return _biased(sums, adjusted_bias(rows, [1], zero, bias, dtype), scales, -1)


def matmul(a: Quantized, b: Quantized, transpose_a: bool = False, transpose_b: bool = False) -> Quantized:
    """Multiply matrices, or stacks of them. `a` may have a scale for each row, and `b` one for each column."""
    ranks = [len(each.values.checked_type.shape) for each in (a, b)]
    if min(ranks) < 2:
        raise refuse("matmul", "an operand has fewer than two axes", "Reshape it to a matrix.")
    dtype, right, inner = _sum_dtype("matmul", a, b), symmetric(b), ranks[1] - (1 if transpose_b else 2)
    folds = isinstance(right, Constant) and ranks[1] == 2 and not a.zero_point.ndim
    sums: Expr = op.nn.matmul(a.values if folds else symmetric(a), right, None, dtype, transpose_a, transpose_b)
    rows, columns = _kept_scale("matmul", a, [-2 if transpose_a else -1]), _kept_scale("matmul", b, [inner])
    scales = (rows.swapaxes(-1, -2) if transpose_a else rows) * (columns.swapaxes(-1, -2) if transpose_b else columns)
    return _biased(sums, adjusted_bias(right, [inner], int(a.zero_point), None, dtype) if folds else None, scales, -1)
