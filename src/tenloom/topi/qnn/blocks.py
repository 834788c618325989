"""Integers of fewer than 8 bits, packed in bytes."""

from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import need_choice
from tenloom.topi.stages import Position, define


def _field(word: Expr, index: Any, bits: int) -> Expr:
    return word.astype("int32") >> ops.cast("int32", index * bits) & (1 << bits) - 1


def unpack_bits(data: Tensor, bits: int, count: Any) -> Tensor:
    """Return the first `count` fields of the bytes along the last axis, lowest bits first, as uint8."""
    need_choice("unpack_bits", "bits", bits, (1, 2, 4, 8))
    per_byte = 8 // bits

    def element(at: Position) -> Expr:
        return _field(data(*at[:-1], at[-1] // per_byte), at[-1] % per_byte, bits).astype("uint8")

    return define([*data.shape[:-1], count], element, "T_unpack_bits")
