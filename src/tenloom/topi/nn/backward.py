"""The gradients of layers as operators of their own. Each is derived from its layer's definition."""

from typing import Any

from tenloom import te
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.convolution import conv
from tenloom.topi.nn.pooling import pool2d
from tenloom.topi.sizes import constant, per_axis
from tenloom.topi.stages import converted, result_dtype

__all__ = ["conv2d_backward_weight", "pool_grad"]


def pool_grad(
    grads: Tensor,
    data: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
) -> Tensor:
    """Return the gradient of `pool2d` for its data, given that for its result. The first of equal maxima takes it."""
    pooled = pool2d(data, kernel, stride, 1, padding, pool_type, ceil_mode, layout, count_include_pad)
    return te.gradient(pooled, data, grads)[0]


def conv2d_backward_weight(
    grad: Tensor,
    data: Tensor,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_dtype: Any = None,
) -> Tensor:
    """Return the gradient of a convolution for its kernel, given that for its result, which is laid out as the data."""
    name, dtype = "conv2d_backward_weight", result_dtype(out_dtype, grad.dtype)
    filters, channels = (DataLayout(name, data_layout, each).sizes(each.shape)["C"] for each in (grad, data))
    sizes = dict(zip("HW", per_axis(name, "kernel_size", kernel_size, 2), strict=True))
    sizes |= {"O": filters, "I": channels // constant(name, "groups", groups, 1)}
    kernel = te.placeholder(DataLayout(name, kernel_layout).shape(sizes), dtype, "kernel")
    result = conv(data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, dtype)
    return te.gradient(result, kernel, converted(grad, dtype))[0]
