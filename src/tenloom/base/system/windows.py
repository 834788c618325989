# mypy: disable-error-code="attr-defined"
"""Files, native code and processes on Windows. `posix.py` says what each function must do."""

from __future__ import annotations

import _winapi
import contextlib
import ctypes
import errno
import io
import msvcrt
import os
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from ctypes import c_size_t, c_ulong, c_void_p, c_wchar_p
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from concurrent.futures import Future
    from subprocess import Popen

C_COMPILER = "gcc"

# A lock here stops others from reading what it covers, so it covers one byte that no file reaches.
_LOCKED_RANGE = struct.Struct("16xQ8x").pack(1 << 62)  # An OVERLAPPED.
_EXCLUSIVE_LOCK = 2
_REGION = struct.Struct("<Q8xI4xQ4xII4x")  # A MEMORY_BASIC_INFORMATION.
_SHARE_ALL = 7  # Reading, writing and deleting.
# Virus scanners, and other processes that read a file, hold it open for a moment.
_SECONDS_BEFORE_RETRIES = (0.001, 0.01, 0.05, 0.2, 0.5)
_NO_ERROR_DIALOGS = 0x8003
_CREATE_SUSPENDED = 4
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_EXCEPTIONS = {0xC0000005: "access violation", 0xC000001D: "illegal instruction", 0xC00000FD: "stack overflow"}

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
# Several system libraries define functions of the C library. These two have the ones that Python itself uses.
_FIRST_LIBRARIES = ctypes.pythonapi._handle, ctypes.CDLL("ucrtbase")._handle


def call(name: str, *arguments: Any, result: Any = ctypes.c_int, checked: bool = True) -> Any:
    """Call a function of kernel32 that returns zero if it fails. If it is `checked`, that raises OSError."""
    function = _kernel32[name]
    function.restype = result
    if not (value := function(*arguments)) and checked:
        raise ctypes.WinError(ctypes.get_last_error())
    return value


class Region(NamedTuple):
    """Pages that have the same attributes."""

    start: int
    first_protection: int  # When they were allocated or mapped.
    size: int
    protection: int
    kind: int


def region_at(address: int) -> Region | None:
    """Return the pages from an address on, or None beyond the process's addresses."""
    found = ctypes.create_string_buffer(_REGION.size)
    size = call("VirtualQuery", c_void_p(address), found, c_size_t(_REGION.size), result=c_size_t, checked=False)
    return Region(*_REGION.unpack(found)) if size else None


def release_pages(address: int, size: int) -> None:
    # Unlocking pages that are not locked trims them from the working set, and reports a failure.
    call("VirtualUnlock", c_void_p(address), c_size_t(size), checked=False)


@contextlib.contextmanager
def lock(stream: IO[bytes], *, shared: bool = False) -> Iterator[None]:
    handle, where = c_void_p(msvcrt.get_osfhandle(stream.fileno())), ctypes.create_string_buffer(_LOCKED_RANGE)
    call("LockFileEx", handle, 0 if shared else _EXCLUSIVE_LOCK, 0, 1, 0, where)
    try:
        yield
    finally:
        call("UnlockFileEx", handle, 0, 1, 0, where)


def read_at(stream: IO[bytes], size: int, offset: int) -> bytes:
    os.lseek(stream.fileno(), offset, os.SEEK_SET)
    content = os.read(stream.fileno(), size)
    os.lseek(stream.fileno(), 0, os.SEEK_END)
    return content


def open_for_mapping(path: Path) -> BinaryIO:
    arguments = c_wchar_p(os.fspath(path)), c_ulong(_winapi.GENERIC_READ), _SHARE_ALL, None, _winapi.OPEN_EXISTING
    handle = call("CreateFileW", *arguments, 0, None, result=ctypes.c_ssize_t)
    if handle == -1:
        raise OSError(0, ctypes.FormatError(code := ctypes.get_last_error()), os.fspath(path), code)
    descriptor: int = msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    return open(descriptor, "rb")


def _replace_in_use(source: Path, target: Path, aside: Path) -> None:
    """A file that is mapped, or a library that is loaded, cannot be deleted. It can be renamed."""
    target.rename(aside)
    try:
        source.replace(target)
    except BaseException:
        aside.replace(target)
        raise
    with contextlib.suppress(OSError):
        aside.unlink()


