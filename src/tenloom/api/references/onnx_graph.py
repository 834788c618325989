"""Runs an ONNX model in ONNX Runtime, or in the `onnx` package's evaluator."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tenloom.api.references.graph import Change, Graph, Inputs, Runner, run_reference
from tenloom.base.extras import imported
from tenloom.runtime.model import Array

if TYPE_CHECKING:
    import onnx


def onnx_runtime_session(model: Any, *, optimize: bool, threads: int = 0) -> Any:
    """Open a path or an `onnx.ModelProto` in ONNX Runtime. With 0 threads, it chooses how many."""
    onnxruntime = imported("onnxruntime", "bench")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Its errors are raised as well.
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (value.name for value in graph.output)
            for inner in graph.node:
                yield from _names_read(inner)


class OnnxGraph(Graph):
    """An ONNX model, and two independent ways to run it."""

    def __init__(self, source: Any) -> None:
        self.source = source

    @property
    def runners(self) -> dict[str, Runner]:
        return {"onnxruntime": self._in_onnx_runtime, "reference": self._in_evaluator}

    @functools.cached_property
    def _proto(self) -> onnx.ModelProto:
        import onnx

        return self.source if isinstance(self.source, onnx.ModelProto) else onnx.load(self.source, "protobuf")

    @functools.cached_property
    def _nodes(self) -> list[onnx.NodeProto]:
        from tenloom.frontend.onnx.survey import in_order

        return in_order(self._proto.graph.node)

    @property
    def layers(self) -> list[str]:
        return [f"{node.name or node.output[0]} ({node.op_type})" for node in self._nodes]

    def prefix(self, count: int) -> OnnxGraph | None:
        from onnx import ValueInfoProto, helper

        proto, nodes = self._proto, self._nodes[:count]
        later = {name for node in self._nodes[count:] for name in _names_read(node)}
        later.update(value.name for value in proto.graph.output)
        made = [name for node in nodes if node.op_type != "Constant" for name in node.output]
        outputs = [ValueInfoProto(name=name) for name in made if name and name in later]
        needed = {name for node in nodes for name in _names_read(node)} | {each.name for each in proto.graph.input}
        weights = [each for each in proto.graph.initializer if each.name in needed]
        sparse = proto.graph.sparse_initializer
        graph = helper.make_graph(nodes, "start", proto.graph.input, outputs, weights, sparse_initializer=sparse)
        rest = {"opset_imports": proto.opset_import, "functions": proto.functions, "ir_version": proto.ir_version}
        return OnnxGraph(helper.make_model(graph, **rest)) if outputs else None

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        if not values:
            return inputs
        from tenloom.frontend.onnx.inputs import fixed_value, inputs_of

        declared = inputs_of(self._proto.graph, None, values)
        return {**inputs, **{name: fixed_value(declared, name, value) for name, value in values.items()}}

    def with_weights(self, change: Change) -> OnnxGraph:
        from tenloom.api.references.onnx_variants import with_weights

        return OnnxGraph(with_weights(self._proto, change))

    def with_wide_sums(self, inputs: Inputs, rounded: list[Array]) -> list[Array] | None:
        """Return the outputs if reductions work in float64. None if the model has none."""
        from tenloom.api.references.onnx_variants import with_wide_sums

        wide = with_wide_sums(self._proto, inputs)
        return None if wide is None else run_reference(OnnxGraph(wide), inputs, None)[1]

    @functools.cached_property
    def _session(self) -> Any:
        return onnx_runtime_session(self.source, optimize=False)

    def _in_onnx_runtime(self, inputs: Inputs) -> list[Array]:
        return list(self._session.run(None, dict(inputs)))

    def _in_evaluator(self, inputs: Inputs) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        with warnings.catch_warnings(action="ignore"):
            outputs: Any = ReferenceEvaluator(self._proto).run(None, dict(inputs))
        return list(outputs)
