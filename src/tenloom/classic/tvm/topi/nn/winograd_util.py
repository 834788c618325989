"""Winograd convolution with weights that the program transforms itself."""

from typing import Any

import numpy as np

from tenloom import te, topi
from tenloom.classic.tvm.topi.utils import const_matrix
from tenloom.te import Tensor
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.nn.winograd import transform_matrices
from tenloom.topi.sizes import need_rank, need_same, per_axis, refuse, shape_of
from tenloom.topi.stages import Position, define, need_float, spans

__all__ = ["conv2d_winograd_weight_transform", "winograd_transform_matrices"]

# The points at which polynomials are evaluated, beside infinity. A tile takes as many as it needs.
_POINTS = (0.0, -1.0, 1.0, 0.5, -2.0, -0.5, 2.0, 0.25, -4.0)


def winograd_transform_matrices(tile_size: Any, kernel_size: Any, out_dtype: str) -> tuple[Tensor, ...]:
    """Return A, B and G, for which `A.T @ ((G @ g) * (B.T @ d))` correlates a tile `d` with the taps `g`."""
    count = int(tile_size) + int(kernel_size) - 2
    if min(tile_size, kernel_size) < 2 or count > len(_POINTS):
        what = f"a tile of {tile_size} and a kernel of {kernel_size} must each be 2 or more, and at most 11 together"
        raise refuse("winograd", what)
    image, weights, sums = transform_matrices(_POINTS[:count], int(kernel_size))
    named = {"A": sums.T, "B": image.T, "G": weights}
    return tuple(const_matrix(np.array(matrix, out_dtype), name) for name, matrix in named.items())


def conv2d_winograd_weight_transform(kernel: Tensor, tile_size: int) -> Tensor:
    """Move square kernels [filters, channels, taps, taps] to the basis, as [points, points, filters, channels]."""
    need_rank("conv2d_winograd_weight_transform", kernel, 4)
    need_float("conv2d_winograd_weight_transform", kernel)
    *outer, taps, width = shape_of(kernel)
    need_same("conv2d_winograd_weight_transform", "the kernel's width", width, taps, kernel)
    g, (y, x) = winograd_transform_matrices(tile_size, taps, kernel.dtype)[2], spans([taps, taps])

    def element(at: Position) -> Any:
        return te.sum(kernel(*at[2:], y, x) * g(at[0], y) * g(at[1], x), axis=[y, x])

    return define([g.shape[0], g.shape[0], *outer], element, "transform_weight")


def convolve_transformed(
    data: Tensor, weight: Tensor, tile: int, strides: Any, padding: Any, dilation: Any, out_dtype: Any
) -> Tensor:
    """Convolve NCHW data with a result of `conv2d_winograd_weight_transform`."""
    name, dtype = "conv2d_winograd", str(out_dtype or data.dtype)
    for each in (data, weight):
        need_rank(name, each, 4)
        need_float(name, each)
    if per_axis(name, "strides", strides, 2) + per_axis(name, "dilation", dilation, 2) != [1] * 4:
        raise refuse(name, "the strides and the dilation must be 1")
    (batch, channels, *sizes), (points, width, filters, depth) = shape_of(data), shape_of(weight)
    need_same(name, "the transformed kernel's width", width, points, weight)
    need_same(name, "the channels", depth, channels, weight)
    a, b, _ = winograd_transform_matrices(tile, taps := points - tile + 1, dtype)
    before, after = window_padding(name, padding, [taps, taps])
    results = [size + first + last - taps + 1 for size, first, last in zip(sizes, before, after, strict=True)]
    tiles = [(size + tile - 1) // tile for size in results]
    after = [last + count * tile - size for last, count, size in zip(after, tiles, results, strict=True)]
    padded = topi.nn.pad(data, [0, 0, *before], [0, 0, *after])
    y, x, c, p, q = spans([points, points, channels, points, points])

    def to_basis(at: Position) -> Any:
        pixel = padded(*at[2:4], at[4] * tile + y, at[5] * tile + x).astype(dtype)
        return te.sum(pixel * b(y, at[0]) * b(x, at[1]), axis=[y, x])

    def product(at: Position) -> Any:
        return te.sum(weight(*at[:2], at[3], c).astype(dtype) * packed(*at[:3], c, *at[4:]), axis=c)

    def from_basis(at: Position) -> Any:
        total = products(p, q, *at[:2], at[2] // tile, at[3] // tile)
        return te.sum(total * a(p, at[2] % tile) * a(q, at[3] % tile), axis=[p, q])

    packed = define([points, points, batch, channels, *tiles], to_basis, "data_pack")
    products = define([points, points, batch, filters, *tiles], product, "bgemm")
    return define([batch, filters, *results], from_basis, name)
