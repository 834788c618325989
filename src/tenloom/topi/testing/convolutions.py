"""References for convolutions and matrix products. They work in float64 and return it, unless they say otherwise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "batch_matmul", "conv1d_ncw_python", "conv1d_transpose_ncw_python", "conv2d_hwcn_python", "conv2d_nchw_python",
    "conv2d_nhwc_python", "conv2d_transpose_nchw_python", "conv2d_transpose_nhwc_python", "conv3d_ncdhw_python",
    "conv3d_ndhwc_python", "conv3d_transpose_ncdhw_python", "dense", "depthwise_conv2d_python_nchw",
    "depthwise_conv2d_python_nchwc", "depthwise_conv2d_python_nhwc", "dilate_python", "group_conv1d_ncw_python",
    "group_conv1d_transpose_ncw_python",
]  # fmt: skip

Array = NDArray[Any]


def each(value: Any, count: int) -> list[int]:
    """Return one int for each of `count` places, repeating what is given."""
    values = [int(item) for item in value] if hasattr(value, "__len__") else [int(value)]
    return values * (count // len(values))


def margins(padding: Any, window: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the padding before and after each axis of a window."""
    if isinstance(padding, str):
        return [{"SAME": (size // 2, (size - 1) // 2), "VALID": (0, 0)}[padding] for size in window]
    amounts = each(padding, 2 * len(window))
    return list(zip(amounts[: len(window)], amounts[len(window) :], strict=True))


def _every(tap: tuple[int, ...], counts: Any, steps: list[int]) -> tuple[Any, ...]:
    return (..., *(slice(first, first + n * step, step) for first, n, step in zip(tap, counts, steps, strict=True)))


def _correlate(
    data: Array, weights: Array, stride: Any, padding: Any, groups: int = 1, dtype: Any = "float64"
) -> Array:
    """Convolve with channels first, a tap at a time."""
    window, steps = weights.shape[2:], each(stride, data.ndim - 2)
    padded = np.pad(data.astype(dtype), [(0, 0), (0, 0), *margins(padding, window)])
    sizes = [(size - width) // step + 1 for size, width, step in zip(padded.shape[2:], window, steps, strict=True)]
    filters = weights.astype(dtype).reshape(groups, len(weights) // groups, *weights.shape[1:])
    total = np.zeros((len(data), *filters.shape[:2], int(np.prod(sizes))), dtype)
    for tap in np.ndindex(*window):
        seen = padded[_every(tap, sizes, steps)].reshape(len(data), groups, weights.shape[1], total.shape[-1])
        total += np.ascontiguousarray(filters[(..., *tap)]) @ seen
    return total.reshape(len(data), len(weights), *sizes)


def _channels_last(data: Array, weights: Array, stride: Any, padding: Any, groups: int) -> Array:
    filters = np.moveaxis(weights, (-1, -2), (0, 1))
    return np.ascontiguousarray(
        np.moveaxis(_correlate(np.moveaxis(data, -1, 1), filters, stride, padding, groups), 1, -1)
    )


def dilate_python(input_np: Array, strides: Any, dilation_value: Any = 0.0, out_dtype: Any = None) -> Array:
    """Spread the elements a stride apart."""
    steps = each(strides, input_np.ndim)
    shape = [(size - 1) * step + 1 for size, step in zip(input_np.shape, steps, strict=True)]
    result = np.full(shape, dilation_value).astype(out_dtype or input_np.dtype)
    result[tuple(slice(None, None, step) for step in steps)] = input_np
    return result


def conv2d_nchw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1) -> Array:
    """Convolve NCHW with OIHW. The result has the data's dtype, and wraps if that is an integer."""
    exact = "int64" if a_np.dtype.kind in "iu" and w_np.dtype.kind in "iu" else "float64"
    return _correlate(a_np, w_np, stride, padding, groups, exact).astype(a_np.dtype)


def conv2d_nhwc_python(a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1) -> Array:
    """Convolve NHWC with HWIO."""
    return _channels_last(a_np, w_np, stride, padding, groups)


def conv2d_hwcn_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    """Convolve HWCN with HWIO."""
    return np.moveaxis(_channels_last(np.moveaxis(a_np, -1, 0), w_np, stride, padding, 1), 0, -1).copy()


def conv3d_ncdhw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1) -> Array:
    """Convolve NCDHW with OIDHW."""
    return _correlate(a_np, w_np, stride, padding, groups)


def conv3d_ndhwc_python(a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1) -> Array:
    """Convolve NDHWC with DHWIO."""
    return _channels_last(a_np, w_np, stride, padding, groups)


def group_conv1d_ncw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any, groups: int) -> Array:
    """Convolve NCW with OIW in groups."""
    return _correlate(a_np, dilate_python(w_np, [1, 1, *each(dilation, 1)]), stride, padding, groups)


def conv1d_ncw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any) -> Array:
    """Convolve NCW with OIW."""
    return group_conv1d_ncw_python(a_np, w_np, stride, padding, dilation, 1)


def depthwise_conv2d_python_nchw(input_np: Array, filter_np: Array, stride: Any, padding: Any) -> Array:
    """Convolve each channel with its own filters, given as (channel, filter, height, width)."""
    return _correlate(input_np, filter_np.reshape(-1, 1, *filter_np.shape[2:]), stride, padding, len(filter_np))


def depthwise_conv2d_python_nhwc(input_np: Array, filter_np: Array, stride: Any, padding: Any) -> Array:
    """Convolve each channel with its own filters, given as (height, width, channel, filter)."""
    return _channels_last(input_np, filter_np.reshape(*filter_np.shape[:2], 1, -1), stride, padding, input_np.shape[-1])


def depthwise_conv2d_python_nchwc(input_np: Array, filter_np: Array, stride: Any, padding: Any) -> Array:
    """Convolve each channel of NCHW[x]c data with its own filters, given as OIHW1i[x]o."""
    batch, _, height, width, _ = input_np.shape
    data = np.moveaxis(input_np, -1, 2).reshape(batch, -1, height, width)
    filters = np.moveaxis(filter_np, -1, 1).reshape(-1, 1, *filter_np.shape[2:4])
    result = _correlate(data, filters, stride, padding, data.shape[1])
    return np.moveaxis(result.reshape(batch, -1, filter_np.shape[-1], *result.shape[2:]), 2, -1).copy()


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, output_padding: Any = 0, groups: int = 1
) -> Array:
    """Scatter an IOHW kernel from each element of NCHW data, and trim the padding. Any number of axes will do."""
    window, steps, extra = w_np.shape[2:], each(stride, a_np.ndim - 2), each(output_padding, a_np.ndim - 2)
    sizes = [(n - 1) * s + k + e for n, s, k, e in zip(a_np.shape[2:], steps, window, extra, strict=True)]
    data = a_np.astype("float64").reshape(len(a_np), groups, -1, *a_np.shape[2:])
    filters = w_np.astype("float64").reshape(groups, -1, *w_np.shape[1:])
    total = np.zeros((len(a_np), groups, w_np.shape[1], *sizes))
    for tap in np.ndindex(*window):
        total[_every(tap, a_np.shape[2:], steps)] += np.einsum("ngi...,gio->ngo...", data, filters[(..., *tap)])
    kept = [slice(first, size - last) for size, (first, last) in zip(sizes, margins(padding, window), strict=True)]
    return total.reshape(len(a_np), -1, *sizes)[:, :, *kept].copy()


