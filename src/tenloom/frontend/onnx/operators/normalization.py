"""Normalizations. Statistics are taken in float32 at least, which is what `stash_type` usually asks for."""

from collections.abc import Sequence

from tenloom import relay
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import along, cast, filled, reshaped, scalar_like


def _by_channel(node: Node, x: relay.Expr, *vectors: relay.Expr) -> list[relay.Expr]:
    """Return a tensor and its parameters, agreed on the number of channels."""
    shape, channels = shape_of(x), shape_of(vectors[0])[:1]
    parameters = [cast(node.sizes.conform(each, channels, "a parameter"), dtype_of(x)) for each in vectors]
    return [node.sizes.conform(x, shape[:1] + channels + shape[2:], "its input"), *parameters]


@converter("BatchNormalization", widened=True)
def batch_norm(
    node: Node,
    x: relay.Expr,
    *parameters: relay.Expr,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> tuple[relay.Expr, ...]:
    node.choice("is_test", is_test, 1)
    shape = shape_of(x)
    if not spatial and rank_of(parameters[0]) > 1:  # Each element of an image has its own statistics.
        own = shape_of(parameters[0])
        x, count = node.sizes.conform(x, [shape[0], *own], "its input"), node.sizes.product(own)
        flat = [reshaped(node.sizes.conform(each, own, "a parameter"), [count]) for each in parameters]
        (result,) = batch_norm(node, reshaped(x, [shape[0], count]), *flat, epsilon=epsilon)
        return (reshaped(result, shape_of(x)),)
    x, scale, bias, mean, variance = _by_channel(node, reshaped(x, (*shape, 1)) if len(shape) == 1 else x, *parameters)
    if not training_mode:
        return (
            reshaped(relay.nn.batch_norm(x, scale, bias, mean, variance, 1, epsilon)[0], shape_of(x)[: len(shape)]),
        )
    others = [0, *range(2, rank_of(x))]
    own_mean = relay.mean(x, others)
    centered = x - along(own_mean, 1, rank_of(x))
    own_variance = relay.mean(centered * centered, others)
    kept, taken = scalar_like(x, momentum), scalar_like(x, 1 - momentum)
    result = relay.nn.batch_norm(x, scale, bias, own_mean, own_variance, 1, epsilon)[0]
    return reshaped(result, shape), mean * kept + own_mean * taken, variance * kept + own_variance * taken


@converter("InstanceNormalization")
def instance_norm(
    node: Node, x: relay.Expr, scale: relay.Expr, bias: relay.Expr, *, epsilon: float = 1e-5
) -> relay.Expr:
    return relay.nn.instance_norm(*_by_channel(node, x, scale, bias), 1, epsilon)


def _stashed(node: Node, x: relay.Expr, stash_type: int) -> relay.Expr:
    return cast(x, "float64") if node.dtype(stash_type) == "float64" else x


@converter("GroupNormalization")
def group_norm(
    node: Node, x: relay.Expr, *parameters: relay.Expr, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> relay.Expr:
    if node.opset < 21:  # Then there was one scale and one bias for each group.
        members = node.fixed(shape_of(x)[1], "number of channels") // num_groups
        parameters = tuple(relay.repeat(each, members, 0) for each in parameters)
    operands = _by_channel(node, _stashed(node, x, stash_type), *parameters)
    node.fixed(shape_of(operands[0])[1], "number of channels")
    return cast(relay.nn.group_norm(*operands, num_groups, epsilon=epsilon), dtype_of(x))


@converter("LayerNormalization")
def layer_norm(
    node: Node,
    x: relay.Expr,
    scale: relay.Expr,
    bias: relay.Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[relay.Expr, ...]:
    dtype, axes, x = dtype_of(x), list(range(node.axis(axis, x), rank_of(x))), _stashed(node, x, stash_type)
    bias = filled(shape_of(scale), dtype, 0) if bias is None else bias
    x, scale, bias = node.sizes.aligned(x, cast(scale, dtype_of(x)), cast(bias, dtype_of(x)))
    if len(axes) == 1 and shape_of(scale) == shape_of(bias) == shape_of(x)[-1:] and not any(node.outputs[1:]):
        return (cast(relay.nn.layer_norm(x, scale, bias, -1, epsilon), dtype),)
    wide = x if dtype_of(x) == "float64" else cast(x, "float32")
    mean = relay.mean(wide, axes, True)
    centered = wide - mean
    inverse = scalar_like(wide, 1) / relay.sqrt(
        relay.mean(centered * centered, axes, True) + scalar_like(wide, epsilon)
    )
    result = cast(centered * inverse, dtype_of(x)) * scale + bias
    return cast(result, dtype), cast(mean, node.dtype(stash_type)), cast(inverse, node.dtype(stash_type))


@converter("RMSNormalization")
def rms_norm(
    node: Node, x: relay.Expr, scale: relay.Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> relay.Expr:
    unit = relay.nn.rms_norm(_stashed(node, x, stash_type), None, range(node.axis(axis, x), rank_of(x)), epsilon)
    return relay.multiply(*node.sizes.aligned(cast(unit, dtype_of(scale)), scale))


@converter("LpNormalization", widened=True)
def lp_norm(node: Node, x: relay.Expr, *, axis: int = -1, p: int = 2) -> relay.Expr:
    node.choice("p", p, 1, 2)
    total, zero = relay.sum(relay.abs(x) if p == 1 else x * x, node.axis(axis, x), True), scalar_like(x, 0)
    return relay.where(relay.equal(total, zero), zero, x / (total if p == 1 else relay.sqrt(total)))


@converter("MeanVarianceNormalization", widened=True)
def mean_variance_norm(
    node: Node, x: relay.Expr, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> relay.Expr:
    # ONNX's own definition subtracts the squared mean from the mean square, which cancels if the mean is large.
    over = [node.axis(axis, x) for axis in axes] or None
    centered = x - relay.mean(x, over, True)
    return centered / (relay.sqrt(relay.mean(centered * centered, over, True)) + scalar_like(x, epsilon))


@converter("LRN")
def local_response_norm(
    node: Node, x: relay.Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> relay.Expr:
    return relay.nn.lrn(x, size=size, axis=1, bias=bias, alpha=alpha, beta=beta)
