"""Inverts the indices of a read: given an element, which points of a box read it?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var
from tenloom.ir.visit import rewrite, subexpressions, substitute
from tenloom.te.gradients.boxes import Box, inside, span_over

_DIVISIONS = ("floordiv", "floormod")


@dataclass
class Readers:
    """The points that read an element: one for each point of `free` at which the conditions hold."""

    free: dict[Var, Expr]
    values: dict[Var, Expr]  # Each variable of the box, in terms of the element's position and the free variables.
    conditions: list[Expr] = field(default_factory=list)


def split_divided(box: Box, indices: Sequence[Expr]) -> tuple[Box, dict[Var, Expr]]:
    """Split each variable that an index divides evenly, as a grouped convolution does its filters.

    Return the new box, and the values of the variables that were split.
    """
    parts: dict[Var, dict[Var, Expr]] = {}
    values: dict[Var, Expr] = {}
    for part in subexpressions(*indices):
        if part.op in _DIVISIONS and isinstance(var := part.args[0], Var) and var not in values:
            extent, size = box.get(var), part.args[1]
            if isinstance(extent, IntImm) and isinstance(size, IntImm) and size.value > 0 == extent.value % size.value:
                outer, inner = Var(f"{var.name}_outer", var.dtype), Var(f"{var.name}_inner", var.dtype)
                parts[var], values[var] = {outer: extent // size, inner: size}, outer * size + inner
    return {new: size for var, extent in box.items() for new, size in parts.get(var, {var: extent}).items()}, values


class _Solver:
    """Eliminates one unknown at a time from equations of the form `expression == 0`."""

    def __init__(self, box: Box, element: Box) -> None:
        self.found = Readers(dict(box), {var: var for var in box})
        self._element = element
        self._equations: list[Expr] = []
        self._divided: dict[Expr, tuple[Expr, Expr]] = {}
        # Where an extent is 0 nothing is read, and the conditions on ranges say so whatever else is derived.
        self._sizes = Analyzer().assuming(*(size >= 1 for size in (*box.values(), *element.values())))

    def _unknowns(self, expr: Expr) -> list[Var]:
        return [var for var in self.found.free if var in expr.free]

    def _is_positive_size(self, form: Linear) -> bool:
        size = form.to_expr()
        is_fixed = not size.reads and size.free.isdisjoint([*self.found.free, *self._element])
        return is_fixed and self._sizes.proves(form - 1)

    def _without_divisions(self, index: Expr) -> Expr:
        """Name each quotient and remainder of unknowns, and tie them to their dividend by an equation."""

        def named(part: Expr) -> Expr:
            if part.op not in _DIVISIONS or not self._unknowns(part):
                return part
            dividend, divisor = part.args
            if (key := dividend // divisor) not in self._divided:
                span = span_over(dividend, self.found.free)
                if span is None or not self._is_positive_size(form_of(divisor)):
                    return part
                first, last = (self._sizes.simplify(end.to_expr() // divisor) for end in (span.low, span.high))
                quotient, remainder = Var("quotient", part.dtype), Var("remainder", part.dtype)
                self.found.free |= {quotient: self._sizes.simplify(last - first + 1), remainder: divisor}
                self._equations.append(dividend - (quotient + first) * divisor - remainder)
                self._divided[key] = quotient + first, remainder
            return self._divided[key][part.op == "floormod"]

        return rewrite(index, named)

    def _is_linear(self, index: Expr) -> bool:
        """Tell whether an index is only sums, multiples and divisions of the unknowns."""
        parts = [part for part in subexpressions(index) if self._unknowns(part)]
        return not index.reads and all(part.op in ("var", "add", "sub", "mul", "cast", *_DIVISIONS) for part in parts)

    def solve(self, indices: Sequence[Expr], guards: Sequence[Expr]) -> Readers:
        compared = []
        for index, at in zip(indices, self._element, strict=True):
            if self._is_linear(index):
                equation = self._without_divisions(index) - at
                self._equations.append(equation)
            else:
                compared.append(index.equal(at))
        self._drop_single_values()
        while self._equations:
            self._equations.sort(key=lambda equation: len(self._unknowns(equation)))
            self._eliminate(form_of(self._equations.pop(0)))
        self._drop_single_values()
        # An index may read memory, so it is compared only where the stage evaluated it.
        self.found.conditions += [substitute(each, self.found.values) for each in (*guards, *compared)]
        return self.found

    def _drop_single_values(self) -> None:
        for var in [var for var, extent in self.found.free.items() if extent is ONE]:
            self._assign(var, ZERO)

    def _assign(self, var: Var, value: Expr) -> None:
        found, change = self.found, {var: value}
        extent = found.free.pop(var)
        found.values = {name: substitute(each, change) for name, each in found.values.items()}
        found.conditions = [substitute(each, change) for each in found.conditions]
        found.conditions += [value >= 0, value < extent]
        self._equations = [substitute(each, change) for each in self._equations]

    def _eliminate(self, equation: Linear) -> None:
        free, unknowns = self.found.free, self._unknowns(equation.to_expr())
        strides = {var: stride for var in unknowns if (stride := equation.stride(var)) is not None}
        signs = {var: sign for var, step in strides.items() for sign in (1, -1) if self._is_positive_size(step * sign)}
        if not unknowns or len(signs) < len(unknowns):
            self.found.conditions.append(equation.to_expr().equal(0))
            return
        # Count from whichever end makes each step positive: the sum of `steps[var] * counts[var]` is then `total`.
        counts = {var: var if signs[var] > 0 else free[var] - 1 - var for var in unknowns}
        steps = {var: (strides[var] * signs[var]).to_expr() for var in unknowns}
        terms = {var: form_of(steps[var] * counts[var]) for var in unknowns}
        total = sum(terms.values(), -equation)

        def others(*chosen: Var) -> Linear:
            return sum((term for var, term in terms.items() if all(var is not each for each in chosen)), Linear())

        def assign(var: Var, count: Expr) -> None:
            self._assign(var, count if signs[var] > 0 else free[var] - 1 - count)

        for var in unknowns:  # A digit: all the others together move less than one step of it.
            if inside(free).proves(form_of(steps[var]) - 1 - others(var)):
                self._equations.append(others(var).to_expr() - total.to_expr() % steps[var])
                assign(var, total.to_expr() // steps[var])
                return
        # A window: its longest axis follows from the others.
        longest = max(unknowns, key=lambda var: size.value if isinstance(size := free[var], IntImm) else math.inf)
        step = steps[longest]
        tap = next((var for var in unknowns if var is not longest and steps[var] is ONE), None)
        if step is ONE or tap is None:
            rest = (total - others(longest)).to_expr()
            self.found.conditions.append((rest % step).equal(0))
            assign(longest, rest // step)
            return
        # Only taps that lie whole strides apart reach one element.
        rest, back = (total - others(longest, tap)).to_expr(), Var(tap.name, tap.dtype)
        free[back] = self._sizes.simplify(ops.ceildiv(free[tap], step))
        assign(tap, rest % step + back * step)
        assign(longest, rest // step - back)


def readers_of(box: Box, indices: Sequence[Expr], element: Box, guards: Sequence[Expr]) -> Readers:
    """Return the points of a box at which the guards hold, and the indices are the position of an element."""
    return _Solver(box, element).solve(indices, guards)
