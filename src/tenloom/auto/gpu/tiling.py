"""Cutting a contraction into tiles for blocks, and its reduction into blocks and parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import moving, stride_of, uses
from tenloom.ir.expr import Expr, Load
from tenloom.ir.visit import loads
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage


class Depth(NamedTuple):
    """How a reduction is cut: the axis at `position` in pieces of `size`, with all the later axes whole."""

    position: int
    size: int
    steps: int
    blocks: int


def _cut_reduction(stage: Stage, depth: Depth) -> tuple[IterVar, list[IterVar]]:
    axes = stage.op.reduce_axis
    outer, inner = stage.split(axes[depth.position], depth.size)
    return fuse(stage, *axes[: depth.position], outer), [inner, *axes[depth.position + 1 :]]


def in_parts(
    graph: Graph, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], depth: Depth, parts: int
) -> tuple[Contraction, Stage, Mapping[IterVar, IterVar]]:
    """Return the contraction that makes partial results, with its output and axes. With one part, nothing changes."""
    if parts == 1:
        return found, output, own
    core = found.stage
    part, _ = core.split(_cut_reduction(core, depth)[0], nparts=parts)
    partials = graph.schedule[graph.schedule.rfactor(core.op.output(0), part)]
    axes = partials.op.axis
    return replace(found, stage=partials, batch=[axes[0], *found.batch]), partials, {axis: axis for axis in axes}


def reduction_loops(stage: Stage, depth: Depth, parts: int) -> tuple[IterVar, list[IterVar]]:
    """Return the loop over a reduction's blocks, and those within one. Partial results have them as axes already."""
    reducing = stage.op.reduce_axis
    return (reducing[0], reducing[1:]) if parts > 1 else _cut_reduction(stage, depth)


def cut_into_tiles(
    stage: Stage, found: Contraction, own: Mapping[IterVar, IterVar], sides: tuple[int, int]
) -> list[IterVar]:
    """Order a stage's spatial loops as (*batch, tile of rows, tile of columns, row, column), and return them."""
    batch, rows, columns = ([own[axis] for axis in axes] for axes in (found.batch, found.rows, found.columns))
    sorted_out = {*batch, *rows, *columns}
    batch = [axis for axis in stage.leaf_iter_vars if not axis.reduces and axis not in sorted_out] + batch
    reorder(stage, *batch, *rows, *columns)
    row_tile, row = stage.split(fuse(stage, *rows), sides[0], exact=True)
    column_tile, column = stage.split(fuse(stage, *columns), sides[1], exact=True)
    reorder(stage, row_tile, column_tile, row, column)
    return [*batch, row_tile, column_tile, row, column]


def tile_of(graph: Graph, found: Contraction, sides: tuple[int, int]) -> Stage:
    """Move a contraction to a new stage, whose axes are the loops of `cut_into_tiles`."""
    core = found.stage
    cut_into_tiles(core, found, {axis: axis for axis in core.op.axis}, sides)
    return graph.schedule[graph.schedule.cache_write(core.op.output(0), "local")]


def contiguous_step(graph: Graph, operand: Expr, reducing: Sequence[IterVar], side: IterVar) -> int | None:
    """Return which reduction axis an operand is contiguous along, unless it is so along the tile's side too."""
    reads: list[Load] = loads(graph.expand(operand))
    for position in reversed(range(len(reducing))):
        axis = reducing[position]
        for load in reads if moving([axis]) else ():
            if stride_of(load, axis) == 1:
                return None if uses(load.indices[-1], [side]) else position
    return None


def pad(graph: Graph, stage: Stage, axis: IterVar) -> None:
    """Compute whole tiles along an axis, so that only the final stores have a guard."""
    if uses(formula_of(stage).domain, [axis]):
        graph.schedule.pad_tiles(stage.op.output(0), axis)
