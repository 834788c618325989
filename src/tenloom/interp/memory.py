"""Memory that notices reads out of range, reads of unset cells and races."""

import math
from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import BoundsError, TenloomError


class UnsetReadError(TenloomError):
    """A program read a cell that nothing had written."""


class RaceError(TenloomError):
    """Two iterations that may run at once touched one cell, and the order matters."""


class Concurrency:
    """Who touched which cell during one run of a parallel or vectorized loop."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.iteration = 0
        self._writers: dict[tuple[Cells, int], int] = {}
        self._readers: dict[tuple[Cells, int], int | None] = {}  # None for several.

    def read(self, cells: "Cells", position: int) -> None:
        """Note a read."""
        key = cells, position
        if self._writers.get(key, self.iteration) != self.iteration:
            raise self._race(cells, position)
        alone = self._readers.get(key, self.iteration) == self.iteration
        self._readers[key] = self.iteration if alone else None

    def write(self, cells: "Cells", position: int, changes: bool) -> None:
        """Note a write. Several iterations may write one value to one cell."""
        key = cells, position
        others = self._writers.get(key, self.iteration), self._readers.get(key, self.iteration)
        if changes and others != (self.iteration, self.iteration):
            raise self._race(cells, position)
        self._writers[key] = self.iteration

    def _race(self, cells: "Cells", position: int) -> RaceError:
        return RaceError(f"iterations of the loop {self.name} race on element {position} of {cells.name}")


class Cells:
    """The contents of one buffer."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        values: dict[int, Any],
        window: Sequence[range] | None = None,
    ) -> None:
        self.name, self.shape, self.values = name, shape, values
        self._window = window

    def position(self, indices: Sequence[int]) -> int:
        """Return the row-major position of an element, which must exist."""
        shape = self.shape if len(indices) == len(self.shape) else [math.prod(self.shape)]
        position = 0
        for index, extent in zip(indices, shape, strict=True):
            if not 0 <= index < extent:
                raise BoundsError(f"{self.name}{list(indices)} is outside the shape {list(shape)}")
            position = position * extent + index
        if self._window and not all(index in span for index, span in zip(indices, self._window, strict=True)):
            raise BoundsError(f"{self.name}{list(indices)} is outside the window {list(self._window)}")
        return position

    def read(self, position: int) -> Any:
        """Return an element, which must be set."""
        if position not in self.values:
            raise UnsetReadError(f"element {position} of {self.name} is read before it is written")
        return self.values[position]
