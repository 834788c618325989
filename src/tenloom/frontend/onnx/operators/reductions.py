"""Reductions and cumulative sums and products."""

from collections.abc import Callable
from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of
from tenloom.frontend.tensors import cast

_EXTREMES = {"ArgMax": relay.argmax, "ArgMin": relay.argmin}


def _same(x: relay.Expr) -> relay.Expr:
    return x


def _square(x: relay.Expr) -> relay.Expr:
    return x * x


# What is done to each element, how they are reduced, and what is done to the result.
_Step = Callable[..., relay.Expr]
_REDUCTIONS: dict[str, tuple[_Step, _Step, _Step]] = {
    "ReduceSum": (_same, relay.sum, _same),
    "ReduceMean": (_same, relay.mean, _same),
    "ReduceMax": (_same, relay.max, _same),
    "ReduceMin": (_same, relay.min, _same),
    "ReduceProd": (_same, relay.prod, _same),
    "ReduceL1": (relay.abs, relay.sum, _same),
    "ReduceSumSquare": (_square, relay.sum, _same),
    "ReduceL2": (_square, relay.sum, relay.sqrt),
    "ReduceLogSum": (_same, relay.sum, relay.log),
    "ReduceLogSumExp": (_same, relay.logsumexp, _same),
}


@converter(*_REDUCTIONS, widened=True)
def reduce(
    node: Node, x: relay.Expr, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> relay.Expr:
    before, reduction, after = _REDUCTIONS[node.op_type]
    dtype, chosen = dtype_of(x), [] if axes is None else node.axes(axes, rank_of(x))
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(rank_of(x)))
    if dtype not in dtypes.FLOATS and node.op_type in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        x = cast(x, "float64")
    return cast(after(reduction(before(x), sorted(chosen), bool(keepdims)) if chosen else before(x)), dtype)


@converter(*_EXTREMES)
def extreme(node: Node, x: relay.Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> relay.Expr:
    operator, last = _EXTREMES[node.op_type], bool(select_last_index)
    return operator(x, node.axis(axis, x), bool(keepdims), select_last_index=last, dtype="int64")


@converter("CumSum", "CumProd", widened=True)
def cumulative(node: Node, x: relay.Expr, axis: relay.Expr, *, exclusive: int = 0, reverse: int = 0) -> relay.Expr:
    along, operator = node.axis(axis, x), relay.cumsum if node.op_type == "CumSum" else relay.cumprod
    totals = operator(relay.reverse(x, along) if reverse else x, along, exclusive=bool(exclusive))
    return relay.reverse(totals, along) if reverse else totals
