"""From the graph that Dynamo captured to a functional ATen graph, by AOTAutograd, which also writes back mutations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext, detect_fake_mode
from torch.fx import GraphModule, Node

from tenloom.dynamo import fast_paths
from tenloom.dynamo.builds import Builds
from tenloom.dynamo.layouts import give_eager_strides
from tenloom.dynamo.regions import picker
from tenloom.dynamo.settings import Settings
from tenloom.frontend.pytorch.aten import decompositions, unsupported


class NeedsAutograd(Exception):
    """A graph's effects include some on PyTorch's record for the backward pass."""


def example_of(node: Any) -> Any:
    """Return the fake value that Dynamo gave a node."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())


def _is_compiled(node: Node) -> bool:
    return node.op == "call_function" and unsupported(node) is None


def _refuse_joint_graph(*args: Any, **keywords: Any) -> Any:
    raise NeedsAutograd


class Traced:
    """`run` gives a graph's outputs with no gradients. If the inputs are `detached`, none is thought to need any."""

    def __init__(self, module: GraphModule, inputs: Sequence[Any], settings: Settings, *, detached: bool) -> None:
        self._settings, self._examples = settings, [example_of(each) for each in module.graph.output_node().args[0]]
        self._tensors = [at for at, each in enumerate(inputs) if isinstance(each, torch.Tensor)]
        self._argument_count, given = len(inputs), inputs
        if detached:
            mode = detect_fake_mode(inputs)
            given = [mode.from_tensor(x).detach() if isinstance(x, torch.Tensor) else x for x in inputs]
        # A decomposition need not draw the numbers that the operator would.
        table = {operator: function for operator, function in decompositions().items() if not _is_random(operator)}
        wrapped = aot_module_simplified(
            module,
            given,
            _refuse_joint_graph,
            partition_fn=_refuse_joint_graph,
            decompositions=fast_paths.DECOMPOSITIONS | table,
            inference_compiler=self._compile,
        )
        self.run: Callable[..., Any] = self._builds.run if self._is_bare() else wrapped
        if self._mutated:
            self.run = self._unless_aliased(wrapped, module.forward, inputs)

    def _unless_aliased(
        self, compiled: Callable[..., Any], eager: Callable[..., Any], inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        """The graph was traced for the way that mutated inputs shared memory with others, and Dynamo has no guard."""
        storage, mutated = torch._C._storage_address, picker(self._mutated)
        written = set(map(storage, mutated(inputs)))
        others, count = picker([at for at in self._tensors if storage(inputs[at]) not in written]), len(written)

        def run(*args: Any) -> Any:
            written = set(map(storage, mutated(args)))
            is_as_traced = len(written) == count and written.isdisjoint(map(storage, others(args)))
            return (compiled if is_as_traced else eager)(*args)

        return run

    def _compile(self, graph: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        facts = self._facts = TracingContext.get().fw_metadata
        self._mutated = [at for at, each in enumerate(facts.input_info) if each.mutates_data or each.mutates_metadata]
        if len(facts.input_info) != self._argument_count:  # Aliased inputs were merged, so positions tell nothing.
            self._mutated = self._tensors
        read_only = set(self._tensors).difference(self._mutated)
        self.weights = {at + len(facts.tokens) for at in read_only.intersection(facts.static_input_indices)}
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
            graph.graph.erase_node(node)  # It held while tracing, and Dynamo guards what it follows from.
        if not facts.num_intermediate_bases:
            give_eager_strides(graph, self._examples, _is_compiled)
        builds = self._builds = Builds(graph, self.weights, self._settings)

        def boxed(args: list[Any]) -> Any:
            return builds.run(*args)

        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed

    def _has_effects(self) -> bool:
        return bool(self._mutated or self._facts.tokens or self._facts.grad_enabled_mutation is not None)

    def _is_bare(self) -> bool:
        """Tell whether AOTAutograd's wrapper has nothing to do."""
        partition = self._builds.partition
        in_pytorch = partition.eager or partition.read_outside or self._facts.num_outputs_aliased
        return not (in_pytorch or self._has_effects())

    @property
    def reasons(self) -> dict[str, str]:
        """Why some operators run in PyTorch."""
        return self._builds.partition.reasons

    @property
    def is_repeatable(self) -> bool:
        """Whether a second run would give the same, and change nothing."""
        operators = (node.target for node in self._builds.partition.eager if node.target.__module__ != "_operator")
        is_pure = all(
            getattr(each, "namespace", None) in ("aten", "prims") and not _is_random(each) for each in operators
        )
        return is_pure and not self._has_effects()
