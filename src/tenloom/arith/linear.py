"""The normal form of an index: a constant plus a sum of atoms with integer coefficients.

An atom is a variable, a division, a remainder, a minimum, a maximum, a conditional, a value read
from memory, or a product of those.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from tenloom.ir.expr import ONE, Expr, IntImm, Var, index_const, node

# Multiplying out stops here, since powers of sums grow exponentially.
_MOST_PRODUCT_TERMS = 64
_MOST_ALTERNATIVES = 8


class Linear:
    """`const + sum(coefficient * atom)`. No coefficient is zero. Never changed once made."""

    __slots__ = ("const", "terms")

    def __init__(self, const: int = 0, terms: dict[Expr, int] | None = None) -> None:
        self.const = const
        self.terms = terms if terms is not None else {}

    @staticmethod
    def of_atom(atom: Expr) -> Linear:
        """Return the form of one atom."""
        return Linear(0, {atom: 1})

    def plus(self, other: Linear, times: int = 1) -> Linear:
        """Return `self + times * other`."""
        if not other.terms:
            return Linear(self.const + times * other.const, self.terms)
        terms = self.terms.copy()
        for atom, coefficient in other.terms.items():
            total = terms.get(atom, 0) + times * coefficient
            if total:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Linear(self.const + times * other.const, terms)

    def __add__(self, other: Linear | int) -> Linear:
        return Linear(self.const + other, self.terms) if isinstance(other, int) else self.plus(other)

    def __sub__(self, other: Linear | int) -> Linear:
        return Linear(self.const - other, self.terms) if isinstance(other, int) else self.plus(other, -1)

    def __neg__(self) -> Linear:
        return self * -1

    def __mul__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            terms = {atom: c * other for atom, c in self.terms.items()} if other else {}
            return Linear(self.const * other, terms)
        if not other.terms:
            return self * other.const
        if not self.terms:
            return other * self.const
        if len(self.terms) * len(other.terms) > _MOST_PRODUCT_TERMS:
            return Linear.of_atom(operation("mul", self.to_expr(), other.to_expr()))
        total = (self * other.const).plus(Linear(0, other.terms), self.const)
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                total = total.plus(Linear.of_atom(monomial(factors(left) + factors(right))), a * b)
        return total

    def without(self, atom: Expr) -> Linear:
        """Return this form less one atom's term."""
        return Linear(self.const, {other: c for other, c in self.terms.items() if other is not atom})

    def same_as(self, other: Linear) -> bool:
        """Tell whether two forms are the same sum."""
        return self.const == other.const and self.terms == other.terms

    def reduced(self) -> Linear:
        """Return a form with coprime coefficients that is non-negative exactly when this one is."""
        divisor = math.gcd(*self.terms.values())
        if divisor <= 1:
            return self
        return Linear(self.const // divisor, {atom: c // divisor for atom, c in self.terms.items()})

    def stride(self, var: Var) -> Linear | None:
        """Return how much the value grows with `var`, or None if it does not grow evenly."""
        total = Linear()
        for atom, coefficient in self.terms.items():
            if atom is var:
                total += coefficient
            elif var in atom.free:
                others = [factor for factor in factors(atom) if factor is not var]
                if len(others) != len(factors(atom)) - 1 or any(var in other.free for other in others):
                    return None
                total = total.plus(form_of(monomial(others)), coefficient)
        return total

    def to_expr(self) -> Expr:
        """Return the one expression that spells this form."""
        ordered = list(self.terms.items())
        if len(ordered) > 1:
            ordered.sort(key=lambda term: (term[1] < 0, -abs(term[1]), order(term[0])))
        total: Expr | None = None
        const = self.const
        if not ordered or (ordered[0][1] < 0 and const > 0):
            total, const = index_const(const), 0
        for atom, coefficient in ordered:
            scale = coefficient if total is None else abs(coefficient)
            term = atom if scale == 1 else operation("mul", atom, index_const(scale))
            total = term if total is None else operation("add" if coefficient > 0 else "sub", total, term)
        assert total is not None
        if const:
            total = operation("add" if const > 0 else "sub", total, index_const(abs(const)))
        if total.form is None:
            total.form = self
        return total

    def __repr__(self) -> str:
        return repr(self.to_expr())


def operation(op: str, left: Expr, right: Expr) -> Expr:
    """Return an operation on two indices, whose dtypes need not agree."""
    return node(op, left.dtype if left.dtype == right.dtype else "int64", left, right)


def order(expr: Expr) -> tuple[Any, ...]:
    """Return a sort key that depends only on structure and on the order variables were made in."""
    if isinstance(expr, Var):
        return (1, expr.serial)
    if isinstance(expr, IntImm):
        return (2, expr.value)
    if expr.depth > 8:
        return (-1, expr.depth, sorted(var.serial for var in expr.free))
    return (0, expr.op, [order(arg) for arg in expr.args])


def factors(atom: Expr) -> list[Expr]:
    """Return the factors of a product, or the atom alone."""
    return factors(atom.args[0]) + factors(atom.args[1]) if atom.op == "mul" else [atom]


def monomial(parts: list[Expr]) -> Expr:
    """Return the product of atoms, in their one order."""
    if not parts:
        return ONE
    return functools.reduce(lambda left, right: operation("mul", left, right), sorted(parts, key=order))


def form_of(expr: Expr) -> Linear:
    """Return an index's normal form, using nothing that is known about its variables."""
    form: Linear | None = expr.form
    if form is None:
        if isinstance(expr, IntImm):
            form = Linear(expr.value)
        elif expr.op in ("add", "sub"):
            form = form_of(expr.args[0]).plus(form_of(expr.args[1]), 1 if expr.op == "add" else -1)
        elif expr.op == "mul":
            form = form_of(expr.args[0]) * form_of(expr.args[1])
        elif expr.op == "cast":
            form = form_of(expr.args[0])
        else:
            form = Linear.of_atom(expr)
        expr.form = form
    return form


def alternatives(op: str, form: Linear) -> list[Linear]:
    """Return the forms of which `form` is the `min`, or the `max`. That may be itself alone."""
    for atom, coefficient in form.terms.items():
        if atom.op in ("min", "max") and (atom.op == op) == (coefficient > 0):
            cases = [form.without(atom).plus(form_of(arg), coefficient) for arg in atom.args]
            found = [each for case in cases for each in alternatives(op, case)]
            return found if len(found) <= _MOST_ALTERNATIVES else [form]
    return [form]


def margin(condition: Expr) -> Linear | None:
    """Return the form that is non-negative exactly when an inequality between indices holds."""
    if condition.op not in ("lt", "le", "gt", "ge") or not all(arg.is_index for arg in condition.args):
        return None
    left, right = map(form_of, condition.args)
    return (right - left if condition.op[0] == "l" else left - right) - (condition.op[1] == "t")


def inequality(form: Linear) -> Expr:
    """Spell `form >= 0` with positive coefficients on both sides."""
    smaller = {atom: -c for atom, c in form.terms.items() if c < 0}
    larger = {atom: c for atom, c in form.terms.items() if c > 0}
    if not smaller:
        return node("ge", "bool", Linear(0, larger).to_expr(), index_const(-form.const))
    return node("lt", "bool", Linear(0, smaller).to_expr(), Linear(form.const + 1, larger).to_expr())
