"""GEMMs in int16, with a float32 scale for each block of each row.

Two blocks are scaled until the product of their Euclidean norms is just under 2^31. By Cauchy-Schwarz, no int32 sum
then overflows.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.expr import Expr, constant_value
from tenloom.ir.words import joined
from tenloom.te.axis import IterVar, reduce_axis
from tenloom.te.define import compute
from tenloom.te.narrow.norms import (
    PEAK,
    SAFE_RANGE,
    SMALLEST_NORMAL,
    block_scales,
    clamped,
    in_blocks,
    inverse_of,
    magnitude_bits,
)
from tenloom.te.narrow.products import Blocks, Product, Row, Rows
from tenloom.te.reduction import comm_reducer
from tenloom.te.reduction import sum as reduce_sum
from tenloom.te.tensor import Tensor

# The error grows with the root of this, and the cost of scaling falls.
LONGEST_BLOCK = 256
LARGEST = 32_767
# The product of two blocks' norms is below 2^31 by more than rounding can add.
_DATA_NORM, _WEIGHTS_NORM, _EQUAL_NORM = 32_700, 65_000, 46_000
# An input's largest weight may be this far from the typical. Closer balance costs real models accuracy.
_BALANCED = 1 / 16, 16
# Adding this leaves a small number, rounded to an integer, in a float's low bits.
ROUNDER = 1.5 * 2**23

_SQUARES_AND_PEAK = comm_reducer(
    lambda a, b: (a[0] + b[0], ops.binary("max", a[1], b[1])),
    lambda *types: [ops.const(0, each) for each in types],
    "squares_and_peak",
)


class Quantized(NamedTuple):
    """The row that a sum reads. Word j of a block holds element j of each of its halves, or two neighbours."""

    word: Callable[[Expr, Expr], Expr]
    scale: Callable[[Expr], Expr]


def blocks_for(length: Expr) -> Blocks:
    """Cut a row into the fewest blocks, all of one even size."""
    fixed = constant_value(length) or LONGEST_BLOCK
    return Blocks(length, 2 * math.ceil(fixed / math.ceil(fixed / LONGEST_BLOCK) / 2))


def scale_for(squares: Expr, peak_bits: Expr, size: int, norm: float = _EQUAL_NORM) -> Expr:
    """NaN and infinity stay in the scale, which carries them to every sum that reads the block."""
    peak = ops.reinterpret("float32", peak_bits)
    is_safe = (peak > SAFE_RANGE[0]) & (peak < SAFE_RANGE[1])
    by_norm = ops.conditional("select", is_safe, ops.unary("sqrt", squares) * (1 / norm), peak * (size**0.5 / norm))
    return ops.binary("max", ops.binary("max", by_norm, peak * (1 / LARGEST)), SMALLEST_NORMAL)


def rounded_word(pair: Iterable[Expr], inverse: Expr, *, is_bounded: bool = False) -> Expr:
    """Return the word of two floats times the inverse of their scale. Unless they are bounded, they saturate."""
    rounded = [ops.fma(value, inverse, ROUNDER) for value in pair]
    bounded = rounded if is_bounded else [clamped(each, ROUNDER - LARGEST, ROUNDER + LARGEST) for each in rounded]
    return joined([ops.reinterpret("int32", each) for each in bounded])


def quantized_weights(rows: Rows, blocks: Blocks) -> Quantized:
    """Define the quantized values and the scales of the factor that takes the greater norm."""
    half, k, value = blocks.size // 2, reduce_axis((0, blocks.size), "k"), in_blocks(rows, blocks)

    def statistics(row: Row, b: Expr) -> Any:
        return _SQUARES_AND_PEAK((value(row, b, k) * value(row, b, k), magnitude_bits(value(row, b, k))), axis=k)

    squares, peaks = rows.define("statistics", [blocks.number], statistics)

    def scale(row: Row, b: Expr) -> Expr:
        return scale_for(rows.read(squares, row, b), rows.read(peaks, row, b), blocks.size, _WEIGHTS_NORM)

    def word(row: Row, b: Expr, j: Expr) -> Expr:
        return rounded_word((value(row, b, j), value(row, b, j + half)), inverse_of(rows.read(scales, row, b)))

    scales = rows.define("scales", [blocks.number], scale)
    words = rows.define("words", [blocks.number, half], word)
    return Quantized(partial(rows.read, words, rows.own), partial(rows.read, scales, rows.own))


def quantized_data(rows: Rows, blocks: Blocks, *, pairs_neighbours: bool = False) -> Quantized:
    """Define the quantized values and the scales of the factor whose norm fits int16, so its peak seldom matters."""
    half, value = blocks.size // 2, in_blocks(rows, blocks)

    def by_peak(peak: Expr) -> Expr:
        return ops.binary("max", peak * (blocks.size**0.5 / _DATA_NORM), SMALLEST_NORMAL)

    def word(row: Row, b: Expr, j: Expr) -> Expr:
        places = (2 * j, 2 * j + 1) if pairs_neighbours else (j, j + half)
        return rounded_word((value(row, b, at) for at in places), rows.read(inverses, row, b))

    def word_or_scale(row: Row, b: Expr, j: Expr) -> Expr:
        scale = ops.reinterpret("int32", rows.read(scales, row, b))
        return ops.conditional("if_then_else", j < half, word(row, b, j), scale)

    scales = block_scales(rows, blocks, value, _DATA_NORM, by_peak)
    inverses = rows.define("inverses", [blocks.number], lambda row, b: inverse_of(rows.read(scales, row, b)))
    if rows.position < len(rows.shape):
        words = rows.define("words", [blocks.number, half], word)
        return Quantized(partial(rows.read, words, rows.own), partial(rows.read, scales, rows.own))
    # With its scale after its words, a block is one row of one stage, which is made in one pass.
    both = rows.define("words", [blocks.number, half + 1], word_or_scale)
    return Quantized(
        partial(rows.read, both, rows.own), lambda b: ops.reinterpret("float32", rows.read(both, rows.own, b, half))
    )


def _balanced(data: Rows, weights: Rows, length: Expr) -> tuple[Rows, Rows]:
    """Where one input's weights are far from the typical size, move the difference over to that input.

    Otherwise a huge input with tiny weights would leave no bits for the others, and so would the reverse.
    """
    shared = {at: place for at, own in enumerate(weights.own) for place, index in enumerate(data.own) if index is own}
    others = {at: reduce_axis((0, size), "row") for at, size in enumerate(weights.shape) if at not in shared}
    shape, k = [weights.shape[at] for at in shared], reduce_axis((0, length), "k")

    def peak(*at: Expr) -> Any:
        row = dict(zip(shared, at, strict=False)) | {place: axis.var for place, axis in others.items()}
        bits = magnitude_bits(weights.element([row[place] for place in sorted(row)], at[-1]))
        return PEAK(bits, axis=list(others.values())) if others else bits

    peaks = compute([*shape, length], peak, "peaks")
    # A float's bits are nearly its logarithm, so their mean is a geometric one.
    total = compute(shape, lambda *at: reduce_sum(peaks(*at, k).astype("int64"), axis=k), "total")
    count = compute(shape, lambda *at: reduce_sum((peaks(*at, k) > 0).astype("int64"), axis=k), "count")

    def gain(*at: Expr) -> Expr:
        mean = (total(*at[:-1]) // ops.binary("max", count(*at[:-1]), 1)).astype("int32")
        own, typical = ops.reinterpret("float32", peaks(*at)), ops.reinterpret("float32", mean)
        wanted = clamped(own, typical * _BALANCED[0], typical * _BALANCED[1])
        return ops.conditional("select", wanted > 0, own / wanted, 1.0)

    gains = compute(peaks.shape, gain, "gains")

    def weight(row: Row, k: Expr) -> Expr:
        gain = gains(*(row[at] for at in shared), k)
        return ops.conditional("select", gain > 0, weights.element(row, k) / gain, 0.0)

    def datum(row: Row, k: Expr) -> Expr:
        return ops.binary("mul", data.element(row, k), gains(*(row[at] for at in shared.values()), k))

    return replace(data, element=datum), replace(weights, element=weight)


def scaled_dot(first: Expr, second: Expr, *scales: Expr) -> Expr:
    """Return the term of a sum that multiplies two words of int16."""
    term = ops.cast("float32", ops.binary("dot_s16s16", first, second))
    for scale in scales:
        term = ops.binary("scale", term, scale)
    return term


def in_int16(product: Product, axis: IterVar, data: Expr, other: Expr, *, is_constant: bool) -> Tensor:
    """Rewrite a GEMM of `data` and another factor, whose values are finite if it is constant."""
    blocks = blocks_for(product.op.formula.spans[axis].extent)
    rows, others = product.rows_of(data, axis), product.rows_of(other, axis)
    if is_constant:
        rows, others = _balanced(rows, others, blocks.length)
    a, b = quantized_data(rows.flattened(other) if is_constant else rows, blocks), quantized_weights(others, blocks)
    return product.summing(
        axis,
        [blocks.number, blocks.size // 2],
        lambda block, j: scaled_dot(a.word(block, j), b.word(block, j), b.scale(block), a.scale(block)),
    )
