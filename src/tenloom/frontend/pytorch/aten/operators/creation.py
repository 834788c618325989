"""Operators that make tensors from numbers and positions. An uninitialized tensor holds zeros."""

import math
from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.pytorch.aten.node import Node, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.tensors import counted, filled


def _full(node: Node, value: Any) -> relay.Expr:
    for size in node.shape:
        node.sizes.require(size >= 0, "for a size not to be negative")
    element = as_tensor(value, node.dtype)
    if isinstance(element, relay.Constant) and node.shape:
        return filled(node.shape, node.dtype, element.numpy().item())
    return node.expanded(element, node.shape)


@converter(
    "zeros",
    "zeros_like",
    "new_zeros",
    "empty",
    "empty_like",
    "new_empty",
    "empty_strided",
    "empty_permuted",
    "new_empty_strided",
    "zero",
)
def zeros(node: Node, *_: Any, **__: Any) -> relay.Expr:
    return _full(node, 0)


@converter("ones", "ones_like", "new_ones")
def ones(node: Node, *_: Any, **__: Any) -> relay.Expr:
    return _full(node, 1)


@converter("full.default", "full_like", "new_full", "fill", "scalar_tensor")
def full(node: Node, *arguments: Any) -> relay.Expr:
    return _full(node, arguments[-1])


@converter("arange")
def arange(node: Node, *ends: Any, step: Any = 1) -> relay.Expr:
    start, _, step = (0, *ends, step) if len(ends) == 1 else (*ends, step)[:3]
    if node.dtype not in dtypes.FLOATS:
        start, step = (math.trunc(each) if isinstance(each, float) else each for each in (start, step))
    node.sizes.require(node.shape[0] >= 0, "for its end not to come before its start")
    if not any(isinstance(each, relay.Expr) for each in (start, step)):
        return counted(start, step, node.shape[0], node.dtype)
    return counted(0, 1, node.shape[0], "float64") * as_tensor(step, "float64") + as_tensor(start, "float64")


@converter("prims::iota")
def iota(node: Node, length: Any, *, start: Any, step: Any, requires_grad: bool) -> relay.Expr:
    return counted(start, step, length, node.dtype)


@converter("tril", "triu")
def triangle(node: Node, x: relay.Expr, diagonal: Any) -> relay.Expr:
    return relay.trilu(x, diagonal, node.name == "triu")
