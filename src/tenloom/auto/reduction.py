"""How a reduction that is not a contraction uses vectors: sums, maxima, windows and matrix-vector products."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tenloom.auto.choices import Choices
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.groups import shares_a_vector
from tenloom.auto.matching import FEW_ROWS
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import (
    MOST_UNROLLED_TAPS,
    ceildiv,
    collapses,
    even_block,
    is_fixed,
    moving,
    size_of,
    stride_of,
    uses,
)
from tenloom.base import dtypes
from tenloom.ir.expr import Load
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# Independent vectors of accumulators that hide the latency of an addition.
_ACCUMULATORS = 8
# Rows that are read side by side when streaming: few enough for the prefetcher and the cache's ways.
STREAMS = 8


class Direction(enum.Enum):
    """Which way a reduction's vectors lie."""

    ALONG = enum.auto()  # Along the reduction. Lanes are combined at the end.
    ACROSS = enum.auto()  # Across neighbouring results, each tile of which is finished in turn.
    STREAMING = enum.auto()  # Across results, a few steps at a time, so that memory is read in order.


@dataclass(frozen=True)
class Strategy:
    """The direction, the register tile, and the block of results that should be computed together."""

    direction: Direction
    tile: Mapping[IterVar, int]
    block: Mapping[IterVar, int]
    lanes: int = 1  # Partial sums for each result, when going along.
    run: list[IterVar] = field(default_factory=list)  # The reduction axes that are one run in memory.
    last_tap: IterVar | None = None  # The reduction axis that goes innermost, if not the last.


def can_reorder(stage: Stage) -> bool:
    """Tell whether a reduction can be factored without, say, changing which of two equal values wins."""
    formula, op = formula_of(stage), stage.op
    ends = [end for span in formula.spans.values() for end in (span.min, span.extent)]
    plain = formula.combiner is not None and formula.combiner.operator in ("add", "mul", "min", "max", "and", "or")
    return plain and bool(ends) and not any(end.reads or uses(end, [*op.axis, *op.reduce_axis]) for end in ends)


def _up_to(most: int, *candidates: int) -> list[int]:
    return [each for each in candidates if each <= most]


