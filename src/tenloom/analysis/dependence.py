"""Dependence analysis: can two executions of two accesses touch the same element?

Suppose that they do. Then their indices are equal, and so are the mixed-radix digits of those indices: from `8 * i + j
== 8 * i' + j'` with `0 <= j < 8` follow `i == i'` and `j == j'`. A loop whose variable comes out equal carries no
dependence.
"""

import functools
import math
from collections.abc import Collection, Iterable, Sequence

from tenloom.analysis.accesses import Access, Place
from tenloom.analysis.witnesses import deciding_variables, points, size_samples, value_at, variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, factors, form_of, monomial
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import NOTHING, Buffer
from tenloom.ir.visit import loads, substitute

# One side for each run, both in the program's own variables.
_Equation = tuple[Linear, Linear]


class Dependence:
    """What follows if two runs touch one element while the loops over `same` are at the same iteration.

    `changing` holds the buffers that may be written between the two.
    """

    def __init__(self, a: Access, b: Access, same: Iterable[Var], changing: Collection[Buffer]) -> None:
        self._a, self._b, self._changing = a.place, b.place, changing
        self._apart = {loop.var for access in (a, b) for loop in access.place.loops}.difference(same)
        self._doubled = [loop.var for loop in b.place.loops if loop.var in self._apart]
        self._equal_atoms: dict[Expr, None] = {}
        self._rejoined: set[Expr] = set()
        self._equations = [
            (a.place.analyzer.form(x), b.place.analyzer.form(y))
            for x, y in zip(a.indices, b.indices, strict=True)
            if self._is_steady(x) and self._is_steady(y)
        ]
        self._given = list(self._equations)
        self.impossible = False
        while not self.impossible and (self._split_equations() or self._split_at_strides() or self._rejoin_digits()):
            pass

    def _is_steady(self, expr: Expr) -> bool:
        """Tell whether the variables of an expression decide its value."""
        unsteady = (self._changing, self._a.views, self._b.views)
        return not expr.reads or (
            not _has_call(expr) and not any(load.source in each for load in loads(expr) for each in unsteady)
        )

    @functools.cached_property
    def _twins(self) -> dict[Var, Expr]:
        return {var: Var(var.name, var.dtype, holds_data=not var.is_index) for var in self._doubled}

    @functools.cached_property
    def _both(self) -> Analyzer:
        """What is known of the two runs together, with twins for the variables of the second."""
        analyzer = self._a.analyzer
        for loop in self._b.loops:
            if isinstance(twin := self._twins.get(loop.var), Var):
                analyzer = analyzer.within(twin, *(substitute(end, self._twins) for end in (loop.min, loop.extent)))
        for condition in self._b.conditions:
            analyzer = analyzer.assuming(analyzer.simplify(substitute(condition, self._twins)))
        return analyzer

    def _gap(self, left: Linear, right: Linear) -> Linear:
        return left - form_of(substitute(right.to_expr(), self._twins))

    def _closer_than(self, left: Linear, right: Linear, distance: Linear) -> bool:
        if not distance.terms:
            (a_low, a_high), (b_low, b_high) = self._a.analyzer.interval(left), self._b.analyzer.interval(right)
            if max(a_high - b_low, b_high - a_low) < distance.const:
                return True
        gap = self._gap(left, right)
        return self._both.proves(distance - 1 - gap) and self._both.proves(distance - 1 + gap)

    def _is_equal_atom(self, atom: Expr) -> bool:
        return atom in self._equal_atoms or self._apart.isdisjoint(atom.free)

    def _cancelled(self, left: Linear, right: Linear) -> _Equation:
        common = {atom: c for atom, c in left.terms.items() if right.terms.get(atom) == c and self._is_equal_atom(atom)}
        return (left - Linear(0, common), right - Linear(0, common)) if common else (left, right)

    def _is_equal_form(self, form: Linear) -> bool:
        rest = self._cancelled(form, form)[0]
        known = (self._cancelled(left, right)[0] for left, right in self._equations if left.same_as(right))
        return not rest.terms or any(each.terms in (rest.terms, (-rest).terms) for each in known)

    def _digits(self, form: Linear) -> dict[Expr, Linear]:
        """Return each part of a form that may differ between the runs, with its stride."""
        strides: dict[Expr, Linear] = {}
        for atom, coefficient in form.terms.items():
            varying = [factor for factor in factors(atom) if not self._is_equal_atom(factor)]
            if varying:
                steady = monomial([factor for factor in factors(atom) if self._is_equal_atom(factor)])
                digit = monomial(varying)
                strides[digit] = strides.get(digit, Linear()).plus(form_of(steady), coefficient)
        return strides

    def _split_equations(self) -> bool:
        """Take the leading digit off one equation."""
        for at, equation in enumerate(self._equations):
            left, right = self._cancelled(*equation)
            step, offset = math.gcd(*left.terms.values(), *right.terms.values()), left.const - right.const
            if offset % step if step else offset:
                self.impossible = True
                return True
            if not left.terms or not right.terms:
                continue
            ours = self._digits(left)
            theirs = ours if left.terms == right.terms else self._digits(right)
            shared = [pair for pair in ours.items() if pair[1].same_as(theirs.get(pair[0], Linear()))]
            for digit, stride in sorted(shared, key=lambda pair: (not pair[1].terms, -abs(pair[1].const))):
                term = form_of(digit) * stride
                size = stride if self._a.analyzer.proves(stride) else -stride
                if self._closer_than(left - term, right - term, size):
                    self._equations[at] = left - term, right - term
                    self._equal_atoms[digit] = None
                    self._apart -= {digit} if isinstance(digit, Var) else set()
                    return True
        return False

    def _split_at_strides(self) -> bool:
        """Part one equation into the multiples of a stride and the rest, for runs whose leading digits are unalike."""
        for at, equation in enumerate(self._equations):
            sides = self._cancelled(*equation)
            for stride in sorted({abs(c) for side in sides for c in side.terms.values()} - {1}, reverse=True):
                left, right = (Linear(0, {a: c for a, c in side.terms.items() if c % stride == 0}) for side in sides)
                rest = sides[0] - left, sides[1] - right
                if (rest[0].terms or rest[1].terms) and self._closer_than(*rest, Linear(stride)):
                    self._equations[at : at + 1] = (left, right), rest
                    return True
        return False

    def _rejoin_digits(self) -> bool:
        """Conclude that a number is equal from its quotient and its remainder."""
        for atom in self._equal_atoms:
            if atom.op not in ("floordiv", "floormod") or atom in self._rejoined:
                continue
            dividend, divisor = map(form_of, atom.args)
            if not self._is_equal_form(divisor) or not self._a.analyzer.proves(divisor - 1):
                continue
            ours, theirs = (_other_digit(at.analyzer, atom) for at in (self._a, self._b))
            if (ours.same_as(theirs) and self._is_equal_form(ours)) or (
                atom.op == "floormod" and self._closer_than(*self._cancelled(dividend, dividend), divisor)
            ):
                self._rejoined.add(atom)
                self._equations.append((dividend, dividend))
                return True
        return False

    def is_excluded(self) -> bool:
        """Tell whether the two never touch one element."""
        return self.impossible or self._is_contradicted(self._both)

    @functools.cached_property
    def _gaps(self) -> list[Linear]:
        gaps = (self._gap(left, right) for left, right in (*self._given, *self._equations))
        return [gap for gap in gaps if gap.terms or gap.const]

    def _is_contradicted(self, analyzer: Analyzer) -> bool:
        return any(analyzer.proves(gap - 1) or analyzer.proves(-gap - 1) for gap in self._gaps)

    def fixes(self, var: Var) -> bool:
        """Tell whether they meet only within one iteration of a loop that is around both."""
        if self.impossible or var not in self._apart:
            return True
        form = Linear.of_atom(var)
        if self._closer_than(form, form, Linear(1)):
            return True
        twin = self._twins[var]
        return all(self._is_contradicted(self._both.assuming(order)) for order in (var < twin, var > twin))

    def agree_on(self, expr: Expr) -> bool:
        """Tell whether an expression has the same value in both runs."""
        if not self._is_steady(expr):
            return False
        if self._apart.isdisjoint(expr.free):
            return True
        if expr.is_index:
            ours, theirs = self._a.analyzer.form(expr), self._b.analyzer.form(expr)
            if ours.same_as(theirs) and self._is_equal_form(ours):
                return True
        return bool(expr.args) and all(self.agree_on(arg) for arg in expr.args)


