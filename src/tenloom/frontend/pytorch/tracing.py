"""One trace of a module by `torch.export`, and its import."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import xxhash
from torch.utils import _pytree as pytree

from tenloom import relay
from tenloom.base.errors import TenloomError
from tenloom.frontend.arguments import given_array, require_inputs
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.options import ImportOptions
from tenloom.frontend.pytorch.aten.graph import Import, refuse_inputs
from tenloom.frontend.pytorch.aten.importer import function_of
from tenloom.frontend.pytorch.aten.node import traced
from tenloom.frontend.pytorch.aten.tensors import Array, dtype_name, to_numpy
from tenloom.frontend.pytorch.eager import evaluating
from tenloom.frontend.pytorch.examples import Example, Shape, is_symbolic
from tenloom.frontend.pytorch.guards import Guards, watching_branches
from tenloom.frontend.pytorch.mutations import functionalized
from tenloom.frontend.pytorch.structures import Flattening, Structure
from tenloom.frontend.sizes import shape_of
from tenloom.ir.expr import SizeVar

Axis = tuple[str, int]  # An input's name, and one of its axes.

_PREFIX = "module."
_HINT = "The module may take other sizes, but this is one trace of it. Compile it with an example of those."


class Outcome(NamedTuple):
    """What a call returns, and what its arguments hold afterwards. The first `returned` of the `leaves` are returned.

    `same` has the input that a leaf is, if it is one.
    """

    result: Structure
    arguments: list[Structure]
    leaves: list[str]
    returned: int
    same: dict[str, str]
    numbers: list[str]


@dataclass(frozen=True)
class Results:
    """How a build's outputs make up a call's outcome: the output for each leaf, and for each input that is written."""

    outcome: Outcome
    leaves: dict[str, str]
    written: dict[str, str]


def take_apart(
    result: Any, objects: Mapping[str, Any], inputs: Mapping[str, Any], example: Example
) -> tuple[Outcome, dict[str, Any]]:
    """Return the outcome of a call whose arguments had some containers and some inputs, and its leaves."""
    flat = Flattening(example.counters, example.numbers).knowing(objects)
    names = {id(tensor): name for name, tensor in inputs.items()}
    structure, returned = flat.add(result, "output", bare_keys=True), len(flat.leaves)
    after = [flat.add(each, path) for path, each in objects.items()]
    same = {name: names[id(leaf)] for name, leaf in flat.leaves.items() if id(leaf) in names}
    kept = [name for at, name in enumerate(flat.leaves) if at < returned or name not in same]
    numbers = [name for name in kept if not isinstance(flat.leaves[name], torch.Tensor)]
    return Outcome(structure, after, kept, returned, same, numbers), {name: flat.leaves[name] for name in kept}


@contextlib.contextmanager
def _assigning_in_place(module: Any) -> Iterator[None]:
    """Turn each assignment to a buffer into a write, since the exporter sees only those."""
    buffers = [(each, name, x) for each in module.modules() for name, x in each._buffers.items() if x is not None]
    yield
    assigned = [(each, name, old, each._buffers[name]) for each, name, old in buffers if each._buffers[name] is not old]
    for _, name, old, new in assigned:
        if new is None or new.dtype != old.dtype or new.shape != old.shape:
            what = f"the module changes the shape or the dtype of its buffer {name!r}"
            raise UnsupportedError.here(what, "Take it as an argument, and return its new value.")
    # Copied first, since one may take what another held.
    for (owner, name, old, _), new in zip(assigned, [each[-1].clone() for each in assigned], strict=True):
        owner._buffers[name] = old.copy_(new)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """A module as a function from tensors to tensors. The axes of each of the `groups` have one size."""

    def __init__(self, module: Any, example: Example, groups: Sequence[Sequence[Axis]]) -> None:
        super().__init__()
        outcomes = list[Outcome]()
        self.module, self._groups = module, groups
        # These are functions, since the exporter copies attributes and undoes changes to them.
        self.outcomes: Callable[[], list[Outcome]] = lambda: outcomes
        self._example: Callable[[], Example] = lambda: example

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        example, objects = self._example(), dict[str, Any]()
        inputs = dict(zip(example.tensors, tensors, strict=True))
        for (name, axis), *others in self._groups:
            for other, its_axis in others:
                torch._check(inputs[other].shape[its_axis] == inputs[name].shape[axis])
        with _assigning_in_place(self.module):
            result = example.call(self.module, example.arguments(inputs, objects))
        outcome, leaves = take_apart(result, objects, inputs, example)
        self.outcomes().append(outcome)
        return tuple(leaves.values())


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Keep back the exporter's notes on its own internals, and pass on why it fails."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # It cannot be traced.
    try:
        with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
            for category in (DeprecationWarning, FutureWarning, UserWarning):
                warnings.simplefilter("ignore", category)
            yield
    except TenloomError:
        raise
    except Exception as error:
        cause = str(error).strip().splitlines()[:6]
        raise UnsupportedError.here("PyTorch cannot export this module", *cause) from error
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def groups_of(shapes: Mapping[str, Shape]) -> list[list[Axis]]:
    """Return the axes that have each symbolic size."""
    groups: dict[Any, list[Axis]] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if is_symbolic(size):
                groups.setdefault(size if isinstance(size, str) else id(size), []).append((name, axis))
    return list(groups.values())


class Trace:
    """A module as a functional ATen graph. `state` has the first values of the buffers that it updates."""

    def __init__(self, module: Any, example: Example, tensors: Mapping[str, Any], shapes: Mapping[str, Shape]) -> None:
        self.shapes, self.tensors, self.excluded = shapes, tensors, list[tuple[Axis, int]]()
        flat, free = _Flat(module, example, groups_of(shapes)), torch.export.Dim.AUTO
        axes = tuple(
            {at: free for at, size in enumerate(shapes[name]) if is_symbolic(size)} or None for name in tensors
        )
        with _exporting(), evaluating(module), watching_branches() as branches:
            dynamic = (axes,) if any(axes) else None
            program = torch.export.export(flat, tuple(tensors.values()), dynamic_shapes=dynamic, strict=False)
            program = functionalized(program)
        self.graph, self.outcome, self.guards = program.graph_module, flat.outcomes()[-1], Guards(program, branches)
        self._read_signature(program)
        for node in self.graph.graph.nodes:
            stack = node.meta.get("nn_module_stack", {})
            node.meta["nn_module_stack"] = {k: (f"{x}.".removeprefix(_PREFIX)[:-1], c) for k, (x, c) in stack.items()}

    def _read_signature(self, program: Any) -> None:
        signature, names = program.graph_signature, iter(self.tensors)
        self.placeholders: list[str] = []  # The name of each one's input or weight.
        self.weights: dict[str, torch.Tensor] = {}
        inputs, stored = {}, {**program.state_dict, **program.constants}
        for spec in signature.input_specs:
            if spec.kind.name == "USER_INPUT":
                name = inputs[spec.arg.name] = next(names)
            elif isinstance(stored.get(spec.target), torch.Tensor):
                name = self._weight_name(spec.target)
                self.weights[name] = stored[spec.target]
            else:
                raise UnsupportedError.here(f"the module uses {spec.target or 'side effects'}, which is not a tensor")
            self.placeholders.append(name)
        self._outputs: list[tuple[str, str]] = []  # What each is: a "leaf", the next "state" or a "written" input.
        leaves = iter(self.outcome.leaves)
        for spec in signature.output_specs:
            if spec.kind.name == "USER_OUTPUT":
                self._outputs.append(("leaf", next(leaves)))
            elif spec.kind.name == "USER_INPUT_MUTATION":
                self._outputs.append(("written", inputs[spec.target]))
            else:
                self._outputs.append(("state", self._weight_name(spec.target)))
        self.state = {name: self.weights[name].detach().clone() for kind, name in self._outputs if kind == "state"}
        written = {name: f"{name}.written" for kind, name in self._outputs if kind == "written"}
        self.results = Results(self.outcome, {leaf: self._output_name(leaf) for leaf in self.outcome.leaves}, written)

    def _weight_name(self, target: str) -> str:
        name = target.removeprefix(_PREFIX)
        return f"self.{name}" if name in self.tensors else name

    def _output_name(self, leaf: str) -> str:
        """Return the model's name for one of the outcome's leaves. No input has it."""
        return f"{leaf}.next" if leaf in self.tensors else f"output.{leaf}" if leaf in self.state else leaf

    def run(self, tensors: Mapping[str, torch.Tensor]) -> list[Any]:
        """Run the graph in PyTorch, and return what the module returns."""
        results = self.graph(*map({**self.weights, **tensors}.get, self.placeholders))
        leaves = [each for (kind, _), each in zip(self._outputs, results, strict=True) if kind == "leaf"]
        return leaves[: self.outcome.returned]

    def digest(self) -> str:
        """Return a hash of all that an import depends on."""
        described: list[Any] = [torch.__version__, self.placeholders, self._outputs, self.outcome.returned]
        described += [self.shapes, self.excluded, list(self.guards.conditions().items())]
        for name, module in self.graph.named_modules():
            for node in module.graph.nodes:
                examples = pytree.tree_leaves(traced(node))
                kinds = [(x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in examples]
                described.append((name, node.format_node(), kinds, node.meta.get("nn_module_stack")))
        digest = xxhash.xxh3_128(repr(described).encode())
        for tensor in (*self.weights.values(), *self.graph.buffers()):
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    def arrays(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Return the values at which some inputs are fixed."""
        require_inputs(values, self.tensors)
        given = {name: to_numpy(x) if isinstance(x, torch.Tensor) else x for name, x in values.items()}
        return {name: given_array(name, x, dtype_name(self.tensors[name].dtype)) for name, x in given.items()}

    def _inputs(self, made: Import, shapes: Mapping[str, Shape], values: Mapping[str, Any]) -> dict[str, relay.Expr]:
        found, symbols, fixed = dict[str, relay.Expr](), dict[str, SizeVar](), self.arrays(values)
        for name, tensor in (*self.tensors.items(), *self.state.items()):
            dtype, shape = dtype_name(tensor.dtype), shapes.get(name, tensor.shape)
            if name in fixed:
                found[name] = relay.Constant(fixed[name])
            else:
                sizes = [symbols.setdefault(x, SizeVar(x)) if isinstance(x, str) else x for x in shape]
                found[name] = relay.var(name, shape=sizes, dtype=dtype)
        made.sizes.inputs.update(symbols.values())
        return found

    def _bind(
        self, made: Import, shapes: Mapping[str, Shape], values: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[Any]]:
        """Return the inputs and the graph's arguments, and require sizes that the trace holds for."""
        refuse_inputs(self.graph)
        inputs, nodes = self._inputs(made, shapes, values), self.graph.graph.find_nodes(op="placeholder")
        arguments = [
            inputs[name] if name in inputs else made.constant(self.weights[name]) if node.users else None
            for name, node in zip(self.placeholders, nodes, strict=True)
        ]
        made.sizes.subject = "the module"
        made.bind(self.graph, arguments)
        self.guards.require(made)
        for (name, axis), size in self.excluded:
            made.sizes.require(shape_of(inputs[name])[axis] != size, "to be what PyTorch traced")
        return inputs, arguments

    def require_sizes(self, shapes: Mapping[str, Shape]) -> None:
        """Raise unless the trace holds for some fixed shapes."""
        self._bind(Import(ImportOptions()), shapes, {})

    def imported(
        self, values: Mapping[str, Any], options: ImportOptions, *, writes_back: bool = False
    ) -> relay.Function:
        """Return the graph. If it `writes_back`, it also gives what the call leaves in its arguments."""
        made = Import(options)
        inputs, arguments = self._bind(made, self.shapes, values)
        results = dict(zip(self._outputs, made.run(self.graph, arguments), strict=True))
        self.guards.require(made)
        leaves = self.outcome.leaves[: None if writes_back else self.outcome.returned]
        named = {self.results.leaves[leaf]: results["leaf", leaf] for leaf in leaves}
        named |= {output: results["written", name] for name, output in self.results.written.items() if writes_back}
        named |= {f"{name}.next": results["state", name] for name in self.state}
        if not named:
            raise UnsupportedError.here("the module returns no tensor, so there is nothing to compute")
        attrs: dict[str, Any] = {"module_results": self.results}
        if self.state:
            attrs["state"] = {name: f"{name}.next" for name in self.state}
            attrs["initial_state"] = {name: to_numpy(tensor) for name, tensor in self.state.items()}
        attrs |= {"notes": {"assumptions": _HINT}} if groups_of(self.shapes) and made.sizes.requirements else {}
        return function_of(made, [each for each in inputs.values() if isinstance(each, relay.Var)], named, attrs)
