"""The exceptions Tenloom raises, and the user's source line that they point at."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Self

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Standard modules whose frames lie between the user's and ours.
_GO_BETWEENS = frozenset({"contextlib", "copy", "dataclasses", "functools"})
_cited: ContextVar[str | None] = ContextVar("cited", default=None)


class TenloomError(RuntimeError):
    """Base of every error that Tenloom raises on purpose."""

    @classmethod
    def here(cls, what: str, *details: str) -> Self:
        """Return the error for what the user's current line did, with why and the remedy."""
        return cls(explain(what, user_line(), *details))


class ProgramError(TenloomError, ValueError):
    """A tensor expression is malformed."""


class BoundsError(TenloomError, IndexError):
    """A program reads or writes outside a tensor."""


class ScheduleError(TenloomError, ValueError):
    """A schedule step is malformed or would change the program's meaning."""


class TargetError(TenloomError, ValueError):
    """A target is unknown, or its code cannot run on this machine."""


class ArgumentError(TenloomError, ValueError):
    """A compiled function was called with arguments that do not fit it."""


class ShapeError(ArgumentError):
    """The sizes of a model's inputs do not fit this build of it."""


class FormatError(TenloomError, ValueError):
    """A stored file is damaged, foreign or from a newer release."""


class MismatchError(TenloomError, AssertionError):
    """A compiled function disagrees with its definition."""


class InternalError(TenloomError):
    """Tenloom broke one of its own invariants: a bug in the compiler, not in the program."""


def is_users(frame: FrameType) -> bool:
    """Tell whether a frame runs code from outside this package."""
    path, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
    # The methods that dataclasses generate have no file.
    generated = path == "<string>" and module.startswith("tenloom.")
    return not (path.startswith(_PACKAGE_FOLDER) or generated or module in _GO_BETWEENS)


def user_place() -> tuple[str, int] | None:
    """Return the file and the line of the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def user_line() -> str:
    """Return `file:line` of the nearest caller outside this package."""
    cited = _cited.get()
    return line_text(user_place()) or "<unknown>" if cited is None else cited


def line_text(place: tuple[str, int] | None) -> str:
    """Return a place as `file:line`."""
    return "" if place is None else f"{os.path.basename(place[0])}:{place[1]}"


@contextlib.contextmanager
def citing(place: tuple[str, int] | None) -> Iterator[None]:
    """Make errors cite a given line, or none, in place of the caller's. It is for replaying recorded calls."""
    token = _cited.set(line_text(place))
    try:
        yield
    finally:
        _cited.reset(token)


def explain(what: str, line: str, *details: str) -> str:
    """Lay out a message: what went wrong and where, then why and the remedy, one to a line."""
    return "\n  ".join([f"{what} ({line})" if line else what, *details])
