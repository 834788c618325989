"""Gives any operator operands and a result whose dimensions are stored in another order.

No operator needs a second definition for this. Its tensor expressions are rewritten, so a user's own follows too.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.auto.structure import uses
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Load
from tenloom.ir.visit import rewrite_loads
from tenloom.relay.expr import Attributes, Call, Expr, Tuple
from tenloom.relay.operator import Operator
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.movement import inverse, permute
from tenloom.te.define import placeholder
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, Tensor, post_order

# A tensor's dimensions from the outermost in memory to the innermost. It is empty if that is their own order.
Order = tuple[int, ...]


def _in_memory_order(formula: Formula) -> Formula:
    """Order a reduction's axes as they lie in the first tensor that it reads."""
    axes = list(formula.spans)
    ends = [end for span in formula.spans.values() for end in (span.min, span.extent)]
    if formula.combiner is None or formula.combiner.operator is None or any(uses(end, axes) for end in ends):
        return formula
    indices = next((load.indices for load in formula.loads() if uses(load, axes)), ())
    axes.sort(key=lambda axis: max((at for at, index in enumerate(indices) if uses(index, [axis])), default=-1))
    return replace(formula, spans={axis: formula.spans[axis] for axis in axes})


def is_permuted(call: Call) -> bool:
    """Tell whether a call's attributes name axes in another order than its operands have them."""
    return isinstance(call.op, _Permuted)


def _arranged(items: Sequence[Any], order: Order) -> Sequence[Any]:
    return [items[at] for at in order] if order else items


class _Permuted(Operator):
    """A stage on the way to the result has the order of an operand of its own rank."""

    def __init__(self, inner: Operator, operands: tuple[Order, ...], result: Order) -> None:
        super().__init__(inner.name, inner._compute)
        self._inner, self._orders, self._result = inner, operands, result

    def _apply(self, tensors: Sequence[Any], attrs: Attributes) -> Any:
        orders, stored = iter(self._orders), dict[Tensor, tuple[Tensor, Order]]()

        def logical(tensor: Any) -> Any:
            if isinstance(tensor, list):
                return [logical(each) for each in tensor]
            order = next(orders)
            stand_in = placeholder(_arranged(tensor.shape, inverse(order)), tensor.dtype, tensor.name)
            stored[stand_in] = tensor, order
            return stand_in

        def redirect(load: Load) -> Scalar:
            source, order = stored[load.source]
            return Load(source, _arranged(load.indices, order))

        result = self._inner._apply([logical(tensor) for tensor in tensors], attrs)
        for op in post_order([result.op]):
            if isinstance(op, ComputeOp):
                alike = (order for each in op.input_tensors if len(order := stored[each][1]) == len(op.shape))
                order = self._result if op is result.op else next(alike, ())
                formula = _in_memory_order(op.formula.map(lambda expr: rewrite_loads(expr, redirect)))
                types = [each.dtype for each in op._outputs]
                new = ComputeOp(op.name, _arranged(op.axis, order), formula, types, op.tag, op.attrs)
                stored.update({old: (new.output(old.value_index), order) for old in op._outputs})
        return stored[result][0]


_operator = functools.cache(_Permuted)


def in_orders(call: Call, operands: Mapping[Expr, Order], result: Order) -> Expr:
    """Return a call's value, computed from some operands in their orders, and stored in another."""

    def moved(value: Expr) -> Expr:
        if isinstance(value, Tuple):
            return Tuple(map(moved, value.fields))
        return permute(value, operands[value]) if value in operands else value

    orders = tuple(operands.get(leaf, ()) for arg in call.args for leaf in leaves(arg))
    if call.op.name == "window" and orders == (result,):  # It stays a window, whose starts a later pass reads.
        stored = Call(call.op, map(moved, call.args), {k: tuple(_arranged(x, result)) for k, x in call.attrs.items()})
    else:
        stored = Call(_operator(call.op, orders, result), map(moved, call.args), call.attrs)
    return permute(stored, inverse(result)) if result else stored
