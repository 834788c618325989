"""A graph whose outputs need gradients. Many are only ever run forward, because `no_grad` was left out.

So the forward pass is the compiled one, and a backward pass runs the graph again in PyTorch and differentiates that.
Once one has, the graph is being trained, and it is left to PyTorch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule


class Differentiable:
    """`compiled` gives the outputs of `module`, which must be pure. No output that is `differentiable` aliases another.

    The arguments at the positions `kept` are saved as they are, and so must not change before a backward pass.
    """

    def __init__(
        self,
        module: GraphModule,
        compiled: Callable[..., Any],
        differentiable: Sequence[bool],
        kept: Collection[int],
        device_type: str,
    ) -> None:
        self.compiled: Callable[..., Any] | None = compiled
        self.module, self.differentiable = module, differentiable
        self._copied = [at for at in range(len(module.graph.find_nodes(op="placeholder"))) if at not in kept]
        self._autocast = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in dict.fromkeys(["cpu", device_type])
        ]

    def run(self, *args: Any) -> Any:
        """Return the outputs."""
        if (compiled := self.compiled) is None:
            return self.module.forward(*args)
        saved = list(args)
        for at in self._copied:  # Eager code may change an input in place that PyTorch would not have saved.
            saved[at] = args[at].clone() if isinstance(args[at], torch.Tensor) else args[at]
        return _Recomputed.apply(self, compiled, args, *saved)

    def gradients(self, args: Sequence[Any], needed: Sequence[bool], seeds: Sequence[Any]) -> list[Any]:
        """Return the gradient of each argument that is `needed`, given those of the outputs."""
        self.compiled, is_differentiated_again = None, torch.is_grad_enabled()
        with torch.enable_grad(), contextlib.ExitStack() as stack:
            for each in self._autocast:
                stack.enter_context(torch.autocast(*each))
            # Each gets a node of its own, so that no hook runs twice and no gradient passes from one to another.
            args = [each.view_as(each) if needs else each for each, needs in zip(args, needed, strict=True)]
            outputs = self.module.forward(*args)
        pairs = [(x, seed) for x, seed in zip(outputs, seeds, strict=True) if seed is not None and x.requires_grad]
        if not pairs:
            return [None] * len(args)
        roots, vectors = zip(*pairs, strict=True)
        leaves = [each for each, needs in zip(args, needed, strict=True) if needs]
        found = iter(
            torch.autograd.grad(roots, leaves, vectors, create_graph=is_differentiated_again, allow_unused=True)
        )
        return [next(found) if needs else None for needs in needed]


class _Recomputed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graph: Differentiable, compiled: Callable[..., Any], args: Any, *saved: Any) -> Any:
        ctx.graph, ctx.numbers = (
            graph,
            {at: saved[at] for at in graph._copied if not isinstance(saved[at], torch.Tensor)},
        )
        ctx.save_for_backward(*(None if at in ctx.numbers else each for at, each in enumerate(saved)))
        ctx.set_materialize_grads(False)
        # PyTorch forbids changing in place a view that was made in here.
        outputs = [x.detach() if isinstance(x, torch.Tensor) and x._is_view() else x for x in compiled(*args)]
        pairs = zip(outputs, graph.differentiable, strict=True)
        ctx.mark_non_differentiable(*(x for x, needs in pairs if not needs and isinstance(x, torch.Tensor)))
        return tuple(outputs)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *seeds: Any) -> Any:
        args = [ctx.numbers.get(at, each) for at, each in enumerate(ctx.saved_tensors)]
        return None, None, None, *ctx.graph.gradients(args, ctx.needs_input_grad[3:], seeds)
