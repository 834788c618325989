"""One step of an optimizer, from the domain `ai.onnx.preview.training`."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of
from tenloom.frontend.tensors import cast, reshaped, scalar_like

DOMAIN = "ai.onnx.preview.training"

Values = tuple[relay.Expr, ...]


def _times(x: relay.Expr, factor: float) -> relay.Expr:
    return x * scalar_like(x, factor)


def _stepped(node: Node, inputs: Sequence[Any], states: int, decay: float, step: Callable[..., Values]) -> Values:
    """Apply `step(rate, count, weights, gradient, *states)` to each tensor. Inputs and results are grouped by kind."""
    rate, count, *tensors = inputs
    number, extra = divmod(len(tensors), 2 + states)
    if extra:
        raise ProgramError(f"it takes {2 + states} inputs for each tensor, and has {len(tensors)} in all")
    results = []
    for first in range(number):
        x, gradient, *rest = node.sizes.aligned(*tensors[first::number])
        scalars = (cast(reshaped(each, ()), dtype_of(x)) for each in (rate, count))
        results.append(step(*scalars, x, _times(x, decay) + gradient, *rest))
    return tuple(value for kind in zip(*results, strict=True) for value in kind)


@converter("Momentum", domain=DOMAIN)
def momentum(node: Node, *inputs: Any, alpha: float, beta: float, mode: str, norm_coefficient: float) -> Values:
    node.choice("mode", mode, "standard", "nesterov")

    def step(rate: Any, count: Any, x: Any, gradient: Any, velocity: Any) -> Values:
        velocity = _times(velocity, alpha) + relay.where(count > scalar_like(x, 0), _times(gradient, beta), gradient)
        return x - rate * (velocity if mode == "standard" else gradient + _times(velocity, alpha)), velocity

    return _stepped(node, inputs, 1, norm_coefficient, step)


@converter("Adagrad", domain=DOMAIN)
def adagrad(
    node: Node, *inputs: Any, decay_factor: float = 0.0, epsilon: float = 1e-6, norm_coefficient: float = 0.0
) -> Values:
    def step(rate: Any, count: Any, x: Any, gradient: Any, squares: Any) -> Values:
        rate, squares = rate / (scalar_like(x, 1) + _times(count, decay_factor)), squares + gradient * gradient
        return x - rate * gradient / (relay.sqrt(squares) + scalar_like(x, epsilon)), squares

    return _stepped(node, inputs, 1, norm_coefficient, step)


@converter("Adam", domain=DOMAIN)
def adam(
    node: Node,
    *inputs: Any,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> Values:
    def step(rate: Any, count: Any, x: Any, gradient: Any, mean: Any, squares: Any) -> Values:
        mean = _times(mean, alpha) + _times(gradient, 1 - alpha)
        squares = _times(squares, beta) + _times(gradient * gradient, 1 - beta)
        first, second = (scalar_like(x, 1) - relay.power(scalar_like(x, each), count) for each in (alpha, beta))
        rate = relay.where(count > scalar_like(x, 0), rate * relay.sqrt(second) / first, rate)
        moved = x - rate * mean / (relay.sqrt(squares) + scalar_like(x, epsilon))
        return _times(moved, 1 - norm_coefficient_post), mean, squares

    return _stepped(node, inputs, 2, norm_coefficient, step)
