"""The rule for other reductions: depthwise convolutions, pools and sums.

    for each line of the result:
        copy the lines that it reads, with their padding       (only if there is padding)
        for each tile along the line, for each channel:
            accumulate the tile in registers, and apply the epilogue

Neighbours in a tile share their weights and, where windows overlap, their data.
"""

from collections.abc import Mapping

from tenloom.auto.choices import Choices
from tenloom.auto.embedded.graph import EmbeddedGraph, only_pads
from tenloom.auto.embedded.products import unroll_copy, unrolled_part
from tenloom.auto.graph import formula_of
from tenloom.auto.steps import reorder
from tenloom.auto.structure import even_block, is_fixed, moving, size_of, uses
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp

_MOST_UNROLLED_TERMS = 64
_MOST_UNROLLED_STEPS = 16
# The accumulators share the registers with a line of weights, the data under it and two pointers.
_WIDEST_TILE, _WIDEST_THUMB1_TILE = 5, 2


def _sliding(graph: EmbeddedGraph, stage: Stage) -> list[IterVar]:
    """Return the spatial axes that share an index with a reduction axis, if the window can be tiled."""
    if not is_fixed(stage.op.axis) or any(at.reads for read in loads(*graph.terms(stage)) for at in read.indices):
        return []
    reads = formula_of(stage).loads()
    windows = [at for read in reads for at in read.indices if uses(at, moving(stage.op.reduce_axis))]
    return [axis for axis in moving(stage.op.axis) if any(uses(at, [axis]) for at in windows)]


def _padding(graph: EmbeddedGraph, stage: Stage) -> Stage | None:
    sources = [graph.schedule[read.source] for read in formula_of(stage).loads()]
    pads = [each for each in sources if isinstance(each.op, ComputeOp) and each._plan.inlined and only_pads(each)]
    return pads[0] if len(pads) == 1 and len(graph.uses[pads[0]]) == 1 and is_fixed(pads[0].op.axis) else None


def unroll_steps(stage: Stage, copies: int = 1) -> None:
    """Unroll the innermost loops of a reduction, each of whose steps has some copies already."""
    room = min(_MOST_UNROLLED_STEPS, _MOST_UNROLLED_TERMS // copies)
    for axis in reversed(moving(stage.op.reduce_axis)):
        if not is_fixed([axis]) or room < 2:
            return
        if size_of(axis) > room:
            stage.unroll(stage.split(axis, unrolled_part(size_of(axis), min(room, 8)))[1])
            return
        stage.unroll(axis)
        room //= size_of(axis)


def schedule_window(
    graph: EmbeddedGraph, machine: Machine, core: Stage, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> None:
    """Schedule a reduction inside `output`, which is its epilogue or itself. `own` maps its axes to `output`'s."""
    schedule, axes, sliding = graph.schedule, moving(core.op.axis), _sliding(graph, core)
    padding = _padding(graph, core) if sliding and not graph.is_lean else None
    if core is output:
        core = schedule[schedule.cache_write(list(core.op._outputs), "local")[0]]
        own = dict(zip(moving(core.op.axis), (own[axis] for axis in axes), strict=True))
        sliding = [new for new, old in zip(own, axes, strict=True) if old in set(sliding)]
        axes = list(own)
    if not sliding:
        if axes:
            core.compute_at(output, output.leaf_iter_vars[-1])
        unroll_steps(core)
        return
    along = sliding[-1]
    before, after = (
        [own[axis] for axis in part] for part in (axes[: axes.index(along)], axes[axes.index(along) + 1 :])
    )
    most = _WIDEST_THUMB1_TILE if "thumb1" in machine.features else _WIDEST_TILE
    width = choices.pick("tile", even_block(size_of(along), most), range(1, min(size_of(along), 8) + 1))
    tile, point = output.split(own[along], width)
    reorder(output, *before, tile, *after, point)
    output.unroll(point)
    core.compute_at(output, [tile, *after][-1])
    # With the last tap innermost, an element is used up soon after it is loaded.
    *taps, last = core.op.reduce_axis
    reorder(core, *(axis for axis in core.op.axis if axis is not along), *taps, along, last)
    core.unroll(along)
    unroll_steps(core, width)
    if padding is not None and choices.flag("copy_lines", True):
        lines = schedule[schedule.cache_read(padding.op.output(0), "global", [core])]
        lines.compute_at(output, before[-1] if before else tile)
        unroll_copy(lines, lines.op.axis[-1:])
