"""Operators that give the same elements another shape or order."""

from collections.abc import Iterator, Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import ONE, StringImm, node
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import (
    Size,
    as_size,
    as_sizes,
    axes_of,
    axis_of,
    constant,
    divisor,
    is_below,
    lowest_terms,
    ravel,
    refuse,
    replaced,
    same_size,
    shape_of,
    shapes,
    unravel,
    updated,
    volume,
)
from tenloom.topi.stages import BROADCAST, Position, define

__all__ = [
    "expand_dims", "expand_like", "flip", "layout_transform", "repeat", "reshape", "roll", "sliding_window", "squeeze",
    "tile", "transpose",
]  # fmt: skip


def _completed(a: Tensor, newshape: Any) -> list[Size]:
    """Return a new shape with its -1 worked out."""
    shape = as_sizes(newshape)
    unknown = [axis for axis, size in enumerate(shape) if is_below(size, 0)]
    if not unknown:
        return shape
    others = replaced(shape, unknown[0])
    if len(unknown) > 1 or shape[unknown[0]] != -1 or 0 in others:
        what = f"cannot work out the shape {shape} for {shapes(a)}"
        raise refuse("reshape", what, "One size may be -1, if the others are positive.")
    total, known = lowest_terms(shape_of(a), others)
    return replaced(shape, unknown[0], as_size(total // known))


def _matching_runs(old: Sequence[Size], new: Sequence[Size]) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes into the shortest runs of equal volume. Indices then need no arithmetic across runs."""
    old_start = new_start = 0
    new_volumes = [volume(new[:end]) for end in range(len(new))]
    for old_end in range(1, len(old)):
        so_far = volume(old[:old_end])
        for new_end in range(new_start + 1, len(new)):
            if same_size(so_far, new_volumes[new_end]):
                yield slice(old_start, old_end), slice(new_start, new_end)
                old_start, new_start = old_end, new_end
                break
    yield slice(old_start, None), slice(new_start, None)


def reshape(a: Tensor, newshape: Any) -> Tensor:
    """Reshape a tensor, in row-major order. One dimension may be -1, to be inferred."""
    shape = _completed(a, newshape)
    surplus = as_size(volume(a.shape) - volume(shape))
    mismatch = f"{shapes(a)} does not have as many elements as the shape {as_sizes(newshape)}"
    if isinstance(surplus, int) and surplus:
        raise refuse("reshape", mismatch)
    old_axes, new_axes = ([n for n, size in enumerate(each) if size != 1] for each in (shape_of(a), shape))
    old, new = [shape_of(a)[n] for n in old_axes], [shape[n] for n in new_axes]

    def element(at: Position) -> Any:
        moving, source = [at[n] for n in new_axes], []
        for old_run, new_run in _matching_runs(old, new):
            source += unravel(ravel(moving[new_run], new[new_run]), old[old_run])
        position = updated([0] * a.ndim, old_axes, source)
        if isinstance(surplus, int):
            return a(*position)
        # Whether the volumes agree depends on the symbols, so it is checked when the kernel runs.
        zero = node("checked", "int64", surplus, ONE, StringImm(f"reshape: {mismatch}"))
        return a(*position[:-1], position[-1] + zero) if position else te.if_then_else(zero.equal(0), a(), a())

    return define(shape, element, "T_reshape")


def transpose(a: Tensor, axes: Any = None) -> Tensor:
    """Permute the axes. By default they are reversed."""
    order = list(range(a.ndim))[::-1] if axes is None else axes_of("transpose", axes, a)
    if len(order) != a.ndim:
        raise refuse("transpose", f"the axes {list(axes)} are not all those of {shapes(a)}")
    return define([a.shape[axis] for axis in order], lambda at: a(*updated(at, order, at)), "T_transpose")


def expand_dims(a: Tensor, axis: Any, num_newaxis: int = 1) -> Tensor:
    """Insert axes of size 1 before `axis`. An axis of -1 is after the last."""
    first, count = axis_of("expand_dims", axis, a, 1), constant("expand_dims", "num_newaxis", num_newaxis, 0)
    shape = [*a.shape[:first], *[1] * count, *a.shape[first:]]
    return define(shape, lambda at: a(*at[:first], *at[first + count :]), "T_expand_dims", BROADCAST)


def expand_like(a: Tensor, shape_like: Tensor, axis: Any) -> Tensor:
    """Broadcast a tensor along new axes, to the shape of another."""
    added = axes_of("expand_like", axis, shape_like)
    kept = [each for each in range(shape_like.ndim) if each not in added]
    if len(kept) != a.ndim or not all(map(same_size, a.shape, [shape_like.shape[each] for each in kept])):
        raise refuse("expand_like", f"{shapes(a, shape_like)} differ by more than the axes {added}")
    return define(shape_like.shape, lambda at: a(*(at[each] for each in kept)), "T_expand_like", BROADCAST)


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    """Remove axes of size 1, by default all of them."""
    ones = [each for each, size in enumerate(shape_of(a)) if size == 1]
    removed = ones if axis is None else axes_of("squeeze", axis, a)
    for each in set(removed) - set(ones):
        raise refuse("squeeze", f"axis {each} of {shapes(a)} does not have size 1")
    kept = [each for each in range(a.ndim) if each not in removed]
    return define([a.shape[each] for each in kept], lambda at: a(*updated([0] * a.ndim, kept, at)), "T_squeeze")


def flip(a: Tensor, axis: Any = 0) -> Tensor:
    """Reverse the order along one axis or several."""
    axes = axes_of("flip", axis, a)
    return define(a.shape, lambda at: a(*updated(at, axes, [a.shape[n] - 1 - at[n] for n in axes])), "T_flip")


def roll(a: Tensor, shift: Any, axis: Any) -> Tensor:
    """Move elements along an axis. Those that pass the end come back at the start."""
    along = axis_of("roll", axis, a)
    size = divisor(shape_of(a)[along])
    return define(a.shape, lambda at: a(*replaced(at, along, (at[along] - shift) % size)), "T_roll")


def tile(a: Tensor, reps: Any) -> Tensor:
    """Repeat the whole tensor along each axis. Shape and `reps` are matched from the right."""
    counts = as_sizes(reps)
    if any(is_below(count, 0) for count in counts):
        raise refuse("tile", f"the repetitions {counts} of {shapes(a)} must not be negative")
    rank = max(a.ndim, len(counts))
    counts, sizes = [1] * (rank - len(counts)) + counts, [1] * (rank - a.ndim) + shape_of(a)

    def element(at: Position) -> Any:
        wrapped = [i if count == 1 else i % divisor(size) for i, count, size in zip(at, counts, sizes, strict=True)]
        return a(*wrapped[rank - a.ndim :])

    return define([size * count for size, count in zip(sizes, counts, strict=True)], element, "T_tile", BROADCAST)


def repeat(a: Tensor, repeats: Any, axis: Any) -> Tensor:
    """Repeat each element along an axis."""
    along, count = axis_of("repeat", axis, a), as_size(repeats)
    if is_below(count, 0):
        raise refuse("repeat", f"cannot repeat {shapes(a)} {count} times")
    shape = replaced(a.shape, along, a.shape[along] * count)
    return define(shape, lambda at: a(*replaced(at, along, at[along] // divisor(count))), "T_repeat", BROADCAST)


def sliding_window(data: Tensor, axis: Any, window_shape: Any, strides: Any) -> Tensor:
    """Return every window over the axes from `axis` on: first where it is, then the place within it."""
    first, window = axis_of("sliding_window", axis, data), as_sizes(window_shape)
    steps = [constant("sliding_window", "a stride", step, 1) for step in strides]
    sizes = shape_of(data)[first:]
    if not len(window) == len(steps) == len(sizes) or any(map(is_below, sizes, window)):
        raise refuse("sliding_window", f"the window {window} and strides {steps} do not fit {shapes(data)}")
    counts = [(size - width) // step + 1 for size, width, step in zip(sizes, window, steps, strict=True)]

    def element(at: Position) -> Any:
        places = zip(at[first : data.ndim], steps, at[data.ndim :], strict=True)
        return data(*at[:first], *(start * step + offset for start, step, offset in places))

    return define([*data.shape[:first], *counts, *window], element, "T_sliding_window")


def layout_transform(array: Tensor, src_layout: str, dst_layout: str) -> Tensor:
    """Convert between layouts such as NCHW, NHWC and NCHW4c. A block that is not filled ends in zeros."""
    source, target = DataLayout("layout_transform", src_layout, array), DataLayout("layout_transform", dst_layout)
    if set(source.axes) != set(target.axes):
        raise refuse("layout_transform", f"the layouts {src_layout} and {dst_layout} have different axes")
    sizes = source.sizes(array.shape)
    shape = target.shape(sizes)
    rounded = [axis for axis, size in target.sizes(shape).items() if not same_size(size, sizes[axis])]

    def element(at: Position) -> Any:
        indices = target.joined(at)
        inside = ops.all_of(indices[axis] < sizes[axis] for axis in rounded)
        return te.if_then_else(inside, array(*source.position(indices)), ops.const(0, array.dtype))

    return define(shape, element, "T_layout_trans")
