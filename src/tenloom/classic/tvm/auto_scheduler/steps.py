"""Takes the steps of an auto-scheduler log on a `te` schedule."""

import copy
import math
from collections.abc import Collection, Sequence
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import FormatError, ScheduleError, explain, user_line
from tenloom.ir.expr import constant_value
from tenloom.te import IterVar, Schedule, Tensor, create_schedule, thread_axis
from tenloom.te.placement import Placement
from tenloom.te.stage import Stage
from tenloom.te.tensor import Operation

# By their numbers in a log.
ANNOTATIONS = (
    "none", "unroll", "vectorize", "parallel", "vthread",
    "blockIdx.x", "threadIdx.x", "blockIdx.y", "threadIdx.y", "blockIdx.z", "threadIdx.z",
)  # fmt: skip
# The kind of the one step that holds a whole schedule of Tenloom's, as a tuning record.
NATIVE = "TENLOOM"

# What follows each kind of step and its stage: a number, a list of numbers, or a text.
_FORMS = {
    "AN": "nn", "CA": "nn", "CHR": "tl", "CHW": "t", "CI": "", "CR": "", "FFSP": "nlnn", "FSP": "nnn", "FU": "l",
    "PR": "nt", "RE": "l", "RF": "nn", "SA": "nnn", "SP": "nnln",
}  # fmt: skip


def _fits(value: Any, form: str) -> bool:
    if form == "l":
        return isinstance(value, list) and all(_fits(each, "n") for each in value)
    return isinstance(value, str) if form == "t" else isinstance(value, int) and abs(value) < 2**63


def check_form(step: Any) -> None:
    """Raise `FormatError` unless a step is of a classic kind, and has that kind's fields."""
    match step:
        case [str(kind), *fields] if kind in _FORMS and len(fields) == 1 + len(_FORMS[kind]):
            if all(map(_fits, fields, "n" + _FORMS[kind])):
                return
    raise FormatError(f"its step {step!r:.60} is damaged, or of an unknown kind")


def _at(items: Sequence[Any], position: int, what: str) -> Any:
    if not 0 <= position < len(items):
        raise ScheduleError(f"there is no {what} {position}, of {len(items)}")
    return items[position]


