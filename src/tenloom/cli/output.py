"""What every command prints. Results go to standard output; progress and errors go to standard error."""

import contextlib
import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Table

from tenloom.base import progress
from tenloom.base.errors import ArgumentError, MismatchError, TenloomError
from tenloom.base.text import printable

ERROR, MISMATCH, INTERRUPTED = 1, 3, 130

# The library names the caller's line, which in a command is nobody's.
_CALLER = re.compile(r" \((core\.py|main\.py|tenloom|<unknown>)(:\d+)?\)$", re.MULTILINE)
# Its remedies name keywords, which here are options.
_KEYWORD = re.compile(r"(?<= with )(value|shape)s=(?=\.)")
_SIZES = re.compile(r'sizes=\{"(.*)": (\d+)\}')


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # A file or a pipe has no edge to wrap at.
    return console


def say(*lines: str, stderr: bool = False) -> None:
    """Print lines of plain text."""
    _console(stderr=stderr).print("\n".join(map(printable, "\n".join(lines).split("\n"))), soft_wrap=True)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object on one line. JSON has no infinity or NaN, so those are null."""
    print(json.dumps(_finite(result)), flush=True)


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], *, words: int = 1) -> None:
    """Print a table whose first `words` columns are text, and whose others are figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for position, heading in enumerate(headings):
        is_text = position < words
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows:
        table.add_row(*map(printable, row))
    say(title, "")
    _console().print(table)
    say("")


class _Bars:
    """A bar for each unfinished activity. None redraws by itself, which would take a core from a measurement."""

    def __init__(self, console: Console) -> None:
        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        self.display = Progress(
            *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, activity: str, done: int, total: int) -> None:
        if activity not in self._tasks:
            self._tasks[activity] = self.display.add_task(printable(activity), total=total)
        self.display.update(self._tasks[activity], completed=done, total=total)
        if done >= total:
            self.display.remove_task(self._tasks.pop(activity))
        if self._tasks:
            self.display.start()
            self.display.refresh()
        else:
            self.display.stop()


@contextlib.contextmanager
def _progress_bars() -> Iterator[None]:
    console = _console(stderr=True)
    with contextlib.ExitStack() as stack:
        if console.is_terminal:
            bars = _Bars(console)
            stack.enter_context(progress.listening(bars))
            stack.callback(bars.display.stop)
        yield


def _complain(kind: str, text: str) -> None:
    text = _SIZES.sub(r"--size \1=\2", _KEYWORD.sub(r"--\1", _CALLER.sub("", text)))
    say(f"{kind}: {text}", stderr=True)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Show the progress of the work inside, and turn its failure into a message and an exit status."""
    try:
        with _progress_bars(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", str(message))
            yield
    except BrokenPipeError:
        raise  # The reader has gone, and Typer leaves quietly.
    except (TenloomError, MemoryError, OSError) as error:
        text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        _complain("error", text or "out of memory")
        raise typer.Exit(MISMATCH if isinstance(error, MismatchError) else ERROR) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


def require_folder(output: Path) -> None:
    """Refuse a file that could not be written, before the work that makes it."""
    if not output.parent.is_dir():
        raise ArgumentError(f"there is no folder {output.parent} to write {output.name} in")