def _other_digit(analyzer: Analyzer, digit: Expr) -> Linear:
    """Return the remainder that goes with a quotient, or the quotient that goes with a remainder."""
    dividend, divisor = digit.args[0], form_of(digit.args[1])
    if digit.op == "floordiv" and dividend.op == "floormod":
        period = form_of(dividend.args[1])
        if analyzer.proves(period - 1) and divide(analyzer, period, divisor)[1].same_as(Linear()):
            dividend = dividend.args[0]  # As `x % (m * n) % n` is `x % n`.
    return divide(analyzer, form_of(dividend), divisor)[digit.op == "floordiv"]


def _has_call(expr: Expr) -> bool:
    return expr.reads and (expr.op in ("call_extern", "call_packed", "allreduce") or any(map(_has_call, expr.args)))


def variables_outside(place: Place, depth: int) -> list[Var]:
    """Return the variables of the first `depth` loops around a place."""
    return [loop.var for loop in place.loops[:depth]]


def is_one_to_one(values: Sequence[Expr], place: Place, variables: Collection[Var]) -> bool:
    """Tell whether different values of some loops' variables give different `values`, with the other loops at rest."""
    access = Access(Buffer("", (), "int32"), tuple(values), True, place, NOTHING)
    others = {loop.var for loop in place.loops}.difference(variables)
    dependence = Dependence(access, access, others, {load.source for load in loads(*values)})
    return all(dependence.fixes(var) for var in variables)


def dependence_witness(a: Access, b: Access, same: Sequence[Var], var: Var) -> str | None:
    """Name two iterations of the loop over `var` that certainly touch one element, if a search finds them."""
    if a.by_address or b.by_address:
        return None
    varied = variables_of([var, *a.indices, *b.indices]) | deciding_variables(a.place) | deciding_variables(b.place)
    found: list[str] = []
    for sizes in size_samples(varied - {loop.var for access in (a, b) for loop in access.place.loops}):
        touched: list[dict[tuple[int | None, ...], list[int]]] = [{}, {}]
        for access, cells in zip((a, b), touched, strict=True):
            for point in points(access.place, varied, sizes):
                cell = tuple(value_at(index, point) for index in access.indices)
                if None not in cell and var in point:
                    cells.setdefault((*cell, *map(point.get, same)), []).append(point[var])
        for cell, ours in touched[0].items():
            if len(iterations := sorted({*ours, *touched[1].get(cell, ())})) > 1 and cell in touched[1]:
                element = f"{a.buffer.name}[{', '.join(map(str, cell[: len(a.indices)]))}]"
                found.append(f"{var} = {iterations[0]} and {var} = {iterations[1]} both touch {element}")
                break
        else:
            return None
    return found[0]
