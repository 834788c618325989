"""A library's parameters, as they lie packed in its block of constants."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.te.affine import AffineRead

Array = np.ndarray[Any, Any]


class Weight(NamedTuple):
    """Each of `places` is a copy's offset, the shape in which it is seen, and any packing of that."""

    dtype: str
    shape: Sequence[int]
    places: Sequence[Any]

    def _copies(self, block: Array, array: Array) -> list[tuple[Array, Array]]:
        """Return each copy in a block, with an array of the weight's shape in that copy's order."""
        dtype, copies = np.dtype(dtypes.to_numpy(self.dtype)), []
        for offset, shape, packing in self.places:
            ordered = AffineRead(*packing).view(array.reshape(shape)) if packing else array
            stored = block[offset : offset + ordered.size * dtype.itemsize].view(dtype)
            copies.append((stored.reshape(ordered.shape), ordered))
        return copies

    def read(self, block: Array) -> Array:
        """Undo the packing."""
        # Elements are numbered from 1, since a packing pads with 0.
        numbers = np.arange(1, math.prod(self.shape) + 1)
        elements = np.zeros(len(numbers) + 1, dtypes.to_numpy(self.dtype))
        for stored, origins in self._copies(block, numbers):
            elements[origins] = stored
        return elements[1:].reshape(self.shape)

    def write(self, block: Array, array: Array) -> None:
        """Pack the weight."""
        for stored, ordered in self._copies(block, np.ascontiguousarray(array)):
            stored[...] = ordered
