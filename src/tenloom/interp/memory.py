"""Memory that detects out-of-bounds accesses, uninitialized reads and data races."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import BoundsError, TenloomError


class UnsetReadError(TenloomError):
    """A program read an uninitialized element."""


class RaceError(TenloomError):
    """A data race: two iterations that may run at once touched one element, and the order matters."""


class Allocation:
    """The memory of an argument or an allocation, laid out as in generated code, so that calls can be given it."""

    def __init__(self, name: str, data: np.ndarray[Any, Any], *, is_set: bool, shared: bool = False) -> None:
        self.name, self.data, self.shared, self.is_temporary = name, data, shared, not is_set
        self.is_set = np.ones(len(data), bool) if is_set else np.zeros(len(data), bool)
        self.unrounded: dict[int, Any] = {}  # The float32 accumulators behind 16-bit elements.
        # For a thread's own memory: each thread that made the same allocation, and its copy.
        self.peers: list[tuple[Any, Allocation]] = []

    def read(self, position: int) -> Any:
        """Return an element, which must be set."""
        if not self.is_set[position]:
            raise UnsetReadError(f"element {position} of {self.name} is read before it is written")
        return self.data[position]

    def accumulator(self, position: int) -> Any:
        """Return a 16-bit element as float32, with the bits that the reduction which last wrote it rounded off."""
        value, wide = self.read(position), self.unrounded.get(position)
        return np.float32(value) if wide is None or not self.holds(position, wide.astype(value.dtype)) else wide

    def holds(self, position: int, value: Any) -> bool:
        """Tell whether an element has exactly this value. None stands for no value."""
        if value is None:
            return not self.is_set[position]
        return bool(self.is_set[position]) and bool(self.data[position].tobytes() == value.tobytes())

    def write(self, position: int, value: Any, unrounded: Any = None) -> None:
        """Set an element, or with None make it unset."""
        if unrounded is not None or self.unrounded:
            self.unrounded[position] = unrounded
        self.is_set[position] = value is not None
        if value is not None:
            self.data[position] = value


class Concurrency:
    """Who touched which cell, among agents that nothing puts in order.

    With `shared` given, it watches only the memory that a block shares, or only the rest.
    """

    def __init__(self, agents: str, *, shared: bool | None = None) -> None:
        self._agents, self._shared = agents, shared
        self._writers: dict[tuple[Allocation, int], set[Hashable]] = {}
        self._readers: dict[tuple[Allocation, int], set[Hashable]] = {}

    def synchronize(self) -> None:
        """Put all that has happened before all that will."""
        self._writers, self._readers = {}, {}

    def watches(self, storage: Allocation) -> bool:
        """Tell whether some memory is of the kind that it watches."""
        return self._shared in (None, storage.shared)

    def read(self, agent: Hashable, storage: Allocation, position: int) -> None:
        """Note a read."""
        if self._shared in (None, storage.shared):
            if agent not in self._writers.get((storage, position), (agent,)):
                raise self.race(storage, position)
            self._readers.setdefault((storage, position), set()).add(agent)

    def write(self, agent: Hashable, storage: Allocation, position: int, changes: bool) -> None:
        """Note a write. Several agents may write one value to one cell."""
        if self._shared in (None, storage.shared):
            writers = self._writers.setdefault((storage, position), set())
            writers.add(agent)
            if changes and (len(writers) > 1 or not self._readers.get((storage, position), writers) <= writers):
                raise self.race(storage, position)

    def race(self, storage: Allocation, position: int) -> RaceError:
        """Return the error for a race on a cell."""
        return RaceError(f"{self._agents} race on element {position} of {storage.name}")


class Cells:
    """One buffer: a box within some storage."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        storage: Allocation,
        strides: Sequence[int],
        window: Sequence[range] = (),
    ) -> None:
        self.name, self.shape, self.storage, self.strides = name, shape, storage, strides
        self._window = window
        self._offset = -sum(span.start * stride for span, stride in zip(window, strides, strict=False))
        self._beneath: tuple[Cells, Sequence[int]] | None = None

    def view(self, name: str, corner: Sequence[int], shape: Sequence[int]) -> Cells:
        """Return a box within this one, less any leading dimensions that `shape` leaves out."""
        box = Cells(name, shape, self.storage, self.strides[len(corner) - len(shape) :])
        box._offset, box._beneath = self.address(corner), (self, corner)
        return box

    def _unravelled(self, indices: Sequence[int]) -> Sequence[int]:
        if len(indices) == len(self.shape):
            return indices
        rest, found = indices[0], []
        for extent in reversed(self.shape[1:]):
            rest, index = divmod(rest, max(1, extent))
            found.append(index)
        return [rest, *reversed(found)] if self.shape else []

    def address(self, indices: Sequence[int]) -> int:
        """Return where in the storage an element would be, whether or not it exists."""
        return self._offset + sum(i * stride for i, stride in zip(self._unravelled(indices), self.strides, strict=True))

    def position(self, indices: Sequence[int]) -> int:
        """Return where in the storage an element is. It must exist."""
        shape = self.shape if len(indices) == len(self.shape) else [math.prod(self.shape)]
        for index, extent in zip(indices, shape, strict=True):
            if not 0 <= index < extent:
                raise BoundsError(f"{self.name}{list(indices)} is outside the shape {list(shape)}")
        indices = self._unravelled(indices)
        if self._beneath is not None:
            source, corner = self._beneath
            padded = [0] * (len(corner) - len(indices)) + list(indices)
            return source.position([start + index for start, index in zip(corner, padded, strict=True)])
        if self._window and not all(index in span for index, span in zip(indices, self._window, strict=True)):
            raise BoundsError(f"{self.name}{list(indices)} is outside the window {list(self._window)}")
        return self.address(indices)

    def positions(self) -> np.ndarray[Any, Any]:
        """Return where every element that has memory is."""
        spans = self._window or [range(extent) for extent in self.shape]
        if self._beneath is not None and all(spans):
            self.position([0] * len(spans))
            self.position([extent - 1 for extent in self.shape])
        found = np.array([self._offset])
        for span, stride in zip(spans, self.strides, strict=True):
            found = np.add.outer(found, np.arange(span.start, span.stop) * stride).ravel()
        return found
