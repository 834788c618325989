"""Operators that sort, search or accumulate along an axis. Equal elements keep their order."""

from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Call, Node, axis_of, converter, widened
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import cast, part, reshaped


def _first(node: Node, x: relay.Expr, axis: int, count: Any, descending: bool) -> list[relay.Expr]:
    if not rank_of(x):
        return [x, relay.const(0, "int64")]
    both = relay.topk(
        cast(x, widened(node.dtype)), 0 if count is None else count, axis, "both", not descending, "int64"
    )
    return [each if count is None else part(each, axis, 0, count) for each in (both[0], both[1])]


@converter("sort.default", "sort.stable")
def sort(node: Node, x: relay.Expr, dim: int = -1, descending: bool = False, *, stable: Any = None) -> list[relay.Expr]:
    return _first(node, x, axis_of(dim, x), None, descending)


@converter("topk")
def top_k(node: Node, x: relay.Expr, k: Any, dim: int, largest: bool, is_sorted: bool) -> list[relay.Expr]:
    axis = axis_of(dim, x)
    size = (shape_of(x) or [1])[axis]
    node.sizes.require(size >= k, f"to take {k} of {size} elements")
    return _first(node, x, axis, k, largest)


@converter("cumsum", "cumprod")
def cumulative(node: Node, x: relay.Expr, dim: int) -> relay.Expr:
    (x,) = node.operands(x)
    return relay.get_operator(node.name)(x, axis_of(dim, x)) if rank_of(x) else x


def _has_sorter(call: Call) -> str | None:
    return None if call["sorter"] is None else "a sorter is not supported"


@converter("searchsorted", "bucketize", refuses=_has_sorter)
def search(
    node: Node, *operands: Any, out_int32: bool, right: bool, side: Any = None, sorter: Any = None
) -> relay.Expr:
    rows, values = operands[::-1] if node.name == "bucketize" else operands
    rows, values = (as_tensor(each, widened(node.promoted)) for each in (rows, values))
    found = relay.searchsorted(rows, reshaped(values, shape_of(values) or [1]), right or side == "right", node.dtype)
    return reshaped(found, shape_of(values))
