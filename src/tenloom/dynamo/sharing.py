"""Keeps one copy of each packed weight, however many builds have it."""

from __future__ import annotations

import mmap
import threading
import weakref
from typing import Any

import numpy as np
import xxhash

from tenloom.base import system
from tenloom.runtime.program import Program

Array = np.ndarray[Any, Any]

_lock = threading.Lock()
_packed: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()


def _release(array: Array) -> None:
    """Give the system back the pages that lie wholly inside an array."""
    start = array.ctypes.data + -array.ctypes.data % mmap.PAGESIZE
    size = (array.ctypes.data + array.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    system.release_pages(start, max(size, 0))


def share_weights(program: Program) -> list[Array]:
    """Point a program at the copies that others have of its weights, and free its own. Hold on to the result."""
    block, held = program.constants, []
    for place, size in program.notes.get("movable_weights", ()):
        own = block[place : place + size]
        digest = xxhash.xxh3_128_digest(own.data)
        with _lock:
            held.append(_packed.setdefault(digest, own))
        if held[-1] is not own:
            block[place - 8 : place].view(np.int64)[0] = held[-1].ctypes.data - own.ctypes.data
            _release(own)
    return held
