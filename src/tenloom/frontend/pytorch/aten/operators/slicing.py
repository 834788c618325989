"""Operators that cut tensors, pad them, and write into a slice."""

import itertools
from collections.abc import Sequence
from typing import Any

from tenloom import relay, te
from tenloom.base.limits import MAX_SIZE
from tenloom.frontend.pytorch.aten.node import Node, axis_of, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import Size, Sizes, is_fixed, rank_of, replaced, shape_of
from tenloom.frontend.tensors import cast, item, part, reshaped, window
from tenloom.ir import ops
from tenloom.topi.stages import Position, define


def _from_either_end(sizes: Sizes, index: Size, size: Size) -> Size:
    if is_fixed(index):
        return sizes.simplify(index + size if index < 0 else index)
    return sizes.simplify(ops.conditional("select", index < 0, index + size, index))


def _span(sizes: Sizes, size: Size, start: Any, end: Any, step: Size) -> tuple[Size, Size]:
    """Return the first index of a slice, and its length."""

    def place(bound: Size) -> Size:
        if is_fixed(bound) and abs(bound) > MAX_SIZE:
            return size if bound > 0 else 0
        return sizes.least(sizes.greatest(_from_either_end(sizes, bound, size), 0), size)

    first, last = 0 if start is None else place(start), size if end is None else place(end)
    return first, sizes.greatest(sizes.simplify((last - first + step - 1) // step), 0)


@converter("slice.Tensor")
def slice_(node: Node, x: relay.Expr, dim: int, start: Any, end: Any, step: Size) -> relay.Expr:
    axis, old = axis_of(dim, x), shape_of(x)
    first, length = _span(node.sizes, old[axis], start, end, step)
    if node.sizes.is_from_data(first, length):
        first, length = node.reader.named([first, length])
    shape = node.agreed(replaced(old, axis, length))
    if shape == old:
        return x
    # A start past the end makes an empty slice, which reads nothing.
    first = start if isinstance(start, int) and 0 <= start <= MAX_SIZE else node.sizes.simplify(first)
    return window(x, replaced([0] * len(old), axis, first), replaced([1] * len(old), axis, step), shape)


def _position(node: Node, size: Size, index: Size) -> Size:
    for condition in (index < size, index >= -size):
        node.sizes.require(condition, f"to take index {index} of a size of {size}")
    return _from_either_end(node.sizes, index, size)


@converter("select.int")
def select(node: Node, x: relay.Expr, dim: int, index: Size) -> relay.Expr:
    axis = axis_of(dim, x)
    return item(x, axis, _position(node, shape_of(x)[axis], index))


@converter("split_with_sizes", "split.Tensor", "split.sizes", "chunk")
def split(node: Node, x: relay.Expr, how: Any, dim: int) -> list[relay.Expr]:
    axis = axis_of(dim, x)
    lengths = [node.symbols.value(each.shape[axis]) for each in node.result]
    *starts, total = map(node.sizes.simplify, itertools.accumulate(lengths, initial=0))
    for length in lengths:
        node.sizes.require(
            length >= (0 if isinstance(how, list | tuple) or is_fixed(length) else 1), f"to make {len(lengths)} parts"
        )
    if not isinstance(how, list | tuple):
        node.sizes.require(lengths[-1] <= lengths[0], f"to make {len(lengths)} parts")
    node.sizes.common(total, shape_of(x)[axis], f"to split a size of {shape_of(x)[axis]} into {lengths}")
    return [part(x, axis, start, length) for start, length in zip(starts, lengths, strict=True)]


@converter("unbind.int")
def unbind(node: Node, x: relay.Expr, dim: int) -> list[relay.Expr]:
    axis, count = axis_of(dim, x), len(node.result)
    x = node.sizes.conform(x, replaced(shape_of(x), axis, count), "its input")
    return [item(x, axis, index) for index in range(count)]


@relay.operator("unfold")
def _unfold(data: te.Tensor, axis: int, step: Size, shape: Sequence[Size]) -> te.Tensor:
    return define(shape, lambda at: data(*replaced(at[:-1], axis, at[axis] * step + at[-1])), "unfold")


@converter("unfold")
def unfold(node: Node, x: relay.Expr, dim: int, size: Size, step: Size) -> relay.Expr:
    if not rank_of(x):
        return reshaped(x, node.shape)
    axis = axis_of(dim, x)
    node.sizes.require(shape_of(x)[axis] >= size, "for its window to fit")
    return _unfold(x, axis, step, node.shape)


@relay.operator("set_slice")
def _set_slice(data: te.Tensor, update: te.Tensor, axis: int, first: Size, step: Size) -> te.Tensor:
    def element(at: Position) -> Any:
        offset = at[axis] - first
        inside = te.all(offset >= 0, offset // step < update.shape[axis], (offset % step).equal(0))
        return te.if_then_else(inside, update(*replaced(at, axis, offset // step)), data(*at))

    return define(data.shape, element, "set_slice")


@converter("slice_scatter")
def slice_scatter(
    node: Node, x: relay.Expr, update: relay.Expr, dim: int, start: Any, end: Any, step: Size
) -> relay.Expr:
    axis, shape = axis_of(dim, x), shape_of(x)
    first, length = _span(node.sizes, shape[axis], start, end, step)
    length = node.sizes.common(shape_of(update)[axis], length, "for the update to fill the slice")
    update = node.sizes.conform(cast(update, node.dtype), replaced(shape, axis, length), "the update")
    if length == 0:
        return x
    return update if length == shape[axis] else _set_slice(x, update, axis, node.sizes.simplify(first), step)


@converter("select_scatter")
def select_scatter(node: Node, x: relay.Expr, update: relay.Expr, dim: int, index: Size) -> relay.Expr:
    axis = axis_of(dim, x)
    row = reshaped(cast(update, node.dtype), replaced(shape_of(x), axis, 1))
    return _set_slice(x, row, axis, _position(node, shape_of(x)[axis], index), 1)


def _widths(x: relay.Expr, amounts: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists the padding from the last axis backwards."""
    given = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    return [(0, 0)] * (rank_of(x) - len(given)) + given


@converter("constant_pad_nd")
def pad(node: Node, x: relay.Expr, amounts: Sequence[Size], value: Any) -> relay.Expr:
    if all(amount == 0 for amount in amounts):
        return x
    if 0 in shape_of(x):
        return node.expanded(as_tensor(value, node.dtype), node.shape)
    return relay.nn.pad(x, _widths(x, amounts), as_tensor(value, node.dtype))


@converter(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def pad_from_data(node: Node, x: relay.Expr, amounts: Sequence[Size]) -> relay.Expr:
    widths, mirrors = _widths(x, amounts), node.name.startswith("reflection")
    for size, pair in zip(shape_of(x), widths, strict=True):
        for amount in (amount for amount in pair if mirrors and amount != 0):
            node.sizes.require(amount < size, f"to reflect {amount} elements of {size}")
    return relay.nn.pad(x, widths, pad_mode="reflect" if mirrors else "edge")
