"""Bound inference: which region each stage computes, and the loops and guards that cover it.

Stages are placed from the outputs back. At each loop where some stage is attached, a stage inside
that loop has a *box*: the elements that its readers need during one iteration. Its loops cover the box
at its own attachment, clipped to its tensor and to its boxes further out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span, sweep, union
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var, index_const
from tenloom.ir.stmt import Range
from tenloom.ir.visit import substitute, unchecked
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.plan import Marks, Tiling
from tenloom.te.scan import ScanOp
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp
from tenloom.te.threads import Sharing, launched

# For each dimension, the span that is needed, or None for all of it.
Box = list[Span | None]


class Boxes(dict["Level", Box]):
    """A stage's box at some levels around it. One more is found whenever a stage that it reads is placed there."""

    def __init__(self, find: Callable[[Level], Box], levels: Sequence[Level]) -> None:
        super().__init__({level: find(level) for level in levels})
        self._find = find

    def __missing__(self, level: Level) -> Box:
        return self.setdefault(level, self._find(level))


class Level:
    """A place where stages can be computed: the body of the function, or of one loop."""

    def __init__(self, analyzer: Analyzer) -> None:
        self._outermost_analyzer = analyzer
        self.chain: tuple[Level, ...] = (self,)  # The levels around this one, and itself.
        self.around: tuple[Loop, ...] = ()  # The loops among those, outermost first.
        self.threads: tuple[Loop, ...] = ()  # The loops that are bound to threads.
        self.variables: frozenset[Var] = frozenset()

    @functools.cached_property
    def analyzer(self) -> Analyzer:
        """What is known here."""
        return self._outermost_analyzer


class Loop(Level):
    """One loop of one stage."""

    def __init__(self, outer: Level, nest: Nest, leaf: IterVar, var: Var, extent: Expr) -> None:
        self.outer, self.nest, self.leaf, self.var, self.extent = outer, nest, leaf, var, extent
        self.marks = nest.stage._plan.marks.get(leaf, Marks())
        self.tag = self.marks.thread.thread_tag if self.marks.thread is not None else ""
        self.chain, self.around = (*outer.chain, self), (*outer.around, self)
        self.threads = (*outer.threads, self) if self.tag else outer.threads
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

    def __init__(self, stage: Stage, formula: Formula, level: Level, boxes: Boxes, sharing: Sharing) -> None:
        self.stage, self.formula, self.level, self._boxes, self.sharing = stage, formula, level, boxes, sharing
        self._footprints: dict[Level, _Footprint] = {}
        op, plan = stage.op, stage._plan
        self._spatial = list(zip(op.axis, op.shape, strict=True)) if isinstance(op, ComputeOp) else []
        sizes = zip(boxes[level], self._spatial, strict=True)
        self.window = tuple(cover(span, extent, level) for span, (_, extent) in sizes)
        self._ranges = {axis: span for (axis, _), span in zip(self._spatial, self.window, strict=True)}
        self._ranges.update(formula.spans)
        extents = {axis: span.extent for axis, span in self._ranges.items()}
        self._tiling = Tiling(plan.relations, extents, level.analyzer.simplify)

        variables = {leaf: Var(leaf.name) for leaf in plan.leaves}
        # A reduction of one step may be given more threads, which must still combine their accumulators.
        shared = {leaf for leaf, marks in plan.marks.items() if leaf.reduces and marks.thread is not None}
        once = {leaf for leaf in plan.leaves if self._tiling.extents[leaf] is ONE} - shared
        self._leaf_positions = {leaf: ZERO if leaf in once else var for leaf, var in variables.items()}
        self._positions = self._tiling.from_leaves(self._leaf_positions)
        self.axes = self._axis_values(self._positions)
        self.loops: list[Loop] = []
        self._busy: dict[IterVar, Expr] = {}  # For a loop with more threads than work, those that have some.
        for leaf, var in variables.items():
            needed = substitute(self._tiling.extents[leaf], self.axes)
            extent = launched(stage, leaf, needed, self.innermost)
            if extent is not needed:
                self._busy[leaf] = var < needed
            self.loops.append(Loop(self.innermost, self, leaf, var, extent))

    @property
    def innermost(self) -> Level:
        """Where the stage's own statements are."""
        return self.loops[-1] if self.loops else self.level

    @property
    def opening(self) -> int:
        """How many loops lie outside the initialisation of a reduction or a scan."""
        scans = isinstance(self.stage.op, ScanOp)
        starts = [loop.leaf.reduces or (scans and not loop.tag) for loop in self.loops]
        return starts.index(True) if True in starts else len(starts)

    def spatial_analyzer(self, depth: int) -> Analyzer:
        """Return what is known inside the first few loops, without assuming that the reduction has any terms."""
        analyzer = self.level.analyzer
        for loop in self.loops[:depth]:
            analyzer = analyzer if loop.leaf.reduces else analyzer.within(loop.var, ZERO, loop.extent)
        return analyzer

    def _axis_values(self, positions: Mapping[IterVar, Expr]) -> dict[Var, Expr]:
        # A reduction's range may depend on the axes before it.
        values: dict[Var, Expr] = {}
        for axis, span in self._ranges.items():
            values[axis.var] = substitute(span.min + positions[axis], values)
        return values

    def guards(self, positions: Mapping[IterVar, Expr] | None = None) -> tuple[list[Expr], list[Expr]]:
        """Return the conditions on the spatial loops, and those on the reduction loops."""
        axes = self.axes if positions is None else self._axis_values(positions)
        positions = self._positions if positions is None else positions
        spatial = [busy for leaf, busy in self._busy.items() if not leaf.reduces]
        spatial += self._tiling.tail_guards(positions, reduces=False)
        inside = []
        for (axis, extent), window in zip(self._spatial, self.window, strict=True):
            if window.min is not ZERO or window.extent is not extent:
                inside += [axes[axis.var] >= 0, axes[axis.var] < extent]
        clips = [substitute(clip, axes) for clip in self.needed(beyond_window=False)]
        spatial += [*ops.conjuncts(substitute(self.formula.domain, axes)), *inside, *clips]
        spatial.sort(key=lambda guard: bool(guard.reads))  # Data may be read only where the indices are in range.
        reducing = [busy for leaf, busy in self._busy.items() if leaf.reduces]
        reducing += [substitute(guard, axes) for guard in self._tiling.tail_guards(positions, reduces=True)]
        return spatial, reducing

    @functools.cached_property
    def _clipping(self) -> list[tuple[Level, Box]]:
        """The boxes as they stand once every stage is placed."""
        return list(self._boxes.items())

    def needed(self, *, beyond_window: bool) -> list[Expr]:
        """Return the conditions on the op's axes that keep them inside every box."""
        clips = []
        for dimension, ((axis, _), window) in enumerate(zip(self._spatial, self.window, strict=True)):
            for level, box in self._clipping:
                span = box[dimension]
                if span is not None and (beyond_window or not (level is self.level and _is_exactly(window, span))):
                    clips += [axis.var >= span.low.to_expr(), axis.var <= span.high.to_expr()]
        return clips

    def sweeping(self, inside: Sequence[Loop]) -> tuple[dict[IterVar, Expr], dict[Var, Expr]]:
        """Return the axes' positions as the innermost loops run, and the extent of each variable that stands in."""
        stand_ins = {axis: Var(axis.name) for axis in self._tiling.covered_by([loop.leaf for loop in inside])}
        positions = self._tiling.from_leaves({**self._leaf_positions, **stand_ins})
        return positions, {var: self._tiling.extents[axis] for axis, var in stand_ins.items()}

    def reads(self, loads: Sequence[Load], level: Level) -> Box:
        """Return the box that some of this stage's reads of one tensor touch at a level."""
        if level not in self._footprints:
            self._footprints[level] = self._footprint(level)
        footprint = self._footprints[level]
        boxes = []
        for load in loads:
            indices = (substitute(unchecked(index), footprint.axes) for index in load.indices)
            forms = list(map(footprint.analyzer.form, indices))
            boxes.append([sweep(footprint.analyzer, form, footprint.swept) for form in forms])
        return merged(boxes, footprint.analyzer)

    def _footprint(self, level: Level) -> _Footprint:
        stand_ins: dict[Var, Expr] = {}  # Each with its extent.

        def stand_in(axis: IterVar, extent: Expr) -> Expr:
            var = Var(axis.name)
            stand_ins[var] = extent
            return var

        if isinstance(level, Loop) and level.nest is self:
            positions, stand_ins = self.sweeping([loop for loop in self.loops if loop not in level.chain])
            axes = self._axis_values(positions)
        else:
            axes = {}
            for (axis, extent), span in zip(self._spatial, self._boxes[level], strict=True):
                low, high = span or (Linear(), form_of(extent) - 1)
                axes[axis.var] = low.to_expr() + stand_in(axis, (high - low + 1).to_expr())
            for axis, reduced in self.formula.spans.items():
                axes[axis.var] = substitute(reduced.min, axes) + stand_in(axis, reduced.extent)

        # An empty stage reads nothing, and knowing that lets the digits of a fused loop recombine.
        analyzer, swept = level.analyzer.assuming(*(extent > 0 for _, extent in self._spatial if extent.free)), {}
        used = [var for value in axes.values() for var in sorted(value.free & stand_ins.keys(), key=lambda v: v.serial)]
        for var in dict.fromkeys(used):
            extent = substitute(stand_ins[var], axes)
            swept[var] = Span(Linear(), analyzer.form(extent) - 1)
            analyzer = analyzer.within(var, ZERO, extent)
        return _Footprint(axes, swept, analyzer)


