"""Files of JSON Lines, which several processes append to and people edit."""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tenloom.base import system
from tenloom.base.errors import FormatError
from tenloom.base.files import refuse_foreign_source

T = TypeVar("T")

MAX_LINE_BYTES = 1 << 24

_MOST_WARNINGS = 20


def numbered_lines(content: bytes) -> list[tuple[int, bytes]]:
    """Return the lines that are neither blank nor comments, by number."""
    # Any line may have a byte-order mark, since logs are joined with `cat`.
    lines = (line.removeprefix(b"\xef\xbb\xbf").strip() for line in content.splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line and not line.startswith(b"#")]


def read_lines(path: str | os.PathLike[str]) -> list[tuple[int, bytes]]:
    """Return a file's `numbered_lines`, at a moment when nothing is being appended."""
    with open(path, "rb") as stream, system.lock(stream, shared=True):
        return numbered_lines(stream.read())


def json_of(line: bytes) -> Any:
    """Return what a line holds, or raise `FormatError`."""
    if len(line) > MAX_LINE_BYTES:
        raise FormatError(f"it is longer than {MAX_LINE_BYTES} bytes")
    try:
        return json.loads(line.decode())
    except (ValueError, RecursionError):
        raise FormatError("it is cut short, or is not JSON") from None


def parse_lines(
    lines: Iterable[tuple[int, bytes]], name: object, parse: Callable[[Any, str], T], *, warn: bool = True
) -> list[T]:
    """Call `parse(json, "name:number")` for each line. One that gives `FormatError` is skipped, with a warning."""
    parsed, problems = [], []
    for number, line in lines:
        try:
            parsed.append(parse(json_of(line), f"{name}:{number}"))
        except FormatError as error:
            problems.append(f"{name}, line {number}, is skipped: {error}")
    if len(problems) > _MOST_WARNINGS:
        problems[_MOST_WARNINGS:] = [f"{name}: {len(problems) - _MOST_WARNINGS} more lines are skipped"]
    for problem in problems if warn else ():
        warnings.warn(problem, stacklevel=3)
    return parsed


def append_line(path: str | os.PathLike[str], text: str) -> None:
    """Add a line to a file, beside any other process that does so, and after any that died halfway through one."""
    refuse_foreign_source(path)
    line = text.encode() + b"\n"
    with open(path, "a+b") as stream, system.lock(stream):
        size = stream.seek(0, os.SEEK_END)
        torn = size > 0 and system.read_at(stream, 1, size - 1) != b"\n"
        stream.write(b"\n" + line if torn else line)
        stream.flush()  # While the lock is held.
