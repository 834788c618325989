"""Puts a fused graph's calls in order, and says where each value lives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.expr import ZERO
from tenloom.relay import limits
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, layer
from tenloom.relay.operator import Operator
from tenloom.relay.passes.movement import VIEW
from tenloom.relay.types import TensorType, nested, tensor_types
from tenloom.relay.visit import users
from tenloom.te.define import compute
from tenloom.te.tensor import Tensor


@dataclass(eq=False)
class Storage:
    """The memory of an input, a constant or a step's result, which views share."""

    type: TensorType
    source: Var | Constant | None = None


class Value(NamedTuple):
    """Some storage, under a shape."""

    storage: Storage
    type: TensorType


class Step(NamedTuple):
    """A call that runs only if each condition in `guards` has the value beside it."""

    call: Call
    inputs: list[Value]
    outputs: list[Value]
    guards: tuple[tuple[Value, bool], ...]


def _choose(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Any:
    holds = condition(*[ZERO] * condition.ndim)
    return compute(if_true.shape, lambda *at: ops.conditional("if_then_else", holds, if_true(*at), if_false(*at)), "if")


_CHOOSE, _COPY = Operator("if", _choose), Operator("copy", lambda data: data)

Branches = tuple[tuple[Expr, bool], ...]


def _branches(function: Function) -> dict[Expr, Branches]:
    """Return every node in order, with the conditions without which nothing needs it."""
    readers = users(function)
    found: dict[Expr, Branches] = {}
    for node in reversed(readers):
        needs: list[Branches] = []
        for reader in readers[node]:
            alone = isinstance(reader, If) and reader._operands.count(node) == 1 and node is not reader.cond
            side = ((reader._operands[0], node is reader._operands[1]),) if alone else ()
            needs.append(found[reader] + side)
        common = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*needs, strict=False))
        found[node] = tuple(column[0] for column in common)
        if len(found[node]) > limits.MAX_BRANCH_DEPTH:
            raise limits.too_large(f"branches are nested more than {limits.MAX_BRANCH_DEPTH} deep")
    return {node: found[node] for node in readers}


class Steps:
    """A function's steps. Each of `results` is written by one of them, and shares its storage with no other."""

    def __init__(self, function: Function) -> None:
        self.steps: list[Step] = []
        self.inputs = {param: Storage(param.checked_type, param) for param in function.params}
        # A tuple is a list of values, here.
        self._values: dict[Expr, Any] = {}
        for node, branches in _branches(function).items():
            if node is not function:
                guards = tuple((self._values[condition], side) for condition, side in branches)
                self._values[node] = self._evaluate(node, guards)
        self.results: list[Value] = []
        for value in _leaves(self._values[function.body]):
            if value.storage.source is not None or any(value.storage is each.storage for each in self.results):
                value = self._emit(_COPY, [value], ())
            self.results.append(value)

    def _evaluate(self, node: Expr, guards: tuple[tuple[Value, bool], ...]) -> Any:
        operands = [self._values[operand] for operand in node._operands]
        match node:
            case Var():
                return Value(self.inputs[node], node.checked_type)
            case Constant():
                return Value(Storage(node.checked_type, node), node.checked_type)
            case Tuple():
                return operands
            case TupleGetItem():
                return operands[0][node.index]
            case If():
                pairs = zip(_leaves(operands[1]), _leaves(operands[2]), strict=True)
                return nested(node.checked_type, (self._emit(_CHOOSE, [operands[0], *pair], guards) for pair in pairs))
        assert isinstance(node, Call)
        if node.op is VIEW:
            return Value(operands[0].storage, node.checked_type)
        return self._step(node, _leaves(operands), guards)

    def _emit(self, op: Operator, inputs: Sequence[Value], guards: tuple[tuple[Value, bool], ...]) -> Any:
        with layer(op.name):
            return self._step(op(*(Var("", value.type) for value in inputs)), list(inputs), guards)

    def _step(self, call: Call, inputs: list[Value], guards: tuple[tuple[Value, bool], ...]) -> Any:
        outputs = [Value(Storage(each), each) for each in tensor_types(call.checked_type)]
        for _, kind in outputs:
            if kind.is_static and math.prod(kind.concrete_shape) > limits.MAX_ELEMENTS:
                raise limits.too_large(f"{call.origin} makes {kind}, of more than {limits.MAX_ELEMENTS} elements")
        self.steps.append(Step(call, inputs, outputs, guards))
        return nested(call.checked_type, iter(outputs))


def _leaves(value: Any) -> list[Value]:
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list) else [value]
