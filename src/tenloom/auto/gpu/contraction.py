"""The rule for contractions. A convolution is one too: its window is gathered as its tile is fetched.

    for each block (part of the reduction, batch, tile of rows, tile of columns), for each of its threads:
        for each block of the reduction:
            all threads fetch both operands' tiles into shared memory    (the next ones, if double-buffered)
            for each step: load a few rows and columns into registers, and accumulate their outer product
        apply the epilogue, and store

If the tiles are too few to fill the device, the reduction is cut into parts. A second launch then adds those
up and applies the epilogue, so the result does not depend on the order in which blocks run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto import packing
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import FEW_ROWS, Contraction, match_contraction
from tenloom.auto.gpu import threads
from tenloom.auto.gpu.threads import Block, bind
from tenloom.auto.gpu.tiles import LARGEST_SIDE, Problem, Tiles, choose_tiles, shared_bytes
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.reduction import can_reorder
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv, fewest_of, is_fixed, moving, size_of, stride_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import Expr, Load
from tenloom.ir.visit import loads
from tenloom.target.gpu import Gpu
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_USUAL_STEPS = 16
_FEWEST_STEPS_TO_TILE = 3


def suits_tiles(found: Contraction) -> bool:
    """Tell whether enough is shared to repay shared memory. A matrix-vector product is a plain reduction."""
    reads = formula_of(found.stage).loads()
    if any(index.reads for load in reads for index in load.indices):
        return False
    sides = size_of(*found.rows), size_of(*found.columns)
    return min(sides) > FEW_ROWS and size_of(*found.stage.op.reduce_axis) >= _FEWEST_STEPS_TO_TILE


def match_tiled(graph: Graph, stage: Stage) -> Contraction | None:
    """Return a stage as a contraction, if this rule should have it."""
    found = match_contraction(graph, graph._machine, stage)
    return found if found is not None and suits_tiles(found) else None


class _Depth(NamedTuple):
    """How a reduction is cut: the axis at `position` in pieces of `size`, with all the later axes whole."""

    position: int
    size: int
    steps: int
    blocks: int


def _choose_depth(axes: Sequence[IterVar], choices: Choices, usual: int) -> _Depth:
    wanted, steps = choices.pick("steps", usual, (usual // 2, 2 * usual)), 1
    position = len(axes) - 1
    while position and is_fixed([axes[position]]) and 2 * steps * size_of(axes[position]) <= 3 * wanted:
        steps, position = steps * size_of(axes[position]), position - 1
    room, extent = max(1, 3 * wanted // (2 * steps)), size_of(axes[position])
    size = max(1, wanted // steps)
    if is_fixed([axes[position]]) and extent % size:
        # Blocks of equal length need no guard in the innermost loop.
        even = max(count for count in range(1, room + 1) if extent % count == 0)
        size = even if 2 * even >= min(size, extent) else size
    return _Depth(position, size, steps * size, size_of(*axes[:position]) * ceildiv(extent, size))


def _cut_reduction(stage: Stage, depth: _Depth) -> tuple[IterVar, list[IterVar]]:
    """Return the loop over a reduction's blocks, and those within one."""
    axes = stage.op.reduce_axis
    outer, inner = stage.split(axes[depth.position], depth.size)
    return fuse(stage, *axes[: depth.position], outer), [inner, *axes[depth.position + 1 :]]


def _split_reduction(graph: Graph, found: Contraction, depth: _Depth, parts: int) -> Contraction:
    """Return the contraction that makes partial results. Its first reduction axis counts the blocks of a part."""
    core = found.stage
    part, _ = core.split(_cut_reduction(core, depth)[0], nparts=parts)
    partials = graph.schedule[graph.schedule.rfactor(core.op.output(0), part)]
    return replace(found, stage=partials, batch=[partials.op.axis[0], *found.batch])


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


class _Side(NamedTuple):
    """A tile's rows or columns. A thread's are in runs far apart, so that neighbouring threads' runs adjoin."""

    runs: IterVar
    thread: IterVar
    element: IterVar


