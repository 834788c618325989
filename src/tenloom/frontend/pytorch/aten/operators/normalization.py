"""Normalizations."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of, replaced, shape_of
from tenloom.frontend.tensors import cast, filled, reshaped, scalar_like


def _statistics(x: relay.Expr, axes: Sequence[int], epsilon: float) -> list[relay.Expr]:
    """Return the mean, and the reciprocal of the standard deviation."""
    return [relay.mean(x, axes, True), relay.rsqrt(relay.variance(x, axes, True) + scalar_like(x, epsilon))]


def _last_axes(node: Node, x: relay.Expr, shape: Sequence[Any]) -> tuple[relay.Expr, Any]:
    first = rank_of(x) - len(shape)
    x = node.sizes.conform(x, [*shape_of(x)[:first], *shape], "its input")
    return x, -1 if len(shape) == 1 else list(range(first, rank_of(x)))


@converter("native_layer_norm", "layer_norm", widened=True)
def layer_norm(node: Node, x: relay.Expr, shape: Any, weight: Any, bias: Any, epsilon: float, *_: Any) -> Any:
    x, axes = _last_axes(node, x, shape)
    result = relay.nn.layer_norm(x, weight, bias, axes, epsilon)
    if node.name == "layer_norm":
        return result
    return [result, *(_statistics(x, axes, epsilon) if node.wants(1) or node.wants(2) else ())]


@converter("rms_norm", widened=True)
def rms_norm(node: Node, x: relay.Expr, shape: Any, weight: Any, epsilon: float | None) -> relay.Expr:
    x, axes = _last_axes(node, x, shape)
    usual = 2.0**-52 if dtype_of(x) == "float64" else 2.0**-23
    return relay.nn.rms_norm(x, weight, axes, usual if epsilon is None else epsilon)


@converter("native_group_norm", widened=True)
def group_norm(node: Node, x: relay.Expr, weight: Any, bias: Any, *arguments: Any) -> list[relay.Expr]:
    batch, channels, count, groups, epsilon = arguments
    x = node.sizes.conform(x, replaced(shape_of(x), 1, node.fixed(channels, "number of channels")), "its input")
    result = relay.nn.group_norm(x, weight, bias, groups, epsilon=epsilon)
    if not node.wants(1) and not node.wants(2):
        return [result]
    rows = reshaped(x, [batch, groups, node.sizes.product([channels // groups, count])])
    return [result, *(reshaped(each, [batch, groups]) for each in _statistics(rows, [2], epsilon))]


@converter("_native_batch_norm_legit_no_training", widened=True)
def batch_norm(
    node: Node, x: relay.Expr, weight: Any, bias: Any, mean: relay.Expr, variance: relay.Expr, _: Any, epsilon: float
) -> list[relay.Expr]:
    dtype, channels = dtype_of(x), shape_of(mean)
    x = node.sizes.conform(x, replaced(shape_of(x), 1, channels[0]), "its input")
    affine = [filled(channels, dtype, usual) if each is None else each for each, usual in ((weight, 1), (bias, 0))]
    return [relay.nn.batch_norm(x, *(cast(each, dtype) for each in (*affine, mean, variance)), 1, epsilon)[0]]


def _is_training(call: Call) -> str | None:
    return "only a batch without running statistics is supported" if not call["training"] else None


@converter("_native_batch_norm_legit.no_stats", widened=True, refuses=_is_training)
def batch_norm_of_batch(
    node: Node, x: relay.Expr, weight: Any, bias: Any, training: bool, momentum: float, epsilon: float
) -> list[relay.Expr]:
    """An instance norm arrives as this, with each image's channels as channels of a batch of one."""
    axes, channels = [0, *range(2, rank_of(x))], shape_of(x)[1:2]
    mean, variance = relay.mean(x, axes), relay.variance(x, axes)
    inverse = relay.rsqrt(variance + scalar_like(x, epsilon))
    spread = [*channels, *[1] * (rank_of(x) - 2)]
    scale = inverse if weight is None else inverse * node.sizes.conform(weight, channels, "its weight")
    result = (x - reshaped(mean, spread)) * reshaped(scale, spread)
    return [result if bias is None else result + reshaped(bias, spread), mean, inverse]


def _learns(call: Call) -> str | None:
    return "training mode is not supported" if call["training"] else None


@converter("batch_norm", widened=True, refuses=_learns)
def batch_norm_layer(node: Node, x: relay.Expr, *arguments: Any) -> relay.Expr:
    weight, bias, mean, variance, _, momentum, epsilon, _ = arguments
    return batch_norm(node, x, weight, bias, mean, variance, momentum, epsilon)[0]


def _keeps_statistics(call: Call) -> str | None:
    return None if call["running_mean"] is None else "running statistics are not supported"


@converter("instance_norm", widened=True, refuses=_keeps_statistics)
def instance_norm(node: Node, x: relay.Expr, weight: Any, bias: Any, *arguments: Any) -> relay.Expr:
    return relay.nn.instance_norm(x, weight, bias, 1, arguments[-2])
