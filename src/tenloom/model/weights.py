"""The block of memory that holds every weight, each packed in the order that its kernel reads it."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tenloom.base import dtypes, system
from tenloom.base.files import evict
from tenloom.model.host import Kind, Storage, Value
from tenloom.relay.expr import Constant
from tenloom.runtime.program import aligned_bytes
from tenloom.target.machine import thread_count
from tenloom.te.affine import AffineRead

Array = np.ndarray[Any, Any]

_MOVABLE_BYTES = 1 << 16


def identity_of(value: Value, packing: AffineRead | None) -> Hashable:
    """Return a key that is equal for weights that are stored alike."""
    return value.storage.source, value.type if packing else None, json.dumps(packing)


def packed(value: Value, packing: AffineRead | None) -> Array:
    """Return a weight in the layout that its kernel reads."""
    constant = value.storage.source
    assert isinstance(constant, Constant)
    return packing.view(constant._array.reshape(value.type.concrete_shape)) if packing else constant._array


def _packed_bytes(value: Value, packing: AffineRead | None) -> int:
    return math.prod(packing.shape if packing else value.type.concrete_shape) * dtypes.size_of(value.type.dtype)


class Weights:
    """Assigns each weight its offset. The weights are read only once, by `block`.

    If they may move, the word before each large one says how far from its place it lies. That is 0 in the block.
    """

    def __init__(self, alignment: int, *, may_move: bool = False) -> None:
        self._alignment, self._size, self._may_move = alignment, 0, may_move
        self.movable: dict[int, int] = {}  # The bytes of each, by its place.
        self._placed: dict[Hashable, tuple[int, Value, AffineRead | None]] = {}

    def _identity(self, value: Value, packing: AffineRead | None) -> Hashable:
        return identity_of(value, packing)

    def place(self, value: Value, packing: AffineRead | None = None) -> int:
        """Return where a weight lies."""
        key = self._identity(value, packing)
        if key not in self._placed:
            size = _packed_bytes(value, packing)
            if self._may_move and size >= _MOVABLE_BYTES:
                self._size += self._alignment
                self.movable[self._size] = size
            self._placed[key] = self._size, value, packing
            self._size += size + -size % self._alignment
        return self._placed[key][0]

    def places(self) -> dict[object, list[Any]]:
        """Return each constant's copies in the block, as their offsets, the shapes they are seen in, and packings."""
        found: dict[object, list[Any]] = {}
        for offset, value, packing in self._placed.values():
            shape = value.type.concrete_shape if packing else packed(value, None).shape
            found.setdefault(value.storage.source, []).append([offset, shape, packing])
        return found

    def add(self, array: Array) -> int:
        """Return where an array that no kernel reads lies."""
        constant = Constant(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return self.place(Value(Storage(Kind.WEIGHT, constant.checked_type, constant), constant.checked_type))

    def block(self) -> Array:
        """Copy all the weights into one block, and return it."""
        block = aligned_bytes(self._size)

        def copy(offset: int, value: Value, packing: AffineRead | None) -> None:
            array = packed(value, packing)
            end = offset + array.nbytes
            block[offset:end].view(array.dtype).reshape(array.shape)[...] = array
            block[end : end + -end % self._alignment] = 0
            if offset in self.movable:
                block[offset - self._alignment : offset] = 0
            evict(packed(value, None))

        largest_first = sorted(self._placed.values(), key=lambda placed: -math.prod(placed[1].type.concrete_shape))
        # NumPy copies without the interpreter's lock.
        with ThreadPoolExecutor(thread_count(), initializer=system.unpin) as threads:
            list(threads.map(lambda placed: copy(*placed), largest_first))
        return block


class SharedWeights(Weights):
    """The weights of several builds, deduplicated by content, since each build folds its own constants."""

    def __init__(self, alignment: int) -> None:
        super().__init__(alignment)
        self._digests: dict[object, bytes] = {}
        self._read: set[tuple[int, int]] = set()

    def _identity(self, value: Value, packing: AffineRead | None) -> Hashable:
        if (source := value.storage.source) not in self._digests:
            content = np.ascontiguousarray(packed(value, None)).reshape(-1).view(np.uint8)
            self._digests[source] = hashlib.sha256(content.data).digest()
        return self._digests[source], value.type if packing else None, json.dumps(packing)

    def place(self, value: Value, packing: AffineRead | None = None) -> int:
        start, size = super().place(value, packing), _packed_bytes(value, packing)
        self._read.add((start, start + size + -size % self._alignment))
        return start

    def take_spans(self) -> list[list[int]]:
        """Return the ranges of the block that have been asked for since this was last called."""
        spans: list[list[int]] = []
        for start, stop in sorted(self._read):
            if spans and spans[-1][1] == start:
                spans[-1][1] = stop
            else:
                spans.append([start, stop])
        self._read.clear()
        return spans
