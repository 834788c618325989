"""The rule for histograms and segment sums that are written as a reduction over a comparison: they are scattered."""

from collections import Counter

from tenloom.auto.structure import size_of
from tenloom.ir.expr import Expr, Load
from tenloom.ir.ops import as_index, conjuncts
from tenloom.ir.visit import rewrite_loads, subexpressions, substitute
from tenloom.te.scatters import find_scatter
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp

# With no more bins than this, comparing each term with all of them is as quick.
_FEW_BINS = 12
# How many elementwise stages may lie between the comparison and the reduction.
_MOST_STAGES = 12


def _feeding(schedule: Schedule, stage: Stage, readers: Counter[Stage]) -> list[Stage]:
    """Return the elementwise stages that lead only to a stage."""
    found = [stage]
    for reader in found:
        for source in dict.fromkeys(schedule[tensor] for tensor in reader.op.input_tensors):
            is_plain = isinstance(source.op, ComputeOp) and source.op.formula.combiner is None and source.group is None
            if is_plain and readers[source] == 1 and not source.is_output and len(found) <= _MOST_STAGES:
                found.append(source)
    return found[1:]


def _use_scatter(schedule: Schedule, stage: Stage, feeding: list[Stage]) -> None:
    def expanded(load: Load) -> Expr:
        source = schedule[load.source]
        if source not in feeding:
            return load
        positions = {axis.var: as_index(at) for axis, at in zip(source.op.axis, load.indices, strict=True)}
        return rewrite_loads(
            substitute(source.op._checked.formula.values[load.source.value_index], positions), expanded
        )

    found = find_scatter(stage.op, stage.op._checked.formula.map(lambda expr: rewrite_loads(expr, expanded)))
    if found is not None and size_of(*found.equal, *found.between) > _FEW_BINS:
        for source in feeding:
            source.compute_inline()
        schedule.use_scatter(stage.op.output(0))


def use_scatters(schedule: Schedule) -> None:
    """Rewrite every stage that gains by it, but for those inside a scan."""
    readers = Counter(
        source for stage in schedule.stages for source in {schedule[each] for each in stage.op.input_tensors}
    )
    for stage in list(schedule.stages):
        if isinstance(stage.op, ComputeOp) and stage.op.reduce_axis and stage.group is None:
            feeding = _feeding(schedule, stage, readers)
            parts = subexpressions(*(expr for each in (stage, *feeding) for expr in each.op.formula.expressions()))
            picks = any(part.op == "eq" for part in conjuncts(stage.op.formula.where))
            if picks or any(part.reads and part.op in ("eq", "lt", "le", "gt", "ge") for part in parts):
                _use_scatter(schedule, stage, feeding)
