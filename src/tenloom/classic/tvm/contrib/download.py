"""`tvm.contrib.download`. Nothing else in Tenloom calls it: only the address that a program gives is fetched."""

import http.client
import os
import shutil
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, TenloomError
from tenloom.base.files import swapping

__all__ = ["TEST_DATA_ROOT_PATH", "download", "download_testdata"]

TEST_DATA_ROOT_PATH = Path(os.environ.get("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data")

_TIMEOUT_SECONDS = 60


def _fetch(url: str, path: Path, unless_size: int | None) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        length = response.headers.get("Content-Length")
        if length is not None and int(length) == unless_size:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with swapping(path) as scratch, scratch.open("wb") as stream:
            shutil.copyfileobj(response, stream)
            if length is not None and stream.tell() != int(length):
                raise ConnectionError(f"only {stream.tell()} of its {length} bytes came")


def download(
    url: str, path: Any, overwrite: bool = False, size_compare: bool = False, verbose: int = 1, retries: int = 3
) -> None:
    """Fetch a file, unless it is there already, or with `size_compare` is there at the right size.

    It is tried `retries` times in all. If that fails, an old file stays whole.
    """
    path = Path(path)
    kept = path.is_file() and not overwrite
    if kept and not size_compare:
        return
    if verbose:
        print(f"Fetching {url} into {path}")
    for remaining in reversed(range(max(retries, 1))):
        try:
            _fetch(url, path, path.stat().st_size if kept else None)
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
                remaining *= error.code >= 500
            if not remaining:
                remedy = f"If you have the file, put it at {path}."
                raise TenloomError.here(f"{url} could not be fetched: {error}", remedy) from error


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """Fetch a file into `TEST_DATA_ROOT_PATH/module/relpath`, unless it is there already, and return its path."""
    if not isinstance(module, str | list | tuple | None):
        raise ArgumentError.here(f"module is {module!r}", "Give a folder's name, or a list of them.")
    path = Path(TEST_DATA_ROOT_PATH, *([module] if isinstance(module, str) else module or ()), relpath)
    download(url, path, overwrite, verbose=0)
    return str(path)
