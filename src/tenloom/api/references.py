"""What a compiled model is compared with: its source in another runtime, or its relay graph as plain loops."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenloom import relay
from tenloom.api.graph_loops import carry_out
from tenloom.api.litert import TFLiteGraph, has_litert
from tenloom.base import dtypes
from tenloom.base.errors import TenloomError, explain
from tenloom.driver import build
from tenloom.frontend.coreml.files import is_coreml
from tenloom.frontend.sources import Exported, to_function
from tenloom.frontend.tflite.files import is_tflite
from tenloom.ir.expr import Var
from tenloom.ir.semantics import APPROXIMATE
from tenloom.ir.stmt import IRModule
from tenloom.ir.visit import subexpressions
from tenloom.relay.control import HostOp
from tenloom.relay.inference import Instance, flattened, instance_of
from tenloom.relay.types import nested
from tenloom.relay.visit import post_order, users
from tenloom.runtime.model import Model
from tenloom.te import create_schedule
from tenloom.te.reference import Array, Reference, sizes_from_shapes
from tenloom.te.tensor import ComputeOp, Tensor
from tenloom.te.tensor import post_order as stages_of

if TYPE_CHECKING:
    import onnx

Inputs = Mapping[str, Array]
Runner = Callable[[Inputs], list[Array]]
Change = Callable[[Array], Array]


class Definition(NamedTuple):
    """Where a model came from. `compile(source)` compiles a part of it in the same way."""

    source: Any  # A path, a model in memory or a relay graph.
    shapes: Mapping[str, Any] | None
    values: Mapping[str, Any]  # The inputs that were made constants.
    compile: Callable[[Any], Model]
    held_out: Mapping[str, Any] | None = None  # A sample that its error budget was verified on.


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

    @property
    def runners(self) -> dict[str, Runner]:
        """The ways to run it, by name."""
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

        declared = inputs_of(self._proto.graph, None, values)
        return {**inputs, **{name: fixed_value(declared, name, value) for name, value in values.items()}}

    def with_weights(self, change: Change) -> OnnxGraph:
        """Return the model with each of its constants changed."""
        from tenloom.api.onnx_variants import with_weights

        return OnnxGraph(with_weights(self._proto, change))

    def with_wide_sums(self, inputs: Inputs, rounded: list[Array]) -> list[Array] | None:
        """Return the outputs if reductions work in float64. None if the model has none."""
        from tenloom.api.onnx_variants import with_wide_sums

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


class RelayGraph:
    """A relay graph, run one operator at a time as plain loops, with no graph pass and no automatic schedule.

    Reductions and elementary functions work in float64 and round once, so they share no rounding with the model.
    """

    def __init__(self, source: relay.Function, change: Change = np.asarray, kernel_of: Any = None) -> None:
        self.source, self._change = source, change
        self._kernel_of = kernel_of or functools.cache(_plain_kernel)  # A check runs its reference many times.
        self._calls = [node for node in post_order(self.source) if isinstance(node, relay.Call)]

    @property
    def runners(self) -> dict[str, Runner]:
        """The one way to run it."""
        return {"reference": self._as_loops}

    @property
    def layers(self) -> list[str]:
        """A description of each call, in an order in which they can run."""
        return [f"{call.origin} ({call.op.name})" for call in self._calls]

    def start(self, count: int) -> RelayGraph:
        """Return the first layers, whose outputs are what the rest reads of them."""
        first, readers = self._calls[:count], users(self.source)
        inside = set(post_order(relay.Tuple(first)))
        outputs = relay.Tuple(call for call in first if not inside.issuperset(readers[call]))
        function = self.source._with(self.source.params, [*self.source.definitions, outputs], attrs={})
        return RelayGraph(function, kernel_of=self._kernel_of)

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        """Return the inputs as they are, since this graph has the others as constants."""
        return inputs

    def with_weights(self, change: Change) -> RelayGraph:
        """Return the graph with each of its constants changed."""
        return RelayGraph(self.source, change, self._kernel_of)

    def with_wide_sums(self, inputs: Inputs, rounded: list[Array]) -> None:
        """Return None, since its reductions work in float64 already."""

    def _as_loops(self, inputs: Inputs, runs: int = 1) -> list[Array]:
        kinds = {param.name_hint: param.checked_type for param in self.source.params}
        hidden = {name: kinds[name] for name in self.source.attrs.get("hidden_state", ())}
        state = {name: np.zeros(x.concrete_shape, dtypes.to_numpy(x.dtype)) for name, x in hidden.items()}
        for _ in range(runs):
            arrays = [{**inputs, **state}[name] for name in kinds]
            sizes = sizes_from_shapes([kind.shape for kind in kinds.values()], [array.shape for array in arrays], {})
            results = self._call(self.source, arrays, dict(sizes))
            shown = len(results) - len(hidden)
            state = dict(zip(hidden, results[shown:], strict=True))
        return results[:shown]

    def _call(self, function: relay.Function, arguments: Sequence[Any], sizes: dict[Var, int]) -> list[Array]:
        values: dict[relay.Expr, Any] = dict(zip(function.params, arguments, strict=True))
        pending = list(reversed(function._operands))
        while pending:
            node = pending[-1]
            needed = node._operands
            if isinstance(node, relay.If):  # The other branch does not run.
                needed = (needed[1 if values[node.cond] else 2],) if node.cond in values else (node.cond,)
            if missing := [each for each in needed if each not in values]:
                pending += missing
            elif pending.pop() in values:
                continue
            elif isinstance(node, HostOp):
                values[node] = carry_out(node, [values[each] for each in needed], sizes, self._call)
            else:
                value = _value_of(node, [values[each] for each in needed], sizes, self._kernel_of)
                values[node] = self._change(value) if isinstance(node, relay.Constant) else value
        return list(flattened(values[function.body]))


class TorchGraph(RelayGraph):
    """A PyTorch module, which is run in eager mode. Its layers are those of its import."""

    def __init__(self, export: Any, function: relay.Function, change: Change | None = None) -> None:
        super().__init__(function, change or np.asarray)
        self._export, self._change_weights = export, change

    @property
    def runners(self) -> dict[str, Runner]:
        """The ways to run it, by name. The second shares the trace and the import with the model."""
        return {"pytorch": lambda inputs: self._export.run_eagerly(inputs, self._change_weights), **super().runners}

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        """Add the inputs that were made constants."""
        return {**inputs, **self._export.first.arrays(values)}

    def with_weights(self, change: Change) -> RelayGraph:
        """Return the module with each of its parameters changed."""
        return TorchGraph(self._export, self.source, change)


def _value_of(node: relay.Expr, operands: list[Any], sizes: Mapping[Var, int], kernel_of: Any) -> Any:
    match node:
        case relay.Constant():
            return node.numpy()
        case relay.TupleGetItem():
            return operands[0][node.index]
        case relay.If():
            return operands[0]
        case relay.Call():
            results = _run_plainly(_in_float64(node), list(flattened(operands)), sizes, kernel_of)
            declared = [dtypes.to_numpy(tensor.dtype) for tensor in instance_of(node).outputs]
            with np.errstate(over="ignore"):
                return nested(node.checked_type, map(np.asarray, results, declared))
    return operands


def _rounds_its_own_way(instance: Instance) -> bool:
    formulas = [op.formula for op in stages_of(each.op for each in instance.outputs) if isinstance(op, ComputeOp)]
    return all(tensor.dtype in dtypes.FLOATS for tensor in instance.outputs) and any(
        each.combiner is not None or any(part.op in APPROXIMATE for part in subexpressions(*each.values))
        for each in formulas
    )


def _widened(kind: Any) -> Any:
    if isinstance(kind, relay.TupleType):
        return relay.TupleType(map(_widened, kind.fields))
    return relay.TensorType(kind.shape, "float64") if kind.dtype in dtypes.FLOATS else kind


def _in_float64(call: relay.Call) -> Instance:
    """Return a call's computation: in float64, if its rounding is the compiler's choice and the operator allows it."""
    if _rounds_its_own_way(instance_of(call)):
        args = [relay.Var(f"operand{at}", _widened(arg.checked_type)) for at, arg in enumerate(call.args)]
        attrs = {key: "float64" if isinstance(x, str) and x in dtypes.FLOATS else x for key, x in call.attrs.items()}
        with contextlib.suppress(TenloomError):
            return instance_of(relay.Call(call.op, args, attrs))
    return instance_of(call)


def _plain_kernel(instance: Instance, computed: tuple[Tensor, ...]) -> Callable[..., Any]:
    schedule = create_schedule([tensor.op for tensor in computed])
    return build(schedule, [*instance.inputs, *computed, *instance.sizes], "llvm")


def _run_plainly(instance: Instance, inputs: Sequence[Array], sizes: Mapping[Var, int], kernel_of: Any) -> list[Array]:
    arrays = {x: np.asarray(array, dtypes.to_numpy(x.dtype)) for x, array in zip(instance.inputs, inputs, strict=True)}
    computed = tuple(tensor for tensor in dict.fromkeys(instance.outputs) if tensor not in arrays)
    for tensor in computed:
        arrays[tensor] = np.empty(Reference({}, sizes).shape(tensor.shape), dtypes.to_numpy(tensor.dtype))
    if computed:
        kernel_of(instance, computed)(*arrays.values(), *(sizes[var] for var in instance.sizes))
    return [arrays[tensor] for tensor in instance.outputs]


def _tflite_as_loops(content: bytes, inputs: Inputs, runs: int) -> list[Array]:
    function = to_function(content, {name: array.shape for name, array in inputs.items()})
    return RelayGraph(function)._as_loops(inputs, runs)


Graph = OnnxGraph | RelayGraph | TFLiteGraph


def graph_of(definition: Definition) -> Graph:
    """Return the graph that a model was compiled from. Only Apple's systems run CoreML, so it counts as imported."""
    source = definition.source
    if isinstance(source, Exported):
        return TorchGraph(source.export, source.export.imported(None, definition.values))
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
