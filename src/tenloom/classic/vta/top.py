"""`vta.top`: operators on tensors that are packed already. Each schedule is the automatic one.

Data is (N / BATCH, C / BLOCK_IN, H, W, BATCH, BLOCK_IN), and a kernel is (O / BLOCK_OUT, I / BLOCK_IN, H, W,
BLOCK_OUT, BLOCK_IN). For `dense_packed`, both lack H and W.
"""

import re
from typing import Any

from tenloom import te, topi
from tenloom.classic import paths
from tenloom.classic.tvm.topi.backends import as_task, schedule
from tenloom.classic.vta.environment import get_env
from tenloom.te import Schedule, Tensor
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.sizes import constant, need_rank, need_same, per_axis, refuse, shapes

__all__ = [
    "conv2d_packed", "conv2d_transpose_packed", "dense_packed", "group_conv2d_packed", "is_packed_layout",
    "schedule_conv2d_packed", "schedule_conv2d_transpose_packed", "schedule_dense_packed",
    "schedule_group_conv2d_packed",
]  # fmt: skip


def is_packed_layout(layout: str) -> bool:
    """Tell whether a layout has blocks of both the batch and the channels, as NCHW1n16c does."""
    return re.fullmatch(r"NCHW\d+n\d+c", layout) is not None


def _check(name: str, data: Tensor, kernel: Tensor, rank: int, groups: int = 1) -> None:
    for tensor in (data, kernel):
        need_rank(name, tensor, rank)
    need_same(name, "the blocks of input channels", data.shape[1], kernel.shape[1] * groups, data, kernel)
    need_same(name, "the input channels in a block", data.shape[-1], kernel.shape[-1], data, kernel)


def _convolved(
    name: str, data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, groups: int, dtype: str
) -> Tensor:
    _check(name, data, kernel, 6, groups)
    filters, channels, *window, block_out, block_in = kernel.shape
    if constant(name, "the number of filters", filters) % groups:
        raise refuse(name, f"the filters of {shapes(kernel)} do not divide into {groups} groups")
    steps, gaps = per_axis(name, "strides", strides, 2), per_axis(name, "dilation", dilation, 2)
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(window, gaps, strict=True)]
    before, after = window_padding(name, padding, reach)
    if any([*before, *after]):
        data = topi.nn.pad(data, [0, 0, *before, 0, 0], [0, 0, *after, 0, 0], name="pad_data")
    sizes = [(size - span) // step + 1 for size, span, step in zip(data.shape[2:], reach, steps, strict=False)]
    extents = {"k_o": channels, "d_i": window[0], "d_j": window[1], "k_i": block_in}
    k_o, d_i, d_j, k_i = (te.reduce_axis((0, extent), axis) for axis, extent in extents.items())

    def element(b_o: Any, c_o: Any, i: Any, j: Any, b_i: Any, c_i: Any) -> Any:
        channel = k_o if groups == 1 else c_o // (filters // groups) * channels + k_o
        value = data[b_o, channel, i * steps[0] + d_i * gaps[0], j * steps[1] + d_j * gaps[1], b_i, k_i]
        return te.sum(value.astype(dtype) * kernel[c_o, k_o, d_i, d_j, c_i, k_i].astype(dtype), [k_o, d_i, d_j, k_i])

    result: Tensor = te.compute([data.shape[0], filters, *sizes, data.shape[4], block_out], element, "res")
    return result


def conv2d_packed(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, layout: str, out_dtype: str
) -> Tensor:
    """Convolve."""
    if not is_packed_layout(layout):
        raise refuse("conv2d_packed", f"the layout {layout} is not packed", "Give one such as NCHW1n16c.")
    return _convolved("conv2d_packed", data, kernel, strides, padding, dilation, 1, out_dtype)


def group_conv2d_packed(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, group: Any, out_dtype: str
) -> Tensor:
    """Convolve in groups of whole blocks."""
    name = "group_conv2d_packed"
    return _convolved(name, data, kernel, strides, padding, dilation, constant(name, "group", group, 1), out_dtype)


def conv2d_transpose_packed(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, out_dtype: str, output_padding: Any = (0, 0)
) -> Tensor:
    """Convolve transposed, with a kernel whose window is flipped already. The CPU spreads the data out."""
    name = "conv2d_transpose_packed"
    _check(name, data, kernel, 6)
    window, steps = kernel.shape[2:4], per_axis(name, "strides", strides, 2)
    before, after = window_padding(name, padding, window)
    extra = [0, 0, *per_axis(name, "output_padding", output_padding, 2, 0)]
    full = [taps - 1 - cut + more for taps, cut, more in zip(window * 2, [*before, *after], extra, strict=True)]
    return _convolved(name, topi.nn.dilate(data, [1, 1, *steps, 1, 1]), kernel, 1, full, 1, 1, out_dtype)


def dense_packed(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    """Multiply, and add a packed bias."""
    _check("dense_packed", data, weight, 4)
    dtype = out_dtype or get_env().acc_dtype
    k_o, k_i = te.reduce_axis((0, data.shape[1]), "k_o"), te.reduce_axis((0, data.shape[3]), "k_i")

    def element(b_o: Any, c_o: Any, b_i: Any, c_i: Any) -> Any:
        return te.sum(data[b_o, k_o, b_i, k_i].astype(dtype) * weight[c_o, k_o, c_i, k_i].astype(dtype), [k_o, k_i])

    result: Tensor = te.compute([data.shape[0], weight.shape[0], data.shape[2], weight.shape[2]], element, "res")
    return result if bias is None else topi.add(result, bias)


def schedule_conv2d_packed(outs: Any) -> Schedule:
    """Return the automatic schedule of a tensor or a list of them, with the decisions of any AutoTVM record."""
    with get_env().target:
        return schedule(outs)


schedule_conv2d_transpose_packed = schedule_dense_packed = schedule_group_conv2d_packed = schedule_conv2d_packed

for _compute in (conv2d_packed, conv2d_transpose_packed, dense_packed, group_conv2d_packed):
    globals()[_compute.__name__] = as_task(f"{_compute.__name__}.vta", _compute)

paths.add_submodules(__name__, "utils vta_conv2d vta_conv2d_transpose vta_dense vta_group_conv2d")
