"""The compile cache: object code on disk, named by a hash of all that it was made from.

Entries appear by an atomic rename and carry a checksum, so any number of processes can share a folder.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from tenloom.base.files import SCRATCH_PATTERN, remove_stale, swapping
from tenloom.runtime import llvm
from tenloom.runtime.artifact import FORMAT_VERSION, Artifact, find_artifacts
from tenloom.target import cpus
from tenloom.target.machine import Machine

MAX_CACHE_BYTES = 1 << 30
# Whole models have room of their own beside that, within a share of the disk that is free or theirs.
MAX_MODEL_BYTES = 32 << 30
_SHARE_FOR_MODELS = 0.25

_KERNEL, _MODEL = ".kernel", ".model"
# Listing the folder takes time, so about one new kernel in this many does it.
_ENTRIES_PER_TRIM = 128


def cache_folder() -> Path:
    """Return `TENLOOM_CACHE`, or else the user's cache folder."""
    if chosen := os.environ.get("TENLOOM_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("tenloom", appauthor=False)


@functools.cache
def compiler_version() -> str:
    """Return what changes whenever the compiler's own source does, for the keys of results that depend on it."""
    package = Path(__file__).parents[1]
    files = sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in package.rglob("*.py"))
    return hashlib.sha256(repr((files, llvm.binding().llvm_version_info)).encode()).hexdigest()


def _path_of(key: str) -> Path:
    return cache_folder() / f"{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()}{_KERNEL}"


def model_path(key: str) -> Path:
    """Return where a whole model is kept, in the format of a saved one."""
    return _path_of(key).with_suffix(_MODEL)


def room_for_models() -> int:
    """Return how many bytes of whole models may be kept."""
    folder = cache_folder()
    try:
        spare = shutil.disk_usage(folder).free + sum(path.stat().st_size for path in folder.glob(f"*{_MODEL}"))
    except OSError:
        return MAX_CACHE_BYTES
    return min(int(spare * _SHARE_FOR_MODELS), MAX_MODEL_BYTES)


def recall(key: str) -> bytes | None:
    """Return what is stored under a key. A missing or damaged entry is simply not there."""
    try:
        stored = _path_of(key).read_bytes()
    except OSError:
        return None
    checksum, content = stored[:32], stored[32:]
    return content if hashlib.sha256(content).digest() == checksum else None


def store(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Write an entry, or warn if the folder cannot be written."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with swapping(path) as scratch, scratch.open("wb") as stream:
            write(stream)
    except OSError as error:
        message = f"cannot write the compile cache in {path.parent}: {error.strerror}. Set TENLOOM_CACHE to move it."
        warnings.warn(message, stacklevel=1)
    if path.suffix == _MODEL or int(path.stem, 16) % _ENTRIES_PER_TRIM == 0:
        trim(path.parent, room_for_models() if path.suffix == _MODEL else MAX_CACHE_BYTES, path.suffix)


def remember(key: str, content: bytes) -> None:
    """Store something under a key."""
    store(_path_of(key), lambda stream: stream.write(hashlib.sha256(content).digest() + content))


def compiled(text: str, machine: Machine, *, optimize: bool = True, passes: llvm.Passes = "all") -> Artifact:
    """Compile LLVM IR, unless the same IR has been compiled in the same way before."""
    machine = replace(machine, features=cpus.needed_by(text, machine.features))
    features, optimize = tuple(sorted(machine.features)), optimize and machine.optimizes
    key = repr((FORMAT_VERSION, llvm.binding().llvm_version_info, features, optimize, passes, text))
    for artifact in find_artifacts(recall(key) or b"", "the compile cache"):
        return artifact
    code, source = llvm.compile_ir(text, machine, optimize=optimize, passes=passes)
    artifact = Artifact(code, machine.triple, features, source)
    remember(key, artifact.to_bytes())
    return artifact


def trim(folder: Path, most_bytes: int, kind: str = _KERNEL) -> None:
    """Delete the least recently used entries of a kind until the rest fit, and what killed processes left."""
    for pattern in SCRATCH_PATTERN, *(f".{'[0-9a-f]' * 16}{suffix}" for suffix in (_KERNEL, _MODEL)):  # As it once was.
        remove_stale(folder.glob(pattern))
    entries = []
    for path in folder.glob(f"{'[0-9a-f]' * 64}{kind}"):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            with contextlib.suppress(OSError):
                path.unlink()
