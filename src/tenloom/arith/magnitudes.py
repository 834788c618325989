"""Bounds on how far an index can get from zero, as polynomials in a function's sizes and scalars.

They are looser than spans, but take no proofs to find, and can be evaluated in floats, which do not wrap.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tenloom.arith.facts import Facts
from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.base.limits import MAX_SIZE
from tenloom.ir import ops
from tenloom.ir.expr import CONDITIONALS, Expr, Var

# What a variable is taken to be, to choose the smaller of two bounds.
_LARGE = 1 << 24


@dataclass(frozen=True, eq=False)
class Factor:
    """`max(sign * value, 0)`. With the sign 0, it is the reciprocal of `max(value, 1)`."""

    value: Expr
    sign: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factor) and self.value is other.value and self.sign == other.sign

    def __hash__(self) -> int:
        return hash((id(self.value), self.sign))

    def to_expr(self) -> Expr:
        """Return the value in float64."""
        real = ops.cast("float64", self.value)
        return ops.binary("max", real * self.sign, 0) if self.sign else 1 / ops.binary("max", real, 1)


class Polynomial:
    """A sum of products of factors, each with a positive coefficient. Never changed once made."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[tuple[Factor, ...], int]) -> None:
        self.terms = terms

    @staticmethod
    def of(constant: int) -> Polynomial:
        """Return a constant, or zero for a negative one."""
        return Polynomial({(): constant} if constant > 0 else {})

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial(self.terms | {key: self.terms.get(key, 0) + each for key, each in other.terms.items()})

    def __or__(self, other: Polynomial) -> Polynomial:
        """Return a polynomial that is never below either."""
        return Polynomial(self.terms | {key: max(self.terms.get(key, 0), each) for key, each in other.terms.items()})

    def __mul__(self, other: Polynomial) -> Polynomial:
        total = Polynomial({})
        for factors, times in self.terms.items():
            total += Polynomial({factors + key: times * each for key, each in other.terms.items()})
        return total

    def at(self, values: Mapping[Expr, int], default: int) -> int:
        """Return the greatest value where no variable is further from zero than is given."""
        return sum(
            times * math.prod(values.get(each.value, default) for each in factors if each.sign)
            for factors, times in self.terms.items()
        )

    def to_expr(self) -> Expr:
        """Return the value in float64."""
        products = (
            math.prod((each.to_expr() for each in factors), start=ops.const(times, "float64"))
            for factors, times in self.terms.items()
        )
        return ops.convert(sum(products))


class Magnitudes:
    """The bounds at one point of a function. `known` is what holds on entry."""

    def __init__(self, known: Facts, inner: Mapping[Var, Mapping[int, Polynomial]] | None = None) -> None:
        self._known, self._inner = known, inner or {}
        self._found: dict[tuple[Expr, int], Polynomial] = {}

    def between(self, var: Var, first: Linear, last: Linear) -> Magnitudes:
        """Return the bounds where one more variable is defined."""
        return Magnitudes(self._known, {**self._inner, var: {-1: self.above(-first), 1: self.above(last)}})

    def above(self, form: Linear) -> Polynomial:
        """Return a bound that an index never exceeds."""
        total = Polynomial.of(form.const)
        for atom, coefficient in form.terms.items():
            key = atom, 1 if coefficient > 0 else -1
            if key not in self._found:
                self._found[key] = self._above_atom(*key)
            total += Polynomial.of(abs(coefficient)) * self._found[key]
        return total

    def _above_atom(self, atom: Expr, sign: int) -> Polynomial:
        op = atom.op
        if isinstance(atom, Var):
            if atom in self._inner:
                return self._inner[atom][sign]
            never = self._known.interval(Linear(0, {atom: sign}))[1] <= 0
            return Polynomial({} if never else {(Factor(atom, sign),): 1})
        if op == "index":
            data = atom.args[0]
            if data.op == "reinterpret" and data.args[0].is_index:  # Wrapping can only bring it nearer to zero.
                return self.above(form_of(data.args[0])) | self.above(-form_of(data.args[0]))
            return Polynomial.of(sign * dtypes.integer_range(data.dtype)[sign > 0])
        if op == "checked":
            return self.above(form_of(atom.args[1])) if sign > 0 else Polynomial({})
        a, b = (form_of(arg) for arg in atom.args[-2:])
        if op == "mul":
            return self.above(a) * self.above(b * sign) | self.above(-a) * self.above(b * -sign)
        if op == ("min" if sign > 0 else "max"):
            return min(self.above(a * sign), self.above(b * sign), key=lambda each: each.at({}, _LARGE))
        if op in ("min", "max") or op in CONDITIONALS:
            return self.above(a * sign) | self.above(b * sign)
        if op in ("mod", "floormod"):
            return self.above((a if op == "mod" else b) * sign)
        return self._above_quotient(a * sign, atom.args[1]) + Polynomial.of(-sign * bool(self.above(-a).terms))

    def _above_quotient(self, dividend: Linear, divisor: Expr) -> Polynomial:
        form, bound = form_of(divisor), self.above(dividend)
        if not form.terms and form.const > 0:
            return Polynomial({key: -(-each // form.const) for key, each in bound.terms.items()})
        if self.above(-form).terms:
            bound |= self.above(-dividend) + Polynomial.of(1)
        varies = divisor.reads or not self._inner.keys().isdisjoint(divisor.free)
        return bound if varies else bound * Polynomial({(Factor(divisor, 0),): 1})

    def largest_sizes(self, bound: Polynomial) -> dict[Expr, int]:
        """Return the greatest value of each size in a bound."""
        values = {each.value for factors in bound.terms for each in factors}
        return {value: MAX_SIZE for value in values if self._known.is_size(value)}
