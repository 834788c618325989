"""Runs the instructions of tensor cores, with the checks that any other access gets."""

from typing import Any

import numpy as np

from tenloom.base.errors import BoundsError, ProgramError
from tenloom.interp.memory import Allocation, UnsetReadError
from tenloom.interp.thread import Thread
from tenloom.ir import semantics
from tenloom.ir.matrices import FILL, LOAD, MULTIPLY, TF32_DROPPED, Address, Fragment, MatrixCall, holds_tf32, tile_of

_Array = np.ndarray[Any, Any]


class Tile:
    """The elements at some distances from an address."""

    def __init__(self, thread: Thread, address: Address, offsets: _Array) -> None:
        cells = thread.memory[address.buffer]
        start = cells.address(thread.integers(address.pointer.indices)) + int(thread.evaluate(address.distance))
        self._thread, self.storage, self.positions = thread, cells.storage, start + offsets
        if self.positions.min() < 0 or self.positions.max() >= len(self.storage.data):
            sides, first = "x".join(map(str, offsets.shape)), self.positions.flat[0]
            raise BoundsError(f"a {sides} tile from element {first} does not lie in {self.storage.name}")

    def _watched(self) -> list[int]:
        return [] if self.storage.peers or not self._thread.roles else self.positions.ravel().tolist()

    def read(self) -> _Array:
        """Return them. They must be set."""
        if not self.storage.is_set[self.positions].all():
            raise UnsetReadError(f"a tile of {self.storage.name} is read before it is written")
        watching = [role for role in self._thread.roles if role[0].watches(self.storage)]
        for position in self._watched():
            for watcher, agent in watching:
                watcher.read(agent, self.storage, position)
        values: _Array = self.storage.data[self.positions]
        return values

    def write(self, values: Any, dtype: str) -> None:
        """Set them."""
        values = np.broadcast_to(semantics.convert(values, dtype), self.positions.shape)
        for position, value in zip(self._watched(), values.ravel(), strict=False):
            self._thread.note_write(self.storage, position, not self.storage.holds(position, value))
        self.storage.data[self.positions], self.storage.is_set[self.positions] = values, True


def _grid(sides: tuple[int, int], steps: tuple[int, int]) -> _Array:
    return np.add.outer(np.arange(sides[0]) * steps[0], np.arange(sides[1]) * steps[1])


def _as_tf32(values: _Array) -> _Array:
    bits = (values.view(np.int32) + (TF32_DROPPED + 1) // 2) & ~TF32_DROPPED
    return np.where(np.isnan(values), values, bits.view(np.float32))


class MatrixUnit:
    """Runs the instructions of one function."""

    def __init__(self) -> None:
        self._shapes: dict[Allocation, tuple[int, ...]] = {}

    def _fragment(self, thread: Thread, fragment: Fragment, shape: tuple[int, ...]) -> Tile:
        buffer = fragment.first.buffer
        if self._shapes.setdefault(thread.memory[buffer].storage, shape) != shape:
            raise ProgramError(f"{buffer.name} is used for fragments of two shapes")
        rows, columns = tile_of(buffer.scope, shape)
        start = int(thread.evaluate(fragment.number)) * rows * columns
        return Tile(thread, fragment.first, start + _grid((rows, columns), (columns, 1)))

    def run(self, thread: Thread, call: MatrixCall) -> None:
        """Run an instruction in one thread."""
        buffers = [fragment.first.buffer for fragment in call.fragments]
        dtype = buffers[0].dtype
        if call.name == MULTIPLY:
            shape = self._shapes.get(thread.memory[buffers[1]].storage)
            if shape is None:
                raise UnsetReadError(f"a tile of {buffers[1].name} is read before it is written")
            result, *operands = (self._fragment(thread, fragment, shape) for fragment in call.fragments)
            a, b, c = (tile.read().astype("float32" if "float" in dtype else dtype) for tile in operands)
            result.write(a @ b + c, dtype)
            return
        held = self._fragment(thread, call.fragments[0], call.shape)
        if call.name == FILL or call.memory is None:
            held.write(thread.evaluate(call.value), dtype)
            return
        steps = int(thread.evaluate(call.value)), 1
        sides = tile_of(buffers[0].scope, call.shape)
        kept = Tile(thread, call.memory, _grid(sides, (steps[1], steps[0]) if call.by_columns else steps))
        origin, goal = (kept, held) if call.name == LOAD else (held, kept)
        goal.write(_as_tf32(origin.read()) if holds_tf32(buffers[0]) else origin.read(), dtype)
