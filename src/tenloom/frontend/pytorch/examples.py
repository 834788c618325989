"""The call that a module is traced with, and the inputs of the model that follow from it."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tenloom.base.errors import ArgumentError
from tenloom.frontend.arguments import given_size, require_inputs
from tenloom.frontend.pytorch.aten.tensors import to_torch
from tenloom.frontend.pytorch.structures import Flattening, build
from tenloom.ir.expr import Var

Shape = tuple[Any, ...]  # A symbolic size is a string or a variable.

# What a symbolic size is in an example that is made up.
_EXAMPLE_BATCH, _EXAMPLE_SIZE = 2, 64


def is_symbolic(size: Any) -> bool:
    """Tell whether a size that a caller gives is a symbol."""
    return isinstance(size, str | Var)


def parameters_of(module: Any) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a module's `forward`."""
    kind = inspect.Parameter
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]
        defaults = {x.name: x.default_value if x.has_default_value() else kind.empty for x in arguments}
        return {
            name: kind(name.replace(".", "_"), kind.POSITIONAL_OR_KEYWORD, default=x) for name, x in defaults.items()
        }
    found = inspect.signature(module.forward).parameters
    return {name: each for name, each in found.items() if each.kind not in (kind.VAR_POSITIONAL, kind.VAR_KEYWORD)}


def positional_names(parameters: Mapping[str, inspect.Parameter], count: int, names: Sequence[str] = ()) -> list[str]:
    """Return the names of the first arguments."""
    own = [name for name, each in parameters.items() if each.kind != each.KEYWORD_ONLY]
    known = [*names, *own[len(names) :]]
    return [known[at] if at < len(known) else f"input{at}" for at in range(count)]


def _made_up(module: Any, name: str, shape: Any) -> torch.Tensor:
    """Return an example of a shape, with the dtype of the module's weights."""
    if not np.iterable(shape) or isinstance(shape, str) or any(size is None for size in shape):
        raise ArgumentError.here(
            f"{shape!r}, given for {name!r}, is not a whole shape", "Give each size, or example_inputs=."
        )
    usual = itertools.chain([_EXAMPLE_BATCH], itertools.repeat(_EXAMPLE_SIZE))
    sizes = [other if is_symbolic(size) else given_size(name, size) for size, other in zip(shape, usual, strict=False)]
    dtypes = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return torch.zeros(sizes, dtype=next(dtypes, torch.float32))


def as_argument(value: Any) -> Any:
    """Return a NumPy array as a tensor, and anything else as it is."""
    return to_torch(value.copy()) if isinstance(value, np.ndarray) else value


def resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Return a new tensor of another shape, which repeats the elements of one."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
    return tensor.detach().clone(memory_format=torch.contiguous_format)


class Example:
    """Some arguments by name, of which the `positional` ones come first. `tensors` are the model's inputs."""

    def __init__(self, arguments: Mapping[str, Any], positional: Sequence[str], counters: Collection[str] = ()) -> None:
        self.positional, self.counters, flat = list(positional), frozenset(counters), Flattening(counters)
        self.structures = {name: flat.add(as_argument(value), name) for name, value in arguments.items()}
        self.tensors: dict[str, torch.Tensor] = {name: resized(x, x.shape) for name, x in flat.leaves.items()}
        self.integers = flat.integers
        self.numbers: Collection[str] = ()  # The results that a trace gave as symbolic numbers, as all others must.

    @staticmethod
    def of(module: Any, given: Any, shapes: Mapping[str, Any], names: Sequence[str] = ()) -> Example:
        """Read `example_inputs`, or make them up."""
        parameters = parameters_of(module)
        if given is None:
            if not shapes and parameters:
                raise ArgumentError.here(
                    "a PyTorch module does not say what its inputs are", "Give example_inputs= or shapes=."
                )
            made = {name: _made_up(module, name, shape) for name, shape in shapes.items()}
            return Example(made, [] if made.keys() <= parameters.keys() else list(made))
        if isinstance(given, Mapping):
            return Example(given, [])
        values = given if isinstance(given, tuple | list) else [given]
        names = positional_names(parameters, len(values), names)
        return Example(dict(zip(names, values, strict=True)), names)

    def arguments(self, tensors: Mapping[str, Any], objects: dict[str, Any] | None = None) -> dict[str, Any]:
        """Return new arguments that hold some tensors. Their containers are added to `objects`."""
        objects = {} if objects is None else objects
        return {name: build(structure, tensors, objects) for name, structure in self.structures.items()}

    def call(self, module: Any, arguments: Mapping[str, Any]) -> Any:
        """Call a module, with the arguments by position or by name as the example has them."""
        keywords = {name: value for name, value in arguments.items() if name not in self.positional}
        return module(*(arguments[name] for name in self.positional), **keywords)

    def with_counters(self, counters: Collection[str]) -> Example:
        """Return the same call, with some of its integers as inputs."""
        return Example(self.arguments(self.tensors), self.positional, counters)

    def shapes(self, given: Mapping[str, Any]) -> dict[str, Shape]:
        """Return each input's shape. One that is given for a container is that of each tensor of its rank in it."""
        found: dict[str, Shape] = {name: tuple(x.shape) for name, x in self.tensors.items()}
        symbols: dict[int, str] = {}  # Equal counters, such as those of a cache's layers, have one.
        for name in (name for name in self.tensors if name in self.counters):
            found[name] = symbols.setdefault(found[name][0], name), 0
        for key, shape in sorted(given.items(), key=lambda pair: len(str(pair[0]))):
            inside = [name for name in self.tensors if name.startswith(f"{key}.") and name not in self.counters]
            names = [key] if key in self.tensors else inside
            require_inputs(names or [key], found)
            fitting = [name for name in names if np.iterable(shape) and len(list(shape)) == len(found[name])]
            if not fitting:
                own = list(self.tensors[names[0]].shape)
                raise ArgumentError.here(f"the input {key!r} is given the shape {shape}, but its example has {own}")
            for name in fitting:
                found[name] = tuple(_size(key, *pair) for pair in zip(shape, found[name], strict=True))
        return found


def _size(name: str, given: Any, own: Any) -> Any:
    return own if given is None else given if is_symbolic(given) else given_size(name, given)
