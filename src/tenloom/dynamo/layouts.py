"""Tenloom's tensors are dense and row-major. PyTorch's, in any strides, are read and written where they lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from tenloom import relay
from tenloom.dynamo.partition import is_view, symbols_in, value_of
from tenloom.frontend.sizes import dtype_of, shape_of
from tenloom.frontend.tensors import transposed
from tenloom.ir.expr import SizeVar

Shape = tuple[int, ...]


def _typical(number: Any) -> int:
    """Return the value that a size or a stride had while it was traced, or a likely one. This adds no guard."""
    if not isinstance(number, torch.SymInt):
        return int(number)
    expr, seen = number.node.expr, number.node.shape_env.backed_var_to_val
    return int(expr.xreplace({symbol: seen.get(symbol, 8) for symbol in expr.free_symbols}))


def _fixed(number: Any) -> int | None:
    return None if isinstance(number, torch.SymInt) and not number.node.expr.is_Number else _typical(number)


def _dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return strides


def _agree(shape: Sequence[int], strides: Sequence[int], expected: Sequence[int | None]) -> bool:
    """Compare the strides that matter."""
    return 0 in shape or all(size == 1 or b in (a, None) for size, a, b in zip(shape, strides, expected, strict=True))


class Dense(NamedTuple):
    """A tensor with no gaps. `order` lists its axes from the outermost in memory."""

    order: tuple[int, ...]

    @staticmethod
    def like(example: torch.Tensor) -> Dense:
        """Return the layout whose axes have the order of a tensor's."""
        shape, strides = ([_typical(each) for each in numbers] for numbers in (example.shape, example.stride()))
        return Dense(tuple(sorted(range(example.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1))))

    def fits(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Tell whether a tensor has this layout."""
        return _agree(shape, strides, _dense_strides(shape, self.order))

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor's elements in this layout."""
        return tensor.new_empty_strided(tensor.shape, _dense_strides(tensor.shape, self.order)).copy_(tensor)

    def inputs(self, param: relay.Var) -> tuple[list[relay.Var], relay.Expr]:
        """Return the inputs that stand for one of this layout, and its value in terms of them."""
        stored = relay.var(param.name_hint, shape=[shape_of(param)[axis] for axis in self.order], dtype=dtype_of(param))
        return [stored], transposed(stored, [self.order.index(axis) for axis in range(len(self.order))])

    def shapes(self, tensor: torch.Tensor) -> list[Shape]:
        """Return the shapes of those inputs, for a tensor."""
        return [tuple(tensor.shape[axis] for axis in self.order)]

    def geometry(self, stored: Shape) -> tuple[list[int], list[int]]:
        """Return the shape and the strides of the tensor that is stored with a shape."""
        shape = [stored[self.order.index(axis)] for axis in range(len(stored))]
        return shape, _dense_strides(shape, self.order)


class Strided(NamedTuple):
    """A slice or a broadcast, which is read as all the memory that it spans. None stands for what is symbolic.

    Each symbolic size or stride is the last dimension of a further input, which is empty.
    """

    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]

    def fits(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Tell whether a tensor has this layout."""
        return _agree(shape, strides, self.strides) and _agree([2] * len(shape), shape, self.shape)

    def inputs(self, param: relay.Var) -> tuple[list[relay.Var], relay.Expr]:
        """Return the inputs that stand for one of this layout, and its value in terms of them."""
        name, shape = param.name_hint, shape_of(param)
        strides = [SizeVar(f"{name}_stride{at}", "int64") if x is None else x for at, x in enumerate(self.strides)]
        symbolic = [x for x, own in zip((*shape, *strides), (*self.shape, *self.strides), strict=True) if own is None]
        span = SizeVar(f"{name}_span", "int64") if symbolic else _span(shape, strides)
        stored = relay.var(name, shape=[span], dtype=dtype_of(param))
        sizes = [relay.var(f"{name}.{at}", shape=[0, each], dtype="uint8") for at, each in enumerate(symbolic)]
        return [stored, *sizes], relay.get_operator("strided")(stored, shape, strides, 0)

    def shapes(self, tensor: torch.Tensor) -> list[Shape]:
        """Return the shapes of those inputs, for a tensor."""
        pairs = zip((*tensor.shape, *tensor.stride()), (*self.shape, *self.strides), strict=True)
        return [(_span(tensor.shape, tensor.stride()),), *((0, each) for each, own in pairs if own is None)]


def _span(shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def span_bytes(tensor: torch.Tensor) -> int:
    """Return the bytes from a tensor's first element to the end of its last."""
    return int(_span([*map(_typical, tensor.shape)], [*map(_typical, tensor.stride())]) * tensor.element_size())


def is_static(example: torch.Tensor) -> bool:
    """Tell whether a tensor's shape and strides are constants."""
    return None not in map(_fixed, (*example.shape, *example.stride()))


def _is_dense(example: torch.Tensor) -> bool:
    return Dense.like(example).fits([*map(_typical, example.shape)], [*map(_typical, example.stride())])


def layout_of(example: torch.Tensor) -> Dense | Strided:
    """Return the layout of an argument of the whole graph, whose strides Dynamo guards."""
    # An outer stride may be a symbol of its own that happened to leave no gap.
    if _is_dense(example) and set(symbols_in(example.stride())) <= set(symbols_in(example)):
        return Dense.like(example)
    return Strided(tuple(map(_fixed, example.shape)), tuple(map(_fixed, example.stride())))


def _base(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def give_eager_strides(module: GraphModule, examples: Sequence[Any], compiled: Callable[[Node], bool]) -> None:
    """Have the graph's last outputs written in the strides of some examples, which decompositions may have changed.

    That also saves the call of a last view. It is left to outputs that alias no other, and whose base is `compiled`.
    """
    output = module.graph.output_node()
    results = list(output.args[0])
    bases = Counter(_base(each) for each in results if isinstance(each, Node))
    for at, example in enumerate(examples, len(results) - len(examples)):
        node = results[at]
        if (
            isinstance(example, torch.Tensor)
            and bases[_base(node)] == 1
            and compiled(_base(node))
            and _is_dense(example)
        ):
            with module.graph.inserting_before(output):
                results[at] = module.graph.call_function(torch.ops.aten.clone.default, (node,))
            results[at].meta["val"] = value_of(node).new_empty_strided(example.shape, example.stride())
    output.args = (tuple(results),)