def _parts_of_a_lane(load: Load, dtype: str) -> range:
    """Return the strides at which narrow elements, as those of a word are, still come in one load of a vector."""
    return range(2, dtypes.size_of(dtype) // dtypes.size_of(load.dtype) + 1)


def choose_strategy(
    graph: Graph, machine: Machine, stage: Stage, local: Mapping[IterVar, int], choices: Choices
) -> Strategy:
    """Choose for a stage of which each axis in `local` is computed only that many values at a time."""
    op, formula = stage.op, formula_of(stage)
    dtype = op.output(0).dtype
    lanes, reducing = machine.lanes(dtype), moving(op.reduce_axis)
    ends = [end for span in formula.spans.values() for end in (span.min, span.extent)]
    sizes = {axis: min(size_of(axis), local.get(axis, size_of(axis))) for axis in graph.spread(stage)}
    # An axis that the reduction's range depends on has to stay outside it.
    axes = [axis for axis, size in sizes.items() if size > 1 and not any(uses(end, [axis]) for end in ends)]
    reads = [load for load in loads(*graph.terms(stage)) if uses(load, reducing)]

    def share_reads(axis: IterVar) -> bool:
        return any(not uses(load, [axis]) for load in reads)

    run = reducing[-1:]
    while 0 < len(run) < len(reducing) and all(collapses(load, reducing[-len(run) - 1 :]) for load in reads):
        run = reducing[-len(run) - 1 :]
    if run and can_reorder(stage):
        along = sum(stride_of(load, run[-1]) in (0, 1, *_parts_of_a_lane(load, dtype)) for load in reads)
        across = sum(stride_of(load, axes[-1]) in (0, 1) for load in reads) if axes else -1
        narrow = not axes or sizes[axes[-1]] < lanes // 2
        if size_of(*run) >= lanes // 2 and (along > across or (along == across and narrow)):
            tile = {
                axis: choices.pick(f"results{at}", min(sizes[axis], FEW_ROWS), _up_to(sizes[axis], 1, 2, 4, 8))
                for at, axis in enumerate(axes[-2:])
                if share_reads(axis)
            }
            if len(tile) == 2 and machine.vector_registers < 32:
                tile[axes[-1]] = min(tile[axes[-1]], 2)
            spare = max(1, min(4, _ACCUMULATORS // math.prod(tile.values())))
            vectors = min(spare, 1 << max(0, (size_of(*run) // lanes).bit_length() - 2))
            vectors = choices.pick("vectors", vectors, _up_to(size_of(*run) // lanes, 1, 2, 4))
            return Strategy(Direction.ALONG, tile, tile, vectors * lanes, run)

    if not axes:
        return Strategy(Direction.ACROSS, {}, {})
    last, budget = axes[-1], max(1, _ACCUMULATORS * machine.vector_registers // 16 // op.num_outputs)
    vectors = even_block(ceildiv(sizes[last], lanes), min(4, budget))
    tile = {last: vectors * lanes}
    if len(axes) > 1:
        rows = (
            min(FEW_ROWS, budget // vectors) if share_reads(axes[-2]) else max(1, min(budget, _ACCUMULATORS) // vectors)
        )
        tile = {axes[-2]: even_block(sizes[axes[-2]], rows), **tile}
    slides, slides_down = (
        any(uses(index, reducing) and uses(index, along) for load in reads for index in load.indices)
        for along in ([last], axes[-2:-1])
    )
    grouped = any(shares_a_vector(load, last, lanes) for load in reads) and can_reorder(stage)
    if slides_down and (grouped or not slides):
        # Neighbouring rows read the same vectors, so a tall tile loads least.
        height, best = sizes[axes[-2]], even_block(sizes[axes[-2]], min(budget, _ACCUMULATORS))
        rows = choices.pick("tile_rows", best, (even_block(height, most) for most in (2, 4, 8, 14)))
        tile = {axes[-2]: rows, last: lanes * choices.pick("tile_vectors", 1, _up_to(sizes[last] // lanes, 2))}
        indices = [index for load in reads for index in load.indices if grouped and uses(index, axes[-2:-1])]
        tap = next((axis for axis in reducing for index in indices if uses(index, [axis])), None)
        return Strategy(Direction.ACROSS, tile, {**tile, last: sizes[last]}, last_tap=tap)
    footprint = sizes[last] * size_of(*reducing) * dtypes.size_of(dtype)
    if (
        slides
        or not can_reorder(stage)
        or footprint <= machine.l2_bytes // 4
        or sizes[last] <= tile[last]
        or not reducing
    ):
        return Strategy(Direction.ACROSS, tile, tile)
    if len(axes) > 1 and not share_reads(axes[-2]):
        tile = {**tile, axes[-2]: 1}
    height = tile[axes[-2]] if len(axes) > 1 else 1
    tiles_in_cache = machine.l1_bytes // 2 // (height * tile[last] * dtypes.size_of(dtype))
    tile_count = ceildiv(sizes[last], tile[last])
    shared = ceildiv(tile_count, min(2, machine.threads)) if size_of(*op.axis) <= height * size_of(last) else tile_count
    return Strategy(Direction.STREAMING, tile, {**tile, last: even_block(shared, tiles_in_cache) * tile[last]})


def factor_into_lanes(graph: Graph, stage: Stage, strategy: Strategy) -> Stage:
    """Split off a stage of partial results, one for each lane, to be computed one register tile at a time."""
    _, lane = stage.split(fuse(stage, *_adjacent(stage, strategy.run)), strategy.lanes)
    partials = graph.schedule[graph.schedule.rfactor(stage.op.output(0), lane, -1)]
    *axes, lane = partials.op.axis
    reorder(partials, *partials.op.reduce_axis, *axes, lane)
    for axis in strategy.tile:
        partials.unroll(axis)
    partials.vectorize(lane)
    stage.reduce_in_lanes(stage.op.reduce_axis[0])
    return partials


def _adjacent(stage: Stage, run: list[IterVar]) -> list[IterVar]:
    reorder(stage, *(axis for axis in stage.op.reduce_axis if axis not in set(run)), *run)
    return run


def unroll_taps(stage: Stage, reducing: Sequence[IterVar]) -> None:
    """Unroll the innermost reduction loops of a small window."""
    taps = 1
    for axis in reversed(reducing):
        taps *= size_of(axis)
        if taps > MOST_UNROLLED_TAPS or not is_fixed([axis]):
            return
        stage.unroll(axis)
