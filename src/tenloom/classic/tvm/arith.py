"""`tvm.arith`."""

import contextlib
import enum
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.arith.analyzer import Analyzer as _Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span, sweep
from tenloom.base.errors import ArgumentError
from tenloom.base.limits import deep_recursion
from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var, all_same
from tenloom.ir.stmt import Range
from tenloom.ir.visit import substitute

__all__ = [
    "Analyzer",
    "ConstIntBound",
    "IntSet",
    "IntervalSet",
    "ModularSet",
    "ProofStrength",
    "detect_linear_equation",
]


class _Bounds(NamedTuple):
    min_value: int
    max_value: int


class ConstIntBound(_Bounds):
    """The least and the greatest value, both included."""

    POS_INF = 2**63 - 1
    NEG_INF = -POS_INF


class ModularSet(NamedTuple):
    """The integers `coeff * x + base`."""

    coeff: int
    base: int


class IntervalSet:
    """The integers from one expression to another, both included."""

    def __init__(self, min_value: Any, max_value: Any) -> None:
        self.min_value, self.max_value = ops.convert(min_value), ops.convert(max_value)

    @staticmethod
    def single_point(point: Any) -> "IntervalSet":
        """Return the set of one value."""
        return IntervalSet(point, point)


IntSet = IntervalSet


class ProofStrength(enum.IntEnum):
    """Every proof here uses symbolic bounds, so it has both strengths."""

    DEFAULT = 0
    SYMBOLIC_BOUND = 1


def _form(expr: Any) -> Linear:
    return form_of(ops.as_index(ops.convert_index(expr, "the expression")))


def detect_linear_equation(expr: Any, var_list: Sequence[Var]) -> list[Expr]:
    """Return the coefficient of each variable and then the rest, or nothing if the expression is not linear in them."""
    rest, found = _form(expr), []
    for var in var_list:
        if (stride := rest.stride(var)) is None or not stride.to_expr().free.isdisjoint(var_list):
            return []
        rest -= stride * Linear.of_atom(var)
        found.append(stride.to_expr())
    return [*found, rest.to_expr()]


class Analyzer:
    """Simplifies and proves, with what it has been told of variables."""

    def __init__(self) -> None:
        self._values: dict[Var, Expr] = {}
        self._bounds: dict[Var, list[Expr]] = {}
        self._constraints: list[Expr] = []

    @property
    def _known(self) -> _Analyzer:
        return _Analyzer().assuming(*itertools.chain(*self._bounds.values()), *self._constraints)

    def _bound(self, var: Var, conditions: list[Expr], override: bool) -> None:
        if not override and not all_same(self._bounds.get(var, conditions), conditions):
            raise ArgumentError.here(
                f"{var} has other bounds already", "Pass True as the next argument to replace them."
            )
        self._bounds[var] = conditions

    def _resolved(self, expr: Any) -> Expr:
        return substitute(ops.convert(expr), self._values)

    def bind(self, var: Var, expr: Any, allow_override: bool = False) -> None:
        """Give a variable a value, or a `Range`."""
        if isinstance(expr, Range):
            start, extent = self._resolved(expr.min), self._resolved(expr.extent)
            self._bound(var, [var >= start, var < start + extent], allow_override)
        else:
            self._values[var] = self._resolved(expr)

    def update(self, var: Var, info: ConstIntBound, override: bool = False) -> None:
        """Give a variable bounds."""
        lower = [var >= info.min_value] if info.min_value > info.NEG_INF else []
        self._bound(var, lower + ([var <= info.max_value] if info.max_value < info.POS_INF else []), override)

    @contextlib.contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        """Assume a condition within a `with` block."""
        self._constraints.append(self._resolved(constraint))
        try:
            yield
        finally:
            self._constraints.pop()

    @deep_recursion()
    def simplify(self, expr: Any, steps: int = 2) -> Expr:
        """Return a simpler expression with the same value, after so many rounds."""
        known = self._known
        return functools.reduce(lambda result, _: known.simplify(result), range(steps), self._resolved(expr))

    rewrite_simplify = canonical_simplify = simplify

    @deep_recursion()
    def can_prove(self, expr: Any, strength: ProofStrength = ProofStrength.DEFAULT) -> bool:
        """Tell whether a condition is certainly true."""
        return self._known.holds(self._resolved(expr))

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        """Tell whether two expressions certainly have the same value."""
        return self.simplify(lhs) is self.simplify(rhs) or self.can_prove(ops.binary("eq", lhs, rhs))

    @deep_recursion()
    def const_int_bound(self, expr: Any) -> ConstIntBound:
        """Return bounds of an integer expression. Where none is found, it is `NEG_INF` or `POS_INF`."""
        known = self._known
        form = known.form(_form(self._resolved(expr)).to_expr())
        return ConstIntBound(
            max(known.lowest(form), ConstIntBound.NEG_INF), min(known.highest(form), ConstIntBound.POS_INF)
        )

    def modular_set(self, expr: Any) -> ModularSet:
        """Return a step that the values of an integer expression differ by, and their remainder."""
        form = _form(self.simplify(expr))
        step = math.gcd(*form.terms.values())
        return ModularSet(step, form.const % step if step else form.const)

    def int_set(self, expr: Any, dom_map: Mapping[Var, IntervalSet]) -> IntervalSet:
        """Return bounds of an integer expression, as some variables run over their intervals."""
        spans = {var: Span(_form(each.min_value), _form(each.max_value)) for var, each in dom_map.items()}
        known = self._known
        for var, (low, high) in spans.items():
            known = known.within(var, low.to_expr(), (high - low + 1).to_expr())
        if (span := sweep(known, _form(self._resolved(expr)), spans)) is None:
            return IntervalSet(ConstIntBound.NEG_INF, ConstIntBound.POS_INF)
        return IntervalSet(*(self.simplify(end.to_expr()) for end in span))


add_submodules(__name__, "analyzer int_set pattern")
__getattr__ = absent.attributes(__name__)
