"""Asynchronous copies, in the worst case: an element is uninitialized from the start of its copy until a wait."""

import collections
from typing import Any

from tenloom.interp.memory import Allocation
from tenloom.interp.thread import Thread
from tenloom.ir.calls import BEGIN_COPIES, COMMIT_COPIES
from tenloom.ir.expr import Expr

_Group = list[tuple[Allocation, int, Any]]


class Copies:
    """Each thread's stores that are under way."""

    def __init__(self) -> None:
        self._open: dict[Thread, _Group] = {}
        self._committed: dict[Thread, collections.deque[_Group]] = collections.defaultdict(collections.deque)

    def mark(self, thread: Thread, mark: Expr) -> None:
        """Begin a group, commit it, or wait for some."""
        committed = self._committed[thread]
        if mark.op == BEGIN_COPIES:
            self._open.setdefault(thread, [])
        elif mark.op == COMMIT_COPIES:
            committed.append(self._open.pop(thread, []))
        else:
            while len(committed) > thread.evaluate(mark.args[0]):
                for storage, position, value in committed.popleft():
                    thread.note_write(storage, position, True)
                    storage.write(position, value)

    def defers(self, thread: Thread, storage: Allocation, position: int, value: Any) -> bool:
        """Take over a store, if it belongs to a group."""
        if thread not in self._open or not storage.shared:
            return False
        thread.note_write(storage, position, True)
        storage.is_set[position] = False
        self._open[thread].append((storage, position, value))
        return True
