"""Resizing, an axis at a time. Where each result lies in the source is worked out exactly, as a fraction."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.layouts import DataLayout
from tenloom.topi.loops import by_loops
from tenloom.topi.sizes import (
    Size,
    as_size,
    axes_of,
    ceildiv,
    divisor,
    greatest,
    least,
    lowest_terms,
    need_choice,
    per_axis,
    refuse,
    replaced,
    same_size,
    shape_of,
    shapes,
    updated,
)
from tenloom.topi.stages import Position, as_subscript, define, result_dtype, scalar

__all__ = ["resize", "resize1d", "resize2d", "resize3d"]

_METHODS = {
    "nearest_neighbor": 0, "nearest": 0, "linear": 1, "bilinear": 1, "trilinear": 1, "cubic": 2, "bicubic": 2,
}  # fmt: skip
_COORDINATES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric",
    "tf_crop_and_resize",
)  # fmt: skip
_ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "floor": lambda top, bottom: top // bottom,
    "ceil": ceildiv,
    "round": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
    "round_prefer_ceil": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
    "round_prefer_floor": lambda top, bottom: ceildiv(2 * top - bottom, 2 * bottom),
}
_MOST_WRITTEN_OUT = 4


def fraction(value: float) -> Fraction:
    """Return the simple fraction that a float32 stands for: 0.6 is 3/5, although its bits say a little more."""
    simple = Fraction(float(value)).limit_denominator(10_000)
    return simple if np.float32(simple) == np.float32(value) else Fraction(float(np.float32(value)))


def simple_fractions(scale: Tensor) -> Tensor:
    """Like `fraction`, as the model runs: a scalar's numerator and denominator, or zeros unless it is positive."""

    def write(builder: IRBuilder, given: BufferVar, out: BufferVar) -> None:
        # The first convergent of its continued fraction that rounds to it.
        value, (rest, top, bottom) = given[[]], (builder.allocate("float64", [2], name, "local") for name in "rtb")
        rest[0], top[0], top[1], bottom[0], bottom[1] = value.astype("float64"), 1.0, 0.0, 0.0, 1.0
        is_usable = te.all(value > 2.0**-30, value < 2.0**30)
        with builder.while_loop(
            te.all(is_usable, (top[0] / bottom[0]).astype("float32") != value, bottom[0] < 2.0**34)
        ):
            whole = builder.let("whole", te.floor(rest[0]))
            for pair in (top, bottom):
                later = builder.let("later", whole * pair[0] + pair[1])
                pair[1], pair[0] = pair[0], later
            rest[0] = 1.0 / (rest[0] - whole)
        for at, pair in enumerate((top, bottom)):
            out[at] = te.if_then_else(is_usable, pair[0], 0.0).astype("int64")

    return by_loops("simple_fractions", [scale], [([2], "int64")], write)[0]


class _Line(NamedTuple):
    """Says that element `i` of a resized axis is at `(i * slope + offset) / bottom` in the source."""

    dimension: int
    size: Size
    resized: Size
    shrinkage: tuple[Size, Size]
    slope: Any
    offset: Any
    bottom: Any

    def top(self, index: Any) -> Any:
        return index * self.slope + self.offset

    def clamped(self, index: Any) -> Any:
        return greatest(least(index, self.size - 1), 0)

    def rounded(self, rounding: str) -> Callable[[Any], Any]:
        """Return a function from an element to its whole position in the source."""

        def position(index: Any) -> Any:
            return _ROUNDINGS[rounding](self.top(index), self.bottom)

        if isinstance(self.bottom, int):
            return position
        # A table, since a quotient by a symbol is slow both to reason about and to work out for each element.
        table = define([self.resized], lambda at: ops.as_data(position(at[0]), "int64"), "resize_position")
        return lambda index: as_subscript(table(index))

    @property
    def is_identity(self) -> bool:
        return same_size(self.size, self.resized) and same_size(self.slope, self.bottom) and same_size(self.offset, 0)


