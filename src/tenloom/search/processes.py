"""A worker: a process that calls this package's functions on request, and is replaced when it dies or hangs.

It starts from a command line of its own, so it never imports the user's script.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO, Any

from tenloom.base import system
from tenloom.base.errors import TenloomError

# Ctrl-C reaches every process of the terminal, and is the tuner's to handle.
_COMMAND = """import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[3:-1]
from tenloom.search import processes, runner
processes.serve(int(sys.argv[-1]), int(sys.argv[1]), float(sys.argv[2]))"""

_STARTING_SECONDS = 300
_TICK = 0.1
_LAST_WORDS = 600


class WorkerError(Exception):
    """A call raised an exception, or killed its process."""


class WorkerTimeout(WorkerError):
    """A call did not return in time."""


def _die_with(parent: int) -> None:
    # Kernels and LLVM release the interpreter's lock, so this runs even while they hang.
    system.wait_for_parent(parent)
    os._exit(1)


def serve(handle: int, parent: int, idle_seconds: float) -> None:
    """Answer calls until the other end closes or dies, or sends none for `idle_seconds` if that is not zero."""
    threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    connection = system.connect_to_parent(handle)
    try:
        connection.send((None, None))
        while connection.poll(idle_seconds or None):
            function, args = connection.recv()
            answer: tuple[Any, str | None]
            try:
                answer = function(*args), None
            except Exception as error:
                answer = None, f"{type(error).__name__}: {error}"
            connection.send(answer)
    except (EOFError, ConnectionError):
        os._exit(0)


class Worker:
    """One process at a time, used by one thread at a time. `close` may come from any."""

    def __init__(self, idle_seconds: float = 0) -> None:
        self._idle_seconds, self._closed = idle_seconds, False
        self._guard = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection
        self._output: IO[bytes]
        self._is_ready = False
        self.holds: str | None = None  # The caller's name for the state that it has put in the process.

    def start(self) -> None:
        """Launch a process unless one is alive, without waiting for it."""
        if self._process is not None and self._process.poll() is not None:
            self.stop()
        with self._guard:
            if self._closed:
                raise WorkerError("the worker is closed")
            if self._process is None:
                self._output, self._is_ready = tempfile.TemporaryFile(), False  # noqa: SIM115
                arguments = map(str, [os.getpid(), self._idle_seconds, *sys.path])
                self._process, self._connection = system.start_connected(
                    [sys.executable, "-P", "-c", _COMMAND, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=self._output,
                    env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # Its threads would spin beside ours.
                )
                system.unpin(self._process.pid)

    def _answer(self, timeout: float) -> Any:
        # Ticks are counted, not the clock, so that time spent suspended is not held against a candidate.
        while not self._connection.poll(min(_TICK, timeout)):
            timeout -= _TICK
            if timeout <= 0:
                raise TimeoutError
        return self._connection.recv()

    def _cause_of_death(self) -> str:
        assert self._process is not None
        status, size = self._process.wait(), os.fstat(self._output.fileno()).st_size
        words = system.read_at(self._output, _LAST_WORDS, max(0, size - _LAST_WORDS)).decode(errors="replace")
        return f"the worker {system.describe_exit(status)}. {words}".strip()

    def call(self, function: Callable[..., Any], *args: Any, timeout: float) -> Any:
        """Return `function(*args)`, or raise `WorkerError`."""
        self.start()
        try:
            if not self._is_ready:
                self._answer(_STARTING_SECONDS)
                self._is_ready = True
            self._connection.send((function, args))
            value, error = self._answer(timeout)
        except TimeoutError:
            self.stop()
            raise WorkerTimeout(f"it did not finish in {timeout:.3g} s") from None
        except (EOFError, ConnectionError):
            cause = self._cause_of_death()
            self.stop()
            if self._is_ready or self._closed:
                raise WorkerError(cause) from None
            raise TenloomError(f"cannot start a process for tuning: {cause}") from None
        except BaseException:
            self.stop()  # Its answer would be taken for that of the next call.
            raise
        if error is not None:
            raise WorkerError(error)
        return value

    def stop(self) -> None:
        """End the process. The next call starts another."""
        with self._guard:
            process, self._process, self.holds = self._process, None, None
            if process is not None:
                process.kill()
                process.wait()
                self._connection.close()
                self._output.close()

    def close(self) -> None:
        """Kill the process and start no other, which makes a call that is under way fail. `stop` must follow."""
        with self._guard:
            self._closed = True
            if self._process is not None:
                self._process.kill()
