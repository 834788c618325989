"""Decides whether part of a program is an instance of a tensor intrinsic, for both kinds of schedule."""

from collections.abc import Collection, Sequence
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import CONDITIONALS, ZERO, Expr, Load, Var, all_same
from tenloom.ir.visit import substitute

_COMMUTATIVE = frozenset({"add", "mul", "min", "max", "eq", "ne", "and", "or", "xor"})


class Matcher:
    """Compares expressions of the same `points`, the coordinates within a tile.

    On the way it finds the `values` of the intrinsic's unknowns, and for each of its operands the tensor
    or buffer, and the position in it that the operand starts at. Neither may vary within the tile.
    """

    def __init__(self, analyzer: Analyzer, points: frozenset[Var], unknowns: Collection[Var]) -> None:
        self._analyzer, self._points, self._unknowns = analyzer, points, unknowns
        self.values: dict[Var, Expr] = {}
        self.origins: dict[Any, tuple[Any, list[Expr]]] = {}

    def _all_same(self, mine: Sequence[Expr], theirs: Sequence[Expr]) -> bool:
        values, origins = dict(self.values), dict(self.origins)
        if len(mine) == len(theirs) and all(map(self.same, mine, theirs)):
            return True
        self.values, self.origins = values, origins
        return False

    def _unsolved(self, expr: Expr) -> list[Var]:
        return [var for var in expr.free if var in self._unknowns and var not in self.values]

    def _gap(self, mine: Expr, theirs: Expr) -> Expr:
        return self._analyzer.simplify(ops.as_index(mine) - ops.as_index(substitute(theirs, self.values)))

    def _solve(self, var: Var, value: Expr) -> bool:
        self.values[var] = value
        return value.free.isdisjoint(self._points)

    def same(self, mine: Expr, theirs: Expr) -> bool:
        """Tell whether an expression of the program has the value of one of the intrinsic."""
        unsolved = self._unsolved(theirs)
        if mine.is_index and theirs.is_index and not theirs.reads:
            if len(unsolved) == 1 and theirs.op != "mul":
                guess = self._gap(mine, substitute(theirs, {unsolved[0]: ZERO}))
                return self._solve(unsolved[0], guess) and self._gap(mine, theirs) is ZERO
            if not unsolved:
                return self._gap(mine, theirs) is ZERO
        if isinstance(theirs, Var):
            return (
                mine.dtype == theirs.dtype and self._solve(theirs, mine)
                if unsolved
                else mine is self.values.get(theirs, theirs)
            )
        if isinstance(theirs, Load):
            return (
                isinstance(mine, Load)
                and mine.op == theirs.op
                and mine.dtype == theirs.dtype
                and self._same_read(mine, theirs)
            )
        if not theirs.reads and not unsolved:
            return self._analyzer.simplify(mine) is self._analyzer.simplify(substitute(theirs, self.values))
        if mine.dtype != theirs.dtype or not (mine.op == theirs.op or {mine.op, theirs.op} == CONDITIONALS):
            return False
        return self._all_same(mine.args, theirs.args) or (
            mine.op in _COMMUTATIVE and self._all_same(mine.args[::-1], theirs.args)
        )

    def _same_read(self, mine: Load, theirs: Load) -> bool:
        extra = len(mine.indices) - len(theirs.indices)
        if extra < 0 or self._unsolved(theirs) or any(index.reads for index in theirs.indices):
            return False
        origin = list(map(self._gap, mine.indices, [*[ZERO] * extra, *theirs.indices]))
        tensor, known = self.origins.setdefault(theirs.source, (mine.source, origin))
        fixed = all(start.free.isdisjoint(self._points) for start in origin)
        return fixed and tensor is mine.source and all_same(origin, known)
