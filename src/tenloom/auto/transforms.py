"""The rule for small fixed transforms, such as the change of basis around a Winograd convolution.

Such a stage mixes the few values along one axis, by a formula that differs for each position. That axis is
unrolled, and a chain of them is computed one tile at a time, so that only its ends reach memory.
"""

import itertools
from collections.abc import Collection

from tenloom.auto import loops
from tenloom.auto.graph import Graph
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import is_fixed, mixing_axes, moving, size_of, uses
from tenloom.ir.expr import constant_value
from tenloom.ir.visit import subexpressions
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# Vectors for each position of a tile. More would push the chain's tiles out of the level-1 cache.
_VECTORS = 4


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


def _periods(graph: Graph, stage: Stage, members: list[Stage]) -> dict[IterVar, int]:
    """Return how much of each axis a tile takes, if that is more than one value."""
    periods = {axis: size_of(axis) for axis in mixing_axes(stage.op)}
    mixed = {member.op.axis.index(axis) for member in members for axis in mixing_axes(member.op)}
    for use in graph.uses[members[0]] if members else ():
        for index in (use.load.indices[at] for at in mixed if at < len(use.load.indices)):
            divisors = [constant_value(part.args[1]) for part in subexpressions(index) if part.op == "floormod"]
            for axis in (axis for axis in stage.op.axis if uses(index, [axis])):
                periods[axis] = next(filter(None, divisors), size_of(axis))
    return periods


def tile_axis(stage: Stage, members: list[Stage]) -> IterVar | None:
    """If the first stage of a chain numbers its tiles along one axis, as `stage` visits them, return that axis."""
    mixed = {member.op.axis.index(axis) for member in members for axis in mixing_axes(member.op)}
    rest = moving(axis for at, axis in enumerate(members[-1].op.axis[:-1]) if at not in mixed) if members else []
    return rest[0] if len(rest) == 1 and is_fixed(stage.op.axis[1:]) and len(stage.op.axis) > 1 else None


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
    for member in members:
        member.compute_at(stage, per_tile)
        _inside(machine, member, member.op.axis)
    return task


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
