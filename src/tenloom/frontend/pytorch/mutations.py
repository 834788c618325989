"""Makes an exported program functional. PyTorch does that by tracing again, which most graphs can be spared."""

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from tenloom.frontend.pytorch.aten import decompositions
from tenloom.frontend.pytorch.aten.node import Call, traced


def _mutates(node: torch.fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    call = Call(node)  # A norm's schema does not say that it updates its statistics.
    learns = "norm" in call.name and call["running_mean"] is not None and (call["training"] or call["use_input_stats"])
    return bool(node.target._schema.is_mutable or learns)


def _needs_tracing(node: torch.fx.Node) -> bool:
    is_autocast = node.target is torch.ops.higher_order.wrap_with_autocast and node.args[2]
    return bool(is_autocast) or _mutates(node)


def _storages(node: torch.fx.Node) -> set[StorageWeakRef]:
    tensors = (each for each in pytree.tree_leaves(traced(node)) if isinstance(each, torch.Tensor))
    return {StorageWeakRef(each.untyped_storage()) for each in tensors if each.layout == torch.strided}


def _functional(node: torch.fx.Node) -> Any:
    """Return the operator that gives what one which works in place leaves in its first argument."""
    name, _, overload = node.target.__name__.partition(".")
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    found = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
    if node.target.namespace != "aten" or found is None or found._schema.is_mutable:
        return None
    if [each.name for each in found._schema.arguments] != [each.name for each in node.target._schema.arguments]:
        return None
    before = traced(node)
    with before.fake_mode:
        after = found(*traced(node.args), **traced(node.kwargs))
    return (
        found
        if (after.dtype == before.dtype and torch.Tag.inplace_view not in node.target.tags) or name == "detach"
        else None
    )


def _replace_private_writes(module: torch.fx.GraphModule) -> None:
    """Replace each operator that works in place on a tensor which nothing reads afterwards, but as its result."""
    order = {node: at for at, node in enumerate(module.graph.nodes)}
    last_use: dict[StorageWeakRef, int] = {}
    for node, at in order.items():
        storages = _storages(node)
        is_private = _mutates(node) and len(storages) == 1 and last_use.get(next(iter(storages))) == at
        if is_private and (functional := _functional(node)):
            node.target = functional
        use = (
            len(order)
            if node.op in ("placeholder", "get_attr")
            else max(map(order.__getitem__, node.users), default=at)
        )
        last_use |= {each: max(last_use.get(each, 0), use) for each in storages}
    module.recompile()


def functionalized(program: Any) -> Any:
    """Return a program that has just been exported, with no operator that writes to an argument."""

    def needs_tracing() -> bool:
        graphs = (each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule))
        return any(_needs_tracing(node) for graph in graphs for node in graph.nodes)

    if needs_tracing():
        _replace_private_writes(program.graph_module)
    return program.run_decompositions(decompositions()) if needs_tracing() else program