class WholeNest(Nest):
    """An extern or a scan. It is computed whole, and needs all of each input but a scan's update."""

    def __init__(self, stage: Stage, level: Level, sharing: Sharing) -> None:
        op = stage.op
        if isinstance(op, ScanOp):
            threads = {leaf: leaf.dom for leaf in stage._plan.leaves if leaf.thread_tag and leaf.dom is not None}
            rows = tuple(Load(each, [op.scan_axis.var, *[ZERO] * (each.ndim - 1)]) for each in op.update)
            first = tuple(Load(each, [ZERO] * each.ndim) for each in op.init)
            formula = Formula(rows, spans={**threads, op.scan_axis: op._span}, init=first)
        else:
            formula = Formula(tuple(Load(each, [ZERO] * each.ndim) for each in op.inputs))
        super().__init__(stage, formula, level, Boxes(lambda outer: [], ()), sharing)

    def reads(self, loads: Sequence[Load], level: Level) -> Box:
        box: Box = [None] * len(loads[0].indices)
        if all(load.free for load in loads):
            box[0] = super().reads(loads, level)[0]
        return box


def across(box: Box, loops: Sequence[Loop], analyzer: Analyzer) -> Box:
    """Return the box that covers another in every iteration of some loops."""
    swept = {loop.var: Span(Linear(), form_of(loop.extent) - 1) for loop in loops}
    ends = [span and (sweep(analyzer, span.low, swept), sweep(analyzer, span.high, swept)) for span in box]
    return [Span(pair[0].low, pair[1].high) if pair and pair[0] and pair[1] else None for pair in ends]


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


def cover(span: Span | None, extent: Expr, level: Level) -> Range:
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
