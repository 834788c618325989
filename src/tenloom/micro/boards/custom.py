"""A user's board, given as its steps."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, TenloomError
from tenloom.base.extras import imported
from tenloom.micro.boards.board import DEFAULT_TIMEOUT, DEFAULT_TOOL_TIMEOUT, Board, words
from tenloom.micro.boards.errors import BoardError
from tenloom.micro.boards.processes import TICK, Process, run_tool
from tenloom.micro.boards.protocol import Line
from tenloom.runtime.c.sources import Sources

Command = Sequence[str | os.PathLike[str]]
BuildStep = Command | Callable[[Path], object]

_UNITS = ("cycles", "instructions", "nanoseconds")
_DEFAULT_BAUD = 115200
# The most that is written at once takes this many bits on a serial line.
_BITS_IN_A_WRITE = 10 << 12


def _step(name: str, given: Any) -> Any:
    if not callable(given) and not words(name, given):
        raise ArgumentError.here(f"{name} is empty", "Give a command, or a function of the project's folder.")
    return given if callable(given) else words(name, given)


class CustomBoard(Board):
    """Your own board. `files` are copied into the project, and one of them defines the functions of `board.h`.

    `build` and `flash` are each a command, which runs in the project's folder, or a function of that folder. `serial`
    is a serial port's name, a command whose standard input and output are the connection, or a function that opens the
    connection. `unit` is what the board's counter counts.
    """

    _builds_side_by_side = False  # A user's step may share a folder of its own.
    _starting_seconds = 0.0

    def __init__(
        self,
        name: str,
        *,
        build: BuildStep,
        flash: BuildStep | None,
        serial: str | os.PathLike[str] | Command | Callable[[Path], Line],
        files: Sequence[str | os.PathLike[str]] = (),
        baud: int | None = None,
        unit: str = "cycles",
        timeout: float = DEFAULT_TIMEOUT,
        tool_timeout: float = DEFAULT_TOOL_TIMEOUT,
    ) -> None:
        super().__init__(timeout, tool_timeout)
        if not isinstance(name, str) or not name:
            raise ArgumentError.here(f"the board's name is {name!r:.80}", 'Give one such as "nucleo-f446re".')
        if unit not in _UNITS:
            raise ArgumentError.here(f"unit is {unit!r}", f"The units are: {', '.join(_UNITS)}.")
        is_port = isinstance(serial, str | os.PathLike)
        if baud is not None and not (is_port and isinstance(baud, int) and baud > 0):
            raise ArgumentError.here(f"baud is {baud!r}", "It is a positive whole number, for a serial port's name.")
        self.name, self.unit, self._baud = name, unit, baud or _DEFAULT_BAUD
        self._steps = {"building": _step("build", build), "flashing": None if flash is None else _step("flash", flash)}
        self._serial = os.fspath(serial) if isinstance(serial, str | os.PathLike) else _step("serial", serial)
        self._paths = [Path(each).absolute() for each in words("files", files)]
        for path in self._paths:
            if not path.is_file():
                raise ArgumentError.here(f"the board's file {path} does not exist, or is a folder")
        if len({path.name for path in self._paths}) < len(self._paths):
            raise ArgumentError.here("two of the board's files have the same name", "They go into one folder.")

    def _files(self) -> Mapping[str, bytes]:
        return {path.name: path.read_bytes() for path in self._paths}

    def _require(self) -> None:
        if isinstance(self._serial, str):
            _pyserial()

    def _do(self, doing: str, folder: Path) -> None:
        step = self._steps[doing]
        if callable(step):
            step(folder)
        elif step is not None:
            run_tool(step, folder, f"{doing} the firmware for {self.name}", self.tool_timeout)

    def _build(self, folder: Path, sources: Sources) -> None:
        self._do("building", folder)

    def _flash(self, folder: Path) -> None:
        self._do("flashing", folder)

    def _connect(self, folder: Path) -> Line:
        if isinstance(self._serial, list):
            return Process(self._serial, folder, is_line=True)
        line: Line = self._open_port() if isinstance(self._serial, str) else self._serial(folder)
        if not all(hasattr(line, method) for method in ("read", "write", "close")):
            raise ArgumentError.here(f"serial returned {line!r:.80}", "It must have read, write and close.")
        return line

    def _open_port(self) -> Any:
        patience = self.timeout + _BITS_IN_A_WRITE / self._baud
        try:
            return _pyserial().Serial(self._serial, self._baud, timeout=TICK, write_timeout=patience, exclusive=True)
        except (OSError, ValueError) as error:
            remedy = "Check that the board is plugged in, that you may use the port, and that nothing else does."
            raise BoardError.here(f"cannot open the serial port of {self.name}: {error}", remedy) from None


def _pyserial() -> Any:
    try:
        return imported("serial", "serial")
    except TenloomError as missing:
        raise BoardError(*missing.args) from None  # As for any other tool that a board lacks.
