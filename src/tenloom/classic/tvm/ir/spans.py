"""Places in a source file. A call's span is what errors and profiles know it by."""

from collections.abc import Iterable
from typing import NamedTuple

__all__ = ["SequentialSpan", "SourceName", "Span"]


class SourceName(NamedTuple):
    """The name of a file, or of a layer."""

    name: str


class Span(str):
    """Some lines and columns of a source. As text, it is the source's name and the first line."""

    def __new__(cls, source_name: SourceName | None, line: int, end_line: int, column: int, end_column: int) -> "Span":
        return super().__new__(cls, f"{source_name.name if source_name else ''}:{line}")

    def __init__(self, source_name: SourceName | None, line: int, end_line: int, column: int, end_column: int) -> None:
        self.source_name, self.line, self.end_line = source_name, line, end_line
        self.column, self.end_column = column, end_column

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # Compiled models and workers need only the text.


class SequentialSpan(str):
    """Several spans."""

    spans: list[Span]

    def __new__(cls, spans: Iterable[Span]) -> "SequentialSpan":
        parts = [part for each in spans for part in getattr(each, "spans", [each])]
        made = super().__new__(cls, ", ".join(parts))
        made.spans = parts
        return made

    __reduce__ = Span.__reduce__
