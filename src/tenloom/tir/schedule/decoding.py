"""Which variables the values of some indices determine, and how to compute them back.

An index is read like a number in a mixed radix: a term whose step exceeds the range of the others can be told from the
sum. A quotient and its remainder give back their dividend.
"""

import math
from collections.abc import Iterable, Sequence

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, factors, form_of, monomial, operation
from tenloom.ir.expr import ZERO, Expr, Var, index_const
from tenloom.ir.visit import substitute


class _Decoder:
    def __init__(self, analyzer: Analyzer, unknowns: Iterable[Var]) -> None:
        self.analyzer = analyzer
        self.variables: dict[Var, Expr] = {}
        self._unknown = set(unknowns)
        self._atoms: dict[Expr, Expr] = {}
        for var in list(self._unknown):
            low, high = analyzer.atom_interval(var)
            if low == high:
                self._learn(var, index_const(low))

    def _learn(self, atom: Expr, value: Expr) -> None:
        if isinstance(atom, Var):
            self._unknown.discard(atom)
            self.variables[atom] = value
        else:
            self._atoms[atom] = value

    def _value(self, atom: Expr) -> Expr | None:
        if atom.reads:
            return None
        if atom in self._atoms:
            return self._atoms[atom]
        return substitute(atom, self.variables) if self._unknown.isdisjoint(atom.free) else None

    def _separate(self, form: Linear) -> tuple[Linear, dict[Expr, Linear]]:
        """Return the value of the known part of a sum, and the step of each unknown in the rest."""
        known, steps = Linear(form.const), dict[Expr, Linear]()
        for atom, coefficient in form.terms.items():
            values = [self._value(part) for part in factors(atom)]
            open_parts = [part for part, value in zip(factors(atom), values, strict=True) if value is None]
            if not open_parts:
                product = Linear(coefficient)
                for value in values:
                    product = product * form_of(ZERO if value is None else value)
                known = known + product
                continue
            fixed = [part for part, value in zip(factors(atom), values, strict=True) if value is part]
            simple = len(open_parts) == 1 and len(fixed) == len(values) - 1
            unknown, step = (open_parts[0], form_of(monomial(fixed))) if simple else (atom, Linear(1))
            steps[unknown] = steps.get(unknown, Linear()).plus(step, coefficient)
        return known, steps

    def read(self, form: Linear, value: Expr) -> bool:
        """Learn one more term of a sum whose value is known, if any can be told."""
        known, steps = self._separate(form)
        for atom in sorted(steps, key=lambda atom: -abs(steps[atom].const)):
            if atom.reads:
                continue
            sign = 1 if self.analyzer.proves(steps[atom] - 1) else -1
            step, rest = steps[atom] * sign, Linear()
            for other in steps.keys() - {atom}:
                rest = rest + steps[other] * Linear.of_atom(other) * sign
            least = self.analyzer.lowest(rest)
            if least != -math.inf and self.analyzer.proves(step - 1 + least - rest):
                total = (form_of(value) - known) * sign - least
                whole = step.same_as(Linear(1))
                self._learn(atom, total.to_expr() if whole else operation("floordiv", total.to_expr(), step.to_expr()))
                return True
        return False

    def dividends(self) -> list[tuple[Linear, Expr]]:
        """Return the sums whose quotient and remainder are both known, with their values."""
        found = []
        for atom, value in self._atoms.items():
            if atom.op not in ("floordiv", "floormod") or self._unknown.isdisjoint(atom.free):
                continue
            dividend, divisor = map(form_of, atom.args)
            if self._value(atom.args[1]) is not atom.args[1] or not self.analyzer.proves(divisor - 1):
                continue
            other, unknown = self._separate(divide(self.analyzer, dividend, divisor)[atom.op == "floordiv"])
            if not unknown:
                quotient, remainder = (form_of(value), other) if atom.op == "floordiv" else (other, form_of(value))
                found.append((dividend, (quotient * divisor + remainder).to_expr()))
        return found

    def solve(self, equations: list[tuple[Linear, Expr]]) -> None:
        progress = True
        while progress and self._unknown:
            progress = False
            for form, value in equations:
                while self.read(form, value):
                    progress = True
            if not progress:
                progress = any(self.read(form, value) for form, value in self.dividends())


def decode(
    indices: Sequence[Expr], unknowns: Iterable[Var], analyzer: Analyzer, values: Sequence[Expr] | None = None
) -> dict[Var, Expr]:
    """Return the unknowns that the indices determine, each in terms of the `values` that the indices have."""
    values = [Var("value") for _ in indices] if values is None else values
    decoder = _Decoder(analyzer, unknowns)
    pairs = zip(indices, values, strict=True)
    decoder.solve([(analyzer.form(index), value) for index, value in pairs if index.is_index])
    return decoder.variables
