"""Parameters for networks that were never trained."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Function
from tenloom.relay.testing.layers import chosen
from tenloom.runtime import nd

__all__ = ["Constant", "Initializer", "Xavier", "create_workload"]

Array = np.ndarray[Any, Any]
Workload = tuple[IRModule, dict[str, nd.NDArray]]

_NEUTRAL: Mapping[str, float] = {"bias": 0, "gamma": 1, "beta": 0, "mean": 0, "var": 1}


class Initializer:
    """Fills a parameter by the end of its name. A subclass says how to fill those that end in `weight`."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def __call__(self, desc: str, arr: Array) -> None:
        if desc.endswith("weight"):
            self._init_weight(desc, arr)
            return
        ending = next((each for each in _NEUTRAL if desc.endswith(each)), None)
        if ending is None:
            remedy = f"End its name in one of: weight, {', '.join(_NEUTRAL)}. The input must be named data."
            raise ArgumentError.here(f"there is no rule to fill the parameter {desc!r}", remedy)
        arr[...] = _NEUTRAL[ending]

    def _init_weight(self, name: str, arr: Array) -> None:
        raise ArgumentError.here(f"{type(self).__name__} cannot fill {name!r}", "Use Xavier().")


class Constant(Initializer):
    """Weights of one value."""

    def __init__(self, value: float = 0) -> None:
        super().__init__()
        self.value = value

    def _init_weight(self, name: str, arr: Array) -> None:
        arr[...] = self.value


class Xavier(Initializer):
    """Random weights on the scale `sqrt(magnitude / connections)`, counting those `in`, `out`, or their `avg`."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__()
        self._uniform = chosen("rnd_type", rnd_type, {"uniform": True, "gaussian": False})
        self._share_in = chosen("factor_type", factor_type, {"avg": 0.5, "in": 1, "out": 0})
        self._magnitude = magnitude

    def _init_weight(self, name: str, arr: Array) -> None:
        if arr.ndim < 2:
            raise ArgumentError.here(f"the weight {name!r} is {arr.shape}, and needs two dimensions")
        outputs, inputs, *window = arr.shape
        outputs = inputs if "depthwise" in name else outputs
        connections = (self._share_in * inputs + (1 - self._share_in) * outputs) * math.prod(window)
        draw = self.random.random if self._uniform else self.random.standard_normal
        values = draw(arr.shape, dtype=np.float32)
        arr[...] = (2 * values - 1 if self._uniform else values) * math.sqrt(self._magnitude / connections)


def create_workload(net: Function, initializer: Callable[[str, Array], None] | None = None, seed: int = 0) -> Workload:
    """Return a network as a module, with a value for each of its inputs but `data`."""
    initializer = Xavier() if initializer is None else initializer
    if isinstance(initializer, Initializer):
        initializer.random = np.random.default_rng(seed)
    module, params = IRModule.from_expr(net), {}
    for param, kind in zip(module["main"].params, module["main"].checked_type.arg_types, strict=True):
        if param.name_hint != "data":
            array = np.zeros(kind.concrete_shape, dtypes.to_numpy(kind.dtype))
            initializer(param.name_hint, array)
            params[param.name_hint] = nd.array(array)
    return module, params
