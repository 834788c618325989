"""Script text: where it comes from, its syntax tree, and errors that point into it."""

import ast
import inspect
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import TypeVar

from tenloom.base.errors import ProgramError, TenloomError, explain, user_line
from tenloom.base.limits import deep_recursion

MAX_SOURCE_CHARACTERS = 16_000_000
_LONGEST_QUOTE = 160
_Parsed = TypeVar("_Parsed")


class ScriptError(ProgramError):
    """Script is malformed. The message quotes the line."""

    is_placed = False  # Whether it does so already.


def refusal(what: str, *details: str) -> ProgramError:
    """Return an error for the parser to place in the source."""
    return ProgramError.here(what, *details)


def parsing(read: Callable[[], _Parsed]) -> _Parsed:
    """Run the parser, with room to recurse. Its own frames would only bury an error, so they are left out."""
    try:
        with deep_recursion():
            return read()
    except ScriptError as error:
        raise error.with_traceback(None) from error.__cause__


@dataclass(frozen=True)
class ScriptSource:
    """Lines of script, and the line of `path` at which they start."""

    path: str
    lines: list[str]
    first_line: int = 1

    @staticmethod
    def of_text(text: str) -> "ScriptSource":
        """Return the source of a string."""
        if not isinstance(text, str):
            raise ScriptError(explain(f"script is text, not {type(text).__name__}", user_line()))
        if len(text) > MAX_SOURCE_CHARACTERS:
            what = f"the script has {len(text)} characters, and the limit is {MAX_SOURCE_CHARACTERS}"
            raise ScriptError(explain(what, user_line()))
        return ScriptSource("<script>", re.split(r"\r\n?|\n", text.removeprefix("\ufeff")))

    @staticmethod
    def of_function(function: FunctionType) -> "ScriptSource":
        """Return the source of a function in a file or a notebook."""
        try:
            lines, first_line = inspect.getsourcelines(function.__code__)
        except OSError:
            what = f"Python has not kept the source of {function.__name__}, and script is parsed, not run"
            remedy = "Put the function in a file or a notebook, or give its text to script.from_source."
            raise ScriptError(explain(what, user_line(), remedy)) from None
        return ScriptSource(function.__code__.co_filename, [line.rstrip("\r\n") for line in lines], first_line)

    def parse(self) -> list[ast.stmt]:
        """Return the statements, which may all be indented. Their line numbers count in `lines`, from 2."""
        first = next((line for line in self.lines if line.strip() and not line.lstrip().startswith("#")), "")
        indented = first[:1] in (" ", "\t")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(["if 1:" if indented else "", *self.lines, ""]))
        except SyntaxError as error:
            what = re.sub(r" (\(detected at|on) line \d+\)?", "", error.msg)
            raise self._error_at(error.lineno or 2, (error.offset or 1) - 1, 1, what) from None
        except (RecursionError, MemoryError):
            remedy = "Name some parts of the longest expression with T.meta_var."
            raise ScriptError(explain("the script is nested too deeply for Python", user_line(), remedy)) from None
        except ValueError as error:
            raise ScriptError(explain(f"the script is not text: {error}", user_line())) from None
        head = tree.body[0] if indented else None
        return [*head.body, *tree.body[1:]] if isinstance(head, ast.If) else tree.body

    def place(self, node: ast.AST | int) -> str:
        """Return `file:line` for a node, or for a line number in the tree."""
        line = node if isinstance(node, int) else getattr(node, "lineno", 2)
        return f"{os.path.basename(self.path)}:{self.first_line + line - 2}"

    def _line(self, number: int) -> str:
        return self.lines[min(max(number - 2, 0), len(self.lines) - 1)]

    def _error_at(self, line: int, column: int, width: int, what: str, *details: str) -> ScriptError:
        text = self._line(line).replace("\t", " ")
        start = max(len(text) - len(text.lstrip()), column - _LONGEST_QUOTE // 2)
        quote = text[start : start + _LONGEST_QUOTE]
        marks = " " * (column - start) + "^" * max(1, min(width, len(quote) - (column - start)))
        error = ScriptError(explain(what, self.place(line), f"  {quote}", f"  {marks}", *details))
        error.is_placed = True
        return error

    def error(self, node: ast.AST, what: str, *details: str) -> ScriptError:
        """Return an error that quotes a node's line and marks the node."""
        line = getattr(node, "lineno", 2)
        encoded = self._line(line).encode()  # Columns count bytes.
        end = getattr(node, "end_col_offset", None) if getattr(node, "end_lineno", line) == line else None
        column, stop = (
            len(encoded[:offset].decode(errors="ignore")) for offset in (getattr(node, "col_offset", 0), end)
        )
        return self._error_at(line, column, stop - column, what, *details)

    def placed(self, node: ast.AST, cause: Exception) -> ScriptError:
        """Return what went wrong while a node was evaluated as an error at that node."""
        if isinstance(cause, ScriptError) and cause.is_placed:
            return cause
        if isinstance(cause, RecursionError):
            return self.error(node, "this is nested too deeply")
        first, *details = [line.strip() for line in str(cause).split("\n")]
        if isinstance(cause, TenloomError):
            return self.error(node, first.removesuffix(f" ({user_line()})"), *details)
        error = self.error(node, f"{type(cause).__name__}: {first}", *details)
        error.__cause__ = cause
        return error
