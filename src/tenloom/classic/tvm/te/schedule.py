"""`tvm.te.schedule`."""

from typing import Any

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.classic import absent
from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.ir.expr import ZERO
from tenloom.ir.stmt import Range
from tenloom.te import AXIS_SEPARATOR, IterVar, Schedule, Stage, Tensor, plan
from tenloom.te import inline_elementwise as AutoInlineElemWise
from tenloom.te import inline_injective as AutoInlineInjective
from tenloom.te.placement import Placement
from tenloom.te.plan import Split
from tenloom.tir import Buffer

__all__ = [
    "AXIS_SEPARATOR", "AutoInlineElemWise", "AutoInlineInjective", "Buffer", "Fuse", "InferBound", "IterVar",
    "Schedule", "Singleton", "Split", "Stage", "create_schedule",
]  # fmt: skip

Fuse = node_kind("Fuse", lambda relation: bool(relation.parts), plan.Fuse, plan.Fuse)
Singleton = node_kind("Singleton", lambda relation: not relation.parts, lambda axis: plan.Fuse((), axis), plan.Fuse)


class _ClassicSchedule(Schedule):
    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:  # type: ignore[override]
        """Classic programs take the axes of the partial results by position, or by the names that they had."""
        return super().rfactor(tensor, axis, factor_axis, keep_axes=True)


def InferBound(sch: Schedule) -> dict[IterVar, Range]:
    """Return the range of each axis where its stage is computed."""
    found: dict[IterVar, Range] = {}
    for stage, nest in Placement(sch, [each for each in sch.stages if each.is_output], Analyzer()).nests.items():
        found |= {axis: Range(ZERO, extent) for axis, extent in nest._tiling.extents.items()} | nest._ranges
        found |= {marks.thread: found[axis] for axis, marks in stage._plan.marks.items() if marks.thread is not None}
    return found


def create_schedule(ops: Any) -> Schedule:
    """Start a schedule of plain loops for one operation or several, and all that they read."""
    schedule = te.create_schedule(ops)
    schedule.__class__ = _ClassicSchedule
    return schedule


__getattr__ = absent.attributes(__name__)
