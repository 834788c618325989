"""Reductions."""

import math
from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Node, axes_of, converter, widened
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import cast, filled, reshaped, scalar_like

_REDUCTIONS = {
    "sum": relay.sum, "prod": relay.prod, "amax": relay.max, "amin": relay.min, "max": relay.max, "min": relay.min,
    "logsumexp": relay.logsumexp,
}  # fmt: skip


@converter("sum.default", "sum.dim_IntList", "prod", "amax", "amin", "max.default", "min.default", "logsumexp")
def reduce(node: Node, x: relay.Expr, dim: Any = None, keepdim: bool = False) -> relay.Expr:
    (x,), axes = node.operands(x), axes_of(dim, x)
    return _REDUCTIONS[node.name](x, axes, keepdim) if axes else x


@converter("mean")
def mean(node: Node, x: relay.Expr, dim: Any = None, keepdim: bool = False) -> relay.Expr:
    (x,), axes = node.operands(x), axes_of(dim, x)
    if rank_of(x) == 4 and axes == [2, 3]:  # Which follows a convolution into its layout.
        return reshaped(relay.nn.global_avg_pool2d(x), node.shape)
    return relay.mean(x, axes, keepdim) if axes else x


@converter("any", "all")
def any_or_all(node: Node, x: relay.Expr, dim: Any = None, keepdim: bool = False) -> relay.Expr:
    x, axes = cast(x, "bool"), [] if dim is not None and not isinstance(dim, int) and not dim else axes_of(dim, x)
    return relay.get_operator(node.name)(x, axes, keepdim) if axes else x


@converter("argmax", "argmin")
def extreme_index(node: Node, x: relay.Expr, dim: Any, keepdim: bool) -> relay.Expr:
    if not rank_of(x):
        return filled((), "int64", 0)
    operator = relay.argmax if node.name.endswith("max") else relay.argmin
    return operator(cast(x, widened(dtype_of(x))), axes_of(dim, x), keepdim, dtype="int64")


@converter("max.dim", "min.dim")
def extreme(node: Node, x: relay.Expr, dim: int, keepdim: bool) -> list[relay.Expr]:
    return [reduce(node, x, dim, keepdim), extreme_index(node, x, dim, keepdim)]


@converter("var.correction", "var_mean.correction", widened=True)
def variance(node: Node, x: relay.Expr, dim: Any, *, correction: Any, keepdim: bool) -> Any:
    x, axes = reshaped(x, shape_of(x) or [1]), axes_of(dim, x) or [0]
    middle, dtype = relay.mean(x, axes, True), dtype_of(x)
    count = as_tensor(node.sizes.product([shape_of(x)[axis] for axis in axes]), dtype)
    freedom = relay.maximum(count - as_tensor(1 if correction is None else correction, dtype), scalar_like(x, 0))
    centered = x - middle
    result = reshaped(relay.sum(centered * centered, axes, keepdim) / freedom, node.shape)
    return result if node.name == "var" else [result, reshaped(middle, node.shape)]


@converter("_cdist_forward")
def distances(node: Node, a: relay.Expr, b: relay.Expr, p: float, *_: Any) -> relay.Expr:
    gaps = relay.abs(relay.subtract(*node.sizes.aligned(relay.expand_dims(a, -2), relay.expand_dims(b, -3))))
    if shape_of(gaps)[-1] == 0:
        return filled(node.shape, node.dtype, 0)
    if p == math.inf:
        return relay.max(gaps, -1)
    if p in (0, 1):
        return relay.sum(gaps if p else cast(relay.not_equal(gaps, scalar_like(gaps, 0)), node.dtype), -1)
    if p == 2:
        return relay.sqrt(relay.sum(gaps * gaps, -1))
    return relay.power(relay.sum(relay.power(gaps, scalar_like(gaps, p)), -1), scalar_like(gaps, 1 / p))
