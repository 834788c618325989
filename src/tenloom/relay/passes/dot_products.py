"""Prepares constant integer weights for the machine's dot products, while compiling.

The automatic schedule would join their words and take their sums at each run. This takes the same step
beforehand, and evaluates every stage of it that reads only constants.
"""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.auto.dot_products import plan_dot_products
from tenloom.ir import ops
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import IntImm, Load
from tenloom.ir.semantics import DOT_PRODUCTS
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.relay.evaluate import Array, evaluate
from tenloom.relay.expr import Attributes, Call, Constant, Expr, Function
from tenloom.relay.inference import Instance, instance_of, key_of
from tenloom.relay.operator import Operator
from tenloom.relay.passes.constants import leaves
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.define import placeholder
from tenloom.te.dot_products import factors_of, with_dot_products
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, Operation, Tensor, post_order

Replacements = dict[Tensor, Tensor | Scalar]


def _reading(op: ComputeOp, replaced: Replacements) -> ComputeOp:
    """Return a stage anew, reading other tensors or numbers, and note that it replaces the old."""

    def redirect(load: Load) -> Scalar:
        source = replaced.get(load.source, load.source)
        return Load(source, load.indices) if isinstance(source, Tensor) else source

    axes = [IterVar(axis.name, axis.dom) for axis in op.axis]
    values = {old.var: new.asobject() for old, new in zip(op.axis, axes, strict=True)}
    formula = op.formula.map(lambda expr: rewrite_loads(substitute(expr, values), redirect))
    made = ComputeOp(op.name, axes, formula, [each.dtype for each in op._outputs], op.tag, op.attrs)
    replaced.update(zip(op._outputs, made._outputs, strict=True))
    return made


def _stages(result: Tensor, inputs: Sequence[Tensor]) -> list[ComputeOp]:
    """Return the stages on the way from some tensors to a result, in order."""
    needed: set[Operation] = {result.op}
    ordered = post_order([result.op])
    for op in reversed(ordered):
        if op in needed:
            needed |= {each.op for each in op.input_tensors if each not in inputs}
    return [op for op in ordered if op in needed and isinstance(op, ComputeOp)]


class _Prepared(Operator):
    """A call's stages after the rewrite. Its operands are some of the call's own, and then the `tables`."""

    def __init__(self, name: str, result: Tensor, given: Sequence[Tensor], constants: set[Tensor]) -> None:
        self.name, self._weight_shapes, self._signature = name, None, inspect.Signature()
        known = set(constants)
        for op in _stages(result, given):
            fixed = all(isinstance(span.extent, IntImm) for span in op._ranges().values())
            if op is not result.op and fixed and known.issuperset(op.input_tensors):
                known.update(op._outputs)
        read = [each for op in _stages(result, [*given, *known]) for each in op.input_tensors]
        self.kept = [at for at, each in enumerate(given) if each in read]
        self._tables = [each for each in dict.fromkeys(read) if each in known - constants]
        self._given, self._result = given, result
        self._operands = [*(given[at] for at in self.kept), *self._tables]

    def tables(self, operands: Sequence[Expr]) -> list[Constant]:
        """Evaluate, for a call's operands, the stages that read only constants."""
        pairs = zip(self._given, operands, strict=True)
        arrays = {tensor: value._array for tensor, value in pairs if isinstance(value, Constant)}
        for op in post_order(each.op for each in self._tables):
            if isinstance(op, ComputeOp):
                arrays.update(zip(op._outputs, _evaluated(op, arrays), strict=True))
        return [Constant(arrays[each]) for each in self._tables]

    def _inputs(self, attrs: Attributes) -> list[str]:
        return [each.name for each in self._operands]

    def _apply(self, tensors: Sequence[Any], attrs: Attributes) -> Any:
        replaced: Replacements = dict(zip(self._operands, tensors, strict=True))
        for op in _stages(self._result, self._operands):
            _reading(op, replaced)
        return replaced[self._result]


def _evaluated(op: ComputeOp, arrays: Mapping[Tensor, Array]) -> list[Array]:
    """Evaluate one stage. NumPy adds up a filter's terms sooner than a kernel for them would compile."""
    stand_ins = {each: placeholder(each.shape, each.dtype, each.name) for each in op.input_tensors}
    op, inputs = _reading(op, dict(stand_ins)), {new: arrays[old] for old, new in stand_ins.items()}
    formula = op.formula
    if formula.values[0].op not in DOT_PRODUCTS or len(formula.loads()) > 1:
        return evaluate(op._outputs, inputs)
    terms = ComputeOp(op.name, [*op.axis, *op.reduce_axis], Formula(formula.values), ["int32"], derived=True)
    axes = tuple(range(len(op.axis), len(terms.axis)))
    return [np.asarray(evaluate(terms._outputs, inputs)[0].sum(axes, np.int32))]


def _prepared(name: str, instance: Instance, known: Mapping[int, int | None], machine: Machine) -> _Prepared | None:
    """`known` has the positions of the constants, with the number that fills any of them, such as a zero point."""
    inputs, changed = instance.inputs, False
    constants = {inputs[at] for at in known}
    replaced: Replacements = {
        inputs[at]: ops.const(value, inputs[at].dtype) for at, value in known.items() if value is not None
    }
    for old in _stages(instance.outputs[0], inputs):
        op = _reading(old, replaced)
        if op.input_tensors and constants.issuperset(op.input_tensors):
            constants.update(op._outputs)
        plan = plan_dot_products(op, machine, constants.__contains__)
        if plan is not None and any(each.read.source in constants for each in factors_of(op)):
            _, formula = with_dot_products(op, *plan, derived=False)
            replaced[old.output(0)] = ComputeOp(op.name, op.axis, formula, ["int32"], op.tag, op.attrs).output(0)
            changed = True
    result = replaced[instance.outputs[0]]
    assert isinstance(result, Tensor)
    return _Prepared(name, result, inputs, constants & set(inputs)) if changed else None


def _offset_in(constant: Constant) -> int | None:
    """Return the integer that fills a constant which is small enough to be a zero point."""
    array = constant._array
    if array.dtype.kind not in "iu" or not array.size or array.size > max(array.shape, default=1):
        return None
    return int(array.flat[0]) if (array == array.flat[0]).all() else None


def prepare_dot_products(function: Function, machine: Machine) -> Function:
    """Run the pass."""
    operators: dict[Hashable, _Prepared | None] = {}

    def rule(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
            return node
        operands = [leaf for arg in node.args for leaf in leaves(arg)]
        known = {at: _offset_in(each) for at, each in enumerate(operands) if isinstance(each, Constant)}
        if not any(operands[at].checked_type.dtype in ("int8", "uint8", "int16") for at in known):
            return node
        instance = instance_of(node)
        if not Pattern.REDUCTION <= pattern_of(node) < Pattern.OPAQUE or len(operands) != len(instance.inputs):
            return node
        key = key_of(node), tuple(known.items())
        if key not in operators:
            operators[key] = _prepared(node.op.name, instance, known, machine)
        operator = operators[key]
        if operator is None:
            return node
        return Call(operator, [*(operands[at] for at in operator.kept), *operator.tables(operands)], node.attrs)

    result: Function = rewrite(function, rule) if machine.dot_products and machine.gpu is None else function
    return result
