"""IR as text, in the shape of a Python function."""

import collections
import contextlib
import json
import keyword
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import TRUE, ZERO, Expr, FloatImm, IntImm, Load, Pointer, StringImm, Var
from tenloom.ir.stmt import (
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    If,
    IRModule,
    Let,
    LoopKind,
    PrimFunc,
    Seq,
    Stmt,
    Store,
)
from tenloom.ir.visit import subexpressions

# Symbol and precedence, as in Python.
_LOGICAL = {"or": ("or", 1), "and": ("and", 2)}
_COMPARING, _PREFIX, _ATOM = 4, 11, 12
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
    "add": ("+", 9),
    "sub": ("-", 9),
    "mul": ("*", 10),
    "div": ("/", 10),
    "floordiv": ("//", 10),
    "floormod": ("%", 10),
}
_FUNCTION_NAMES = {"select": "Select", "div": "truncdiv", "mod": "truncmod"}

# A repeated part longer than this is named once, or inlined chains would print exponentially long.
_LONGEST_REPEAT = 200


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = ""
        self._names: dict[int, str] = {}
        self._taken = {"T", "I", "range"}
        self._scopes: list[list[int]] = [[]]
        self._repeated: set[int] = set()
        self._temporaries: dict[int, str] = {}

    def name(self, named: Any) -> str:
        """Return an identifier that no other visible variable or buffer has."""
        if id(named) not in self._names:
            stem = identifier(named.name)
            name, count = stem, 0
            while name in self._taken:
                count += 1
                name = f"{stem}_{count}"
            self._taken.add(name)
            self._names[id(named)] = name
            self._scopes[-1].append(id(named))
        return self._names[id(named)]

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    @contextlib.contextmanager
    def suite(self, header: str, *bound: Var) -> Iterator[None]:
        """Indent what is printed inside. `{}` in the header stands for each variable it binds."""
        self._scopes.append([])
        for var in bound:
            header = header.replace("{}", self.name(var), 1)
        self.line(header)
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]
        for key in self._scopes.pop():
            self._taken.discard(self._names.pop(key))

    def text(self, root: Expr) -> str:
        uses = collections.Counter(id(arg) for expr in subexpressions(root) for arg in expr.args)
        self._repeated = {key for key, count in uses.items() if count > 1}
        self._temporaries = {}
        return self._operand(root, 0)

    def texts(self, exprs: Iterable[Expr]) -> str:
        return ", ".join([self.text(expr) for expr in exprs])

    def _operand(self, expr: Expr, needed: int) -> str:
        if id(expr) in self._temporaries:
            return self._temporaries[id(expr)]
        text, precedence = self._expression(expr)
        if id(expr) in self._repeated and len(text) > _LONGEST_REPEAT:
            name = self._temporaries[id(expr)] = f"_t{len(self._temporaries)}"
            return f"({name} := {text})"
        return text if precedence >= needed else f"({text})"

    def _expression(self, expr: Expr) -> tuple[str, int]:
        if isinstance(expr, Var):
            return self.name(expr), _ATOM
        if isinstance(expr, IntImm | FloatImm | StringImm):
            return _constant(expr), _PREFIX
        infix = _LOGICAL.get(expr.op) if expr.dtype == "bool" else None
        infix = infix or _INFIX.get(expr.op)
        if infix and not (expr.op == "div" and "float" not in expr.dtype):
            symbol, precedence = infix
            left = self._operand(expr.args[0], precedence + (precedence == _COMPARING))
            return f"{left} {symbol} {self._operand(expr.args[1], precedence + 1)}", precedence
        if expr.op == "not" and expr.dtype == "bool":
            return f"not {self._operand(expr.args[0], 3)}", 3
        if expr.op in ("not", "neg"):
            return ("~" if expr.op == "not" else "-") + self._operand(expr.args[0], _ATOM), _PREFIX
        args = [self._operand(arg, 0) for arg in expr.args]
        if isinstance(expr, Pointer):
            return f'T.address_of({self._element(expr.source, args)}, "{expr.access}")', _ATOM
        if isinstance(expr, Load):
            return self._element(expr.source, args), _ATOM
        if expr.op in ("cast", "reinterpret"):
            return f'T.{"Cast" if expr.op == "cast" else expr.op}("{expr.dtype}", {args[0]})', _ATOM
        if expr.op == "reduce":
            return repr(expr), _ATOM
        return f"T.{_FUNCTION_NAMES.get(expr.op, expr.op)}({', '.join(args)})", _ATOM

    def _element(self, source: Any, indices: list[str]) -> str:
        view = "" if len(indices) == len(source.shape) else ".flat"
        return f"{self.name(source)}{view}[{', '.join(indices) or '()'}]"

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Seq(stmts=()):
                self.line("pass")
            case Seq():
                for part in stmt.stmts:
                    self.statement(part)
            case Store():
                element = self._element(stmt.buffer, [self.text(index) for index in stmt.indices])
                self.line(f"{element} = {self.text(stmt.value)}")
            case Evaluate():
                self.line(f"T.evaluate({self.text(stmt.value)})")
            case For():
                with self.suite(f"for {{}} in {self._iterations(stmt)}:", stmt.var):
                    self.statement(stmt.body)
            case If():
                with self.suite(f"if {self.text(stmt.condition)}:"):
                    self.statement(stmt.body)
                if stmt.otherwise is not None:
                    with self.suite("else:"):
                        self.statement(stmt.otherwise)
            case Let():
                self.line(f"{self.name(stmt.var)}: T.{stmt.var.dtype} = {self.text(stmt.value)}")
                self.statement(stmt.body)
            case Allocate():
                for buffer in stmt.buffers:
                    self._allocation(buffer, stmt)
                self.statement(stmt.body)
            case Block():
                self._block(stmt)

    def _iterations(self, loop: For) -> str:
        from_zero = loop.min is ZERO
        args = [self.text(loop.extent) if from_zero else f"{self.text(loop.min)}, extent={self.text(loop.extent)}"]
        if loop.pragmas:
            args.append(f"annotations={dict(loop.pragmas)!r}")
        plain = loop.kind is LoopKind.SERIAL and from_zero and not loop.pragmas
        return f"{'range' if plain else 'T.' + loop.kind.value}({', '.join(args)})"

    def _allocation(self, buffer: Buffer, stmt: Allocate) -> None:
        args = [f"[{self.texts(buffer.shape)}]", f'"{buffer.dtype}"']
        if buffer.scope != "global":
            args.append(f"scope={json.dumps(buffer.scope)}")
        if buffer.alignments:
            args.append(f"alignments={list(buffer.alignments)}")
        if buffer in stmt.windows:
            spans = [f"({self.texts([span.min, span.extent])})" for span in stmt.windows[buffer]]
            args.append(f"window=[{', '.join(spans)}]")
        self.line(f"{self.name(buffer)} = T.alloc_buffer({', '.join(args)})")

    def _block(self, block: Block) -> None:
        with self.suite(f"with T.block({json.dumps(block.name)}):"):
            for axis in block.axes:
                start, extent = axis.domain.min, axis.domain.extent
                domain = self.text(extent) if start is ZERO else f"({self.texts([start, start + extent])})"
                kind = "reduce" if axis.reduces else "spatial"
                self.line(f"{self.name(axis.var)} = T.axis.{kind}({domain}, {self.text(axis.value)})")
            if block.predicate is not TRUE:
                self.line(f"T.where({self.text(block.predicate)})")
            self.statement(block.body)

    def _parameter(self, param: Buffer | Var) -> str:
        if isinstance(param, Var):
            return f"{self.name(param)}: T.{param.dtype}"
        shape = self.texts(param.shape) + "," * (len(param.shape) == 1)
        return f'{self.name(param)}: T.Buffer(({shape}), "{param.dtype}")'

    def function(self, function: PrimFunc, name: str) -> None:
        self.line("@T.prim_func")
        params = ", ".join([self._parameter(param) for param in function.params])
        with self.suite(f"def {identifier(name)}({params}):"):
            for requirement in function.requirements:
                self.line(f"assert {self.text(requirement.condition)}, {json.dumps(requirement.message)}")
            self.statement(function.body)


