"""Expressions as script. Each is written the plain way only if the parser would build the same node from that."""

import collections
import json
import keyword
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import ProgramError
from tenloom.ir import calls, ops, syntax
from tenloom.ir.equality import as_position, plain_value, without_widening
from tenloom.ir.expr import (
    CONDITIONALS,
    VSCALE,
    Expr,
    FloatImm,
    IntImm,
    Load,
    Pointer,
    StringImm,
    Var,
    constant_value,
    index_const,
    node,
)
from tenloom.ir.stmt import Buffer, Range
from tenloom.ir.visit import subexpressions

# Symbol and precedence, as in Python.
_LOGICAL = {"or": ("or", 1), "and": ("and", 2)}
_NEGATING, _COMPARING, _ADDING, _PREFIX, _ATOM = 3, 4, 9, 11, 12
_INFIX = {
    "eq": ("==", _COMPARING),
    "ne": ("!=", _COMPARING),
    "lt": ("<", _COMPARING),
    "le": ("<=", _COMPARING),
    "gt": (">", _COMPARING),
    "ge": (">=", _COMPARING),
    "or": ("|", 5),
    "xor": ("^", 6),
    "and": ("&", 7),
    "shl": ("<<", 8),
    "shr": (">>", 8),
    "add": ("+", _ADDING),
    "sub": ("-", _ADDING),
    "mul": ("*", 10),
    "div": ("/", 10),
    "floordiv": ("//", 10),
    "floormod": ("%", 10),
}
_FUNCTION_NAMES = {"select": "Select", "div": "truncdiv", "mod": "truncmod"}

# A repeated part longer than this is named once, or inlined chains would print exponentially long.
_LONGEST_REPEAT = 200
# A part this deep is named too, since Python reads only 200 nested brackets.
_DEEPEST_LINE = 64


def identifier(name: str) -> str:
    """Turn any name into an ASCII identifier."""
    cleaned = re.sub(r"[^A-Za-z0-9_]", "_", name)
    usable = cleaned.isidentifier() and not keyword.iskeyword(cleaned) and not cleaned.startswith("__")
    return cleaned if usable else f"v_{cleaned}"


