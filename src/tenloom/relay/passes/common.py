"""Common subexpression elimination."""

from collections.abc import Hashable

from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem
from tenloom.relay.narrow import FEWEST_NARROW
from tenloom.relay.operator import attribute_key
from tenloom.relay.visit import rewrite


def structure_of(node: Expr) -> Hashable:
    """Return a key that is equal for nodes that compute the same from the same operands."""
    match node:
        case Call():
            return node.op, node.args, attribute_key(node.attrs)
        case Tuple():
            return node.fields
        case TupleGetItem():
            return node.tuple_value, node.index
        # Larger constants are rarely repeated, and are slow to compare.
        case Constant() if node._size < FEWEST_NARROW:
            return node.checked_type, node._array.tobytes()
    return node


def eliminate_common_subexpressions(function: Function) -> Function:
    """Merge the nodes that compute the same value."""
    first: dict[Hashable, Expr] = {}
    result: Function = rewrite(function, lambda node, original: first.setdefault(structure_of(node), node))
    return result
