"""Resizing. Where each row and column comes from is worked out while compiling, with LiteRT's rounding."""

from typing import Any, NamedTuple

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import dtype_of, is_fixed
from tenloom.frontend.tensors import cast, scalar_like
from tenloom.frontend.tflite.files import Array
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.frontend.tflite.operators.windows import need_rank
from tenloom.topi.qnn.fixed_point import rounded

MAX_RESIZED = 1 << 20
_UNIT = 1 << 10  # Of a position, in fixed point.


class _Axis(NamedTuple):
    axis: int
    size: int
    resized: int
    spanned: tuple[int, int]  # So many of the source's steps are so many of the result's.

    def taken(self, x: relay.Expr, indices: Array) -> relay.Expr:
        return relay.take(x, indices.clip(0, self.size - 1).astype("int32"), self.axis)

    def along(self, numbers: Array, dtype: str) -> relay.Expr:
        return relay.Constant(numbers.astype(dtype).reshape(-1, *[1] * (3 - self.axis)))

    def positions(self, offset: float) -> Array:
        return (np.arange(self.resized, dtype="float32") + offset) * (np.float32(self.spanned[0]) / self.spanned[1])


def _axes(node: Node, x: Value, size: Value) -> list[_Axis]:
    need_rank(x, 4)
    counts = size.vector("a size", 2)
    if not is_fixed(*x.shape[1:3]):
        raise UnsupportedError("of a symbolic height or width")
    if not all(0 < each <= MAX_RESIZED for each in (*counts, *x.shape[1:3])):
        raise ProgramError(f"it resizes {list(x.shape[1:3])} to {counts}, and a side is from 1 to {MAX_RESIZED}")
    corners = [int(node.options.align_corners and count > 1) for count in counts]
    axes = zip((1, 2), x.shape[1:3], counts, corners, strict=True)
    return [_Axis(axis, size, count, (size - less, count - less)) for axis, size, count, less in axes]


@converter("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
def nearest(node: Node, x: Value, size: Value) -> Any:
    result = x.expr
    for axis in _axes(node, x, size):
        positions = axis.positions(0.5 * node.options.half_pixel_centers)
        result = axis.taken(result, rounded(positions) if node.options.align_corners else np.floor(positions))
    return result


def _in_fixed_point(x: relay.Expr, axes: list[_Axis], half_pixel: bool, wide: str) -> relay.Expr:
    for axis in axes:
        step = (_UNIT * axis.spanned[0] + axis.spanned[1] // 2) // axis.spanned[1]
        positions = np.arange(axis.resized) * step + (step // 2 - _UNIT // 2) * half_pixel
        below, above = (positions // _UNIT).clip(0), -(-positions // _UNIT)
        share = positions - below * _UNIT
        first, second = (cast(axis.taken(x, each), wide) for each in (below, above))
        x = first * axis.along(_UNIT - share, wide) + second * axis.along(share, wide)
    half = relay.where(x > scalar_like(x, 0), scalar_like(x, _UNIT**2 // 2), scalar_like(x, -(_UNIT**2) // 2))
    return (x + half) / scalar_like(x, _UNIT**2)


def _in_float32(x: relay.Expr, axes: list[_Axis], half_pixel: bool) -> relay.Expr:
    def neighbours(axis: _Axis) -> list[tuple[Array, relay.Expr]]:
        positions = axis.positions(0.5 * half_pixel) - 0.5 * half_pixel
        below = np.floor(positions).clip(0)
        share = positions - below
        return [(below, axis.along(1 - share, "float32")), (np.ceil(positions), axis.along(share, "float32"))]

    def corner(row: Array, column: Array) -> relay.Expr:
        return cast(across.taken(down.taken(x, row), column), "float32")

    (down, across), (rows, columns) = axes, map(neighbours, axes)
    # A product that is rounded from float64 is the same, but cannot be fused with the sum, which would move ties.
    wide = "float32" if dtype_of(x) == "float32" else "float64"
    first, *rest = (
        cast(cast(corner(row, column) * row_share, wide) * cast(column_share, wide), "float32")
        for column, column_share in columns
        for row, row_share in rows
    )
    return sum(rest, first)


@converter("RESIZE_BILINEAR", "ResizeBilinear")
def bilinear(node: Node, x: Value, size: Value) -> Any:
    need_dtype(x, "float32", "uint8", "int8", "int16")
    axes, half_pixel = _axes(node, x, size), bool(node.options.half_pixel_centers)
    if x.dtype in ("int8", "int16"):
        return _in_fixed_point(x.expr, axes, half_pixel, "int32" if x.dtype == "int8" else "int64").astype(x.dtype)
    mixed = _in_float32(x.expr, axes, half_pixel)
    return mixed if x.dtype == "float32" else (mixed + scalar_like(mixed, 0.5)).astype(x.dtype)
