"""Brings a graph to fewer and plainer operators, so that later passes have one form of each to know."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.ir.expr import ONE
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem
from tenloom.relay.operator import get_operator
from tenloom.relay.passes.movement import permute, view
from tenloom.relay.patterns import Pattern, pattern_of, permutation_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite


def single_value(node: Expr) -> Any:
    """Return the element of a constant that has just one, or else None."""
    return node._array.item() if isinstance(node, Constant) and node._array.size == 1 else None


def _along(vector: Expr, axis: int, data: Expr) -> Expr:
    rank = len(data.checked_type.shape)
    return view(vector, [*vector.checked_type.shape, *[ONE] * (rank - 1 - axis % rank)])


def _batch_norm(call: Call) -> Expr:
    (data, gamma, beta, mean, variance), attrs = call.args, call.attrs
    dtype = dtypes.to_numpy(variance.checked_type.dtype)
    deviation = get_operator("sqrt")(variance + Constant(np.array(attrs.epsilon, dtype)))
    scale = (gamma if attrs.scale else Constant(np.ones((), dtype))) / deviation
    shift = beta - mean * scale if attrs.center else -(mean * scale)
    return Tuple([data * _along(scale, attrs.axis, data) + _along(shift, attrs.axis, data), mean, variance])


def _power(call: Call) -> Expr:
    base, exponent = call.args[0], single_value(call.args[1])
    if exponent not in (1, 2, 3) or base.checked_type != call.checked_type:
        return call
    return base if exponent == 1 else base * base if exponent == 2 else base * base * base


def _one_dtype(call: Call) -> bool:
    return len({arg.checked_type.dtype for arg in call.args}) == 1


def expand_inference(node: Expr, original: Expr) -> Expr:
    """Write a batch norm, whose statistics are fixed, as a scale and a shift."""
    if isinstance(node, Call) and node.op.name == "nn.batch_norm" and len(node.args) == 5 and _one_dtype(node):
        return _batch_norm(node)
    return selected(node)


def selected(node: Expr) -> Expr:
    """Return the field or the branch that a node is known to choose, or else the node."""
    if isinstance(node, TupleGetItem) and isinstance(node.tuple_value, Tuple):
        return node.tuple_value[node.index]
    if isinstance(node, If) and isinstance(node.cond, Constant):
        return node.true_branch if single_value(node.cond) else node.false_branch
    return node


def simplified(node: Expr, original: Expr) -> Expr:
    """Return the plain form of a node whose operands have theirs."""
    if not isinstance(node, Call):
        return selected(node)
    if node.op.name == "nn.bias_add" and len(node.args) == 2 and _one_dtype(node):
        return node.args[0] + _along(node.args[1], node.attrs.axis, node.args[0])
    if node.op.name == "power" and len(node.args) == 2:
        return _power(node)
    if len(node.args) == 1 and all(isinstance(each.checked_type, TensorType) for each in (node, *node.args)):
        pattern = pattern_of(node)
        if pattern is Pattern.VIEW:
            return view(node.args[0], node.checked_type.shape)
        if pattern is Pattern.TRANSPOSITION:
            return permute(node.args[0], permutation_of(node))
    return node


def simplify_inference(function: Function) -> Function:
    """Run the pass that expands batch norms."""
    result: Function = rewrite(function, expand_inference)
    return result


def simplify(function: Function) -> Function:
    """Run the pass."""
    result: Function = rewrite(function, simplified)
    return result
