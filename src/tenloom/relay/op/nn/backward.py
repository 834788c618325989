"""The gradients of layers as operators of their own."""

from typing import Any

from tenloom import topi
from tenloom.relay.op.nn.convolution import in_layout
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import need_same

__all__ = ["avg_pool2d_grad", "conv2d_backward_weight", "max_pool2d_grad"]


@operator("nn.max_pool2d_grad")
def max_pool2d_grad(
    out_grad: Tensor, data: Tensor, pool_size: Any = (1, 1), strides: Any = (1, 1), padding: Any = (0, 0),
    layout: str = "NCHW", out_layout: str = "", ceil_mode: bool = False,
) -> Tensor:  # fmt: skip
    """Return the gradient of `max_pool2d` for its data."""
    result = topi.nn.pool_grad(out_grad, data, pool_size, strides, padding, "max", ceil_mode, layout=layout)
    return in_layout(result, layout, out_layout)


@operator("nn.avg_pool2d_grad")
def avg_pool2d_grad(
    out_grad: Tensor, data: Tensor, pool_size: Any = (1, 1), strides: Any = (1, 1), padding: Any = (0, 0),
    layout: str = "NCHW", out_layout: str = "", ceil_mode: bool = False, count_include_pad: bool = False,
) -> Tensor:  # fmt: skip
    """Return the gradient of `avg_pool2d` for its data."""
    result = topi.nn.pool_grad(out_grad, data, pool_size, strides, padding, "avg", ceil_mode, count_include_pad, layout)
    return in_layout(result, layout, out_layout)


@operator("nn.conv2d_backward_weight")
def conv2d_backward_weight(
    grad: Tensor, data: Tensor, strides: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1), groups: int = 1,
    channels: Any = None, kernel_size: Any = None, grad_layout: str = "NCHW", data_layout: str = "NCHW",
    kernel_layout: str = "OIHW", out_dtype: Any = "",
) -> Tensor:  # fmt: skip
    """Return the gradient of `conv2d` for its kernel, whose size must be given."""
    name = "conv2d_backward_weight"
    if channels is not None:
        need_same(name, "channels", DataLayout(name, grad_layout, grad).sizes(grad.shape)["C"], channels, grad)
    window = kernel_size, strides, padding, dilation
    grad = in_layout(grad, grad_layout, data_layout)
    return topi.nn.conv2d_backward_weight(grad, data, *window, groups, data_layout, kernel_layout, out_dtype)