class Replay:
    """A schedule part of the way through its steps, which count all stages but the `hidden`.

    Logs mark loops, and attach stages to them, before they have stopped splitting and fusing them. So marks and
    attachments follow their loops, and go on the schedule only in `finished`.
    """

    def __init__(self, outputs: Sequence[Tensor], hidden: Collection[Operation] = ()) -> None:
        self.schedule, self._hidden = create_schedule(outputs), hidden
        self.steps: list[list[Any]] = []
        self.annotations: dict[IterVar, int] = {}
        self.attachments: dict[Operation, tuple[Operation, IterVar]] = {}
        self.bounds: dict[IterVar, int | None] = {}  # Until the next step.
        self._unrolling: dict[IterVar, int] = {}
        self._extents: dict[IterVar, int | None] = {}

    def copy(self) -> "Replay":
        """Return one that goes on independently, with the same loops."""
        other = copy.copy(self)
        vars(other).update({name: copy.copy(each) for name, each in vars(self).items() if name != "schedule"})
        other.schedule = self.schedule._copy()
        return other

    @property
    def stages(self) -> list[Stage]:
        """The stages, as steps number them."""
        return [stage for stage in self.schedule.stages if stage.origin_op not in self._hidden]

    def extent(self, loop: IterVar) -> int | None:
        """Return a loop's length where its stage is computed whole, if that is a constant."""
        return self._extents.get(loop) if loop.dom is None else constant_value(loop.dom.extent)

    def placement(self, stage: Stage) -> int:
        """Return 0 for a stage at the root, 1 if it is inlined, and 2 if it is in a loop of another."""
        plan = stage._plan
        return 2 if stage.origin_op in self.attachments or plan.attachment else int(plan.inlined)

    def infer_bounds(self) -> None:
        """Find how long each loop is where its stage is attached."""
        schedule = self.finished()
        nests = Placement(schedule, [each for each in schedule.stages if each.is_output], Analyzer()).nests
        self.bounds = {loop.leaf: constant_value(loop.extent) for nest in nests.values() for loop in nest.loops}

    def _succeed(self, old: Sequence[IterVar], outermost: IterVar, innermost: IterVar) -> None:
        for loop in old:
            if loop in self._unrolling:
                self._unrolling[outermost] = self._unrolling.pop(loop)
        for op, (parent, loop) in self.attachments.items():
            if any(loop is each for each in old):
                self.attachments[op] = parent, innermost

    def _split(self, stage: Stage, loop: IterVar, lengths: Sequence[int], inner_to_outer: int) -> list[IterVar]:
        loops = [loop]
        for length in reversed(lengths) if inner_to_outer else lengths:
            parent = loops.pop(0 if inner_to_outer else -1)
            whole = self.extent(parent)
            outer, inner = stage.split(parent, length) if inner_to_outer else stage.split(parent, nparts=length)
            sizes = [None if whole is None else -(-whole // length), length]
            self._extents[outer], self._extents[inner] = sizes if inner_to_outer else sizes[::-1]
            loops = [outer, inner, *loops] if inner_to_outer else [*loops, outer, inner]
        self._succeed([loop], loops[0], loops[-1])
        return loops

    def _fuse(self, stage: Stage, loops: Sequence[IterVar]) -> IterVar:
        fused: IterVar = stage.fuse(*loops)
        sizes = [self.extent(loop) for loop in loops]
        self._extents[fused] = None if None in sizes else math.prod(size or 0 for size in sizes)
        self._succeed(loops, fused, fused)
        return fused

    def _lengths(self, number: int) -> list[int]:
        step = _at(self.steps, number, "earlier step")
        if step[0] != "SP":
            raise ScheduleError(f"step {number} is not a split")
        return list(step[4])

    def _pragma(self, loop: IterVar, text: str) -> None:
        name, _, value = text.partition("$")
        if name != "auto_unroll_max_step" or not value.isdecimal():
            raise ScheduleError(f"the only pragma is auto_unroll_max_step$N, not {text!r}")
        self._unrolling[loop] = int(value)

    def _take(self, stage: Stage, step: Any) -> Any:
        def loop(position: int, of: Stage = stage) -> Any:
            return _at(of.leaf_iter_vars, position, "loop")

        op, schedule = stage.origin_op, self.schedule
        match step:
            case ["SP", at, _, lengths, inner_to_outer]:
                return self._split(stage, loop(at), lengths, inner_to_outer)
            case ["FSP", at, source, count]:
                lengths = self._lengths(source)
                _at([*lengths, 1], count - 1, "length")
                return self._split(stage, loop(at), [*lengths[: count - 1], math.prod(lengths[count - 1 :])], True)
            case ["FFSP", at, sources, level, as_factor]:
                length = math.prod(_at(self._lengths(source), level, "level") for source in sources)
                return self._split(stage, loop(at), [length], as_factor)
            case ["FU", positions]:
                return self._fuse(stage, list(map(loop, positions)))
            case ["RE", positions]:
                stage.reorder(*map(loop, positions))
            case ["AN", at, annotation]:
                _at(ANNOTATIONS, annotation, "annotation")
                self.annotations[loop(at)] = annotation
                return loop(at)
            case ["PR", at, text]:
                self._pragma(loop(at), text)
            case ["SA", at, factor, offset]:
                if any(loop(at) is axis for axis in stage.op.axis[:-1]):  # No other loop has a stride to pad.
                    stage.storage_align(loop(at), factor, offset)
            case ["CA", target, at]:
                parent = _at(self.stages, target, "stage")
                self.attachments[op] = parent.origin_op, loop(at, parent)
            case ["CI" | "CR" as kind]:
                (stage.compute_inline if kind == "CI" else stage.compute_root)()
                self.attachments.pop(op, None)
            case ["CHR", scope, readers]:
                return schedule.cache_read(
                    op.output(0), scope, [_at(self.stages, each, "stage").op for each in readers]
                )
            case ["CHW", scope]:
                return schedule.cache_write(list(op._outputs), scope)[0]
            case ["RF", at, position]:
                made = schedule.rfactor(op.output(0), loop(at), position)
                return made if isinstance(made, Tensor) else made[0]
        return None

    def take(self, step: list[Any]) -> Any:
        """Take one step, and return the loops or the tensor that it makes."""
        check_form(step)
        try:
            made = self._take(_at(self.stages, step[1], "stage"), [step[0], *step[2:]])
        except ScheduleError as error:
            raise ScheduleError(explain(f"step {len(self.steps)}, {step}, fails", user_line(), str(error))) from None
        self.steps.append(step)
        self.bounds = {}
        return made

    def finished(self) -> Schedule:
        """Return the schedule, with its attachments and marks."""
        schedule = self.schedule._copy()
        for op, (parent, loop) in self.attachments.items():
            schedule[op].compute_at(schedule[parent], loop)
        for stage in schedule.stages:
            for loop in stage.leaf_iter_vars:
                name = ANNOTATIONS[self.annotations.get(loop, 0)]
                if name in ("unroll", "vectorize", "parallel"):
                    getattr(stage, name)(loop)
                elif name != "none":
                    stage.bind(loop, thread_axis(name))
                if loop in self._unrolling:
                    stage.pragma(loop, "auto_unroll_max_step", self._unrolling[loop])
                    stage.pragma(loop, "unroll_explicit", 1)
        return schedule
