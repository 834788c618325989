"""Convolutions by the names of their layouts. Each is `conv` or `conv_transpose` with the layouts filled in."""

from collections.abc import Callable
from typing import Any

from tenloom.te import Tensor
from tenloom.topi.nn.convolution import Names, conv, convolve
from tenloom.topi.nn.transposed import conv_transpose

__all__ = [
    "conv1d", "conv1d_ncw", "conv1d_nwc", "conv1d_transpose_ncw", "conv2d", "conv2d_hwcn", "conv2d_nchw",
    "conv2d_nhwc", "conv2d_transpose_nchw", "conv3d_ncdhw", "conv3d_ndhwc", "conv3d_transpose_ncdhw",
    "depthwise_conv2d_nchw", "depthwise_conv2d_nhwc", "group_conv1d_ncw", "group_conv1d_nwc",
    "group_conv1d_transpose_ncw", "group_conv2d_nchw", "group_conv2d_nhwc", "group_conv2d_transpose_nchw",
    "group_conv3d_transpose_ncdhw",
]  # fmt: skip


def _named(name: str, layouts: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__, function.__doc__ = name, f"Convolve in the layouts {layouts}."
    return function


def _plain(name: str, data_layout: str, kernel_layout: str) -> Callable[..., Tensor]:
    def function(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, 1, data_layout, kernel_layout, out_dtype)

    return _named(name, f"{data_layout} and {kernel_layout}", function)


def _grouped(name: str, data_layout: str, kernel_layout: str) -> Callable[..., Tensor]:
    def function(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, groups: int = 1, out_dtype: Any = None
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, groups, data_layout, kernel_layout, out_dtype)

    return _named(name, f"{data_layout} and {kernel_layout}", function)


def _depthwise(name: str, data_layout: str, kernel_layout: str) -> Callable[..., Tensor]:
    names = Names(
        "DepthwiseConv2d", name, "PaddedInput", dict(zip("NCHW", "bcij", strict=True)), {"H": "di", "W": "dj"}
    )

    def function(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
    ) -> Tensor:
        return convolve(
            Input, Filter, (stride, padding, dilation), 1, (data_layout, kernel_layout, ""), out_dtype, names
        )

    return _named(name, f"{data_layout} and {kernel_layout}, with M filters for each channel", function)


def _transposed(name: str, data_layout: str) -> Callable[..., Tensor]:
    def function(
        Input: Tensor,
        Filter: Tensor,
        strides: Any,
        padding: Any,
        out_dtype: Any = None,
        output_padding: Any = 0,
        groups: int = 1,
    ) -> Tensor:
        return conv_transpose(Input, Filter, strides, padding, output_padding, 1, groups, data_layout, "", out_dtype)

    return _named(name, f"{data_layout} and IO{data_layout[2:]}, transposed", function)


conv2d_nchw = _plain("conv2d_nchw", "NCHW", "OIHW")
conv2d_nhwc = _plain("conv2d_nhwc", "NHWC", "HWIO")
conv2d_hwcn = _plain("conv2d_hwcn", "HWCN", "HWIO")
group_conv1d_ncw = _grouped("group_conv1d_ncw", "NCW", "OIW")
group_conv1d_nwc = _grouped("group_conv1d_nwc", "NWC", "WIO")
group_conv2d_nchw = _grouped("group_conv2d_nchw", "NCHW", "OIHW")
group_conv2d_nhwc = _grouped("group_conv2d_nhwc", "NHWC", "HWIO")
conv3d_ncdhw = _grouped("conv3d_ncdhw", "NCDHW", "OIDHW")
conv3d_ndhwc = _grouped("conv3d_ndhwc", "NDHWC", "DHWIO")
depthwise_conv2d_nchw = _depthwise("depthwise_conv2d_nchw", "NCHW", "CMHW")
depthwise_conv2d_nhwc = _depthwise("depthwise_conv2d_nhwc", "NHWC", "HWCM")
conv1d_transpose_ncw = _transposed("conv1d_transpose_ncw", "NCW")
conv2d_transpose_nchw = _transposed("conv2d_transpose_nchw", "NCHW")
conv3d_transpose_ncdhw = _transposed("conv3d_transpose_ncdhw", "NCDHW")
group_conv1d_transpose_ncw = _transposed("group_conv1d_transpose_ncw", "NCW")
group_conv2d_transpose_nchw = _transposed("group_conv2d_transpose_nchw", "NCHW")
group_conv3d_transpose_ncdhw = _transposed("group_conv3d_transpose_ncdhw", "NCDHW")


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    """1-D convolution."""
    return conv(data, kernel, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def conv1d_ncw(
    data: Tensor, kernel: Tensor, strides: Any = 1, padding: Any = "VALID", dilation: Any = 1, out_dtype: Any = None
) -> Tensor:
    """Convolve in the layouts NCW and OIW."""
    return conv1d(data, kernel, strides, padding, dilation, "NCW", "OIW", out_dtype)


def conv1d_nwc(
    data: Tensor, kernel: Tensor, strides: Any = 1, padding: Any = "VALID", dilation: Any = 1, out_dtype: Any = None
) -> Tensor:
    """Convolve in the layouts NWC and WIO."""
    return conv1d(data, kernel, strides, padding, dilation, "NWC", "WIO", out_dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    """2-D convolution."""
    kernel_layout = kernel_layout or ("HWIO" if data_layout == "HWCN" else "")
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)
