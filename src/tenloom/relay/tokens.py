"""Cuts the text of a graph into tokens."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tenloom.base.errors import ProgramError, explain

_Item = TypeVar("_Item")

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_KINDS = {
    "space": r"\s+|/\*(?s:.*?)\*/|\#\[version[^\]\n]*\]",
    "local": rf"%(?:\w+|{_STRING})",
    "global": rf"@(?:\w+|{_STRING})",
    "string": _STRING,
    "field": r"\.-?\d+",
    "number": r"\d+(?:\.\d*)?(?:[eE][-+]?\d+)?(?:[fiu]\d*)?",
    "name": r"[^\W\d]\w*(?:\.[^\W\d]\w*)*",
    "symbol": r"->|//|[<>=!]=|[-+*/%<>=()\[\]{},:;?]",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
_COMMENT = re.compile(r"[^\n]*")


class Token(NamedTuple):
    """A word or a symbol."""

    kind: str
    text: str
    line: int


class Tokens:
    """The tokens of some text, and a position among them."""

    def __init__(self, text: str, source_name: str) -> None:
        self._lines, self.source_name = text.split("\n"), source_name
        self.all, self.position = list(self._scan(text)), 0

    def _scan(self, text: str) -> Iterator[Token]:
        at, line, brackets, last = 0, 1, ["{"], Token("symbol", ",", 0)
        while at < len(text):
            found = _TOKEN.match(text, at)
            if found is None:
                raise self.error(f"{text[at]!r} is no part of a graph", line=line)
            token = Token(str(found.lastgroup), found[0], line)
            # Two slashes divide only where a size can stand: in a list or a call, after an operand.
            divides = brackets[-1] != "{" and last.line == line and last.text not in tuple(",([")
            if token.text == "//" and not divides:
                found = _COMMENT.match(text, at) or found
            elif token.kind != "space":
                yield (last := token)
                if token.text in tuple("([{") or token.text == "require":
                    brackets.append(token.text)
                elif token.text in tuple(")]}") and len(brackets) > 1:
                    brackets.pop()
            elif brackets[-1] == "require" and "\n" in token.text:
                brackets.pop()
            at, line = found.end(), line + found[0].count("\n")
        yield Token("end", "the end of the text", line)

    @property
    def next(self) -> Token:
        """The token that is taken next."""
        return self.all[self.position]

    def is_at(self, kind: str, following: str) -> bool:
        """Tell whether the next token is of a kind, and comes before a certain one."""
        return self.next.kind == kind and self.all[self.position + 1].text == following

    @property
    def on_same_line(self) -> bool:
        """Whether the next token continues the line of the last."""
        return self.next.line == self.all[self.position - 1].line

    def where(self, line: int = 0) -> str:
        """Name a line, by default that of the next token."""
        return f"{self.source_name}:{line or self.next.line}"

    def error(self, what: str, *details: str, line: int = 0) -> ProgramError:
        """Return an error that quotes a line, by default that of the next token."""
        line = line or self.next.line
        return ProgramError(explain(what, self.where(line), self._lines[line - 1].strip()[:200], *details))

    def take(self, kind: str) -> str:
        """Return the text of the next token, which must be of a kind."""
        if self.next.kind != kind:
            raise self.error(f"expected a {kind}, not {self.next.text:.40}")
        self.position += 1
        return self.all[self.position - 1].text

    def accept(self, text: str) -> bool:
        """Pass the next token if it has this text, and tell whether it has."""
        found = self.next.text == text
        self.position += found
        return found

    def expect(self, text: str) -> None:
        """Pass a token that has to come next."""
        if not self.accept(text):
            raise self.error(f"expected {text}, not {self.next.text:.40}")

    def listed(self, item: Callable[[], _Item], closing: str) -> list[_Item]:
        """Read items with commas between them, and the bracket after them."""
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.next.text != closing:
                self.expect(",")
        return items

    def infix(
        self, levels: tuple[dict[str, str], ...], operand: Callable[[], _Item], join: Callable[..., _Item]
    ) -> _Item:
        """Read operands with operators between them. `levels` name the operators, from those that bind least."""
        if not levels:
            return operand()
        left = self.infix(levels[1:], operand, join)
        while (symbol := self.next.text) in levels[0] and self.accept(symbol):
            left = join(levels[0][symbol], left, self.infix(levels[1:], operand, join))
        return left
