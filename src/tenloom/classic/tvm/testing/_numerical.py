"""Checks of gradients and of index expressions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom.classic.tvm.arith import Analyzer

__all__ = ["assert_prim_expr_equal", "check_numerical_grads"]


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """Raise `ValueError` unless two expressions are proved equal."""
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ValueError(f"{lhs} and {rhs} are not equal")


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Assert that a scalar function's gradients are near its finite differences, in norm.

    Inputs and gradients are lists, or dicts for a function of keywords. At a kink, either side's slope will do.
    """
    is_named = isinstance(input_values, Mapping)
    inputs = dict(input_values if is_named else enumerate(input_values))

    def value(given: Mapping[Any, Any]) -> Any:
        return function(**given) if is_named else function(*given.values())

    def moved(name: Any, at: tuple[int, ...], step: float) -> Any:
        array = np.array(inputs[name])
        array[at] += step
        return value({**inputs, name: array})

    centre = value(inputs) if function_value is None else function_value
    for name, given in grad_values.items() if isinstance(grad_values, Mapping) else enumerate(grad_values):
        gradient, estimate = np.asarray(given), np.zeros(np.shape(inputs[name]))
        if gradient.shape != estimate.shape:
            raise AssertionError(f"the gradient of {name} has the shape {gradient.shape}, not {estimate.shape}")
        for at in np.ndindex(estimate.shape):
            right, left = (moved(name, at, delta) - centre) / delta, (centre - moved(name, at, -delta)) / delta
            slopes = np.array([(left + right) / 2, left, right]).ravel()
            estimate[at] = slopes[np.argmin(abs(slopes - gradient[at]))]
        distance = np.linalg.norm((estimate - gradient).ravel())
        limit = atol * np.sqrt(gradient.size) + rtol * np.linalg.norm(estimate.ravel())
        if not distance <= limit < np.inf:
            raise AssertionError(f"the gradient of {name} is {distance} from its finite differences, above {limit}")
