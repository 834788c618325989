"""How far outputs are from float32's, and what some samples let one expect of other inputs."""

import math
from collections.abc import Sequence

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime.model import Array

# The budget must hold this many times the worst error and the mean one, and so many deviations above the mean.
_OVER_WORST, _OVER_MEAN, _DEVIATIONS = 1.1, 1.25, 2.5
# It stands for an output of another shape, or with a NaN, and keeps sums of errors finite.
_HOPELESS = 1e6


def is_float(array: Array) -> bool:
    """Tell whether an array holds floats."""
    return array.dtype.name in dtypes.FLOATS


def distance(actual: Array, expected: Array) -> float:
    """Return the error of floats in relative norm, or the share of other elements that differ."""
    if actual.shape != expected.shape:
        return _HOPELESS
    if not is_float(expected):
        return float((actual != expected).sum() / max(1, expected.size))
    actual, expected = actual.astype("float64"), expected.astype("float64")
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return _HOPELESS
    difference, size = math.sqrt(np.square(actual[finite] - expected[finite]).sum()), np.linalg.norm(expected[finite])
    return 0.0 if difference == 0 else float(difference / size) if difference < size * _HOPELESS else _HOPELESS


def distances(actual: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]) -> Array:
    """Return the errors of some runs, with the axes (run, output)."""
    return np.array([list(map(distance, *pair)) for pair in zip(actual, expected, strict=True)])


def with_margin(errors: Array) -> Array:
    """Return the error that each output should stay below on inputs like those of some runs."""
    mean, deviation = errors.mean(0), errors.std(0, ddof=int(len(errors) > 1))
    # One run shows nothing of the spread, and few show little.
    doubt = 1 + 0.5 / len(errors) ** 2
    return np.asarray(
        np.max([errors.max(0) * _OVER_WORST, mean * _OVER_MEAN, mean + deviation * _DEVIATIONS], 0) * doubt
    )
