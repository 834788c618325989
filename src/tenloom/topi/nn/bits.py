"""Layers whose operands have only a few bits."""

from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.nn.convolution import conv
from tenloom.topi.nn.linear import dense
from tenloom.topi.sizes import axis_of, constant, need_choice, need_rank, need_same, refuse, replaced, share
from tenloom.topi.stages import Position, define, mapped, spans

__all__ = ["binarize_pack", "binary_dense", "bitpack", "bitserial_conv2d", "bitserial_dense"]


def _need_bits(name: str, data: Tensor, bits: Any, pack_dtype: str) -> None:
    need_choice(name, "type to pack in", pack_dtype, sorted(dtypes.UNSIGNED))
    if data.dtype not in dtypes.INTEGERS or constant(name, "the number of bits", bits, 1) > dtypes.BITS[data.dtype]:
        raise refuse(name, f"{data.name} is {data.dtype}, which is not an integer of {bits} bits or more")


def bitpack(
    data: Tensor, bits: int, pack_axis: int, bit_axis: int, pack_type: str, name: str = "QuantizeInput"
) -> Tensor:
    """Put the lowest bits on a new axis, and pack another axis into words. Its first element is the highest bit."""
    _need_bits("bitpack", data, bits, pack_type)
    along, planes, width = (
        axis_of("bitpack", pack_axis, data),
        axis_of("bitpack", bit_axis, data, 1),
        dtypes.BITS[pack_type],
    )
    shape, (k,) = replaced(data.shape, along, share("bitpack", data, along, width)), spans([width])

    def word(at: Position) -> Any:
        place = replaced(at, planes)
        bit = (data(*replaced(place, along, place[along] * width + k)) >> at[planes].astype(data.dtype)) & 1
        return te.sum(bit.astype(pack_type) << (width - 1 - k).astype(pack_type), axis=k)

    return define([*shape[:planes], bits, *shape[planes:]], word, name, "bitpack")


def binarize_pack(data: Tensor, axis: int | None = None, name: str = "PackedInput") -> Tensor:
    """Pack an axis, by default the last, into uint32, with a 1 for each element that is not negative."""
    signs = mapped(data, lambda value: (value >= 0).astype("uint8"), "T_signs")
    packed = bitpack(signs, 1, -1 if axis is None else axis, 0, "uint32", "T_words")
    return define(packed.shape[1:], lambda at: packed(0, *at), name)


def binary_dense(data: Tensor, weight: Tensor) -> Tensor:
    """Apply a weight of 1 and -1 to data of the same. Both come from `binarize_pack`, and the result is float32."""
    for each in (data, weight):
        need_rank("binary_dense", each, 2)
        need_choice("binary_dense", "dtype", each.dtype, ["uint32"])
    need_same("binary_dense", "the words of a row", data.shape[1], weight.shape[1], data, weight)
    (k,) = spans(data.shape[1:])
    unlike = define(
        [data.shape[0], weight.shape[0]],
        lambda at: te.sum(te.popcount(data(at[0], k) ^ weight(at[1], k)).astype("int32"), axis=k),
        "T_unlike_bits",
        "binary_dense",
    )
    return mapped(unlike, lambda count: (32 * data.shape[1] - 2 * count).astype("float32"), "T_binary_dense")


def _levels(name: str, data: Tensor, bits: int, pack_dtype: str, dtype: str, *, centred: bool = False) -> Tensor:
    """Return what the lowest bits stand for. If `centred`, a bit of 0 counts as -1."""
    _need_bits(name, data, bits, pack_dtype)

    def level(value: Expr) -> Expr:
        low = value.astype("int64") & ops.const(2 ** min(bits, 63) - 1, "int64")
        return (2 * low - (2**bits - 1) if centred else low).astype(dtype)

    return mapped(data, level, f"T_{data.name}_levels")


def bitserial_conv2d(
    data: Tensor, kernel: Tensor, stride: Any, padding: Any, activation_bits: int, weight_bits: int,
    pack_dtype: str = "uint32", out_dtype: str = "int16", unipolar: bool = True, data_layout: str = "NCHW",
    kernel_layout: str = "",
) -> Tensor:  # fmt: skip
    """Convolve the lowest bits of two tensors. With `unipolar`, a weight's bit of 0 counts as -1."""
    need_rank("bitserial_conv2d", data, 4)
    values = _levels("bitserial_conv2d", data, activation_bits, pack_dtype, out_dtype)
    weights = _levels("bitserial_conv2d", kernel, weight_bits, pack_dtype, out_dtype, centred=unipolar)
    return conv(values, weights, stride, padding, 1, 1, data_layout, kernel_layout, out_dtype)


def bitserial_dense(
    data: Tensor, weight: Tensor, data_bits: int, weight_bits: int, pack_dtype: str = "uint32",
    out_dtype: str = "int16", unipolar: bool = True,
) -> Tensor:  # fmt: skip
    """Apply the lowest bits of a weight to those of the data. With `unipolar`, a weight's bit of 0 counts as -1."""
    values = _levels("bitserial_dense", data, data_bits, pack_dtype, out_dtype)
    return dense(values, _levels("bitserial_dense", weight, weight_bits, pack_dtype, out_dtype, centred=unipolar))
