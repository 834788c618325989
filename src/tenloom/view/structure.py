"""A te schedule as plain data, which every graph is drawn from. Things refer to each other by position."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import TenloomError
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import ZERO, Expr, IntImm
from tenloom.ir.stmt import LoopKind, Range
from tenloom.te.axis import IterVar
from tenloom.te.outline import formula_text, marks_text
from tenloom.te.placement import Placement
from tenloom.te.plan import Marks, Split, Tiling
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp

_LOOP_KINDS = {
    LoopKind.PARALLEL: "kParallelized",
    LoopKind.UNROLLED: "kUnrolled",
    LoopKind.VECTORIZED: "kVectorized",
    LoopKind.LANE_REDUCED: "kVectorized",
}


class AxisShown(NamedTuple):
    """One of the axes that a stage has ever had."""

    name: str
    position: int  # Among the loops, or -1 if it is no longer one.
    kind: str  # As classic TVM names it.
    how: str  # The same, in a word of ours.
    span: tuple[str, str] | None  # Its start and its extent, if they are known.
    thread: str
    intrinsic: str


class RelationShown(NamedTuple):
    """A split of one axis in two, or a fusion of any number into one."""

    splits: bool
    sources: tuple[int, ...]
    results: tuple[int, ...]


class TensorShown(NamedTuple):
    """One of a stage's results."""

    shape: tuple[str, ...]
    dtype: str


class StageShown(NamedTuple):
    """A stage."""

    name: str
    role: str  # "input", "output", "inlined" or "temporary".
    scope: str
    axes: tuple[AxisShown, ...]
    relations: tuple[RelationShown, ...]
    inputs: tuple[tuple[int, int], ...]  # Each a stage, and one of its results.
    outputs: tuple[TensorShown, ...]
    attachment: tuple[int, int] | None  # A stage, and one of its axes.
    body: tuple[str, ...]
    formula: str

    @property
    def loops(self) -> list[int]:
        """The axes that are loops, outermost first."""
        return [at for _, at in sorted((axis.position, at) for at, axis in enumerate(self.axes) if axis.position >= 0)]


class Structure(NamedTuple):
    """A schedule's stages, and why their ranges are unknown, if they are."""

    stages: tuple[StageShown, ...]
    problem: str


def _ranges(schedule: Schedule) -> dict[Stage, dict[IterVar, Range]]:
    analyzer = Analyzer().with_sizes([extent for tensor in schedule.tensors for extent in tensor.shape])
    nests = Placement(schedule, {stage for stage in schedule.stages if stage.is_output}, analyzer).nests
    found = {}
    for stage in schedule.stages:
        if stage in nests:
            roots, extents = nests[stage]._ranges, nests[stage]._tiling.extents
        elif isinstance(stage.op, ComputeOp):
            roots = stage.op._ranges()
            whole = {axis: span.extent for axis, span in roots.items()}
            extents = Tiling(stage.relations, whole, analyzer.simplify).extents
        else:
            continue
        found[stage] = {axis: roots.get(axis) or Range(ZERO, extent) for axis, extent in extents.items()}
    return found


def _kind(stage: Stage, axis: IterVar, marks: Marks) -> str:
    if marks.intrinsic is not None:
        return "kTensorized"
    if axis.thread_tag:
        return "kThreadIndex"
    plain = "kOrdered" if isinstance(stage.op, ScanOp) else "kCommReduce" if axis.reduces else "kDataPar"
    return _LOOP_KINDS.get(marks.kind, plain)


def _axes(stage: Stage, ranges: Mapping[IterVar, Range]) -> tuple[AxisShown, ...]:
    positions, shown = {leaf: at for at, leaf in enumerate(stage.leaf_iter_vars)}, []
    for axis in stage.all_iter_vars:
        marks, span = stage._plan.marks.get(axis, Marks()), ranges.get(axis)
        shown.append(
            AxisShown(
                axis.name,
                positions.get(axis, -1),
                _kind(stage, axis, marks),
                marks_text(marks),
                None if span is None else (_size_text(span.min), _size_text(span.extent)),
                marks.thread.thread_tag if marks.thread is not None else "",
                marks.intrinsic.name if marks.intrinsic is not None else "",
            )
        )
    return tuple(shown)


def _relations(stage: Stage, numbers: Mapping[IterVar, int]) -> tuple[RelationShown, ...]:
    return tuple(
        RelationShown(True, (numbers[each.parent],), (numbers[each.outer], numbers[each.inner]))
        if isinstance(each, Split)
        else RelationShown(False, tuple(numbers[part] for part in each.parts), (numbers[each.fused],))
        for each in stage.relations
    )


@functools.lru_cache(maxsize=64)  # Most steps leave every operation as it was.
def _texts(op: Operation) -> tuple[tuple[str, ...], str]:
    body = tuple(map(repr, op.body)) if isinstance(op, ComputeOp) else ()
    return body, "" if isinstance(op, PlaceholderOp) else formula_text(op)


def _size_text(size: Expr) -> str:
    return str(size.value) if isinstance(size, IntImm) else repr(size)


def _role(stage: Stage) -> str:
    if isinstance(stage.op, PlaceholderOp):
        return "input"
    return "output" if stage.is_output else "inlined" if stage._plan.inlined else "temporary"


@deep_recursion()
def structure_of(schedule: Schedule, *, with_ranges: bool = True) -> Structure:
    """Describe a schedule, whether or not it is legal yet."""
    try:
        ranges, problem = _ranges(schedule) if with_ranges else {}, ""
    except TenloomError as error:
        ranges, problem = {}, str(error)
    numbers = {stage: at for at, stage in enumerate(schedule.stages)}
    axis_numbers = {stage: {axis: at for at, axis in enumerate(stage.all_iter_vars)} for stage in schedule.stages}

    def attachment(stage: Stage) -> tuple[int, int] | None:
        at = stage._placed_at()
        # The parent may have lost the axis since, to `cache_write` or `rfactor`.
        if at is None or at.axis not in axis_numbers[at.stage]:
            return None
        return numbers[at.stage], axis_numbers[at.stage][at.axis]

    stages = tuple(
        StageShown(
            stage.name,
            _role(stage),
            stage.scope or "global",
            _axes(stage, ranges.get(stage, {})),
            _relations(stage, axis_numbers[stage]),
            tuple((numbers[schedule[each]], each.value_index) for each in stage.op.input_tensors),
            tuple(TensorShown(tuple(map(_size_text, each.shape)), each.dtype) for each in stage.op._outputs),
            attachment(stage),
            *_texts(stage.op),
        )
        for stage in schedule.stages
    )
    return Structure(stages, problem)
