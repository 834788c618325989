"""The rule for dynamic quantization: a stage that scales short rows by their statistics, and appends each scale.

A scale takes a square root and a division, so they are vectorized across rows. If the rows are the result
of a transform, such as Winograd's, one tile's positions are that vector, and the floats never leave the cache.
"""

from collections.abc import Collection
from typing import NamedTuple

from tenloom.arith.linear import form_of
from tenloom.auto import loops, transforms
from tenloom.auto.choices import Choices
from tenloom.auto.graph import Graph, Use, formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.reduction import choose_strategy
from tenloom.auto.steps import fuse
from tenloom.auto.structure import ceildiv, extent_of, is_fixed, mixing_axes, moving, size_of, stride_of, uses
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Load, all_same
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.stage import Stage

# The most values that may follow a row.
_LONGEST_END = 5


class Quantizer(NamedTuple):
    """The scaling stage, the stages of its per-row statistics, and those that produce the rows."""

    stage: Stage
    statistics: list[Stage]
    sources: list[Stage]

    @property
    def stages(self) -> list[Stage]:
        """Every stage of the quantizer."""
        return [self.stage, *self.statistics, *self.sources]


def match_quantizer(graph: Graph, stage: Stage, done: Collection[Stage]) -> Quantizer | None:
    """Describe a stage whose rows end in values of another kind, if only it reads their statistics."""
    value, axes = formula_of(stage).values[0], stage.op.axis
    if stage.op.reduce_axis or value.op != "if_then_else" or len(axes) < 2 or not is_fixed(axes[-1:]):
        return None
    if not any(value.args[0] is (axes[-1].var < size_of(axes[-1]) - end) for end in range(1, _LONGEST_END + 1)):
        return None
    if any(uses(load, axes[-1:]) for load in loads(value.args[2])):
        return None
    found = Quantizer(stage, [], [])
    for each in graph.stored:
        reads = graph.uses[each]
        if each in graph.visible or each in done or not reads or any(use.reader not in found.stages for use in reads):
            continue
        if all(_is_own_row(use.load, use.reader, len(axes) - 1) for use in reads):
            found.statistics.append(each)
        elif not each.op.reduce_axis and graph.pointwise_reduction(each) is None:
            found.sources.append(each)
    if not any(each.op.reduce_axis for each in found.statistics):
        return None
    if not any(mixing_axes(each.op) for each in found.sources):
        return found._replace(sources=[each for each in found.sources if _has_same_rows(graph, each, found)])
    return found


def quantizer_of_rows(graph: Graph, found: Contraction, done: Collection[Stage]) -> Quantizer | None:
    """Return the quantizer whose rows are those of a contraction, in their order, and which nothing else reads."""
    number = form_of(ops.row_major([axis.var for axis in found.rows], map(extent_of, found.rows)))

    def is_in_order(use: Use) -> bool:
        is_numbered = bool(use.load.indices) and form_of(use.load.indices[0]).same_as(number)
        return use.reader is found.stage and is_numbered and stride_of(use.load, *found.rows) is not None

    for stage in () if found.batch or not found.rows else graph.sources[found.stage]:
        if stage not in graph.visible and all(map(is_in_order, graph.uses[stage])):
            return match_quantizer(graph, stage, done)
    return None


def _is_own_row(load: Load, reader: Stage, rank: int) -> bool:
    return all_same(load.indices, [axis.var for axis in reader.op.axis[:rank]])


def _has_same_rows(graph: Graph, source: Stage, found: Quantizer) -> bool:
    rank, readers = len(found.stage.op.axis) - 2, {found.stage, *found.statistics}
    return all(
        use.reader in readers and all_same(use.load.indices[:rank], [axis.var for axis in use.reader.op.axis[:rank]])
        for use in graph.uses[source]
    )


def schedule_quantizer(graph: Graph, machine: Machine, found: Quantizer, parallel: bool) -> None:
    """Schedule all of a quantizer's stages."""
    stage, mixed = found.stage, transforms.mixed_dimensions(found.sources)
    *rows, last = stage.op.axis
    # The rows are read again once their scales are known, so they should stay in the level-1 cache.
    fitting = max(1, machine.l1_bytes // 3 // (size_of(last) * dtypes.size_of(stage.op.output(0).dtype)))
    block, room = dict.fromkeys(rows, 1), 1 if mixed else min(machine.lanes("float32"), 1 << fitting.bit_length() - 1)
    for axis in reversed(moving(rows)):
        if is_fixed([axis]) and (size_of(axis) <= room or axis is rows[-1] or rows.index(axis) in mixed):
            del block[axis]
        else:
            block[axis] = room
        room = ceildiv(room, size_of(axis)) if axis not in block else 1
    levels = loops.cut(stage, block, {})
    task = fuse(stage, *levels.blocks)
    if parallel:
        stage.parallel(task)
    stage.vectorize(last)
    if mixed:
        transforms.place_chain(graph, machine, found.sources, stage, task)
    for each in () if mixed else found.sources:
        each.compute_at(stage, task)
        each.vectorize(each.op.axis[-1])
    for each in found.statistics:
        each.compute_at(stage, task)
        _lay_out_statistic(graph, machine, each)


def _lay_out_statistic(graph: Graph, machine: Machine, stage: Stage) -> None:
    if not stage.op.reduce_axis:
        stage.vectorize(fuse(stage, *stage.op.axis))
    elif any(extent_of(axis).reads for axis in stage.op.reduce_axis):
        stage.reduce_in_lanes(stage.op.reduce_axis[-1])
    else:
        singly = dict.fromkeys(stage.op.axis, 1)
        strategy = choose_strategy(graph, machine, stage, singly, Choices())
        levels, partials = loops.lay_out_reduction(graph, stage, strategy, singly)
        if partials is not None:
            partials.compute_at(stage, levels.blocks[-1])
