"""Sequences and optionals. They exist only during the import: a sequence is a list, and an empty optional is None."""

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.folding import Array
from tenloom.frontend.onnx.graph import Subgraph
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.onnx.operators.slicing import pieces
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import item, joined, stacked

Items = list[relay.Expr]


def _position(node: Node, items: Items, position: Any, *, may_be_end: bool = False) -> int:
    index: int = node.number(position, "position")
    if not -len(items) <= index < len(items) + may_be_end:
        raise ProgramError(f"the position {index} is outside a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


# The dtype of a sequence is that of what is put in it.
@converter("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *items: relay.Expr, dtype: int = 1) -> Items:
    return list(items)


@converter("SequenceInsert", any_value=True)
def insert(node: Node, items: Items, tensor: relay.Expr, position: Any = None) -> Items:
    index = len(items) if position is None else _position(node, items, position, may_be_end=True)
    return [*items[:index], tensor, *items[index:]]


@converter("SequenceErase", any_value=True)
def erase(node: Node, items: Items, position: Any = None) -> Items:
    index = _position(node, items, -1 if position is None else position)
    return items[:index] + items[index + 1 :]


@converter("SequenceAt", any_value=True)
def at(node: Node, items: Items, position: relay.Expr) -> relay.Expr:
    return items[_position(node, items, position)]


@converter("SequenceLength", any_value=True)
def length(node: Node, items: Items) -> Array:
    return np.array(len(items), np.int64)


@converter("ConcatFromSequence", any_value=True)
def concatenate(node: Node, items: Items, *, axis: int, new_axis: int = 0) -> relay.Expr:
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
