"""A 3x3 convolution with fewer multiplications, by Winograd's minimal filtering.

Each tile of the image is moved to a basis in which convolving is multiplying element by element. Summed over
channels, that is one matrix product for each position in a tile. A volume's taps in depth are summed like channels.

Every output of a tile then has the rounding error of the tile's largest pixel, even one outside its window. So a
tile whose pixels differ much in magnitude, or could overflow, is computed by the direct sum instead.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr, constant_value
from tenloom.te.tensor import Tensor
from tenloom.topi.sizes import unravel

Array = np.ndarray[Any, Any]

TAPS = 3
# For each size of tile, the points at which polynomials are evaluated, beside infinity. Pairs of opposite
# points share work. These round less than small integers do, and their powers are exact in float32.
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}
# The widest ratio between two pixels of a tile. Those of trained ResNets stay below 12.
_WIDEST_RATIO = 16.0
# The three transforms together enlarge a value less than 2**16 times.
_LARGEST_MAGNITUDE = 2.0**111


def _matrices(tile: int) -> tuple[Array, Array, Array]:
    return transform_matrices(POINTS[tile], TAPS)


@functools.cache
def transform_matrices(points: tuple[float, ...], taps: int) -> tuple[Array, Array, Array]:
    """Return the matrices that move the image to the basis, that move the weights, and that move sums back."""
    tile = len(points) + 2 - taps
    others = [[other for other in points if other != point] for point in points]
    image = [np.pad(polynomial.polyfromroots(roots), (0, 1)) for roots in others] + [polynomial.polyfromroots(points)]
    scales = [1 / math.prod(point - root for root in roots) for point, roots in zip(points, others, strict=True)]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.array(image), evaluation(taps) * np.array([*scales, 1])[:, None], evaluation(tile).T


def _weighted(terms: Sequence[tuple[float, Expr]]) -> Expr:
    (factor, total), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * float(factor)
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = ops.fma(value, float(factor), total)
    return total


def _to_basis(row: Array, values: Sequence[Expr]) -> Expr:
    """The rows of opposite points differ only in the sign of their odd half."""
    halves = [list(zip(row[start::2], values[start::2], strict=True)) for start in (0, 1)]
    scaled = []
    for half in halves:
        if nonzero := [factor for factor, _ in half if factor]:
            scaled.append((nonzero[-1], _weighted([(factor / nonzero[-1], value) for factor, value in half])))
    return _weighted(scaled)


def _from_basis(row: Array, values: Sequence[Expr]) -> Expr:
    """The values at opposite points are only ever added or subtracted."""
    pairs = [
        (row[at], values[at] + values[at + 1] if row[at] == row[at + 1] else values[at] - values[at + 1])
        for at in range(1, len(row) - 1, 2)
    ]
    return _weighted([*pairs, (row[0], values[0]), (row[-1], values[-1])])


def _mixed(source: Tensor, dimension: int, matrix: Array, combine: Callable[..., Expr], name: str) -> Tensor:
    """Multiply one dimension by a small matrix, each row of which is written out."""

    def element(*at: Expr) -> Expr:
        values = [source(*at[:dimension], position, *at[dimension + 1 :]) for position in range(matrix.shape[1])]
        result = combine(matrix[-1], values)
        for number in reversed(range(len(matrix) - 1)):
            result = ops.conditional("select", at[dimension].equal(number), combine(matrix[number], values), result)
        return result

    result: Tensor = te.compute([*source.shape[:dimension], len(matrix), *source.shape[dimension + 1 :]], element, name)
    return result


def move_weights(weight: Array, tile: int) -> Array:
    """Move weights of the layout HWIO or HWDIO to the basis."""
    matrix = _matrices(tile)[1]
    moved: Array = np.kron(matrix, matrix).astype("float32") @ weight.reshape(TAPS**2, -1)
    return moved.reshape(len(matrix), len(matrix), *weight.shape[2:])


class _Tiling(NamedTuple):
    """How images with channels last are cut into overlapping tiles."""

    tile: int  # Outputs along each side.
    before: Sequence[int]
    grid: Sequence[Expr]  # Images, the planes of a volume, and tiles down and across.

    def read(self, image: Tensor, padding: Any, t: Expr, taps: Sequence[Any], *channel: Any) -> Expr:
        """Return a pixel of the tile of some number. Its taps are down, across and then in depth."""
        (n, *planes, down, across), (i, j, *depth) = unravel(t, self.grid), taps
        corner = zip([*planes, down * self.tile, across * self.tile], [*depth, i, j], self.before, strict=True)
        at = [start + step - pad for start, step, pad in corner]
        sides = zip(at, image.shape[1:], strict=False)
        inside = ops.all_of(part for index, side in sides for part in (index >= 0, index < side))
        return ops.conditional("if_then_else", inside, image(n, *at, *channel), padding)


def _uneven_tiles(data: Tensor, gains: Tensor, depth: Sequence[Expr], tiling: _Tiling) -> Tensor:
    """Mark the tiles that need the direct sum. Magnitudes are ordered by their bits, which puts NaN above all."""
    count, side = ops.product(tiling.grid), tiling.tile + TAPS - 1
    c, i, j = te.reduce_axis((0, gains.shape[0]), "c"), te.reduce_axis((0, side), "i"), te.reduce_axis((0, side), "j")
    magnitudes = te.compute(
        data.shape[:-1],
        lambda *at: te.max(ops.reinterpret("int32", abs(data(*at, c) * gains[c])), axis=c),
        "magnitudes",
    )

    def pixel(t: Expr, i: Expr, j: Expr) -> Expr:
        # Padding counts for neither extreme: -1 is the least as a signed number, and the greatest as an unsigned one.
        planes = itertools.product(*(range(constant_value(size) or 0) for size in depth))
        return functools.reduce(te.max, [tiling.read(magnitudes, -1, t, (i, j, *plane)) for plane in planes])

    pixels = te.compute((count, side, side), pixel, "pixels")
    greatest = te.compute((count,), lambda t: te.max(pixels[t, i, j], axis=[i, j]), "greatest")
    least = te.compute((count,), lambda t: te.min(pixels[t, i, j].astype("uint32"), axis=[i, j]), "least")

    def is_uneven(t: Expr) -> Expr:
        low, high = (ops.reinterpret("float32", each(t)) for each in (least, greatest))
        return ops.unary("not", high <= ops.binary("min", low * _WIDEST_RATIO, _LARGEST_MAGNITUDE))

    result: Tensor = te.compute((count,), is_uneven, "uneven")
    return result


def _winograd_sums(data: Tensor, moved: Tensor, tiling: _Tiling) -> Tensor:
    to_basis, _, from_basis = _matrices(tiling.tile)
    positions, summed, filters, count = moved.shape[:2], moved.shape[2:-1], moved.shape[-1], ops.product(tiling.grid)
    tiles = te.compute(
        (*positions, count, *summed),
        lambda *at: tiling.read(data, 0.0, at[2], (*at[:2], *at[3:-1]), at[-1]),
        "tiles",
    )
    basis = _mixed(_mixed(tiles, 0, to_basis, _to_basis, "columns"), 1, to_basis, _to_basis, "basis")
    axes = [te.reduce_axis((0, size), name) for size, name in zip(summed, "zc"[-len(summed) :], strict=True)]
    product = te.compute(
        (*positions, count, filters),
        lambda i, j, t, f: te.sum(basis(i, j, t, *axes) * moved(i, j, *axes, f), axis=axes),
        "product",
    )
    return _mixed(_mixed(product, 0, from_basis, _from_basis, "lines"), 1, from_basis, _from_basis, "sums")


def _direct_sums(data: Tensor, weight: Tensor, tiling: _Tiling, wanted: Tensor) -> Tensor:
    """A tile that is not wanted has no terms."""

    def element(i: Expr, j: Expr, t: Expr, f: Expr) -> Any:
        names = ("dy", "dx", *["dz"] * (weight.ndim - 4), "c")
        dy, dx, *depth, c = axes = [
            te.reduce_axis((0, ops.conditional("select", wanted(t), extent, 0)), name)
            for extent, name in zip(weight.shape, names, strict=False)
        ]
        return te.sum(tiling.read(data, 0.0, t, (i + dy, j + dx, *depth), c) * weight(*axes, f), axis=axes)

    shape = tiling.tile, tiling.tile, ops.product(tiling.grid), weight.shape[-1]
    result: Tensor = te.compute(shape, element, "direct")
    return result


def convolve(
    data: Tensor, weight: Tensor, moved: Tensor, gains: Tensor, tile: int, before: Sequence[int], size: Sequence[Any]
) -> Tensor:
    """Both images have channels last. In between, a tensor is (position, position, tile, channel).

    `moved` is `weight` in the basis. A pixel's magnitude is the greatest of its channels, each times its gain.
    Gains are at least 1, and at least the sum of any filter's absolute weights.
    """
    grid = [data.shape[0], *map(ops.convert, size[:-2]), *(ops.ceildiv(ops.convert(side), tile) for side in size[-2:])]
    tiling = _Tiling(tile, before, grid)
    uneven = _uneven_tiles(data, gains, weight.shape[2:-2], tiling)
    sums, direct = _winograd_sums(data, moved, tiling), _direct_sums(data, weight, tiling, uneven)

    def element(*position: Expr) -> Expr:
        *leading, y, x, f = position
        t = ops.row_major([*leading, y // tile, x // tile], grid)
        at = y % tile, x % tile, t, f
        return ops.conditional("select", uneven(t), direct(*at), sums(*at))

    result: Tensor = te.compute((data.shape[0], *size, weight.shape[-1]), element, "conv2d_winograd")
    return result
