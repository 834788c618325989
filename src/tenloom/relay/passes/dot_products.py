"""Packs constant integer weights for the machine's dot-product instructions, at compile time.

The automatic schedule would join their words and take their sums at each run. This takes the same step
beforehand, and evaluates every stage of it that reads only constants.
"""

from collections.abc import Hashable, Mapping

from tenloom.auto.dot_products import plan_dot_products
from tenloom.base.dtypes import INTEGERS
from tenloom.ir import ops
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import Instance, instance_of, key_of
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.precompute import Precomputed, stages_between
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.target.machine import Machine
from tenloom.te.dot_products import factors_of, with_dot_products
from tenloom.te.replacing import Replacements, redirected
from tenloom.te.tensor import ComputeOp, Tensor


def _prepared(name: str, instance: Instance, known: Mapping[int, int | None], machine: Machine) -> Precomputed | None:
    """`known` has the positions of the constants, with the number that fills any of them, such as a zero point."""
    inputs, changed = instance.inputs, False
    constants = {inputs[at] for at in known}
    replaced: Replacements = {
        inputs[at]: ops.const(value, inputs[at].dtype) for at, value in known.items() if value is not None
    }
    for old in stages_between(instance.outputs[0], inputs):
        op = redirected(old, replaced)
        if op.input_tensors and constants.issuperset(op.input_tensors):
            constants.update(op._outputs)
        plan = plan_dot_products(op, machine, constants.__contains__)
        if plan is not None and any(each.read.source in constants for each in factors_of(op)):
            _, formula = with_dot_products(op, *plan, derived=False)
            replaced[old.output(0)] = ComputeOp(op.name, op.axis, formula, ["int32"], op.tag, op.attrs).output(0)
            changed = True
    result = replaced[instance.outputs[0]]
    assert isinstance(result, Tensor)
    return Precomputed(name, result, inputs, constants & set(inputs)) if changed else None


def _offset_in(constant: Constant) -> int | None:
    """Return the integer that fills a constant which is small enough to be a zero point."""
    kind = constant.checked_type
    if kind.dtype not in INTEGERS or not 0 < constant._size <= max(kind.concrete_shape, default=1):
        return None
    array = constant._array
    return int(array.flat[0]) if (array == array.flat[0]).all() else None


def prepare_dot_products(function: Function, machine: Machine) -> Function:
    """Run the pass."""
    operators: dict[Hashable, Precomputed | None] = {}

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
        return node if operator is None else operator.call(operands, node.attrs)

    result: Function = rewrite(function, rule) if machine.dot_products and machine.gpu is None else function
    return result
