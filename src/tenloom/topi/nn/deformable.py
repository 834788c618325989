"""Convolution whose taps are moved by offsets held in a tensor."""

import functools
from typing import Any

from tenloom import te
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.image.resizing import interpolation_dtype
from tenloom.topi.image.sampling import interpolated, taps
from tenloom.topi.nn.convolution import conv
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.sizes import constant, divisor, need_rank, need_shape, per_axis, ravel, share, unravel, volume
from tenloom.topi.stages import Position, converted, define, need_float, result_dtype, spans
from tenloom.topi.transform import transpose

__all__ = ["deformable_conv", "deformable_conv2d_nchw", "deformable_conv2d_nhwc"]

_NAME = "deformable_conv"


def deformable_conv(
    data: Tensor,
    offset: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    out_dtype: Any = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Deformable convolution with channels first. Pixels are interpolated linearly, and are zero outside the image.

    The channels of `offset` run over the deformable groups, the taps and the axes; those of `mask` over the first two.
    """
    need_float(_NAME, data)
    need_rank(_NAME, data, 3, or_more=True)
    rank, window, dtype = data.ndim - 2, kernel.shape[2:], interpolation_dtype(data.dtype)
    shape = conv(data, kernel, strides, padding, dilation, groups, "NC" + "ABDHW"[-rank:]).shape
    steps, gaps = per_axis(_NAME, "strides", strides, rank), per_axis(_NAME, "dilation", dilation, rank)
    before, _ = window_padding(_NAME, padding, [(size - 1) * gap + 1 for size, gap in zip(window, gaps, strict=True)])
    count, members = volume(window), share(_NAME, data, 1, constant(_NAME, "deformable_groups", deformable_groups, 1))
    for tensor, channels in ((offset, count * rank), (mask, count)):
        if tensor is not None:
            need_shape(_NAME, tensor, [shape[0], deformable_groups * channels, *shape[2:]])

    def sample(at: Position) -> Expr:
        batch, channel, tap, *place = at
        row, each_axis = ravel([channel // divisor(members), tap], [deformable_groups, count]), []
        for n, k in enumerate(unravel(tap, window)):
            regular = (place[n] * steps[n] + k * gaps[n] - before[n]).astype(dtype)
            each_axis.append(taps(offset(batch, row * rank + n, *place).astype(dtype) + regular, "linear"))
        value = interpolated(functools.partial(data, batch, channel), data.shape[2:], each_axis)
        return value if mask is None else value * mask(batch, row, *place).astype(dtype)

    columns = define([*data.shape[:2], count, *shape[2:]], sample, "deformed_columns")
    rc, *ks = spans(kernel.shape[1:])

    def element(at: Position) -> Any:
        first = 0 if groups == 1 else at[1] // divisor(share(_NAME, kernel, 0, groups)) * kernel.shape[1]
        term = columns(at[0], first + rc, ravel(ks, window), *at[2:]) * kernel(at[1], rc, *ks).astype(dtype)
        return te.sum(term, axis=[rc, *ks])

    return converted(define(shape, element, _NAME, _NAME), result_dtype(out_dtype, data.dtype))


deformable_conv2d_nchw = deformable_conv


def deformable_conv2d_nhwc(data: Tensor, offset: Tensor, kernel: Tensor, *options: Any, **named: Any) -> Tensor:
    """Like `deformable_conv`, in the layouts NHWC and HWIO."""
    tensors = transpose(data, (0, 3, 1, 2)), transpose(offset, (0, 3, 1, 2)), transpose(kernel, (3, 2, 0, 1))
    return transpose(deformable_conv(*tensors, *options, **named), (0, 2, 3, 1))
