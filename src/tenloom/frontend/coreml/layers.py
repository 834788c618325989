"""What each kind of layer computes, by Apple's specification. A setting of zero often stands for a default."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.coreml import windows
from tenloom.frontend.coreml.values import (
    as_batch,
    choice,
    image_shape,
    number,
    reshaped,
    shape_of,
    stored_count,
    weights,
)
from tenloom.relay import Expr, nn

_AXES = {"CHW": (-3, -2, -1), "HW": (-2, -1), "C": (-3,), "H": (-2,), "W": (-1,)}


def _by_channel(stored: Any, x: Expr, name: str) -> Expr:
    """Return one weight for each channel, or one for all."""
    return weights(stored, [1] if stored_count(stored) == 1 else [image_shape(x)[0], 1, 1], name)


def _parametric_softplus(params: Any, x: Expr) -> Expr:
    return _by_channel(params.alpha, x, "alpha") * nn.softplus(_by_channel(params.beta, x, "beta") * x)


_ACTIVATIONS: dict[str, Callable[[Any, Expr], Expr]] = {
    "linear": lambda p, x: x * number(p.alpha) + number(p.beta),
    "ReLU": lambda p, x: nn.relu(x),
    "leakyReLU": lambda p, x: nn.leaky_relu(x, p.alpha),
    "thresholdedReLU": lambda p, x: relay.where(x < number(p.alpha), number(0), x),
    "PReLU": lambda p, x: relay.where(x < number(0), x * _by_channel(p.alpha, x, "alpha"), x),
    "tanh": lambda p, x: relay.tanh(x),
    "scaledTanh": lambda p, x: number(p.alpha) * relay.tanh(x * number(p.beta)),
    "sigmoid": lambda p, x: relay.sigmoid(x),
    "sigmoidHard": lambda p, x: nn.hard_sigmoid(x, p.alpha, p.beta),
    "ELU": lambda p, x: nn.elu(x, p.alpha),
    "softsign": lambda p, x: nn.softsign(x),
    "softplus": lambda p, x: nn.softplus(x),
    "parametricSoftplus": _parametric_softplus,
}


def _activation(params: Any, x: Expr) -> Expr:
    kind = params.WhichOneof("NonlinearityType")
    if kind is None:
        raise ProgramError("it names no function")
    return _ACTIVATIONS[kind](getattr(params, kind), x)


def _unary(params: Any, x: Expr) -> Expr:
    x = x * number(params.scale) if params.scale not in (0, 1) else x
    x = x + number(params.shift) if params.shift else x
    alpha, epsilon = number(params.alpha), number(params.epsilon or 1e-6)
    functions: dict[str, Callable[[Expr], Expr]] = {
        "SQRT": relay.sqrt,
        "RSQRT": lambda x: relay.rsqrt(x + epsilon),
        "INVERSE": lambda x: number(1) / (x + epsilon),
        "POWER": lambda x: relay.power(x, alpha),
        "EXP": relay.exp,
        "LOG": relay.log,
        "ABS": relay.abs,
        "THRESHOLD": lambda x: relay.maximum(x, alpha),
    }
    return functions[choice(params, "type")](x)


def _reduce(params: Any, x: Expr) -> Expr:
    axes, mode = _AXES[choice(params, "axis")], choice(params, "mode")
    if mode == "ARGMAX":
        return relay.argmax(x, axes, keepdims=True).astype("float32")
    terms = {
        "LOGSUM": relay.log(x + number(params.epsilon or 1e-6)),
        "L1": relay.abs(x),
        "SUMSQUARE": x * x,
        "L2": x * x,
    }
    combine = {"AVG": relay.mean, "PROD": relay.prod, "MAX": relay.max, "MIN": relay.min}.get(mode, relay.sum)
    result = combine(terms.get(mode, x), axes, keepdims=True)
    return relay.sqrt(result) if mode == "L2" else result


def _inner_product(params: Any, x: Expr) -> Expr:
    shape, units = shape_of(x), params.outputChannels
    # From four dimensions on, a whole image is one vector. With fewer, the last axis is.
    leading, trailing = (shape[:-3], [units, 1, 1]) if len(shape) > 3 else (shape[:-1], [units])
    rows = reshaped(x, [math.prod(leading), math.prod(shape[len(leading) :])])
    result: Expr = nn.dense(rows, weights(params.weights, [units, params.inputChannels], "weight"))
    result = nn.bias_add(result, weights(params.bias, [units], "bias")) if params.hasBias else result
    return reshaped(result, [*leading, *trailing])


def _batch_norm(params: Any, blob: Expr) -> Expr:
    def vectors(*names: str) -> list[Expr]:
        return [weights(getattr(params, name), [params.channels], name) for name in names]

    def apply(x: Expr) -> Expr:
        affine, epsilon = vectors("gamma", "beta"), params.epsilon or 1e-5
        if params.computeMeanVar:
            return nn.instance_norm(x, *affine, epsilon=epsilon)
        return nn.batch_norm(x, *affine, *vectors("mean", "variance"), epsilon=epsilon)[0]

    return as_batch(blob, apply)


def _scale(params: Any, x: Expr) -> Expr:
    def operand(stored: Any, shape: Sequence[int], name: str) -> Expr:
        return relay.Constant(weights(stored, shape, name).numpy().reshape(*shape, *[1, 1] * (len(shape) == 1)))

    scaled = x * operand(params.scale, params.shapeScale or [1], "scale")
    return scaled + operand(params.bias, params.shapeBias or [1], "bias") if params.hasBias else scaled


def _l2_normalize(params: Any, x: Expr) -> Expr:
    return x / relay.sqrt(relay.sum(x * x, _AXES["CHW"], keepdims=True) + number(params.epsilon or 1e-6))


def _lrn(params: Any, x: Expr) -> Expr:
    return nn.lrn(x, params.localSize, -3, params.k or 1.0, params.alpha, params.beta)


def _in_sequence(blobs: Sequence[Expr], apply: Callable[..., Expr]) -> Expr:
    """Apply a function of five axes: sequence, batch, channels, height and width. A sequence of one gets no axis."""
    result = apply(*(reshaped(x, [1, 1, *shape_of(x)][-max(5, len(shape_of(x))) :]) for x in blobs))
    first, *rest = shape_of(result)
    return reshaped(result, rest) if first == 1 and len(shape_of(blobs[0])) < 5 else result


def _rearranged(x: Expr, params: Any, target: Sequence[Any]) -> Expr:
    """Give the elements a new shape, taking them in order with the channels either first or last."""
    if choice(params, "mode") == "CHANNEL_FIRST":
        return reshaped(x, target)
    rank = len(shape_of(x))
    moved = relay.transpose(x, [*range(rank - 3), -2, -1, -3])
    shaped = reshaped(moved, [*target[:-3], *target[-2:], target[-3]])
    return relay.transpose(shaped, [*range(len(target) - 3), -1, -3, -2])


def _flatten(params: Any, x: Expr) -> Expr:
    return _rearranged(x, params, [*shape_of(x)[:-3], math.prod(image_shape(x)), 1, 1])


def _reshape(params: Any, blob: Expr) -> Expr:
    target = list(params.targetShape)
    if len(target) not in (3, 4) or min(target) < 1:
        raise ProgramError(f"its targetShape is {target}, not three or four positive sizes")
    if len(target) == 3:
        return _rearranged(blob, params, [*shape_of(blob)[:-3], *target])

    def apply(x: Expr) -> Expr:
        by_entry = relay.transpose(x, (1, 0, 2, 3, 4))
        return relay.transpose(_rearranged(by_entry, params, [shape_of(x)[1], *target]), (1, 0, 2, 3, 4))

    return _in_sequence([blob], apply)


def _permute(params: Any, blob: Expr) -> Expr:
    if sorted(params.axis) not in ([], [0, 1, 2, 3]):
        raise ProgramError(f"its axes are {list(params.axis)}, not an order of 0, 1, 2 and 3")
    first, *rest = [(0, 2, 3, 4)[axis] for axis in params.axis or range(4)]
    return _in_sequence([blob], lambda x: relay.transpose(x, (first, 1, *rest)))


def _concat(params: Any, *blobs: Expr) -> Expr:
    if params.sequenceConcat:
        return _in_sequence(blobs, lambda *each: relay.concatenate(each, axis=0))
    return relay.concatenate(blobs, axis=-3)


def _combined(combine: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    """Return the layer that combines its inputs, or a lone input with the layer's `alpha` if it has one."""

    def apply(params: Any, *blobs: Expr) -> Expr:
        alone = len(blobs) == 1 and hasattr(params, "alpha")
        return functools.reduce(combine, [*blobs, number(params.alpha)] if alone else blobs)

    return apply


