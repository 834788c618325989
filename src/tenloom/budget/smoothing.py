"""Activation smoothing, as in SmoothQuant: each channel of a layer's data gets a gain, and the weights its inverse.

A few large channels would leave the others no bits, and so would a few large weights. The squared error of the sums is

    (mean step of the data)² · Σ (weight / gain)²  +  Σ (step of a filter)² · Σ gain² · variance

in which each step is a largest magnitude. With a p-norm for that, it is convex in the gains' logarithms.
"""

from collections.abc import Sequence

import numpy as np

from tenloom.budget.calibration import leveled
from tenloom.runtime.model import Array

_POWER, _STEPS = 8, 40
# A channel that the samples leave nearly silent may speak later, so it counts as this share of the typical one.
_QUIETEST = 0.25
_WIDEST_GAIN = 2.0**20
# How much of the weights' error is left once their rounding has compensated for it.
WEIGHTS_SHARE = 0.5


def _floored(sizes: Array) -> Array:
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return np.asarray(np.maximum(sizes, typical * _QUIETEST))


def balancing_gains(rows: Array, weights: Sequence[Array]) -> Array:
    """Return the best gains where steps go by Euclidean norms, as they do after a rotation."""
    sizes = _floored(np.sqrt(np.square(leveled(rows)).mean(0)))
    norms = _floored(np.sqrt(sum(np.square(each, dtype="float64").sum((2, 3)).reshape(-1) for each in weights)))
    gains = np.sqrt(norms / sizes)
    return np.asarray((gains / np.median(gains)).clip(1 / _WIDEST_GAIN, _WIDEST_GAIN))


def smoothing_gains(peaks: Array, deviations: Array, weights: Sequence[Array]) -> Array:
    """Return the gains for data that several layers read. Each of `weights` has the axes (group, channel, tap, filter).

    `peaks` has each channel's magnitude in each of some sets of values that share a scale.
    """
    sizes = _floored(np.sqrt(np.square(peaks).mean(0)))
    # Starting from channels of one size keeps the powers in range.
    data, variances = peaks / sizes, np.square(_floored(deviations) / sizes)
    data = np.maximum(data, _QUIETEST * np.sqrt(np.square(data).mean(1, keepdims=True))) ** _POWER
    scaled = [np.abs(each) * sizes.reshape(*each.shape[:2], 1, 1) for each in weights]
    largest = max(each.max() for each in scaled)
    if not largest or not data.any():
        return np.ones_like(sizes)
    energies = sum(np.square(each / largest).sum((2, 3)).reshape(-1) for each in scaled)
    powers = [(each.max(2) / largest) ** _POWER for each in scaled]
    gains, tiny = np.ones_like(sizes), np.finfo("float64").tiny ** 0.5
    for _ in range(_STEPS):
        # The derivative by each gain's logarithm is `rising - falling`.
        norms = data @ gains**_POWER + tiny
        steps, noise = (norms ** (2 / _POWER)).mean(), energies / gains**2
        rising = noise.sum() * (norms ** (2 / _POWER - 1) @ data) * gains**_POWER / len(data)
        falling = steps * noise
        for each, own in zip(powers, weights, strict=True):
            groups, share = own.shape[:2], WEIGHTS_SHARE * own.shape[2]
            inverse, spread = (gains**-_POWER).reshape(groups), (variances * gains**2).reshape(groups) * share
            norms = (inverse[:, None] @ each)[:, 0] + tiny
            rising += (spread * (norms ** (2 / _POWER)).sum(1, keepdims=True)).reshape(-1)
            pulls = (each @ (norms ** (2 / _POWER - 1))[..., None])[..., 0] * inverse
            falling += (pulls * spread.sum(1, keepdims=True)).reshape(-1)
        gains *= ((falling + tiny) / (rising + tiny)) ** (1 / _POWER)
        gains = (gains / np.median(gains)).clip(1 / _WIDEST_GAIN, _WIDEST_GAIN)
    gains /= sizes
    return np.asarray((gains / np.median(gains)).clip(1 / _WIDEST_GAIN, _WIDEST_GAIN))
