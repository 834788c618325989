"""Runs a module beside its trace, to find what the tracer keeps no record of: state, and what small sizes change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.pytorch.eager import undoing, weights_of
from tenloom.frontend.pytorch.examples import Example, resized
from tenloom.frontend.pytorch.structures import Flattening
from tenloom.frontend.pytorch.tracing import Axis, Trace, groups_of, take_apart

Tensors = Mapping[str, torch.Tensor]


def _agree(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if ours.shape != theirs.shape or not ours.is_floating_point():
        return bool(torch.equal(ours, theirs))
    share = max(1e-3, 8 * torch.finfo(ours.dtype).eps)
    ours, theirs = ours.double(), theirs.double()
    largest = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    return bool(torch.allclose(ours, theirs, 0, share * largest, equal_nan=True))


def _differ(ours: Sequence[torch.Tensor] | None, theirs: Sequence[torch.Tensor]) -> bool:
    return ours is None or len(ours) != len(theirs) or not all(map(_agree, ours, theirs))


def _results(function: Callable[[Tensors], Sequence[Any]], examples: Tensors) -> list[torch.Tensor] | None:
    """Return the tensors that a function gives for random inputs that are like some, or None if it raises."""
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            inputs = {name: torch.randn_like(x) if x.is_floating_point() else x.clone() for name, x in examples.items()}
            return [each.clone() for each in function(inputs) if isinstance(each, torch.Tensor)]
    except Exception:
        return None


def changing_integers(module: Any, example: Example) -> set[str]:
    """Return the paths of the integers in its arguments that a module changes, such as the length of a cache."""
    after, objects = Flattening(), dict[str, Any]()

    def call(tensors: Tensors) -> list[Any]:
        example.call(module, example.arguments(tensors, objects))
        after.knowing(objects)
        return [after.add(each, path) for path, each in objects.items()]

    if any("." in path for path in example.integers):
        with undoing(module):
            _results(call, example.tensors)
    return {path for path, value in example.integers.items() if value >= 0 and after.integers.get(path, value) != value}


class Trials:
    """Calls of a module on random inputs that are like those of its trace."""

    def __init__(self, module: Any, example: Example, trace: Trace) -> None:
        self._module, self._example, self._trace = module, example, trace
        self._state = [name for name in weights_of(module) if name in trace.state or f"self.{name}" in trace.state]

    def _call(self, tensors: Tensors) -> list[Any]:
        example, objects = self._example, dict[str, Any]()
        result = example.call(self._module, example.arguments(tensors, objects))
        outcome, leaves = take_apart(result, objects, tensors, example)
        return list(leaves.values())[: outcome.returned]

    def refuse_hidden_state(self) -> None:
        """Raise if a call changes what the next returns, other than through the buffers that the trace updates."""
        with undoing(self._module, self._state):
            saved = {name: weights_of(self._module)[name].clone() for name in self._state}
            first = _results(self._call, self._trace.tensors)
            for name, value in saved.items():
                weights_of(self._module)[name].copy_(value)
            second = None if first is None else _results(self._call, self._trace.tensors)
        if second is not None and _differ(first, second):
            raise UnsupportedError.here(
                "the module gives another result when it is called again, because of something that is not a buffer",
                "Keep what it updates in a buffer, with register_buffer.",
            )

    def _differs(self, sizes: Mapping[Axis, int]) -> bool:
        tensors = {
            name: resized(x, [sizes.get((name, axis), size) for axis, size in enumerate(x.shape)])
            for name, x in self._trace.tensors.items()
        }
        with undoing(self._module, self._state):
            expected = _results(self._call, tensors)
        return expected is not None and _differ(_results(self._trace.run, tensors), expected)

    def excluded_sizes(self) -> Iterator[tuple[Axis, int]]:
        """Yield the small sizes at which the module and its trace differ."""
        for group in groups_of(self._trace.shapes):
            name, axis = group[0]
            for size in (0, 1) if self._trace.tensors[name].shape[axis] > 1 else ():
                if self._differs(dict.fromkeys(group, size)):
                    yield group[0], size
