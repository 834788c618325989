"""Limits of size and nesting, and the stack depth that programs within them need."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

MAX_EXPRESSION_DEPTH = 4000
MAX_RANK = 32
# Of one dimension. Functions check it on entry, so proofs may rely on it.
MAX_SIZE = 1 << 48
MAX_UNROLLED_COPIES = 16384

_FRAMES_PER_LEVEL = 8

_lock = threading.Lock()
_saved_limits: list[int] = []


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise Python's recursion limit enough to walk the deepest legal expression."""
    with _lock:
        # Limits are restored in stack order, so the last thread out restores the original.
        _saved_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(_saved_limits[0] + MAX_EXPRESSION_DEPTH * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_saved_limits.pop())


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Keep the cycle collector from walking the same growing IR again and again, to find nothing."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
