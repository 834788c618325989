"""Runs a graph whose JSON names the functions of a module from `tvm.build`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, FormatError
from tenloom.classic.tvm.runtime._models import Library, NamedFunctions
from tenloom.runtime import Module, nd
from tenloom.runtime.program import TensorSpec


class _Step(NamedTuple):
    function: Callable[..., Any]
    entries: list[int]  # The inputs, and then the outputs.
    flattens: bool


def _copy(source: Any, target: Any) -> None:
    target[...] = source.reshape(target.shape)


class _WrittenGraph:
    """What an executor needs of a model. Each tensor has its own array, which is right under any storage ids."""

    def __init__(self, graph: Mapping[str, Any], module: Module) -> None:
        nodes, rows = graph["nodes"], graph["node_row_ptr"]
        kinds = zip(graph["attrs"]["dltype"][1], graph["attrs"]["shape"][1], strict=True)
        self._specs = [TensorSpec("", dtypes.canonical(dtype), tuple(map(int, shape))) for dtype, shape in kinds]
        rising = all(start < stop for start, stop in itertools.pairwise(rows))
        if (len(rows), rows[0], rows[-1]) != (len(nodes) + 1, 0, len(self._specs)) or not rising:
            raise ValueError("node_row_ptr does not match the nodes and the shapes")
        if any(int(size) < 0 for spec in self._specs for size in spec.shape):
            raise ValueError("a size is negative")
        if sorted(graph["arg_nodes"]) != [at for at, node in enumerate(nodes) if node["op"] == "null"]:
            raise ValueError("arg_nodes are not the nodes whose op is null")

        def entry(reference: Sequence[int], before: int) -> int:
            node, position = reference[:2]
            if not (0 <= node < before and 0 <= position < rows[node + 1] - rows[node]):
                raise ValueError(f"{reference} is not a result of an earlier node")
            return int(rows[node] + position)

        self._arguments = [rows[at] for at in graph["arg_nodes"]]
        self._heads = [entry(each, len(nodes)) for each in graph["heads"]]
        self.inputs = [self._specs[rows[at]]._replace(name=nodes[at]["name"]) for at in graph["arg_nodes"]]
        self.outputs = [self._specs[each]._replace(name=f"output{at}") for at, each in enumerate(self._heads)]
        if len({each.name for each in self.inputs}) < len(self.inputs):
            raise ValueError("two inputs have one name")
        self._steps = []
        for at, node in enumerate(nodes):
            if node["op"] not in ("null", "tvm_op"):
                raise ValueError(f"there is no op {node['op']!r}")
            if node["op"] == "tvm_op":
                name, flattens = node["attrs"]["func_name"], bool(int(node["attrs"].get("flatten_data", 0)))
                entries = [*(entry(each, at) for each in node["inputs"]), *range(rows[at], rows[at + 1])]
                self._steps.append(_Step(_copy if name in ("__nop", "__copy") else module[name], entries, flattens))
        self._executor = self

    def _new_state(self) -> list[Any]:
        return [np.asarray(nd.empty(spec.shape, spec.dtype)) for spec in self._specs]

    def _refuse(self, what: str) -> ArgumentError:
        return ArgumentError.here(what, f"The graph takes: {', '.join(map(str, self.inputs))}.")

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Any]:
        arrays = [np.asarray(inputs[spec.name]) for spec in self.inputs]
        for spec, array in zip(self.inputs, arrays, strict=True):
            if (array.shape, array.dtype) != (spec.shape, dtypes.to_numpy(spec.dtype)):
                raise self._refuse(f"input {spec.name!r} is given {array.dtype}{list(array.shape)}")
        return arrays

    def run(self, inputs: Sequence[Any], destination: Callable[..., Any], arrays: list[Any]) -> None:
        for at, array in zip(self._arguments, inputs, strict=True):
            arrays[at] = array
        for step in self._steps:
            step.function(*(arrays[at].reshape(-1) if step.flattens else arrays[at] for at in step.entries))
        for position, at in enumerate(self._heads):
            destination(position, arrays[at].shape)[...] = arrays[at]


class WrittenLibrary(Library):
    """A graph's JSON with the module that has its functions."""

    def __init__(self, graph: Any, module: Module) -> None:
        try:
            model: Any = _WrittenGraph(graph, module)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise FormatError.here(f"the graph's JSON is malformed: {type(error).__name__}: {error}") from None
        NamedFunctions.__init__(self, model, {})
        self.notes, self._removed_bytes = {"graph": graph}, None
