"""Decomposes single nodes, which is much quicker than tracing a whole graph again with a table."""

from collections.abc import Hashable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx

from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.pytorch.aten.node import traced
from tenloom.frontend.pytorch.aten.support import decompositions


def _described(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return example.dtype, example.shape, example.stride(), example.storage_offset(), example.device
    return example


def _mutates(module: torch.fx.GraphModule) -> bool:
    return any(isinstance(x.target, torch._ops.OpOverload) and x.target._schema.is_mutable for x in module.graph.nodes)


class Expansions:
    """The graphs that stand for nodes. Each takes the values of its node's `all_input_nodes`."""

    def __init__(self) -> None:
        self._table = decompositions()
        self._graphs: dict[Hashable, torch.fx.GraphModule] = {}

    def of(self, fx: torch.fx.Node) -> torch.fx.GraphModule | None:
        """Return a node's decomposition, if it has one."""
        op, inputs = fx.target, fx.all_input_nodes
        if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable or "is_expanded" in fx.meta:
            return None
        if op not in self._table and not op._can_decompose():
            return None
        arguments = torch.fx.node.map_arg(
            (fx.args, fx.kwargs), lambda each: (inputs.index(each), _described(traced(each)))
        )
        key = op, repr(arguments)
        if key not in self._graphs:
            try:
                self._graphs[key] = self._traced(fx)
            except (RuntimeError, AssertionError) as error:
                raise UnsupportedError(f"PyTorch cannot decompose it: {str(error).strip().splitlines()[:1]}") from error
        return self._graphs[key]

    def _traced(self, fx: torch.fx.Node) -> torch.fx.GraphModule:
        def call(*values: Any) -> Any:
            given = dict(zip(fx.all_input_nodes, values, strict=True))
            args, kwargs = torch.fx.node.map_arg((fx.args, fx.kwargs), given.__getitem__)
            return fx.target(*args, **kwargs)

        examples = [traced(each) for each in fx.all_input_nodes]
        with detect_fake_mode([examples, traced(fx)]), enable_python_dispatcher(), torch.no_grad():
            # Two nodes may have been traced with one tensor.
            examples = [x.detach() if isinstance(x, torch.Tensor) else x for x in examples]
            module = make_fx(call, self._table)(*examples)
            if _mutates(module):
                module = make_fx(dispatch_functionalize(call, FunctionalTensorMode()), self._table)(*examples)
        module.graph.eliminate_dead_code()
        for node in module.graph.nodes:
            node.meta["is_expanded"] = True
        return module
