"""Files, native code and processes on Linux and macOS. What `import tenloom` does not need is imported when used."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from subprocess import Popen

C_COMPILER = "cc"
# Leads a process group, and kills it when its input closes: that is, even if Python is killed.
_KEEPER = ["/bin/sh", "-c", "read _; kill -s KILL 0"]

libc = ctypes.CDLL(None)
register_at_fork: Callable[..., None] = os.register_at_fork


def release_pages(address: int, size: int) -> None:
    """Take whole pages out of this process's resident memory. Unless they map a file, their content is lost."""
    libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


@contextlib.contextmanager
def lock(stream: IO[bytes], *, shared: bool = False) -> Iterator[None]:
    """Hold an advisory lock on a file. NFS needs it open for reading if the lock is shared, and else for writing."""
    fcntl.flock(stream, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(stream, fcntl.LOCK_UN)


def read_at(stream: IO[bytes], size: int, offset: int) -> bytes:
    """Read part of a file that this process or a child appends to."""
    return os.pread(stream.fileno(), size, offset)


def open_for_mapping(path: Path) -> BinaryIO:
    """Open a file to read, such that `replace` still works on it while it is mapped."""
    return path.open("rb")


def replace(source: Path, target: Path, aside: Path) -> None:
    """Rename a file over another. Where one that is in use cannot be deleted, that is left at `aside`."""
    source.replace(target)


def copy_owner(status: os.stat_result, path: Path) -> None:
    """Give a file the group and the owner of another, as far as this user may."""
    for owner in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, *owner)


def prepare_output() -> None:
    """Let a command's standard output and error take any text. Here the user's locale has chosen their encoding."""


def loaded_library(path: Path) -> ctypes.CDLL:
    """Return a shared library that this process has loaded already, or raise OSError."""
    return ctypes.CDLL(os.fspath(path), os.RTLD_NOLOAD)


def symbol_address(name: str) -> int | None:
    """Return where a symbol that generated code can use is, if this process has it."""
    with contextlib.suppress(AttributeError):
        return ctypes.cast(libc[name], ctypes.c_void_p).value
    return None


def split_command(text: str) -> list[str]:
    """Return the words of a command line, by this system's rules of quoting."""
    import shlex

    return shlex.split(text)


def describe_exit(status: int) -> str:
    """Say how a process with some exit status ended."""
    import signal

    return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


def start_connected(command: Sequence[str], **options: Any) -> tuple[Popen[bytes], Connection]:
    """Start a process with a connection to this one. Its last argument is what it gives to `connect_to_parent`."""
    import multiprocessing
    import subprocess

    ours, theirs = multiprocessing.Pipe()
    with theirs:
        return subprocess.Popen([*command, str(theirs.fileno())], pass_fds=[theirs.fileno()], **options), ours


def connect_to_parent(handle: int) -> Connection:
    """Return a child's end of the connection. From now on, a crash of this process leaves no dump and asks nothing."""
    import resource
    from multiprocessing.connection import Connection

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return Connection(handle)


def wait_for_parent(parent: int) -> None:
    """Return when the process that started this one has ended."""
    while os.getppid() == parent:
        time.sleep(0.25)


class ProcessGroup:
    """Processes that end with all their descendants: at `kill`, or when this process dies, but not at Ctrl-C."""

    def __init__(self) -> None:
        import subprocess

        self._keeper = subprocess.Popen(_KEEPER, stdin=subprocess.PIPE, process_group=0)

    def start(self, command: Sequence[str], **options: Any) -> Popen[bytes]:
        """Start a member, with the options of `Popen`."""
        import subprocess

        return subprocess.Popen(command, process_group=self._keeper.pid, **options)

    def kill(self) -> None:
        """End them all."""
        import signal

        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises the second if all are dead.
            os.killpg(self._keeper.pid, signal.SIGKILL)
        with self._keeper:
            self._keeper.kill()


class Pipes:
    """A child's unbuffered standard input and output, on which no call waits longer than `seconds`."""

    def __init__(self, to_child: IO[bytes], from_child: IO[bytes], seconds: float) -> None:
        self._to_child, self._from_child, self._seconds = to_child, from_child, seconds
        os.set_blocking(to_child.fileno(), False)

    def _is_ready(self, stream: IO[bytes]) -> bool:
        import select

        poller = select.poll()
        poller.register(stream, select.POLLIN if stream is self._from_child else select.POLLOUT)
        return bool(poller.poll(self._seconds * 1000))

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or none if none come in time. Raise BrokenPipeError if no more can come."""
        if not self._is_ready(self._from_child):
            return b""
        if data := self._from_child.read(size):
            return data
        raise BrokenPipeError

    def write(self, data: bytes) -> int:
        """Return how many bytes were taken in time. Raise BrokenPipeError if no more can be."""
        return (self._to_child.write(data) or 0) if self._is_ready(self._to_child) else 0
