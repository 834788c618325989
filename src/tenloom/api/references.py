"""What a compiled model is compared with: its ONNX graph in another runtime, or its relay graph as plain loops."""

from __future__ import annotations

import functools
import importlib.util
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenloom import relay
from tenloom.analysis.sizes import size_sources
from tenloom.api.litert import TFLiteGraph, has_litert
from tenloom.base import dtypes
from tenloom.base.errors import TenloomError, explain
from tenloom.driver import build
from tenloom.frontend.coreml.files import is_coreml
from tenloom.frontend.sources import to_function
from tenloom.frontend.tflite.files import is_tflite
from tenloom.ir.expr import Var
from tenloom.ir.stmt import IRModule
from tenloom.relay.inference import Instance, flattened, instance_of
from tenloom.relay.types import nested
from tenloom.relay.visit import post_order, users
from tenloom.runtime.model import Model
from tenloom.te import create_schedule
from tenloom.te.reference import Array, Reference

if TYPE_CHECKING:
    import onnx

Inputs = Mapping[str, Array]


class Definition(NamedTuple):
    """Where a model came from. `compile(source)` compiles a part of it in the same way."""

    source: Any  # A path, a model in memory or a relay graph.
    shapes: Mapping[str, Any] | None
    values: Mapping[str, Any]  # The inputs that were made constants.
    compile: Callable[[Any], Model]


class NoReferenceError(TenloomError):
    """Nothing independent can say what a model should compute."""


def onnx_runtime_session(model: Any, *, optimize: bool, threads: int = 0) -> Any:
    """Open a path or an `onnx.ModelProto` in ONNX Runtime. No count of threads means its own choice."""
    if importlib.util.find_spec("onnxruntime") is None:
        raise NoReferenceError("this needs ONNX Runtime. Install it with: pip install onnxruntime")
    import onnxruntime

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


class OnnxGraph:
    """An ONNX model, and two independent ways to run it."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.runners = {"onnxruntime": self._in_onnx_runtime, "reference": self._in_evaluator}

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
        """A description of each node, in an order in which they can run."""
        return [f"{node.name or node.output[0]} ({node.op_type})" for node in self._nodes]

    def start(self, count: int) -> OnnxGraph | None:
        """Return the first layers, whose outputs are what the rest reads of them. None if that is nothing."""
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
        """Add the inputs that were made constants."""
        if not values:
            return inputs
        from tenloom.frontend.onnx.inputs import fixed_value, inputs_of

        declared = inputs_of(self._proto.graph, None)
        return {**inputs, **{name: fixed_value(declared, name, value) for name, value in values.items()}}

    def _in_onnx_runtime(self, inputs: Inputs) -> list[Array]:
        return list(onnx_runtime_session(self.source, optimize=False).run(None, dict(inputs)))

    def _in_evaluator(self, inputs: Inputs) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        with warnings.catch_warnings(action="ignore"):
            outputs: Any = ReferenceEvaluator(self._proto).run(None, dict(inputs))
        return list(outputs)


class RelayGraph:
    """A relay graph, run one operator at a time as plain loops, with no graph pass and no automatic schedule."""

    def __init__(self, source: relay.Function) -> None:
        self.source = source
        self.runners = {"reference": self._as_loops}
        self._calls = [node for node in post_order(self.source) if isinstance(node, relay.Call)]

    @property
    def layers(self) -> list[str]:
        """A description of each call, in an order in which they can run."""
        return [f"{call.origin} ({call.op.name})" for call in self._calls]

    def start(self, count: int) -> RelayGraph:
        """Return the first layers, whose outputs are what the rest reads of them."""
        first, readers = self._calls[:count], users(self.source)
        inside = set(post_order(relay.Tuple(first)))
        outputs = relay.Tuple(call for call in first if not inside.issuperset(readers[call]))
        return RelayGraph(relay.Function(self.source.params, outputs, requirements=self.source.requirements))

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        """Return the inputs as they are, since this graph has the others as constants."""
        return inputs

    def _as_loops(self, inputs: Inputs) -> list[Array]:
        params = self.source.params
        values: dict[relay.Expr, Any] = {param: inputs[param.name_hint] for param in params}
        sizes: dict[Var, Any] = {}
        for size in size_sources([param.checked_type.shape for param in params], ()):
            (offset,) = Reference({}, sizes).shape([size.offset])
            sizes[size.var] = (values[params[size.argument]].shape[size.dimension] - offset) // size.scale
        pending = [self.source.body]
        while pending:
            node = pending[-1]
            needed = node._operands
            if isinstance(node, relay.If):  # The other branch does not run.
                needed = (needed[1 if values[node.cond] else 2],) if node.cond in values else (node.cond,)
            if missing := [each for each in needed if each not in values]:
                pending += missing
            elif pending.pop() not in values:
                values[node] = _value_of(node, [values[each] for each in needed], sizes)
        return list(flattened(values[self.source.body]))


def _value_of(node: relay.Expr, operands: list[Any], sizes: Mapping[Var, int]) -> Any:
    match node:
        case relay.Constant():
            return node.numpy()
        case relay.TupleGetItem():
            return operands[0][node.index]
        case relay.If():
            return operands[0]
        case relay.Call():
            results = _run_plainly(instance_of(node), list(flattened(operands)), sizes)
            return nested(node.checked_type, iter(results))
    return operands


def _run_plainly(instance: Instance, inputs: Sequence[Array], sizes: Mapping[Var, int]) -> list[Array]:
    arrays = dict(zip(instance.inputs, inputs, strict=True))
    computed = [tensor for tensor in dict.fromkeys(instance.outputs) if tensor not in arrays]
    for tensor in computed:
        arrays[tensor] = np.empty(Reference({}, sizes).shape(tensor.shape), dtypes.to_numpy(tensor.dtype))
    if computed:
        kernel = build(create_schedule([tensor.op for tensor in computed]), [*arrays, *instance.sizes], "llvm")
        kernel(*arrays.values(), *(sizes[var] for var in instance.sizes))
    return [arrays[tensor] for tensor in instance.outputs]


def _tflite_as_loops(content: bytes, inputs: Inputs) -> list[Array]:
    return RelayGraph(to_function(content, {name: array.shape for name, array in inputs.items()}))._as_loops(inputs)


Graph = OnnxGraph | RelayGraph | TFLiteGraph


def graph_of(definition: Definition) -> Graph:
    """Return the graph that a model was compiled from. Only Apple's systems run CoreML, so it counts as imported."""
    source = definition.source
    if is_tflite(source) and has_litert():
        return TFLiteGraph(source, _tflite_as_loops)
    if isinstance(source, relay.Expr | IRModule) or is_coreml(source) or is_tflite(source):
        return RelayGraph(to_function(source, definition.shapes, definition.values))
    return OnnxGraph(source)


def run_reference(graph: Graph, inputs: Inputs, against: str | None) -> tuple[str, list[Array]]:
    """Return the name of the first reference that can run a graph, or of the one asked for, and its outputs."""
    reasons = []
    for name in [against] if against else graph.runners:
        try:
            return name, [np.asarray(each) for each in graph.runners[name](inputs)]
        except Exception as error:  # Other runtimes raise whatever they like.
            reasons.append(f"{name}: {error}")
    raise NoReferenceError(explain("no reference can run this model on these inputs", "", *reasons))
