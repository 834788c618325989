"""The tables in which a model keeps what it allocates: one for a run's scratch, and one for a session's state."""

from __future__ import annotations

import ctypes
import math
import secrets
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime import native
from tenloom.runtime.program import CLOCK, RESERVE, UNCOMMITTED, StateSpec, Tables, TensorSpec, aligned_bytes

Array = np.ndarray[Any, Any]

# The words of a state, after its address and the capacity in bytes.
_STARTED, _ROWS, _SHAPE = 2, 3, 4


def _free(words: Array, regions: Sequence[int]) -> None:
    for position in regions:
        native.reserve(words[position:], -1)


class _Table:
    def __init__(self, count: int, regions: Sequence[int]) -> None:
        self.words = np.zeros(count, np.int64)
        if regions:
            weakref.finalize(self, _free, self.words, regions).atexit = False

    def _view(self, position: int, shape: Sequence[int], dtype: str) -> Array:
        """Return the array whose address is in a word. It must not outlast the table's next use."""
        element = dtypes.to_numpy(dtype)
        size = math.prod(shape) * element.itemsize
        memory: Any = (ctypes.c_uint8 * size).from_address(int(self.words[position])) if size else bytearray()
        return np.frombuffer(memory, element).reshape(shape)


class Scratch(_Table):
    """The memory of one run at a time."""

    def __init__(self, tables: Tables | None) -> None:
        super().__init__(*((tables.scratch_words, tables.scratch_regions) if tables else (0, ())))
        self.arena = aligned_bytes(0)
        if tables:
            self.words[[RESERVE, CLOCK]] = native.address_of("reserve"), native.address_of("nanoseconds")

    def output(self, position: int, spec: TensorSpec) -> Array:
        """Return an output whose shape the latest run decided."""
        return self._view(position, self.words[position + 1 :][: len(spec.shape)].tolist(), spec.dtype)


class State(_Table):
    """The state of one session."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables.state_words, tables.state_regions)
        for spec in tables.states:
            if spec.is_entropy:
                self.write(spec, np.array([[secrets.randbits(64)]], np.uint64))

    def read(self, spec: StateSpec) -> Array | None:
        """Return a copy of one state, or None if it has no value yet."""
        words = self.words[spec.position :].tolist()
        if not words[_STARTED]:
            return None
        shape = words[_SHAPE:][: len(spec.tensor.shape)]
        stored = [words[_ROWS] if axis == spec.axis else size for axis, size in enumerate(shape)]
        whole = self._view(spec.position, stored, spec.tensor.dtype)
        if words[_STARTED] == UNCOMMITTED:
            whole = self._rolled_back(whole.copy(), spec.position + _SHAPE + len(shape))
        return np.array(whole[tuple(map(slice, shape))])

    def shorten(self, specs: Sequence[StateSpec], old: int, new: int) -> bool:
        """Give some states another length along the axes on which they grow, if they all have the `old` one."""
        cells = [spec.position + _SHAPE + spec.axis for spec in specs if spec.axis is not None]
        are_committed = all(self.words[spec.position + _STARTED] == 1 for spec in specs)
        if len(cells) < len(specs) or not are_committed or (self.words[cells] != old).any():
            return False
        self.words[cells] = new
        return True

    def _rolled_back(self, array: Array, journal: int) -> Array:
        count, size = self._view(journal, [2], "int64").tolist()
        if count and size:
            records = self._view(journal, [16 + count * (8 + size)], "uint8")[16:].reshape(count, -1)
            positions, first = np.unique(records[:, :8].copy().view(np.int64), return_index=True)
            array.reshape(-1).view(np.uint8).reshape(-1, size)[positions] = records[first, 8:]
        return array

    def _fill(self, spec: StateSpec, array: Array) -> None:
        if not native.reserve(self.words[spec.position :], array.nbytes):
            raise MemoryError(f"there is no memory for the state {spec.tensor.name}, which needs {array.nbytes} bytes")
        self._view(spec.position, array.shape, spec.tensor.dtype)[...] = array

    def write(self, spec: StateSpec, array: Array) -> None:
        """Give one state a value."""
        words = self.words[spec.position :]
        self._fill(spec, array)
        words[_STARTED : _SHAPE + array.ndim] = 1, 0 if spec.axis is None else array.shape[spec.axis], *array.shape
