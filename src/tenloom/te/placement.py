"""Places every stage of a schedule, and refuses placements that cannot work."""

from collections.abc import Collection

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir.expr import Load, Var
from tenloom.ir.stmt import LoopKind
from tenloom.ir.visit import loads
from tenloom.te.inlining import Inliner
from tenloom.te.nests import Box, Level, Loop, Nest, clipped, merged
from tenloom.te.plan import Attachment, Marks
from tenloom.te.rewrites import unconditional_parts
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp


def _refuse(stage: Stage, attachment: Attachment, *details: str) -> ScheduleError:
    call = f'compute_at({attachment.stage.name}, {attachment.axis.name}) in stage "{stage.name}"'
    return ScheduleError(explain(call, attachment.origin, *details))


class Placement:
    """The nests of a schedule. `visible` stages must be written whole, as arguments are."""

    def __init__(self, schedule: Schedule, visible: Collection[Stage], analyzer: Analyzer) -> None:
        self.root = Level(analyzer)
        self.nests: dict[Stage, Nest] = {}
        self.readers: dict[Stage, dict[Nest, list[Load]]] = {}
        self._whole: set[Stage] = set()
        attachments = [stage._plan.attachment for stage in schedule.stages]
        self._attach_points = {(each.stage, id(each.axis)) for each in attachments if each is not None}

        inliner = Inliner(schedule)
        for stage in reversed(schedule.stages):
            needed = stage in visible or (stage in self.readers and not stage._plan.inlined)
            if needed and isinstance(stage.op, ComputeOp):
                level = self._level(stage)
                boxes = self._boxes(stage, level, stage in visible)
                nest = self.nests[stage] = Nest(stage, inliner.formula(stage), level, boxes)
                _check_loop_order(nest)
                for load in nest.formula.loads():
                    self.readers.setdefault(schedule[load.source], {}).setdefault(nest, []).append(load)

    def _level(self, stage: Stage) -> Level:
        attachment = stage._plan.attachment
        if attachment is None:
            return self.root
        parent, readers = attachment.stage, self.readers.get(stage, {})
        if parent not in self.nests:
            why = "is inlined, so it has no loops" if parent._plan.inlined else f"does not depend on {stage.name}"
            names = ", ".join(reader.stage.name for reader in readers) or "nothing"
            raise _refuse(stage, attachment, f"{parent.name} {why}.", f"{stage.name} is read by: {names}.")
        level = next((loop for loop in self.nests[parent].loops if loop.leaf is attachment.axis), None)
        if level is None:
            raise _refuse(
                stage, attachment, f"{attachment.axis.name} was replaced afterwards.", "Attach after reshaping loops."
            )
        for reader in readers:
            if level not in self._around_reads(reader, stage):
                common = [loop for loop in level.chain if all(loop in self._around_reads(r, stage) for r in readers)]
                places = [f"{loop.leaf.name} of {loop.nest.stage.name}" for loop in common if isinstance(loop, Loop)]
                raise _refuse(
                    stage,
                    attachment,
                    f"{reader.stage.name} reads {stage.name} outside that loop.",
                    f"Places that enclose every read: {', '.join([*places, 'the root'])}.",
                )
        return level

    def _around_reads(self, reader: Nest, stage: Stage) -> tuple[Level, ...]:
        """Return the levels that enclose all of a nest's reads of a stage."""
        formula, loops = reader.formula, reader.loops
        early = loads(*formula.init, *(end for span in formula.spans.values() for end in (span.min, span.extent)))
        if any(load.source.op is stage.origin_op for load in early):
            loops = loops[: next((at for at, loop in enumerate(loops) if loop.leaf.reduces), len(loops))]
        return loops[-1].chain if loops else reader.level.chain

    def _boxes(self, stage: Stage, level: Level, visible: bool) -> dict[Level, Box]:
        readers = self.readers.get(stage, {})
        if self._is_covered(stage, level) or (visible and level is self.root):
            self._whole.add(stage)
        elif visible:
            assert stage._plan.attachment is not None
            raise _refuse(
                stage,
                stage._plan.attachment,
                f"{stage.name} is an output, and that loop may not compute each of its elements once.",
                "Leave it out of the arguments, or compute it at the root.",
            )
        boxes: dict[Level, Box] = {}
        for outer in level.chain:
            if outer is self.root and (visible or stage in self._whole):
                boxes[outer] = [None] * len(stage.op.shape)
            elif not isinstance(outer, Loop) or (outer.nest.stage, id(outer.leaf)) in self._attach_points:
                parts = [reader.reads(reads, outer) for reader, reads in readers.items()]
                boxes[outer] = clipped(merged(parts, outer.analyzer), stage.op.shape, outer)
        return boxes

    def _is_covered(self, stage: Stage, level: Level) -> bool:
        """Tell whether one reader certainly needs the whole stage, with no two threads summing one element."""
        kinds = [
            loop.nest.stage._plan.marks.get(loop.leaf, Marks()).kind for loop in level.chain if isinstance(loop, Loop)
        ]
        if stage.op.reduce_axis and {LoopKind.PARALLEL, LoopKind.VECTORIZED}.intersection(kinds):
            return False
        for reader, reads in self.readers.get(stage, {}).items():
            op = reader.stage.op
            extents = {axis.var: extent for axis, extent in zip(op.axis, op.shape, strict=True)}
            if reader.stage not in self._whole or op.reduce_axis or len(op.shape) != len(stage.op.shape):
                continue
            always = {id(part) for part in unconditional_parts(reader.formula.values)}
            for load in reads:
                indices = [index for index in load.indices if isinstance(index, Var)]
                spans_all = [
                    extents.get(index) is extent for index, extent in zip(indices, stage.op.shape, strict=False)
                ]
                if id(load) in always and len(set(indices)) == len(extents) and all(spans_all):
                    return True
        return False


def _check_loop_order(nest: Nest) -> None:
    own = {loop.var: loop for loop in nest.loops}
    for loop in nest.loops:
        marks = nest.stage._plan.marks.get(loop.leaf, Marks())
        if marks.kind is LoopKind.LANE_REDUCED and loop is not nest.loops[-1]:
            call = f'reduce_in_lanes({loop.leaf.name}) in stage "{nest.stage.name}"'
            raise ScheduleError(explain(call, marks.origin, "It must be the innermost loop.", "Reorder the loops."))
        for var in (loop.extent.free & own.keys()) - loop.outer.variables:
            raise ScheduleError(
                explain(
                    f'the range of {loop.leaf.name} in stage "{nest.stage.name}" depends on {own[var].leaf.name}',
                    nest.stage.origin_op.line,
                    f"Keep {own[var].leaf.name} outside {loop.leaf.name}, or use a fixed range with where=.",
                )
            )
