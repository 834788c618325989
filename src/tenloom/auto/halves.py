"""The rule for float16 and bfloat16 GEMMs: they are computed in float32, and packing converts the operands."""

from tenloom.auto.matching import FEW_ROWS, classify
from tenloom.auto.reduction import can_reorder
from tenloom.auto.structure import moving, size_of, uses
from tenloom.base.dtypes import HALVES
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp


def widen_contractions(schedule: Schedule) -> None:
    """Rewrite each one that has enough rows to pack for, but for those inside a scan."""
    for stage in list(schedule.stages):
        op = stage.op
        if not isinstance(op, ComputeOp) or stage.group is not None or op.output(0).dtype not in HALVES:
            continue
        if op.formula.combiner is not None and op.formula.combiner.operator == "add" and can_reorder(stage):
            found = classify(
                stage, [load for load in op.formula.loads() if uses(load, op.reduce_axis)], moving(op.axis)
            )
            if found is not None and size_of(*found.rows) > FEW_ROWS:
                schedule.cache_accumulators(op.output(0))