def replace(source: Path, target: Path, aside: Path) -> None:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(source))
    for seconds in _SECONDS_BEFORE_RETRIES:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        with contextlib.suppress(PermissionError, FileNotFoundError):
            return _replace_in_use(source, target, aside)
        time.sleep(seconds)
    return os.replace(source, target)


def copy_owner(status: os.stat_result, path: Path) -> None:
    """A new file inherits the access rights of its folder."""


def prepare_output() -> None:
    # A console takes Unicode, but a pipe or a file would get a code page that lacks most characters.
    for stream in () if os.environ.get("PYTHONIOENCODING") else (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def loaded_library(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(os.fspath(path), handle=call("GetModuleHandleW", os.fspath(path), result=c_void_p))


def _libraries() -> Iterator[int]:
    yield from _FIRST_LIBRARIES
    handles, size = (c_void_p * 4096)(), c_ulong()
    call("K32EnumProcessModules", c_void_p(-1), handles, ctypes.sizeof(handles), ctypes.byref(size))
    yield from filter(None, handles)


def symbol_address(name: str) -> int | None:
    found = (
        call("GetProcAddress", c_void_p(each), name.encode(), result=c_void_p, checked=False) for each in _libraries()
    )
    return next(filter(None, found), None)


def register_at_fork(**functions: Any) -> None:
    """No process forks here."""


def split_command(text: str) -> list[str]:
    import shlex

    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape, words.quotes = True, "", "", '"'
    return list(words)


def describe_exit(status: int) -> str:
    if status < 0xC0000000:
        return f"exited with status {status}"
    return f"was killed ({_EXCEPTIONS.get(status, f'exception {status:#x}')})"


def start_connected(command: Sequence[str], **options: Any) -> tuple[Popen[bytes], Any]:
    import multiprocessing
    import subprocess

    ours, theirs = multiprocessing.Pipe()
    with theirs:
        os.set_handle_inheritable(theirs.fileno(), True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [theirs.fileno()]})
        return subprocess.Popen([*command, str(theirs.fileno())], startupinfo=inherited, **options), ours


def connect_to_parent(handle: int) -> Any:
    from multiprocessing.connection import PipeConnection

    msvcrt.SetErrorMode(_NO_ERROR_DIALOGS)
    return PipeConnection(handle)


def wait_for_parent(parent: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()


class ProcessGroup:
    """A job object, whose processes end when its only handle closes."""

    def __init__(self) -> None:
        self._job = c_void_p(call("CreateJobObjectW", None, None, result=c_void_p))
        limits = struct.pack("16xI124x", _KILL_ON_JOB_CLOSE)
        call("SetInformationJobObject", self._job, _EXTENDED_LIMITS, limits, len(limits))

    def start(self, command: Sequence[str], **options: Any) -> Popen[bytes]:
        import subprocess

        import psutil

        # Suspended, it can start nothing before it belongs to the job.
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        process: Popen[bytes] = subprocess.Popen(command, creationflags=flags, **options)
        try:
            call("AssignProcessToJobObject", self._job, c_void_p(process._handle))
            psutil.Process(process.pid).resume()
        except BaseException:
            with process:
                process.kill()
            raise
        return process

    def kill(self) -> None:
        call("CloseHandle", self._job)


class Pipes:
    """Anonymous pipes cannot be polled for room here, so a thread does the writing."""

    def __init__(self, to_child: IO[bytes], from_child: IO[bytes], seconds: float) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._to_child, self._from_child, self._seconds = to_child, from_child, seconds
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[Any] = self._writer.submit(int)

    def read(self, size: int) -> bytes:
        handle, deadline = msvcrt.get_osfhandle(self._from_child.fileno()), time.monotonic() + self._seconds
        while not _winapi.PeekNamedPipe(handle)[0]:
            if time.monotonic() > deadline:
                return b""
            time.sleep(0.001)
        return self._from_child.read(size)

    def write(self, data: bytes) -> int:
        try:
            self._writing.result(self._seconds)
        except TimeoutError:
            return 0
        except OSError:
            raise BrokenPipeError from None
        self._writing = self._writer.submit(self._to_child.write, bytes(data))
        return len(data)
