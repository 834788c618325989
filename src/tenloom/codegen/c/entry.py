"""Writes the body of a project's entry function: calls of its layers, and what decides which run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.errors import InternalError
from tenloom.codegen.c.expressions import Evaluator, Scope
from tenloom.codegen.c.functions import WrittenFunction, listing
from tenloom.codegen.c.source import Code, Lines, Names, SourceFile, stored_as
from tenloom.codegen.c.statements import FunctionWriter
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import NOTHING, Buffer
from tenloom.runtime.signature import Fault


class InArena(NamedTuple):
    """A tensor that begins some bytes into the arena."""

    offset: int
    dtype: str


# A place in the arena, the position of a port, the name of a constant, or a size.
Argument = InArena | int | str | Expr


class EntryWriter(FunctionWriter):
    """`arena` and `params` are what the function calls those."""

    def __init__(self, source: SourceFile, arena: str, params: Sequence[str], taken: frozenset[str]) -> None:
        super().__init__(source, NOTHING)
        self.lines = Lines(Names(source.dialect, taken))
        self._arena, self._params = arena, params
        self.scope = Scope(Analyzer())
        self.arena_dtypes: set[str] = set()
        self.has_status = False

    def allocate(self, buffer: Buffer, scope: Scope) -> str:
        raise InternalError("an entry function allocates nothing")

    def failure(self, fault: Fault, a: Code, b: Code) -> str:
        return f"return {self.source.status_of(fault)};"

    def spelled(self, argument: Argument) -> str:
        """Return an argument as C."""
        if isinstance(argument, Expr):
            return str(
                Evaluator(self, self.scope, argument).value(argument, "int64" if argument.is_index else argument.dtype)
            )
        if isinstance(argument, InArena):
            self.arena_dtypes.add(kind := stored_as(argument.dtype))
            return f"{self._arena}.{kind} + {argument.offset // dtypes.size_of(kind)}"
        return self._params[argument] if isinstance(argument, int) else argument

    def layer(self, number: int, function: WrittenFunction, arguments: Sequence[Argument], about: str) -> None:
        """Write a layer's call, after a comment."""
        self.has_status |= function.can_fail
        made = listing("status = " * function.can_fail + function.name, list(map(self.spelled, arguments))) + ";"
        self.lines.add(
            about, *made.splitlines(), *["if (status) return status;"] * function.can_fail, f"TL_DONE({number});"
        )
