"""Runs a relay graph as plain loops, and a PyTorch module in eager mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.api.references.control_flow import run_host_op
from tenloom.api.references.graph import Change, Graph, Inputs, Runner
from tenloom.base import dtypes
from tenloom.base.errors import TenloomError
from tenloom.driver import build
from tenloom.ir.expr import Var
from tenloom.ir.semantics import APPROXIMATE
from tenloom.ir.visit import subexpressions
from tenloom.relay.control import HostOp
from tenloom.relay.inference import Instance, flattened, instance_of
from tenloom.relay.types import nested
from tenloom.relay.visit import post_order, users
from tenloom.te import create_schedule
from tenloom.te.reference import Array, Reference, sizes_from_shapes
from tenloom.te.tensor import ComputeOp, Tensor
from tenloom.te.tensor import post_order as stages_of


class RelayGraph(Graph):
    """A relay graph, run one operator at a time as plain loops, with no graph pass and no automatic schedule.

    Reductions and elementary functions work in float64 and round once, so they share no rounding with the model.
    """

    def __init__(self, source: relay.Function, change: Change = np.asarray, kernel_of: Any = None) -> None:
        self.source, self._change = source, change
        self._kernel_of = kernel_of or functools.cache(_plain_kernel)  # A check runs its reference many times.
        self._calls = [node for node in post_order(self.source) if isinstance(node, relay.Call)]

    @property
    def runners(self) -> dict[str, Runner]:
        return {"reference": self.run_as_loops}

    @property
    def layers(self) -> list[str]:
        return [f"{call.origin} ({call.op.name})" for call in self._calls]

    def prefix(self, count: int) -> RelayGraph:
        first, readers = self._calls[:count], users(self.source)
        inside = set(post_order(relay.Tuple(first)))
        outputs = relay.Tuple(call for call in first if not inside.issuperset(readers[call]))
        function = self.source._with(self.source.params, [*self.source.definitions, outputs], attrs={})
        return RelayGraph(function, kernel_of=self._kernel_of)

    def with_weights(self, change: Change) -> RelayGraph:
        return RelayGraph(self.source, change, self._kernel_of)

    def run_as_loops(self, inputs: Inputs, runs: int = 1) -> list[Array]:
        """Return the outputs of the last of some runs, between which hidden state is kept."""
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
                values[node] = run_host_op(node, [values[each] for each in needed], sizes, self._call)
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
        # The second shares the trace and the import with the model.
        return {"pytorch": lambda inputs: self._export.run_eagerly(inputs, self._change_weights), **super().runners}

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        return {**inputs, **self._export.first.arrays(values)}

    def with_weights(self, change: Change) -> RelayGraph:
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
