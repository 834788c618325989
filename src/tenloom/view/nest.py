"""A function's loops in short, and its buffers. Script is exact; this leaves out what hides a step's change."""

from collections.abc import Collection, Iterator
from typing import Any

from tenloom.analysis.layout import layout_of
from tenloom.base import dtypes
from tenloom.base.text import printable, size_text
from tenloom.ir.expr import TRUE, Expr, Load, constant_value
from tenloom.ir.expr_text import ExpressionWriter
from tenloom.ir.printer import format_expr
from tenloom.ir.stmt import (
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Range,
    Seq,
    Stmt,
    Store,
    View,
    While,
)
from tenloom.ir.visit import buffers_written, children
from tenloom.te.outline import INDENT
from tenloom.view.content import Memory

_UPDATES = {"add": "+=", "mul": "*="}


def loop_kind(loop: For) -> str:
    """Say in a word how a loop runs. A plain loop needs none."""
    return loop.thread or ("" if loop.kind is LoopKind.SERIAL else loop.kind.value)


def type_text(buffer: Buffer, window: tuple[Range, ...] = ()) -> str:
    """Return a buffer's dtype, and the shape of the part that has memory."""
    shape = [span.extent for span in window] or buffer.shape
    return f"{buffer.dtype}[{ExpressionWriter().positions(shape)}]"


class _Writer(ExpressionWriter):
    def __init__(self, constants: Collection[Buffer]) -> None:
        super().__init__()
        self._constants = constants
        self.lines: list[str] = []

    def name(self, named: Any) -> str:
        return printable(named.name)

    def _line(self, depth: int, text: str) -> None:
        self.lines += [INDENT * depth + each for each in (*self.preamble, text)]
        self.preamble.clear()

    def _suite(self, depth: int, header: str, body: Stmt, comment: str = "") -> None:
        self._line(depth, f"{header}:{comment and f'  # {comment}'}")
        self.statement(body, depth + 1)

    def _store(self, store: Store) -> str:
        cell, value = Load(store.buffer, store.indices), store.value
        if value.op in _UPDATES and value.args[0] is cell:
            return f"{self.text(cell)} {_UPDATES[value.op]} {self.text(value.args[1])}"
        return f"{self.text(cell)} = {self.text(value)}"

    def _block(self, block: Block, depth: int) -> None:
        if block.predicate is not TRUE:
            self._line(depth, f"if {self.text(block.predicate)}:")
            depth += 1
        if block.init is not None:
            reducing = ", ".join(self.name(axis.var) for axis in block.axes if axis.reduces)
            self._suite(depth, f"if first({reducing})", block.init)
        self.statement(block.body, depth)

    def statement(self, stmt: Stmt, depth: int) -> None:
        match stmt:
            case Seq():
                for part in stmt.stmts:
                    self.statement(part, depth)
            case For():
                start, stop = (end.text for end in self.ends(Range(stmt.min, stmt.extent)))
                span = f"{loop_kind(stmt) or 'range'}({stop if start == '0' else f'{start}, {stop}'})"
                pragmas = ", ".join(f"{key}={str(value)[:40]!r}" for key, value in stmt.pragmas.items())
                self._suite(depth, f"for {self.name(stmt.var)} in {span}", stmt.body, pragmas)
            case While() | If():
                self._suite(depth, f"{type(stmt).__name__.lower()} {self.text(stmt.condition)}", stmt.body)
                if isinstance(stmt, If) and stmt.otherwise is not None:
                    self._suite(depth, "else", stmt.otherwise)
            case Block():
                self._block(stmt, depth)
            case Store():
                self._line(depth, self._store(stmt) + "  # done while compiling" * (stmt.buffer in self._constants))
            case Allocate() | View() | Let():
                for text in self._definitions(stmt):
                    self._line(depth, text)
                self.statement(stmt.body, depth)
            case Evaluate(value=Expr(op="assert", args=(condition, *_))):
                self._line(depth, f"assert {self.text(condition)}")
            case Evaluate():
                self._line(depth, self.text(stmt.value))

    def _definitions(self, stmt: Allocate | View | Let) -> list[str]:
        if isinstance(stmt, Let):
            return [f"{self.name(stmt.var)} = {self.text(stmt.value)}"]
        if isinstance(stmt, View):
            return [f"{self.name(stmt.buffer)} = view({self.name(stmt.source.buffer)}, {type_text(stmt.buffer)})"]
        return [
            f"{self.name(each)} = allocate({type_text(each, stmt.windows.get(each, ()))}, {each.scope})"
            for each in stmt.buffers
        ]


def loop_nest(function: PrimFunc, constants: Collection[Buffer] = ()) -> list[str]:
    """Return a function's loops and statements. A statement is in terms of its own axes, so loops can move round it."""
    writer = _Writer(constants)
    writer.statement(function.body, 0)
    return writer.lines


def _memory(buffer: Buffer, role: str, window: tuple[Range, ...] = (), inside: str = "") -> Memory:
    count: Expr = layout_of(buffer, window).size * dtypes.size_of(buffer.dtype)
    fixed = constant_value(count)
    size = f"{format_expr(count)} B" if fixed is None else size_text(int(fixed))
    return Memory(buffer.name, role, buffer.scope, type_text(buffer, window), size, inside)


def _temporaries(stmt: Stmt, inside: str) -> Iterator[Memory]:
    if isinstance(stmt, Allocate):
        yield from (_memory(each, "temporary", stmt.windows.get(each, ()), inside) for each in stmt.buffers)
    for child in children(stmt):
        yield from _temporaries(child, stmt.var.name if isinstance(stmt, For) else inside)


def buffers_of(function: PrimFunc, constants: Collection[Buffer] = ()) -> list[Memory]:
    """Return a function's arguments, and then its temporaries."""
    written = buffers_written(function.body)
    arguments = [
        _memory(each, "constant" if each in constants else "output" if each in written else "input")
        for each in function.params
        if isinstance(each, Buffer)
    ]
    return [*arguments, *_temporaries(function.body, "")]
