"""Sparse tensors, which are made dense as they are read."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import FormatError

Array = np.ndarray[Any, Any]
# A dense axis is its size. A compressed one is where each run of its indices starts, and those indices.
Level = int | tuple[Array, Array]


def _damaged(what: str) -> FormatError:
    return FormatError(f"a sparse tensor has {what}")


class SparseLayout:
    """Where the `count` stored values of a tensor belong.

    Each of the `blocked` axes is cut into blocks, which adds an axis. `levels` describe all the axes, in `order`.
    """

    def __init__(self, shape: Sequence[int], order: list[int], blocked: list[int], levels: Sequence[Level]) -> None:
        rank, self._shape, self._levels = len(shape), shape, levels
        if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
            raise _damaged(f"the order {order} for {len(levels)} axes")
        sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
        for inner, axis in enumerate(blocked, rank):
            block = levels[order.index(inner)]
            if not (0 <= axis < rank and isinstance(block, int) and block > 0 and sizes[axis] % block == 0):
                raise _damaged(f"blocks that do not divide its shape, {list(shape)}")
            sizes, strides = [*sizes, block], [*strides, strides[axis]]
            sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
        self._strides, self.count = [strides[axis] for axis in order], 1
        for level, size in zip(levels, (sizes[axis] for axis in order), strict=True):
            if isinstance(level, int):
                fits, self.count = level == size, self.count * level
            else:
                starts, indices = level
                fits = len(starts) == self.count + 1 and (starts[0], starts[-1]) == (0, len(indices))
                fits = fits and bool(np.all(np.diff(starts) >= 0) and np.all((indices >= 0) & (indices < size)))
                self.count = len(indices)
            if not fits:
                raise _damaged(f"indices that do not fit its shape, {list(shape)}")

    def dense(self, values: Array) -> Array:
        """Return the tensor, with zeros where no value is stored."""
        places, result = np.zeros(1, "int64"), np.zeros(math.prod(self._shape), values.dtype)
        for level, stride in zip(self._levels, self._strides, strict=True):
            if isinstance(level, int):
                places = (places[:, None] + np.arange(level) * stride).ravel()
            else:
                places = np.repeat(places, np.diff(level[0])) + level[1] * stride
        result[places] = values
        return result.reshape(self._shape)
