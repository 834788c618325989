"""Scales blocks of a row by their Euclidean norms, however large or small their elements are."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te.axis import reduce_axis
from tenloom.te.narrow.products import Blocks, Row, Rows
from tenloom.te.reduction import comm_reducer
from tenloom.te.reduction import sum as reduce_sum
from tenloom.te.tensor import Tensor

# Where the largest element lies between these, a sum of squares neither overflows nor vanishes.
SAFE_RANGE = 2.0**-50, 2.0**55
SMALLEST_NORMAL = 2.0**-126
# Magnitudes are ordered by their bits, which puts NaN above all.
PEAK = comm_reducer(lambda a, b: ops.binary("max", a, b), lambda dtype: ops.const(0, dtype), "peak")

BlockElement = Callable[[Row, Expr, Any], Expr]


def magnitude_bits(value: Expr) -> Expr:
    """Return an integer that orders floats by magnitude."""
    return ops.reinterpret("int32", abs(value))


def clamped(value: Expr, low: Any, high: Any) -> Expr:
    """Clamp a value with one instruction for each bound. What a NaN gives does not matter."""
    value = ops.conditional("select", value > low, value, low)
    return ops.conditional("select", value < high, value, high)


def inverse_of(scale: Expr) -> Expr:
    """Return a scale's reciprocal. That of an infinite scale is not 0, so that an infinity keeps its sign."""
    return ops.binary("div", 1.0, ops.conditional("select", scale < 1 / SMALLEST_NORMAL, scale, 1 / SMALLEST_NORMAL))


def in_blocks(rows: Rows, blocks: Blocks) -> BlockElement:
    """Define the rows cut into blocks, and return what reads them."""

    def element(row: Row, b: Expr, j: Expr) -> Expr:
        return blocks.padded(lambda k: rows.element(row, k), b, j)

    return partial(rows.read, rows.define("blocks", [blocks.number, blocks.size], element))


def block_scales(
    rows: Rows, blocks: Blocks, value: BlockElement, norm: float, by_peak: Callable[[Expr], Expr]
) -> Tensor:
    """Define what divides each block down to some norm. Where its squares are out of range, its peak decides."""

    def sum_of_squares(row: Row, b: Expr) -> Any:
        k = reduce_axis((0, blocks.size), "k")
        return reduce_sum(value(row, b, k) * value(row, b, k), axis=k)

    def is_safe(row: Row, b: Expr) -> Expr:
        total = rows.read(squares, row, b)
        return ops.all_of([total > SAFE_RANGE[0] ** 2, total < SAFE_RANGE[1] ** 2])

    def peak(row: Row, b: Expr) -> Any:
        k = reduce_axis((0, ops.conditional("select", is_safe(row, b), 0, blocks.size)), "k")
        return PEAK(magnitude_bits(value(row, b, k)), axis=k)

    def scale(row: Row, b: Expr) -> Expr:
        by_norm = ops.unary("sqrt", rows.read(squares, row, b)) * (1 / norm)
        fallback = by_peak(ops.reinterpret("float32", rows.read(peaks, row, b)))
        return ops.conditional("select", is_safe(row, b), by_norm, fallback)

    squares = rows.define("squares", [blocks.number], sum_of_squares)
    peaks = rows.define("peaks", [blocks.number], peak)
    scales: Tensor = rows.define("scales", [blocks.number], scale)
    return scales
