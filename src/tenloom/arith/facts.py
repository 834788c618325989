"""What is known about indices at one point of a program, and what follows from it.

A proof eliminates the innermost atom of a form with a fact about that atom, and repeats. It is sound,
incomplete and bounded in work: there is no solver.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import Any, Self

from tenloom.arith.linear import Linear, factors, form_of, monomial, order
from tenloom.base import dtypes
from tenloom.base.limits import MAX_SIZE
from tenloom.ir.expr import CONDITIONALS, VSCALE, Expr, IntImm, SizeVar, Var

# Bounds are Python integers, or infinite floats.
Bound = Any
Interval = tuple[Bound, Bound]
_EVERYTHING: Interval = (-math.inf, math.inf)

_STEPS_PER_PROOF = 120


def _times(a: Bound, b: Bound) -> Bound:
    return 0 if a == 0 or b == 0 else a * b


def _floor_divide(a: Bound, b: Bound) -> Bound:
    if isinstance(a, float):
        return a
    return -(a < 0) if isinstance(b, float) else a // b


class Facts:
    """Ranges of atoms and inequalities between them. Learning something returns a new object."""

    def __init__(self) -> None:
        self._levels: dict[Var, int] = {}
        self._ranges: dict[Expr, Interval] = {}
        self._relations: dict[Expr, tuple[Linear, ...]] = {}  # Keyed by their innermost atom.
        self._sizes: frozenset[Expr] = frozenset()  # Plain variables that are dimensions of arrays.
        self._steps = 0
        self._forget_results()

    def _forget_results(self) -> None:
        self._intervals: dict[Expr, Interval] = {}
        self._proofs: dict[Hashable, bool] = {}

    def _fork(self) -> Self:
        fork = object.__new__(type(self))
        fork._levels, fork._sizes, fork._steps = self._levels, self._sizes, 0
        fork._ranges, fork._relations = self._ranges.copy(), self._relations.copy()
        fork._forget_results()
        return fork

    def _declare(self, var: Var) -> None:
        self._levels = {**self._levels, var: len(self._levels) + 1}

    def innermost(self, form: Linear) -> Expr:
        """Return the atom of a form that depends on the most recently bound variable."""
        if len(form.terms) == 1:
            return next(iter(form.terms))
        levels = self._levels

        def rank(atom: Expr) -> tuple[int, int]:
            return max([levels.get(var, 0) for var in atom.free], default=0), atom.depth

        ranks = [(rank(atom), atom) for atom in form.terms]
        top = max([pair[0] for pair in ranks])
        tied = [atom for atom_rank, atom in ranks if atom_rank == top]
        return tied[0] if len(tied) == 1 else max(tied, key=order)

    def _learn(self, form: Linear) -> None:
        """Record that `form >= 0`."""
        # Memory may change between here and where the fact would be used.
        if not form.terms or any(atom.reads for atom in form.terms) or self.interval(form)[0] >= 0:
            return
        for atom, coefficient in form.terms.items():
            if atom.op == ("min" if coefficient > 0 else "max"):
                for arg in atom.args:
                    self._learn(form.without(atom).plus(form_of(arg), coefficient))
                return
        form = form.reduced()
        atom = self.innermost(form)
        coefficient, rest = form.terms[atom], form.without(atom)
        low, high = self.atom_interval(atom)
        if rest.terms:
            self._relations[atom] = (*self._relations.get(atom, ()), form)
            extreme = high if coefficient > 0 else low
            if isinstance(extreme, int):
                self._learn(rest + coefficient * extreme)
        slack = self.interval(rest)[1]
        if isinstance(slack, int):
            if coefficient > 0:
                self._ranges[atom] = max(low, -(slack // coefficient)), high
            else:
                self._ranges[atom] = low, min(high, slack // -coefficient)
            self._forget_results()
        self._learn_about_operands(atom, coefficient, rest)

    def _learn_about_operands(self, atom: Expr, coefficient: int, rest: Linear) -> None:
        if atom.op == "floordiv" and abs(coefficient) == 1:
            dividend, divisor = map(form_of, atom.args)
            if not divisor.terms and divisor.const > 0:
                scaled = rest * divisor.const
                self._learn(dividend + scaled if coefficient > 0 else scaled + (divisor.const - 1) - dividend)
        elif atom.op == "mul" and self.atom_interval(atom)[0] >= 1:
            parts = [form_of(factor) for factor in factors(atom)]
            if all(self.interval(part)[0] >= 0 for part in parts):
                for part in parts:
                    self._learn(part - 1)

    def interval(self, form: Linear) -> Interval:
        """Bound a form by the range of each atom alone. Quick, and blind to relations."""
        low = high = form.const
        for atom, coefficient in form.terms.items():
            least, greatest = self._intervals.get(atom) or self.atom_interval(atom)
            if coefficient < 0:
                least, greatest = greatest, least
            low += coefficient * least
            high += coefficient * greatest
        return low, high

    def atom_interval(self, atom: Expr) -> Interval:
        """Return the range of one atom."""
        found = self._intervals.get(atom)
        if found is None:
            if type(atom) is Var:
                found = self._intervals[atom] = self._ranges.get(atom, _EVERYTHING)
                return found
            low, high = self._structural_interval(atom)
            known_low, known_high = self._ranges.get(atom, _EVERYTHING)
            found = self._intervals[atom] = max(low, known_low), min(high, known_high)
        return found

    def _structural_interval(self, atom: Expr) -> Interval:
        op = atom.op
        if op == "var":
            return (int(atom is VSCALE), math.inf) if isinstance(atom, SizeVar) else _EVERYTHING
        if op == "index":
            sides = atom.args[0].args[1:] if atom.args[0].op in CONDITIONALS else ()
            if len(values := [side.value for side in sides if isinstance(side, IntImm)]) == 2:
                return min(values), max(values)
            narrow = dtypes.BITS[atom.args[0].dtype] < 64 and not atom.args[0].is_index
            return dtypes.integer_range(atom.args[0].dtype) if narrow else _EVERYTHING
        if op == "checked":
            return 0, max(0, self.interval(form_of(atom.args[1]))[1] - 1)
        (a_low, a_high), (b_low, b_high) = [self.interval(form_of(arg)) for arg in atom.args[-2:]]
        if op in CONDITIONALS:
            return min(a_low, b_low), max(a_high, b_high)
        if op == "min":
            return min(a_low, b_low), min(a_high, b_high)
        if op == "max":
            return max(a_low, b_low), max(a_high, b_high)
        if op == "mul":
            corners = [_times(a, b) for a in (a_low, a_high) for b in (b_low, b_high)]
            return min(corners), max(corners)
        if op == "floordiv" and b_low >= 0:
            corners = [_floor_divide(a, b) for a in (a_low, a_high) for b in (max(b_low, 1), max(b_high, 1))]
            corners += [0] * (b_low == 0)
            return min(corners), max(corners)
        if op == "floormod" and b_low >= 0:
            return 0, max(0, min(b_high - 1, a_high if a_low >= 0 else math.inf))
        largest = max(-b_low, b_high) if op == "floormod" else max(-a_low, a_high)
        return -largest, largest

    def proves(self, form: Linear) -> bool:
        """Tell whether `form >= 0` certainly holds."""
        low, high = self.interval(form)
        if low >= 0 or high < 0:
            return bool(low >= 0)
        key = form.const, frozenset(form.terms.items())
        if key not in self._proofs:
            known = self._with_bounded_sizes(form) if form.const >= MAX_SIZE else self
            known._steps = _STEPS_PER_PROOF
            self._proofs[key] = bool(known._lowest(form, 0) >= 0)
        return self._proofs[key]

    def is_size(self, expr: Expr) -> bool:
        """Tell whether an expression is a variable from 0 to `MAX_SIZE`."""
        return isinstance(expr, SizeVar) or expr in self._sizes

    def _with_bounded_sizes(self, form: Linear) -> Self:
        """Ranges leave `MAX_SIZE` out, since a constant bound would be used to size buffers and to unroll loops."""
        forms = form, *(fact for facts in self._relations.values() for fact in facts)
        fork = self._fork()
        for var in filter(self.is_size, {var for each in forms for atom in each.terms for var in atom.free}):
            low, high = self.atom_interval(var)
            fork._ranges[var] = low, min(high, MAX_SIZE)
        return fork

    def lowest(self, form: Linear) -> Bound:
        """Return the best lower bound found, using relations too. One beyond every size counts as none."""
        self._steps = _STEPS_PER_PROOF
        bound = self._lowest(form, math.inf)
        return -math.inf if form.terms and bound < -MAX_SIZE else bound

    def highest(self, form: Linear) -> Bound:
        """Return the best upper bound found, using relations too."""
        return -self.lowest(-form)

    def _lowest(self, form: Linear, enough: Bound) -> Bound:
        best, ceiling = self.interval(form)
        enough = min(enough, ceiling)
        if best >= enough or self._steps <= 0:
            return best
        if not any(atom.args or atom in self._relations for atom in form.terms):
            return best
        self._steps -= 1
        atom = self.innermost(form)
        coefficient, rest = form.terms[atom], form.without(atom)
        for fact in self._bounding(atom, coefficient > 0):
            scale = abs(fact.terms[atom])
            bound = self._lowest((form * scale).plus(fact, -abs(coefficient)), (enough - 1) * scale + 1)
            best = max(best, -_floor_divide(-bound, scale))
            if best >= enough:
                return best
        if atom.op in ("min", "max") or atom.op in CONDITIONALS:
            cases = [self._lowest(rest.plus(form_of(arg), coefficient), enough) for arg in atom.args[-2:]]
            either_will_do = atom.op == ("max" if coefficient > 0 else "min")
            best = max(best, max(cases) if either_will_do else min(cases))
        elif atom.op == "floordiv" and coefficient < 0 and best < (goal := min(enough, 0)):
            dividend, divisor = map(form_of, atom.args)
            least = self.interval(rest)[0]
            # The quotient is small enough if the dividend is below this many divisors.
            if coefficient == -1:
                times = rest - goal + 1
            elif isinstance(least, int):
                times = Linear((least - goal) // -coefficient + 1)
            else:
                return best
            positive = divisor.terms and self.interval(divisor)[0] >= 1
            if positive and self._lowest(divisor * times - 1 - dividend, 0) >= 0:
                best = goal
        return best

    def _bounding(self, atom: Expr, from_below: bool) -> Iterator[Linear]:
        """Yield non-negative forms that bound `atom` on one side."""
        for fact in (*reversed(self._relations.get(atom, ())), *self._definition(atom, from_below)):
            coefficient = fact.terms.get(atom, 0)
            if coefficient and (coefficient > 0) == from_below:
                yield fact
        low, high = self.atom_interval(atom)
        if isinstance(low if from_below else high, int):
            yield Linear(-low, {atom: 1}) if from_below else Linear(high, {atom: -1})

    def _rounded_bounds(self, atom: Expr, from_below: bool) -> Iterator[Linear]:
        """Yield bounds on a factor that keep its rounding, which its cofactor would magnify."""
        return iter(())

    def _definition(self, atom: Expr, from_below: bool) -> Iterator[Linear]:
        """Yield what holds of a compound atom by the meaning of its operator."""
        itself = Linear.of_atom(atom)
        if atom.op in ("floordiv", "floormod"):
            dividend, divisor = map(form_of, atom.args)
            if self.interval(divisor)[0] < 1:
                return
            if atom.op == "floordiv" and not divisor.terms:
                remainder = dividend.plus(itself, -divisor.const)
                yield remainder
                yield divisor - 1 - remainder
                return
            if atom.op == "floormod" and divisor.terms:
                yield divisor - 1 - itself
            if self.interval(dividend)[0] >= 0:
                yield dividend - itself
        elif atom.op == "checked":
            yield form_of(atom.args[1]) - 1 - itself
        elif atom.op == "mul":
            parts = factors(atom)
            if all(part.op not in ("add", "sub", "const") for part in parts):
                inner = self.innermost(Linear(0, dict.fromkeys(parts, 1)))
                position = [part is inner for part in parts].index(True)
                cofactor = form_of(monomial(parts[:position] + parts[position + 1 :]))
                if self.interval(cofactor)[0] >= 0:
                    for fact in (*self._rounded_bounds(inner, from_below), *self._bounding(inner, from_below)):
                        yield fact * cofactor
