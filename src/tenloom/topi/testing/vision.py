"""References for the operators of optical flow, morphology and detection."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tenloom.topi.testing.convolutions import Array, each, margins

__all__ = [
    "correlation_nchw_python", "dilation2d_python", "reorg_python", "roi_align_nchw_python", "roi_align_nhwc_python",
    "roi_pool_nchw_python",
]  # fmt: skip


def correlation_nchw_python(
    data1: Array, data2: Array, kernel_size: int, max_displacement: int, stride1: int, stride2: int, padding: Any,
    is_multiply: bool,
) -> Array:  # fmt: skip
    """Return FlowNet's cost volume."""
    sides = [(0, 0), (0, 0), *margins(padding, (kernel_size,) * 2)]
    first, second = (np.pad(image.astype("float64"), sides) for image in (data1, data2))
    inner, reach, planes = slice(max_displacement, -max_displacement or None), max_displacement // stride2, []
    for y, x in np.ndindex(2 * reach + 1, 2 * reach + 1):
        moved = np.roll(second, ((reach - y) * stride2, (reach - x) * stride2), (2, 3))
        costs = (first * moved if is_multiply else abs(first - moved)).mean(1)[:, inner, inner]
        planes.append(sliding_window_view(costs, (kernel_size,) * 2, (1, 2)).mean((3, 4))[:, ::stride1, ::stride1])
    return np.stack(planes, 1).astype(data1.dtype)


def dilation2d_python(input_np: Array, filter_np: Array, strides: Any, padding: Any, dilations: Any) -> Array:
    """Dilate NCHW by a filter of CHW."""
    (down, across), gaps = each(strides, 2), each(dilations, 2)
    window = tuple((size - 1) * gap + 1 for size, gap in zip(filter_np.shape[1:], gaps, strict=True))
    windows = sliding_window_view(np.pad(input_np, [(0, 0), (0, 0), *margins(padding, window)]), window, (2, 3))
    return np.asarray((windows[:, :, ::down, ::across, :: gaps[0], :: gaps[1]] + filter_np[:, None, None]).max((4, 5)))


def reorg_python(a_np: Array, stride: int) -> Array:
    """Move blocks of space into the channels, as Darknet does."""
    batch, _, height, width = a_np.shape
    blocks = a_np.reshape(batch, -1, height, stride, width, stride).transpose(0, 3, 5, 1, 2, 4)
    return blocks.reshape(batch, -1, height // stride, width // stride)


def _sampling(start: float, end: float, bins: int, ratio: int, size: int) -> Array:
    """Return the weight of each pixel along an axis, as [bin, sample, pixel]."""
    length = max(end - start, 1) / bins
    samples = ratio if ratio > 0 else math.ceil(length)
    places = start + (np.arange(bins * samples).reshape(bins, samples, 1) + 0.5) * length / samples
    return np.asarray(
        (1 - abs(places.clip(0, size - 1) - np.arange(size))).clip(0) * ((places >= -1) & (places <= size))
    )


def roi_align_nchw_python(
    a_np: Array, rois_np: Array, pooled_size: Any, spatial_scale: float, sample_ratio: int, mode: Any = "avg"
) -> Array:
    """Pool samples of regions, each an image's number and a box, by the "avg" or the "max"."""
    bins, pool, results = each(pooled_size, 2), np.mean if mode in ("avg", b"avg", 0) else np.max, []
    for image, *box in rois_np.astype("float64") * [1, *[spatial_scale] * 4]:
        rows, columns = (_sampling(box[1 - n], box[3 - n], bins[n], sample_ratio, a_np.shape[2 + n]) for n in (0, 1))
        results.append(pool(np.einsum("chw,iah,jbw->cijab", a_np[int(image)], rows, columns, optimize=True), (3, 4)))
    return np.array(results, a_np.dtype).reshape(len(rois_np), a_np.shape[1], *bins)


def roi_align_nhwc_python(a_np: Array, rois_np: Array, *options: Any, **named: Any) -> Array:
    """The same, with the channels last."""
    return np.moveaxis(roi_align_nchw_python(np.moveaxis(a_np, 3, 1), rois_np, *options, **named), 1, 3)


def roi_pool_nchw_python(a_np: Array, rois_np: Array, pooled_size: Any, spatial_scale: float) -> Array:
    """Take the maximum of each bin of regions, each an image's number and a box."""
    bins = each(pooled_size, 2)
    result = np.zeros((len(rois_np), a_np.shape[1], *bins), a_np.dtype)
    for number, *place in np.ndindex(len(rois_np), *bins):
        pixels, box = a_np[int(rois_np[number, 0])], np.rint(rois_np[number, 1:] * spatial_scale).astype(int)
        for axis, index in enumerate(place):
            start, length = box[1 - axis], max(box[3 - axis] - box[1 - axis] + 1, 1)
            covered = start + np.arange(index * length // bins[axis], math.ceil((index + 1) * length / bins[axis]))
            pixels = pixels.take(covered[(covered >= 0) & (covered < a_np.shape[2 + axis])], 1 + axis)
        result[number, :, *place] = pixels.max((1, 2)) if pixels.size else 0
    return result
