"""The gradients of operators that have loops of their own, and so no formula to derive one from."""

from collections.abc import Callable, Sequence

from tenloom.base.errors import ProgramError, explain
from tenloom.ir.ops import product
from tenloom.relay import op
from tenloom.relay.expr import Call, Expr
from tenloom.relay.operator import Operator

# From a call and the adjoint of its result, the adjoint of each argument, or None.
GradientRule = Callable[[Call, Expr], Sequence[Expr | None]]


def _zeros(like: Expr) -> Expr:
    return op.zeros(like.checked_type.shape, like.checked_type.dtype)


def _cumsum(call: Call, adjoint: Expr) -> list[Expr]:
    attrs, kind = call.attrs, call.args[0].checked_type
    sums = op.cumsum(adjoint, attrs.axis, kind.dtype, attrs.exclusive, not attrs.reverse)
    return [op.reshape(sums, kind.shape) if attrs.axis is None else sums]


def _sort(call: Call, adjoint: Expr) -> list[Expr]:
    (data,), attrs = call.args, call.attrs
    return [op.scatter_elements(_zeros(data), op.argsort(data, attrs.axis, attrs.is_ascend), adjoint, attrs.axis)]


def _topk(call: Call, adjoint: Expr) -> list[Expr | None]:
    (data,), attrs = call.args, call.attrs
    if attrs.ret_type == "indices":
        return [None]
    places = op.topk(data, attrs.k, attrs.axis, "indices", attrs.is_ascend)
    return [op.scatter_elements(_zeros(data), places, adjoint[0] if attrs.ret_type == "both" else adjoint, attrs.axis)]


def _scatter(call: Call, adjoint: Expr) -> list[Expr | None]:
    data, indices, updates = call.args
    mode = call.attrs.get("reduction") or call.attrs.mode

    def gathered(source: Expr) -> Expr:
        return (
            op.gather_nd(source, indices) if call.op is op.scatter_nd else op.gather(source, call.attrs.axis, indices)
        )

    def scattered(into: Expr, values: Expr) -> Expr:
        return Call(call.op, [into, indices, values], call.attrs)

    if mode == "add":
        return [adjoint, None, gathered(adjoint)]
    if mode != "update":
        what = f'{call.op.name} has a gradient for "update" and "add", but not for "{mode}"'
        raise ProgramError(explain(what, call.origin))
    # Of several updates to one element, only the last counts.
    shape = updates.checked_type.shape
    numbers = op.reshape(op.arange(0, product(shape), dtype="int64"), shape)
    is_last = op.equal(gathered(scattered(op.zeros(data.checked_type.shape, "int64"), numbers)), numbers)
    return [scattered(adjoint, _zeros(updates)), None, op.where(is_last, gathered(adjoint), _zeros(updates))]


RULES: dict[Operator, GradientRule] = {
    op.cumsum: _cumsum,
    op.sort: _sort,
    op.topk: _topk,
    op.scatter_elements: _scatter,
    op.scatter_nd: _scatter,
    op.segment_sum: lambda call, adjoint: [op.take(adjoint, call.args[1], 0, mode="raise"), None],
}
