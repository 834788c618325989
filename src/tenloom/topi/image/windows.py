"""Operators that slide a window over an image, but are not convolutions or pools."""

from typing import Any

from tenloom import te
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.padding import pad, window_padding
from tenloom.topi.sizes import (
    as_size,
    ceildiv,
    constant,
    is_below,
    need_rank,
    need_same,
    need_shape,
    per_axis,
    refuse,
    shapes,
    updated,
)
from tenloom.topi.stages import Position, define, mapped, need_float, result_dtype, spans

__all__ = ["correlation_nchw", "dilation2d"]


def _padded(name: str, data: Tensor, axes: list[int], padding: Any, window: list[Any]) -> Tensor:
    before, after = (updated([0] * data.ndim, axes, side) for side in window_padding(name, padding, window))
    return pad(data, before, after)


def correlation_nchw(
    data1: Tensor, data2: Tensor, kernel_size: int, max_displacement: int, stride1: int, stride2: int, padding: Any,
    is_multiply: bool,
) -> Tensor:  # fmt: skip
    """FlowNet's cost volume: compare each window of one image with windows of another, `stride2` apart.

    The result has a channel for each displacement, with the mean product, or else the mean absolute difference.
    """
    name = "correlation"
    need_rank(name, data1, 4)
    need_float(name, data1)
    need_shape(name, data2, data1.shape)
    if constant(name, "kernel_size", kernel_size, 1) % 2 == 0:
        raise refuse(name, f"kernel_size must be odd, but is {kernel_size}")
    reach = constant(name, "max_displacement", max_displacement, 0) // constant(name, "stride2", stride2, 1)
    first, second = (_padded(name, each, [2, 3], padding, [kernel_size] * 2) for each in (data1, data2))
    step, side = constant(name, "stride1", stride1, 1), 2 * reach + 1
    sizes = [as_size(ceildiv(size - 2 * max_displacement - kernel_size + 1, step)) for size in first.shape[2:]]
    if any(is_below(size, 1) for size in sizes):
        raise refuse(name, f"{shapes(data1)} is too small for displacements of {max_displacement}")
    channel, *taps = ks = spans([data1.shape[1], kernel_size, kernel_size])

    def total(at: Position) -> Any:
        here = [index * step + max_displacement + tap for index, tap in zip(at[2:], taps, strict=True)]
        there = [
            index + (shift - reach) * stride2 for index, shift in zip(here, [at[1] // side, at[1] % side], strict=True)
        ]
        a, b = first(at[0], channel, *here), second(at[0], channel, *there)
        return te.sum(a * b if is_multiply else te.abs(a - b), axis=ks)

    totals = define([data1.shape[0], side * side, *sizes], total, "T_correlation_sum", "correlation_nchw")
    return mapped(totals, lambda value: value / (data1.shape[1] * kernel_size**2).astype(value.dtype), "T_correlation")


def dilation2d(
    data: Tensor, weight: Tensor, strides: Any = (1, 1), padding: Any = (0, 0), dilations: Any = (1, 1),
    data_layout: str = "NCHW", kernel_layout: str = "IHW", out_dtype: Any = "",
) -> Tensor:  # fmt: skip
    """Morphological dilation: the maximum of pixel plus weight in each window of a channel. Padding is 0."""
    name, dtype = "dilation2d", result_dtype(out_dtype, data.dtype)
    channel, *axes = DataLayout(name, data_layout, data).whole("CHW")
    own = DataLayout(name, kernel_layout, weight).whole("IHW")
    need_same(name, "the channels", data.shape[channel], weight.shape[own[0]], data, weight)
    steps, gaps = per_axis(name, "strides", strides, 2), per_axis(name, "dilations", dilations, 2)
    taps = spans([weight.shape[axis] for axis in own[1:]])
    window = [as_size((weight.shape[axis] - 1) * gap + 1) for axis, gap in zip(own[1:], gaps, strict=True)]
    padded = _padded(name, data, axes, padding, window)
    sizes = [as_size((padded.shape[axes[n]] - window[n]) // steps[n] + 1) for n in range(2)]
    if any(is_below(size, 1) for size in sizes):
        raise refuse(name, f"the window of {shapes(weight)} is larger than {shapes(data)}")

    def element(at: Position) -> Any:
        pixel = padded(*updated(at, axes, [at[axes[n]] * steps[n] + taps[n] * gaps[n] for n in range(2)]))
        return te.max(pixel.astype(dtype) + weight(*updated(own, own, [at[channel], *taps])).astype(dtype), axis=taps)

    return define(updated(data.shape, axes, sizes), element, "T_dilation2d", "dilation2d")
