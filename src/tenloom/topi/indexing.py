"""Operators that read at positions held in another tensor. A position out of range stops the kernel."""

from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import (
    Size,
    as_sizes,
    axis_of,
    broadcast_shape,
    constant,
    divisor,
    greatest,
    is_below,
    least,
    need_choice,
    need_rank,
    need_same,
    refuse,
    replaced,
    shape_of,
    shapes,
    unravel,
    volume,
)
from tenloom.topi.stages import Position, as_subscript, define, scalar, stretched

__all__ = ["adv_index", "gather", "gather_nd", "reverse_sequence", "sequence_mask", "take", "unravel_index"]


def from_either_end(index: Expr, size: Any) -> Expr:
    """Return an index in which -1 is the last. One out of range stays as it is, so that the error shows it."""
    place, size = as_subscript(index), ops.convert(size)
    if place.reads and dtypes.BITS[index.dtype] == 64:  # As an exact index, the sum could overflow.
        place, size = ops.as_data(place, "int64"), ops.as_data(size, "int64")
    return as_subscript(ops.conditional("select", (place < 0) & (place >= -size), place + size, place))


def _placed(index: Expr, size: Size, mode: str) -> Expr:
    if mode == "raise":
        return from_either_end(index, size)
    place = as_subscript(index)
    if mode == "wrap":
        return place % divisor(size)
    return place if mode == "fast" else ops.convert(greatest(least(place, size - 1), 0))


def _batch(name: str, batch_dims: Any, data: Tensor, indices: Tensor, first: int = 0) -> int:
    """Return the number of leading axes that data and indices share. Those of the indices start at `first`."""
    count = constant(name, "batch_dims", batch_dims)
    count += indices.ndim if count < 0 else 0
    if not 0 <= count <= min(data.ndim, indices.ndim - first):
        raise refuse(name, f"batch_dims is {batch_dims}, which does not fit {shapes(data, indices)}")
    for axis in range(count):
        need_same(name, f"batch axis {axis}", data.shape[axis], indices.shape[first + axis], data, indices)
    return count


def take(a: Tensor, indices: Tensor, axis: Any = None, batch_dims: int = 0, mode: str = "clip") -> Tensor:
    """Select along an axis, or from the flattened tensor.

    An index out of range is moved to the nearest end ("clip"), wraps around ("wrap") or is an error
    ("fast"). "raise" is like "fast", except that negative indices count from the end.
    """
    need_choice("take", "mode", mode, ("clip", "wrap", "fast", "raise"))
    if axis is None:
        size = volume(a.shape)
        return define(indices.shape, lambda at: a(*unravel(_placed(indices(*at), size, mode), a.shape)), "T_take")
    along, batch = axis_of("take", axis, a), _batch("take", batch_dims, a, indices)
    if batch > along:
        raise refuse("take", f"axis {along} is one of the {batch} batch axes of {shapes(a, indices)}")
    after = along + indices.ndim - batch

    def element(at: Position) -> Expr:
        index = indices(*at[:batch], *at[along:after])
        return a(*at[:along], _placed(index, shape_of(a)[along], mode), *at[after:])

    return define(replaced(a.shape, along, *indices.shape[batch:]), element, "T_take")


def need_within(name: str, data: Tensor, indices: Tensor, along: int) -> None:
    """Refuse indices that, on the axes other than their own, reach beyond the data."""
    if data.ndim != indices.ndim or any(map(is_below, *(replaced(shape_of(t), along) for t in (data, indices)))):
        what = f"{shapes(data, indices)} do not fit"
        raise refuse(name, what, f"The indices need the data's rank, and no greater size except on axis {along}.")


def gather(data: Tensor, axis: Any, indices: Tensor) -> Tensor:
    """Gather elements along one axis, as `torch.gather` does. A negative index counts from the end."""
    along = axis_of("gather", axis, data)
    need_within("gather", data, indices, along)
    size = data.shape[along]
    return define(indices.shape, lambda at: data(*replaced(at, along, from_either_end(indices(*at), size))), "T_gather")


