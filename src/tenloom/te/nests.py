"""Bound inference: which region each stage computes, and the loops and guards that cover it.

Stages are placed from the outputs back. At each loop where some stage is attached, a stage inside
that loop has a *box*: the elements that its readers need during one iteration. Its loops cover the box
at its own attachment, clipped to its tensor and to its boxes further out.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span, sweep, union
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var, index_const
from tenloom.ir.stmt import Range
from tenloom.ir.visit import substitute
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.plan import Tiling
from tenloom.te.stage import Stage

# For each dimension, the span that is needed, or None for all of it.
Box = list[Span | None]


class Level:
    """A place where stages can be computed: the body of the function, or of one loop."""

    def __init__(self, analyzer: Analyzer) -> None:
        self._outermost_analyzer = analyzer
        self.chain: tuple[Level, ...] = (self,)  # The levels around this one, and itself.
        self.variables: frozenset[Var] = frozenset()

    @functools.cached_property
    def analyzer(self) -> Analyzer:
        """What is known here."""
        return self._outermost_analyzer


class Loop(Level):
    """One loop of one stage."""

    def __init__(self, outer: Level, nest: Nest, leaf: IterVar, var: Var, extent: Expr) -> None:
        self.outer, self.nest, self.leaf, self.var, self.extent = outer, nest, leaf, var, extent
        self.chain = (*outer.chain, self)
        self.variables = outer.variables | {var}

    @functools.cached_property
    def analyzer(self) -> Analyzer:
        return self.outer.analyzer.within(self.var, ZERO, self.extent)


@dataclass(frozen=True)
class _Footprint:
    """A stage's axes during one iteration of some loop, in terms of variables that sweep."""

    axes: Mapping[Var, Expr]
    swept: Mapping[Var, Span]
    analyzer: Analyzer


