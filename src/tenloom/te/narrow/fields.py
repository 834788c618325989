"""GEMMs whose quantized weights are bit fields of 32-bit words, which are dequantized in registers.

Each block of weights is summed first and scaled once. The data is float32, or int16 in blocks of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

from tenloom.ir import ops
from tenloom.ir.expr import Expr, constant_value
from tenloom.ir.visit import substitute
from tenloom.ir.words import WORD_BITS
from tenloom.te.axis import IterVar
from tenloom.te.narrow import int16
from tenloom.te.narrow.products import Blocks, Product
from tenloom.te.tensor import Tensor

_MANTISSA_BITS = 23
# The biased exponent at which the last bit of a float32 counts 1.
_UNIT_EXPONENT = 127 + _MANTISSA_BITS


class Fields(NamedTuple):
    """The row of weights that a sum reads, in blocks of `size`. Without `zero`, zero is the middle value."""

    bits: int
    size: int
    word: Callable[[Expr, Expr], Expr]
    scale: Callable[[Expr], Expr]
    zero: Callable[[Expr], Expr] | None


def places_in_word(bits: int) -> list[int]:
    """Return which of its weights each field of a word holds, from the lowest. Neighbours are 16 bits apart."""
    count = WORD_BITS // bits
    return [*range(0, count, 2), *range(1, count, 2)]


def in_float32(product: Product, axis: IterVar, data: Expr, weights: Fields) -> Tensor:
    """Rewrite a GEMM. A field is widened where it lies: it is given the exponent that makes its lowest bit 1."""
    bits, per_word = weights.bits, WORD_BITS // weights.bits
    blocks = Blocks(product.op.formula.spans[axis].extent, weights.size)

    def term(b: Expr, j: Expr, f: Expr) -> Expr:
        word, lowest = weights.word(b, j) >> ops.cast("int32", f % 2 * 16), ops.cast("int32", f // 2 * bits)
        exponent = _UNIT_EXPONENT - lowest << _MANTISSA_BITS
        weight = ops.reinterpret("float32", word & (1 << bits) - 1 << lowest | exponent)
        if weights.zero is None:
            weight -= ops.reinterpret("float32", 1 << bits - 1 << lowest | exponent)
        else:
            weight = weight - ops.reinterpret("float32", exponent) - weights.zero(b).astype("float32")
        datum = blocks.padded(lambda k: substitute(data, {axis.var: k}), b, j * per_word + f)
        return ops.binary("scale", datum * weight, weights.scale(b).astype("float32"))

    return product.summing(axis, [blocks.number, weights.size // per_word, per_word], term)


def in_int16(product: Product, axis: IterVar, data: Expr, weights: Fields) -> Tensor:
    """Rewrite a GEMM. Weights of 8 bits are too small for any int32 sum of a block to overflow."""
    bits, pairs, length = weights.bits, WORD_BITS // weights.bits // 2, product.op.formula.spans[axis].extent
    count = constant_value(Blocks(length, weights.size).number) or 1
    joined = max(n for n in range(1, max(1, int16.LONGEST_BLOCK // weights.size) + 1) if count % n == 0)
    blocks = Blocks(length, joined * weights.size)
    rows = int16.quantized_data(
        product.rows_of(data, axis).flattened(product.factors[1]), blocks, pairs_neighbours=True
    )

    def term(outer: Expr, inner: Expr, j: Expr, f: Expr) -> Expr:
        b = outer * joined + inner
        fields = weights.word(b, j) >> ops.cast("int32", f * bits) & ((1 << bits) - 1) * 0x10001
        zero = ops.const(1 << bits - 1, "int32") if weights.zero is None else weights.zero(b).astype("int32")
        datum = rows.word(outer, inner * (weights.size // 2) + j * pairs + f)
        centred = ops.binary("sub_s16", fields, zero * 0x10001)
        return int16.scaled_dot(datum, centred, weights.scale(b).astype("float32"), rows.scale(outer))

    return product.summing(axis, [blocks.number, joined, weights.size // 2 // pairs, pairs], term)
