"""The rule for small fixed linear transforms, such as Winograd's input and output transforms.

Such a stage multiplies a short axis by a constant matrix, written as one formula for each position. That axis is
unrolled, and a chain of them is computed one tile at a time, so that only its ends reach memory. A fallback for some
of the tiles, which is a reduction whose length depends on data, is computed in the same loop.
"""

import itertools
import math
from collections.abc import Collection

from tenloom.auto import loops
from tenloom.auto.graph import Graph
from tenloom.auto.matching import FEW_ROWS
from tenloom.auto.reduction import Direction, Strategy
from tenloom.auto.steps import fuse, prefetch, reorder
from tenloom.auto.structure import even_block, extent_of, mixing_axes, moving, size_of, stride_of, uses
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Load, all_same, constant_value
from tenloom.ir.visit import loads, subexpressions
from tenloom.target.machine import CACHE_LINE_BYTES, Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import PlaceholderOp

# Vectors for each position of a tile. More would push the chain's tiles out of the level-1 cache.
_VECTORS = 4
_PIXELS_AHEAD = 12


def match_transform(graph: Graph, stage: Stage, done: Collection[Stage]) -> list[Stage] | None:
    """If a stage is a transform, or the epilogue of one, return the stages that are computed inside it."""
    members: list[Stage] = []
    reader = stage
    while not reader.op.reduce_axis:
        alone = [
            source
            for source in graph.sources[reader]
            if source not in graph.visible and source not in done and not source.op.reduce_axis
            if all(use.reader is reader for use in graph.uses[source])
        ]
        wanted = [source for source in alone if mixing_axes(source.op) or mixing_axes(reader.op)]
        if not wanted:
            break
        reader = wanted[0]
        members.append(reader)
    return members if members or mixing_axes(stage.op) else None


def fallbacks(graph: Graph, stage: Stage, members: list[Stage]) -> list[Stage]:
    """Return the reductions of data-dependent length that only a stage reads, at the same positions as its chain."""
    places = [use.load.args for use in graph.uses[members[0]]] if members else []
    return [
        source
        for source in graph.sources[stage]
        if source not in graph.visible and any(extent_of(axis).reads for axis in source.op.reduce_axis)
        if all(use.reader is stage and any(all_same(use.load.args, at) for at in places) for use in graph.uses[source])
    ]


def mixed_dimensions(members: list[Stage]) -> set[int]:
    return {member.op.axis.index(axis) for member in members for axis in mixing_axes(member.op)}


def _periods(graph: Graph, stage: Stage, members: list[Stage]) -> dict[IterVar, int]:
    """Return how much of each axis a tile takes, if that is more than one value."""
    periods = {axis: size_of(axis) for axis in mixing_axes(stage.op)}
    mixed = mixed_dimensions(members)
    for use in graph.uses[members[0]] if members else ():
        for index in (use.load.indices[at] for at in mixed if at < len(use.load.indices)):
            divisors = [constant_value(part.args[1]) for part in subexpressions(index) if part.op == "floormod"]
            for axis in (axis for axis in stage.op.axis if uses(index, [axis])):
                periods[axis] = next(filter(None, divisors), size_of(axis))
    return periods


def tile_axis(stage: Stage, members: list[Stage]) -> IterVar | None:
    """If the first stage of a chain numbers its tiles along one axis, as `stage` visits them, return that axis."""
    mixed = mixed_dimensions(members)
    rest = moving(axis for at, axis in enumerate(members[-1].op.axis[:-1]) if at not in mixed) if members else []
    return rest[0] if rest and len(stage.op.axis) > 1 else None


