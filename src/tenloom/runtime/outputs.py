"""Memory for a model's outputs. A large one is reused once its caller has dropped it, since new pages are slow."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from tenloom.runtime.program import aligned_bytes

Array = np.ndarray[Any, Any]

# The C library's allocator keeps smaller blocks itself.
_LARGE_BYTES = 4 << 20


class _Owner:
    """Every view of an array that is made from this refers to it, so it dies with the last of them."""

    def __init__(self, memory: Array) -> None:
        self._memory, self.__array_interface__ = memory, memory.__array_interface__


class OutputMemory:
    """Gives the arrays for one output, and keeps the memory of at most one that is no longer in use."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._spare = np.dtype(dtype), deque[Array](maxlen=1)

    def _block(self, size: int) -> Array:
        try:
            block = self._spare.pop()
        except IndexError:
            return aligned_bytes(size)
        return block if size <= block.size <= 2 * size else aligned_bytes(size)

    def array(self, shape: tuple[int, ...]) -> Array:
        """Return an uninitialized array that shares no memory with any other that is alive."""
        size = math.prod(shape) * self._dtype.itemsize
        if size < _LARGE_BYTES:
            return np.empty(shape, self._dtype)
        block = self._block(size)
        weakref.finalize(owner := _Owner(block[:size]), self._spare.append, block)
        result: Array = np.asarray(owner).view(self._dtype).reshape(shape)
        return result
