"""Counts the arithmetic operations (FLOPs) in a call's definition."""

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load
from tenloom.ir.semantics import DOT_PRODUCTS
from tenloom.ir.visit import subexpressions
from tenloom.ir.words import WORD_BITS
from tenloom.relay.inference import Instance
from tenloom.te.tensor import ComputeOp, post_order

# Those that are not one operation. A dot product multiplies each part, and adds the products.
_COUNTS = {"if_then_else": 0, "fma": 2}
_COUNTS |= {name: 2 * WORD_BITS // dtypes.BITS[taken[0]] - 1 for name, taken in DOT_PRODUCTS.items()}


def operations_of(instance: Instance) -> Expr:
    """Return how many operations on data there are. A multiply-add is two."""
    total: Expr = ZERO
    for op in post_order(each.op for each in instance.outputs):
        if isinstance(op, ComputeOp):
            formula = op.formula
            parts = [each for each in subexpressions(*formula.values) if each.reads and not each.is_index]
            count = sum(_COUNTS.get(each.op, 1) for each in parts if not isinstance(each, Load))
            extents = [span.extent for span in formula.spans.values()]
            fixed = [each for each in extents if not each.reads and each.free <= set(instance.sizes)]
            total += ops.product([*op.shape, *fixed]) * (count + (formula.combiner is not None))
    return total
