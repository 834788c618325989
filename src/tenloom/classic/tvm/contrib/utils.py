"""`tvm.contrib.utils`."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child that exits must not take the folder from its parent.
        shutil.rmtree(folder, ignore_errors=True)


class TempDirectory:
    """A folder that is removed with this object."""

    def __init__(self, custom_path: str | os.PathLike[str] | None = None) -> None:
        if custom_path is not None:
            os.mkdir(custom_path)  # It must be new, since it will be removed.
        self.temp_dir = tempfile.mkdtemp() if custom_path is None else os.path.abspath(custom_path)
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, _remove, self.temp_dir, os.getpid())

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


tempdir = TempDirectory
