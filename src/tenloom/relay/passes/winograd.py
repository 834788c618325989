"""Computes 3x3 convolutions with fewer multiplications, by Winograd's minimal filtering.

Each tile of the image is moved to a basis in which convolving is multiplying element by element. Summed over
channels, that is one matrix product for each position in a tile. The weights are moved while compiling.

This changes rounding: a layer's error is a few times that of the direct sum, about 1e-6 in relative norm. An
infinity or a NaN in the image makes NaNs of every tile that it touches. Weights that are not finite stay direct.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import IntImm
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.operator import Operator
from tenloom.relay.passes.movement import inverse, permute
from tenloom.relay.visit import rewrite
from tenloom.topi.nn.padding import pad, window_padding
from tenloom.topi.sizes import greatest, per_axis, unravel

Array = np.ndarray[Any, Any]

_TAPS = 3
# For each size of tile, the points at which polynomials are evaluated, beside infinity. Pairs of opposite
# points share work. These round less than small integers do, and their powers are exact in float32.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}
# Costs in multiply-adds: fetching a weight from memory, and moving an element of a tile to or from the basis.
_FETCH, _MOVE = 18, 18
_FEWEST_CHANNELS = 16
# What a symbolic height or width is taken to be.
_TYPICAL_SIDE = 56


@functools.cache
def _matrices(tile: int) -> tuple[Array, Array, Array]:
    """Return the matrices that move the image to the basis, that move the weights, and that move sums back."""
    points = _POINTS[tile]
    others = [[other for other in points if other != point] for point in points]
    image = [np.pad(polynomial.polyfromroots(roots), (0, 1)) for roots in others] + [polynomial.polyfromroots(points)]
    scales = [1 / math.prod(point - root for root in roots) for point, roots in zip(points, others, strict=True)]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.array(image), evaluation(_TAPS) * np.array([*scales, 1])[:, None], evaluation(tile).T


def _weighted(terms: Sequence[tuple[float, Scalar]]) -> Scalar:
    (factor, total), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * float(factor)
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else total + value * float(factor)
    return total


def _to_basis(row: Array, values: Sequence[Scalar]) -> Scalar:
    """The rows of opposite points differ only in the sign of their odd half."""
    halves = [list(zip(row[start::2], values[start::2], strict=True)) for start in (0, 1)]
    scaled = []
    for half in halves:
        if nonzero := [factor for factor, _ in half if factor]:
            scaled.append((nonzero[-1], _weighted([(factor / nonzero[-1], value) for factor, value in half])))
    return _weighted(scaled)


def _from_basis(row: Array, values: Sequence[Scalar]) -> Scalar:
    """The values at opposite points are only ever added or subtracted."""
    pairs = [
        (row[at], values[at] + values[at + 1] if row[at] == row[at + 1] else values[at] - values[at + 1])
        for at in range(1, len(row) - 1, 2)
    ]
    return _weighted([*pairs, (row[0], values[0]), (row[-1], values[-1])])


def _mixed(source: te.Tensor, dimension: int, matrix: Array, combine: Callable[..., Scalar], name: str) -> te.Tensor:
    """Multiply one dimension by a small matrix, each row of which is written out."""

    def element(*at: Scalar) -> Scalar:
        values = [source(*at[:dimension], position, *at[dimension + 1 :]) for position in range(matrix.shape[1])]
        result = combine(matrix[-1], values)
        for number in reversed(range(len(matrix) - 1)):
            result = ops.conditional("select", at[dimension].equal(number), combine(matrix[number], values), result)
        return result

    result: te.Tensor = te.compute(
        [*source.shape[:dimension], len(matrix), *source.shape[dimension + 1 :]], element, name
    )
    return result


def _convolve(data: te.Tensor, weight: te.Tensor, tile: int, before: Sequence[int], size: Sequence[Any]) -> te.Tensor:
    """Both images have channels last. In between, a tensor is (position, position, tile, channel)."""
    (batch, *sides, channels), (positions, *_, filters) = data.shape, weight.shape
    to_basis, _, from_basis = _matrices(tile)
    down, across = (ops.ceildiv(ops.convert(side), tile) for side in size)
    reach = [count * tile + _TAPS - 1 for count in (down, across)]
    after = [greatest(end - start - side, 0) for end, start, side in zip(reach, before, sides, strict=True)]
    padded = pad(data, [0, *before, 0], [0, *after, 0])

    def element(i: Scalar, j: Scalar, t: Scalar, c: Scalar) -> Any:
        n, y, x = unravel(t, [batch, down, across])
        return padded[n, y * tile + i, x * tile + j, c]

    tiles = te.compute((positions, positions, batch * down * across, channels), element, "tiles")
    basis = _mixed(_mixed(tiles, 0, to_basis, _to_basis, "columns"), 1, to_basis, _to_basis, "basis")
    c = te.reduce_axis((0, channels), "c")
    product = te.compute(
        [*basis.shape[:-1], filters],
        lambda i, j, t, f: te.sum(basis[i, j, t, c] * weight[i, j, c, f], axis=c),
        "product",
    )
    sums = _mixed(_mixed(product, 0, from_basis, _from_basis, "lines"), 1, from_basis, _from_basis, "sums")
    result: te.Tensor = te.compute(
        (batch, *size, filters),
        lambda n, y, x, f: sums[y % tile, x % tile, (n * down + y // tile) * across + x // tile, f],
        "conv2d_winograd",
    )
    return result


_WINOGRAD = Operator("conv2d_winograd", _convolve)


def _best_tile(batch: int, size: Sequence[int], channels: int, filters: int) -> int | None:
    """Larger tiles multiply less but have more weights, which a small image has no time to fetch."""

    def time(tile: int) -> float:
        count, positions = batch * math.prod(-(-side // tile) for side in size), (tile + _TAPS - 1) ** 2
        moving = count * (channels + filters) * _MOVE if tile > 1 else 0
        return positions * (channels * filters * math.hypot(count, _FETCH) + moving)

    best = min([1, *_POINTS], key=time)
    return best if best > 1 and min(channels, filters) >= _FEWEST_CHANNELS else None


def _rule(node: Expr, original: Expr) -> Expr:
    if not isinstance(node, Call) or node.op.name != "nn.conv2d" or not isinstance(node.args[1], Constant):
        return node
    attrs, (data, weight) = node.attrs, node.args
    assert isinstance(weight, Constant)
    plain = sorted(attrs.data_layout) == sorted("NHWC") and sorted(attrs.kernel_layout) == sorted("HWIO")
    if not plain or attrs.out_layout not in ("", attrs.data_layout) or attrs.groups != 1:
        return node
    steps = [step for each in (attrs.strides, attrs.dilation) for step in per_axis("conv2d", "strides", each, 2)]
    taps = weight._array.transpose([attrs.kernel_layout.index(letter) for letter in "HWIO"])
    dtypes = {each.checked_type.dtype for each in (node, data, weight)}
    if steps != [1] * 4 or taps.shape[:2] != (_TAPS, _TAPS) or dtypes != {"float32"}:
        return node
    order = [attrs.data_layout.index(letter) for letter in "NHWC"]
    batch, *size, _ = (node.checked_type.shape[at] for at in order)
    guesses = [side.value if isinstance(side, IntImm) else _TYPICAL_SIDE for side in size]
    tile = _best_tile(batch.value if isinstance(batch, IntImm) else 1, guesses, *taps.shape[2:])
    before, _ = window_padding("conv2d", attrs.padding, [_TAPS] * 2)
    if tile is None or not all(isinstance(each, int) and each >= 0 for each in before) or not np.isfinite(taps).all():
        return node
    matrix = _matrices(tile)[1]
    filters = np.ascontiguousarray(taps.transpose(2, 3, 0, 1)).reshape(-1, _TAPS**2)
    moved = np.kron(matrix, matrix).astype("float32") @ filters.T
    weights = Constant(moved.reshape(len(matrix), len(matrix), *taps.shape[2:]))
    return permute(_WINOGRAD(permute(data, order), weights, tile, before, size), inverse(order))


def use_winograd(function: Function) -> Function:
    """Run the pass."""
    result: Function = rewrite(function, _rule)
    return result
