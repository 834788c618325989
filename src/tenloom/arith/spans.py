"""Symbolic bounds of an index as some of its variables sweep their ranges."""

from collections.abc import Mapping
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, form_of
from tenloom.ir.expr import CONDITIONALS, Expr, Var


class Span(NamedTuple):
    """The least and greatest value, both included."""

    low: Linear
    high: Linear


def union(analyzer: Analyzer, a: Span, b: Span) -> Span:
    """Return the smallest span found that covers two."""
    return Span(analyzer.extremum("min", a.low, b.low), analyzer.extremum("max", a.high, b.high))


def sweep(analyzer: Analyzer, form: Linear, swept: Mapping[Var, Span]) -> Span | None:
    """Bound `form` without mentioning the swept variables or memory. None if there is no bound.

    The span of one swept variable may mention others.
    """
    low = high = Linear(form.const)
    for atom, coefficient in form.terms.items():
        if not atom.reads and swept.keys().isdisjoint(atom.free):
            span: Span | None = Span(Linear.of_atom(atom), Linear.of_atom(atom))
        else:
            span = _sweep_atom(analyzer, atom, swept) or _constant_span(analyzer, atom)
        if span is None:
            return None
        low = low.plus(span[coefficient < 0], coefficient)
        high = high.plus(span[coefficient > 0], coefficient)
    return Span(low, high)


def _constant_span(analyzer: Analyzer, atom: Expr) -> Span | None:
    low, high = analyzer.atom_interval(atom)
    bounded = isinstance(low, int) and isinstance(high, int) and atom.op != "index"
    return Span(Linear(low), Linear(high)) if bounded else None


def _sweep_atom(analyzer: Analyzer, atom: Expr, swept: Mapping[Var, Span]) -> Span | None:
    op = atom.op
    if isinstance(atom, Var):
        first, last = (sweep(analyzer, end, swept) for end in swept[atom])
        return Span(first.low, last.high) if first and last else None
    if op == "index":
        return None
    if op == "checked":
        return Span(Linear(), form_of(atom.args[1]) - 1)
    left, right = (sweep(analyzer, form_of(arg), swept) for arg in atom.args[-2:])
    if op == "floormod" and right and analyzer.proves(right.low - 1):
        if left and right.low.same_as(right.high):
            first_quotient, first_remainder = divide(analyzer, left.low, right.low)
            last_quotient, last_remainder = divide(analyzer, left.high, right.low)
            if first_quotient.same_as(last_quotient):
                return Span(first_remainder, last_remainder)
        return Span(Linear(), right.high - 1)
    if left is None or right is None:
        return None
    if op in CONDITIONALS:
        return union(analyzer, left, right)
    if op in ("min", "max"):
        return Span(analyzer.extremum(op, left.low, right.low), analyzer.extremum(op, left.high, right.high))
    if op == "mul" and analyzer.proves(left.low) and analyzer.proves(right.low):
        return Span(left.low * right.low, left.high * right.high)
    if op == "floordiv" and right.low.same_as(right.high) and analyzer.proves(right.low):
        return Span(divide(analyzer, left.low, right.low)[0], divide(analyzer, left.high, right.low)[0])
    return None
