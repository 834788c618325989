"""`tvm.contrib.utils`."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from shutil import which

from tenloom.base import system

__all__ = ["FileLock", "TempDirectory", "filelock", "is_source_path", "tempdir", "which"]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child that exits must not take the folder from its parent.
        shutil.rmtree(folder, ignore_errors=True)


class TempDirectory:
    """A folder that is removed with this object, unless it is kept for debugging."""

    _keeps = False

    def __init__(self, custom_path: str | os.PathLike[str] | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path is not None:
            os.mkdir(custom_path)  # It must be new, since it will be removed.
        self.temp_dir = tempfile.mkdtemp() if custom_path is None else os.path.abspath(custom_path)
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, _remove, self.temp_dir, os.getpid())
        if self._keeps if keep_for_debug is None else keep_for_debug:
            self.remove.detach()

    @classmethod
    @contextlib.contextmanager
    def set_keep_for_debug(cls, set_to: bool = True) -> Iterator[None]:
        """Never remove the folders that are made inside the `with` block."""
        before, cls._keeps = cls._keeps, set_to
        try:
            yield
        finally:
            cls._keeps = before

    def relpath(self, name: str) -> str:
        """Return the path of a file in the folder."""
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        """Return the names of the files in the folder."""
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __enter__(self) -> "TempDirectory":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class FileLock:
    """A lock among processes, held from its creation until it is released."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        held = contextlib.ExitStack()
        held.enter_context(system.lock(held.enter_context(open(path, "ab"))))  # noqa: SIM115
        self._held = held

    def release(self) -> None:
        """Let the next process have it."""
        self._held.close()


def is_source_path(path: str) -> bool:
    """Tell whether a string names a file, and is not itself source code."""
    return os.path.exists(path) or ("\n" not in path and ";" not in path and bool(Path(path).suffix[1:].isalnum()))


tempdir, filelock = TempDirectory, FileLock
