"""Runs the Python files that a command is given."""

import contextlib
import functools
import inspect
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from tenloom.base.errors import ArgumentError


@contextlib.contextmanager
def as_script(path: str | Path) -> Iterator[None]:
    """Let a file import its neighbours and see no arguments, as under `python`. What it prints is no result."""
    saved = sys.argv, sys.path
    sys.argv, sys.path = [str(path)], [str(Path(path).absolute().parent), *sys.path]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.argv, sys.path = saved


def from_script(path: str, name: str) -> Any:
    """Return what a Python file defines under a name, or what that returns if it is a function."""
    with as_script(path):
        names = runpy.run_path(path)
    if name not in names:
        raise ArgumentError(f"{path} does not define {name!r}")
    if not isinstance(found := names[name], FunctionType | functools.partial):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise ArgumentError(f"{name} in {path} cannot be called with no arguments: {error}") from None
    with as_script(path):
        return found()