class Kind(NamedTuple):
    """A kind of layer. `convert(params, *inputs)` returns its output, or a tuple of them."""

    convert: Callable[..., Expr]
    takes_several: bool = False


KINDS = {
    "activation": Kind(_activation),
    "add": Kind(_combined(relay.add), True),
    "average": Kind(lambda params, *blobs: functools.reduce(relay.add, blobs) / number(len(blobs)), True),
    "batchnorm": Kind(_batch_norm),
    "concat": Kind(_concat, True),
    "convolution": Kind(windows.convolution),
    "flatten": Kind(_flatten),
    "innerProduct": Kind(_inner_product),
    "l2normalize": Kind(_l2_normalize),
    "lrn": Kind(_lrn),
    "max": Kind(_combined(relay.maximum), True),
    "min": Kind(_combined(relay.minimum), True),
    "multiply": Kind(_combined(relay.multiply), True),
    "padding": Kind(windows.padding),
    "permute": Kind(_permute),
    "pooling": Kind(windows.pooling),
    "reduce": Kind(_reduce),
    "reshape": Kind(_reshape),
    "scale": Kind(_scale),
    "softmax": Kind(lambda params, x: nn.softmax(x, axis=-3)),
    "split": Kind(lambda params, x: relay.split(x, params.nOutputs, axis=-3)),
    "unary": Kind(_unary),
    "upsample": Kind(windows.upsample),
}


def unsupported(layer: Any) -> str | None:
    """Name what a layer needs that is not supported, if it needs any such thing."""
    kind = layer.WhichOneof("layer")
    if kind not in KINDS:
        return kind or "a kind of layer that this coremltools does not know"
    if kind == "convolution" and len(layer.input) > 1:
        return "convolution with computed weights"
    if layer.convolution.isDeconvolution and set(layer.convolution.dilationFactor) - {1}:
        return "deconvolution with dilation"
    if layer.batchnorm.computeMeanVar and not layer.batchnorm.instanceNormalization:
        return "batchnorm with statistics of the batch"
    return "innerProduct with int8DynamicQuantize" if layer.innerProduct.int8DynamicQuantize else None
