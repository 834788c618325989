"""Operators that cut tensors and pad them."""

import itertools
from collections.abc import Sequence
from typing import Any

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.base.limits import MAX_SIZE
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import Size, Sizes, is_fixed, rank_of, shape_of
from tenloom.frontend.tensors import part, reshaped, scalar_like, window
from tenloom.ir import ops

# Exporters write "to the end" as a number at least this large.
_ENDLESS = 10**9


def _place(sizes: Sizes, bound: Size, size: Size, low: int, short: int) -> Size:
    """Return one end of a slice, kept from `low` to `size - short`."""
    purpose = f"to slice a size of {size} at {bound}"
    if is_fixed(bound):
        if abs(bound) > MAX_SIZE:
            return sizes.simplify(size - short) if bound > 0 else sizes.least(low, size - short)
        if not is_fixed(size) and abs(bound) >= _ENDLESS and (sizes.is_from_data(size) or sizes.may_assume(size)):
            sizes.require(size <= abs(bound) - (bound < 0), purpose)
        return sizes.least(sizes.greatest(bound + size if bound < 0 else bound, low), size - short)
    if not sizes.may_assume(bound, size):
        place = sizes.simplify(ops.conditional("select", bound < 0, bound + size, bound))
        return sizes.least(sizes.greatest(place, low), size - short)
    from_end = sizes.holds(bound <= 0) and not sizes.holds(bound >= 0)
    sizes.require(bound < 0 if from_end else bound >= 0, purpose)
    place = bound + size if from_end else bound
    if is_fixed(size) and bound.free.isdisjoint(sizes.counters):
        # The first n rows of a table are n rows, so that later sizes can be matched with n.
        sizes.require(place >= low if from_end else place <= size - short, purpose)
    return sizes.least(sizes.greatest(place, low), size - short)


def _strided_by_data(node: Node, begin: Size, stop: Size, step: Any, size: Size) -> tuple[Size, Size, Size]:
    """Return the first index, the step and the length of a slice that may go either way."""
    sizes, backwards = node.sizes, ops.conditional("select", step < 0, 1, 0)
    sizes.require(step != 0, "for its step not to be zero")
    bounds = [ops.convert(max(min(each, MAX_SIZE), -MAX_SIZE)) if is_fixed(each) else each for each in (begin, stop)]
    places = [ops.conditional("select", bound < 0, bound + size, bound) for bound in bounds]
    first, last = (te.min(te.max(at, low), size - backwards) for at, low in zip(places, (0, -backwards), strict=True))
    distance, stride = ops.conditional("select", step < 0, first - last, last - first), te.max(te.max(step, -step), 1)
    first, length = node.reader.named([te.max(first, 0), te.max((distance + stride - 1) // stride, 0)])
    return first, step, length


@converter("Slice")
def slice_(node: Node, x: relay.Expr, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> relay.Expr:
    begins, stops, shape = node.shape(starts, "start"), node.shape(ends, "end"), list(shape_of(x))
    sliced = node.axes(range(len(begins)) if axes is None else axes, len(shape))
    strides = [1] * len(begins) if steps is None else node.shape(steps, "step")
    if 0 in strides:
        raise ProgramError("its step is zero")
    origin, gaps = [0] * len(shape), [1] * len(shape)
    for axis, begin, stop, step in zip(sliced, begins, stops, strides, strict=True):
        if not is_fixed(step):
            origin[axis], gaps[axis], shape[axis] = _strided_by_data(node, begin, stop, step, shape[axis])
            continue
        backwards = int(step < 0)
        first = _place(node.sizes, begin, shape[axis], 0, backwards)
        last = _place(node.sizes, stop, shape[axis], -backwards, backwards)
        distance = first - last if backwards else last - first
        shape[axis] = node.sizes.greatest((distance + abs(step) - 1) // abs(step), 0)
        if node.sizes.holds(shape[axis] <= 1) and not is_fixed(shape[axis]) and node.sizes.may_assume(shape[axis]):
            # So that x[-1:] has one element, which broadcasts and makes a matrix-vector product.
            node.sizes.require(shape[axis] >= 1, f"to slice a size of {shape_of(x)[axis]} from {begin} to {stop}")
            first, shape[axis] = node.sizes.simplify(first), 1
        if node.sizes.is_from_data(begin, stop):
            first, shape[axis] = node.reader.named([node.sizes.greatest(first, 0), shape[axis]])
        origin[axis], gaps[axis] = first, 1 if shape[axis] in (0, 1) else step
    whole = tuple(shape) == shape_of(x) and all(gap == 1 for gap in gaps)
    return x if whole else window(x, origin, gaps, shape)


def pieces(node: Node, x: relay.Expr, axis: int, lengths: Sequence[Size]) -> list[relay.Expr]:
    """Cut a tensor into parts of given lengths."""
    *starts, total = map(node.sizes.simplify, itertools.accumulate(lengths, initial=0))
    size = shape_of(x)[axis]
    node.sizes.common(total, size, f"to split a size of {size} into {list(lengths)}")
    return [part(x, axis, start, length) for start, length in zip(starts, lengths, strict=True)]


@converter("Split")
def split(
    node: Node, x: relay.Expr, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[relay.Expr, ...]:
    axis, count = node.axis(axis, x), num_outputs or len(node.outputs)
    size = shape_of(x)[axis]
    if split is not None:
        lengths = extents(node, split, "list of lengths")
    elif num_outputs is None:
        lengths = [node.sizes.simplify(size // count)] * count
    else:
        each = node.sizes.simplify((size + count - 1) // count)
        lengths = [node.sizes.least(each, node.sizes.greatest(size - each * n, 0)) for n in range(count)]
    if len(lengths) != len(node.outputs):
        raise ProgramError(f"it makes {len(lengths)} parts for {len(node.outputs)} outputs")
    return tuple(pieces(node, x, axis, lengths))


@converter("Pad")
def pad(
    node: Node, x: relay.Expr, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> relay.Expr:
    node.choice("mode", mode, "constant", "reflect", "edge", "wrap")
    sizes, rank, amounts = node.sizes, rank_of(x), node.shape(pads, "padding")
    padded = range(rank) if axes is None else node.axes(axes, rank)
    if len(amounts) != 2 * len(padded):
        raise ProgramError(f"its padding {amounts} is not two numbers for each of {len(padded)} axes")
    widths: list[tuple[Size, Size]] = [(0, 0)] * rank
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        size = shape_of(x)[axis]
        sizes.require(size + before + after >= 0, f"to pad a size of {size} by {before} and {after}")
        if mode != "constant":  # What is cut off is not there to be repeated.
            cut, cut_after = sizes.greatest(-before, 0), sizes.greatest(-after, 0)
            x = part(x, axis, cut, sizes.simplify(size - cut - cut_after))
            before, after = sizes.greatest(before, 0), sizes.greatest(after, 0)
        widths[axis] = before, after
    if all(width == (0, 0) for width in widths):
        return x
    if mode != "constant":
        return relay.nn.pad(x, widths, pad_mode=mode)
    is_given = isinstance(value, relay.Expr) and shape_of(value) != (0,)
    return relay.nn.pad(
        x, widths, reshaped(value, ()) if is_given else scalar_like(x, value if isinstance(value, float) else 0)
    )
