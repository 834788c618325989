"""What every format's reference has in common."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import TenloomError, explain
from tenloom.runtime.model import Array, Model

Inputs = Mapping[str, Array]
Runner = Callable[[Inputs], list[Array]]
Change = Callable[[Array], Array]


class Definition(NamedTuple):
    """Where a compiled model came from, and how to compile a part of that source again."""

    source: Any  # A path, a model in memory or a relay graph.
    shapes: Mapping[str, Any] | None
    values: Mapping[str, Any]  # The inputs that were made constants.
    compile: Callable[[Any], Model]  # With the model's own target and options.
    compile_in_float32: Callable[[Any, str | None], Model]  # For this machine, with the values of some `weights=`.
    held_out: Mapping[str, Any] | None = None  # A sample that its error budget was verified on.


class NoReferenceError(TenloomError):
    """No independent implementation can run the model on these inputs."""


class Graph(abc.ABC):
    """A model's source, with the independent implementations that can run it."""

    source: Any  # What `Definition.compile` takes.
    runs = 1  # How many times a model with hidden state runs before its outputs are compared.
    tolerance = 0.0  # How far two correct implementations may differ, beyond what the outputs' dtypes imply.

    @property
    @abc.abstractmethod
    def runners(self) -> dict[str, Runner]:
        """The implementations by name, the preferred one first."""

    @property
    @abc.abstractmethod
    def layers(self) -> list[str]:
        """A description of each layer, in topological order."""

    @abc.abstractmethod
    def prefix(self, count: int) -> Graph | None:
        """Return the first layers, whose outputs are the values that the rest reads. None if it reads none."""

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        """Add the inputs that were made constants, if the runners still take those."""
        return inputs

    def with_weights(self, change: Change) -> Graph:
        """Return the graph with each of its constants changed, if the format allows that."""
        return self

    def with_wide_sums(self, inputs: Inputs, rounded: list[Array]) -> list[Array] | None:
        """Return the outputs with more exact reductions than gave `rounded`. None if that would change nothing."""
        return None


def run_reference(graph: Graph, inputs: Inputs, against: str | None) -> tuple[str, list[Array]]:
    """Return the name of the first reference that can run a graph, or of the one asked for, and its outputs."""
    reasons = []
    for name in [against] if against else graph.runners:
        try:
            return name, [np.asarray(each) for each in graph.runners[name](inputs)]
        except Exception as error:  # Other runtimes raise whatever they like.
            reasons.append(f"{name}: {error}")
    raise NoReferenceError(explain("no reference can run this model on these inputs", "", *reasons))
