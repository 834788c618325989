"""What all boards share: build, flash and connect, in that order."""

import abc
import contextlib
import functools
import math
import numbers
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.micro.boards.project import write_project
from tenloom.micro.boards.protocol import Line
from tenloom.micro.boards.session import Run, Session, arguments_for
from tenloom.runtime.c.sources import Sources

DEFAULT_TIMEOUT = 30.0
DEFAULT_TOOL_TIMEOUT = 300.0


def sources_in(model: Any) -> Sources:
    """Return the C of a model or a kernel that was compiled for a `c` target."""
    sources = model if isinstance(model, Sources) else getattr(model, "sources", None)
    if not isinstance(sources, Sources):
        raise ArgumentError.here(f"a board runs C, and {model!r:.80} has none", 'Compile it with target="cortex-m4".')
    for port in sources.ports:
        if not port.is_fixed:
            raise ArgumentError.here(
                f"a board needs fixed sizes, and {port.name} has none", "Give it a constant shape."
            )
    return sources


def words(name: str, value: Any) -> list[str]:
    """Return a list of a command's words or flags. One string is refused, since no shell splits it."""
    if not isinstance(value, list | tuple) or not all(isinstance(each, str | os.PathLike) for each in value):
        raise ArgumentError.here(f"{name} is {value!r:.80}", "Give a list of strings, a word in each.")
    return [os.fspath(each) for each in value]


class Board(abc.ABC):
    """A device or an emulator that runs C. `timeout` is for one run, and `tool_timeout` for building or flashing."""

    name: str
    unit: str  # What its counter counts.
    _builds_side_by_side = True
    _starting_seconds = DEFAULT_TIMEOUT  # A short time-out for runs must not cut off an emulator's start.
    _guard_bytes = 32  # On each side of an input or an output, checked after each run.

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, tool_timeout: float = DEFAULT_TOOL_TIMEOUT) -> None:
        for name, value in (("timeout", timeout), ("tool_timeout", tool_timeout)):
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
                raise ArgumentError.here(f"{name} is {value!r}", "Give a positive number of seconds.")
        self.timeout, self.tool_timeout = float(timeout), float(tool_timeout)

    def __repr__(self) -> str:
        return f"<Board {self.name}>"

    @abc.abstractmethod
    def _files(self) -> Mapping[str, bytes]:
        """Return what the board adds to a project: above all, the functions of board.h."""

    def _require(self) -> None:  # noqa: B027
        """Raise, with what to install, if a tool is missing."""

    @abc.abstractmethod
    def _build(self, folder: Path, sources: Sources) -> None:
        """Make the firmware."""

    def _flash(self, folder: Path) -> None:  # noqa: B027
        """Put the firmware on the board and start it."""

    @abc.abstractmethod
    def _connect(self, folder: Path) -> Line:
        """Open the line."""

    def _locate(self, folder: Path, address: int) -> str:
        """Return words to put after a code address, such as its function."""
        return ""

    def _write(self, sources: Sources, folder: Path) -> None:
        write_project(sources, folder, self._files(), self._guard_bytes)

    def _session(
        self,
        sources: Sources,
        folder: Path,
        resources: contextlib.ExitStack | None = None,
        timeout: float | None = None,
    ) -> Session:
        """Connect to firmware that has been flashed. The session takes over the `resources`."""
        timeout, resources = timeout or self.timeout, resources or contextlib.ExitStack()
        line, locate = self._connect(folder), functools.partial(self._locate, folder)
        starting = max(timeout, self.timeout, self._starting_seconds)
        return Session(sources, line, self.unit, timeout, starting, locate, resources.pop_all())

    def open(self, model: Any, folder: str | os.PathLike[str] | None = None) -> Session:
        """Build a model's firmware, flash it and connect. The files stay only if `folder` names a place for them."""
        sources = sources_in(model)
        self._require()
        with contextlib.ExitStack() as resources:
            path = Path(folder or resources.enter_context(tempfile.TemporaryDirectory(prefix="tenloom-"))).absolute()
            prepare_folder(path)
            self._write(sources, path)
            self._build(path, sources)
            self._flash(path)
            return self._session(sources, path, resources)

    def run(self, model: Any, inputs: Mapping[str, Any] | Sequence[Any]) -> Run:
        """Build, flash and run a model once, on inputs by name or in order."""
        arguments = arguments_for(sources_in(model), inputs)  # Bad ones are refused before the build.
        with self.open(model) as session:
            return session._run(arguments)


def prepare_folder(path: Path) -> None:
    """Make a project's folder. One that holds anything but an earlier project is refused, so that nothing is lost."""
    is_project = (path / "program.h").exists() and (path / "harness.c").exists()
    if path.is_file() or (path.is_dir() and not is_project and any(path.iterdir())):
        raise ArgumentError.here(f"{path} is in use for something else", "Name a new folder, or an empty one.")
    path.mkdir(parents=True, exist_ok=True)
