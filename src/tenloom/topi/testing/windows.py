"""References for pooling."""

import math
from typing import Any

import numpy as np

from tenloom.topi.testing.convolutions import Array, each

__all__ = ["adaptive_pool", "poolnd_python"]


def _pooled_axes(layout: str | None, rank: int) -> list[int]:
    if layout is None:
        return list(range(2, rank))
    letters = [letter for letter in layout if letter.isalpha()]
    return [letters.index(letter) for letter in "DHW" if letter in letters]


def _pool_axis(data: Array, axis: int, windows: list[tuple[list[int], int]], pool_type: str) -> Array:
    """Pool one axis. Each window is the indices that it reads, and what an average divides by."""
    if pool_type == "max":
        lowest = -np.inf if data.dtype.kind == "f" else np.iinfo(data.dtype).min
        return np.stack([data.take(read, axis).max(axis, initial=lowest) for read, _ in windows], axis)
    return np.stack([data.take(read, axis).sum(axis, "float64") for read, _ in windows], axis)


def _pool(data: Array, windows: dict[int, list[tuple[list[int], int]]], pool_type: str) -> Array:
    counts = np.ones([1] * data.ndim)
    for axis, along in windows.items():
        data = _pool_axis(data, axis, along, pool_type)
        counts = counts * np.expand_dims([count for _, count in along], [n for n in range(data.ndim) if n != axis])
    return data if pool_type == "max" else data / np.maximum(counts, 1)


def poolnd_python(
    np_data: Array,
    kernel: Any,
    strides: Any,
    dilation: Any,
    padding_before: Any,
    padding_after: Any,
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: Any = "float32",
    layout: str | None = None,
) -> Array:
    """Pool the axes after the first two, or those that a layout calls D, H and W."""
    axes, windows = _pooled_axes(layout, np_data.ndim), {}
    settings = [each(value, len(axes)) for value in (kernel, strides, dilation, padding_before, padding_after)]
    for axis, taps, step, gap, before, after in zip(axes, *settings, strict=True):
        size, reach = np_data.shape[axis], (taps - 1) * gap + 1
        starts = list(range(-before, size + after - reach + 1, step))
        extra = -before + len(starts) * step
        if ceil_mode and extra - step + reach < size + after and extra < size:
            starts.append(extra)
        covered = [range(start, min(start + reach, size + after), gap) for start in starts]
        reads = [[index for index in window if 0 <= index < size] for window in covered]
        windows[axis] = [
            (read, len(window if count_include_pad else read)) for read, window in zip(reads, covered, strict=True)
        ]
    return _pool(np_data, windows, pool_type).astype(dtype)


def adaptive_pool(np_data: Array, out_size: Any, pool_type: str, layout: str) -> Array:
    """Pool the axes that a layout calls D, H and W down to a size."""
    axes, windows = _pooled_axes(layout, np_data.ndim), {}
    for axis, count in zip(axes, each(out_size, len(axes)), strict=True):
        size = np_data.shape[axis]
        reads = [list(range(n * size // count, math.ceil((n + 1) * size / count))) for n in range(count)]
        windows[axis] = [(read, len(read)) for read in reads]
    return _pool(np_data, windows, pool_type).astype(np_data.dtype)