def schedule_transform(
    graph: Graph, machine: Machine, stage: Stage, members: list[Stage], parallel: bool, block_tiles: int | None
) -> IterVar:
    """Schedule a stage one tile at a time, and return its outermost loop, which may be over blocks of tiles."""
    periods = _periods(graph, stage, members)
    last = next((axis for axis in moving(stage.op.axis)[-1:] if axis not in periods), None)
    block = dict.fromkeys(stage.op.axis, 1) | periods
    if last is not None:
        block[last] = _VECTORS * machine.lanes(stage.op.output(0).dtype)
    whole = set(mixing_axes(stage.op))
    levels = loops.cut(stage, {axis: size for axis, size in block.items() if axis not in whole}, {})
    if block_tiles is None:
        task = per_tile = fuse(stage, *levels.blocks)
    else:
        # Loops that run once stay outside, so that the fused one is the tile's number with no remainder taken.
        *places, per_tile = levels.blocks
        once = itertools.takewhile(lambda axis: size_of(axis) <= block[axis], stage.op.axis[:-2])
        task, _ = stage.split(fuse(stage, *places[len(list(once)) :]), block_tiles)
    if parallel:
        stage.parallel(task)
    _inside(machine, stage, levels.tiles)
    place_chain(graph, machine, members, stage, per_tile)
    if not mixing_axes(stage.op) and len(levels.tiles) > 1:
        _prefetch_ahead(graph, stage, levels.tiles[-2], stage.op.output(0)(*stage.op.axis))
    for each in graph.sources[members[-1]] if members and mixing_axes(members[-1].op) else [stage] * bool(whole):
        if each not in graph.visible:
            # An odd number of cache lines lies between positions, so that those of a tile do not evict each other.
            line = CACHE_LINE_BYTES // dtypes.size_of(each.op.output(0).dtype)
            each.storage_align(each.op.axis[max(mixed_dimensions([stage, *members]))], 2 * line, line)
    for fallback in fallbacks(graph, stage, members):
        fallback.compute_at(stage, per_tile)
        _in_register_tiles(graph, machine, fallback, mixed_dimensions(members))
    return task


def place_chain(graph: Graph, machine: Machine, members: list[Stage], stage: Stage, per_tile: IterVar) -> None:
    """Compute a chain inside a stage's loop over tiles."""
    for member in members:
        member.compute_at(stage, per_tile)
        if mixing_axes(member.op):
            _inside(machine, member, member.op.axis)
        else:
            _gather(graph, member, mixed_dimensions([stage, *members]))


def _gather(graph: Graph, stage: Stage, mixed: Collection[int]) -> None:
    """Lay out the copy of a tile from an image, a line at a time."""
    *outer, channel = axes = stage.op.axis
    across = axes[max(mixed)]
    if across is channel:
        stage.vectorize(channel)
        return
    reorder(stage, *(axis for axis in outer if axis is not across), across, channel)
    if size_of(channel) <= 2 * graph.machine.lanes(stage.op.output(0).dtype):
        stage.unroll(across)
    stage.vectorize(channel)
    _prefetch_ahead(graph, stage, across)


def _prefetch_ahead(graph: Graph, stage: Stage, loop: IterVar, *written: Load) -> None:
    """A tile lies in several lines of an image, which is too many streams for the hardware to follow."""
    reads = [load for load in loads(*graph.terms(stage)) if isinstance(load.source.op, PlaceholderOp)]
    for load in (*reads, *written):
        size = constant_value(ops.product(load.source.shape))
        is_large = size is None or size * dtypes.size_of(load.dtype) > graph.machine.l2_bytes
        if (
            is_large
            and len(load.indices) > 2
            and stride_of(load, stage.op.axis[-1]) == 1
            and uses(load.indices[-2], stage.op.axis)
        ):
            *leading, across, channel = load.indices
            prefetch(stage, load.source, loop, [*leading, across + _PIXELS_AHEAD, channel])


def _in_register_tiles(graph: Graph, machine: Machine, stage: Stage, mixed: Collection[int]) -> None:
    """Sum a tile's positions side by side, as many as fit in registers, so that they share their loads."""
    lanes, axes = machine.lanes(stage.op.output(0).dtype), stage.op.axis
    room = machine.vector_registers // 2
    tile: dict[IterVar, int] = {}
    for axis in (axes[at] for at in sorted(mixed, reverse=True)):
        tile[axis] = even_block(size_of(axis), FEW_ROWS // math.prod(tile.values()))
    if axes[-1] not in tile:
        tile[axes[-1]] = lanes * min(_VECTORS, room // math.prod(tile.values()))
    strategy = Strategy(Direction.ACROSS, tile, tile)
    loops.lay_out_reduction(graph, stage, strategy, dict.fromkeys(axes, 1) | tile)


def _inside(machine: Machine, stage: Stage, axes: list[IterVar]) -> None:
    mixing = mixing_axes(stage.op)
    rest = [axis for axis in axes if axis not in set(mixing)]
    lanes = [rest.pop()] if rest and axes[-1] is rest[-1] else []
    if lanes and mixing:
        vector, lanes[0] = stage.split(lanes[0], machine.lanes(stage.op.output(0).dtype))
        rest.append(vector)
    reorder(stage, *rest, *mixing, *lanes)
    for axis in mixing:
        stage.unroll(axis)
    for lane in lanes:
        stage.vectorize(lane)
