"""Small steps on graph values that many converters share. All of them take symbolic sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom import relay, te, topi
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.sizes import Shape, Size, Sizes, dtype_of, rank_of, replaced, shape_of
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr
from tenloom.topi.stages import combined

filled = relay.operator("filled")(topi.full)


@relay.operator("window")
def window(data: te.Tensor, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Any:
    """Take `shape` elements, a step apart, from a start on each axis."""
    if any(size is ZERO for size in data.shape):  # Then a shape from data can only be empty.
        return topi.full(shape, data.dtype, 0)
    runs = list(zip(starts, steps, strict=True))
    return te.compute(shape, lambda *at: data(*(i * step + a for i, (a, step) in zip(at, runs, strict=True))), "window")


@relay.operator("count")
def counted(start: Any, step: Any, count: Size, dtype: str) -> Any:
    """Return `count` numbers a step apart, each rounded once."""
    exact = "float64" if dtype in dtypes.FLOATS else "int64"
    first, stride = ops.cast(exact, start), ops.cast(exact, step)
    return te.compute([count], lambda i: (i.astype(exact) * stride + first).astype(dtype), "count")


@relay.operator("bit_shift")
def bit_shift(lhs: te.Tensor, rhs: te.Tensor, left: bool) -> te.Tensor:
    """Shift integers. An amount that is negative, or is their width or more, shifts every bit out."""

    def element(x: Expr, amount: Expr) -> Expr:
        zero, last = ops.const(0, x.dtype), ops.const(dtypes.BITS[x.dtype] - 1, x.dtype)
        fill = x >> last if x.dtype in dtypes.SIGNED and not left else zero
        shifted = ops.binary("shl" if left else "shr", x, amount & last)
        return ops.conditional("select", (amount >= zero) & (amount <= last), shifted, fill)

    return combined("bit_shift", element, lhs, rhs)


def scalar_like(value: relay.Expr, number: float) -> relay.Expr:
    """Return a number as a constant of a tensor's dtype."""
    with np.errstate(over="ignore"):
        return relay.Constant(np.asarray(number).astype(dtypes.to_numpy(dtype_of(value))))


def cast(value: relay.Expr, dtype: str) -> relay.Expr:
    """Convert a tensor's elements, unless they have the dtype already."""
    return value if dtype_of(value) == dtype else value.astype(dtype)


def reshaped(value: relay.Expr, shape: Sequence[Size]) -> relay.Expr:
    """Give a tensor another shape, in which no size has a special meaning."""
    if tuple(shape) == shape_of(value):
        return value
    return filled(shape, dtype_of(value), 0) if 0 in shape else relay.reshape(value, shape)


def transposed(value: relay.Expr, order: Sequence[int]) -> relay.Expr:
    """Put a tensor's axes in an order."""
    return value if list(order) == list(range(rank_of(value))) else relay.transpose(value, list(order))


def along(vector: relay.Expr, axis: int, rank: int) -> relay.Expr:
    """Shape a tensor so that its first axis broadcasts along one axis of a tensor of some rank."""
    return reshaped(vector, [*shape_of(vector), *[1] * (rank - axis - rank_of(vector))])


def part(value: relay.Expr, axis: int, start: Size, count: Size) -> relay.Expr:
    """Take some consecutive elements along one axis."""
    shape = shape_of(value)
    if count == shape[axis] and start == 0:
        return value
    return window(value, replaced([0] * len(shape), axis, start), [1] * len(shape), replaced(shape, axis, count))


def item(value: relay.Expr, axis: int, index: Size) -> relay.Expr:
    """Take one index of an axis, and drop that axis."""
    shape = shape_of(value)
    return reshaped(part(value, axis, index, 1), shape[:axis] + shape[axis + 1 :])


def joined(sizes: Sizes, values: Sequence[relay.Expr], axis: int) -> relay.Expr:
    """Concatenate tensors along an axis, requiring that their other sizes agree."""
    values = [value for value in values if shape_of(value) != (0,)] or values[:1]
    shapes = [shape_of(value) for value in values]
    purpose = f"to join {' and '.join(str(list(shape)) for shape in shapes[:4])} along axis {axis}"
    common = shapes[0]
    for shape in shapes:
        if len(shape) != len(common):
            raise ProgramError(f"it is not possible {purpose}")
        pairs = zip(replaced(common, axis, 1), replaced(shape, axis, 1), strict=True)
        common = tuple(sizes.common(a, b, purpose) for a, b in pairs)
    parts = [sizes.conform(value, replaced(common, axis, shape_of(value)[axis]), "a part") for value in values]
    parts = [each for each in parts if shape_of(each)[axis] != 0] or parts[:1]
    return parts[0] if len(parts) == 1 else relay.concatenate(parts, axis)


def stacked(sizes: Sizes, values: Sequence[relay.Expr], axis: int) -> relay.Expr:
    """Join tensors of one shape along a new axis."""
    return joined(sizes, [reshaped(x, (*shape_of(x)[:axis], 1, *shape_of(x)[axis:])) for x in values], axis)
