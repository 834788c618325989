"""The rule for attention: an online softmax, in tiles that fill the registers."""

from tenloom.auto import tiles
from tenloom.auto.choices import Choices
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv
from tenloom.ir import ops
from tenloom.ir.expr import constant_value
from tenloom.target.machine import Machine
from tenloom.te.attention.matching import Attention, Axes
from tenloom.te.primitive import Refusal
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp, Tensor

# Packing the keys and the values takes as long as this many queries do.
_PACKING = 6
# More rows than these would push the packed keys and values out of the level-2 cache.
_MOST_TILES = 48
_TYPICAL_TILES = 36
# The scores, their maximum, the sum and the weighted values.
_REDUCTIONS = 4


def _tiles_in_a_task(machine: Machine, heads: Axes, queries: Axes, rows: int) -> int:
    count, tasks = constant_value(ops.product(queries.values())), 1
    if count is None:
        return _TYPICAL_TILES
    for extent in heads.values():
        tasks *= constant_value(extent) or 1
    total = max(1, ceildiv(min(count, TYPICAL_EXTENT**2), rows))
    return min(
        range(1, min(total, _MOST_TILES) + 1),
        key=lambda size: (size * rows + _PACKING) * tiles.typical_rounds(machine, tasks * ceildiv(total, size)),
    )


def attention_in(schedule: Schedule, output: Tensor) -> Attention | None:
    """Describe a schedule's output as attention, if it is."""
    reductions = sum(isinstance(stage.op, ComputeOp) and bool(stage.op.reduce_axis) for stage in schedule.stages)
    try:
        return schedule._attention(output) if reductions >= _REDUCTIONS else None
    except Refusal:
        return None


def use_online_softmax(schedule: Schedule, output: Tensor, machine: Machine, choices: Choices) -> None:
    """If a schedule's only output is attention, compute it so."""
    found = attention_in(schedule, output)
    if found is not None and choices.flag("online_softmax", True):
        rows, vectors = 6 if machine.has_fma else 4, machine.vector_registers // 8
        best = _tiles_in_a_task(machine, found.heads, found.queries, rows)
        count = choices.pick("query_tiles", best, (4, 8, 16, 32, 64))
        schedule.use_online_softmax(output, machine.lanes("float32"), rows, vectors, count)
