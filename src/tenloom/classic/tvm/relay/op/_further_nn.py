"""The operators of `tvm.relay.nn` that only classic programs have."""

from typing import Any

from tenloom.classic.tvm.topi.nn import fifo_buffer as _fifo_buffer
from tenloom.classic.tvm.topi.nn import winograd_util
from tenloom.relay.expr import Expr
from tenloom.relay.op import layout_transform, nn
from tenloom.relay.op.defining import from_topi
from tenloom.relay.op.nn.convolution import in_layout
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.topi import sparse, transpose
from tenloom.topi.image.windows import correlation_nchw
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn import bits as _bits
from tenloom.topi.sizes import need_choice, need_rank, need_same, per_axis

__all__ = [
    "bitpack", "bitserial_conv2d", "bitserial_dense", "contrib_conv2d_winograd_weight_transform",
    "contrib_conv2d_winograd_without_weight_transform", "contrib_dense_pack", "correlation", "fifo_buffer",
    "sparse_add", "sparse_dense", "sparse_transpose",
]  # fmt: skip

fifo_buffer = from_topi("nn.fifo_buffer", _fifo_buffer)
_sparse_add = from_topi("nn.sparse_add", sparse.sparse_add)
_sparse_dense = from_topi("nn.sparse_dense", sparse.sparse_dense)
_sparse_transpose = from_topi("nn.sparse_transpose", sparse.sparse_transpose)


@operator("nn.correlation")
def correlation(
    data1: Tensor, data2: Tensor, kernel_size: int, max_displacement: int, stride1: int, stride2: int, padding: Any,
    is_multiply: bool, layout: str = "NCHW",
) -> Tensor:  # fmt: skip
    """FlowNet's cost volume, with a channel for each displacement."""
    first, second = (in_layout(each, layout, "NCHW") for each in (data1, data2))
    result = correlation_nchw(first, second, kernel_size, max_displacement, stride1, stride2, padding, is_multiply)
    return in_layout(result, "NCHW", layout)


@operator("nn.bitpack")
def bitpack(
    data: Tensor, bits: int = 1, pack_axis: int = 1, bit_axis: int = 2, pack_type: str = "uint32", name: str = "BitPack"
) -> Tensor:
    """Put the lowest bits on a new axis, and pack another axis into words."""
    return _bits.bitpack(data, bits, pack_axis, bit_axis, pack_type, name)


@operator("nn.bitserial_conv2d")
def bitserial_conv2d(
    data: Tensor, weight: Tensor, strides: Any = (1, 1), padding: Any = (0, 0), channels: Any = None,
    kernel_size: Any = (3, 3), activation_bits: int = 1, weight_bits: int = 1, data_layout: str = "NCHW",
    kernel_layout: str = "OIHW", pack_dtype: str = "uint32", out_dtype: str = "int16", unipolar: bool = True,
) -> Tensor:  # fmt: skip
    """Convolve the lowest bits of two tensors. With `unipolar`, a weight's bit of 0 counts as -1."""
    name = "bitserial_conv2d"
    sizes = DataLayout(name, kernel_layout, weight).sizes(weight.shape)
    for axis, size in zip("OHW", [channels, *per_axis(name, "kernel_size", kernel_size, 2)], strict=True):
        need_same(name, f"the axis {axis}", sizes.get(axis, 0), sizes.get(axis, 0) if size is None else size, weight)
    numbers = activation_bits, weight_bits, pack_dtype, out_dtype, unipolar
    return _bits.bitserial_conv2d(data, weight, strides, padding, *numbers, data_layout, kernel_layout)


@operator("nn.bitserial_dense")
def bitserial_dense(
    data: Tensor, weight: Tensor, units: Any = None, data_bits: int = 1, weight_bits: int = 1,
    pack_dtype: str = "uint32", out_dtype: str = "int16", unipolar: bool = True,
) -> Tensor:  # fmt: skip
    """Apply the lowest bits of a weight to those of the data."""
    result = _bits.bitserial_dense(data, weight, data_bits, weight_bits, pack_dtype, out_dtype, unipolar)
    if units is not None:
        need_same("bitserial_dense", "units", result.shape[-1], units, weight)
    return result


@operator("nn.contrib_conv2d_winograd_weight_transform")
def contrib_conv2d_winograd_weight_transform(weight: Tensor, tile_size: int) -> Tensor:
    """Move OIHW weights to Winograd's basis, as [points, points, O, I]."""
    return winograd_util.conv2d_winograd_weight_transform(weight, tile_size)


@operator("nn.contrib_conv2d_winograd_without_weight_transform")
def contrib_conv2d_winograd_without_weight_transform(
    data: Tensor, weight: Tensor, tile_size: int, strides: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1),
    groups: int = 1, channels: Any = None, kernel_size: Any = None, data_layout: str = "NCHW",
    kernel_layout: str = "OIHW", out_layout: str = "", out_dtype: Any = "",
) -> Tensor:  # fmt: skip
    """Convolve with transformed weights: [points, points, I, O] for NCHW data, and [points, points, O, I] for NHWC.

    `kernel_layout` is that of the weights before they were transformed.
    """
    name = "conv2d_winograd"
    need_choice(name, "groups", groups, [1])
    need_choice(name, "the layouts", (data_layout, kernel_layout), [("NCHW", "OIHW"), ("NHWC", "HWIO")])
    need_rank(name, weight, 4)
    weight = transpose(weight, [0, 1, 3, 2]) if data_layout == "NCHW" else weight
    if channels is not None:
        need_same(name, "channels", weight.shape[2], channels, weight)
    for taps in () if kernel_size is None else per_axis(name, "kernel_size", kernel_size, 2):
        need_same(name, "tile_size + kernel_size - 1", weight.shape[0], tile_size + taps - 1, weight)
    data = in_layout(data, data_layout, "NCHW")
    result = winograd_util.convolve_transformed(data, weight, tile_size, strides, padding, dilation, out_dtype)
    return in_layout(result, "NCHW", out_layout or data_layout)


def contrib_dense_pack(
    data: Expr, weight: Expr, weight_layout: str = "NC", units: Any = None, out_dtype: Any = ""
) -> Expr:
    """`dense`, with a weight in a layout such as `NC8n`."""
    return nn.dense(data, layout_transform(weight, weight_layout, "NC"), units, out_dtype)


def _parts(matrix: Any) -> list[Expr]:
    """Return a sparse matrix's values, columns and row starts, given by SciPy's names or in that order."""
    return [matrix.data, matrix.indices, matrix.indptr] if hasattr(matrix, "indptr") else [matrix[n] for n in range(3)]


def sparse_dense(dense_mat: Expr, sparse_mat: Any, sparse_lhs: bool = False) -> Expr:
    """Return `dense @ sparse.T`, or with `sparse_lhs`, `sparse @ dense.T`."""
    return _sparse_dense(dense_mat, *_parts(sparse_mat), sparse_lhs)


def sparse_add(dense_mat: Expr, sparse_mat: Any) -> Expr:
    """Add a CSR matrix to a dense one."""
    return _sparse_add(dense_mat, *_parts(sparse_mat))


def sparse_transpose(x: Any) -> Expr:
    """Transpose a square CSR matrix."""
    return _sparse_transpose(*_parts(x))
