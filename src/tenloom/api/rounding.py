"""The error of a result, and how much of it the reference's own rounding explains.

The reference is run again on data that are perturbed ("nudged") in their last few bits. An element that then moves is
ill-conditioned, through cancellation or a tie, and no implementation can be held to it more closely.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tenloom.api.tolerances import USUAL, Allowance
from tenloom.base import dtypes
from tenloom.runtime.model import Array
from tenloom.te.reference import gaps

# The largest relative change. A float64 model often computes parts in float32, so it gets the same.
_NUDGES = {"float16": 2.0**-9, "bfloat16": 2.0**-6, "float32": 2.0**-20, "float64": 2.0**-20}
_NUDGED_PAIRS = 4
# A few runs give only a sample of how far an element can move.
_MARGIN = 4
# A smaller constant may be an exponent, a threshold or a scale that decides a shape.
_LEAST_WEIGHTS = 16
# Outputs are compared in pieces of this many elements, so that the temporaries stay in cache.
_PIECE = 1 << 14


class Nudge(NamedTuple):
    """Changes floats in their last bits. Zeros stay, and equal values stay equal."""

    seed: int
    sign: int
    allowance: Allowance

    def _changed(self, array: Array, narrowing: float, least: float = 0) -> Array:
        """Narrow arithmetic moves each element by a share of its size, or of the `least` size."""
        wide = array.astype(np.float64)
        multiplier = np.random.default_rng(self.seed).integers(1 << 63, dtype=np.uint64) | np.uint64(1)
        with np.errstate(all="ignore"):
            bits = np.abs(wide).view(np.uint64)
            hashed = (bits ^ (bits >> np.uint64(29))) * multiplier
            share = self.sign * ((hashed >> np.uint64(40)) * 2.0**-23 - 1)
            changed = wide * (1 + max(_NUDGES[array.dtype.name], narrowing) * share)
            if narrowing and least:
                changed += np.sign(wide) * np.fmax(least - np.abs(wide), 0) * narrowing * share
            return np.asarray(changed).astype(array.dtype)

    def data(self, array: Array) -> Array:
        """Return a changed copy of an input."""
        return self._changed(array, self.allowance.data) if array.dtype.name in _NUDGES else array

    def weights(self, array: Array) -> Array:
        """Return a changed copy of a constant. Whole numbers were never rounded, and stay."""
        if array.dtype.name not in _NUDGES or array.size < _LEAST_WEIGHTS:
            return array
        # A matrix is rounded in blocks that share a scale. A bias or a variance is not rounded so.
        narrowing = self.allowance.weights if sum(size > 1 for size in array.shape) > 1 else 0
        changed = self._changed(array, narrowing, typical_size(array) if narrowing else 0)
        return np.where(array == np.round(array), array, changed)


def nudges(allowance: Allowance = USUAL) -> Iterator[Nudge]:
    """Yield opposite pairs, so that a value on the edge of a decision crosses it in one of the two."""
    return (Nudge(seed, sign, allowance) for seed in range(_NUDGED_PAIRS) for sign in (1, -1))


def _gaps(actual: Array, expected: Array) -> Array:
    """Integers are equal or infinitely far apart."""
    return gaps(actual, expected) if actual.dtype.name in dtypes.FLOATS else np.where(actual == expected, 0, np.inf)


def _magnitudes(array: Array) -> Array:
    sizes = np.abs(array.astype(np.float64))
    return np.where(sizes < math.inf, sizes, 0)


def _pieces(array: Array) -> list[Array]:
    flat = array.reshape(-1)
    return [flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE)]


def _norm(pieces: Iterable[Array]) -> float:
    def of_piece(values: Array) -> float:
        scale = float(values.max())  # So that no square overflows.
        return scale * math.sqrt(np.square(values / scale).sum()) if 0 < scale < math.inf else scale

    return math.hypot(*map(of_piece, pieces))


def typical_size(array: Array) -> float:
    """Return the root mean square, counting what is not finite as zero."""
    return _norm(map(_magnitudes, _pieces(array))) / math.sqrt(array.size or 1)


def _is_alike(actual: Array, expected: Array) -> bool:
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def distance(actual: Array, expected: Array) -> float:
    """Return the norm of the difference over that of `expected`. What is not a finite float must match exactly."""
    return Expectation(expected).error(actual)


class Expectation:
    """One output of the reference, and how far rounding is known to move each element.

    `usual` is given for hard inputs, and is the output's typical size on ordinary ones. Each element is then
    judged by its own size or the usual one, so that a few huge elements do not hide the errors of the rest.
    In narrow arithmetic, a small element among huge ones can be wholly off, so none counts for more than that.
    With `counts`, the error of integers is the share of them that differ.
    """

    def __init__(
        self, value: Array, usual: float | None = None, *, is_narrow: bool = False, counts: bool = False
    ) -> None:
        self.value, self._usual, self._is_narrow = value, usual, is_narrow
        self._counts = counts and value.dtype.name not in dtypes.FLOATS
        if usual is not None and value.size:
            sample = value.reshape(-1)[np.random.default_rng(0).integers(value.size, size=_PIECE)]
            self._usual = max(usual, float(np.median(_magnitudes(value if value.size <= _PIECE else sample))))
        self._slack: Array | None = None
        self._other_shapes = False

    def allow(self, nudged: Array) -> None:
        """Take in the same output from a run on nudged data."""
        if not _is_alike(nudged, self.value):
            self._other_shapes = True
            return
        if self._slack is None:
            self._slack = np.zeros(self.value.size)
        for slack, moved, value in zip(*map(_pieces, (self._slack, nudged, self.value)), strict=True):
            np.maximum(slack, _MARGIN * _gaps(moved, value), out=slack)

    def _unexplained(self, actual: Array) -> Iterator[Array]:
        """Yield the error of each element beyond rounding: as a share of its size, if the inputs are hard."""
        slacks = itertools.repeat(np.zeros(())) if self._slack is None else _pieces(self._slack)
        for ours, theirs, slack in zip(_pieces(actual), _pieces(self.value), slacks, strict=False):
            with np.errstate(all="ignore"):
                excess = np.fmax(_gaps(ours, theirs) - slack, 0)  # Infinite slack excuses anything.
                if self._usual is not None:
                    # Runtimes differ in what they make of an overflow, so a result that is not finite is left out.
                    excess = np.fmax(excess / np.maximum(np.abs(theirs.astype(np.float64)), self._usual), 0)
            yield excess

    def error(self, actual: Array) -> float:
        """Return the relative error that rounding does not explain."""
        if not _is_alike(actual, self.value):
            same_kind = (actual.dtype, actual.ndim) == (self.value.dtype, self.value.ndim)
            return 0.0 if same_kind and self._other_shapes else math.inf  # A count of elements may hang on a tie.
        if self._counts:
            return sum(np.count_nonzero(each) for each in self._unexplained(actual)) / max(actual.size, 1)
        difference = _norm(self._unexplained(actual))
        if difference in (0, math.inf):
            return difference
        if self._is_narrow and self._usual is not None:
            return sum(float(np.minimum(each, 1).sum()) for each in self._unexplained(actual)) / actual.size
        size = math.sqrt(actual.size) * (typical_size(self.value) if self._usual is None else 1)
        return difference / size if size else math.inf

    def how_it_differs(self, actual: Array) -> str:
        """Describe the error, and its worst element."""
        expected, error = self.value, self.error(actual)
        if not _is_alike(actual, expected):
            return f"It is {actual.dtype}{list(actual.shape)}, and should be {expected.dtype}{list(expected.shape)}."
        worst = np.concatenate(list(self._unexplained(actual))).argmax()
        at = tuple(map(int, np.unravel_index(worst, actual.shape)))
        overall = f"It is off by {error:.1e} in relative norm. " if math.isfinite(error) else ""
        return f"{overall}At {list(at)} it is {actual[at]}, and should be {expected[at]}."

    def moved_to(self, value: Array) -> "Expectation":
        """Return the same allowances around a more precise value."""
        if not _is_alike(value, self.value):
            return self
        moved = Expectation(value, self._usual, is_narrow=self._is_narrow, counts=self._counts)
        moved._slack = self._slack
        return moved


def errors_of(actual: Sequence[Array], expected: Sequence[Expectation]) -> tuple[float, ...]:
    """Return the error of each output."""
    return tuple(theirs.error(ours) for ours, theirs in zip(actual, expected, strict=True))
