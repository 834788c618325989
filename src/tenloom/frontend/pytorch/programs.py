"""An `ExportedProgram` as a module, with the inputs that it declares."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tenloom.base.errors import FormatError
from tenloom.frontend.pytorch.aten.node import traced
from tenloom.frontend.pytorch.examples import Example, Shape
from tenloom.frontend.pytorch.guards import ASSUMED_LEAST


def load_program(path: Path) -> Any:
    """Read a file from `torch.export.save`."""
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            return torch.export.load(stream)
        except Exception as error:  # PyTorch raises whatever it likes.
            raise FormatError(f"{path} is not a program that PyTorch can load: {error}") from error


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint or ASSUMED_LEAST)


def _like(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return torch.zeros(list(map(_hint, example.shape)), dtype=example.dtype, device=example.device)
    return _hint(example) if isinstance(example, torch.SymInt) else example


class Unlifted(torch.nn.Module):  # type: ignore[misc]
    """Runs a program, and requires its sizes to be in their ranges."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):
            inner = program.module()
        # Its weights keep their own names.
        self._parameters, self._buffers, self._modules = inner._parameters, inner._buffers, inner._modules
        own = {name: x for name, x in vars(inner).items() if isinstance(x, torch.Tensor) or name.endswith("_spec")}
        for name, value in own.items():
            setattr(self, name, value)
        self.training, self._code = False, type(inner).forward
        examples = {node.name: traced(node) for node in program.graph.find_nodes(op="placeholder")}
        specs = (each.arg for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT")
        leaves = [examples[each.name] if not hasattr(each, "value") else each.value for each in specs]
        args, kwargs = program.example_inputs or pytree.tree_unflatten(map(_like, leaves), program.call_spec.in_spec)
        names = list(self._code.__code__.co_varnames[1 : 1 + len(args)])
        self.example = Example(dict(zip(names, args, strict=True)) | dict(kwargs), names)
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        self._declared = {
            name: tuple(size if isinstance(size, int) else str(size) for size in each.shape)
            for name, each in zip(self.example.tensors, tensors, strict=True)
        }
        self._ranges = {
            str(size): (int(min(x.lower, 2**62)), int(min(x.upper, 2**62)))
            for size, x in program.range_constraints.items()
            if x.lower >= 0
        }

    def train(self, mode: bool = True) -> "Unlifted":
        """A program keeps the mode that it was exported in."""
        return self

    def shapes(self, given: Mapping[str, Any]) -> dict[str, Shape]:
        """Return the declared shapes, with what a caller says of inputs and of symbolic sizes."""
        symbols = {size for shape in self._declared.values() for size in shape if isinstance(size, str)}
        fixed: dict[Any, Any] = {x: size for x, size in given.items() if x in symbols and x not in self._declared}
        found: dict[str, Any] = {name: [fixed.get(x, x) for x in shape] for name, shape in self._declared.items()}
        for name, shape in given.items():
            fits = isinstance(shape, list | tuple) and name in found and len(shape) == len(found[name])
            if name not in fixed:
                found[name] = (
                    [b if a is None else a for a, b in zip(shape, found[name], strict=True)] if fits else shape
                )
        return found

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        for tensor, shape in zip(tensors, self._declared.values(), strict=True):
            for size, declared in zip(tensor.shape, shape, strict=True):
                low, high = (
                    (declared, declared) if isinstance(declared, int) else self._ranges.get(str(declared), (0, 2**62))
                )
                low = 0 if low == ASSUMED_LEAST and low != declared else low
                if (low and size < low) or (high < 2**62 and size > high):
                    raise ValueError(f"the program was exported for sizes from {low} to {high}, not {size}")
        return self._code(self, *args, **kwargs)
