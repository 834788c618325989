"""Tiles, parallelizes and vectorizes the loops of a stage that is not a contraction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenloom.auto.graph import Graph
from tenloom.auto.reduction import STREAMS, Direction, Strategy, factor_into_lanes, search_in_lanes, unroll_taps
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import (
    ceildiv,
    collapses,
    cost_of,
    is_fixed,
    moving,
    size_of,
    uses_position,
)
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# Elements in one piece of a long elementwise loop.
_ELEMENTWISE_BLOCK = 4096
# Outer loops are fused until there are this many tasks for each thread.
_TASKS_PER_THREAD = 4
# Rows of a symbolic length, which may be short, share the division that finds a task's place.
_ROWS_PER_TASK = 4


class Levels(NamedTuple):
    """A stage's spatial loops, outermost first."""

    blocks: list[IterVar]
    tiles: list[IterVar]  # Within a block.
    points: list[IterVar]  # Within a tile.


def cut(stage: Stage, block: Mapping[IterVar, int], tile: Mapping[IterVar, int]) -> Levels:
    """Split spatial axes into levels. An axis that is not in `block` lies whole inside every block."""
    levels = Levels([], [], [])
    for axis in stage.op.axis:
        rest: IterVar | None = axis
        if block.get(axis) == 1:
            levels.blocks.append(axis)
            continue
        if axis in block:
            outer, rest = stage.split(axis, block[axis])
            levels.blocks.append(outer)
        assert rest is not None
        if axis not in tile:
            levels.tiles.append(rest)
        elif tile[axis] == block.get(axis):
            levels.points.append(rest)
        else:
            outer, inner = stage.split(rest, tile[axis])
            levels.tiles.append(outer)
            levels.points.append(inner)
    reorder(stage, *levels.blocks, *levels.tiles, *levels.points)
    return levels


def leading_loops(machine: Machine, axes: Sequence[IterVar], block: Mapping[IterVar, int]) -> int:
    """Return how many of the outer block loops give enough tasks. Fusing more would only add divisions."""
    tasks = 1
    for count, axis in enumerate(axes, 1):
        tasks *= ceildiv(size_of(axis), block[axis]) if is_fixed([axis]) else 1
        if tasks >= _TASKS_PER_THREAD * machine.threads:
            return count
    return len(axes)


def accumulate(stage: Stage, strategy: Strategy, levels: Levels) -> None:
    """Put the reduction loops of a stage whose vectors lie across its results around its register tile."""
    reducing, points = stage.op.reduce_axis, levels.points
    if strategy.direction is Direction.STREAMING:
        last = moving(reducing)[-1]
        outer, inner = stage.split(last, STREAMS)
        reorder(stage, *(axis for axis in reducing if axis is not last), outer, *levels.tiles, inner, *points)
        if is_fixed([last, *stage.op.axis[-1:]]):
            stage.unroll(inner)
    else:
        reducing = sorted(reducing, key=lambda axis: axis is strategy.last_tap)
        reorder(stage, *reducing, *points)
        unroll_taps(stage, reducing)
    for axis in points[:-1]:
        stage.unroll(axis)
    if points:
        stage.vectorize(points[-1])


def lay_out_reduction(
    graph: Graph, stage: Stage, strategy: Strategy, block: Mapping[IterVar, int]
) -> tuple[Levels, Stage | None]:
    """Lay out a reduction. Also return its stage of partial results, if any, which needs placing in its tile."""
    partials = factor_into_lanes(graph, stage, strategy) if strategy.direction is Direction.ALONG else None
    levels = cut(stage, block, strategy.tile)
    if strategy.direction is Direction.SEARCHING:
        search_in_lanes(stage, strategy)
    elif partials is None:
        accumulate(stage, strategy, levels)
    return levels, partials


def lay_out_elementwise(graph: Graph, machine: Machine, stage: Stage, parallel: bool) -> None:
    """Lay out a stage with no reduction and nothing inside it."""
    axes, terms = moving(stage.op.axis), graph.terms(stage)
    if not axes:
        return
    reorder(stage, *(axis for axis in stage.op.axis if not moving([axis])), *axes)
    reads, lanes = loads(*terms), machine.lanes(stage.op.output(0).dtype)
    run = axes[-1:]
    while len(run) < len(axes):
        longer = axes[-len(run) - 1 :]
        if not all(collapses(load, longer) for load in reads) or any(uses_position(term, longer) for term in terms):
            break
        run = longer
    outer, inner = axes[: -len(run)], fuse(stage, *run)
    if parallel:
        count = leading_loops(machine, outer, dict.fromkeys(outer, 1))
        enough = size_of(*(axis for axis in outer if is_fixed([axis]))) >= _TASKS_PER_THREAD * machine.threads
        outer = outer[:count]
        if not enough:
            piece, inner = stage.split(inner, max(lanes, _ELEMENTWISE_BLOCK >> (cost_of(*terms) // 8).bit_length()))
            if outer and not is_fixed(outer[-1:]) and not is_fixed(run):
                rows, row = stage.split(outer[-1], _ROWS_PER_TASK)
                reorder(stage, piece, row)
                outer = [*outer[:-1], rows]
            outer = [*outer, piece]
        stage.parallel(fuse(stage, *outer))
    stage.vectorize(inner)
