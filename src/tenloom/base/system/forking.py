"""Shares independent tasks between this process and forked copies of it, on Linux.

A copy inherits the tasks, so nothing of the user's is pickled or imported again. Copies only save time: a task that
fails, or whose process dies or hangs, has no result, and is left for the caller to run as if there were none.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import re
import select
import signal
import struct
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeVar

from tenloom.base import system

Result = TypeVar("Result")

_NUMBER = struct.Struct("I")
_KILL_WITH_PARENT = 1  # PR_SET_PDEATHSIG
# Forking takes longer the more memory a process has.
_MOST_SECONDS_FORKING = 0.25
_SECONDS_WATCHING_THREADS = 0.002
# How long to wait for a copy, beyond as long as everything has taken so far.
_SECONDS_OF_PATIENCE = 2.0


def _activity_of(threads: Sequence[threading.Thread]) -> list[str]:
    reports = (Path(f"/proc/self/task/{thread.native_id}/status").read_text() for thread in threads)
    return [value for report in reports for value in re.findall(r"^(?:State|\w+_switches):\s*(\w+)", report, re.M)]


def can_fork() -> bool:
    """Tell whether forking is safe now: on Linux, while every other Python thread sleeps.

    A busy one may hold a lock that the copy needs, or be inside a BLAS library, which stops its threads at a fork.
    """
    if sys.platform != "linux":
        return False
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if not others:
        return True
    try:
        before = _activity_of(others)
        time.sleep(_SECONDS_WATCHING_THREADS)  # Any that only waits for the interpreter's lock runs now.
        return before[::3] == ["S"] * len(others) and _activity_of(others) == before
    except OSError:
        return False


@contextlib.contextmanager
def _queue_of(count: int) -> Iterator[Iterator[int]]:
    """Yield the numbers below `count`, each of which only one process gets. A full pipe leaves the last out."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as queue:
        with open(writer, "wb", buffering=0) as filling:
            os.set_blocking(writer, False)
            filling.write(b"".join(map(_NUMBER.pack, range(count))))
        yield (_NUMBER.unpack(item)[0] for item in iter(lambda: queue.read(_NUMBER.size), b""))


def _serve(tasks: Sequence[Callable[[], Any]], queue: Iterator[int], results: BinaryIO, parent: int) -> NoReturn:
    try:
        gc.disable()  # The parent's garbage is not this process's to finalize.
        system.unpin()
        ctypes.CDLL(None).prctl(_KILL_WITH_PARENT, ctypes.c_ulong(signal.SIGKILL))
        for number in queue if os.getppid() == parent else ():
            with warnings.catch_warnings(record=True) as caught:
                result = tasks[number]()
            results.write(pickle.dumps((number, result, [each.message for each in caught])))
            results.flush()
    finally:
        os._exit(0)


class _Copy:
    """A forked process. It writes its results to a temporary file, so it never waits for this one."""

    def __init__(self, resources: contextlib.ExitStack, tasks: Sequence[Callable[[], Any]], queue: Iterator[int]):
        self._results = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._lifeline, held = os.pipe()  # It closes when the copy ends.
        resources.callback(os.close, self._lifeline)
        self._id, parent = 0, os.getpid()
        resources.callback(self._end)
        # The copy keeps signals blocked, so that the user's handlers and Ctrl-C act in this process alone.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About the sleeping threads.
                self._id = os.fork()
            if not self._id:
                _serve(tasks, queue, self._results, parent)
        finally:
            os.close(held)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def _ends_within(self, seconds: float) -> bool:
        watcher = select.poll()
        watcher.register(self._lifeline, select.POLLIN)
        return bool(watcher.poll(max(0, seconds) * 1000))

    def _end(self) -> None:
        if self._id:
            # The user's own handling of SIGCHLD may have reaped it.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if not self._ends_within(0):
                    os.kill(self._id, signal.SIGKILL)
                os.waitpid(self._id, 0)
            self._id = 0

    def results(self, deadline: float) -> Iterator[tuple[int, Any]]:
        """Yield each task that the copy finishes in time with its result, and repeat its warnings here."""
        self._ends_within(deadline - time.monotonic())
        self._end()
        self._results.seek(0)
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                number, result, messages = pickle.load(self._results)
                for message in messages:
                    warnings.warn(message, stacklevel=1)
                yield number, result


def share(tasks: Sequence[Callable[[], Result]], processes: int, report: Callable[[int], None]) -> dict[int, Result]:
    """Run tasks in their order on some processes, and return the results of those that succeed, by position.

    `report` is told now and then how many have been started.
    """
    results: dict[int, Result] = {}
    with contextlib.ExitStack() as resources:
        start, copies, queue = time.monotonic(), list[_Copy](), iter(list[int]())
        with contextlib.suppress(OSError):  # There may be no room for more processes or files.
            queue = resources.enter_context(_queue_of(len(tasks)))
            while len(copies) < processes - 1 and time.monotonic() - start < _MOST_SECONDS_FORKING:
                copies.append(_Copy(resources, tasks, queue))
        for number in queue:
            report(number)
            try:
                results[number] = tasks[number]()
            except Exception:
                return results
        deadline = 2 * time.monotonic() - start + _SECONDS_OF_PATIENCE
        for copy in copies:
            results.update(copy.results(deadline))
    return results
