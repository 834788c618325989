"""Folds a constant scale, such as a batch norm's, into the weights of the layer before it.

This changes rounding, by about a unit in the last place for each term. Scales that are not finite stay put.
"""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.ir.expr import Load
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import instance_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite, users
from tenloom.te.tensor import ComputeOp

Array = np.ndarray[Any, Any]


def _with_constant(node: Expr, name: str) -> tuple[Expr, Array] | None:
    """Match a commutative operation on a value and a constant that leaves the value's type as it is."""
    if isinstance(node, Call) and node.op.name == name and len(node.args) == 2:
        for value, other in (node.args, node.args[::-1]):
            if isinstance(other, Constant) and value.checked_type == node.checked_type:
                return (value, other._array) if other.checked_type.dtype == node.checked_type.dtype else None
    return None


def _weight_dimensions(node: Expr) -> dict[int, int] | None:
    """If a call is a sum of products with constant weights, map its dimensions to those of the weights."""
    if not isinstance(node, Call) or len(node.args) != 2 or not isinstance(node.args[1], Constant):
        return None
    instance, result = instance_of(node), node.checked_type
    op, weights = instance.outputs[0].op, instance.inputs[-1]
    if not isinstance(result, TensorType) or not isinstance(op, ComputeOp) or weights.dtype != result.dtype:
        return None
    formula = op._formula
    reads = [load for load in formula.loads() if load.source is weights]
    if formula.combiner is None or formula.combiner.operator != "add" or formula.init or len(reads) != 1:
        return None
    term, others = formula.values[0], [each for each in op.input_tensors if each is not weights]
    if term.op != "mul" or not any(isinstance(factor, Load) and factor is reads[0] for factor in term.args):
        return None
    if term.args[0] is term.args[1] or any(_reads(each, weights) for each in others):
        return None
    pairs = [
        (at, own) for at, axis in enumerate(op.axis) for own, index in enumerate(reads[0].args) if index is axis.var
    ]
    return {at: own for at, own in pairs if op.shape[at] is weights.shape[own]}


def _reads(tensor: Any, source: Any) -> bool:
    return tensor is source or any(_reads(each, source) for each in tensor.op.input_tensors)


def _scaled(layer: Expr, scale: Array) -> Expr | None:
    dimensions = _weight_dimensions(layer)
    if dimensions is None or layer.checked_type.dtype not in ("float32", "float64") or not np.isfinite(scale).all():
        return None
    data, weights = layer._operands
    assert isinstance(weights, Constant)
    varying = [at for at, size in enumerate(scale.shape, len(layer.checked_type.shape) - scale.ndim) if size != 1]
    if len(varying) > 1 or not dimensions.keys() >= set(varying):
        return None
    along = [dimensions[at] for at in varying]
    shape = [scale.size if own in along else 1 for own in range(weights._array.ndim)]
    with np.errstate(all="ignore"):
        return layer._with_operands([data, Constant(weights._array * scale.reshape(shape))])


def fold_scales(function: Function) -> Function:
    """Run the pass."""
    readers = users(function)
    shared: set[Expr] = set()

    def layer_and_bias(value: Expr) -> tuple[Expr, Array | None]:
        parts = _with_constant(value, "add")
        return parts if parts is not None and value not in shared else (value, None)

    def folded(node: Expr) -> Expr:
        if product := _with_constant(node, "multiply"):
            (layer, bias), scale = layer_and_bias(product[0]), product[1]
            scaled = None if layer in shared else _scaled(layer, scale)
            if scaled is not None:
                return scaled if bias is None else scaled + Constant(bias * scale)
        elif total := _with_constant(node, "add"):
            layer, bias = layer_and_bias(total[0])
            if bias is not None and bias.dtype.name in dtypes.FLOATS and _weight_dimensions(layer) is not None:
                return layer + Constant(bias + total[1])
        return node

    def rule(node: Expr, original: Expr) -> Expr:
        node = folded(node)
        if len(readers[original]) > 1:
            shared.add(node)
        return node

    result: Function = rewrite(function, rule)
    return result
