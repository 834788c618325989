"""Finds the tile that a stage's innermost loops compute, and checks that an intrinsic computes the same."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of, margin
from tenloom.arith.spans import Span, sweep
from tenloom.base.errors import ScheduleError
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Var
from tenloom.ir.stmt import Buffer, LoopKind, Range
from tenloom.ir.visit import substitute
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.nests import Loop, Nest, merged
from tenloom.te.primitive import refusal
from tenloom.te.storage import TensorStorage
from tenloom.te.tensor import Tensor
from tenloom.tir.matching import Matcher

Operands = dict[Buffer, tuple[Tensor, list[Range]]]


class _FormulaMatcher(Matcher):
    def same_formula(self, mine: Formula, theirs: Formula) -> bool:
        """Compare two formulas, apart from the ranges of their reductions."""
        if mine.combiner is None or theirs.combiner is None:
            return mine.combiner is theirs.combiner and self._all_same(mine.values, theirs.values)
        own, other = mine.combiner, theirs.combiner
        return (
            self._all_same(mine.values, theirs.values)
            and self.same(mine.where, theirs.where)
            and self._all_same(mine.init or own.identity_element, theirs.init or other.identity_element)
            and self._all_same(own.result, other.combine(own.lhs, own.rhs))
        )


class Conditions(NamedTuple):
    """When a tile runs at all, and when none of its points is then cut off."""

    runs: Expr
    is_whole: Expr


def _describe(name: str, axes: Mapping[Var, Expr], formula: Formula) -> str:
    loops = ", ".join(f"{var} < {extent}" for var, extent in axes.items()) or "one point"
    terms = ", ".join(map(repr, formula.values))
    if formula.combiner is not None:
        extras = [f", where={formula.where}"] * (formula.where is not TRUE) + [f", init={at}" for at in formula.init]
        terms = f"{formula.combiner.name}({terms}{''.join(extras)})"
    return f"{name} computes, for {loops}: {terms}"


class Tile:
    """The loops of a nest from `depth` inwards, matched with the intrinsic that replaces them.

    `wanted` is a further condition on the op's axes. `busy` are the loops that hold more than the stage itself.
    """

    def __init__(self, nest: Nest, depth: int, wanted: Expr, busy: Sequence[Loop]) -> None:
        self.nest, self.depth, self._loop = nest, depth, nest.loops[depth]
        assert self._loop.marks.intrinsic is not None
        self.intrinsic, self.level = self._loop.marks.intrinsic, self._loop.outer
        self.pragmas: dict[str, Any] = {}
        for loop in nest.loops[depth:]:
            self.pragmas.update(loop.marks.pragmas)
            if loop in busy:
                raise self.refuse(
                    f"Other work is attached at {loop.leaf.name}, inside the tile.", "Move it further out."
                )
            if loop.marks.kind in (LoopKind.PARALLEL, LoopKind.THREAD):
                raise self.refuse(f"{loop.leaf.name}, inside the tile, was given to threads at {loop.marks.origin}.")

        positions, extents = nest.sweeping(nest.loops[depth:])
        axes = nest._axis_values(positions)
        self._extents = {var: substitute(extent, axes) for var, extent in extents.items()}
        if any(extent.reads or not extent.free.isdisjoint(extents) for extent in self._extents.values()):
            raise self.refuse("The extent of a loop in the tile varies.", "Split it by a constant first.")
        outside, inside = nest.spatial_analyzer(depth), self.level.analyzer
        self._claimed: set[Var] = set()
        self._box = {
            axis: self._range(axis, axes[axis.var], inside if axis.reduces else outside)
            for axis in (*nest.stage.op.axis, *nest.formula.spans)
        }
        self.values: dict[Var, Expr] = {}
        self.inputs, self.outputs = self._match()

        spatial, reducing = nest.guards(positions)
        spatial.append(substitute(wanted, axes))
        self.spatial, across = self._conditions(spatial, outside), self._conditions(reducing, inside)
        self.conditions = Conditions(*map(ops.all_of, zip(self.spatial, across, strict=True)))
        if self.conditions.is_whole is FALSE:
            raise self.refuse(f"No tile of {nest.stage.name} is whole, so the intrinsic would never run.")

    def refuse(self, *details: str) -> ScheduleError:
        """Return the error for this step."""
        call = f"tensorize({self._loop.leaf.name}, {self.intrinsic.name})"
        return refusal(call, self.nest.stage, self._loop.marks.origin, *details)

    def _sweeping(self, analyzer: Analyzer, expr: Expr) -> Analyzer:
        for var, extent in self._extents.items():
            analyzer = analyzer.within(var, ZERO, extent) if var in expr.free else analyzer
        return analyzer

    def _range(self, axis: IterVar, value: Expr, analyzer: Analyzer) -> Range:
        """Return the run of values that an axis takes in one tile."""
        form = self._sweeping(analyzer, value).form(value)
        waiting = {var: form.stride(var) for var in self._extents if var in form.to_expr().free}
        start, size = substitute(form.to_expr(), dict.fromkeys(waiting, ZERO)), Linear(1)
        while waiting:
            var = next((var for var, step in waiting.items() if step and step.same_as(size)), None)
            if var is None or var in self._claimed:
                raise self.refuse(
                    f"In one tile {axis.name} is {form}, which is not a run of neighbouring values.",
                    "Put the inner part of each split inside the tile.",
                )
            self._claimed.add(var)
            size *= form_of(self._extents[var])
            del waiting[var]
        return Range(analyzer.simplify(start), size.to_expr())

    def _conditions(self, guards: Sequence[Expr], analyzer: Analyzer) -> Conditions:
        swept = {var: Span(Linear(), form_of(extent) - 1) for var, extent in self._extents.items()}
        runs, is_whole, joined = [], [], ops.all_of(guards)
        inner = self._sweeping(analyzer, joined)
        for guard in ops.conjuncts(inner.simplify(joined)):
            if guard.free.isdisjoint(swept):
                runs.append(guard)
                continue
            room = margin(guard)
            span = None if room is None else sweep(inner, room, swept)
            if span is None:
                raise self.refuse(f"Only the points of a tile where `{guard}` are computed.")
            is_whole.append(analyzer.non_negative(span.low))
        return Conditions(ops.all_of(runs), ops.all_of(is_whole))

    def _paired(self) -> list[tuple[IterVar, IterVar]] | None:
        """Pair the stage's axes with the intrinsic's. Those left over take one value in a tile."""
        op, own = self.intrinsic.op, self.nest.stage.op.axis
        reducing = list(self.nest.formula.spans)
        for axis in list(reducing):
            if len(reducing) > len(op.reduce_axis) and self._box[axis].extent is ONE:
                reducing = [other for other in reducing if other is not axis]
        extra = len(own) - len(op.axis)
        if (
            extra < 0
            or len(reducing) != len(op.reduce_axis)
            or any(self._box[at].extent is not ONE for at in own[:extra])
        ):
            return None
        return list(zip([*own[extra:], *reducing], [*op.axis, *op.reduce_axis], strict=True))

    def _match(self) -> tuple[Operands, Operands]:
        intrinsic, op, analyzer = self.intrinsic, self.intrinsic.op, self.level.analyzer
        spans = op._ranges()
        points = {axis: Var(axis.name) for axis in self._box}
        for axis, span in self._box.items():
            analyzer = analyzer.within(points[axis], ZERO, span.extent)
        own = {axis.var: span.min + points[axis] for axis, span in self._box.items()}
        mine = self.nest.formula.map(lambda expr: analyzer.simplify(substitute(expr, own)))
        sizes = [extent for buffer in intrinsic.buffers for extent in buffer.shape] + [
            at.extent for at in spans.values()
        ]
        unknowns = {var for size in sizes for var in size.free} | set(intrinsic.scalar_params)
        matcher = _FormulaMatcher(analyzer, frozenset(points.values()), unknowns)

        pairs = self._paired()
        matches = pairs is not None and all(matcher.same(self._box[a].extent, spans[b].extent) for a, b in pairs)
        if pairs is not None and matches:
            placed = {b.var: spans[b].min + points[a] for a, b in pairs}
            matches = matcher.same_formula(mine, op.formula.map(lambda expr: substitute(expr, placed)))
        if not matches:
            moving = {points[axis]: span.extent for axis, span in self._box.items() if span.extent is not ONE}
            raise self.refuse(
                "The intrinsic does not compute the same as the tile.",
                _describe("The tile", moving, mine),
                _describe(intrinsic.name, {axis.var: span.extent for axis, span in spans.items()}, op.formula),
            )
        self.values = matcher.values
        buffers = dict(zip((*intrinsic.inputs, *op._outputs), intrinsic.buffers, strict=True))
        inputs: Operands = {}
        for placeholder, (tensor, origin) in matcher.origins.items():
            shape = [self.level.analyzer.simplify(substitute(extent, self.values)) for extent in placeholder.shape]
            inputs[buffers[placeholder]] = tensor, list(map(Range, origin, [ONE] * (len(origin) - len(shape)) + shape))
        box = [self._box[axis] for axis in self.nest.stage.op.axis]
        results = zip(op._outputs, self.nest.stage.origin_op._outputs, strict=True)
        return inputs, {buffers[theirs]: (tensor, box) for theirs, tensor in results}

    def check_storage(self, declared: Buffer, tensor: Tensor, storage: TensorStorage) -> None:
        """Refuse an operand whose storage the intrinsic cannot use."""
        if not storage.keeps_boxes:
            raise self.refuse(f"A tile of {tensor.name} is not a box in memory, since its storage is rearranged.")
        if declared.scope not in ("global", storage.buffer.scope):
            raise self.refuse(
                f"{self.intrinsic.name} needs {declared.name} in the scope {declared.scope}, "
                f"but {tensor.name} is in {storage.buffer.scope}.",
                "Use cache_read or cache_write.",
            )
        if declared in self.inputs and (storage.window is not None or storage.ahead):
            self._check_is_computed(declared, tensor)

    def _check_is_computed(self, declared: Buffer, tensor: Tensor) -> None:
        """Only what is read of a temporary exists, so the intrinsic must not be handed more."""
        op, placeholder = self.intrinsic.op, self.intrinsic.inputs[self.intrinsic.buffers.index(declared)]
        analyzer, swept = Analyzer(), {}
        for axis, span in op._ranges().items():
            swept[axis.var] = Span(form_of(span.min), form_of(span.min + span.extent) - 1)
            analyzer = analyzer.within(axis.var, span.min, span.extent)
        reads = [load for load in op.formula.loads() if load.source is placeholder]
        box = merged([[sweep(analyzer, form_of(at), swept) for at in load.indices] for load in reads], analyzer)
        for read, extent in zip(box, placeholder.shape, strict=True):
            if read is not None and not (
                analyzer.proves(-read.low) and analyzer.proves(read.high + 1 - form_of(extent))
            ):
                raise self.refuse(
                    f"{declared.name} has the extent {extent}, but only {read.low} to {read.high} of it is read, "
                    f"and no more of {tensor.name} is computed.",
                    "Declare the placeholder no larger than what is read.",
                )
