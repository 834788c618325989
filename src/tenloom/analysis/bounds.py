"""Bounds checking: keeps every access inside its tensor.

An access is proved safe, proved wrong, made safe by a condition on sizes that is checked on entry,
or else checked each time it runs.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer, negated
from tenloom.arith.linear import Linear, factors, form_of, inequality
from tenloom.arith.spans import Span, sweep
from tenloom.base.errors import explain
from tenloom.ir import ops
from tenloom.ir.branches import shared_conditionals
from tenloom.ir.expr import (
    CONDITIONALS,
    FALSE,
    TRUE,
    Expr,
    IntImm,
    Load,
    Loadable,
    Pointer,
    StringImm,
    Var,
    index_const,
    node,
)
from tenloom.ir.stmt import Range, Requirement
from tenloom.ir.visit import rebuilt, substitute

_MOST_WITNESSES = 512
_REMEDY = "Guard it with te.if_then_else, or change the shapes."


@dataclass(frozen=True)
class Region:
    """Where an expression is evaluated: the axes' ranges, and the conditions that hold."""

    analyzer: Analyzer
    axes: Mapping[Var, Range]
    conditions: tuple[Expr, ...] = ()
    values: Mapping[Var, Expr] = field(default_factory=dict)  # Variables that stand for expressions in the axes.

    def over(self, var: Var, span: Range) -> "Region":
        """Add an axis."""
        inner = self.analyzer.within(var, span.min, span.extent)
        return replace(self, analyzer=inner, axes={**self.axes, var: span})

    def where(self, condition: Expr) -> "Region":
        """Add a condition."""
        condition = substitute(condition, self.values)
        if condition is TRUE:
            return self
        inner = self.analyzer.assuming(self.analyzer.simplify(condition))
        return replace(self, analyzer=inner, conditions=(*self.conditions, condition))


class Wording(NamedTuple):
    """The parts of a message about an index that is out of range."""

    fault: str  # "reads outside A"
    subject: str  # "In A[i + 1], index 0"
    limit: str  # "A has the shape [16]"
    inside: str  # "A"


class AccessChecker:
    """Checks the accesses of one computation, and collects what it finds.

    If `sizes` are given, a condition that mentions any other variable is left for run time.
    """

    def __init__(self, name: str, line: str, sizes: frozenset[Var] | None = None, remedy: str = _REMEDY) -> None:
        self._name, self._line, self._sizes, self._remedy = name, line, sizes, remedy
        self.faults: list[str] = []
        self.requirements: list[Requirement] = []

    def guard(self, root: Expr, region: Region, settled: Mapping[Expr, Expr] | None = None) -> Expr:
        """Return `root` with a run-time check on each index that needs one. Parts in `settled` have theirs already."""
        done = dict(settled or {})

        def visit(expr: Expr) -> Expr:
            if not expr.reads or expr.op == "checked":
                return expr
            if expr not in done:
                done[expr] = guard_node(expr)
            return done[expr]

        def guard_node(expr: Expr) -> Expr:
            # A select on the position is padding, whichever way it was spelled.
            if expr.op == "if_then_else" or (expr.op in CONDITIONALS and not expr.args[0].reads):
                condition = visit(expr.args[0])
                shared = {**(settled or {}), **{part: visit(part) for part in shared_conditionals(expr)}}
                if_true = self.guard(expr.args[1], region.where(condition), shared)
                if_false = self.guard(expr.args[2], region.where(negated(condition)), shared)
                return node("if_then_else", expr.dtype, condition, if_true, if_false)
            if expr.dtype == "bool" and expr.op in ("and", "or"):
                first = visit(expr.args[0])
                undecided = region.where(first if expr.op == "and" else negated(first))
                return rebuilt(expr, [first, self.guard(expr.args[1], undecided, settled)])
            args = [visit(arg) for arg in expr.args]
            if isinstance(expr, Load) and not isinstance(expr, Pointer):
                return Load(expr.source, self.guard_indices(expr.source, args, region, "reads"))
            return rebuilt(expr, args)

        return visit(root)

    def guard_indices(self, source: Loadable, indices: Sequence[Expr], region: Region, verb: str) -> list[Expr]:
        """Return the indices of one access, each wrapped in a run-time check if it needs one."""
        guarded = []
        shape = source.shape if len(indices) == len(source.shape) else [ops.product(source.shape)]
        for dimension, (index, extent) in enumerate(zip(indices, shape, strict=True)):
            if not self.settle(index, extent, region, partial(_describe, source, indices, dimension, verb)):
                index = self.checked(index, extent, f"{verb} outside {source.name} in dimension {dimension}")
            guarded.append(index)
        return guarded

    def checked(self, index: Expr, extent: Expr, fault: str) -> Expr:
        """Return an index that stops the kernel unless it is from 0 up to `extent`."""
        return node("checked", "int64", index, extent, StringImm(f"{self._name} ({self._line}) {fault}"))

    def settle(self, index: Expr, extent: Expr, region: Region, wording: Callable[[], Wording]) -> bool:
        """Decide before the kernel runs whether an index is from 0 up to `extent`, if that is possible."""
        index, extent, analyzer = substitute(index, region.values), substitute(extent, region.values), region.analyzer
        if not index.is_index:
            return False
        position, last = analyzer.form(index), analyzer.form(extent) - 1
        if analyzer.proves(position) and analyzer.proves(last - position):
            return True
        if any(not span.extent.free and analyzer.proves(-form_of(span.extent)) for span in region.axes.values()):
            return True  # Nothing runs.

        fault, subject, limit, inside = wording()
        what, allowed = f"{self._name} {fault}", f"{limit}, so it must be from 0 to {last}."
        span = _exact_span(position, region) if region.axes.keys().isdisjoint(extent.free) else None
        if span is None:
            witness = _find_witness(index, extent, region)
            if witness is not None:
                self.faults.append(explain(what, self._line, f"{subject} is {witness}.", allowed, self._remedy))
            return witness is not None

        for room in (span.low, last - span.high):
            if analyzer.proves(-room - 1):
                reach = f"{subject} runs from {span.low} to {span.high}."
                self.faults.append(explain(what, self._line, reach, allowed, self._remedy))
                break
            if not analyzer.proves(room):
                condition = ops.any_of([inequality(room), *(axis.extent <= 0 for axis in region.axes.values())])
                if condition.reads or (self._sizes is not None and not condition.free <= self._sizes):
                    return False
                message = f"{self._name} ({self._line}) needs {inequality(room)} to stay inside {inside}"
                self.requirements.append(Requirement(condition, message))
        return True


