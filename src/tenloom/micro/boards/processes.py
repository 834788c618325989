"""Tools and emulators as child processes. None outlives its use, and nor does anything that it starts."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from tenloom.base import system
from tenloom.base.text import printable
from tenloom.micro.boards.errors import BoardError, BoardTimeout

TICK = 0.05
# A longer gap between two looks at the clock is taken for a suspension, and not held against a board.
_LONGEST_GAP = 1.0
_QUOTED_BYTES = 1500


def patience(seconds: float) -> Iterator[None]:
    """Yield again and again, until some time has passed."""
    before = time.monotonic()
    while seconds > 0:
        yield
        now = time.monotonic()
        seconds, before = seconds - min(now - before, _LONGEST_GAP), now


def quoted(output: bytes) -> list[str]:
    """Return what a tool or a board printed as lines for a message, without its middle if it is long."""
    if len(output) > 2 * _QUOTED_BYTES:
        output = output[:_QUOTED_BYTES] + b"\n...\n" + output[-_QUOTED_BYTES:]
    return [f"| {printable(line.expandtabs())}" for line in output.decode(errors="replace").splitlines() if line]


def require_programs(programs: Sequence[str], remedy: str) -> None:
    """Raise unless all of some programs are installed."""
    if missing := [name for name in programs if shutil.which(name) is None]:
        raise BoardError.here(f"cannot find {' or '.join(missing)}", remedy)


def _end(group: system.ProcessGroup, children: list[subprocess.Popen[bytes]], log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:  # A forked copy of Python must leave them alone.
        return
    group.kill()
    for process in children:
        process.kill()
        with process:  # Closes its pipes, and waits.
            pass
    log.close()


class Process:
    """A command that is running. With `is_line`, its standard input and output are a board's line."""

    def __init__(self, command: Sequence[str], folder: Path, *, is_line: bool = False) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._name = os.path.basename(command[0])
        group, children = system.ProcessGroup(), list[subprocess.Popen[bytes]]()
        self._finalizer = weakref.finalize(self, _end, group, children, self._log, os.getpid())
        try:
            self._child = group.start(
                command,
                bufsize=0,
                cwd=folder,
                stdin=subprocess.PIPE if is_line else subprocess.DEVNULL,
                stdout=subprocess.PIPE if is_line else self._log,
                stderr=self._log,
            )
        except OSError as error:
            self.close()
            remedy = "Install it, or give its whole path."
            raise BoardError.here(f"cannot start {printable(command[0])}: {error.strerror}", remedy) from None
        children.append(self._child)
        if self._child.stdin and self._child.stdout:
            self._pipes = system.Pipes(self._child.stdin, self._child.stdout, TICK)

    def wait(self, seconds: float) -> int | None:
        """Return its exit status, or None if it is still running after some time."""
        for _ in patience(seconds):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._child.wait(TICK)
        return self._child.poll()

    def output(self) -> bytes:
        """Return the beginning and the end of what it has printed, other than on the line."""
        size, most = os.fstat(self._log.fileno()).st_size, 16 * _QUOTED_BYTES
        return system.read_at(self._log, most, 0) + system.read_at(self._log, most, max(most, size - most))

    def ending(self) -> str:
        """Say how it ended."""
        status = self.wait(1)
        if status is None:
            return f"{self._name} closed its end of the line"
        return f"{self._name} {system.describe_exit(status)}"

    def _stopped(self) -> BoardError:
        return BoardError.here(f"the board stopped: {self.ending()}", *quoted(self.output()))

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes of the line, or none after a moment's wait."""
        try:
            return self._pipes.read(size)
        except BrokenPipeError:
            raise self._stopped() from None

    def write(self, data: bytes) -> int:
        """Send what the line will take within a moment, and return how much that was."""
        try:
            return self._pipes.write(data)
        except BrokenPipeError:
            raise self._stopped() from None

    def close(self) -> None:
        """End it, and all that it started."""
        self._finalizer()


def run_tool(command: Sequence[str], folder: Path, purpose: str, seconds: float) -> str:
    """Run a command in a folder, and return what it printed. `purpose` is such as "building the firmware"."""
    with contextlib.closing(Process(command, folder)) as process:
        status, shown = process.wait(seconds), f"$ {printable(shlex.join(command))}"
        if status is None:
            raise BoardTimeout.here(f"{purpose} did not end in {seconds:g} s", shown, *quoted(process.output()))
        if status:
            raise BoardError.here(f"{purpose} failed: {process.ending()}", shown, *quoted(process.output()))
        return process.output().decode(errors="replace")
