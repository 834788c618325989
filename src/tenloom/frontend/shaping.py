"""Reshapes, slices and ranges whose arguments may be symbolic or come from data, for any importer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenloom import relay, te
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.base.limits import MAX_SIZE
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.sizes import Shape, Size, Sizes, is_fixed, replaced, shape_of
from tenloom.frontend.tensors import cast, reshaped, window
from tenloom.ir import ops
from tenloom.ir.expr import Expr, constant_value
from tenloom.topi.sizes import lowest_terms

# Exporters write "to the end" as a number at least this large.
_ENDLESS = 10**9


@relay.operator("resolve_shape")
def _resolved(shape: te.Tensor, old: Shape, allowzero: bool) -> Any:
    """Replace each 0 and -1 in a shape by the size that it stands for."""
    sizes = [shape(axis) for axis in range(constant_value(shape.shape[0]) or 0)]
    for axis, size in enumerate([] if allowzero else old[: len(sizes)]):
        sizes[axis] = ops.conditional("select", sizes[axis].equal(0), ops.cast("int64", size), sizes[axis])
    others = math.prod(ops.conditional("select", size.equal(-1), 1, size) for size in sizes)
    rest = ops.cast("int64", math.prod(old)) // te.max(others, 1)

    def element(at: Expr) -> Expr:
        size = sizes[0]
        for axis, other in list(enumerate(sizes))[1:]:
            size = ops.conditional("select", at.equal(axis), other, size)
        return ops.conditional("select", size.equal(-1), rest, size)

    return te.compute(shape.shape, element, "resolve_shape")


def read_shape(reader: SizeReader, old: Shape, shape: relay.Expr, *, allowzero: bool) -> list[Size]:
    """Return the shape that a tensor asks a reshape for as the model runs. Unless `allowzero`, 0 keeps a size."""
    known, read = reader.partial(shape), reader.read(_resolved(cast(shape, "int64"), old, allowzero))
    is_plain = [(isinstance(size, int) and size >= 0) or (isinstance(size, Expr) and size.is_index) for size in known]
    return [size if plain else other for size, plain, other in zip(known, is_plain, read, strict=True)]


def reshape(sizes: Sizes, x: relay.Expr, shape: Sequence[Size]) -> relay.Expr:
    """Give a tensor a shape with as many elements. One size may be -1, for whatever remains."""
    old, new = shape_of(x), list(shape)
    purpose = f"to reshape {list(old)} to {new}"
    if -1 in new:
        free = new.index(-1)
        others = replaced(new, free, 1)
        sizes.require(0 not in others, purpose)
        dividend, divisor = lowest_terms(old, others)
        new[free] = sizes.simplify(dividend // divisor)
    for size in new:
        sizes.require(size >= 0, purpose)
    sizes.common(sizes.product(old), sizes.product(new), purpose)
    return reshaped(x, new)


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


def _strided_by_data(reader: SizeReader, begin: Size, stop: Size, step: Any, size: Size) -> tuple[Size, Size, Size]:
    """Return the first index, the step and the length of a slice that may go either way."""
    sizes, backwards = reader.sizes, ops.conditional("select", step < 0, 1, 0)
    sizes.require(step != 0, "for its step not to be zero")
    bounds = [ops.convert(max(min(each, MAX_SIZE), -MAX_SIZE)) if is_fixed(each) else each for each in (begin, stop)]
    places = [ops.conditional("select", bound < 0, bound + size, bound) for bound in bounds]
    first, last = (te.min(te.max(at, low), size - backwards) for at, low in zip(places, (0, -backwards), strict=True))
    distance, stride = ops.conditional("select", step < 0, first - last, last - first), te.max(te.max(step, -step), 1)
    first, length = reader.named([te.max(first, 0), te.max((distance + stride - 1) // stride, 0)])
    return first, step, length


def sliced(
    reader: SizeReader,
    x: relay.Expr,
    axes: Sequence[int],
    begins: Sequence[Size],
    stops: Sequence[Size],
    strides: Sequence[Size],
) -> relay.Expr:
    """Slice some axes. A negative bound counts from the end, and one beyond either end is moved to it."""
    sizes, shape = reader.sizes, list(shape_of(x))
    if 0 in strides:
        raise ProgramError("its step is zero")
    origin, gaps = [0] * len(shape), [1] * len(shape)
    for axis, begin, stop, step in zip(axes, begins, stops, strides, strict=True):
        if not is_fixed(step):
            origin[axis], gaps[axis], shape[axis] = _strided_by_data(reader, begin, stop, step, shape[axis])
            continue
        backwards = int(step < 0)
        first = _place(sizes, begin, shape[axis], 0, backwards)
        last = _place(sizes, stop, shape[axis], -backwards, backwards)
        distance = first - last if backwards else last - first
        shape[axis] = sizes.greatest((distance + abs(step) - 1) // abs(step), 0)
        if sizes.holds(shape[axis] <= 1) and not is_fixed(shape[axis]) and sizes.may_assume(shape[axis]):
            # So that x[-1:] has one element, which broadcasts and makes a matrix-vector product.
            sizes.require(shape[axis] >= 1, f"to slice a size of {shape_of(x)[axis]} from {begin} to {stop}")
            first, shape[axis] = sizes.simplify(first), 1
        if sizes.is_from_data(begin, stop):
            first, shape[axis] = reader.named([sizes.greatest(first, 0), shape[axis]])
        origin[axis], gaps[axis] = first, 1 if shape[axis] in (0, 1) else step
    whole = tuple(shape) == shape_of(x) and all(gap == 1 for gap in gaps)
    return x if whole else window(x, origin, gaps, shape)


@relay.operator("range_length")
def _range_length(start: te.Tensor, limit: te.Tensor, delta: te.Tensor) -> Any:
    """-1, which no size is, if there is no such range."""

    def length() -> Any:
        if start.dtype in dtypes.FLOATS:
            first, last, step = (each().astype("float64") for each in (start, limit, delta))
            steps = te.ceil((last - first) / step)
            return te.if_then_else(te.abs(steps) < math.inf, te.min(te.max(steps, 0.0), 2.0**62), -1.0).astype("int64")
        first, last, step = (each().astype("int64") for each in (start, limit, delta))
        low, high = (ops.conditional("select", step > 0, *pair) for pair in ((first, last), (last, first)))
        distance, stride = (high - low).astype("uint64"), te.max(te.abs(step).astype("uint64"), 1)
        steps = te.min((distance - 1) // stride + 1, 2**62).astype("int64")
        return ops.conditional("select", step.equal(0), -1, ops.conditional("select", high > low, steps, 0))

    return te.compute((), length, "range_length")


@relay.operator("range_from_data")
def _range(start: te.Tensor, delta: te.Tensor, count: Size) -> Any:
    exact = "float64" if start.dtype in dtypes.FLOATS else "int64"
    first, step = start().astype(exact), delta().astype(exact)
    return te.compute([count], lambda i: (step * i.astype(exact) + first).astype(start.dtype), "range")


def range_from_data(reader: SizeReader, start: relay.Expr, limit: relay.Expr, delta: relay.Expr) -> relay.Expr:
    """Count from one tensor's element towards another's. Each float is rounded once, from float64."""
    start, limit, delta = (reshaped(each, ()) for each in (start, limit, delta))
    return _range(start, delta, *reader.read(_range_length(start, limit, delta)))