def _share(stage: Stage, loop: IterVar, count: int, run: int) -> _Side:
    rest, element = stage.split(loop, run)
    return _Side(*stage.split(rest, count), element)


class _Rule:
    def __init__(self, graph: Graph, found: Contraction, tiles: Tiles, depth: _Depth, element: int) -> None:
        self._graph, self._found, self._tiles, self._depth = graph, found, tiles, depth
        self._block = Block(tiles.block_rows // tiles.thread_rows, tiles.block_columns // tiles.thread_columns)
        self._runs = [
            min(count, threads.VECTOR_BYTES // element) for count in (tiles.thread_rows, tiles.thread_columns)
        ]

    def _among_threads(self, stage: Stage, row: IterVar, column: IterVar) -> tuple[_Side, _Side]:
        return _share(stage, row, self._block.y, self._runs[0]), _share(stage, column, self._block.x, self._runs[1])

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar], double_buffer: bool) -> None:
        schedule, found, core, sides = self._graph.schedule, self._found, self._found.stage, self._tiles[:2]
        cut_into_tiles(core, found, {axis: axis for axis in core.op.axis}, sides)
        tile = schedule[schedule.cache_write(core.op.output(0), "local")]
        *batch, row_tile, column_tile, row, column = tile.op.axis
        tables = [
            *self._stage_operands(tile, [*batch, row_tile], row, [column_tile, column], found.rows),
            *self._stage_operands(tile, [*batch, column_tile], column, [row_tile, row], found.columns),
        ]
        for axis in (row, column):
            _pad(self._graph, tile, axis)
        self._among_threads(tile, row, column)
        sums = schedule[schedule.cache_write(tile.op.output(0), "local")]
        for stage in (tile, core):
            if stage is not output:
                stage.compute_inline()

        *outer, row, column = cut_into_tiles(output, found, own, sides)
        rows, columns = self._among_threads(output, row, column)
        reorder(output, rows.thread, columns.thread, rows.runs, rows.element, columns.runs, columns.element)
        bind(output, fuse(output, *outer), "blockIdx.x")
        bind(output, rows.thread, "threadIdx.y")
        bind(output, columns.thread, "threadIdx.x")
        for loop in (rows.runs, rows.element, columns.runs):
            output.unroll(loop)
        output.vectorize(columns.element)

        sums.compute_at(output, columns.thread)
        block = self._accumulate(sums)
        for table in tables:
            table.compute_at(sums, block)
            if double_buffer:
                table.double_buffer()

    def _accumulate(self, sums: Stage) -> IterVar:
        """Lay out one thread's outer products, and return its loop over the reduction's blocks."""
        schedule, reducing = self._graph.schedule, sums.op.reduce_axis
        outer, rows, columns = sums.op.axis[:-6], _Side(*sums.op.axis[-6:-3]), _Side(*sums.op.axis[-3:])
        fragments = []
        for load in formula_of(sums).loads():
            if schedule[load.source].scope == "shared":
                side = rows if uses(load, rows) else columns
                fragments.append(schedule[schedule.cache_operand(sums, load, [*outer, *reducing, *side], "local")])
        block, steps = (reducing[0], reducing[1:]) if self._tiles.parts > 1 else _cut_reduction(sums, self._depth)
        unrolled = [*steps, rows.runs, rows.element, columns.runs, columns.element]
        reorder(sums, *outer, rows.thread, columns.thread, block, *unrolled)
        for loop in unrolled:
            sums.unroll(loop)
        for fragment in fragments:
            fragment.compute_at(sums, steps[-1])
            fragment.unroll(fragment.op.axis[-3])
            fragment.vectorize(fragment.op.axis[-1])
        return block

    def _stage_operands(
        self, tile: Stage, outer: list[IterVar], side: IterVar, others: list[IterVar], axes: Sequence[IterVar]
    ) -> list[Stage]:
        """Put in shared memory what one side of the tile reads. `axes` are that side's before it was tiled."""
        graph, reducing, tables = self._graph, tile.op.reduce_axis, []
        for operand in packing.operands(tile, [outer[-1], side], others):
            table = graph.schedule[graph.schedule.cache_operand(tile, operand, [*outer, *reducing, side], "shared")]
            *leading, own_side = table.op.axis
            along = _runs_along_reduction(graph, operand, reducing, side)
            _pad(graph, table, own_side)
            widest = threads.VECTOR_BYTES // dtypes.size_of(operand.dtype)
            if along is None:
                order, run = table.op.axis, math.gcd(size_of(side), threads.even_run(axes[-1]))
            else:
                last = leading[len(outer) + along]
                order = [*leading[: len(outer)], own_side, *(a for a in leading[len(outer) :] if a is not last), last]
                is_cut = self._tiles.parts == 1 and along <= self._depth.position
                whole = self._depth.size if along == self._depth.position else 1
                run = math.gcd(threads.even_run(reducing[along]), whole if is_cut else 0)
                # Threads store down the tile's columns, which this spreads over the banks.
                table.storage_align(leading[-1], 2 * widest, widest)
            # Narrower vectors, rather than idle threads.
            each = threads.covering(self._depth.steps * size_of(side) // self._tiles.threads)
            threads.fetch_together(table, order, self._block, min(each, threads.vector_width(operand.dtype, run)))
            tables.append(table)
        return tables


def _runs_along_reduction(graph: Graph, operand: Expr, reducing: Sequence[IterVar], side: IterVar) -> int | None:
    """Return which reduction axis an operand is contiguous along, unless it is so along the tile's side too."""
    reads: list[Load] = loads(graph.expand(operand))
    for position in reversed(range(len(reducing))):
        axis = reducing[position]
        for load in reads if moving([axis]) else ():
            if stride_of(load, axis) == 1:
                return None if uses(load.indices[-1], [side]) else position
    return None


def _pad(graph: Graph, stage: Stage, axis: IterVar) -> None:
    if uses(formula_of(stage).domain, [axis]):
        graph.schedule.pad_tiles(stage.op.output(0), axis)


def _longest_side(found: Contraction, axes: Sequence[IterVar]) -> int:
    """A tile that overhung a group would reach into the next."""
    return math.gcd(LARGEST_SIDE, size_of(*axes) if found.member in set(axes) else 0)


def schedule_contraction(
    graph: Graph, gpu: Gpu, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> bool:
    """Schedule a contraction inside `output`, which is its epilogue or itself. `own` maps its axes to `output`'s.

    Returns False if only partial results are scheduled, which leaves the contraction as the sum of those.
    """
    core = found.stage
    element = max(dtypes.size_of(part.dtype) for part in (*formula_of(core).values, *formula_of(core).loads()))
    rows, columns = (fewest_of(axes, TYPICAL_EXTENT) for axes in (found.rows, found.columns))
    batch = size_of(*(axis for axis in found.batch if is_fixed([axis])))
    # The largest tiles fetch less at a time, which leaves registers for two blocks on a multiprocessor.
    large = batch * rows * columns >= 2 * gpu.multiprocessors * LARGEST_SIDE**2
    depth = _choose_depth(core.op.reduce_axis, choices, _USUAL_STEPS // (2 if large else 1))
    operands = max(
        len(packing.operands(core, *pair)) for pair in ((found.rows, found.columns), (found.columns, found.rows))
    )
    longest = _longest_side(found, found.rows), _longest_side(found, found.columns)
    problem = Problem(batch, rows, columns, depth.blocks, depth.steps, element * max(1, operands), longest)
    can_split = can_reorder(core) and is_fixed(core.op.reduce_axis) and found.member is None
    tiles = choose_tiles(gpu, problem, choices, can_split=can_split)
    fits = depth.blocks > tiles.parts and 2 * shared_bytes(problem, tiles) <= gpu.shared_bytes
    double_buffer = fits and choices.flag("double_buffer", True)
    if tiles.parts > 1:
        found = _split_reduction(graph, found, depth, tiles.parts)
        output, own = found.stage, {axis: axis for axis in found.stage.op.axis}
    _Rule(graph, found, tiles, depth, element).apply(output, own, double_buffer)
    return tiles.parts == 1