class Nest:
    """One stage, placed at a level."""

    def __init__(self, stage: Stage, formula: Formula, level: Level, boxes: Mapping[Level, Box]) -> None:
        self.stage, self.formula, self.level, self._boxes = stage, formula, level, boxes
        self._footprints: dict[Level, _Footprint] = {}
        op, plan = stage.op, stage._plan
        self.window = tuple(_cover(span, extent, level) for span, extent in zip(boxes[level], op.shape, strict=True))
        self._ranges: dict[IterVar, Range] = {**dict(zip(op.axis, self.window, strict=True)), **formula.spans}
        extents = {axis: span.extent for axis, span in self._ranges.items()}
        self._tiling = Tiling(plan.relations, extents, level.analyzer.simplify)

        variables = {leaf: Var(leaf.name) for leaf in plan.leaves}
        once = {leaf for leaf in plan.leaves if self._tiling.extents[leaf] is ONE}
        self._leaf_positions = {leaf: ZERO if leaf in once else var for leaf, var in variables.items()}
        self._positions = self._tiling.from_leaves(self._leaf_positions)
        self.axes = self._axis_values(self._positions)
        self.loops: list[Loop] = []
        for leaf, var in variables.items():
            extent = substitute(self._tiling.extents[leaf], self.axes)
            self.loops.append(Loop(self.loops[-1] if self.loops else level, self, leaf, var, extent))

    def _axis_values(self, positions: Mapping[IterVar, Expr]) -> dict[Var, Expr]:
        # A reduction's range may depend on the axes before it.
        values: dict[Var, Expr] = {}
        for axis, span in self._ranges.items():
            values[axis.var] = substitute(span.min + positions[axis], values)
        return values

    def guards(self) -> tuple[list[Expr], list[Expr]]:
        """Return the conditions on the spatial loops, and those on the reduction loops."""
        spatial = self._tiling.tail_guards(self._positions, reduces=False)
        op = self.stage.op
        inside, clips = [], []
        for dimension, (axis, extent) in enumerate(zip(op.axis, op.shape, strict=True)):
            value, window = self.axes[axis.var], self.window[dimension]
            if window.min is not ZERO or window.extent is not extent:
                inside += [value >= 0, value < extent]
            for level, box in self._boxes.items():
                span = box[dimension]
                if span is not None and not (level is self.level and _is_exactly(window, span)):
                    clips += [value >= span.low.to_expr(), value <= span.high.to_expr()]
        spatial += [substitute(self.formula.domain, self.axes), *inside, *clips]
        reducing = [substitute(guard, self.axes) for guard in self._tiling.tail_guards(self._positions, reduces=True)]
        return spatial, reducing

    def reads(self, loads: Sequence[Load], level: Level) -> Box:
        """Return the box that some of this stage's reads of one tensor touch at a level."""
        if level not in self._footprints:
            self._footprints[level] = self._footprint(level)
        footprint = self._footprints[level]
        boxes = []
        for load in loads:
            forms = [footprint.analyzer.form(substitute(index, footprint.axes)) for index in load.indices]
            boxes.append([sweep(footprint.analyzer, form, footprint.swept) for form in forms])
        return merged(boxes, footprint.analyzer)

    def _footprint(self, level: Level) -> _Footprint:
        stand_ins: dict[Var, Expr] = {}  # Each with its extent.

        def stand_in(axis: IterVar, extent: Expr) -> Expr:
            var = Var(axis.name)
            stand_ins[var] = extent
            return var

        if isinstance(level, Loop) and level.nest is self:
            inside = [loop.leaf for loop in self.loops if loop not in level.chain]
            sweeping = {axis: stand_in(axis, self._tiling.extents[axis]) for axis in self._tiling.covered_by(inside)}
            axes = self._axis_values(self._tiling.from_leaves({**self._leaf_positions, **sweeping}))
        else:
            axes = {}
            op = self.stage.op
            for axis, extent, span in zip(op.axis, op.shape, self._boxes[level], strict=True):
                low, high = span or (Linear(), form_of(extent) - 1)
                axes[axis.var] = low.to_expr() + stand_in(axis, (high - low + 1).to_expr())
            for axis, reduced in self.formula.spans.items():
                axes[axis.var] = substitute(reduced.min, axes) + stand_in(axis, reduced.extent)

        analyzer, swept = level.analyzer, {}
        used = [var for value in axes.values() for var in sorted(value.free & stand_ins.keys(), key=lambda v: v.serial)]
        for var in dict.fromkeys(used):
            extent = substitute(stand_ins[var], axes)
            swept[var] = Span(Linear(), analyzer.form(extent) - 1)
            analyzer = analyzer.within(var, ZERO, extent)
        return _Footprint(axes, swept, analyzer)


def merged(boxes: Sequence[Box], analyzer: Analyzer) -> Box:
    """Return the box that covers several."""
    total = boxes[0]
    for box in boxes[1:]:
        total = [union(analyzer, a, b) if a and b else None for a, b in zip(total, box, strict=True)]
    return total


def clipped(box: Box, shape: Sequence[Expr], level: Level) -> Box:
    """Trim the ends of a box that certainly overhang its tensor."""
    analyzer, result = level.analyzer, []
    for span, extent in zip(box, shape, strict=True):
        last = form_of(extent) - 1
        if span is not None:
            low, high = (analyzer.form(end.to_expr()) for end in span)
            from_start, to_end = analyzer.proves(-low), analyzer.proves(high - last)
            if not level.variables and not analyzer.proves(last - high):
                to_end = True
            span = None if from_start and to_end else Span(Linear() if from_start else low, last if to_end else high)
        result.append(span)
    return result


def _cover(span: Span | None, extent: Expr, level: Level) -> Range:
    """Return a range that covers a span, with an extent that is the same in every iteration."""
    if span is not None:
        size = level.analyzer.simplify((span.high - span.low + 1).to_expr())
        if not level.variables.isdisjoint(size.free):
            bound = level.analyzer.highest(form_of(size))
            size = index_const(bound) if isinstance(bound, int) else extent
        if not level.analyzer.proves(form_of(size) - form_of(extent)):
            return Range(span.low.to_expr(), level.analyzer.simplify(ops.binary("max", size, 0)))
    return Range(ZERO, extent)


def _is_exactly(window: Range, span: Span) -> bool:
    start = form_of(window.min)
    return start.same_as(span.low) and (start + form_of(window.extent) - 1).same_as(span.high)
