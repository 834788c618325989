"""The exact set of points that some indices reach as loops run.

Splits and fusions are undone, one exact change of variables at a time, until each index moves with one variable alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, alternatives, form_of, margin
from tenloom.arith.spans import Span, sweep
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.stmt import For
from tenloom.ir.visit import subexpressions, substitute
from tenloom.tir.schedule.rewriting import below, tidy_condition

_MOST_CHANGES = 64


def _sums(form: Linear) -> Iterator[Linear]:
    yield form
    for atom in form.terms:
        for part in subexpressions(atom) if atom.args else ():
            if part.op in ("floordiv", "floormod"):
                yield form_of(part.args[0])


class _Space:
    """Indices and conditions over variables that each count from zero up to the least of some extents."""

    def __init__(self, indices: Sequence[Expr], conditions: Iterable[Expr], loops: Sequence[For], outside: Analyzer):
        self.outside = outside
        self.extents = {loop.var: alternatives("min", outside.form(loop.extent)) for loop in loops}
        self.indices = list(indices)
        self.conditions = [part for condition in conditions for part in ops.conjuncts(condition)]
        self._change({loop.var: loop.min + loop.var for loop in loops if loop.min is not ZERO})
        for _ in range(_MOST_CHANGES):
            if not (self._tighten() or self._merge() or self._unfuse()):
                break

    def _change(self, values: dict[Var, Expr]) -> None:
        inside = self.outside
        for var, extents in self.extents.items():
            if len(extents) == 1 and not extents[0].terms:
                inside = inside.with_range(var, ZERO, extents[0].to_expr(), None)
            else:
                inside = inside.within(var, ZERO, extents[0].to_expr())
                inside = inside.assuming(*(var < extent.to_expr() for extent in extents[1:]))
        self.inside = inside
        self.indices = [inside.simplify(substitute(index, values)) for index in self.indices]
        simplified = (inside.simplify(substitute(condition, values)) for condition in self.conditions)
        self.conditions = [part for condition in simplified for part in ops.conjuncts(condition)]

    def moves(self, expr: Expr) -> bool:
        return not self.extents.keys().isdisjoint(expr.free)

    def _limit(self, var: Var, extent: Linear) -> None:
        extents = self.extents[var]
        if not any(self.outside.proves(extent - other) for other in extents):
            self.extents[var] = [*(other for other in extents if not self.outside.proves(other - extent)), extent]

    def _tighten(self) -> bool:
        """Turn a condition that only bounds one variable from above into its extent."""
        for position, condition in enumerate(self.conditions):
            room = margin(condition)
            if room is None:
                continue
            for var in [var for var in self.extents if var in condition.free]:
                step = room.stride(var)
                if step is None or not self.inside.proves(-step - 1):
                    continue
                extent = divide(self.inside, room + (-step) * Linear.of_atom(var), -step)[0] + 1
                if not any(self.moves(atom) for atom in extent.terms):
                    del self.conditions[position]
                    self._limit(var, extent)
                    self._change({})
                    return True
        return False

    def _merge(self) -> bool:
        """Replace `outer * step + inner` by one variable, if the two appear in no other way."""
        rooms = [room for room in map(margin, self.conditions) if room is not None]
        for form in [each for top in (*map(form_of, self.indices), *rooms) for each in _sums(top)]:
            present = [var for var in reversed(self.extents) if any(var in atom.free for atom in form.terms)]
            strides = {var: stride for var in present if (stride := form.stride(var)) is not None}
            for inner, outer in itertools.permutations(strides, 2):
                if self._merge_pair(outer, inner, strides[outer], strides[inner]):
                    return True
        return False

    def _merge_pair(self, outer: Var, inner: Var, coarse: Linear, fine: Linear) -> bool:
        if len(self.extents[inner]) > 1:
            return False
        count = self.extents[inner][0]
        if coarse.same_as(fine * count) or coarse.same_as(-fine * count):
            step, backwards = count, not coarse.same_as(fine * count)
        elif coarse.terms or fine.terms or count.terms or not fine.const or coarse.const % fine.const:
            return False
        else:  # Tiles that overlap leave no gap either.
            step, backwards = Linear(abs(coarse.const // fine.const)), coarse.const * fine.const < 0
            if step.const > count.const or not all(self.outside.proves(each - 1) for each in self.extents[outer]):
                return False
        if backwards and len(self.extents[outer]) > 1:
            return False
        position = self.extents[outer][0] - 1 - Linear.of_atom(outer) if backwards else Linear.of_atom(outer)
        merged = Var(inner.name, inner.dtype)
        values = {inner: (Linear.of_atom(merged) - position * step).to_expr()}
        indices = [self.outside.simplify(substitute(index, values)) for index in self.indices]
        conditions = [self.outside.simplify(substitute(condition, values)) for condition in self.conditions]
        if outer in variables_of([*indices, *conditions]):
            return False
        self.indices, self.conditions = indices, conditions
        del self.extents[inner]
        self.extents[merged] = [(extent - 1) * step + count for extent in self.extents.pop(outer)]
        self._change({})
        return True

    def _unfuse(self) -> bool:
        """Replace a variable that is divided by a quotient and a remainder of its own."""
        for part in reversed(list(subexpressions(*self.indices))):
            if part.op not in ("floordiv", "floormod"):
                continue
            var, divisor = part.args
            if not isinstance(var, Var) or var not in self.extents or self.moves(divisor):
                continue
            size = form_of(divisor)
            if not self.inside.proves(size - 1):
                continue
            high, low = Var(var.name, var.dtype), Var(var.name, var.dtype)
            counts = []
            for extent in self.extents.pop(var):
                quotient, remainder = divide(self.inside, extent, size)
                if not remainder.same_as(Linear()):
                    quotient = divide(self.inside, extent + size - 1, size)[0]
                    self.conditions.append(var < extent.to_expr())
                counts.append(quotient)
            self.extents |= {high: counts, low: [size]}
            self._change({var: high * divisor + low})
            return True
        return False


@dataclass(frozen=True)
class Image:
    """The points within `spans` whose `coordinates` meet `conditions`."""

    coordinates: tuple[Var, ...]
    spans: tuple[Span, ...]
    conditions: tuple[Expr, ...]

    def restrictions(self, point: Sequence[Expr]) -> list[Expr]:
        """Return the conditions under which a point of the spans belongs to this."""
        values = dict(zip(self.coordinates, point, strict=True))
        return [tidy_condition(substitute(condition, values)) for condition in self.conditions]

    def holding(self, point: Sequence[Expr]) -> list[Expr]:
        """Return the conditions under which a point belongs to this."""
        return [*inside_spans(point, self.spans), *self.restrictions(point)]


def _at_least(index: Expr, low: Linear) -> Expr:
    form = form_of(index) if index.is_index else None
    if form is not None and not low.terms and form.const < 0:  # `1 <= i + j` reads better than `0 <= i + j - 1`.
        index, low = (form - form.const).to_expr(), low - form.const
    return ops.binary("le", low.to_expr(), index)


def inside_spans(point: Sequence[Expr], spans: Sequence[Span]) -> list[Expr]:
    """Return the conditions under which each index is in its span."""
    pairs = zip(point, spans, strict=True)
    return [side for at, span in pairs for side in (_at_least(at, span.low), below(at, (span.high + 1).to_expr()))]


def _are_plain(loops: Sequence[For], exprs: Iterable[Expr]) -> bool:
    ends = [end for loop in loops for end in (loop.min, loop.extent)]
    return variables_of(ends).isdisjoint(loop.var for loop in loops) and not any(each.reads for each in (*ends, *exprs))


def image(indices: Sequence[Expr], conditions: Sequence[Expr], loops: Sequence[For], outside: Analyzer) -> Image | None:
    """Return exactly the points that indices reach where conditions hold as loops run, or None if that is unknown."""
    if not _are_plain(loops, [*indices, *conditions]) or not all(index.is_index for index in indices):
        return None
    space = _Space(indices, conditions, loops, outside)
    coordinates = tuple(Var("at") for _ in indices)
    spans, limits, values = [], [], dict[Var, Expr]()
    for coordinate, index in zip(coordinates, space.indices, strict=True):
        form = form_of(index)
        moving = [atom for atom in form.terms if space.moves(atom)]
        if not moving:
            spans.append(Span(form, form))
            continue
        var = moving[0]
        if len(moving) > 1 or not isinstance(var, Var) or abs(form.terms[var]) != 1:
            return None
        offset, forwards = form.without(var), form.terms[var] > 0
        extent, *others = sorted(space.extents[var], key=lambda each: len(each.terms))
        spans.append(Span(offset, offset + extent - 1) if forwards else Span(offset - extent + 1, offset))
        position = ((Linear.of_atom(coordinate) - offset) * form.terms[var]).to_expr()
        if var in values:  # A diagonal.
            limits.append(position.equal(values[var]))
        values.setdefault(var, position)
        for other in others:
            limits.append(
                coordinate < (offset + other).to_expr() if forwards else (offset - other).to_expr() < coordinate
            )
    for var, extents in space.extents.items():
        if var not in values:
            if any(var in condition.free for condition in space.conditions):
                return None
            limits += [extent.to_expr() > ZERO for extent in extents if not outside.proves(extent - 1)]
    limits += [substitute(condition, values) for condition in space.conditions]
    return Image(coordinates, tuple(spans), tuple(limits))


def bounds(
    indices: Sequence[Expr], conditions: Sequence[Expr], loops: Sequence[For], outside: Analyzer
) -> list[Span | None]:
    """Bound each index as loops run. None stands for no bound."""
    if _are_plain(loops, []) and any(not condition.reads for condition in conditions):
        known = [index if index.is_index and not index.reads else ZERO for index in indices]
        space = _Space(known, [each for each in conditions if not each.reads], loops, outside)
        indices = [new if old is kept else old for old, kept, new in zip(indices, known, space.indices, strict=True)]
        least = {var: min(extents, key=lambda each: len(each.terms)) for var, extents in space.extents.items()}
        swept, inside = {var: Span(Linear(), extent - 1) for var, extent in least.items()}, space.inside
    else:
        swept, inside = {}, outside
        for loop in loops:
            if loop.min.reads or loop.extent.reads:
                return [None if index.free else Span(form_of(index), form_of(index)) for index in indices]
            swept[loop.var] = Span(form_of(loop.min), form_of(loop.min) + form_of(loop.extent) - 1)
            inside = inside.with_range(loop.var, loop.min, loop.extent, None)
    found = [
        sweep(inside, inside.form(index), swept) if index.is_index and not index.reads else None for index in indices
    ]
    return [span and Span(*(outside.form(end.to_expr()) for end in span)) for span in found]
