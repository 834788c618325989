"""The reference for a model with rounded weights: a build that has the same values, stored as float32."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tenloom.api.references.graph import Graph, Runner
from tenloom.runtime.model import Model


class DequantizedGraph(Graph):
    """The layers of a graph, run by the model that `build` makes of them."""

    def __init__(self, graph: Graph, build: Callable[[Graph], Model]) -> None:
        self.source, self.runs, self._graph, self._build = graph.source, graph.runs, graph, build

    @functools.cached_property
    def _model(self) -> Model:
        return self._build(self._graph)

    @property
    def runners(self) -> dict[str, Runner]:
        return {"its rounded weights in float32": lambda inputs: self._model.run(inputs)}

    @property
    def layers(self) -> list[str]:
        return self._graph.layers

    def prefix(self, count: int) -> DequantizedGraph | None:
        part = self._graph.prefix(count)
        return None if part is None else DequantizedGraph(part, self._build)
