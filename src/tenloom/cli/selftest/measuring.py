"""What the checks share: random operands, the distance from a reference, and running a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime import Module, device, nd

Array = np.ndarray[Any, Any]

# In relative norm. Float32 sums are well within this, and TF32's are not.
FLOAT32_TOLERANCE = 2e-5
_TIMED_MILLISECONDS = 20


class Measured(NamedTuple):
    """What a check found."""

    error: float
    tolerance: float
    seconds: float | None = None
    detail: str = ""


# Takes a target.
Check = Callable[[str], Measured]


class Absent(Exception):
    """The machine lacks what a check is for."""


def normal(*shape: int, dtype: str = "float32") -> Array:
    """Return fresh random numbers."""
    return np.random.default_rng().standard_normal(shape, np.float32).astype(dtypes.to_numpy(dtype))


def distance(actual: Any, expected: Array) -> float:
    """Return the error in relative norm, which is infinite for a NaN or a wrong shape."""
    found = np.asarray(actual).astype(np.float64)
    if found.shape != expected.shape:
        return math.inf
    error = float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))
    return math.inf if math.isnan(error) else error


def run_kernel(
    module: Module,
    target: str,
    inputs: Sequence[Array],
    output: Array,
    error_of: Callable[[Array], float],
    tolerance: float,
) -> Measured:
    """Run a kernel twice into copies of `output`, judge its result, and time it by the device's clock."""
    dev = device(target)
    arrays, results = [nd.array(each, dev) for each in inputs], []
    for _ in range(2):
        module(*arrays, result := nd.array(output, dev))
        results.append(result.numpy())
    if results[0].tobytes() != results[1].tobytes():
        return Measured(math.inf, tolerance, detail="two runs on the same inputs differ, which suggests a race")
    timed = module.time_evaluator(module.entry_name, dev, 1, 3, _TIMED_MILLISECONDS)(*arrays, result)
    return Measured(error_of(results[0]), tolerance, timed.median)
