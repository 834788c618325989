"""Convolutions and matrix products. `channels`, `kernel_size` and `units` give a weight its shape, or check it."""

from collections.abc import Mapping
from typing import Any

from tenloom import topi
from tenloom.relay.expr import Attributes
from tenloom.relay.op.defining import from_topi
from tenloom.relay.operator import Operator, WeightShapes, operator
from tenloom.relay.types import TensorType
from tenloom.te import Tensor, placeholder
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import need_same, per_axis, refuse, same_size, shapes, volume

__all__ = [
    "batch_matmul", "conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose",
    "deformable_conv", "deformable_conv2d", "dense", "matmul",
]  # fmt: skip


def _kernel_shape(name: str) -> WeightShapes:
    def rule(data: TensorType, attrs: Attributes) -> Mapping[str, Any]:
        layout = DataLayout(name, attrs.data_layout)
        if attrs.channels is None or attrs.kernel_size is None or len(layout.letters) != len(data.shape):
            return {}
        inputs, outputs, groups = layout.sizes(data.shape).get("C", 0), attrs.channels, max(attrs.groups, 1)
        sizes = {"I": inputs, "O": outputs // groups} if "transpose" in name else {"I": inputs // groups, "O": outputs}
        sizes.update(
            zip(layout.spatial, per_axis(name, "kernel_size", attrs.kernel_size, len(layout.spatial)), strict=True)
        )
        kernel = DataLayout(name, attrs.kernel_layout)
        return {"weight": kernel.shape(sizes)} if set(kernel.axes) == set(sizes) else {}

    return rule


def _checked(
    name: str, result: Tensor, layout: str, weight: Tensor, kernel_layout: str, channels: Any, kernel_size: Any
) -> Tensor:
    """Return a convolution's result, if it has the channels and the kernel size that were declared."""
    out, taps = DataLayout(name, layout), DataLayout(name, kernel_layout).sizes(weight.shape)
    found = [taps[axis] for axis in out.spatial]
    if kernel_size is not None and not all(
        map(same_size, found, per_axis(name, "kernel_size", kernel_size, len(found)))
    ):
        raise refuse(name, f"kernel_size is {kernel_size}, but {shapes(weight)} as {kernel_layout} has {found}")
    if channels is not None and not same_size(channels, given := out.sizes(result.shape)["C"]):
        raise refuse(name, f"channels is {channels}, but {shapes(weight)} as {kernel_layout} gives {given}")
    return result


def _forward(letters: str) -> Operator:
    name, rank = f"conv{len(letters)}d", len(letters)

    def compute(
        data: Tensor,
        weight: Tensor,
        strides: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        dilation: Any = (1,) * rank,
        groups: int = 1,
        channels: Any = None,
        kernel_size: Any = None,
        data_layout: str = f"NC{letters}",
        kernel_layout: str = f"OI{letters}",
        out_layout: str = "",
        out_dtype: Any = "",
    ) -> Tensor:
        """Convolve. If there is a group for each channel, the weight's O may be the groups and its I their filters."""
        inputs = DataLayout(name, data_layout, data).sizes(data.shape).get("C")
        taps = DataLayout(name, kernel_layout, weight).sizes(weight.shape)
        if groups > 1 and inputs == taps.get("O") == groups and taps.get("I") != 1:
            kernel_layout = kernel_layout.translate(str.maketrans("OIoi", "CMcm"))
        window = strides, padding, dilation
        result = topi.nn.conv(data, weight, *window, groups, data_layout, kernel_layout, out_dtype, out_layout)
        return _checked(name, result, out_layout or data_layout, weight, kernel_layout, channels, kernel_size)

    compute.__name__ = name
    return operator(f"nn.{name}", _kernel_shape(name))(compute)


def in_layout(result: Tensor, layout: str, out_layout: str) -> Tensor:
    """Return a result in the layout that was asked for, if one was."""
    return result if out_layout in ("", layout) else topi.layout_transform(result, layout, out_layout)


def _transposed(letters: str) -> Operator:
    name, ones, zeros = f"conv{len(letters)}d_transpose", (1,) * len(letters), (0,) * len(letters)

    def compute(
        data: Tensor,
        weight: Tensor,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        channels: Any = None,
        kernel_size: Any = None,
        data_layout: str = f"NC{letters}",
        kernel_layout: str = f"IO{letters}",
        out_layout: str = "",
        output_padding: Any = zeros,
        out_dtype: Any = "",
    ) -> Tensor:
        """Add a copy of the kernel, scaled by each input, at each stride, and trim `padding` from the result."""
        window = strides, padding, output_padding, dilation
        result = topi.nn.conv_transpose(data, weight, *window, groups, data_layout, kernel_layout, out_dtype)
        _checked(name, result, data_layout, weight, kernel_layout, channels, kernel_size)
        return in_layout(result, data_layout, out_layout)

    compute.__name__ = name
    return operator(f"nn.{name}", _kernel_shape(name))(compute)


conv1d = _forward("W")
conv2d = _forward("HW")
conv3d = _forward("DHW")
conv1d_transpose = _transposed("W")
conv2d_transpose = _transposed("HW")
conv3d_transpose = _transposed("DHW")
deformable_conv = from_topi("nn.deformable_conv", topi.nn.deformable_conv)


def _deformable_shapes(data: TensorType, attrs: Attributes) -> Mapping[str, Any]:
    """Return the kernel's shape, and that of the offsets: two for each tap and group, at each pixel of the result."""
    name, known = "deformable_conv2d", _kernel_shape("deformable_conv2d")(data, attrs)
    if not known:
        return {}
    layout, kernel = DataLayout(name, attrs.data_layout), placeholder(known["weight"], data.dtype)
    window = attrs.strides, attrs.padding, attrs.dilation, attrs.groups
    plain = topi.nn.conv(placeholder(data.shape, data.dtype), kernel, *window, attrs.data_layout, attrs.kernel_layout)
    count = 2 * attrs.deformable_groups * volume(per_axis(name, "kernel_size", attrs.kernel_size, 2))
    return {**known, "offset": layout.shape({**layout.sizes(plain.shape), "C": count})}


@operator("nn.deformable_conv2d", _deformable_shapes)
def deformable_conv2d(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    channels: Any = None,
    kernel_size: Any = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: Any = "",
) -> Tensor:
    """Convolve with each tap moved by an offset. The offsets have the data's layout."""
    tensors = (
        in_layout(data, data_layout, "NCHW"),
        in_layout(offset, data_layout, "NCHW"),
        in_layout(weight, kernel_layout, "OIHW"),
    )
    result = topi.nn.deformable_conv(*tensors, strides, padding, dilation, deformable_groups, groups, out_dtype)
    _checked("deformable_conv2d", result, "NCHW", weight, kernel_layout, channels, kernel_size)
    return in_layout(result, "NCHW", out_layout or data_layout)


def _matrix_shape(data: TensorType, attrs: Attributes) -> Mapping[str, Any]:
    if attrs.units is None or not data.shape:
        return {}
    shape = attrs.units, data.shape[-2:][0 if attrs.get("transpose_a") else -1]
    return {"weight": shape, "tensor_b": shape if attrs.get("transpose_b") else shape[::-1]}


def _with_units(name: str, result: Tensor, weight: Tensor, units: Any) -> Tensor:
    if units is not None and result.ndim:
        need_same(name, "units", result.shape[-1], units, weight, result)
    return result


@operator("nn.dense", _matrix_shape)
def dense(data: Tensor, weight: Tensor, units: Any = None, out_dtype: Any = "") -> Tensor:
    """Apply a weight of shape (units, in) to the last axis."""
    return _with_units("dense", topi.nn.dense(data, weight, None, out_dtype), weight, units)


@operator("nn.matmul", _matrix_shape)
def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    units: Any = None,
    out_dtype: Any = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """Multiply matrices, vectors or stacks of matrices, as NumPy's `@` does."""
    product = topi.nn.matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    return _with_units("matmul", product, tensor_b, units)


@operator("nn.batch_matmul")
def batch_matmul(
    tensor_a: Tensor, tensor_b: Tensor, out_dtype: Any = "", transpose_a: bool = False, transpose_b: bool = True
) -> Tensor:
    """Multiply (batch, M, K) by (batch, N, K). A batch of 1 broadcasts."""
    return topi.nn.batch_matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
