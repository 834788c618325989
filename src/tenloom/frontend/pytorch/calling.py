"""Calls a compiled model as its module is called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tenloom.base.errors import ArgumentError
from tenloom.frontend.pytorch.aten.tensors import Array, to_numpy, to_torch
from tenloom.frontend.pytorch.examples import as_argument, parameters_of, positional_names
from tenloom.frontend.pytorch.export import Export
from tenloom.frontend.pytorch.structures import Fixed, Flattening, build, difference
from tenloom.frontend.pytorch.tracing import Results
from tenloom.runtime.model import Inputs, Model, Session
from tenloom.runtime.nd import NDArray

_REMEDY = "Compile it with such an example, or use torch.compile, which traces again."


def _run(build: Model, inputs: Inputs, state: Any) -> tuple[Results, dict[str, Array]]:
    names = (spec.name for spec in build.outputs)
    return build._module_results, dict(zip(names, build._run(inputs, None, state), strict=True))


def _as_input(tensor: torch.Tensor, model: Model) -> Any:
    """A tensor stays on its GPU if the model is for one."""
    return tensor.detach().resolve_neg().contiguous() if tensor.is_cuda and model._is_for_gpu else to_numpy(tensor)


class Caller:
    """`writing_back` compiles the model that also gives what a call leaves in its arguments, when one needs that."""

    def __init__(self, export: Export, writing_back: Callable[[], Model], fixed: Mapping[str, Any]) -> None:
        self._export, self._writing_back, self._fixed = export, functools.cache(writing_back), fixed
        self._parameters = parameters = parameters_of(export.module)
        given = export.example.positional
        self._own_names = dict(zip(positional_names(parameters, len(given)), given, strict=True))
        outcome = export.first.outcome
        self._writes = bool(export.first.results.written) or len(outcome.leaves) > outcome.returned

    def _flattened(self, args: Any, kwargs: Mapping[str, Any]) -> Flattening:
        example, parameters = self._export.example, self._parameters
        given = dict(zip(positional_names(parameters, len(args), example.positional), args, strict=True))
        for keyword, value in kwargs.items():
            if given.setdefault(self._own_names.get(keyword, keyword), value) is not value:
                raise ArgumentError.here(f"the argument {keyword!r} is given twice")
        flat = Flattening(example.counters)
        for name in {**example.structures, **given}:
            default = parameters[name].default if name in parameters else None
            if name in self._fixed and name not in given:
                continue
            if name not in given and name in parameters and default is parameters[name].empty:
                raise ArgumentError.here(f"the argument {name!r} is missing")
            structure = flat.add(as_argument(given.get(name, default)), name)
            if why := difference(structure, example.structures.get(name, Fixed(default)), name):
                raise ArgumentError.here(why, _REMEDY)
        return flat

    def __call__(self, model: Model, session: Session | None, args: Any, kwargs: Mapping[str, Any]) -> Any:
        flat = self._flattened(args, kwargs)
        for name in flat.leaves.keys() & self._fixed.keys():
            raise ArgumentError.here(f"{name!r} was fixed with values=, so it is no longer an argument")
        inputs = {name: _as_input(tensor, model) for name, tensor in flat.leaves.items()}
        results, outputs = (session or Session(model))._attempt(
            inputs, _run, self._writing_back() if self._writes else None
        )
        if not outputs.keys() >= {*results.leaves.values(), *results.written.values()}:
            raise ArgumentError.here("some of what the module gives is not among this model's outputs", "Use run.")
        device, outcome = next((each.device for each in flat.leaves.values()), "cpu"), results.outcome

        def tensor_of(name: str) -> torch.Tensor:
            return torch.from_dlpack(outputs[name]) if isinstance(outputs[name], NDArray) else to_torch(outputs[name])

        with torch.no_grad():
            for name, output in results.written.items():
                flat.leaves[name].copy_(tensor_of(output))
        leaves = {leaf: tensor_of(output).to(device) for leaf, output in results.leaves.items()}
        leaves |= {leaf: flat.leaves[name] for leaf, name in outcome.same.items() if name in flat.leaves}
        result = build(outcome.result, leaves, flat.objects)
        for structure in outcome.arguments:
            build(structure, leaves, flat.objects)
        return result
