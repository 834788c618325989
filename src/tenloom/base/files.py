"""Users' files: replacing one so that nothing is lost, and reading what may be damaged."""

import contextlib
import errno
import mmap
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tenloom.base import system
from tenloom.base.errors import ArgumentError, FormatError

SCRATCH_PATTERN = f".tenloom-{'[0-9a-f]' * 16}*"
_STALE_SECONDS = 3600
_HUGE_PAGE_BYTES = 2 << 20

# Files that people write, by the end of their names, and how those that Tenloom wrote can be told. It writes no models.
_SOURCES = {
    (".c", ".h", ".cc", ".cpp", ".hpp"): rb"\A/\* (Generated|Written) by Tenloom",
    (".cu", ".cl"): rb"(__launch_bounds__|reqd_work_group_size)\(.*\n\w+_kernel\w*\(",
    (".ll", ".s", ".asm"): rb'(source_filename =|\.file)\s+"<string>"',
    (".html", ".htm"): "· Tenloom</title>".encode(),
    ("_report.txt",): rb"multiply-adds +live +scratch",
    (".py", ".ipynb", ".onnx", ".tflite", ".mlmodel"): None,
}


def extension(path: str | os.PathLike[str]) -> str:
    """Return a name's suffix, with its dot, in lower case."""
    return Path(path).suffix.lower()


def refuse_foreign_source(path: str | os.PathLike[str]) -> None:
    """Raise if a file that is about to be written holds source code or a model that Tenloom did not write."""
    path = Path(os.path.realpath(named := os.fsdecode(path)))
    for endings, mark in _SOURCES.items():
        is_source = named.lower().endswith(endings) or path.name.lower().endswith(endings)
        if is_source and path.is_file() and path.stat().st_size and not (mark and re.search(mark, path.read_bytes())):
            raise ArgumentError.here(
                f"{named} exists, and Tenloom did not write it", "Move it, or choose another name."
            )


def remove_stale(paths: Iterable[Path]) -> None:
    """Delete those scratch files that nothing has written for so long that their process must have been killed."""
    for path in paths:
        with contextlib.suppress(OSError):  # Another process may be doing the same.
            if path.lstat().st_mtime < time.time() - _STALE_SECONDS:
                path.unlink()


@contextlib.contextmanager
def swapping(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds, so that no reader sees a part.

    A link's target is what is replaced, and it keeps its owner and mode. A device or a pipe is written directly.
    """
    old = path.stat() if path.exists() else None
    if old and not (stat.S_ISREG(old.st_mode) or stat.S_ISDIR(old.st_mode)):
        yield path
        return
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = Path(os.path.realpath(path))
    scratch, aside = (target.with_name(f".tenloom-{os.urandom(8).hex()}{path.suffix}") for _ in range(2))
    try:
        if old:
            scratch.touch(0o600)
        yield scratch
        if old:
            system.copy_owner(old, scratch)
            with contextlib.suppress(PermissionError):  # Some file systems have no modes.
                scratch.chmod(stat.S_IMODE(old.st_mode))
        system.replace(scratch, target, aside)
    except OSError as error:
        if error.filename != str(scratch):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # The caller knows only this name.
    finally:
        scratch.unlink(missing_ok=True)


def replacing(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Like `swapping`, in a user's folder: it spares their sources, and clears what killed processes left there."""
    refuse_foreign_source(path)
    remove_stale(Path(os.path.realpath(path)).parent.glob(SCRATCH_PATTERN))
    return swapping(path)


def read_arrays(stream: BinaryIO, name: object) -> Any:
    """Return the array of a `.npy`, or the dictionary of a `.npz`."""
    damaged = f"{name} is not a whole .npy or .npz file of numbers"
    try:
        loaded = np.load(stream)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # NumPy passes on whatever its tokenizer, parser, allocator and decompressors raise.
        raise FormatError(f"{damaged}{', or is too large' * isinstance(error, MemoryError)}") from error
    if not all(isinstance(each, np.ndarray) for each in arrays.values()):
        raise FormatError(damaged)
    return loaded if isinstance(loaded, np.ndarray) else arrays


def mapped(path: Path) -> np.ndarray[Any, Any]:
    """Return a file's bytes, which are read from it when they are first touched."""
    with system.open_for_mapping(path) as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    return np.frombuffer(content, np.uint8)


def evict(array: np.ndarray[Any, Any]) -> None:
    """If an array is a view of a `mapped` file, take that file's pages out of this process until they are needed."""
    base: Any = array
    while base is not None and not isinstance(base, mmap.mmap):
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    if base is not None and memoryview(base).readonly:
        system.release_pages(np.frombuffer(base, np.uint8).ctypes.data, len(base))


def sparse_copy(array: np.ndarray[Any, Any], spans: Sequence[Sequence[int]]) -> np.ndarray[Any, Any]:
    """Return a copy of some spans, each a start and a stop, of `mapped` bytes. The gaps take no memory."""
    memory = mmap.mmap(-1, array.size + 1, access=mmap.ACCESS_COPY)
    with contextlib.suppress(OSError, AttributeError):  # Huge pages, where the system has them, must not cover gaps.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for start, stop in (span for span in spans if span[1] - span[0] >= _HUGE_PAGE_BYTES):
            memory.madvise(mmap.MADV_HUGEPAGE, first := start - start % mmap.PAGESIZE, stop - first)
    copy = np.frombuffer(memory, np.uint8, array.size)
    for start, stop in spans:
        for first in range(start, stop, _HUGE_PAGE_BYTES):
            piece = slice(first, min(stop, first + _HUGE_PAGE_BYTES))
            copy[piece] = array[piece]
            evict(array)
    return copy