def _line(dimension: int, size: Size, count: Size, scale: Any, mode: str, window: Sequence[float]) -> _Line:
    ratio = scale if isinstance(scale, tuple | list | None) else fraction(scale).as_integer_ratio()
    p, q = lowest_terms([size], [divisor(count)]) if ratio is None else (ratio[1], divisor(ratio[0]))
    several = least(count - 1, 1)  # 0 if the result has one element, and else 1.
    parts: tuple[Any, Any, Any]
    if mode == "asymmetric":
        parts = p, 0, q
    elif mode in ("align_corners", "tf_crop_and_resize"):
        ends = list(map(fraction, window)) if mode == "tf_crop_and_resize" else [Fraction(0), Fraction(1)]
        unit = math.lcm(*(end.denominator for end in ends))
        first, last = (int(end * unit) * (size - 1) for end in ends)
        alone = first + last if mode == "tf_crop_and_resize" else 0
        steps = greatest(count - 1, 1)
        parts = 2 * (last - first), (2 * first * several + alone * (1 - several)) * steps, 2 * unit * steps
    else:
        shift = {"tf_half_pixel_for_nn": q, "half_pixel_symmetric": size * q - count * p}.get(mode, 0)
        parts = 2 * p, (p - q + shift) * (several if mode == "pytorch_half_pixel" else 1), 2 * q
    return _Line(dimension, size, count, (p, q), *map(as_size, parts))


def cubic_weight(distance: Expr, alpha: float) -> Expr:
    """Return Keys's cubic convolution kernel at a distance that is not negative."""
    near = ((alpha + 2.0) * distance - (alpha + 3.0)) * distance * distance + 1.0
    far = alpha * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
    return ops.conditional("select", distance <= 1.0, near, ops.conditional("select", distance < 2.0, far, 0.0))


class _Filter(NamedTuple):
    radius: int
    alpha: float
    exclude_outside: bool
    antialias: bool
    dtype: str

    def _stretch(self, line: _Line) -> Fraction:
        p, q = line.shrinkage
        if not self.antialias:
            return Fraction(1)
        if not isinstance(p, int) or not isinstance(q, int):
            raise refuse("resize", f"antialiasing needs a constant scale, but {line.size} becomes {line.resized}")
        return max(Fraction(p, q), Fraction(1))

    def along(self, source: Tensor, line: _Line) -> Tensor:
        stretch = self._stretch(line)
        reach = math.ceil(self.radius * stretch)

        below = line.rounded("floor")

        def neighbour(index: Any, tap: Any) -> Any:
            return below(index) + tap + 1 - reach

        def weight(at: Position) -> Expr:
            gap = ops.convert(neighbour(*at) * line.bottom - line.top(at[0])).astype(self.dtype)
            distance = te.abs(gap / scalar(line.bottom, self.dtype)) / float(stretch)
            value = cubic_weight(distance, self.alpha) if self.radius == 2 else ops.binary("max", 1.0 - distance, 0.0)
            inside = line.clamped(neighbour(*at)).equal(neighbour(*at)) if self.exclude_outside else True
            return ops.conditional("select", inside, value, scalar(0, self.dtype))

        weights = raw = define([line.resized, 2 * reach], weight, "resize_weight")
        if self.exclude_outside or stretch > 1:
            j = te.reduce_axis((0, 2 * reach), "j")
            total = define([line.resized], lambda at: te.sum(raw(*at, j), axis=j), "resize_weight_sum", "")
            weights = define(raw.shape, lambda at: raw(*at) / total(at[0]), "resize_weight_share")

        def element(at: Position) -> Any:
            def term(tap: Any) -> Expr:
                place = replaced(at, line.dimension, line.clamped(neighbour(at[line.dimension], tap)))
                return source(*place).astype(self.dtype) * weights(at[line.dimension], tap)

            if 2 * reach <= _MOST_WRITTEN_OUT:
                return sum(map(term, range(1, 2 * reach)), term(0))
            k = te.reduce_axis((0, 2 * reach), "k")
            return te.sum(term(k), axis=k)

        return define(replaced(source.shape, line.dimension, line.resized), element, f"resize_axis{line.dimension}", "")


