"""The simplifier: it rewrites expressions using what is known where they stand.

Only indices and conditions are rearranged. Arithmetic on data keeps its order and its rounding.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Self

from tenloom.arith.division import divide, recombine
from tenloom.arith.facts import Facts
from tenloom.arith.linear import Linear, alternatives, form_of, inequality, margin, operation, order
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.branches import shared_conditionals
from tenloom.ir.expr import (
    COMPARISONS,
    CONDITIONALS,
    FALSE,
    INDEX_DTYPES,
    TRUE,
    Expr,
    IntImm,
    Load,
    Var,
    constant_value,
    node,
)
from tenloom.ir.visit import rebuilt

_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}
_LONGEST_CHOSEN_LOOP = 2**31 - 1  # Beyond this, a bound is only that of the dtype.


def negated(condition: Expr) -> Expr:
    """Return the opposite condition, with the negation pushed inwards where that is exact."""
    if condition.op == "not":
        return condition.args[0]
    if condition.op in ("and", "or"):
        return node("or" if condition.op == "and" else "and", "bool", *map(negated, condition.args))
    if condition.op in COMPARISONS and condition.args[0].dtype not in dtypes.FLOATS:
        return node(_OPPOSITES[condition.op], "bool", *condition.args)
    return ops.unary("not", condition)


class Analyzer(Facts):
    """Simplifies and proves at one point of a program."""

    # The conditionals that were simplified before a branch, since both of its sides use them.
    _settled: Mapping[Expr, Expr] = MappingProxyType({})

    def _fork(self) -> Self:
        fork = super()._fork()
        fork._settled = self._settled
        return fork

    def _forget_results(self) -> None:
        super()._forget_results()
        self._forms: dict[Expr, Linear] = {}
        self._simplified: dict[Expr, Expr] = {}

    def within(self, var: Var, start: Expr, extent: Expr) -> Analyzer:
        """Return the analyzer for the body of a loop."""
        first, count = self.form(start), self.form(extent)
        inner = self._fork()
        inner._declare(var)
        if not (first.terms or count.terms or var in self._ranges) and count.const > 0 and type(var) is Var:
            inner._ranges[var] = first.const, first.const + count.const - 1
            return inner
        offset = Linear.of_atom(var) - first
        inner._learn(count - 1)
        inner._learn(offset)
        inner._learn(count - 1 - offset)
        # Nothing is learned of memory, but a choice between constants has a bound wherever it is evaluated.
        is_chosen = extent.reads and all(atom.op == "index" and atom.args[0].op in CONDITIONALS for atom in count.terms)
        if is_chosen and (most := self.interval(count)[1]) < _LONGEST_CHOSEN_LOOP:
            inner._learn(-offset + (most - 1))
        return inner

    def with_range(self, var: Var, start: Expr, extent: Expr, limit: int | None) -> Analyzer:
        """Like `within`, but quick, since it keeps only the constant bounds of the variable."""
        (low, latest), count = self.interval(form_of(start)), self.interval(form_of(extent))[1]
        inner = self._fork()
        inner._ranges[var] = low, latest + (count if limit is None else min(count, limit)) - 1
        return inner

    def assuming(self, *conditions: Expr) -> Analyzer:
        """Return the analyzer for code that runs only where the conditions hold."""
        inner = self
        for condition in conditions:
            for part in ops.conjuncts(condition):
                margins = [margin(part)]
                if part.op == "eq":
                    margins = [margin(node(op, "bool", *part.args)) for op in ("le", "ge")]
                elif part.op == "ne" and all(arg.is_index for arg in part.args):
                    gap = form_of(part.args[0]) - form_of(part.args[1])
                    margins = [side - 1 for side in (gap, -gap) if inner.proves(side)]
                for form in margins:
                    if form is not None:
                        inner = inner._fork() if inner is self else inner
                        inner._learn(form)
        return inner

    def with_sizes(self, sizes: Iterable[Expr]) -> Analyzer:
        """Return the analyzer that knows these to be extents of real arrays."""
        symbolic, inner = [size for size in sizes if size.free], self._fork()
        inner._sizes |= {size for size in symbolic if isinstance(size, Var)}
        return inner.assuming(*(size >= 0 for size in symbolic))

    def holds(self, condition: Expr) -> bool:
        """Tell whether a condition is certainly true."""
        return self.simplify(condition) is TRUE

    def _rounded_bounds(self, atom: Expr, from_below: bool) -> Iterator[Linear]:
        if atom.op == "floordiv" and not from_below and (divisor := constant_value(atom.args[1]) or 0) > 0:
            for fact in self._relations.get(dividend := atom.args[0], ()):
                if fact.terms[dividend] == -1:
                    yield divide(self, fact.without(dividend), Linear(divisor))[0] - Linear.of_atom(atom)

    def simplify(self, expr: Expr) -> Expr:
        """Return an expression with the same value here."""
        if not expr.args and not isinstance(expr, Var):
            return expr
        result = self._simplified.get(expr)
        if result is None:
            result = self.form(expr).to_expr() if expr.is_index else self._simplify_data(expr)
            self._simplified[expr] = result
        return result

    def form(self, index: Expr) -> Linear:
        """Return the normal form of an index."""
        if isinstance(index, IntImm):
            return form_of(index)
        result = self._forms.get(index)
        if result is None:
            result = self._forms[index] = self._pinned(self._normalize(index))
        return result

    def _pinned(self, form: Linear) -> Linear:
        """Replace each atom that has only one possible value."""
        for atom, coefficient in form.terms.items():
            low, high = self.atom_interval(atom)
            if low == high and not atom.reads:
                return self._pinned(form.without(atom) + coefficient * low)
        return form

    def _normalize(self, index: Expr) -> Linear:
        op = index.op
        if op == "var":
            return form_of(index)
        if op == "cast":
            return self.form(index.args[0])
        if op in CONDITIONALS:
            chosen = self._simplify_conditional(index)
            return Linear.of_atom(chosen) if chosen.op in CONDITIONALS else form_of(chosen)
        if op in ("index", "checked"):
            return self._normalize_data_index(index)
        left, right = self.form(index.args[0]), self.form(index.args[1])
        if op in ("add", "sub"):
            return recombine(self, left + right if op == "add" else left - right)
        if op == "mul":
            return left * right
        if op in ("min", "max"):
            return self.extremum(op, left, right)
        if op.startswith("floor") or (self.proves(left) and self.proves(right)):
            return divide(self, left, right)[op.endswith("mod")]
        return form_of(ops.fold(operation(op, left.to_expr(), right.to_expr())))

    def _normalize_data_index(self, index: Expr) -> Linear:
        args = [self.simplify(arg) for arg in index.args]
        if args[0].is_index or isinstance(args[0], IntImm):
            value = form_of(args[0])
            if index.op == "index" or (self.proves(value) and self.proves(form_of(args[1]) - 1 - value)):
                return value
        return Linear.of_atom(index.with_args(args))

    def extremum(self, op: str, left: Linear, right: Linear) -> Linear:
        """Return the normal form of the `min` or `max` of two forms."""
        sign = 1 if op == "min" else -1
        for one, other in ((left, right), (right, left)):
            if self.proves((other - one) * sign):
                return one
        kept: list[Linear] = []
        for form in (*alternatives(op, left), *alternatives(op, right)):
            if not any(self.proves((form - other) * sign) for other in kept):
                kept = [*(other for other in kept if not self.proves((other - form) * sign)), form]
        ordered = sorted((form.to_expr() for form in kept), key=order)
        return form_of(functools.reduce(functools.partial(operation, op), ordered))

    def _simplify_data(self, expr: Expr) -> Expr:
        op = expr.op
        if op in CONDITIONALS:
            return self._simplify_conditional(expr)
        if expr.dtype == "bool" and op in ("and", "or"):
            first = self.simplify(expr.args[0])
            undecided = self.assuming(first if op == "and" else negated(first))
            second = undecided.simplify(expr.args[1])
            return first if first is second else ops.fold(node(op, "bool", first, second))
        args = [self.simplify(arg) for arg in expr.args]
        if isinstance(expr, Load):
            return expr.with_args(args)
        exact = node(op, expr.dtype, *args)
        if ops.on_indices(exact) and (ops.on_indices(expr) or self._fit(ops.operand_dtype(expr), exact, *args)):
            return self._compare(exact) if op in COMPARISONS else self.simplify(exact)
        if op == "not" and expr.dtype == "bool":
            opposite = negated(args[0])
            return opposite if opposite.op == "not" else self.simplify(opposite)
        is_wrap = op in ("cast", "reinterpret") and expr.dtype in INDEX_DTYPES and args[0].is_index
        if is_wrap and self._fit(expr.dtype, args[0]):
            return args[0]
        result = rebuilt(expr, args)
        return self.simplify(result) if result.is_index and result is not expr else result

    def _fit(self, dtype: str, *values: Expr) -> bool:
        """Tell whether wrapping to a dtype would change none of the indices among some values."""
        least, greatest = dtypes.integer_range(dtype)
        ranges = [self.interval(form_of(value)) for value in values if value.is_index]
        return all(least <= low and high <= greatest for low, high in ranges)

    def _simplify_conditional(self, expr: Expr) -> Expr:
        if expr in self._settled:
            return self._settled[expr]
        condition = self.simplify(expr.args[0])
        if isinstance(condition, IntImm):
            return self.simplify(ops.fold(expr.with_args([condition, *expr.args[1:]])))
        # A select evaluates both sides, so their reads must stay valid without the condition.
        lazy = expr.op == "if_then_else" or not expr.reads
        sides = [self.assuming(condition), self.assuming(negated(condition))] if lazy else [self, self]
        if forks := [side for side in sides if side is not self]:
            shared = {**self._settled, **{part: self.simplify(part) for part in shared_conditionals(expr)}}
            for fork in forks:
                fork._settled = shared
        return ops.fold(expr.with_args([condition, *map(Analyzer.simplify, sides, expr.args[1:])]))

    def _compare(self, comparison: Expr) -> Expr:
        form = margin(comparison)
        if form is not None:
            return self.non_negative(recombine(self, form))
        gap = form_of(comparison.args[0]) - form_of(comparison.args[1])
        if self.proves(gap - 1) or self.proves(-gap - 1):
            return FALSE if comparison.op == "eq" else TRUE
        if self.proves(gap) and self.proves(-gap):
            return TRUE if comparison.op == "eq" else FALSE
        return comparison

    def non_negative(self, form: Linear) -> Expr:
        """Return the simplest condition for `form >= 0`."""
        form = form.reduced()
        if self.proves(form):
            return TRUE
        return FALSE if self.proves(-form - 1) else inequality(form)
