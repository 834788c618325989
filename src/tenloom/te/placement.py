"""Places every stage of a schedule, and refuses placements that cannot work."""

import itertools
from collections.abc import Collection, Iterable

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir.expr import TRUE, ZERO, Load, Var
from tenloom.ir.stmt import LoopKind
from tenloom.ir.visit import loads
from tenloom.te.inlining import Inliner
from tenloom.te.nests import Box, Boxes, Level, Loop, Nest, WholeNest, across, clipped, merged
from tenloom.te.plan import Attachment
from tenloom.te.primitive import refusal
from tenloom.te.rewrites import unconditional_parts
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor
from tenloom.te.threads import Kernels, Sharing

_CONCURRENT = (LoopKind.PARALLEL, LoopKind.VECTORIZED, LoopKind.THREAD)
# Boxes further out only save work, unless a producer needs them. Having them all would take quadratic time.
_NEAREST_BOXES = 4


def _refuse(stage: Stage, attachment: Attachment, *details: str) -> ScheduleError:
    return refusal(f"compute_at({attachment.stage.name}, {attachment.axis.name})", stage, attachment.origin, *details)


class Placement:
    """The nests of a schedule. `visible` stages must be written whole, as arguments are."""

    def __init__(self, schedule: Schedule, visible: Collection[Stage], analyzer: Analyzer) -> None:
        self.root = Level(analyzer)
        self.nests: dict[Stage, Nest] = {}
        self.readers: dict[Stage, dict[Nest, list[Load]]] = {}
        # A scan's states, and those of its inits and updates that can write straight into its result.
        self.stored_in: dict[Tensor, Tensor] = {}
        self._schedule, self._visible = schedule, visible
        self._whole: set[Stage] = set()
        self._in_scan: dict[Stage, tuple[Nest, Level]] = {}
        attachments = [stage._plan.attachment for stage in (*schedule.stages, *schedule.groups)]
        self._attach_points = {(each.stage, id(each.axis)) for each in attachments if each is not None}

        inliner = Inliner(schedule)
        for stage in reversed(schedule.stages):
            if stage not in visible and stage._plan.inlined:
                _check_nothing_is_lost(stage)
            elif not isinstance(stage.op, PlaceholderOp) and (stage in visible or stage in self.readers):
                nest = self.nests[stage] = self._place(stage, inliner)
                _check_loop_order(nest)
                for load in nest.formula.loads():
                    self.readers.setdefault(schedule[load.source], {}).setdefault(nest, []).append(load)
        _check_lanes_hold_no_stage(self.nests.values())
        self.kernels = Kernels(self.nests.values())
        for stage, nest in self.nests.items():
            self.kernels.check(nest, is_argument=stage in visible)
        for stage in schedule._opaque:
            if isinstance(stage.op, ScanOp) and stage in self.nests:
                self._check_steps_hold_the_state(self.nests[stage])

    def _place(self, stage: Stage, inliner: Inliner) -> Nest:
        if stage in self._in_scan:
            scan, level = self._in_scan[stage]
            sharing = scan.sharing._replace(loops=[*scan.sharing.loops, *(loop for loop in scan.loops if loop.tag)])
        else:
            level = self._level(stage)
            sharing = Sharing.at(level, stage.scope)
        if isinstance(stage.op, ComputeOp):
            return Nest(stage, inliner.formula(stage), level, self._boxes(stage, level, sharing), sharing)
        if stage in self._visible and level is not self.root:
            raise self._output_is_attached(stage)
        nest = WholeNest(stage, level, sharing)
        if isinstance(stage.op, ScanOp):
            self._place_parts(stage.op, nest)
        return nest

    def _place_parts(self, op: ScanOp, nest: Nest) -> None:
        self._attach_points.update((nest.stage, id(loop.leaf)) for loop in nest.loops)
        self.stored_in.update(zip(op.state_placeholder, op._outputs, strict=True))
        before = nest.loops[nest.opening].outer
        others = [stage for stage in self._schedule.stages if stage is not nest.stage]
        read_elsewhere = {self._schedule[tensor] for stage in others for tensor in stage.op.input_tensors}
        for tensors, level in ((op.init, before), (op.update, nest.innermost)):
            for tensor, result in zip(tensors, op._outputs, strict=True):
                stage = self._schedule[tensor]
                plan, attachment = stage._plan, self._attachment(stage)
                placed = attachment is not None and attachment.axis is not getattr(level, "leaf", None)
                own_storage = plan.scope or plan.alignments or plan.layout or plan.buffering
                alone = stage not in read_elsewhere and stage not in self._visible and tensors.count(tensor) == 1
                plain = isinstance(stage.op, ComputeOp) and stage.op.num_outputs == 1
                if plain and alone and not placed and not own_storage:
                    self.stored_in[tensor], self._in_scan[stage] = result, (nest, level)

    def _check_steps_hold_the_state(self, scan: Nest) -> None:
        for state in scan.stage.op.state_placeholder:
            for reader in self.readers.get(self._schedule[state], {}):
                if scan.innermost not in reader.level.chain:
                    attachment = self._attachment(reader.stage)
                    assert attachment is not None
                    why = f"{reader.stage.name} reads the state of {scan.stage.name}, which changes in each step."
                    raise _refuse(reader.stage, attachment, why, "Attach it inside the update, or leave it alone.")

    def _attachment(self, stage: Stage) -> Attachment | None:
        """Return where a stage was attached, or else its nearest group was."""
        for each in (stage, *stage._groups()):
            if each._plan.attachment is not None:
                return each._plan.attachment
            if each is not stage and each.op.scan is not None:
                scan = self._schedule[each.op.scan]
                return Attachment(scan, scan._plan.leaves[-1], scan.op.line)
        return None

    def _output_is_attached(self, stage: Stage) -> ScheduleError:
        attachment = self._attachment(stage)
        assert attachment is not None
        return _refuse(
            stage,
            attachment,
            f"{stage.name} is an output, and that loop may not compute each of its elements once.",
            "Leave it out of the arguments, or compute it at the root.",
        )

    def _level(self, stage: Stage) -> Level:
        attachment = self._attachment(stage)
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
            loops = loops[: reader.opening]
        return loops[-1].chain if loops else reader.level.chain

    def _boxes(self, stage: Stage, level: Level, sharing: Sharing) -> Boxes:
        readers, visible = self.readers.get(stage, {}), stage in self._visible
        if self._is_covered(stage, level) or (visible and level is self.root):
            self._whole.add(stage)
        elif visible:
            raise self._output_is_attached(stage)

        on_all_threads = stage._plan.padded and bool(level.threads)

        def box_at(outer: Level) -> Box:
            if outer is self.root and (visible or on_all_threads or stage in self._whole):
                return [None] * len(stage.op.shape)
            box = merged([reader.reads(reads, outer) for reader, reads in readers.items()], outer.analyzer)
            if threads := [loop for loop in sharing.loops if loop in outer.chain]:
                box = across(box, threads, outer.analyzer)
            return clipped(box, stage.op.shape, outer)

        hosts = (loop for loop in reversed(level.chain) if self._holds_stages(loop))
        return Boxes(box_at, [self.root, *reversed(list(itertools.islice(hosts, _NEAREST_BOXES)))])

    def _holds_stages(self, level: Level) -> bool:
        return isinstance(level, Loop) and (level.nest.stage, id(level.leaf)) in self._attach_points

    def _is_covered(self, stage: Stage, level: Level) -> bool:
        """Tell whether one reader certainly needs the whole stage, with no two threads summing one element."""
        if stage.op.reduce_axis and any(loop.marks.kind in _CONCURRENT for loop in level.around):
            return False
        for reader, reads in self.readers.get(stage, {}).items():
            op = reader.stage.op
            if reader.stage not in self._whole or (op.reduce_axis and stage not in self._visible):
                continue
            spans = op._ranges()
            if len(spans) != len(stage.op.shape) or (op.reduce_axis and reader.formula.where is not TRUE):
                continue
            extents = {axis.var: span.extent if span.min is ZERO else None for axis, span in spans.items()}
            always = {id(part) for part in unconditional_parts(reader.formula.values)}
            for load in reads:
                indices = [index for index in load.indices if isinstance(index, Var)]
                spans_all = [
                    extents.get(index) is extent for index, extent in zip(indices, stage.op.shape, strict=False)
                ]
                if id(load) in always and len(set(indices)) == len(extents) and all(spans_all):
                    return True
        return False


