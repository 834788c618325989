"""Activation functions."""

import math
from collections.abc import Callable
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import axis_of, need_rank, need_same
from tenloom.topi.stages import BROADCAST, Position, define, mapped, need_float, scalar, working_dtype

__all__ = [
    "elu", "gelu", "hard_sigmoid", "hard_swish", "leaky_relu", "mish", "prelu", "relu", "selu", "silu", "softplus",
    "softsign",
]  # fmt: skip


def _of_reals(name: str, x: Tensor, function: Callable[[Expr], Expr]) -> Tensor:
    need_float(name, x)
    return mapped(x, lambda value: function(value.astype(working_dtype(x.dtype))).astype(x.dtype), f"T_{name}")


def _below_zero(x: Expr, instead: Expr) -> Expr:
    return ops.conditional("select", x < scalar(0, x.dtype), instead, x)


def _softplus(x: Expr) -> Expr:
    return ops.binary("max", x, 0.0) + te.log1p(te.exp(-te.abs(x)))


def _unit_clip(x: Expr) -> Expr:
    return ops.binary("min", ops.binary("max", x, 0.0), 1.0)


def relu(x: Tensor) -> Tensor:
    """Return max(x, 0). NaN stays NaN."""
    return mapped(x, lambda value: ops.binary("max", value, scalar(0, x.dtype)), "T_relu")


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    """Leaky ReLU: multiply the negative elements by `alpha`."""
    return _of_reals("leaky_relu", x, lambda value: _below_zero(value, value * scalar(alpha, value.dtype)))


def prelu(x: Tensor, slope: Tensor, axis: Any = 1) -> Tensor:
    """Parametric ReLU: multiply the negative elements by a slope that varies along one axis."""
    along = axis_of("prelu", axis, x)
    need_rank("prelu", slope, 1)
    need_same("prelu", f"the size of axis {along}", x.shape[along], slope.shape[0], x, slope)

    def element(at: Position) -> Expr:
        return _below_zero(x(*at), x(*at) * slope(at[along]).astype(x.dtype))

    return define(x.shape, element, "T_prelu", BROADCAST)


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Replace each negative element by alpha * (exp(x) - 1)."""
    return _of_reals("elu", x, lambda value: _below_zero(value, alpha * te.expm1(value)))


def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    """Return gamma * elu(x, alpha)."""
    return _of_reals("selu", x, lambda value: gamma * _below_zero(value, alpha * te.expm1(value)))


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """GELU: x times the normal cumulative distribution function at x, or its approximation with tanh."""

    def element(value: Expr) -> Expr:
        if approximate:
            return value * te.sigmoid(math.sqrt(8 / math.pi) * (value + 0.044715 * value * value * value))
        return 0.5 * value * (1.0 + te.erf(value * math.sqrt(0.5)))

    return _of_reals("gelu", x, element)


def silu(x: Tensor) -> Tensor:
    """Return x * sigmoid(x)."""
    return _of_reals("silu", x, lambda value: value * te.sigmoid(value))


def softplus(x: Tensor) -> Tensor:
    """Return log(1 + exp(x)), without overflow."""
    return _of_reals("softplus", x, _softplus)


def softsign(x: Tensor) -> Tensor:
    """Return x / (1 + |x|)."""
    return _of_reals("softsign", x, lambda value: value / (1.0 + te.abs(value)))


def mish(x: Tensor) -> Tensor:
    """Return x * tanh(softplus(x))."""
    return _of_reals("mish", x, lambda value: value * te.tanh(_softplus(value)))


def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """Return alpha * x + beta, clipped to between 0 and 1."""
    return _of_reals("hard_sigmoid", x, lambda value: _unit_clip(alpha * value + beta))


def hard_swish(x: Tensor) -> Tensor:
    """Return x * hard_sigmoid(x, 1 / 6, 0.5)."""
    return _of_reals("hard_swish", x, lambda value: value * _unit_clip(value * (1 / 6) + 0.5))