def quoted(text: str) -> str:
    """Return text as a Python literal."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


class Written(NamedTuple):
    """An expression's text, and what the parser makes of that: an expression, or one of Python's own values."""

    text: str
    parsed: Any
    precedence: int = _ATOM
    depth: int = 0

    def at(self, needed: int) -> str:
        """Return the text for a place that binds as tightly as `needed`."""
        return self.text if self.precedence >= needed else f"({self.text})"

    @property
    def expr(self) -> Expr:
        """The expression that the text stands for on its own."""
        return StringImm(self.parsed) if isinstance(self.parsed, str) else ops.convert(self.parsed)


def _constant(expr: IntImm | FloatImm | StringImm) -> Written:
    if isinstance(expr, StringImm):
        return Written(quoted(expr.value), expr.value)
    if isinstance(expr, IntImm):
        if expr.dtype == "int32":
            return Written(str(expr.value), expr.value, _PREFIX)
        return Written(f"T.{expr.dtype}({bool(expr.value) if expr.dtype == 'bool' else expr.value})", expr)
    digits = repr(expr.value)
    if expr.dtype == "float32" and FloatImm(expr.dtype, float(short := str(np.float32(expr.value)))) is expr:
        digits = short
    return Written(f"T.{expr.dtype}({digits if math.isfinite(expr.value) else quoted(digits)})", expr)


def _same_operand(built: Expr, given: Expr) -> bool:
    built, given = without_widening(built), without_widening(given)
    if built.op == "argument" and given.op != "argument":
        return built.args[0] is given
    if isinstance(built, IntImm) and isinstance(given, IntImm) and built.is_index and given.is_index:
        return built.value == given.value
    return built is given


def _joined(operands: Iterable[Written]) -> str:
    return ", ".join([operand.text for operand in operands])


class ExpressionWriter:
    """Writes expressions. Parts that it names go to `preamble`, as lines that must come first."""

    def __init__(self) -> None:
        self.preamble: list[str] = []
        self.free: list[Any] = []  # Variables and buffers that were used where nothing defines them.
        self._names: dict[int, str] = {id(VSCALE): "T.vscale()"}
        self._taken = {"T", "I", "range", "float"}
        self._scopes: list[list[tuple[int, str, str | None]]] = [[]]
        self._repeated: set[int] = set()
        self._written: dict[int, Written] = {}
        self._temporaries = 0

    def unused(self, name: str) -> str:
        """Take an identifier that nothing visible has."""
        stem = found = identifier(name)
        count = 0
        while found in self._taken:
            count += 1
            found = f"{stem}_{count}"
        self._taken.add(found)
        return found

    def define(self, named: Any, text: str | None = None) -> str:
        """Name a variable or a buffer until the present scope closes."""
        name = text or self.unused(named.name)
        self._scopes[-1].append((id(named), name, self._names.get(id(named))))
        self._names[id(named)] = name
        return name

    def knows(self, named: Any) -> bool:
        """Tell whether a variable or a buffer has a name here."""
        return id(named) in self._names

    def name(self, named: Any) -> str:
        """Return the identifier of a variable or a buffer."""
        if id(named) not in self._names:
            self._names[id(named)] = self.unused(named.name)
            self.free.append(named)
        return self._names[id(named)]

    def open_scope(self) -> None:
        """Begin a scope for `define`."""
        self._scopes.append([])

    def close_scope(self) -> None:
        """Forget what the present scope defined."""
        for key, name, hidden in reversed(self._scopes.pop()):
            self._taken.discard(name)
            if hidden is None:
                del self._names[key]
            else:
                self._names[key] = hidden

    def write(self, root: Expr) -> Written:
        """Return an expression's text and meaning."""
        uses = collections.Counter(id(arg) for expr in subexpressions(root) for arg in expr.args)
        self._repeated, self._written = {key for key, count in uses.items() if count > 1}, {}
        return self._part(root)

    def text(self, root: Expr) -> str:
        """Return an expression's text."""
        return self.write(root).text

    def position(self, expr: Expr) -> Written:
        """Write a size or a bound, where the parser takes any integer as an index."""
        expr = as_position(expr)
        return Written(str(expr.value), expr.value, _PREFIX) if isinstance(expr, IntImm) else self.write(expr)

    def positions(self, exprs: Iterable[Expr]) -> str:
        """Write sizes or bounds, with commas between them."""
        return _joined([self.position(expr) for expr in exprs])

    def ends(self, span: Range) -> tuple[Written, Written]:
        """Write where a range starts and stops, so that the parser finds its extent again as it is."""
        first, count = as_position(span.min), as_position(span.extent)
        start, extent = constant_value(first), constant_value(count)
        if start == 0:
            return self.position(first), self.position(count)
        if start is not None and extent is not None:
            return self.position(first), self.position(index_const(start + extent))
        if (
            count.op == "sub"
            and as_position(count.args[1]) is first
            and (isinstance(first, Var | Load) or (start or 0) > 0)
        ):
            stop = as_position(count.args[0])
            if count.is_index and isinstance(stop, Var | Load) and stop is not first:
                return self.position(first), self.position(stop)
        left, right = (
            self.position(each) if each.is_index or isinstance(each, IntImm) else self.write(ops.as_index(each))
            for each in (first, count)
        )
        total = syntax.binary("add", left.parsed, right.parsed)
        return left, Written(f"{left.at(_ADDING)} + {right.at(_ADDING + 1)}", total, _ADDING)

    def element(self, source: Any, indices: list[str]) -> str:
        """Return the text of an access."""
        view = "" if len(indices) == len(source.shape) else ".flat"
        return f"{self.name(source)}{view}[{', '.join(indices) or '()'}]"

    def value(self, value: Any) -> str:
        """Return the text of an attribute's value."""
        value = plain_value(value)
        if isinstance(value, Mapping):
            return f"{{{', '.join([f'{self.value(key)}: {self.value(item)}' for key, item in value.items()])}}}"
        if isinstance(value, list):
            return f"[{', '.join([self.value(item) for item in value])}]"
        if isinstance(value, Expr | Buffer):
            return self.text(value) if isinstance(value, Expr) else self.name(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return repr(value) if value is None or isinstance(value, int | float) else quoted(str(value))

    def _part(self, expr: Expr) -> Written:
        if isinstance(expr, Var):
            return Written(self.name(expr), expr)
        if isinstance(expr, IntImm | FloatImm | StringImm):
            return _constant(expr)
        if expr.op == "reduce":
            return Written(repr(expr), expr)
        if id(expr) not in self._written:
            args = [self._part(arg) for arg in expr.args]
            written = self._access(expr, args) if isinstance(expr, Load) else self._operation(expr, args)
            written = written._replace(depth=max([arg.depth for arg in args], default=0) + 1)
            if written.depth > _DEEPEST_LINE or (id(expr) in self._repeated and len(written.text) > _LONGEST_REPEAT):
                name = self.unused(f"_t{self._temporaries}")
                self._temporaries += 1
                self.preamble.append(f"{name} = T.meta_var({written.text})")
                written = Written(name, written.parsed)
            self._written[id(expr)] = written
        return self._written[id(expr)]

    def _access(self, load: Load, args: list[Written]) -> Written:
        text = self.element(load.source, [str(a.expr.value) if isinstance(a.expr, IntImm) else a.text for a in args])
        return Written(f'T.address_of({text}, "{load.access}")' if isinstance(load, Pointer) else text, load)

    def _operation(self, expr: Expr, args: list[Written]) -> Written:
        operands = [arg.expr for arg in args]
        try:
            written = self._plainly(expr, args)
        except ProgramError:
            written = None
        if written is not None:
            built = written.parsed
            typed = built.is_index == expr.is_index and (built.dtype == expr.dtype or expr.is_index)
            alike = built.op == expr.op and len(built.args) == len(operands)
            if typed and alike and all(map(_same_operand, built.args, operands)):
                return written
            if expr.op == "cast" and expr.is_index:
                return written  # Widening is no part of an index's structure.
        text = f"T.node({', '.join([quoted(expr.op), quoted(expr.dtype), *[arg.text for arg in args]])})"
        return Written(text, node(expr.op, expr.dtype, *operands))

    def _plainly(self, expr: Expr, args: list[Written]) -> Written | None:
        op, values = expr.op, [arg.parsed for arg in args]

        def call(name: str, build: Callable[..., Expr], *first: str) -> Written:
            return Written(f"T.{name}({', '.join([*map(quoted, first), _joined(args)])})", build(*first, *values))

        if op in CONDITIONALS:
            return call(_FUNCTION_NAMES.get(op, op), lambda *each: syntax.conditional(op, *each))
        if op == "fma":
            return call(op, ops.fma)
        if syntax.arity(op) == 2:
            return self._binary(expr, args)
        if op in ("not", "neg"):
            if expr.dtype == "bool":
                return Written(f"not {args[0].at(_NEGATING)}", ops.unary(op, *values), _NEGATING)
            return Written(("~" if op == "not" else "-") + args[0].at(_ATOM), ops.unary(op, *values), _PREFIX)
        if syntax.arity(op) == 1:
            return call(op, lambda value: ops.unary(op, value))
        if op in ("cast", "reinterpret"):
            return call("Cast" if op == "cast" else op, getattr(ops, op), expr.dtype)
        if op == "ret":
            return call(op, calls.ret)
        if op in syntax.LOWERED:
            return call(op, lambda *each: syntax.exact_node(op, syntax.LOWERED[op][0], *each))
        if op in ("call_extern", "call_pure_extern", "call_packed"):
            args = [self._argument(expr, part, arg) for part, arg in zip(expr.args, args, strict=True)]
            values = [arg.expr if at and isinstance(arg.parsed, str) else arg.parsed for at, arg in enumerate(args)]
            return call(op, getattr(calls, op), *([] if op == "call_packed" else [expr.dtype]))
        return None

    def _argument(self, call: Expr, part: Expr, written: Written) -> Written:
        """Leave out what the call's own constructor puts around an argument."""
        if part.op == "argument":
            inner = self._part(part.args[0])
            if inner.expr.is_index and inner.expr.dtype == part.dtype:
                return inner
        if isinstance(part, StringImm) and part.value.count("\n") > 1:
            # Python joins neighbouring literals.
            return written._replace(text="".join(f"\n{quoted(line)}" for line in part.value.splitlines(keepends=True)))
        first = part.args[0] if part.op == "array" and call.op == "call_packed" else None
        if isinstance(first, Pointer) and calls.call_packed("", first.source).args[1] is part:
            return Written(self.name(first.source), first.source)
        return written

    def _binary(self, expr: Expr, args: list[Written]) -> Written:
        if all(arg.is_index for arg in expr.args):
            for side in (0, 1):
                # Beside a wide index, the parser widens the other operand by itself.
                bare = without_widening(expr.args[side])
                if args[1 - side].expr.dtype == "int64":
                    narrow = self.position(bare) if isinstance(bare, IntImm) else self._part(bare)
                    args = [narrow, args[1]] if side == 0 else [args[0], narrow]
        left, right = args
        infix = (_LOGICAL.get(expr.op) if expr.dtype == "bool" else None) or _INFIX.get(expr.op)
        built = syntax.binary(expr.op, left.parsed, right.parsed)
        if infix is None or (expr.op == "div" and "float" not in expr.dtype):
            return Written(f"T.{_FUNCTION_NAMES.get(expr.op, expr.op)}({_joined(args)})", built)
        symbol, precedence = infix
        text = f"{left.at(precedence + (precedence == _COMPARING))} {symbol} {right.at(precedence + 1)}"
        return Written(text, built, precedence)
