"""Weights of 2, 4 or 8 bits, with a scale and a zero point for each block. They are dequantized as they are used."""

from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import as_size, ceildiv, constant, need_choice, need_rank, need_shape, refuse, shapes
from tenloom.topi.stages import Position, converted, define, need_float, spans, working_dtype

# The output features whose weights lie together, so that a GEMM reads memory in order.
_PANEL = 64


def _field(word: Expr, index: Any, bits: int) -> Expr:
    return word.astype("int32") >> ops.cast("int32", index * bits) & (1 << bits) - 1


def unpack_bits(data: Tensor, bits: int, count: Any) -> Tensor:
    """Return the first `count` fields of the bytes along the last axis, lowest bits first, as uint8."""
    need_choice("unpack_bits", "bits", bits, (1, 2, 4, 8))
    per_byte = 8 // bits

    def element(at: Position) -> Expr:
        return _field(data(*at[:-1], at[-1] // per_byte), at[-1] % per_byte, bits).astype("uint8")

    return define([*data.shape[:-1], count], element, "T_unpack_bits")


def in_panels(data: Tensor) -> Tensor:
    """Turn [features, ...] into [panels, ..., features of a panel], for `block_dense`. The last panel is padded."""
    need_rank("in_panels", data, 1, or_more=True)
    features, *rest = data.shape
    return define(
        [ceildiv(features, _PANEL), *rest, _PANEL],
        lambda at: data(te.min(at[0] * _PANEL + at[-1], features - 1), *at[1:-1]),
        "T_in_panels",
    )


def block_dense(data: Tensor, weight: Tensor, scale: Tensor, zero_point: Any, bits: int, units: int) -> Tensor:
    """Multiply the last axis by the real weights, (weight - zero_point) * scale, to give `units` features.

    Before `in_panels`, `weight` is uint8 [units, blocks, bytes], with the lowest bits first, and `scale` is
    [units, blocks]. `zero_point` is like `scale`, or a number. The last block may reach beyond the data.
    """
    need_choice("block_dense", "bits", bits, (2, 4, 8))
    need_float("block_dense", data)
    need_rank("block_dense", weight, 4)
    per_byte, dtype, (*rows, depth) = 8 // bits, working_dtype(data.dtype), data.shape
    blocks, size = (constant("block_dense", "a size of the weight", as_size(each), 1) for each in weight.shape[1:3])
    panels, block = ceildiv(units, _PANEL), size * per_byte
    need_shape("block_dense", weight, [panels, blocks, size, _PANEL])
    for each in (scale, zero_point) if isinstance(zero_point, Tensor) else (scale,):
        need_shape("block_dense", each, [panels, blocks, _PANEL])
    if weight.dtype != "uint8" or as_size(ceildiv(depth, block)) != blocks:
        raise refuse("block_dense", f"{shapes(data, weight)} do not fit blocks of {block}, packed in uint8")
    padded = define(
        [*rows, blocks * block], lambda at: te.if_then_else(at[-1] < depth, data(*at).astype(dtype), 0.0), "padded"
    )
    b, k, f = spans([blocks, size, per_byte])

    def element(at: Position) -> Any:
        *row, unit = at
        panel, lane = unit // _PANEL, unit % _PANEL
        zero = zero_point(panel, b, lane).astype(dtype) if isinstance(zero_point, Tensor) else float(zero_point)
        real = (_field(weight(panel, b, k, lane), f, bits).astype(dtype) - zero) * scale(panel, b, lane).astype(dtype)
        return te.sum(padded(*row, b * block + k * per_byte + f) * real, axis=[b, k, f])

    return converted(define([*rows, units], element, "T_block_dense", "dense"), data.dtype)
