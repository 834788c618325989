"""Gives each fused call the arithmetic that the precision allows, and prepares its weights while compiling."""

from collections.abc import Hashable, Sequence

from tenloom.auto.arithmetic import fastest, with_precision
from tenloom.base.precision import Precision
from tenloom.ir.visit import loads
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import Instance, instance_of, is_looked_up, key_of
from tenloom.relay.narrow import FEWEST_NARROW, NarrowConstant, is_finite
from tenloom.relay.passes.precompute import Precomputed
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite, users
from tenloom.target.machine import Machine
from tenloom.te.narrow.products import Product
from tenloom.te.tensor import PlaceholderOp, Tensor, post_order


def tied_weights(function: Function) -> set[Expr]:
    """Return the constants that are both an embedding table and another call's operand."""
    ways: dict[Expr, set[bool]] = {}
    for value, readers in users(function).items():
        for call in readers if isinstance(value, Constant) and value._size >= FEWEST_NARROW and readers[1:] else ():
            if isinstance(call, Call) and len(instance_of(call).inputs) == len(call.args):
                ways.setdefault(value, set()).add(is_looked_up(instance_of(call), call.args.index(value)))
    return {value for value, found in ways.items() if len(found) > 1}


def _prepared(call: Call, instance: Instance, known: Sequence[int], level: str, machine: Machine) -> Precomputed | None:
    constants = {instance.inputs[at] for at in known}

    def rewritten(product: Product) -> Tensor | None:
        sources = [post_order(load.source.op for load in loads(factor)) for factor in product.factors]
        fixed = [all(op.output(0) in constants for op in ops if isinstance(op, PlaceholderOp)) for ops in sources]
        product = Product(product.op, product.factors[::-1]) if fixed[0] else product
        return fastest(product, machine, level, is_constant=any(fixed))

    (result,) = with_precision(instance.outputs, machine, level, rewritten)
    return None if result is instance.outputs[0] else Precomputed.replacing(call, result, instance.inputs, constants)


def apply_precision(function: Function, precision: Precision, machine: Machine) -> Function:
    """Run the pass."""
    operators: dict[Hashable, Precomputed | None] = {}
    # A narrow embedding stays as it is stored, so a product that is tied to it must not make a second copy.
    tied = {each for each in tied_weights(function) if isinstance(each, NarrowConstant)}

    def rule(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
            return node
        level, constants = precision.of_layer(node.origin), [isinstance(each, Constant) for each in node.args]
        if level == "highest" or not tied.isdisjoint(node.args):
            return node
        if not all(is_finite(each) for each in node.args if isinstance(each, Constant)):
            return node
        known = tuple(at for at, is_known in enumerate(constants) if is_known)
        if (key := (key_of(node), known, level)) not in operators:
            operators[key] = _prepared(node, instance_of(node), known, level, machine)
        operator = operators[key]
        return node if operator is None else operator.call(node.args, node.attrs)

    result: Function = rewrite(function, rule)
    return result
