"""Operators that cut tensors apart and join them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import ONE, Expr
from tenloom.te import Tensor
from tenloom.topi.creation import vector
from tenloom.topi.sizes import (
    Size,
    as_size,
    as_sizes,
    axes_of,
    axis_of,
    ceildiv,
    constant,
    greatest,
    is_below,
    is_sequence,
    least,
    need_choice,
    need_same,
    need_shape,
    refuse,
    replaced,
    same_shape,
    same_size,
    shape_of,
    shapes,
)
from tenloom.topi.stages import Position, as_subscript, checked_index, chosen, define
from tenloom.topi.transform import reshape

__all__ = ["concatenate", "dynamic_strided_slice", "split", "stack", "strided_set", "strided_slice"]

# Exporters write "to the end" as the greatest int32 or int64.
_ENDLESS = 2**31 - 1


class _Run(NamedTuple):
    start: Size
    length: Size
    step: Size


def _bound(value: Any, size: Size, step: int, analyzer: Analyzer) -> Size:
    """Return one end of a slice as a place on the axis."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    place = as_size(value)
    if isinstance(place, Expr):
        # Clamping would hide that `table[:n]` has n rows. If it is out of range, the kernel's checks say so.
        return place + size if analyzer.assuming(*(var >= 1 for var in place.free)).holds(place < 0) else place
    if isinstance(size, Expr) and abs(place) >= _ENDLESS:
        return high if place > 0 else low
    return as_size(least(place, high) if place >= 0 else greatest(place + size, low), analyzer)


def _run(size: Size, begin: Any, end: Any, step: int) -> _Run:
    # Clamping takes a symbolic axis to be non-empty, so that `x[-1:]` has the constant length 1.
    analyzer = Analyzer().assuming(ops.convert(size) >= 1) if isinstance(size, Expr) else Analyzer()
    first, beyond = (0, size) if step > 0 else (size - 1, -1)
    start = first if begin is None else _bound(begin, size, step, analyzer)
    stop = beyond if end is None else _bound(end, size, step, analyzer)
    count = ceildiv(stop - start if step > 0 else start - stop, abs(step))
    if all(bound is None or isinstance(as_size(bound), int) for bound in (begin, end)):
        count = greatest(count, 0)
    return _Run(as_size(start), as_size(count, analyzer), step)


def _runs(name: str, a: Tensor, begin: Any, end: Any, strides: Any, axes: Any, by_size: bool = False) -> list[_Run]:
    lists = [[] if each is None else list(each) if is_sequence(each) else [each] for each in (begin, end, strides)]
    along = axes_of(name, axes, a)
    if max(map(len, lists)) > len(along):
        raise refuse(name, f"begin, end and strides are {lists}, but {len(along)} axes of {shapes(a)} are sliced")
    runs = [_Run(0, size, 1) for size in shape_of(a)]
    for axis, first, last, stride in itertools.zip_longest(along, *lists):
        size, step = runs[axis].length, 1 if stride is None or by_size else constant(name, "a stride", stride)
        if step == 0:
            raise refuse(name, f"the stride along axis {axis} of {shapes(a)} is zero")
        if by_size and last is not None:
            last = None if is_below(as_size(last), 0) else _run(size, first, None, 1).start + as_size(last)
        runs[axis] = _run(size, first, last, step)
    return runs


