"""Winograd's inner product, for CPUs whose vector adders would sit idle beside their multiply-add units.

    a₀·b₀ + a₁·b₁  =  (a₀ + b₁)·(a₁ + b₀) - a₀·a₁ - b₀·b₁

The last two products are summed once for each row and for each column. A block of a row is cut into thirds. The first
two are multiplied in this way and the last directly, so that three products take two additions and two multiply-adds.
Rows and columns are scaled to a root mean square of 1, since the smaller of two addends would lose its bits.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te.axis import IterVar, reduce_axis
from tenloom.te.narrow.norms import SMALLEST_NORMAL, block_scales, clamped, in_blocks, inverse_of
from tenloom.te.narrow.products import Blocks, Product, Row, Rows
from tenloom.te.reduction import sum as reduce_sum
from tenloom.te.tensor import Tensor

_LONGEST_BLOCK = 1024
# The last two products of a block take away the column's sum and the row's.
CORRECTIONS = 2
# The square of this overflows. Its product with a finite scaled element does not.
_HUGE = 2.0**70


class Columns(NamedTuple):
    """The constant factor. Its blocks end in minus the sum of their pairs' products, and 1."""

    element: Callable[[Expr, Expr, int], Expr]  # Of a block, at a step, in one of its thirds.
    scale: Callable[[Expr], Expr]
    gain: Callable[[Expr], Expr]  # What was divided out of the weights of one input.


def blocks_for(length: int) -> Blocks:
    """Cut a row into the fewest blocks, all of one size."""
    return Blocks(ops.convert(length), math.ceil(length / math.ceil(length / _LONGEST_BLOCK)))


def third_of(blocks: Blocks) -> int:
    """Return the steps that a block takes, with its corrections and zeros before them."""
    return math.ceil((blocks.size + CORRECTIONS) / 3)


def _scaled_rows(rows: Rows, blocks: Blocks) -> Tensor:
    """Define blocks that end in 1, minus the sum of their pairs' products, and their scale."""
    size, third, value = blocks.size, third_of(blocks), in_blocks(rows, blocks)

    def by_peak(peak: Expr) -> Expr:
        """A row of zeros has a scale of zero, which makes its sums exactly zero."""
        return ops.conditional("select", peak.equal(0), 0.0, ops.binary("max", peak * size**-0.25, SMALLEST_NORMAL))

    def inverse(row: Row, b: Expr) -> Expr:
        return inverse_of(ops.binary("max", rows.read(scales, row, b), SMALLEST_NORMAL))

    def scaled(row: Row, b: Expr, j: Expr) -> Expr:
        return ops.binary("mul", value(row, b, j), rows.read(inverses, row, b))

    def products(row: Row, b: Expr) -> Any:
        """Beside an infinity the other elements vanish, so it keeps its sign. A pair of them overflows."""
        k = reduce_axis((0, third), "k")
        first, second = (clamped(scaled(row, b, at), -_HUGE, _HUGE) for at in (k.var, k + third))
        return reduce_sum(first * second, axis=k)

    def element(row: Row, b: Expr, j: Expr) -> Expr:
        total = rows.read(pairs, row, b)
        last = ops.conditional("select", j < 3 * third, total * 0.0 - total, rows.read(scales, row, b))
        end = ops.conditional("select", j < 3 * third - 1, (j >= 3 * third - CORRECTIONS).astype("float32"), last)
        return ops.conditional("if_then_else", j < size, scaled(row, b, j), end)

    scales = block_scales(rows, blocks, value, size**0.5, by_peak)
    inverses = rows.define("inverses", [blocks.number], inverse)
    pairs = rows.define("pairs", [blocks.number], products)
    result: Tensor = rows.define("scaled", [blocks.number, 3 * third + 1], element)
    return result


def in_pairs(product: Product, axis: IterVar, blocks: Blocks, columns: Columns) -> Tensor:
    """Rewrite a GEMM with constant weights as Winograd's inner product."""
    plain, third = product.rows_of(product.factors[0], axis).flattened(product.factors[1]), third_of(blocks)
    rows = replace(plain, element=lambda row, k: ops.binary("mul", plain.element(row, k), columns.gain(k)))
    scaled = _scaled_rows(rows, blocks)

    def term(block: Expr, step: Expr) -> Expr:
        a0, a1, a2 = (rows.read(scaled, rows.own, block, step + part * third) for part in range(3))
        b0, b1, b2 = (columns.element(block, step, part) for part in range(3))
        value = (a0 + b1) * (a1 + b0) + a2 * b2
        for scale in columns.scale(block), rows.read(scaled, rows.own, block, 3 * third):
            value = ops.binary("scale", value, scale)
        return value

    return product.summing(axis, [blocks.number, third], term)
