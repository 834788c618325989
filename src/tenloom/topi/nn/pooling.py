"""Pooling in any number of dimensions, and in any layout that does not split the pooled axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import IterVar, Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.padding import pad, window_padding
from tenloom.topi.reduction import arg_reducer, averaging_dtype, divided
from tenloom.topi.sizes import (
    Size,
    as_size,
    as_sizes,
    ceildiv,
    greatest,
    is_below,
    is_sequence,
    least,
    need_choice,
    per_axis,
    ravel,
    refuse,
    shape_of,
    shapes,
    unravel,
    updated,
)
from tenloom.topi.stages import (
    ELEMWISE,
    Position,
    converted,
    define,
    define_all,
    mapped,
    need_float,
    scalar,
    spans,
    working_dtype,
)

__all__ = [
    "adaptive_pool", "adaptive_pool1d", "adaptive_pool3d", "global_pool", "lp_pool", "max_pool_with_indices", "pool",
    "pool1d", "pool2d", "pool3d",
]  # fmt: skip

_MOST_PADDING = 16


class _Slide(NamedTuple):
    """How a window moves along one dimension."""

    dimension: int
    size: Size
    taps: Size
    step: Size
    gap: Size
    before: Size
    after: Size
    places: Size  # How many positions the window takes.
    overhang: Size  # How far the last may reach beyond the data.

    def start(self, at: Position) -> Any:
        return at[self.dimension] * self.step - self.before

    @property
    def is_mostly_padding(self) -> bool:
        """Whether padding could cost far more than the data, as it does under a window that is larger than that."""
        padding = as_size(self.before + self.overhang)
        return isinstance(padding, int) and padding > max(_MOST_PADDING, self.size if isinstance(self.size, int) else 0)

    def tap(self, at: Position, name: str) -> tuple[IterVar, Any]:
        """Return an axis over a window's taps, and where each lies. If the data is not padded, all lie inside it."""
        if not self.is_mostly_padding:
            k = te.reduce_axis((0, self.taps), name)
            return k, at[self.dimension] * self.step + k * self.gap
        start = as_size(-self.before if self.places == 1 else self.start(at))
        first = greatest(start, 0 if self.gap == 1 else start % self.gap)
        end = least(start + (self.taps - 1) * self.gap + 1, self.size)
        k = te.reduce_axis((0, as_size(greatest(ceildiv(end - first, self.gap), 0))), name)
        return k, first + k * self.gap

    def counted(self, at: Position, include_pad: bool) -> Any:
        """Return how many taps of a window count towards its average."""
        allowed, first, last = self.after if include_pad else 0, 0, self.taps - 1
        if not include_pad and self.before != 0:
            first = greatest(ceildiv(-self.start(at), self.gap), 0)
        if not is_below(self.overhang, allowed + 1):
            last = least((self.size + allowed - 1 - self.start(at)) // self.gap, last)
        return greatest(last - first + 1, 1)


def _dimensions(name: str, data: Tensor, layout: str, rank: int | None = None) -> list[int]:
    """Return the pooled dimensions: the last `rank` of D, H and W, or else all the spatial ones."""
    parsed = DataLayout(name, layout, data)
    return parsed.whole(parsed.spatial if rank is None else "DHW"[-rank:])


def _slides(name: str, data: Tensor, dimensions: Sequence[int], window: Sequence[Any], ceil_mode: bool) -> list[_Slide]:
    roles = zip(("the kernel", "the stride", "the dilation"), window, strict=False)
    taps, steps, gaps = (per_axis(name, role, value, len(dimensions)) for role, value in roles)
    reach = [(count - 1) * gap + 1 for count, gap in zip(taps, gaps, strict=True)]
    slides = []
    for n, (before, after) in enumerate(zip(*window_padding(name, window[3], reach), strict=True)):
        size, step = shape_of(data)[dimensions[n]], steps[n]
        room = as_size(size + before + after - reach[n])
        places = room // step + 1
        if ceil_mode and step != 1:
            places = ceildiv(room, step) + 1
            if not is_below(step + after, reach[n] + 1):
                # Rounding up adds no window that would start in the trailing padding.
                places = greatest(least(places, ceildiv(size + before, step)), room // step + 1)
        if is_below(as_size(places), 1):
            raise refuse(name, f"the window spans {reach[n]}, more than axis {dimensions[n]} of {shapes(data)} padded")
        overhang = as_size((places - 1) * step + reach[n] - before - size)
        if not isinstance(overhang, int):
            overhang = after + step - 1 if ceil_mode else after
        slides.append(_Slide(dimensions[n], size, taps[n], step, gaps[n], before, after, as_size(places), overhang))
    return slides


def _slid(data: Tensor, slides: Sequence[_Slide], fill: Any, reduce: Callable[..., Any], name: str) -> Tensor:
    """Reduce each window of the data, padded with `fill`."""
    dimensions, padded = [slide.dimension for slide in slides], data
    margins = [(0, 0) if each.is_mostly_padding else (each.before, greatest(each.overhang, 0)) for each in slides]
    if any(amount != 0 for margin in margins for amount in margin):
        before, after = (updated([0] * data.ndim, dimensions, side) for side in zip(*margins, strict=True))
        padded = pad(data, before, after, fill, "pad_temp")

    def element(at: Position) -> Any:
        taps = [slide.tap(at, f"rv{n}") for n, slide in enumerate(slides)]
        return reduce(padded(*updated(at, dimensions, [place for _, place in taps])), axis=[k for k, _ in taps])

    return define(updated(data.shape, dimensions, [slide.places for slide in slides]), element, name, name)


def _wide_sum(value: Expr, axis: Sequence[IterVar]) -> Any:
    return te.sum(value.astype(averaging_dtype(value.dtype)), axis=axis)


def _pooling(name: str, rank: int | None, default_layout: str) -> Callable[..., Tensor]:
    def function(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = default_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        """Take the "max" or the "avg" of each window.

        `ceil_mode` adds a last, partial window, unless it would start in the padding.
        What it covers beyond the padding never counts towards an average.
        """
        need_choice(name, "pool_type", pool_type, ("max", "avg"))
        slides = _slides(
            name, data, _dimensions(name, data, layout, rank), (kernel, stride, dilation, padding), ceil_mode
        )
        if pool_type == "max":
            return _slid(data, slides, ops.extreme(data.dtype, greatest=False), te.max, "pool_max")
        total = _slid(data, slides, 0, _wide_sum, "pool_sum")

        def average(at: Position) -> Expr:
            return divided(total(*at), math.prod(slide.counted(at, count_include_pad) for slide in slides), data.dtype)

        return define(total.shape, average, "pool_avg", ELEMWISE)

    function.__name__ = name
    return function


pool = _pooling("pool", None, "NCHW")
pool1d = _pooling("pool1d", 1, "NCW")
pool2d = _pooling("pool2d", 2, "NCHW")
pool3d = _pooling("pool3d", 3, "NCDHW")


def window_sums(
    data: Tensor, window: Sequence[Any], ceil_mode: bool, layout: str
) -> tuple[Tensor, Callable[[Position], Any]]:
    """Return the int32 sum of each (kernel, stride, dilation, padding) window, and how many of its taps are data."""
    slides = _slides("avg_pool", data, _dimensions("avg_pool", data, layout), window, ceil_mode)
    total = _slid(data, slides, 0, lambda value, axis: te.sum(value.astype("int32"), axis=axis), "pool_sum")
    return total, lambda at: math.prod(slide.counted(at, include_pad=False) for slide in slides)


def lp_pool(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    p: float = 2,
    ceil_mode: bool = False,
    layout: str = "NCHW",
) -> Tensor:
    """Take the p-norm of each window."""
    need_float("lp_pool", data)
    if p <= 0:
        raise refuse("lp_pool", f"p must be positive, but is {p}")
    slides = _slides(
        "lp_pool", data, _dimensions("lp_pool", data, layout), (kernel, stride, dilation, padding), ceil_mode
    )
    dtype = working_dtype(data.dtype)

    def raised(x: Expr, power: float) -> Expr:
        return x if power == 1 else x * x if power == 2 else te.sqrt(x) if power == 0.5 else x ** scalar(power, dtype)

    powers = mapped(converted(data, dtype), lambda x: raised(te.abs(x), p), "pool_power")
    total = _slid(powers, slides, 0, te.sum, "pool_sum")
    return mapped(total, lambda x: raised(x, 1 / p).astype(data.dtype), "pool_lp")


def max_pool_with_indices(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    column_major: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the maximum of each window, and where it first occurs in the flattened data, as int64.

    With `column_major`, that number counts the pooled axes in the reverse order.
    """
    dimensions = _dimensions("max_pool", data, layout)
    slides = _slides("max_pool", data, dimensions, (kernel, stride, dilation, padding), ceil_mode)
    reducer = arg_reducer(greatest=True, last=False)

    def element(at: Position) -> Any:
        taps = [slide.tap(at, f"rv{n}") for n, slide in enumerate(slides)]
        ks = [k for k, _ in taps]
        window = [place - (0 if s.is_mostly_padding else s.before) for s, (_, place) in zip(slides, taps, strict=True)]
        inside = ops.all_of((index >= 0) & (index < slide.size) for index, slide in zip(window, slides, strict=True))
        source = updated(at, dimensions, window)
        return reducer((ravel(source, data.shape).astype("int64"), data(*source)), axis=ks, where=inside)

    shape = updated(data.shape, dimensions, [slide.places for slide in slides])
    numbers, values = define_all(shape, element, "pool_max_pair", "pool_max")
    order = updated(range(data.ndim), dimensions, dimensions[::-1])

    def renumbered(number: Expr) -> Expr:
        source = unravel(ops.as_index(number), data.shape)
        return ravel([source[axis] for axis in order], [data.shape[axis] for axis in order]).astype("int64")

    return mapped(values, lambda x: x, "pool_max"), mapped(
        numbers, renumbered if column_major else lambda x: x, "pool_index"
    )


def _adaptive(name: str, data: Tensor, dimensions: Sequence[int], output_size: Any, pool_type: str) -> Tensor:
    need_choice(name, "pool_type", pool_type, ("max", "avg"))
    sizes = [shape_of(data)[dimension] for dimension in dimensions]
    if is_sequence(output_size) and len(output_size) == len(sizes):
        output_size = [size if wanted is None else wanted for wanted, size in zip(output_size, sizes, strict=True)]
    counts = per_axis(name, "output_size", output_size, len(sizes))

    def windows(at: Position) -> tuple[list[Any], list[Any]]:
        starts, lengths = [], []
        for dimension, size, count in zip(dimensions, sizes, counts, strict=True):
            index, even = 0 if count == 1 else at[dimension], as_size(size % count) == 0
            starts.append(index * (size // count) if even else index * size // count)
            lengths.append(size // count if even else ceildiv((index + 1) * size, count) - starts[-1])
        return starts, as_sizes(lengths)

    def element(at: Position) -> Any:
        starts, lengths = windows(at)
        ks = spans(lengths, [f"rv{n}" for n in range(len(lengths))])
        value = data(*updated(at, dimensions, [k + start for k, start in zip(ks, starts, strict=True)]))
        return te.max(value, axis=ks) if pool_type == "max" else _wide_sum(value, ks)

    stage = "adaptive_pool_max" if pool_type == "max" else "adaptive_pool_sum"
    total = define(updated(data.shape, dimensions, counts), element, stage, stage)
    if pool_type == "max":
        return total
    return define(
        total.shape,
        lambda at: divided(total(*at), math.prod(windows(at)[1]), data.dtype),
        "adaptive_pool_avg",
        ELEMWISE,
    )


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Adaptive pooling: pool the spatial axes to a given output size, with windows as even as possible."""
    return _adaptive("adaptive_pool", data, _dimensions("adaptive_pool", data, layout), output_size, pool_type)


def adaptive_pool1d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCW") -> Tensor:
    """Adaptive pooling of W to a given output size."""
    return _adaptive("adaptive_pool1d", data, _dimensions("adaptive_pool1d", data, layout, 1), output_size, pool_type)


def adaptive_pool3d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCDHW") -> Tensor:
    """Adaptive pooling of D, H and W to a given output size."""
    return _adaptive("adaptive_pool3d", data, _dimensions("adaptive_pool3d", data, layout, 3), output_size, pool_type)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Global pooling: reduce each spatial axis to size 1."""
    return _adaptive("global_pool", data, _dimensions("global_pool", data, layout), 1, pool_type)
