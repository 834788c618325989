"""Quantizes weights to int8 so that a layer's outputs change least, by GPTQ and bias correction."""

from typing import Any, NamedTuple

import numpy as np

from tenloom.budget.calibration import leveled
from tenloom.runtime.model import Array

LARGEST = 127
# Channels that are compensated together, and those whose errors are passed on at once.
_MOST_CHANNELS, _BLOCK = 2048, 64
# Added to the covariance's diagonal, as a share of its mean. Few rows for many channels add more.
_DAMPING = 0.02


class Rounded(NamedTuple):
    """int8 weights, with the scale and the bias correction of each filter."""

    values: Array
    scales: Array
    correction: Array


def _compensated(steps: Array, rows: Array) -> Array:
    """Round a matrix channel by channel. Later channels absorb the error of those that they correlate with (GPTQ)."""
    covariance = rows.T @ rows
    variances = covariance.diagonal().copy()
    if not variances.any():
        return np.asarray(np.rint(steps))
    doubt = min(1.0, len(steps) / len(rows))
    covariance += np.diag(_DAMPING * (variances.mean() + 10 * doubt * variances))
    # With the covariance as U Uᵀ, the error is |Uᵀ E|², and each channel decides one more row of that.
    rising = np.argsort(variances, kind="stable")
    lower = np.linalg.cholesky(covariance[np.ix_(rising, rising)])
    feedback, order = np.ascontiguousarray((lower / lower.diagonal()).T[::-1, ::-1], "float32"), rising[::-1]
    errors, result = steps[order].astype("float32"), np.empty_like(steps)
    for start in range(0, len(steps), _BLOCK):
        block = slice(start, start + _BLOCK)
        for at, wanted in enumerate(errors[block] + feedback[block, :start] @ errors[:start], start):
            chosen = np.rint(wanted + feedback[at, start:at] @ errors[start:at]).clip(-LARGEST, LARGEST)
            result[order[at]] = chosen
            errors[at] -= chosen
    return result


def rounded(weights: Array, rows: Array, mean: Array, least_scale: Any = 0.0) -> Rounded:
    """Round weights with the axes (group, channel, tap, filter), given some `rows` of the data's channels."""
    groups, channels, taps, filters = weights.shape
    scales = np.maximum(np.abs(weights).max((1, 2)).reshape(-1) / LARGEST, least_scale)
    scales = np.maximum(scales, np.finfo("float32").tiny).astype("float32").astype("float64")
    steps = weights / scales.reshape(groups, 1, 1, filters)
    values = np.rint(steps)
    # Each tap reads rows like these, so each is compensated as a filter of its own.
    for start in range(0, channels, _MOST_CHANNELS) if groups == 1 else ():
        part = slice(start, start + _MOST_CHANNELS)
        matrix = steps[0, part].reshape(-1, taps * filters)
        values[0, part] = _compensated(matrix, leveled(rows[:, part] - mean[part])).reshape(-1, taps, filters)
    correction = (mean.reshape(groups, 1, channels) @ (steps - values).sum(2)).reshape(-1) * scales
    return Rounded(values.astype("int8"), scales, correction)
