"""One source file: its names, its helpers, its functions and the ways in which they can fail."""

from __future__ import annotations

import contextlib
import re
import string
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tenloom.base import dtypes
from tenloom.codegen.c.dialect import Dialect, Helper
from tenloom.codegen.c.helpers import PORTABLE
from tenloom.ir.semantics import APPROXIMATE
from tenloom.runtime.signature import Fault

_KEYWORDS = """asm auto bool break case char const continue default do double else enum extern false float for goto if
inline int long register restrict return short signed sizeof static struct switch true typedef typeof union unsigned
void volatile while main linux unix errno assert"""
_FUNCTIONS = [*APPROXIMATE, "fabs", "sqrt", "floor", "ceil", "trunc", "rint", "fma", "fmod"]
_RESERVED = frozenset([*_KEYWORDS.split(), *_FUNCTIONS, *(f"{name}f" for name in _FUNCTIONS)])
# What could be a macro, a type or a built-in function of some compiler, or one of our helpers.
_RISKY = re.compile(
    r"[A-Z][A-Z0-9]{2,}(_.*)?|(M|CL|FP|TL)_.*|[A-Z0-9_]+_(BYTES|ELEMENTS|SCALE|POINT)|(tl|cl|as|get|cuda)_.*|.*_t|v(load|store).*"
    r"|u?(char|short|int|long|longlong|half|float|double|bool|dim)\d+(x\d+)?"
)
_LONGEST_NAME = 48
_INDENT = "  "

