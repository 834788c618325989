"""Memory that a model allocates on a GPU as it runs, and a session's state there. The tables stay on the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime.device import Device, driver_of
from tenloom.runtime.device_driver import Memory
from tenloom.runtime.gpu.driver import Rows, at
from tenloom.runtime.gpu.launch_queue import LaunchQueue
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.program import StateSpec, Tables
from tenloom.runtime.tables import State

Array = np.ndarray[Any, Any]

# A journal is laid out as on a CPU: the number of rows, the bytes of one, and each row after its position.
_HEADER_BYTES, _POSITION_BYTES = 16, 8


class Regions:
    """Owns the memory whose addresses and capacities are in a table."""

    def __init__(self, words: Array) -> None:
        self._words, self._memory = words, dict[int, Memory]()

    def fits(self, position: int, size: int) -> bool:
        """Tell whether a region holds some bytes already."""
        return bool(0 <= size < self._words[position + 1])

    def resize(self, device: Device, position: int, size: int, kept: int = 0) -> None:
        """Give a region new memory, with the first `kept` bytes of the old. A size of -1 frees it."""
        driver, (old, capacity) = driver_of(device), self._words[position : position + 2].tolist()
        address = room = 0
        if size != -1:
            # Half as much again as before, so that steady growth costs a constant for each byte.
            memory = driver.allocate(room := size + 1 + capacity // 2)
            self._memory[address := memory.address] = memory
            if kept:
                driver.copy(at(address), at(old), kept)
        self._words[position : position + 2] = address, room
        self._memory.pop(old, None)


class DeviceState(State):
    """The state of one session. Values that are given wait on the CPU until a run says which GPU they are for."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._given = tables, dict[StateSpec, Array]()
        self.device: Device | None = None
        super().__init__(tables._replace(state_regions=()))
        self.regions = Regions(self.words)

    def _view(self, position: int, shape: Sequence[int], dtype: str) -> Array:
        assert self.device is not None
        stored = DeviceArray(at(int(self.words[position])), tuple(shape), dtypes.storage(dtype), self.device)
        return stored.numpy().view(dtypes.to_numpy(dtype))

    def _fill(self, spec: StateSpec, array: Array) -> None:
        self._given[spec] = array

    def read(self, spec: StateSpec) -> Array | None:
        return self._given[spec].copy() if spec in self._given else super().read(spec)

    def move_to(self, device: Device) -> None:
        """Put all of the state on a device."""
        if self.device not in (None, device):
            values = {spec: value for spec in self._tables.states if (value := self.read(spec)) is not None}
            self.words[:], self.regions = 0, Regions(self.words)
            for spec, value in values.items():
                self.write(spec, value)
        self.device = device
        for spec, array in list(self._given.items()):
            self.regions.resize(device, spec.position, array.nbytes)
            if array.size:
                driver_of(device).write(at(int(self.words[spec.position])), array.reshape(-1).view(np.uint8))
            del self._given[spec]


def _strided_runs(positions: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Cut positions into runs that ascend by one step. Yield the index, the length and the step of each."""
    first = 0
    while first < len(positions):
        end = first + 1
        step = max(positions[end] - positions[first], 1) if end < len(positions) else 1
        while end < len(positions) and positions[end] - positions[end - 1] == step:
            end += 1
        yield first, end - first, step
        first = end


def _exchanges(buffer: int, positions: Sequence[int], size: int, rows: int, stride: int) -> Iterator[Rows]:
    """Yield the copies, in order, that put rows which lie `stride` apart at their positions in a buffer."""
    for first, number, step in _strided_runs(positions):
        yield Rows(buffer + positions[first] * size, rows + first * stride, size, number, step * size, stride)


def _read(queue: LaunchQueue, address: int, size: int) -> Array:
    data = np.empty(size, np.uint8)
    if size:
        queue.driver.read(at(address), data)
    return data


def overwrite(queue: LaunchQueue, buffer: int, journal: int, numbers: int, rows: int, count: int, size: int) -> None:
    """Replace rows of a state, and keep the old ones in its journal."""
    queue.flush()
    positions = _read(queue, numbers, count * _POSITION_BYTES).view(np.int64)
    records = np.zeros((count, _POSITION_BYTES + size), np.uint8)
    records[:, :_POSITION_BYTES] = positions[:, None].view(np.uint8)
    queue.driver.write(at(journal), np.concatenate([np.array([count, size], np.int64).view(np.uint8), records.ravel()]))
    old = journal + _HEADER_BYTES + _POSITION_BYTES
    for back in _exchanges(buffer, positions.tolist(), size, old, _POSITION_BYTES + size):
        queue.copy(Rows(back.origin, back.to, size, back.number, back.origin_stride, back.to_stride))
    for each in _exchanges(buffer, positions.tolist(), size, rows, size):
        queue.copy(each)
    queue.flush()  # The table is about to say that the journal is valid.


def roll_back(queue: LaunchQueue, buffer: int, journal: int) -> None:
    """Put back the rows that a journal holds."""
    queue.flush()
    count, size = _read(queue, journal, _HEADER_BYTES).view(np.int64).tolist()
    stride = _POSITION_BYTES + size
    records = _read(queue, journal + _HEADER_BYTES, count * stride).reshape(count, stride)
    positions = records[:, :_POSITION_BYTES].copy().view(np.int64).ravel().tolist()
    for each in _exchanges(buffer, positions, size, journal + _HEADER_BYTES + _POSITION_BYTES, stride):
        queue.copy(each)
    queue.flush()
