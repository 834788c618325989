"""Changes to a graph that `build` has no need of, but classic programs ask for."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.relay.expr import Call, Constant, Expr, Tuple
from tenloom.relay.op import expand_dims
from tenloom.relay.passes.fusion import Fused


def defused(node: Expr) -> Expr:
    """Return the calls that a fused call stands for, or else the node."""
    if not isinstance(node, Call) or not isinstance(node.op, Fused):
        return node
    values = list(node.args)

    def value(operand: Any) -> Expr:
        if isinstance(operand, tuple):
            return Tuple(map(value, operand))
        return values[operand] if isinstance(operand, int) else _literal(operand)

    for key, operands in node.op._steps:
        values.append(Call(key.op, map(value, operands), key.attrs))
    return values[-1]


def _literal(literal: Any) -> Constant:
    return Constant(
        np.frombuffer(literal.bits, dtypes.to_numpy(literal.type.dtype)).reshape(literal.type.concrete_shape)
    )


def without_dropout(node: Expr) -> Expr:
    """Return the data of a dropout, or else the node."""
    return node.args[0] if isinstance(node, Call) and node.op.name == "nn.dropout" else node


def bias_as_add(node: Expr) -> Expr:
    """Return a `bias_add` as a broadcasting `add`, or else the node."""
    if not isinstance(node, Call) or node.op.name != "nn.bias_add":
        return node
    data, bias = node.args
    after = (-1 - node.attrs.axis) % len(data.checked_type.shape)
    return data + (expand_dims(bias, 1, after) if after else bias)