# How tightly each of C's operators binds.
_LEVELS = ["?:", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
_BINDING = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_PREFIX, _ATOM = len(_LEVELS), len(_LEVELS) + 1


class Code(NamedTuple):
    """An expression's text, and how tightly its outermost operator binds."""

    text: str
    binding: int = _ATOM

    def __str__(self) -> str:
        return self.text

    @property
    def is_atom(self) -> bool:
        """Whether it is one name, literal, element or call."""
        return self.binding == _ATOM

    def within(self, binding: int) -> str:
        """Return the text, in parentheses unless it binds at least so tightly."""
        return self.text if self.binding >= binding else f"({self.text})"


def infix(left: Code, symbol: str, right: Code) -> Code:
    """Apply a binary operator. Operands of bitwise ones get the parentheses that a reader wants."""
    binding = _BINDING[symbol]
    least = _PREFIX if symbol in ("|", "^", "&", "<<", ">>") else _BINDING["|"] if symbol == "||" else binding
    if binding in (_BINDING["=="], _BINDING["<"]):  # Compilers warn of a comparison or a `!` that is compared.
        least = _ATOM if left.text.startswith("!") else _BINDING["<<"]
    return Code(f"{left.within(least)} {symbol} {right.within(max(least, binding + 1))}", binding)


def prefix(symbol: str, operand: Code) -> Code:
    """Apply a unary operator or a cast."""
    return Code(symbol + operand.within(_ATOM if symbol == "-" else _PREFIX), _PREFIX)


def ternary(condition: Code, if_true: Code, if_false: Code) -> Code:
    """Choose between two values, evaluating only that one."""
    return Code(f"{condition.within(1)} ? {if_true.within(1)} : {if_false.within(1)}", 0)


def call(name: str, *args: Code | str) -> Code:
    """Call a function."""
    return Code(f"{name}({', '.join(map(str, args))})")


def held_as(dtype: str) -> str:
    """Return the dtype of the variable that holds a value."""
    return "float32" if dtype.endswith("float16") else dtype


def stored_as(dtype: str) -> str:
    """Return the dtype of the memory that holds a value."""
    return "uint16" if dtype.endswith("float16") else "uint8" if dtype == "bool" else dtype


class Names:
    """Makes identifiers from users' names. No two that are in scope together are the same."""

    def __init__(self, dialect: Dialect, taken: frozenset[str] = frozenset()) -> None:
        self._taken = {*_RESERVED, *dialect.reserved, *taken}
        self._lasting: set[str] = set()
        self._ever: set[str] = set()

    @property
    def taken(self) -> frozenset[str]:
        """The identifiers that are in use."""
        return frozenset(self._taken)

    def lasting(self, wanted: str) -> str:
        """Return an identifier that no scope has used, and that stays in use to the end."""
        with self.scope():
            self._taken |= self._ever
            name = self.fresh(wanted)
            self._lasting.add(name)
        return name

    def fresh(self, wanted: str) -> str:
        """Return an identifier that is not in use."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")[:_LONGEST_NAME]
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        stem = f"{stem}_" if _RISKY.fullmatch(stem) else stem
        name, count = stem, 0
        while name in self._taken:
            count += 1
            name = f"{stem.rstrip('_')}_{count}"
        self._taken.add(name)
        self._ever.add(name)
        return name

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Free the names that are made inside, afterwards."""
        outer = set(self._taken)
        yield
        self._taken = outer | self._lasting


class Lines:
    """The statements of a function's body."""

    def __init__(self, names: Names) -> None:
        self.names, self.lines = names, list[str]()
        self._depth = 0

    def add(self, *lines: str) -> None:
        """Append lines at the present depth."""
        self.lines += [_INDENT * self._depth + line for line in lines]

    def mention_unused(self, parameters: Iterable[str]) -> None:
        """Begin with a cast to void of each parameter that no line uses, so that no compiler warns of it."""
        words = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", "\n".join(self.lines))))
        self.lines[:0] = [f"(void){name};" for name in parameters if name not in words]

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        """Put the lines that are added inside between braces."""
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.add(f"{head} {{".lstrip())
        self._depth += 1
        with self.names.scope():
            yield
        self._depth -= 1
        self.add("}")


class SourceFile:
    """A file of functions in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.faults: list[Fault] = []
        self._preamble: dict[str, None] = {}
        self._helpers: dict[str, str] = {}
        self._functions: list[str] = []
        self.require(dialect.unfused)

    def type_of(self, dtype: str) -> str:
        """Return the type of a variable that holds a value."""
        if dtype in self.dialect.preambles:
            self.require(self.dialect.preambles[dtype])
        return self.dialect.types[held_as(dtype)]

    def require(self, text: str) -> None:
        """Put some text at the top, once."""
        if text:
            self._preamble[text] = None

    def status_of(self, fault: Fault) -> int:
        """Return the number, counted from one, by which code reports a fault."""
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1

    def helper(self, name: str, dtype: str = "", result: str = "", **fields: object) -> str:
        """Define a helper for a dtype, unless that has been done, and return its name."""
        helpers = self.dialect.helpers
        found = helpers.get(f"{name}_{dtype}") or helpers.get(name) or PORTABLE[name]
        return self._define("_".join(filter(None, ["tl", name, dtype, result])), found, dtype, result, fields)

    def reinterpreter(self, dtype: str, result: str) -> str:
        """Return the function that gives a value's bits another type."""
        return self._define(f"tl_{dtype}_as_{result}", self.dialect.reinterpret, dtype, result, {})

    def _define(self, name: str, helper: Helper, dtype: str, result: str, fields: dict[str, object]) -> str:
        if name in self._helpers:
            return name
        for other in helper.needs:
            self.helper(other)
        for text in (*helper.requires, *[self.dialect.math_header] * ("$f(" in helper.body)):
            self.require(text)
        fields = {**self.dialect.types, "name": name, "R": result and self.type_of(result), **fields}
        if dtype:
            bits, suffix = dtypes.BITS[dtype], self.dialect.float_suffix * (dtype == "float32")
            unsigned, wide = self.type_of(f"uint{bits}"), self.type_of(f"uint{max(bits, 32)}")
            fields |= {"T": self.type_of(dtype), "U": unsigned, "W": wide, "bits": bits, "f": suffix}
        for origin, goal in (("uint32", "float32"), ("float32", "uint32")):
            if f"$as_{goal}" in helper.body:
                fields[f"as_{goal}"] = self.reinterpreter(origin, goal)
        body = f"\n{textwrap.indent(helper.body, _INDENT)}\n" if "\n" in helper.body else f" {helper.body} "
        text = f"{helper.preamble}\n{self.dialect.inline} {helper.head} {{{body}}}".lstrip()
        self._helpers[name] = string.Template(text).substitute(fields)
        return name

    def add_function(self, head: str, body: Lines) -> None:
        """Append a function."""
        self._functions.append("\n".join([f"{head} {{", *(_INDENT + line for line in body.lines), "}"]))

    def text(self) -> str:
        """Return the whole file."""
        parts = ["\n".join(self._preamble), "\n".join(self._helpers.values()), *self._functions]
        return "\n\n".join(filter(None, parts)) + "\n"