def coordinate_count(name: str, data: Tensor, indices: Tensor, batch: int = 0) -> int:
    """Return how many axes of the data the indices address: the size of their first axis."""
    count = shape_of(indices)[0]
    if not isinstance(count, int) or batch + count > data.ndim:
        what = f"{shapes(data, indices)} do not fit"
        raise refuse(name, what, "The indices' first size must be a constant: how many axes of the data they address.")
    return count


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Gather slices at the coordinates along the first axis of `indices`. A negative one counts from the end."""
    need_rank("gather_nd", indices, 1, or_more=True)
    batch = _batch("gather_nd", batch_dims, a, indices, first=1)
    count, rank = coordinate_count("gather_nd", a, indices, batch), indices.ndim - 1

    def element(at: Position) -> Expr:
        place = [from_either_end(indices(n, *at[:rank]), a.shape[batch + n]) for n in range(count)]
        return a(*at[:batch], *place, *at[rank:])

    return define([*indices.shape[1:], *a.shape[batch + count :]], element, "T_gather_nd")


def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Index the leading axes with tensors that broadcast together, as NumPy's `data[i, j]` does."""
    need_rank("adv_index", data, len(indices), or_more=True)
    shape = broadcast_shape("adv_index", [each.shape for each in indices], *indices)

    def element(at: Position) -> Expr:
        place = [from_either_end(stretched(each, at[: len(shape)]), data.shape[n]) for n, each in enumerate(indices)]
        return data(*place, *at[len(shape) :])

    return define([*shape, *data.shape[len(indices) :]], element, "T_adv_index")


def unravel_index(indices: Tensor, shape: Any) -> Tensor:
    """Convert flat, row-major indices to coordinates along a new first axis. `shape` is a tensor or a list."""
    if isinstance(shape, Tensor):
        need_rank("unravel_index", shape, 1)
        sizes: list[Any] = [
            as_subscript(shape(n)) for n in range(constant("unravel_index", "the rank", shape.shape[0]))
        ]
    else:
        sizes = as_sizes(shape)

    def element(at: Position) -> Expr:
        number, result = as_subscript(indices(*at[1:])), scalar(0, indices.dtype)
        for axis, size in reversed(list(enumerate(sizes))):
            result = ops.conditional("select", at[0].equal(axis), (number % size).astype(indices.dtype), result)
            number = number // size
        return result

    return define([len(sizes), *indices.shape], element, "T_unravel_index")


def _sequence_axes(name: str, data: Tensor, lengths: Tensor, seq_axis: Any, batch_axis: Any) -> tuple[int, int]:
    time, batch = axis_of(name, seq_axis, data), axis_of(name, batch_axis, data)
    need_rank(name, lengths, 1)
    need_same(name, "the number of sequences", data.shape[batch], lengths.shape[0], data, lengths)
    return time, batch


def reverse_sequence(a: Tensor, seq_lengths: Tensor, seq_axis: Any = 1, batch_axis: Any = 0) -> Tensor:
    """Reverse the start of each sequence in a batch. A length beyond the axis reverses all of it."""
    time, batch = _sequence_axes("reverse_sequence", a, seq_lengths, seq_axis, batch_axis)

    def element(at: Position) -> Expr:
        length = least(as_subscript(seq_lengths(at[batch])), a.shape[time])
        return a(*replaced(at, time, te.if_then_else(at[time] < length, length - 1 - at[time], at[time])))

    return define(a.shape, element, "T_reverse_sequence")


def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: Any = 0, axis: Any = 0) -> Tensor:
    """Overwrite what follows the end of each sequence. Time is axis 0 or 1, and the batch is the other."""
    need_choice("sequence_mask", "axis", axis, (0, 1))
    time, batch = _sequence_axes("sequence_mask", data, valid_length, axis, 1 - axis)
    mask = scalar(mask_value, data.dtype)
    return define(
        data.shape,
        lambda at: ops.conditional("select", at[time] < valid_length(at[batch]), data(*at), mask),
        "T_sequence_mask",
    )
