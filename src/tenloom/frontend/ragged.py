"""A sequence of tensors whose length, or whose items' shapes, are known only as the model runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenloom import relay, te
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.sizes import Shape, Size, replaced, shape_of
from tenloom.frontend.tensors import counted, filled, item, joined, part, reshaped
from tenloom.ir import ops
from tenloom.ir.expr import Expr

# The sizes that all items share, with None for each that may differ.
Template = tuple[int | None, ...]


def template_of(shapes: Sequence[Sequence[Size | None]]) -> Template:
    """Return what some shapes, or other templates, have in common."""
    columns = [{size if isinstance(size, int) else None for size in column} for column in zip(*shapes, strict=True)]
    return tuple(column.pop() if len(column) == 1 else None for column in columns)


@relay.operator("ragged.concatenate")
def _concatenated(
    data: te.Tensor, owners: te.Tensor, ends: te.Tensor, lengths: te.Tensor, shape: Shape, axis: int
) -> Any:
    """`owners` has the item of each position along the axis, and `ends` the position at which each item ends."""
    outer, inner = (ops.product(map(ops.convert, each)) for each in (shape[:axis], shape[axis + 1 :]))

    def element(*at: Expr) -> Expr:
        length, end = (each(owners(at[axis])) for each in (lengths, ends))
        row, column = (
            ops.row_major(at[cut], map(ops.convert, shape[cut])) for cut in (slice(axis), slice(axis + 1, None))
        )
        start = end - length
        return data((start * outer + length * row - start + at[axis]) * inner + column)

    return te.compute(shape, element, "concatenate")


@dataclass(frozen=True, eq=False)
class Ragged:
    """`data` has every item's elements in turn, and `shapes` has a row for each item."""

    data: relay.Expr
    shapes: relay.Expr
    template: Template

    @staticmethod
    def of(reader: SizeReader, items: Sequence[relay.Expr], dtype: str, template: Template) -> Ragged:
        """Return the sequence of some tensors."""
        sizes = reader.sizes
        flat = [reshaped(x, [sizes.product(shape_of(x))]) for x in items] or [filled([0], dtype, 0)]
        shapes = tensor_of([size for x in items for size in shape_of(x)], (len(items), len(template)))
        return Ragged(joined(sizes, flat, 0), shapes, template)

    @property
    def length(self) -> Size:
        """How many items there are."""
        return shape_of(self.shapes)[0]

    def _offset(self, reader: SizeReader, position: Size) -> Size:
        if position is self.length:
            return shape_of(self.data)[0]
        if None not in self.template:
            return reader.sizes.product([position, *self.template])
        return reader.read(relay.sum(relay.prod(part(self.shapes, 0, 0, position), 1)))[0]

    def _shape(self, reader: SizeReader, row: relay.Expr) -> list[Size]:
        read = reader.read(row) if None in self.template else self.template
        return [size if fixed is None else fixed for size, fixed in zip(read, self.template, strict=True)]

    def at(self, reader: SizeReader, position: Size) -> relay.Expr:
        """Return one item."""
        shape = self._shape(reader, item(self.shapes, 0, position))
        return reshaped(part(self.data, 0, self._offset(reader, position), reader.sizes.product(shape)), shape)

    def spliced(self, reader: SizeReader, position: Size, removed: int, added: Ragged) -> Ragged:
        """Return the sequence with some items replaced by others."""
        sizes, after = reader.sizes, reader.sizes.simplify(position + removed)
        spans = [(self._offset(reader, position), self._offset(reader, after)), (position, after)]
        joins = []
        for own, new, (start, stop) in zip((self.data, self.shapes), (added.data, added.shapes), spans, strict=True):
            rest = sizes.simplify(shape_of(own)[0] - stop)
            joins.append(joined(sizes, [part(own, 0, 0, start), new, part(own, 0, stop, rest)], 0))
        return Ragged(joins[0], joins[1], template_of([self.template, added.template]))

    def concatenated(self, reader: SizeReader, axis: int, *, is_new: bool) -> relay.Expr:
        """Join the items along one of their axes, or along a new one."""
        sizes = reader.sizes
        sizes.require(self.length >= 1, "for its sequence to have an item")
        least, most = (self._shape(reader, reduce(self.shapes, 0)) for reduce in (relay.min, relay.max))
        for position in (at for at in range(len(most)) if is_new or at != axis):
            sizes.require(least[position] == most[position], f"for its items to agree along axis {position}")
        if is_new:
            order = [*range(1, axis + 1), 0, *range(axis + 1, len(most) + 1)]
            return relay.transpose(reshaped(self.data, [self.length, *most]), order)
        lengths = item(self.shapes, 1, axis)
        (total,), ends = reader.read(relay.sum(lengths)), relay.cumsum(lengths, 0)
        owners = relay.searchsorted(ends, counted(0, 1, total, "int64"), True, "int64")
        return _concatenated(self.data, owners, ends, lengths, replaced(most, axis, total), axis)