conv1d_transpose_ncw_python = group_conv1d_transpose_ncw_python = conv2d_transpose_nchw_python
conv3d_transpose_ncdhw_python = conv2d_transpose_nchw_python


def conv2d_transpose_nhwc_python(
    a_nhwc: Array,
    weight: Array,
    weight_format: str,
    stride: Any,
    padding: Any,
    output_padding: Any = 0,
    groups: int = 1,
) -> Array:
    """Like `conv2d_transpose_nchw_python`, for NHWC data and a kernel in any order of O, I, H and W."""
    filters = np.einsum(f"{weight_format}->IOHW", weight)
    result = conv2d_transpose_nchw_python(np.moveaxis(a_nhwc, -1, 1), filters, stride, padding, output_padding, groups)
    return np.moveaxis(result, 1, -1).copy()


def batch_matmul(x: Array, y: Array, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True) -> Array:
    """Multiply (batch, M, K) by (batch, N, K). The result has `out_dtype`, or else that of `x`."""
    dtype = np.dtype(out_dtype or x.dtype)
    exact = "int64" if dtype.kind in "iu" else "float64"
    product: Array = (x.mT if trans_x else x).astype(exact) @ (y.mT if trans_y else y).astype(exact)
    return product.astype(dtype)


def dense(
    x: Array, y: Array, bias: Array | None, use_bias: bool = False, use_relu: bool = False, out_dtype: Any = None
) -> Array:
    """Multiply (M, K) by (N, K), then perhaps add a bias and apply relu."""
    result = batch_matmul(x, y, out_dtype)
    if use_bias:
        result += np.asarray(bias, result.dtype)
    return np.maximum(result, 0) if use_relu else result
