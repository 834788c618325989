"""One thread of control: what it knows, and how it evaluates expressions."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from tenloom.base.errors import BoundsError, ProgramError, TenloomError
from tenloom.interp.memory import Allocation, Cells, Concurrency
from tenloom.ir import semantics
from tenloom.ir.calls import NATIVE_CALLS, text_of
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, IntImm, Load, Var
from tenloom.ir.ops import operand_dtype
from tenloom.ir.sorts import Sort, room_to_sort, sort_of
from tenloom.ir.stmt import Buffer, Range

_CALLS = NATIVE_CALLS | {"call_packed"}


class Thread:
    """A thread, real or virtual. Outside a kernel there is just one."""

    def __init__(self, call: Callable[[Thread, Expr, bool], Any]) -> None:
        self.variables: dict[Var, Any] = {}
        self.memory: dict[Buffer, Cells] = {}
        self.index: dict[str, int] = {}  # By tag.
        self.virtual: tuple[tuple[str, int], ...] = ()  # The tag and index of each virtual loop that it is in.
        self.roles: tuple[tuple[Concurrency, Hashable], ...] = ()  # Who it is to each watcher of races.
        self.accumulators: Collection[Load] = ()  # The 16-bit elements that it is reducing into, in float32.
        self._call = call
        self._values: dict[Expr, Any] = {}

    def fork(self, *roles: tuple[Concurrency, Hashable]) -> Thread:
        """Return a thread that starts out knowing what this one does."""
        other = copy.copy(self)
        other.variables, other.memory, other.roles = dict(self.variables), dict(self.memory), (*self.roles, *roles)
        return other

    def bind(self, var: Var, value: Any) -> None:
        """Give a variable a value."""
        self.variables[var] = int(value) if var.is_index else semantics.convert(value, var.dtype)

    def evaluate(self, expr: Expr) -> Any:
        """Return a Python integer for an index, and a NumPy scalar for data."""
        self._values = {}
        return self.value(expr)

    def integers(self, exprs: Sequence[Expr]) -> list[int]:
        """Evaluate indices or sizes."""
        return [int(self.evaluate(expr)) for expr in exprs]

    def span(self, span: Range) -> range:
        """Evaluate a range."""
        first, count = self.integers([span.min, span.extent])
        return range(first, first + count)

    def perform(self, expr: Expr) -> None:
        """Evaluate an expression for its effect."""
        self._values = {}
        if expr.op in _CALLS:
            self._call(self, expr, True)
        elif expr.dtype != "handle":
            self.value(expr)

    def value(self, expr: Expr) -> Any:
        """Evaluate a part of the expression that is being evaluated."""
        if isinstance(expr, Var):
            if expr not in self.variables:
                raise ProgramError(f"nothing gives the variable {expr} a value")
            return self.variables[expr]
        if isinstance(expr, IntImm | FloatImm):
            return expr.value if expr.is_index else semantics.convert(expr.value, expr.dtype)
        known = self._values
        if expr not in known:
            # A call replaces `_values`, so what contains one is evaluated afresh each time.
            known[expr] = self._compute(expr)
        return known[expr]

    def data(self, expr: Expr, dtype: str) -> Any:
        """Like `value`, but an index becomes data of a dtype."""
        value = self.value(expr)
        return semantics.convert(value, dtype) if expr.is_index else value

    def _locate(self, load: Load) -> tuple[Allocation, int]:
        cells = self.memory[load.source]
        position = cells.position([int(self.value(index)) for index in load.indices])
        for watcher, agent in self.roles:
            watcher.read(agent, cells.storage, position)
        return cells.storage, position

    def copies_nothing(self, value: Expr) -> bool:
        """Tell whether a value is just an element that is unset."""
        if type(value) is not Load or any(index.reads for index in value.indices):
            return False
        self._values = {}
        storage, position = self._locate(value)
        return not storage.is_set[position]

    def _sort(self, sort: Sort) -> None:
        cells, count = self.memory[sort.keys], int(self.value(sort.total))
        places = [cells.position([at]) for at in range(int(self.value(room_to_sort(count))))]
        cells.storage.data[places[:count]] = sorted(map(cells.storage.read, places[:count]))
        cells.storage.is_set[places[count:]] = False
        for place in places if self.roles else ():
            self.note_write(cells.storage, place, True)
        self._values = {}

    def _compute(self, expr: Expr) -> Any:
        op, args = expr.op, expr.args
        if op in ("prefetch", "barrier"):
            return None
        if isinstance(expr, Load):
            storage, position = self._locate(expr)
            return storage.accumulator(position) if expr in self.accumulators else storage.read(position)
        if op in CONDITIONALS:
            if op == "select":
                sides = [self.value(args[1]), self.value(args[2])]  # Both must be valid.
                first = bool(self.value(args[0]))
                exact = not expr.is_index and args[2 - first].is_index
                return semantics.convert(sides[1 - first], expr.dtype) if exact else sides[1 - first]
            chosen = args[1] if self.value(args[0]) else args[2]
            return self.value(chosen) if expr.is_index else self.data(chosen, expr.dtype)
        if expr.dtype == "bool" and op in ("and", "or"):
            left = self.value(args[0])
            return self.value(args[1]) if bool(left) == (op == "and") else left
        if op == "sort":
            return self._sort(sort_of(expr))
        if op in ("checked", "assert"):
            return self._check(expr)
        if op in _CALLS:
            result = self._call(self, expr, False)
            self._values = {}
            return result
        if op == "argument":
            return self.data(args[0], expr.dtype)
        if expr.is_index and len(args) == 1:
            return int(self.value(args[0]))
        if op in semantics.INDEX_OPERATORS and args[0].is_index and args[1].is_index:
            result = semantics.INDEX_OPERATORS[op](self.value(args[0]), self.value(args[1]))
            return result if expr.is_index else semantics.convert(result, "bool")
        return semantics.apply(op, expr.dtype, *[self.data(arg, operand_dtype(expr)) for arg in args])

    def _check(self, check: Expr) -> int:
        value, message = int(self.value(check.args[0])), text_of(check.args[-1])
        if check.op == "assert" and not value:
            raise TenloomError(message)
        if check.op == "checked" and not 0 <= value < (extent := self.value(check.args[1])):
            raise BoundsError(f"{message}: the index is {value} and the extent is {extent}")
        return value

    def note_write(self, storage: Allocation, position: int, changes: bool) -> None:
        """Tell those who watch for races of a write."""
        for watcher, agent in self.roles:
            watcher.write(agent, storage, position, changes)