def _constant(expr: IntImm | FloatImm | StringImm) -> str:
    if isinstance(expr, StringImm):
        return json.dumps(expr.value)
    if isinstance(expr, IntImm):
        if expr.dtype == "bool":
            return str(bool(expr.value))
        return str(expr.value) if expr.dtype == "int32" else f"T.{expr.dtype}({expr.value})"
    digits = str(np.float32(expr.value)) if expr.dtype == "float32" else repr(expr.value)
    return f"T.{expr.dtype}({digits if math.isfinite(expr.value) else json.dumps(digits)})"


def identifier(name: str) -> str:
    """Turn any name into an ASCII identifier."""
    cleaned = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return cleaned if cleaned.isidentifier() and not keyword.iskeyword(cleaned) else f"v_{cleaned}"


@deep_recursion()
def format_expr(expr: Expr) -> str:
    """Return an expression as text."""
    return _Printer().text(expr)


@deep_recursion()
def format_stmt(stmt: Stmt) -> str:
    """Return a statement as text."""
    printer = _Printer()
    printer.statement(stmt)
    return "\n".join(printer.lines)


@deep_recursion()
def format_function(function: PrimFunc, name: str) -> str:
    """Return a function as text."""
    printer = _Printer()
    printer.function(function, name)
    return "\n".join(printer.lines)


def format_module(module: IRModule) -> str:
    """Return a module's functions as text."""
    return "\n\n".join(format_function(function, name) for name, function in module.items())
