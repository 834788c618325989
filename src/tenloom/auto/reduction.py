"""Vectorizes reductions that are not GEMMs: sums, maxima, sliding windows and matrix-vector products."""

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
from tenloom.ir.calls import identity_of
from tenloom.ir.combiners import FOLDS, selection_of, separate_folds
from tenloom.ir.expr import TRUE, Load, Var
from tenloom.ir.visit import loads, substitute
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.stage_base import listed

# Independent vectors of accumulators that hide the latency of an addition.
_ACCUMULATORS = 8
# Rows that are read side by side when streaming: few enough for the prefetcher and the cache's ways.
STREAMS = 8
# With fewer vectors than this in a row, it is quicker to search several rows side by side.
_SHORTEST_SEARCH = 3


class Direction(enum.Enum):
    """Whether vectors lie along the reduction or across its results."""

    ALONG = enum.auto()  # Along the reduction. Lanes are combined at the end.
    SEARCHING = enum.auto()  # Along the reduction, for the one term that a choice such as argmax's would keep.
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


def _has_plain_range(stage: Stage) -> bool:
    ends, op = [end for span in formula_of(stage).spans.values() for end in (span.min, span.extent)], stage.op
    return bool(ends) and not any(end.reads or uses(end, [*op.axis, *op.reduce_axis]) for end in ends)


def can_reorder(stage: Stage) -> bool:
    """Tell whether a reduction is by one operator, and can be factored."""
    combiner = formula_of(stage).combiner
    return combiner is not None and combiner.operator in FOLDS and _has_plain_range(stage)


def can_factor(stage: Stage) -> bool:
    """Tell whether each of a reduction's values can be factored without, say, changing which of two ties wins."""
    combiner = formula_of(stage).combiner
    if combiner is None or (folds := separate_folds(combiner.updates)) is None:
        return False
    # Every partial result starts at the identity, which a user's reducer may have made a first term.
    return _has_plain_range(stage) and all(
        isinstance(term, Var) and (op not in ("add", "mul") or start is identity_of(op, start.dtype))
        for (op, term), start in zip(folds.values(), combiner.identity_element, strict=True)
    )


def _can_search(graph: Graph, stage: Stage, run: Sequence[IterVar]) -> bool:
    """Tell whether a reduction chooses one term, by a key that lies along memory."""
    formula = formula_of(stage)
    assert formula.combiner is not None
    found = selection_of(formula.combiner.updates)
    if found is None or formula.where is not TRUE or not _has_plain_range(stage):
        return False
    key = graph.expand(substitute(found.key, dict(zip(formula.combiner.rhs, formula.values, strict=True))))
    return all(stride_of(load, run[-1]) in (0, 1) for load in loads(key))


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
    if run and size_of(*run) >= _SHORTEST_SEARCH * machine.lanes("float32") and _can_search(graph, stage, run):
        return Strategy(Direction.SEARCHING, {}, {}, run=run)
    if run and can_factor(stage):
        along = sum(stride_of(load, run[-1]) in (0, 1, *_parts_of_a_lane(load, dtype)) for load in reads)
        across = sum(stride_of(load, axes[-1]) in (0, 1) for load in reads) if axes else -1
        narrow = not axes or sizes[axes[-1]] < lanes // 2
        if size_of(*run) >= lanes // 2 and (along > across or (along == across and narrow)):
            # A second axis that shares only the same reads would save few loads, and double the edge tiles.
            alike = len(axes) > 1 and all(uses(load, axes[-2:-1]) == uses(load, axes[-1:]) for load in reads)
            most = (1 if alike else FEW_ROWS), FEW_ROWS
            tile = {
                axis: choices.pick(f"results{at}", min(sizes[axis], most[at]), _up_to(sizes[axis], 1, 2, 4, 8))
                for at, axis in enumerate(axes[-2:])
                if share_reads(axis)
            }
            if len(tile) == 2 and not alike and machine.vector_registers < 32:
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
        or not can_factor(stage)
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


def factored(graph: Graph, stage: Stage, loop: IterVar, factor_axis: int = 0) -> Stage:
    """Apply `rfactor`, and return the stage of partial results."""
    return graph.schedule[listed(graph.schedule.rfactor(stage.op.output(0), loop, factor_axis))[0]]


def factor_into_lanes(graph: Graph, stage: Stage, strategy: Strategy) -> Stage:
    """Split off a stage of partial results, one for each lane, to be computed one register tile at a time."""
    _, lane = stage.split(fuse(stage, *_adjacent(stage, strategy.run)), strategy.lanes)
    partials = factored(graph, stage, lane, -1)
    *axes, lane = partials.op.axis
    reorder(partials, *partials.op.reduce_axis, *axes, lane)
    for axis in strategy.tile:
        partials.unroll(axis)
    partials.vectorize(lane)
    stage.reduce_in_lanes(stage.op.reduce_axis[0])
    return partials


def search_in_lanes(stage: Stage, strategy: Strategy) -> None:
    """Vectorize a reduction that selects one term, such as an argmax."""
    stage.reduce_in_lanes(fuse(stage, *_adjacent(stage, strategy.run)))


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
