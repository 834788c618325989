"""The rule for contractions of 16-bit floats into float32, or of float32 that may be rounded to TF32, on tensor cores.

for each block, for each of its warps:
    for each block of the reduction:
        wait for this block's tiles, and start copying those that are some blocks ahead
        for each 16 steps, or 8: load the warp's fragments, and multiply every pair
    for each fragment of sums: pass it through shared memory to the threads, which apply the epilogue
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenloom.auto.choices import Choices
from tenloom.auto.gpu import intrinsics, threads, tiling
from tenloom.auto.gpu.intrinsics import SIDE, depth_of
from tenloom.auto.gpu.threads import Block, bind, covering, powers_of_two
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv, fewest_of, is_fixed, size_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import Expr
from tenloom.ir.matrices import ACCUMULATOR
from tenloom.ir.warpgroups import OPERAND_DTYPES
from tenloom.target.gpu import Gpu
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_WARP = 32
# A row of a tile is longer by one vector, which puts the rows of a fragment in different banks.
_VECTOR_BYTES = 16
_MOST_WARPS, _MOST_PARTS = 8, 32


def factors(stage: Stage) -> list[Expr]:
    """Return the two 16-bit values, or those for TF32, whose product a stage sums in float32, or nothing."""
    formula = formula_of(stage)
    term = formula.values[0]
    if formula.combiner is None or formula.combiner.operator != "add" or formula.init:
        return []
    if term.op == "loose_mul":
        return list(term.args)
    if (term.op, term.dtype) != ("mul", "float32") or any(side.op != "cast" for side in term.args):
        return []
    a, b = (side.args[0] for side in term.args)
    return [a, b] if a.dtype == b.dtype and a.dtype in OPERAND_DTYPES else []


def is_tf32(stage: Stage) -> bool:
    """Tell whether a stage may round its factors of float32."""
    return formula_of(stage).values[0].op == "loose_mul"


def suits(gpu: Gpu, found: Contraction) -> bool:
    """Tell whether tensor cores can do a contraction. Its last reduction axis must be whole fragments long."""
    reducing, terms = found.stage.op.reduce_axis, factors(found.stage)
    if not gpu.has_tensor_cores or not gpu.copies_asynchronously or gpu.max_threads < _MOST_WARPS * _WARP:
        return False
    sides = sorted((uses(each, found.rows), uses(each, found.columns)) for each in terms)
    if sides != [(False, True), (True, False)] or not all(uses(each, reducing[-1:]) for each in terms):
        return False
    whole = is_fixed(reducing) and size_of(reducing[-1]) % depth_of(terms[0].dtype) == 0 and found.member is None
    return whole and min(size_of(*found.rows), size_of(*found.columns)) >= SIDE


def choose_parts(gpu: Gpu, tiles: int, depth: tiling.Depth, choices: Choices) -> int:
    """Decide how many blocks share the reduction of each of some tiles. All parts are equally long."""
    counts = [count for count in range(1, _MOST_PARTS + 1) if depth.blocks % count == 0]
    filling = max(count for count in counts if count == 1 or count * tiles <= gpu.multiprocessors)
    return choices.pick("parts", filling, (count for count in counts if count <= 4 * filling))


class _Sizes(NamedTuple):
    block: tuple[int, int]  # The rows and columns of a block's results.
    warp: tuple[int, int]
    depth: tiling.Depth
    stages: int
    parts: int


def _choose_sizes(gpu: Gpu, found: Contraction, choices: Choices) -> _Sizes:
    extents = [fewest_of(axes, TYPICAL_EXTENT) for axes in (found.rows, found.columns)]
    batch, reducing = size_of(*(axis for axis in found.batch if is_fixed([axis]))), found.stage.op.reduce_axis
    usual = 128 if batch * math.prod(extents) >= 128**2 * gpu.multiprocessors // 2 else 64
    block, warp, warps, dtype = [], [], 1, factors(found.stage)[0].dtype
    element, least = dtypes.size_of(dtype), depth_of(dtype)
    for name, extent in zip(("rows", "columns"), extents, strict=True):
        longest = max(SIDE, min(covering(extent), 256 if gpu.shared_bytes > 96 * 1024 else 128))
        longest = min(longest, 64 * _MOST_WARPS // warps)
        block.append(choices.pick(f"block_{name}", min(usual, longest), powers_of_two(SIDE, longest)))
        sides = powers_of_two(max(SIDE, block[-1] * warps // _MOST_WARPS), min(64, block[-1]))
        warp.append(choices.pick(f"warp_{name}", min(max(block[-1] // 2, sides[0]), sides[-1]), sides))
        warps *= block[-1] // warp[-1]

    def room(steps: int) -> int:
        """Return how many stages fit, beside each warp's fragment of sums."""
        vector = _VECTOR_BYTES // element
        stage = sum(element * (side + vector) * (steps + vector) for side in block)
        return (gpu.shared_bytes - warps * 4 * SIDE**2) // stage

    last = size_of(reducing[-1])
    lengths = [least, *(steps for steps in (2 * least, 4 * least) if last % steps == 0 and room(steps) >= 2)]
    steps = choices.pick("steps", lengths[:2][-1], lengths)
    depth = tiling.Depth(len(reducing) - 1, steps, steps, size_of(*reducing) // steps)
    parts = choose_parts(gpu, batch * math.prod(map(ceildiv, extents, block)), depth, choices)
    most = max(1, min(room(steps), depth.blocks // parts, 5))
    stages = choices.pick("stages", min(3, most), range(1, most + 1))
    return _Sizes((block[0], block[1]), (warp[0], warp[1]), depth, stages, parts)


class _Rule:
    def __init__(self, graph: Graph, found: Contraction, sizes: _Sizes) -> None:
        self._graph, self._found, self._sizes = graph, found, sizes
        self._dtype = factors(found.stage)[0].dtype
        self._block = Block(sizes.block[0] // sizes.warp[0], _WARP, sizes.block[1] // sizes.warp[1])

    def _among_warps(self, stage: Stage, row: IterVar, column: IterVar) -> list[IterVar]:
        """Order a tile's loops as the two of its warps, the two of a warp's fragments, and a fragment's own."""
        warp_row, warp_column, row, column = stage.tile(row, column, *self._sizes.warp)
        return [warp_row, warp_column, *stage.tile(row, column, SIDE, SIDE)]

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar]) -> None:
        schedule, found, core, sizes = self._graph.schedule, self._found, self._found.stage, self._sizes
        tile = tiling.tile_of(self._graph, found, sizes.block)
        *batch, row_tile, column_tile, row, column = tile.op.axis
        tables = [
            self._stage_operand(tile, [*batch, row_tile], row, found.rows),
            self._stage_operand(tile, [*batch, column_tile], column, found.columns),
        ]
        for axis in (row, column):
            tiling.pad(self._graph, tile, axis)
        self._among_warps(tile, row, column)
        passed = schedule[schedule.cache_write(tile.op.output(0), "warp")]
        sums = schedule[schedule.cache_write(passed.op.output(0), ACCUMULATOR)]
        for stage in (tile, core):
            if stage is not output:
                stage.compute_inline()

        *outer, row, column = tiling.cut_into_tiles(output, found, own, sizes.block)
        warp_row, warp_column, *fragment, row, column = self._among_warps(output, row, column)
        run, vector = output.split(column, 4)
        rest, lane = output.split(fuse(output, row, run), _WARP)
        bind(output, fuse(output, *outer), "blockIdx.x")
        for loop, axis in ((warp_row, "y"), (warp_column, "z"), (lane, "x")):
            bind(output, loop, f"threadIdx.{axis}")
        for loop in (*fragment, rest):
            output.unroll(loop)
        output.vectorize(vector)
        passed.compute_at(output, fragment[-1])
        passed.tensorize(passed.op.axis[-2], intrinsics.store(depth_of(self._dtype)))

        sums.compute_at(output, warp_column)
        block = self._accumulate(sums, tables)
        for table, _ in tables:
            table.compute_at(sums, block)
            if sizes.stages > 1:
                table.pipeline(sizes.stages)

    def _accumulate(self, sums: Stage, tables: Sequence[tuple[Stage, bool]]) -> IterVar:
        """Lay out one warp's products, and return its loop over the reduction's blocks."""
        schedule, (*leading, k) = self._graph.schedule, sums.op.reduce_axis
        *outer, warp_row, warp_column, down, across, row, column = sums.op.axis
        orders = [warp_row, down, row, k], [warp_column, across, k, column]
        fragments = []
        for (table, runs_along_k), order, scope in zip(
            tables, orders, (intrinsics.ROWS, intrinsics.COLUMNS), strict=True
        ):
            source = table.op.output(0)
            fragment = schedule[schedule.cache_operand(sums, source, [*outer, *leading, *order], scope)]
            fragment.unroll(fragment.op.axis[-3])
            fragment.tensorize(
                fragment.op.axis[-2], intrinsics.load(source.dtype, scope, runs_along_k != (order[-1] is k))
            )
            fragments.append(fragment)
        block, steps = tiling.reduction_loops(sums, self._sizes.depth, self._sizes.parts)
        step, within = sums.split(steps[-1], depth_of(self._dtype))
        reorder(sums, *outer, warp_row, warp_column, block, step, down, across, row, column, within)
        for loop in (step, down, across):
            sums.unroll(loop)
        sums.tensorize(row, intrinsics.multiply(source.dtype))
        for fragment in fragments:
            fragment.compute_at(sums, step)
        return block

    def _stage_operand(
        self, tile: Stage, outer: list[IterVar], side: IterVar, axes: Sequence[IterVar]
    ) -> tuple[Stage, bool]:
        """Put one side's operand in shared memory as it lies. Also tell whether that is along the reduction."""
        graph, (*leading, k) = self._graph, tile.op.reduce_axis
        operand = next(each for each in factors(tile) if uses(each, [side]))
        runs_along_k = tiling.contiguous_step(graph, operand, [k], side) is not None
        order = [*outer, *leading, *((side, k) if runs_along_k else (k, side))]
        table = graph.schedule[graph.schedule.cache_operand(tile, operand, order, "shared")]
        tiling.pad(graph, table, table.op.axis[-2 if runs_along_k else -1])
        vector = _VECTOR_BYTES // dtypes.size_of(self._dtype)
        table.storage_align(table.op.axis[-2], 2 * vector, vector)
        width = vector if runs_along_k else math.gcd(vector, threads.even_run(axes[-1]))
        threads.fetch_together(table, table.op.axis, self._block, width)
        return table, runs_along_k


def schedule_on_tensor_cores(
    graph: Graph, gpu: Gpu, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> bool:
    """Do as `contraction.schedule_contraction` does, for a contraction that suits."""
    sizes = _choose_sizes(gpu, found, choices)
    found, output, own = tiling.in_parts(graph, found, output, own, sizes.depth, sizes.parts)
    _Rule(graph, found, sizes).apply(output, own)
    return sizes.parts == 1
