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
from typing import NamedTuple

from tenloom.auto import packing
from tenloom.auto.choices import Choices
from tenloom.auto.gpu import tensor_cores, threads, tiling, warpgroups
from tenloom.auto.gpu.threads import Block, bind
from tenloom.auto.gpu.tiles import LARGEST_SIDE, Problem, Tiles, choose_tiles, shared_bytes
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.matching import FEW_ROWS, Contraction, match_contraction
from tenloom.auto.reduction import can_reorder
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv, fewest_of, is_fixed, size_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import TRUE, Load
from tenloom.target.gpu import Gpu
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_USUAL_STEPS = 16
_FEWEST_STEPS_TO_TILE = 3
_TABLE_THREADS = 32

# Whether 16-bit operands, and float32 ones under precision="high", use tensor cores with no tuning.
# Turn this on only once `tenloom selftest` has passed its tensor-core checks on real hardware.
TENSOR_CORES_BY_DEFAULT = False


def suits_tiles(found: Contraction) -> bool:
    """Tell whether enough is shared to repay shared memory. A matrix-vector product is a plain reduction."""
    reads = formula_of(found.stage).loads()
    if any(index.reads for load in reads for index in load.indices):
        return False
    sides = size_of(*found.rows), size_of(*found.columns)
    return min(sides) > FEW_ROWS and size_of(*found.stage.op.reduce_axis) >= _FEWEST_STEPS_TO_TILE


def match_tiled(graph: Graph, stage: Stage) -> Contraction | None:
    """Return a stage as a contraction, if this rule should have it."""
    found = match_contraction(graph, graph.machine, stage)
    return found if found is not None and suits_tiles(found) else None


def _choose_depth(axes: Sequence[IterVar], choices: Choices, usual: int) -> tiling.Depth:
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
    return tiling.Depth(position, size, steps * size, size_of(*axes[:position]) * ceildiv(extent, size))


class _Side(NamedTuple):
    """A tile's rows or columns. A thread's are in runs far apart, so that neighbouring threads' runs adjoin."""

    runs: IterVar
    thread: IterVar
    element: IterVar


def _share(stage: Stage, loop: IterVar, count: int, run: int) -> _Side:
    rest, element = stage.split(loop, run)
    return _Side(*stage.split(rest, count), element)


class _Rule:
    def __init__(self, graph: Graph, found: Contraction, tiles: Tiles, depth: tiling.Depth, element: int) -> None:
        self._graph, self._found, self._tiles, self._depth = graph, found, tiles, depth
        self._block = Block(tiles.block_rows // tiles.thread_rows, tiles.block_columns // tiles.thread_columns)
        self._pair = min(2, self._block.y)
        self._runs = [
            min(count, threads.VECTOR_BYTES // element) for count in (tiles.thread_rows, tiles.thread_columns)
        ]

    def _among_threads(self, stage: Stage, row: IterVar, column: IterVar) -> tuple[_Side, _Side]:
        return _share(stage, row, self._block.y, self._runs[0]), _share(stage, column, self._block.x, self._runs[1])

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar], double_buffer: bool) -> None:
        schedule, found, core, sides = self._graph.schedule, self._found, self._found.stage, self._tiles[:2]
        tile = tiling.tile_of(self._graph, found, sides)
        *batch, row_tile, column_tile, row, column = tile.op.axis
        tables = [
            *self._stage_operands(tile, [*batch, row_tile], row, [column_tile, column], found.rows),
            *self._stage_operands(tile, [*batch, column_tile], column, [row_tile, row], found.columns),
        ]
        for axis in (row, column):
            tiling.pad(self._graph, tile, axis)
        self._among_threads(tile, row, column)
        sums = schedule[schedule.cache_write(tile.op.output(0), "local")]
        for stage in (tile, core):
            if stage is not output:
                stage.compute_inline()

        *outer, row, column = tiling.cut_into_tiles(output, found, own, sides)
        rows, columns = self._among_threads(output, row, column)
        reorder(output, rows.thread, columns.thread, rows.runs, rows.element, columns.runs, columns.element)
        bind(output, fuse(output, *outer), "blockIdx.x")
        # Two lanes share each vector of columns, and every other lane one of rows. Shared memory then serves a
        # warp's 16-byte loads in two passes, not four.
        y, pair = output.split(rows.thread, self._pair)
        reorder(output, y, columns.thread, pair)
        bind(output, y, "threadIdx.y")
        bind(output, x := fuse(output, columns.thread, pair), "threadIdx.x")
        for loop in (rows.runs, rows.element, columns.runs):
            output.unroll(loop)
        output.vectorize(columns.element)

        sums.compute_at(output, x)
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
        block, steps = tiling.reduction_loops(sums, self._depth, self._tiles.parts)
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
            along = tiling.contiguous_step(graph, operand, reducing, side)
            tiling.pad(graph, table, own_side)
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
            block = Block(self._block.y // self._pair, self._block.x * self._pair)
            threads.fetch_together(table, order, block, min(each, threads.vector_width(operand.dtype, run)))
            tables.append(table)
        return tables


def _longest_side(found: Contraction, axes: Sequence[IterVar]) -> int:
    """A tile that overhung a group would reach into the next."""
    return math.gcd(LARGEST_SIDE, size_of(*axes) if found.member in set(axes) else 0)


def _pack_weights(graph: Graph, found: Contraction) -> None:
    """Lay out each constant operand along its side of the tile, so that threads fetch it in vectors."""
    core = found.stage
    for side, other in ((found.rows, found.columns), (found.columns, found.rows)):
        outer = [axis for axis in core.op.axis if axis not in set(side)]
        for read in (part for part in core.operands if isinstance(part, Load) and graph.is_constant(part)):
            order = [axis for axis in (*outer, *core.op.reduce_axis, *side) if uses(read, [axis])]
            is_operand = uses(read, side[-1:]) and uses(read, core.op.reduce_axis) and not uses(read, other)
            plain = is_fixed(order) and formula_of(core).where is TRUE and formula_of(core).domain is TRUE
            if is_operand and plain and not packing.is_plain(graph, read, side[-1]):
                # A model makes it while compiling. Anything else needs it to be a launch.
                table = packing.pack_constant(graph, core, read, order)
                block, thread = table.split(fuse(table, *table.op.axis), _TABLE_THREADS)
                bind(table, block, "blockIdx.x")
                bind(table, thread, "threadIdx.x")


def schedule_contraction(
    graph: Graph, gpu: Gpu, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> bool:
    """Schedule a contraction inside `output`, which is its epilogue or itself. `own` maps its axes to `output`'s.

    Returns False if only partial results are scheduled, which leaves the contraction as the sum of those.
    """
    _pack_weights(graph, found)
    if warpgroups.suits(gpu, found) and choices.flag("warpgroups", TENSOR_CORES_BY_DEFAULT):
        return warpgroups.schedule_on_warpgroups(graph, gpu, found, output, own, choices.about("warpgroup"))
    if tensor_cores.suits(gpu, found) and choices.flag("tensor_cores", TENSOR_CORES_BY_DEFAULT):
        return tensor_cores.schedule_on_tensor_cores(graph, gpu, found, output, own, choices.about("tensor"))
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
    found, output, own = tiling.in_parts(graph, found, output, own, depth, tiles.parts)
    _Rule(graph, found, tiles, depth, element).apply(output, own, double_buffer)
    return tiles.parts == 1
