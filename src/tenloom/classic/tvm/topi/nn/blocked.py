"""Convolutions whose blocked layouts are read from the shapes of their operands."""

import math
from typing import Any

from tenloom import topi
from tenloom.target.target import resolve
from tenloom.te import Tensor
from tenloom.topi.sizes import constant, need_rank, volume


def _layout(given: str | None, block: Any) -> str:
    """Programs often pass a plain NCHW, or nothing, for a layout that the shapes show to be blocked."""
    return given if given and given != "NCHW" else f"NCHW{block}c"


def conv2d_NCHWc(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    out_layout: Any,
    out_dtype: Any = "float32",
) -> Tensor:
    """Convolve NCHW[x]c with OIHW[x]i[y]o, or OIHW[x]i[y]o[z]i, giving NCHW[y]c. The shapes give the groups.

    Operands may also be plain NCHW and OIHW, as in tuning logs. The schedule then packs them.
    """
    if len(data.shape) == len(kernel.shape) == 4:
        filters = constant("conv2d_NCHWc", "the number of filters", kernel.shape[0])
        blocked = _layout(out_layout, math.gcd(filters, resolve(None).machine.lanes("float32")))
        count = constant("conv2d_NCHWc", "the number of groups", data.shape[1] // kernel.shape[1])
        return topi.nn.conv(data, kernel, stride, padding, dilation, count, "NCHW", "OIHW", out_dtype, blocked)
    need_rank("conv2d_NCHWc", kernel, 6, or_more=True)
    need_rank("conv2d_NCHWc", data, 5)
    layout, out_layout = _layout(layout, data.shape[4]), _layout(out_layout, kernel.shape[5])
    kernel_layout = "OIHW" + "".join(f"{size}{letter}" for size, letter in zip(kernel.shape[4:], "ioi", strict=False))
    channels, seen = volume(data.shape[1::3]), volume([kernel.shape[1], *kernel.shape[4::2]])
    groups = constant("conv2d_NCHWc", "the number of groups", channels // seen)
    return topi.nn.conv(data, kernel, stride, padding, dilation, groups, layout, kernel_layout, out_dtype, out_layout)
