"""Where a buffer's elements lie in its memory. Lowering and the interpreter agree on this."""

from collections.abc import Sequence
from typing import NamedTuple

from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr
from tenloom.ir.stmt import Buffer, Range


class StridedLayout(NamedTuple):
    """The element that comes first in memory, the step along each dimension, and how many elements there are."""

    origin: list[Expr]
    strides: list[Expr]
    size: Expr

    def position(self, indices: Sequence[Expr]) -> Expr:
        """Return how far an element is from the first."""
        position: Expr = ZERO
        for index, start, stride in zip(indices, self.origin, self.strides, strict=True):
            position += (ops.as_index(index) - start) * stride
        return position

    def is_dense(self, shape: Sequence[Expr]) -> bool:
        """Tell whether an element's place in row-major order is its position."""
        dense = dense_strides(shape)
        return all(start is ZERO for start in self.origin) and all(
            extent is ONE or form_of(actual).same_as(form_of(wanted))
            for extent, actual, wanted in zip(shape, self.strides, dense, strict=True)
        )


def layout_of(buffer: Buffer, window: Sequence[Range] = ()) -> StridedLayout:
    """Return the layout of an argument, or of an allocation that needs memory only for a window."""
    window = window or buffer._whole().region
    alignments = {dimension: (factor, offset) for dimension, factor, offset in buffer.alignments}
    strides: list[Expr] = []
    stride: Expr = ONE
    for dimension in reversed(range(len(window))):
        if dimension in alignments:
            factor, offset = alignments[dimension]
            stride = stride + (offset - stride) % factor
        strides.insert(0, stride)
        stride = form_of(stride * window[dimension].extent).to_expr()
    return StridedLayout([span.min for span in window], strides, stride)


def dense_strides(shape: Sequence[Expr]) -> list[Expr]:
    """Return the strides of a row-major array."""
    return [form_of(ops.product(shape[dimension + 1 :])).to_expr() for dimension in range(len(shape))]


def unravelled(indices: Sequence[Expr], shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """Return an index for each dimension, given those or else one that counts in row-major order."""
    if len(indices) == len(shape):
        return tuple(indices)
    rest, found = ops.as_index(indices[0]), []
    for extent in reversed(shape[1:]):
        divisor = ONE if extent is ZERO else extent
        found.append(rest % divisor)
        rest = rest // divisor
    return (rest, *reversed(found)) if shape else ()
