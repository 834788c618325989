"""What the runtime needs of a device that has memory of its own."""

import abc
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import TenloomError


class DeviceError(TenloomError):
    """A device's driver reported a failure."""


class Memory:
    """A block of a device's memory. One that a driver allocated is freed when this is collected."""

    def __init__(self, address: int, handle: Any = None) -> None:
        self.address = address  # Made up, where a driver hides addresses. Blocks never overlap.
        self.handle = handle


class Place(NamedTuple):
    """A position in a block."""

    memory: Memory
    offset: int = 0

    @property
    def address(self) -> int:
        """The block's address, plus the offset."""
        return self.memory.address + self.offset


class Driver(abc.ABC):
    """One device. It does its work in the order in which it was asked to."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Held while asking for steps that no other may come between.

    @abc.abstractmethod
    def allocate(self, size: int) -> Memory:
        """Return some bytes with unset contents, or raise `MemoryError`."""

    @abc.abstractmethod
    def write(self, to: Place, data: np.ndarray[Any, Any]) -> None:
        """Copy in some bytes, which may be changed as soon as this returns."""

    @abc.abstractmethod
    def read(self, origin: Place, data: np.ndarray[Any, Any]) -> None:
        """Fill some bytes, once all earlier work is done."""

    @abc.abstractmethod
    def copy(self, to: Place, origin: Place, size: int) -> None:
        """Copy between places that do not overlap."""

    @abc.abstractmethod
    def sync(self) -> None:
        """Wait for all earlier work."""

    @contextlib.contextmanager
    def on_stream(self, stream: int | None) -> Iterator[None]:
        """Hold the lock, and queue this thread's work on another library's stream. The order of all work is kept."""
        with self.lock:
            yield

    def own_stream(self) -> int | None:
        """Return the stream that an exporter must make wait for its work, as DLPack numbers it."""
        return None

    def order_before(self, stream: int | None) -> None:
        """Make another library's stream wait for all earlier work, as DLPack asks of an exporter."""
        raise BufferError("this device's arrays cannot be shared through DLPack. Copy with .numpy().")


# Gives a device's driver by its number, or raises `TargetError` to say why there is none.
Opener = Callable[[int], Driver]
