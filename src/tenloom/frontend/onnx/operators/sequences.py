"""Sequences and optionals. An empty optional is None. A sequence is a list, until data decides what it holds."""

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import Array, tensor_of
from tenloom.frontend.onnx.carried import form_of
from tenloom.frontend.onnx.graph import Subgraph
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.onnx.operators.slicing import pieces
from tenloom.frontend.ragged import Ragged
from tenloom.frontend.sizes import Size, is_fixed, rank_of, shape_of
from tenloom.frontend.tensors import item, joined, stacked
from tenloom.ir import ops

Items = list[relay.Expr]


def _position(node: Node, items: Items | Ragged, position: Any, *, may_be_end: bool = False) -> Size:
    count = len(items) if isinstance(items, list) else items.length
    (index,) = node.shape(position, "position")
    for bound in (index >= -count, index < count + may_be_end):
        node.sizes.require(bound, f"to take the position {index} in a sequence of {count}")
    return node.sizes.simplify(ops.conditional("select", index < 0, index + count, index))


def _ragged(node: Node, items: Items | Ragged, like: Items | Ragged | None = None) -> Ragged:
    """Return a sequence in the form that data can index. An empty one takes the type of another."""
    if isinstance(items, Ragged):
        return items
    _, dtype, _, template = form_of(items or like)
    if dtype is None or template is None:
        raise UnsupportedError("data decides a position in a sequence whose items differ in rank")
    return Ragged.of(node.reader, items, dtype, template)


# The dtype of a sequence is that of what is put in it.
@converter("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *items: relay.Expr, dtype: int = 1) -> Items:
    return list(items)


@converter("SequenceInsert", any_value=True)
def insert(node: Node, items: Items | Ragged, tensor: relay.Expr, position: Any = None) -> Items | Ragged:
    end = len(items) if isinstance(items, list) else items.length
    index = end if position is None else _position(node, items, position, may_be_end=True)
    if isinstance(items, list) and is_fixed(index):
        return [*items[:index], tensor, *items[index:]]
    return _ragged(node, items, [tensor]).spliced(node.reader, index, 0, _ragged(node, [tensor]))


@converter("SequenceErase", any_value=True)
def erase(node: Node, items: Items | Ragged, position: Any = None) -> Items | Ragged:
    index = _position(node, items, -1 if position is None else position)
    if isinstance(items, list) and is_fixed(index):
        return items[:index] + items[index + 1 :]
    return _ragged(node, items).spliced(node.reader, index, 1, _ragged(node, [], items))


@converter("SequenceAt", any_value=True)
def at(node: Node, items: Items | Ragged, position: relay.Expr) -> relay.Expr:
    index: int = _position(node, items, position)
    return items[index] if isinstance(items, list) and is_fixed(index) else _ragged(node, items).at(node.reader, index)


@converter("SequenceLength", any_value=True)
def length(node: Node, items: Items | Ragged) -> relay.Expr:
    return tensor_of([len(items) if isinstance(items, list) else items.length], ())


@converter("ConcatFromSequence", any_value=True)
def concatenate(node: Node, items: Items | Ragged, *, axis: int, new_axis: int = 0) -> relay.Expr:
    if isinstance(items, Ragged):
        (axis,) = node.axes([axis], len(items.template) + bool(new_axis))
        return items.concatenated(node.reader, axis, is_new=bool(new_axis))
    if not items:
        raise ProgramError("its sequence is empty")
    (axis,) = node.axes([axis], rank_of(items[0]) + bool(new_axis))
    return (stacked if new_axis else joined)(node.sizes, items, axis)


@converter("SplitToSequence")
def split(node: Node, x: relay.Expr, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    axis = node.axis(axis, x)
    if split is not None and rank_of(split):
        return pieces(node, x, axis, extents(node, split, "list of lengths"))
    size = node.fixed(shape_of(x)[axis], "length")
    if split is None and not keepdims:
        return [item(x, axis, index) for index in range(size)]
    step = 1 if split is None else node.number(split, "length of a part")
    return pieces(node, x, axis, [min(step, size - start) for start in range(0, size, step)])


@converter("SequenceMap", any_value=True)
def map_items(node: Node, items: Items, *others: Any, body: Subgraph) -> tuple[Items, ...]:
    if any(isinstance(each, Ragged) for each in (items, *others)):
        raise UnsupportedError("the length of its sequence depends on data")
    columns = [each if isinstance(each, list) else [each] * len(items) for each in others]
    rows = [body(*arguments) for arguments in zip(items, *columns, strict=True)]
    return tuple([row[position] for row in rows] for position in range(len(body.proto.output)))


# An empty optional needs no type, since nothing can be done with it.
@converter("Optional", any_value=True)
def optional(node: Node, value: Any = None, *, type: Any = None) -> Any:
    return value


@converter("OptionalHasElement", any_value=True)
def has_element(node: Node, value: Any = None) -> Array:
    return np.array(value is not None)


@converter("OptionalGetElement", any_value=True)
def get_element(node: Node, value: Any) -> Any:
    if value is None:
        raise ProgramError("its optional is empty")
    return value
