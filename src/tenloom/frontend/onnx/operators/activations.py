"""Activation functions."""

from collections.abc import Callable
from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import along, cast, filled, reshaped, scalar_like

_PLAIN = {
    "HardSwish": relay.nn.hard_swish,
    "Mish": relay.nn.mish,
    "Softplus": relay.nn.softplus,
    "Softsign": relay.nn.softsign,
}


@converter(*_PLAIN, widened=True)
def plain(node: Node, x: relay.Expr) -> relay.Expr:
    return _PLAIN[node.op_type](x)


@converter("Relu")
def relu(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.nn.relu(x)


@converter("LeakyRelu", widened=True)
def leaky_relu(node: Node, x: relay.Expr, *, alpha: float = 0.01) -> relay.Expr:
    return relay.nn.leaky_relu(x, alpha)


@converter("PRelu")
def prelu(node: Node, x: relay.Expr, slope: relay.Expr) -> relay.Expr:
    if node.opset < 7 and rank_of(slope) == 1 and rank_of(x) > 1:
        slope = along(slope, 1, rank_of(x))
    x, slope = node.sizes.aligned(x, slope)
    return relay.where(x < scalar_like(x, 0), x * slope, x)


@converter("Elu", widened=True)
def elu(node: Node, x: relay.Expr, *, alpha: float = 1.0) -> relay.Expr:
    return relay.nn.selu(x, alpha, 1.0)


@converter("Selu", widened=True)
def selu(node: Node, x: relay.Expr, *, alpha: float = 1.67326319217, gamma: float = 1.05070102214) -> relay.Expr:
    return relay.nn.selu(x, alpha, gamma)


@converter("Celu", widened=True)
def celu(node: Node, x: relay.Expr, *, alpha: float = 1.0) -> relay.Expr:
    return relay.nn.selu(x / scalar_like(x, alpha), 1.0, alpha)


@converter("Gelu", widened=True)
def gelu(node: Node, x: relay.Expr, *, approximate: str = "none") -> relay.Expr:
    node.choice("approximate", approximate, "none", "tanh")
    return relay.nn.gelu(x, approximate == "tanh")


@converter("HardSigmoid", widened=True)
def hard_sigmoid(node: Node, x: relay.Expr, *, alpha: float = 0.2, beta: float = 0.5) -> relay.Expr:
    return relay.nn.hard_sigmoid(x, alpha, beta)


@converter("ThresholdedRelu")
def thresholded_relu(node: Node, x: relay.Expr, *, alpha: float = 1.0) -> relay.Expr:
    return relay.where(x > scalar_like(x, alpha), x, scalar_like(x, 0))


@converter("Clip")
def clip(node: Node, x: relay.Expr, min: Any = None, max: Any = None) -> relay.Expr:
    if dtype_of(x) in dtypes.FLOATS:  # A limit that is left out is the greatest finite number, so it clips infinity.
        most = dtypes.largest_float("float32" if node.opset < 11 else dtype_of(x))
        min, max = -most if min is None else min, most if max is None else max
    known = [None if bound is None else node.known(bound) for bound in (min, max)]
    if known[0] is not None and known[1] is not None:
        return relay.clip(x, known[0].item(), known[1].item())
    for limit, bound in ((relay.maximum, min), (relay.minimum, max)):
        if bound is not None:
            x = limit(x, reshaped(bound, ()) if isinstance(bound, relay.Expr) else scalar_like(x, bound))
    return x


def _hardmax(x: relay.Expr, axis: int) -> relay.Expr:
    return relay.one_hot(relay.argmax(x, axis), 1, 0, shape_of(x)[axis], axis, dtype_of(x))


_ALONG_AN_AXIS: dict[str, Callable[[relay.Expr, int], relay.Expr]] = {
    "Softmax": relay.nn.softmax,
    "LogSoftmax": relay.nn.log_softmax,
    "Hardmax": _hardmax,
}


@converter(*_ALONG_AN_AXIS)
def softmax(node: Node, x: relay.Expr, *, axis: int | None = None) -> relay.Expr:
    operator = _ALONG_AN_AXIS[node.op_type]
    shape, first = shape_of(x), node.axis((-1 if node.opset >= 13 else 1) if axis is None else axis, x)
    if node.opset >= 13 or first == len(shape) - 1:
        return operator(x, first)
    # Older versions work over all the axes from `axis` on.
    return reshaped(operator(reshaped(x, [*shape[:first], node.sizes.product(shape[first:])]), first), shape)


@converter("Dropout")
def dropout(
    node: Node, x: relay.Expr, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0, is_test: int = 1
) -> tuple[relay.Expr, ...]:
    training = not is_test or (training_mode is not None and node.number(training_mode, "training mode"))
    if training and (ratio is None or node.number(ratio, "ratio") != 0):
        raise UnsupportedError("in training mode it is random, which is not supported")
    mask = filled(shape_of(x), "bool", 1)
    return (x, mask if node.opset >= 10 else cast(mask, dtype_of(x))) if node.wants(1) else (x,)
