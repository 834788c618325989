"""Replaces elementwise work on one 8-bit quantized tensor, such as an activation, by a lookup table of 256 results."""

import numpy as np

from tenloom.auto.structure import uses_position
from tenloom.relay.expr import Call, Constant, Expr
from tenloom.relay.inference import instance_of
from tenloom.relay.operator import get_operator
from tenloom.relay.passes.constants import folded
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.qnn.layers import all_values
from tenloom.relay.types import TensorType
from tenloom.relay.visit import post_order, rebuilt
from tenloom.te.tensor import ComputeOp
from tenloom.te.tensor import post_order as stages_of

_BYTES = ("int8", "uint8")
# Keeps the search short in a graph that is elementwise throughout.
_MOST_CALLS = 32


def _is_lookup(node: Expr) -> bool:
    return isinstance(node, Call) and node.op.name == "qnn.lookup"


def _maps_values(node: Expr) -> bool:
    """Tell whether a node's elements depend only on those of its operands, and not on where they are."""
    if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
        return False
    if pattern_of(node) > Pattern.ELEMENTWISE or pattern_of(node) is Pattern.VIEW:
        return False
    stages = [op for op in stages_of([instance_of(node).outputs[0].op]) if isinstance(op, ComputeOp)]
    gathers = any(at.reads for op in stages for load in op.formula.loads() for at in load.indices)
    return not gathers and not any(uses_position(op.formula.values[0], op.axis) for op in stages)


def _only_source(result: Call) -> tuple[Expr, set[Expr]] | None:
    """Find the one quantized tensor that a call is a function of, and the calls on the way from it."""
    sources: set[Expr] = set()
    between, pending = {result}, list(result.args)
    while pending and len(between) <= _MOST_CALLS:
        node = pending.pop()
        if node in between or (isinstance(node, Constant) and node._size == 1):
            continue
        if _is_lookup(node) or (_maps_values(node) and node.checked_type.dtype not in _BYTES):
            assert isinstance(node, Call)
            between.add(node)
            pending += node.args[:1] if _is_lookup(node) else node.args
        else:
            sources.add(node)
    if pending or len(sources) != 1:
        return None
    (source,) = sources
    whole = any(source.checked_type == TensorType(result.checked_type.shape, dtype) for dtype in _BYTES)
    return (source, set(between)) if whole else None


def as_lookup(result: Call) -> Expr | None:
    """Return a `quantize` as a lookup, if that is possible and it does more than change a scale."""
    found = _only_source(result)
    if found is None or len(found[1]) <= 2:
        return None
    source, between = found
    dtype = source.checked_type.dtype
    values: dict[Expr, Expr] = {source: Constant(all_values(dtype).astype(dtype))}
    for node in post_order(result, between.__contains__):
        if node in between:
            values[node] = folded(rebuilt(node, [values.get(each, each) for each in node._operands]))
    table = values[result]
    if not isinstance(table, Constant) or table._size != len(all_values(dtype)):
        return None
    return get_operator("qnn.lookup")(source, Constant(np.ravel(table._array)))