def _describe(source: Loadable, indices: Sequence[Expr], dimension: int, verb: str) -> Wording:
    subject = f"In {Load(source, indices)}, index {dimension}"
    return Wording(
        f"{verb} outside {source.name}", subject, f"{source.name} has the shape {list(source.shape)}", source.name
    )


def _exact_span(position: Linear, region: Region) -> Span | None:
    """Return the extremes of an index if it certainly reaches them."""
    axes = region.axes.keys()
    ends = [end for span in region.axes.values() for end in (span.min, span.extent)]
    if region.conditions or any(end.reads or not axes.isdisjoint(end.free) for end in ends):
        return None
    varying = [part for atom in position.terms for part in factors(atom) if part.reads or axes & part.free]
    if not all(isinstance(part, Var) for part in varying) or len(set(varying)) < len(varying):
        return None
    swept = {
        var: Span(form_of(span.min), form_of(span.min) + form_of(span.extent) - 1) for var, span in region.axes.items()
    }
    return sweep(region.analyzer, position, swept)


def _edge_points(
    axes: list[tuple[Var, Range]], point: dict[Var, Expr], varied: frozenset[Var]
) -> Iterator[dict[Var, Expr]]:
    if not axes:
        yield point
        return
    var, span = axes[0]
    start, extent = substitute(span.min, point), substitute(span.extent, point)
    if isinstance(start, IntImm) and isinstance(extent, IntImm):
        offsets = (extent.value - 1, 0, extent.value - 2, 1) if var in varied else (0,)
        for offset in dict.fromkeys(offset for offset in offsets if 0 <= offset < extent.value):
            yield from _edge_points(axes[1:], {**point, var: index_const(start.value + offset)}, varied)


def _find_witness(index: Expr, extent: Expr, region: Region) -> str | None:
    """Look near the edges of the axes for a point where the index is out of range."""
    reached = ops.all_of(region.conditions)
    points = _edge_points(list(region.axes.items()), {}, index.free | extent.free | reached.free)
    for point in itertools.islice(points, _MOST_WITNESSES):
        value = substitute(index, point)
        if substitute(reached, point) is TRUE and ops.all_of([value >= 0, value < substitute(extent, point)]) is FALSE:
            where = ", ".join(f"{var} = {at}" for var, at in point.items() if var in index.free)
            return f"{value} at {where}" if where else str(value)
    return None
