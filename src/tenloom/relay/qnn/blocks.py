"""Weights that are quantized in blocks, and stay packed in the compiled model."""

from typing import Any

from tenloom.relay import op
from tenloom.relay.expr import Expr
from tenloom.relay.op.defining import from_topi
from tenloom.topi.qnn import blocks

unpack_bits = from_topi("qnn.unpack_bits", blocks.unpack_bits)
_block_dense = from_topi("qnn.block_dense", blocks.block_dense)


def block_dense(data: Expr, weight: Expr, scale: Expr, zero_point: Any, bits: int) -> Expr:
    """Multiply the last axis of floats by weights of 2, 4 or 8 bits, which stand for (weight - zero_point) * scale.

    `weight` is uint8 [units, blocks, bytes], with the lowest bits first, and `scale` is [units, blocks].
    `zero_point` is like `scale`, or a number. The last block may reach beyond the data.
    """
    zero_point = op.transpose(zero_point) if isinstance(zero_point, Expr) else zero_point
    return _block_dense(data, op.transpose(weight, [1, 2, 0]), op.transpose(scale), zero_point, bits)
