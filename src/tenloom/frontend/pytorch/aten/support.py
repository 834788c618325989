"""Which operators are imported whole, and which PyTorch takes apart first."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils import _pytree as pytree

from tenloom.base import dtypes
from tenloom.frontend.pytorch.aten import operators as operators  # Importing them fills the table of converters.
from tenloom.frontend.pytorch.aten.node import Call, converter_of, traced
from tenloom.frontend.pytorch.aten.symbols import SYMBOLIC
from tenloom.frontend.pytorch.aten.tensors import dtype_name

# PyTorch has decompositions of these too, outside its core table.
_ALSO_DECOMPOSED = (
    "_batch_norm_no_update", "_batch_norm_with_update_functional", "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional", "native_batch_norm", "linalg_vector_norm", "native_dropout", "addmv",
    "exp2", "fmax", "fmin", "hypot", "diagonal_scatter", "narrow_copy", "permute_copy", "view_copy", "dist",
)  # fmt: skip


@functools.cache
def _table() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    table = {**more, **dict(core_aten_decompositions().items())}
    return {op: function for op, function in table.items() if converter_of(op) is None}


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Return the table to trace with: PyTorch's core ATen decompositions, less the operators that stay whole."""
    return dict(_table())


def _tensors(node: torch.fx.Node) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves([traced(node), *map(traced, node.all_input_nodes)])
    return [each for each in leaves if isinstance(each, torch.Tensor)]


def is_symbolic_arithmetic(node: torch.fx.Node) -> bool:
    """Tell whether a node is Python's arithmetic on symbolic numbers, which its traced expression says all of."""
    operands = map(traced, node.all_input_nodes)
    is_number = isinstance(traced(node), (*SYMBOLIC, int, float))
    return is_number and all(isinstance(each, (*SYMBOLIC, int, float)) for each in operands)


def obstacle(node: torch.fx.Node) -> str | None:
    """Return why a node cannot be imported, if it cannot."""
    for tensor in _tensors(node):
        if dtype_name(tensor.dtype) not in dtypes.BITS:
            return f"the dtype {dtype_name(tensor.dtype)} is not supported"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "sparse and nested tensors are not supported"
    if node.op in ("placeholder", "get_attr", "output") or node.target is operator.getitem:
        return None
    if is_symbolic_arithmetic(node):
        return None
    found = converter_of(node.target)
    if found is None:
        return "this operator is not supported"
    return (found.refuses and found.refuses(Call(node))) or None


def unsupported(node: torch.fx.Node) -> str | None:
    """Return why a node cannot be compiled to give what eager PyTorch does, or None if it can."""
    if why := obstacle(node):
        return why
    for tensor in _tensors(node):
        if tensor.device.type not in ("cpu", "cuda"):
            return f"tensors on the device {tensor.device} are not supported"
    if (found := converter_of(node.target)) and found.is_random:
        return "its random numbers would not come from PyTorch's generator"
    for each in node.all_input_nodes:
        body = operator.attrgetter(each.target)(node.graph.owning_module) if each.op == "get_attr" else None
        for inner in body.graph.nodes if isinstance(body, torch.fx.GraphModule) else ():
            if why := unsupported(inner):
                return f"{inner.target} in its body: {why}"
    return None
