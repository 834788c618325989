"""Evaluates, while compiling, the stages of an operator that read only constants."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.ir.expr import IntImm
from tenloom.ir.semantics import DOT_PRODUCTS
from tenloom.relay.evaluate import Array, compiled, evaluate
from tenloom.relay.expr import Attributes, Call, Constant, Expr, Function
from tenloom.relay.inference import Instance, instance_of, key_of
from tenloom.relay.narrow import NarrowConstant, narrow_constant
from tenloom.relay.operator import Operator
from tenloom.relay.passes.fusion import members_of
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.te.define import placeholder
from tenloom.te.formula import Formula
from tenloom.te.replacing import Replacements, redirected
from tenloom.te.tensor import ComputeOp, Operation, Tensor, post_order


def stages_between(result: Tensor, inputs: Sequence[Tensor]) -> list[ComputeOp]:
    """Return the stages on the way from some tensors to a result, in order."""
    needed: set[Operation] = {result.op}
    ordered = post_order([result.op])
    for op in reversed(ordered):
        if op in needed:
            needed |= {each.op for each in op.input_tensors if each not in inputs}
    return [op for op in ordered if op in needed and isinstance(op, ComputeOp)]


class Precomputed(Operator):
    """The stages of a call. Its operands are some of the call's own, and then tables that follow from its constants."""

    original: Instance | None = None  # The call before it was rewritten, whose operations a profile counts.
    weight_formats: frozenset[str] = frozenset()  # Of the narrow weights that it reads, such as "int4".

    def __init__(
        self, name: str, result: Tensor, given: Sequence[Tensor], constants: set[Tensor], members: Sequence[str] = ()
    ) -> None:
        self.members = tuple(members) or (name,)
        self.name, self._weight_shapes, self._signature = name, None, inspect.Signature()
        known = set(constants)
        for op in stages_between(result, given):
            fixed = all(isinstance(span.extent, IntImm) for span in op._ranges().values())
            if op is not result.op and fixed and known.issuperset(op.input_tensors):
                known.update(op._outputs)
        read = [each for op in stages_between(result, [*given, *known]) for each in op.input_tensors]
        self.kept = [at for at, each in enumerate(given) if each in read]
        self.tables = [each for each in dict.fromkeys(read) if each in known - constants]
        self._given, self._result = given, result
        self._kernel: Callable[[Sequence[Array]], list[Array]] | None = None
        self._operands = [*(given[at] for at in self.kept), *self.tables]

    @staticmethod
    def replacing(call: Call, result: Tensor, given: Sequence[Tensor], constants: set[Tensor]) -> "Precomputed":
        """Return the operator that computes a call's result in another way, and is still known by that call."""
        operator = Precomputed(call.op.name, result, given, constants, members_of(call.op))
        operator.original = getattr(call.op, "original", None) or instance_of(call)
        operator.weight_formats = getattr(call.op, "weight_formats", frozenset())
        return operator

    def call(self, operands: Sequence[Expr], attrs: Attributes) -> Call:
        """Evaluate the stages that read only constants, and return the call that does the rest."""
        pairs, needed = zip(self._given, operands, strict=True), post_order(each.op for each in self.tables)
        arrays = {own: value._array for own, value in pairs if isinstance(value, Constant) and own.op in needed}
        stages = [op for op in needed if isinstance(op, ComputeOp)]
        if any(op.reduce_axis and op.formula.values[0].op not in DOT_PRODUCTS for op in stages):
            self._kernel = self._kernel or compiled(self.tables, list(arrays))
            arrays.update(zip(self.tables, self._kernel(list(arrays.values())), strict=True))
        for op in () if self._kernel else stages:
            arrays.update(zip(op._outputs, _evaluated(op, arrays), strict=True))
        return Call(
            self, [*(operands[at] for at in self.kept), *(Constant(arrays[each]) for each in self.tables)], attrs
        )

    def _inputs(self, attrs: Attributes) -> list[str]:
        return [each.name for each in self._operands]

    def _apply(self, tensors: Sequence[Any], attrs: Attributes) -> Any:
        replaced: Replacements = dict(zip(self._operands, tensors, strict=True))
        for op in stages_between(self._result, self._operands):
            redirected(op, replaced)
        return replaced[self._result]


def _evaluated(op: ComputeOp, arrays: Mapping[Tensor, Array]) -> list[Array]:
    """Evaluate one stage. NumPy adds up a filter's terms sooner than a kernel for them would compile."""
    stand_ins = {each: placeholder(each.shape, each.dtype, each.name) for each in op.input_tensors}
    op, inputs = redirected(op, dict(stand_ins)), {new: arrays[old] for old, new in stand_ins.items()}
    formula = op.formula
    if formula.values[0].op not in DOT_PRODUCTS or len(formula.loads()) > 1:
        return evaluate(op._outputs, inputs)
    terms = ComputeOp(op.name, [*op.axis, *op.reduce_axis], Formula(formula.values), ["int32"], derived=True)
    axes = tuple(range(len(op.axis), len(terms.axis)))
    return [np.asarray(evaluate(terms._outputs, inputs)[0].sum(axes, np.int32))]


def _elements(tensor: Tensor) -> int:
    return math.prod(size.value for size in tensor.shape if isinstance(size, IntImm))


def _as_narrow(call: Call, original: Call) -> Expr:
    """Store in 16 bits the tables that only rearrange weights which were stored so."""
    kinds = {
        x.stored.dtype for x in original.args if isinstance(x, NarrowConstant) and isinstance(x.stored, np.ndarray)
    }

    def narrowed(table: Expr) -> Expr:
        for kind in kinds if isinstance(table, Constant) and table not in original.args else ():
            assert isinstance(table, Constant)
            with np.errstate(all="ignore"):
                stored = table._array.astype(kind)
            if table._array.dtype == np.float32 and np.array_equal(stored, table._array):
                return narrow_constant(stored)
        return table

    return call._with_operands(list(map(narrowed, call.args))) if kinds else call


def precompute_stages(function: Function) -> Function:
    """Run the pass. It is for layers that rearrange their weights, as a transposed convolution does."""
    operators: dict[Hashable, Precomputed | None] = {}

    def rule(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
            return node
        known = tuple(at for at, each in enumerate(node.args) if isinstance(each, Constant))
        if not known or not Pattern.INJECTIVE <= pattern_of(node) < Pattern.OPAQUE:
            return node
        inputs, key = instance_of(node).inputs, (key_of(node), known)
        if key not in operators and len(inputs) == len(node.args):
            made = Precomputed(node.op.name, instance_of(node).outputs[0], inputs, {inputs[at] for at in known})
            replaced = sum(_elements(inputs[at]) for at in known if at not in made.kept)
            operators[key] = made if 0 < sum(map(_elements, made.tables)) <= replaced else None
        operator = operators.get(key)
        return node if operator is None else _as_narrow(operator.call(node.args, node.attrs), node)

    result: Function = rewrite(function, rule)
    return result
