"""`tvm.arith`."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tenloom.arith import analyzer
from tenloom.base import dtypes
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Range
from tenloom.ir.visit import substitute

__all__ = ["Analyzer", "ConstIntBound"]


class ConstIntBound(NamedTuple):
    """The least and the greatest value, both included."""

    min_value: int
    max_value: int


class Analyzer:
    """Simplifies and proves, with what it has been told of variables."""

    def __init__(self) -> None:
        self._known = analyzer.Analyzer()
        self._values: dict[Var, Expr] = {}

    def _resolved(self, expr: Any) -> Expr:
        return substitute(ops.convert(expr), self._values)

    def bind(self, var: Var, expr: Any) -> None:
        """Give a variable a value, or a `Range`."""
        if isinstance(expr, Range):
            self._known = self._known.within(var, self._resolved(expr.min), self._resolved(expr.extent))
        else:
            self._values[var] = self._resolved(expr)

    def update(self, var: Var, info: ConstIntBound) -> None:
        """Give a variable bounds."""
        self._known = self._known.assuming(var >= info.min_value, var <= info.max_value)

    @contextlib.contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        """Assume a condition within a `with` block."""
        outer, self._known = self._known, self._known.assuming(self._resolved(constraint))
        try:
            yield
        finally:
            self._known = outer

    @deep_recursion()
    def simplify(self, expr: Any) -> Expr:
        """Return a simpler expression with the same value."""
        return self._known.simplify(self._resolved(expr))

    rewrite_simplify = canonical_simplify = simplify

    @deep_recursion()
    def can_prove(self, expr: Any) -> bool:
        """Tell whether a condition is certainly true."""
        return self._known.holds(self._resolved(expr))

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        """Tell whether two expressions certainly have the same value."""
        return self.simplify(lhs) is self.simplify(rhs) or self.can_prove(ops.binary("eq", lhs, rhs))

    @deep_recursion()
    def const_int_bound(self, expr: Any) -> ConstIntBound:
        """Return bounds of an integer expression. Where none is found, it is that of int64."""
        form = self._known.form(ops.as_index(ops.convert_index(self._resolved(expr), "the expression")))
        least, greatest = dtypes.integer_range("int64")
        return ConstIntBound(max(self._known.lowest(form), least), min(self._known.highest(form), greatest))
