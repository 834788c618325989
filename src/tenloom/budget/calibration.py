"""Calibration: statistics of the activations that layers read, over the samples."""

from typing import Any

import numpy as np

from tenloom.runtime.model import Array

# Of one tensor, so many rows are kept, and no more elements than this.
_MOST_ROWS, _MOST_ELEMENTS = 4096, 1 << 22


def leveled(rows: Array) -> Array:
    """Scale down the rows whose norm is above the median, so that a few outliers do not dominate."""
    sizes = np.sqrt(np.square(rows).sum(1, keepdims=True))
    return np.asarray(rows / np.maximum(sizes / np.median(sizes[sizes > 0]), 1)) if sizes.any() else rows


class Statistics:
    """Of a tensor whose channels lie along `axis`: some rows, and each channel's range in each of `count` runs."""

    def __init__(self, axis: int, count: int) -> None:
        self._axis, self._count, self._random = axis, count, np.random.default_rng(0)
        self._rows: list[Array] = []
        self._ends: list[Array] = []
        self._sums: Any = 0.0
        self._seen = 0
        self.is_finite = True

    def add(self, value: Array) -> None:
        """Take in the tensor of one run."""
        if not value.size:
            return
        rows = (
            np.moveaxis(value, self._axis, -1).reshape(-1, value.shape[self._axis]) if value.ndim else value[None, None]
        )
        self._ends.append(np.stack([rows.min(0), rows.max(0)]))
        self.is_finite &= bool(np.isfinite(self._ends[-1]).all())
        if self.is_finite:
            most = max(1, min(_MOST_ROWS, _MOST_ELEMENTS // rows.shape[1]) // self._count)
            self._rows.append(rows[np.sort(self._random.permutation(len(rows))[:most])])
            self._sums, self._seen = self._sums + rows.sum(0, "float64"), self._seen + len(rows)

    @property
    def is_usable(self) -> bool:
        """Whether there were values, all of them finite."""
        return self.is_finite and self._seen > 0

    @property
    def rows(self) -> Array:
        """Rows of channels, drawn evenly from the runs."""
        return np.concatenate(self._rows).astype("float64")

    @property
    def mean(self) -> Array:
        """Each channel's mean over all rows."""
        return np.asarray(self._sums / self._seen)

    @property
    def ends(self) -> Array:
        """The least and the greatest values, with the axes (end, run, channel)."""
        return np.stack(self._ends, 1).astype("float64")
