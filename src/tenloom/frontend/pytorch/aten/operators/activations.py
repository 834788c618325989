"""Activation functions."""

from typing import Any

from tenloom import relay
from tenloom.frontend.layers import safe_softmax
from tenloom.frontend.pytorch.aten.node import Call, Node, axis_of, converter
from tenloom.frontend.sizes import rank_of
from tenloom.frontend.tensors import cast, reshaped, scalar_like

_PLAIN = {"relu": relay.nn.relu, "silu": relay.nn.silu, "mish": relay.nn.mish, "hardswish": relay.nn.hard_swish}
_SOFTMAX = {"softmax": relay.nn.softmax, "log_softmax": relay.nn.log_softmax, "safe_softmax": safe_softmax}


@converter(*_PLAIN)
def plain(node: Node, x: relay.Expr) -> relay.Expr:
    return _PLAIN[node.name](x)


@converter("hardsigmoid")
def hard_sigmoid(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.nn.hard_sigmoid(x, 1 / 6, 0.5)


@converter("gelu")
def gelu(node: Node, x: relay.Expr, *, approximate: str) -> relay.Expr:
    return relay.nn.gelu(x, approximate == "tanh")


@converter("leaky_relu")
def leaky_relu(node: Node, x: relay.Expr, slope: Any) -> relay.Expr:
    return relay.nn.leaky_relu(x, node.fixed(slope, "slope"))


@converter("elu", widened=True)
def elu(node: Node, x: relay.Expr, *factors: Any) -> relay.Expr:
    alpha, scale, input_scale = (float(node.fixed(each, "factor")) for each in factors)
    if input_scale == 1:
        return relay.nn.selu(x, alpha, scale)
    below = relay.expm1(x * scalar_like(x, input_scale)) * scalar_like(x, alpha * scale)
    return relay.where(x > scalar_like(x, 0), x * scalar_like(x, scale), below)


@converter("_prelu_kernel", widened=True)
def prelu(node: Node, x: relay.Expr, slope: relay.Expr) -> relay.Expr:
    x, slope = node.sizes.aligned(x, slope)
    return relay.where(x < scalar_like(x, 0), x * slope, x)


@converter("_softmax", "softmax.int", "_log_softmax", "log_softmax.int", "_safe_softmax")
def softmax(node: Node, x: relay.Expr, dim: int) -> relay.Expr:
    operator, x = _SOFTMAX[node.name.lstrip("_")], cast(x, node.dtype)
    return operator(x, axis_of(dim, x)) if rank_of(x) else reshaped(operator(reshaped(x, [1]), 0), ())


def _drops(call: Call) -> str | None:
    return "in training mode it is random, which is not supported" if call["train"] and call["p"] else None


@converter("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", refuses=_drops)
def dropout(node: Node, x: relay.Expr, *_: Any) -> relay.Expr:
    return x