def _check_nothing_is_lost(stage: Stage) -> None:
    plan = stage._plan
    asked = [(f"tensorize({axis.name})", marks.origin) for axis, marks in plan.marks.items() if marks.intrinsic]
    asked += [(f"{plan.buffering.primitive}()", plan.buffering.origin)] if plan.buffering else []
    for call, origin in asked:
        raise refusal(call, stage, origin, f"{stage.name} is inlined, so it has no loops and no storage.")


def _check_lanes_hold_no_stage(nests: Iterable[Nest]) -> None:
    for nest in nests:
        if isinstance(loop := nest.level, Loop) and loop.marks.kind is LoopKind.LANE_REDUCED:
            why, remedy = f"{nest.stage.name} is computed inside that loop.", "Inline it, or attach it further out."
            raise refusal(f"reduce_in_lanes({loop.leaf.name})", loop.nest.stage, loop.marks.origin, why, remedy)


def _check_loop_order(nest: Nest) -> None:
    own = {loop.var: loop for loop in nest.loops}
    for loop in nest.loops:
        if loop.marks.kind is LoopKind.LANE_REDUCED and loop is not nest.loops[-1]:
            call = f"reduce_in_lanes({loop.leaf.name})"
            raise refusal(call, nest.stage, loop.marks.origin, "It must be the innermost loop.", "Reorder the loops.")
        for var in (loop.extent.free & own.keys()) - loop.outer.variables:
            raise ScheduleError(
                explain(
                    f'the range of {loop.leaf.name} in stage "{nest.stage.name}" depends on {own[var].leaf.name}',
                    nest.stage.origin_op.line,
                    f"Keep {own[var].leaf.name} outside {loop.leaf.name}, or use a fixed range with where=.",
                )
            )