def strided_slice(
    a: Tensor, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Tensor:
    """Slice as Python does, along `axes` or the leading ones. A symbolic bound must be within its axis.

    With `slice_mode="size"`, `end` holds lengths, of which -1 is all the rest, and every stride is 1.
    Bounds that are tensors go to `dynamic_strided_slice`.
    """
    need_choice("strided_slice", "slice_mode", slice_mode, ("end", "size"))
    if any(isinstance(each, Tensor) for each in (begin, end, strides)):
        if axes is not None or slice_mode != "end":
            raise refuse("strided_slice", 'bounds in tensors take neither axes nor slice_mode="size"')
        return dynamic_strided_slice(a, begin, end, strides)
    runs = _runs("strided_slice", a, begin, end, strides, axes, slice_mode == "size")
    bounds = [bound for each in (begin, end) for bound in (each if is_sequence(each) else [each]) if bound is not None]
    is_symbolic = any(isinstance(as_size(bound), Expr) for bound in bounds)
    return define(
        [run.length for run in runs],
        lambda at: a(*(index * run.step + run.start for index, run in zip(at, runs, strict=True))),
        "T_dynamic_strided_slice_with_axes" if is_symbolic else "T_strided_slice",
    )


def dynamic_strided_slice(a: Tensor, begin: Any, end: Any, strides: Any = None, output_shape: Any = None) -> Tensor:
    """Slice the leading axes by vectors of integers that are read when the kernel runs.

    The result has `output_shape`, or else new symbolic sizes. The kernel stops if they are more than the slice has.
    """
    vectors = [x if x is None or isinstance(x, Tensor) else vector(x, "int64") for x in (begin, end, strides)]
    for each in vectors:
        if each is not None and (each.ndim != 1 or is_below(a.ndim, shape_of(each)[0])):
            raise refuse("dynamic_strided_slice", f"{shapes(each)} is not a vector of bounds for {shapes(a)}")
    runs = [_held_run(size, axis, *vectors) for axis, size in enumerate(shape_of(a))]
    shape = [te.size_var(f"size{n}") for n in range(a.ndim)] if output_shape is None else as_sizes(output_shape)
    if len(shape) != a.ndim:
        raise refuse("dynamic_strided_slice", f"the shape {shape} is not that of a slice of {shapes(a)}")

    def source(index: Expr, run: _Run) -> Any:
        return (
            checked_index(index, run.length, f"the result is larger than the slice of {a.name}") * run.step + run.start
        )

    return define(shape, lambda at: a(*map(source, at, runs)), "T_strided_slice_dynamic")


def _held_run(size: Size, axis: int, *vectors: Tensor | None) -> _Run:
    """Return the slice of one axis whose begin, end and stride are known only when the kernel runs."""
    begin, end, stride = (
        as_subscript(each(axis)) if each is not None and axis < constant("a slice", "its rank", each.shape[0]) else None
        for each in vectors
    )
    step = ONE if stride is None else stride
    backwards = ops.conditional("select", step < 0, 1, 0)

    def bound(place: Expr | None, default: Any) -> Any:
        if place is None:
            return default - backwards
        place = ops.conditional("select", place < 0, place + size, place)
        return greatest(least(place, size - backwards), -backwards)

    start, stop = bound(begin, size * backwards), bound(end, size * (1 - backwards))
    return _Run(start, -((start - stop) // step), step)


def strided_set(a: Tensor, v: Tensor, begin: Any, end: Any, strides: Any = None) -> Tensor:
    """Return `a` with a slice of it replaced by `v`. The bounds are lists, or all of them vectors of integers."""
    if isinstance(begin, Tensor):
        runs = [_held_run(size, axis, begin, end, strides) for axis, size in enumerate(shape_of(a))]
    else:
        runs = _runs("strided_set", a, begin, end, strides, None)
        need_shape("strided_set", v, [run.length for run in runs])

    def element(at: Position) -> Expr:
        inside, source = [], []
        for index, run in zip(at, runs, strict=True):
            source.append((index - run.start) // run.step)
            inside += [source[-1] >= 0, source[-1] < run.length, ((index - run.start) % run.step).equal(0)]
        return te.if_then_else(te.all(*inside), v(*source).astype(a.dtype), a(*at))

    return define(a.shape, element, "T_strided_set")


def _first_of(name: str, tensors: Sequence[Tensor]) -> Tensor:
    if not len(tensors):
        raise refuse(name, "there are no tensors to join")
    first = tensors[0]
    for other in tensors:
        if other.ndim != first.ndim or other.dtype != first.dtype:
            what = f"{shapes(first, other)} are {first.dtype} and {other.dtype}"
            raise refuse(name, what, "They must have one dtype and one number of dimensions.")
    return first


def concatenate(a_tuple: Sequence[Tensor], axis: Any = 0) -> Tensor:
    """Concatenate tensors along an existing axis."""
    first = _first_of("concatenate", a_tuple)
    along = axis_of("concatenate", axis, first)
    for other, each in itertools.product(a_tuple, range(first.ndim)):
        if each != along:
            need_same("concatenate", f"axis {each}", first.shape[each], other.shape[each], first, other)
    parts = [part for part in a_tuple if part.shape[along] != 0] or [first]
    *starts, total = map(as_size, itertools.accumulate((shape_of(part)[along] for part in parts), initial=0))

    def element(at: Position) -> Expr:
        values = [part(*replaced(at, along, at[along] - start)) for part, start in zip(parts, starts, strict=True)]
        return chosen(at[along], starts, values)

    return define(replaced(first.shape, along, total), element, "T_concat")


def stack(a: Sequence[Tensor], axis: Any = 0) -> Tensor:
    """Stack tensors of one shape along a new axis."""
    first = _first_of("stack", a)
    along = axis_of("stack", axis, first, 1)
    for other in a:
        if not same_shape(first.shape, other.shape):
            raise refuse("stack", f"{shapes(first, other)} must have one shape")
    return define(
        [*first.shape[:along], len(a), *first.shape[along:]],
        lambda at: chosen(at[along], range(len(a)), [part(*replaced(at, along)) for part in a]),
        "T_stack",
    )


def split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """Cut a tensor along an axis: into a number of equal parts, or before each of a list of indices."""
    along = axis_of("split", axis, ary)
    size = shape_of(ary)[along]
    if is_sequence(indices_or_sections):
        cuts = list(indices_or_sections)
    else:
        count = constant("split", "the number of sections", indices_or_sections, 1)
        part = as_size(size // count)
        if not same_size(part * count, size):
            if isinstance(size, int):
                raise refuse("split", f"axis {along} of {shapes(ary)} does not divide into {count} equal parts")
            # The reshape checks that it divides, when the kernel runs.
            ary = reshape(ary, replaced(ary.shape, along, part * count))
        cuts = [part * n for n in range(1, count)]

    def piece(run: _Run) -> Tensor:
        shape = replaced(ary.shape, along, run.length)
        return define(shape, lambda at: ary(*replaced(at, along, at[along] + run.start)), "T_split")

    return [piece(_run(shape_of(ary)[along], *ends, 1)) for ends in itertools.pairwise([None, *cuts, None])]