def rounded_to(value: Expr, dtype: str) -> Expr:
    """Convert an interpolated value. As an integer it is the nearest one that the dtype has."""
    if value.dtype not in dtypes.FLOATS or dtype in dtypes.FLOATS:
        return value.astype(dtype)
    low, high = (scalar(float(end), value.dtype) for end in dtypes.integer_range(dtype))
    return ops.binary("min", ops.binary("max", te.round(value), low), high).astype(dtype)


def interpolation_dtype(dtype: str) -> str:
    """Return a floating-point dtype in which to mix elements of a dtype."""
    return "float32" if dtype == "float32" or dtypes.BITS[dtype] <= 16 else "float64"


def resize(
    data: Tensor,
    size: Any,
    axes: Any = None,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: bool = False,
    extrapolation_value: float = 0.0,
    roi: Any = None,
    scales: Any = None,
    antialias: bool = False,
    out_dtype: Any = None,
) -> Tensor:
    """Resize some axes, by default all, with the methods and the coordinate rules of ONNX's Resize.

    `scales`, if given, place the samples instead of the ratios of the sizes. Each is a number, or a symbolic numerator
    and denominator. `roi` holds a start for each axis
    and then an end for each. `cubic_exclude` gives no weight to neighbours outside the data.
    """
    mode, along = coordinate_transformation_mode, axes_of("resize", axes, data)
    rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
    need_choice("resize", "method", method, _METHODS)
    need_choice("resize", "coordinate_transformation_mode", mode, _COORDINATES)
    need_choice("resize", "rounding_method", rounding, _ROUNDINGS)
    counts, rank, crops = per_axis("resize", "size", size, len(along), 0), len(along), mode == "tf_crop_and_resize"
    window = list(roi) if crops and roi is not None else [0.0] * rank + [1.0] * rank
    factors = [None] * rank if scales is None else list(scales)
    if (
        len(window) != 2 * rank
        or len(factors) != rank
        or any(not 0 < f < math.inf for f in factors if not isinstance(f, tuple | list | None))
    ):
        raise refuse("resize", f"the roi {roi} and the scales {scales} do not fit the axes {along} of {shapes(data)}")
    lines = [_line(n, shape_of(data)[n], counts[k], factors[k], mode, window[k::rank]) for k, n in enumerate(along)]
    if any(line.size == 0 and line.resized != 0 for line in lines):
        raise refuse("resize", f"{shapes(data)} has no elements to resize to {counts}")
    lines = [line for line in lines if not line.is_identity]
    dtype, source = result_dtype(out_dtype, data.dtype), data
    if _METHODS[method]:
        mixer = _Filter(_METHODS[method], cubic_alpha, bool(cubic_exclude), antialias, interpolation_dtype(data.dtype))
        for line in sorted(lines, key=lambda line: -line.dimension):
            source = mixer.along(source, line)

    def element(at: Position) -> Expr:
        tops = [(line, line.top(at[line.dimension])) for line in lines]
        if not _METHODS[method]:
            nearest = [line.clamped(line.rounded(rounding)(at[line.dimension])) for line in lines]
            at = updated(at, [line.dimension for line in lines], nearest)
        inside = ops.all_of((top >= 0) & (top <= (line.size - 1) * line.bottom) for line, top in tops if crops)
        return te.if_then_else(inside, rounded_to(source(*at), dtype), scalar(extrapolation_value, dtype))

    return define(updated(data.shape, along, counts), element, "resize")


def _in_layout(letters: str) -> Callable[..., Tensor]:
    name = f"resize{len(letters)}d"

    def function(
        data: Tensor,
        roi: Any,
        size: Any,
        layout: str = f"NC{letters}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
    ) -> Tensor:
        axes, rules = DataLayout(name, layout, data).whole(letters), (coordinate_transformation_mode, rounding_method)
        cubic = bicubic_alpha, bool(bicubic_exclude)
        return resize(data, size, axes, method, *rules, *cubic, extrapolation_value, roi, out_dtype=out_dtype)

    function.__name__, function.__doc__ = name, f"Resize the axes {letters} of a layout, as `resize` does."
    return function


resize1d, resize2d, resize3d = map(_in_layout, ("W", "HW", "DHW"))
