"""Matrix products. PyTorch folds their leading axes into one, and that is undone here so that layers fuse."""

from typing import Any

from tenloom import relay
from tenloom.frontend.layers import multiplicable
from tenloom.frontend.pytorch.aten.node import Node, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import dtype_of, rank_of, replaced, shape_of
from tenloom.frontend.tensors import reshaped


def _operand(x: relay.Expr, name: str) -> relay.Expr | None:
    return x.args[0] if isinstance(x, relay.Call) and x.op.name == name else None


def _unfolded(x: relay.Expr, kept: int) -> relay.Expr:
    """Return a tensor as it was before a reshape that left its last axes alone."""
    before = _operand(x, "reshape")
    is_fold = before is not None and rank_of(before) > rank_of(x) and shape_of(before)[-kept:] == shape_of(x)[-kept:]
    return before if before is not None and is_fold else x


def _dense(node: Node, x: relay.Expr, weight: relay.Expr) -> relay.Expr:
    shape = replaced(shape_of(x), rank_of(x) - 1, shape_of(weight)[1])
    return relay.nn.dense(node.sizes.conform(x, shape, "its input"), weight)


def _product(node: Node, a: relay.Expr, b: relay.Expr) -> relay.Expr:
    """Multiply as `@` does. The result's leading axes may be unfolded."""
    if rank_of(b) == 2 and rank_of(a) >= 2:
        a = _unfolded(a, 1)
        weight = _operand(b, "transpose")
        if weight is not None:
            return _dense(node, a, weight)
    elif rank_of(a) == rank_of(b) == 3:
        first, second = _unfolded(a, 2), _unfolded(b, 2)
        larger = max(first, second, key=rank_of)
        if shape_of(a)[0] == shape_of(b)[0]:
            batch = shape_of(larger)[:-2]
            a, b = (x if shape_of(x)[:-2] == batch else reshaped(x, batch + shape_of(x)[-2:]) for x in (first, second))
    return relay.nn.matmul(*multiplicable(node.sizes, a, b))


@converter("mm.default", "bmm.default", "matmul", "mv", "dot", widened=True)
def matmul(node: Node, a: relay.Expr, b: relay.Expr) -> relay.Expr:
    return reshaped(_product(node, a, b), node.shape)


@converter("addmm.default", "baddbmm.default", widened=True)
def addmm(node: Node, c: relay.Expr, a: relay.Expr, b: relay.Expr, *, beta: Any, alpha: Any) -> relay.Expr:
    def scaled(x: relay.Expr, factor: Any) -> relay.Expr:
        return x if isinstance(factor, int | float) and factor == 1 else x * as_tensor(factor, dtype_of(x))

    result = scaled(_product(node, a, b), alpha)
    if not isinstance(beta, int | float) or beta != 0:
        result = result if rank_of(c) <= 1 else reshaped(result, node.shape)
        result = relay.add(*node.sizes.aligned(result, scaled(c, beta)))
    return reshaped(result, node.shape)


@converter("linear", widened=True)
def linear(node: Node, x: relay.Expr, weight: relay.Expr, bias: Any) -> relay.Expr:
    result = _dense(node, x, weight) if rank_of(weight) == 2 else relay.nn.matmul(*multiplicable(node.sizes, x, weight))
    return result if bias is None else relay.add(*node.sizes.aligned(result, bias))
