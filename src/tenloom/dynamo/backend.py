"""What `torch.compile` calls with each graph that Dynamo captures."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from tenloom.base.limits import collection_paused
from tenloom.dynamo.barrier import LIBRARIES
from tenloom.dynamo.gpus import gpus_among
from tenloom.dynamo.gradients import Differentiable
from tenloom.dynamo.settings import Settings, reported
from tenloom.dynamo.tracing import NeedsAutograd, Traced, example_of
from tenloom.runtime import native


@functools.cache
def _share_threads() -> None:
    native.use_openmp_of(LIBRARIES / "libtorch_cpu.so")


def _foreign(inputs: Sequence[Any], values: Sequence[Any]) -> dict[str, str]:
    """Return why a whole graph, whose nodes have some values, is no business of ours, if it is not."""
    for each in inputs:
        if isinstance(each, torch.Tensor) and type(each) not in (torch.Tensor, torch.nn.Parameter):
            return {f"graphs that take a {type(each).__name__}": "subclasses of Tensor are not supported"}
        if isinstance(each, torch.Tensor) and (each.layout != torch.strided or not torch._C._has_storage(each)):
            return {"graphs that take a tensor with no strided storage": "only strided tensors are supported"}
    for each in values:
        if isinstance(each, torch.Tensor) and each.device.type not in ("cpu", "cuda"):
            return {f"graphs with tensors on {each.device.type}": "the backend is for the CPU and CUDA"}
    return {}


def _needs_gradient(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and bool(example.requires_grad)


def _aliases_with_gradients(module: GraphModule) -> bool:
    """Tell whether an output that needs a gradient shares memory with another output or an input."""
    outputs = [example_of(each) for each in module.graph.output_node().args[0]]
    tensors = [*map(example_of, module.graph.find_nodes(op="placeholder")), *outputs]
    storages = Counter(each.untyped_storage() for each in tensors if isinstance(each, torch.Tensor))
    return any(storages[each.untyped_storage()] > 1 for each in outputs if _needs_gradient(each))


class Backend:
    """The entry point `tenloom` of the group `torch_dynamo_backends`."""

    __name__ = "tenloom"

    @collection_paused()
    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        settings = Settings(options, mode)
        eager: Callable[..., Any] = module.forward
        values = pytree.tree_leaves([example_of(node) for node in module.graph.nodes])
        if reasons := _foreign(inputs, values) or settings.choose_device(gpus_among(values)):
            settings.fall_back(reasons)
            return eager
        differentiable = [_needs_gradient(example_of(each)) for each in module.graph.output_node().args[0]]
        needs_gradients = any(differentiable) and torch.is_grad_enabled()
        install_guard(GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL))  # We would drop forward-mode tangents.
        if torch.autograd.forward_ad._current_level >= 0 or (needs_gradients and _aliases_with_gradients(module)):
            return eager
        try:
            traced = Traced(module, inputs, settings, detached=needs_gradients)
        except NeedsAutograd:
            return eager
        if needs_gradients and not traced.is_repeatable:
            return eager
        settings.fall_back(traced.reasons)
        if settings.gpu is None:
            _share_threads()
        if not needs_gradients:
            return traced.run
        kept = {at for at in traced.weights if not inputs[at].is_inference()}
        return Differentiable(
            module, traced.run, differentiable, kept, settings.gpu.type if settings.gpu else "cpu"
        ).run

    def reset(self) -> None:
        """Forget which warnings were given. `torch.compiler.reset` calls this."""
        reported.clear()


backend = Backend()
