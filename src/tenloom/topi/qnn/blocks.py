"""Weights of 2, 4 or 8 bits, with a scale and a zero point for each block. They are dequantized as they are used."""

from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.nn.padding import pad
from tenloom.topi.sizes import as_size, ceildiv, constant, need_choice, need_rank, need_shape, refuse, shapes
from tenloom.topi.stages import Position, converted, define, need_float, spans, working_dtype


def _field(word: Expr, index: Any, bits: int) -> Expr:
    return word.astype("int32") >> ops.cast("int32", index * bits) & (1 << bits) - 1


def unpack_bits(data: Tensor, bits: int, count: Any) -> Tensor:
    """Return the first `count` fields of the bytes along the last axis, lowest bits first, as uint8."""
    need_choice("unpack_bits", "bits", bits, (1, 2, 4, 8))
    per_byte = 8 // bits

    def element(at: Position) -> Expr:
        return _field(data(*at[:-1], at[-1] // per_byte), at[-1] % per_byte, bits).astype("uint8")

    return define([*data.shape[:-1], count], element, "T_unpack_bits")


def block_dense(data: Tensor, weight: Tensor, scale: Tensor, zero_point: Any, bits: int) -> Tensor:
    """Multiply the last axis by the real weights, (weight - zero_point) * scale.

    `weight` is uint8 [blocks, bytes, units], with the lowest bits first, and `scale` is [blocks, units]: with the units
    last, a vector is unpacked by one shift. `zero_point` is like `scale`, or a number. The last block may be partial.
    """
    need_choice("block_dense", "bits", bits, (2, 4, 8))
    need_float("block_dense", data)
    need_rank("block_dense", weight, 3)
    per_byte, dtype, (*rows, depth), units = 8 // bits, working_dtype(data.dtype), data.shape, weight.shape[2]
    blocks, size = (constant("block_dense", "a size of the weight", as_size(each), 1) for each in weight.shape[:2])
    block = size * per_byte
    for each in (scale, zero_point) if isinstance(zero_point, Tensor) else (scale,):
        need_shape("block_dense", each, [blocks, units])
    if weight.dtype != "uint8" or as_size(ceildiv(depth, block)) != blocks:
        raise refuse("block_dense", f"{shapes(data, weight)} do not fit blocks of {block}, packed in uint8")
    missing = as_size(blocks * block - depth)
    padded = data if missing == 0 else pad(data, [0] * data.ndim, [*[0] * len(rows), missing])
    b, k, f = spans([blocks, size, per_byte])

    def element(at: Position) -> Any:
        *row, unit = at
        zero = zero_point(b, unit).astype(dtype) if isinstance(zero_point, Tensor) else float(zero_point)
        real = (_field(weight(b, k, unit), f, bits).astype(dtype) - zero) * scale(b, unit).astype(dtype)
        return te.sum(padded(*row, b * block + k * per_byte + f).astype(dtype) * real, axis=[b, k, f])

    return converted(define([*rows, units], element, "T_block_dense", "dense"), data.dtype)
