"""Runs a module beside its trace, to find what the tracer keeps no record of: state, and what small sizes change."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tenloom.frontend.errors import UnsupportedError

Axis = tuple[str, int]  # An input's name, and one of its axes.


def _tensors(value: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def _agree(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if ours.shape != theirs.shape or not ours.is_floating_point():
        return bool(torch.equal(ours, theirs))
    share = max(1e-3, 8 * torch.finfo(ours.dtype).eps)
    ours, theirs = ours.double(), theirs.double()
    largest = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    return bool(torch.allclose(ours, theirs, 0, share * largest, equal_nan=True))


def _differ(ours: Sequence[torch.Tensor] | None, theirs: Sequence[torch.Tensor] | None) -> bool:
    if ours is None or theirs is None:
        return False
    return len(ours) != len(theirs) or not all(map(_agree, ours, theirs))


def state_refusal(what: str) -> UnsupportedError:
    """Return the error for a module that keeps something from one call to the next."""
    return UnsupportedError.here(
        f"the module {what}, and a compiled model keeps nothing between runs",
        "Take the state as an input, and return its new value as an output.",
    )


class Trials:
    """Calls on random inputs that are like a module's examples. A call that raises shows nothing."""

    def __init__(self, module: Any, arguments: Mapping[str, Any], by_name: bool) -> None:
        self._module, self._arguments, self._by_name = module, arguments, by_name

    def _copy(self) -> Any:
        """Return a module with buffers and attributes of its own, or None if it cannot be copied."""
        # Only a TorchScript module can still be one that updates its parameters, and it copies them anyway.
        shared = {id(each): each for each in self._module.parameters()}
        try:
            return copy.deepcopy(self._module, shared)
        except Exception:
            return None

    def _results(self, function: Callable[..., Any], sizes: Mapping[Axis, int]) -> list[torch.Tensor] | None:
        def fresh(x: torch.Tensor) -> torch.Tensor:
            return torch.randn_like(x) if x.is_floating_point() else x.clone()

        try:
            with torch.no_grad(), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
                torch.default_generator.manual_seed(0)
                inputs = dict(self._arguments)
                for (name, axis), size in sizes.items():
                    inputs[name] = inputs[name].index_select(axis, torch.arange(size) % inputs[name].shape[axis])
                inputs = pytree.tree_map_only(torch.Tensor, fresh, inputs)
                results = function(**inputs) if self._by_name else function(*inputs.values())
                return [each.clone() for each in _tensors(results)]
        except Exception:
            return None

    def refuse_state(self) -> None:
        """Raise if a call changes a buffer, or what the next call returns."""
        module = self._copy()
        if module is None or (first := self._results(module, {})) is None:
            return
        if _differ(first, self._results(module, {})):
            raise state_refusal("gives another result when it is called again")
        after = dict(module.named_buffers())
        for name, buffer in self._module.named_buffers():
            if name in after and not buffer.is_sparse and not _agree(after[name], buffer):
                raise state_refusal(f"updates {name}")

    def excluded_sizes(self, traced: Any, groups: Sequence[Sequence[Axis]]) -> Iterator[tuple[Axis, int]]:
        """Yield the small sizes at which the module and its trace differ. The axes of a group have one size."""
        if not groups:
            return
        module, graph = self._copy() or self._module, traced.module(check_guards=False)

        def differs(sizes: Mapping[Axis, int]) -> bool:
            return _differ(self._results(graph, sizes), self._results(module, sizes))

        for group in groups:
            name, axis = group[0]
            example = self._arguments[name].shape[axis]
            # The tracer treats 0 and 1 apart, whichever side of them the example is on.
            for size in {0, 1, *[2] * (example < 2)} - {example}:
                if differs(dict.fromkeys(group, size)) and not differs({}):
                    yield group[0], size
