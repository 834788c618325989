"""References for the gradients of layers."""

import itertools
from typing import Any

import numpy as np

from tenloom.topi.testing.convolutions import Array, each

__all__ = ["conv2d_backward_weight_python", "pool_grad_nchw"]


def _margins(padding: Any) -> list[int]:
    """Return the padding at the top, left, bottom and right."""
    return [int(size) for size in np.resize(padding, 4)]


def pool_grad_nchw(
    a_np: Array,
    out_grad_np: Array,
    pool_size: Any,
    strides: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool = True,
) -> Array:
    """Give each window's gradient to its first maximum, or in equal parts to all that its average counts."""
    if pool_type not in ("max", "avg"):
        raise ValueError(f'pool_type is {pool_type!r}, not "max" or "avg"')
    margins, windows = _margins(padding), []
    settings = a_np.shape[2:], each(pool_size, 2), each(strides, 2), margins[:2], margins[2:]
    for size, taps, step, before, after in zip(*settings, strict=True):
        starts = list(range(-before, size + after - taps + 1, step))
        if ceil_mode and starts[-1] + taps < size + after and starts[-1] + step < size:
            starts.append(starts[-1] + step)
        windows.append([(slice(max(at, 0), max(at + taps, 0)), min(taps, size + after - at)) for at in starts])
    if out_grad_np.shape != (shape := (*a_np.shape[:2], *map(len, windows))):
        raise ValueError(f"the gradient has the shape {out_grad_np.shape}, but the pooled result has {shape}")
    result = np.zeros(a_np.shape)
    for (y, (rows, height)), (x, (columns, width)) in itertools.product(*map(enumerate, windows)):
        window, share = a_np[:, :, rows, columns], out_grad_np[:, :, y, x, None, None]
        if not (count := window.shape[2] * window.shape[3]):
            continue
        if pool_type == "max":
            first = window.reshape(*shape[:2], count).argmax(2)
            result[:, :, rows, columns] += share * (first[..., None] == np.arange(count)).reshape(window.shape)
        else:
            result[:, :, rows, columns] += share / (height * width if count_include_pad else count)
    return result.astype(a_np.dtype)


def conv2d_backward_weight_python(
    dy_np: Array,
    x_np: Array,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    layout: str = "NCHW",
    groups: int = 1,
    channels: int | None = None,
) -> Array:
    """Return the gradient of a convolution's kernel: in OIHW for NCHW, and in OHWI for NHWC."""
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f'the layout is {layout!r}, not "NCHW" or "NHWC"')
    dy, x = (array.transpose([layout.index(axis) for axis in "NCHW"]).astype("float64") for array in (dy_np, x_np))
    if channels not in (None, dy.shape[1]):
        raise ValueError(f"channels is {channels}, but the gradient has {dy.shape[1]}")
    (top, left, bottom, right), (down, across) = _margins(padding), each(stride, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, each(kernel_size, 2), (2, 3))[:, :, ::down, ::across]
    grouped = [array.reshape(len(array), groups, -1, *array.shape[2:]) for array in (dy, windows)]
    result = np.concatenate(np.einsum("ngoyx,ngiyxhw->goihw", *grouped, optimize=True))
    return (result if layout == "NCHW" else result.transpose(0, 2, 3, 1)).astype(dy_np.dtype)
