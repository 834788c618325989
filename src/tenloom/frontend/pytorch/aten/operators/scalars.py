"""Operators that turn tensors into numbers, and assertions."""

from typing import Any

import torch

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Node, converter
from tenloom.frontend.sizes import Size, shape_of
from tenloom.frontend.tensors import cast, reshaped
from tenloom.ir import ops


@converter("sym_size.int")
def size(node: Node, x: relay.Expr, dim: int) -> Size:
    return shape_of(x)[dim]


@converter("sym_numel", "sym_stride.int", "sym_storage_offset")
def traced_number(node: Node, *_: Any) -> Size:
    return node.symbols.value(node.result)


@converter("_local_scalar_dense", "item")
def item(node: Node, x: relay.Expr) -> Any:
    x = reshaped(x, ())
    if isinstance(node.result, torch.SymFloat | float):
        return cast(x, "float64")
    (number,) = node.reader.read(x, signed=True)
    if not isinstance(node.result, torch.SymBool):
        return number
    for symbol in node.result.node.expr.free_symbols:  # PyTorch writes a boolean as `symbol == 1`.
        node.symbols.define(symbol, number)
    return number != 0


@converter("_assert_scalar")
def assert_scalar(node: Node, condition: Any, message: str) -> None:
    node.sizes.require(ops.cast("bool", condition), f"({message})")


@converter("_assert_async")
def assert_tensor(node: Node, condition: relay.Expr, message: str = "an assertion") -> None:
    assert_scalar(node, node.reader.read(cast(condition, "bool"))[0] != 0, message)


@converter("sym_constrain_range", "sym_constrain_range_for_size")
def constrain(node: Node, number: Size, *, min: int | None, max: int | None) -> None:
    low = 0 if min is None and node.name.endswith("size") else min
    for condition in (low is None or number >= low, max is None or number <= max):
        node.sizes.require(condition, "for a size to be in its range")


@converter("_assert_tensor_metadata")
def assert_metadata(node: Node, *_: Any, **__: Any) -> None:
    """Shapes and dtypes are those that were traced already."""
