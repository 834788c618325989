"""A module as a source of graphs. It is traced again for sizes that take another path through its code."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tenloom import relay
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.base.limits import collection_paused
from tenloom.frontend.options import DEFAULT_OPTIONS, ByName, ImportOptions
from tenloom.frontend.origins import Origin
from tenloom.frontend.pytorch.aten.tensors import Array, to_numpy, to_torch
from tenloom.frontend.pytorch.eager import undoing, weights_of
from tenloom.frontend.pytorch.examples import Example, Shape, is_symbolic, resized
from tenloom.frontend.pytorch.guards import ASSUMED_LEAST
from tenloom.frontend.pytorch.programs import Unlifted
from tenloom.frontend.pytorch.torchscript import Interpreted
from tenloom.frontend.pytorch.tracing import Trace, groups_of, take_apart
from tenloom.frontend.pytorch.trials import Trials, changing_integers


class Export:
    """A module, the call that it is compiled for, and its `first` trace."""

    @collection_paused()
    def __init__(self, source: Any, example_inputs: Any, shapes: ByName, names: Sequence[str] = ()) -> None:
        if not isinstance(shapes, Mapping | None):
            raise ArgumentError.here(
                f"shapes is a {type(shapes).__name__}", "Give a dict. Tensors go in example_inputs=."
            )
        if isinstance(source, torch.export.ExportedProgram):
            if example_inputs is not None:
                raise ArgumentError.here("example_inputs= does not apply to a program that is already exported")
            self.module = Unlifted(source)
            self.example, shapes = self.module.example, self.module.shapes(shapes or {})
        else:
            self.module, self.example = source, Example.of(source, example_inputs, shapes or {}, names)
        self._traceable = Interpreted(source) if isinstance(source, torch.jit.ScriptModule) else self.module
        if groups_of(self.example.shapes(shapes or {})) and (counters := changing_integers(self.module, self.example)):
            self.example = self.example.with_counters(counters)
        self.first = self._first_trace(self.example.shapes(shapes or {}))
        self.example.numbers = self.first.outcome.numbers
        Trials(self.module, self.example, self.first).refuse_hidden_state()

    def _trace(self, shapes: Mapping[str, Shape], actual: Mapping[str, Sequence[int]], least: int = 0) -> Trace:
        """Trace for some shapes, with each symbolic size as it first is in the `actual` ones, and at least `least`."""
        sizes = {
            place: max(actual[name][axis], least)
            for group in groups_of(shapes)
            for name, axis in group[:1]
            for place in group
        }
        tensors = {
            name: resized(x, [sizes.get((name, axis), size) for axis, size in enumerate(shapes[name])])
            for name, x in self.example.tensors.items()
        }
        trace = Trace(self._traceable, self.example, tensors, shapes)
        trace.excluded += Trials(self.module, self.example, trace).excluded_sizes()
        return trace

    def _first_trace(self, shapes: Mapping[str, Shape]) -> Trace:
        """PyTorch takes a size of 0 or 1 to be fixed, so try larger ones, if that trace holds for the example too."""
        actual = {name: tuple(x.shape) for name, x in self.example.tensors.items()}
        if any(actual[name][axis] < ASSUMED_LEAST for (name, axis), *_ in groups_of(shapes)):
            with contextlib.suppress(ProgramError):
                trace = self._trace(shapes, actual, ASSUMED_LEAST)
                trace.require_sizes(
                    {
                        name: tuple(a if is_symbolic(b) else b for a, b in zip(actual[name], shape, strict=True))
                        for name, shape in shapes.items()
                    }
                )
                return trace
        return self._trace(shapes, actual)

    def _trace_for(self, shapes: ByName, options: ImportOptions) -> Trace:
        if options.actual_shapes is None:
            return self.first
        own = {name: shape for name, shape in (shapes or {}).items() if name in self.example.tensors}
        actual = {name: tuple(x.shape) for name, x in self.first.tensors.items()} | dict(options.actual_shapes)
        return self._trace({**self.first.shapes, **own}, actual)

    @collection_paused()
    def imported(
        self, shapes: ByName, values: ByName, options: ImportOptions = DEFAULT_OPTIONS, *, writes_back: bool = False
    ) -> relay.Function:
        """Return the graph of the first trace, or of a new one if the options have actual shapes."""
        return self._trace_for(shapes, options).imported(values or {}, options, writes_back=writes_back)

    def origin(self) -> Origin:
        """Return what notices a change of the weights, after which another trace would not be of the same model."""

        def versions() -> Hashable:
            weights = (x for name, x in weights_of(self.module).items() if name not in self.first.state)
            return tuple((id(x), x.data_ptr(), 0 if x.is_inference() else x._version) for x in weights)

        return Origin(self, relaxes=bool(groups_of(self.first.shapes)), digest=versions)

    def run_eagerly(self, inputs: Mapping[str, Array], change_weights: Callable[[Array], Array] | None) -> list[Array]:
        """Return what the module returns, and then the next value of its state, which is among the inputs."""
        module, example, objects = self.module, self.example, dict[str, Any]()
        if change_weights is not None:
            with warnings.catch_warnings(action="ignore"):
                module = copy.deepcopy(module)
            for weight in module.parameters():
                weight.data.copy_(to_torch(change_weights(to_numpy(weight)).copy()))
        tensors = {name: to_torch(inputs[name].copy()).to(x.device) for name, x in example.tensors.items()}
        state = {name: name if name in weights_of(module) else name.removeprefix("self.") for name in self.first.state}
        with undoing(module, state.values()):
            for name, own in state.items():
                weights_of(module)[own].copy_(to_torch(inputs[name].copy()))
            result = example.call(module, example.arguments(tensors, objects))
            outcome, leaves = take_apart(result, objects, tensors, example)
            found = [torch.asarray(np.array(x)) if isinstance(x, int | float) else x for x in leaves.values()]
            found = found[: outcome.returned]
            return [to_numpy(each).copy() for each in (*found, *map(weights_of(module).get, state.values()))]


def from_torch(
    module: Any, example_inputs: Any = None, shapes: ByName = None, values: ByName = None, names: Sequence[str] = ()
) -> relay.Function:
    """Import a module, a TorchScript module or an exported program, as it computes in evaluation mode.

    `example_inputs` is a tensor, a tuple of arguments or a dict of them. Without it, `shapes` makes them up.
    `names` are those of the inputs, if they are not to be the names of the parameters of `forward`.
    """
    return Export(module, example_inputs, shapes, names).imported(shapes, values)
