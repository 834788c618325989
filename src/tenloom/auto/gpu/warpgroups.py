"""The rule for contractions of 16-bit floats on Hopper, whose tensor cores read shared memory. Only tuning chooses it.

for each block, for each of its warpgroups, which have 64 rows each:
    for each 64 steps of the reduction:
        wait for this step's panels, and start copying those that are some steps ahead
        start the products of this step, and wait for those of the last
    apply the epilogue to the sums in each thread's registers, and store

Whole panels of a plain matrix are copied by TMA. The threads gather any other operand themselves.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenloom.auto.choices import Choices
from tenloom.auto.gpu import intrinsics, tensor_cores, threads, tiling
from tenloom.auto.gpu.threads import Block, bind, covering, powers_of_two
from tenloom.auto.graph import Graph
from tenloom.auto.matching import Contraction
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv, fewest_of, is_fixed, size_of, uses
from tenloom.ir.expr import Expr, Load, constant_value
from tenloom.ir.warpgroups import PANEL, STEPS, THREADS
from tenloom.target.gpu import Gpu
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_VECTOR = 8
_LONGEST_SIDE = 256
_MOST_SUMS = 1 << 15  # In a block: half of a multiprocessor's registers.
_MOST_STAGES = 6
_PANEL_BYTES, _SPARE_BYTES = 2 * PANEL**2, 1024


def suits(gpu: Gpu, found: Contraction) -> bool:
    """Tell whether warpgroups can do a contraction. Its last reduction axis must be whole panels long."""
    whole = size_of(found.stage.op.reduce_axis[-1]) % PANEL == 0
    roomy = gpu.max_threads >= 4 * THREADS and gpu.shared_bytes >= 6 * _PANEL_BYTES + _SPARE_BYTES
    return (
        gpu.has_warpgroups
        and roomy
        and whole
        and tensor_cores.suits(gpu, found)
        and not tensor_cores.is_tf32(found.stage)
    )


class _Sizes(NamedTuple):
    block: tuple[int, int]  # The rows and columns of a block's results.
    depth: tiling.Depth
    parts: int
    stages: int
    ahead: int


def _choose_sizes(gpu: Gpu, found: Contraction, choices: Choices) -> _Sizes:
    extents = [fewest_of(axes, TYPICAL_EXTENT) for axes in (found.rows, found.columns)]
    batch, reducing = size_of(*(axis for axis in found.batch if is_fixed([axis]))), found.stage.op.reduce_axis
    # The largest tiles that still give nearly every multiprocessor one.
    share = batch * math.prod(extents) * 8 // (7 * gpu.multiprocessors)
    usual = next((sides for sides in ((128, 256), (128, 128), (64, 128)) if math.prod(sides) <= share), (64, 64))
    block: list[int] = []
    for name, extent, side in zip(("rows", "columns"), extents, usual, strict=True):
        longest = max(PANEL, min(covering(extent), _LONGEST_SIDE, _MOST_SUMS // math.prod(block)))
        block.append(choices.pick(f"block_{name}", min(side, longest), powers_of_two(PANEL, longest)))
    depth = tiling.Depth(len(reducing) - 1, PANEL, PANEL, size_of(*reducing) // PANEL)
    parts = tensor_cores.choose_parts(gpu, batch * math.prod(map(ceildiv, extents, block)), depth, choices)
    room = (gpu.shared_bytes - _SPARE_BYTES) // (sum(block) // PANEL * _PANEL_BYTES)
    most = min(room, depth.blocks // parts, _MOST_STAGES)
    stages = choices.pick("stages", min(4, most), range(1, most + 1))
    # With one copy to spare, a step's products run on into the next.
    spare = stages > 2 and choices.flag("overlap", stages > 3)
    return _Sizes((block[0], block[1]), depth, parts, stages, stages - 1 - spare)


def _has_whole_panels(graph: Graph, stage: Stage, axes: Sequence[IterVar], side: int) -> bool:
    """Tell whether one side's operand is a stored matrix, or a batch of them, that tiles of some side cover exactly."""
    operand, own = _factor(stage, axes), [*axes, stage.op.reduce_axis[-1]]
    if not isinstance(operand, Load) or graph.expand(operand) is not operand or len(own) != 2:
        return False
    plain = set(map(id, operand.indices[-2:])) == {id(axis.var) for axis in own}
    apart = not any(uses(index, own) for index in operand.indices[:-2])
    aligned = (constant_value(operand.source.shape[-1]) or 1) % _VECTOR == 0
    return plain and apart and aligned and is_fixed(axes) and size_of(*axes) % side == 0


def _factor(stage: Stage, axes: Sequence[IterVar]) -> Expr:
    return next(each for each in tensor_cores.factors(stage) if uses(each, axes))


class _Table(NamedTuple):
    stage: Stage
    along_k: bool


class _Rule:
    def __init__(self, graph: Graph, found: Contraction, sizes: _Sizes) -> None:
        self._graph, self._found, self._sizes = graph, found, sizes

    @staticmethod
    def _among_threads(stage: Stage, group: IterVar, row: IterVar, panel: IterVar, column: IterVar) -> list[IterVar]:
        """Order a tile's loops as its warpgroups, the three of their threads, and the four of a thread's sums."""
        warp, rest = stage.split(row, 16)
        half, row = stage.split(rest, 8)
        eighth, rest = stage.split(column, 8)
        pair, element = stage.split(rest, 2)
        reorder(stage, *(loops := [group, warp, row, pair, panel, eighth, half, element]))
        return loops

    def _in_panels(self, stage: Stage, own: Mapping[IterVar, IterVar]) -> list[IterVar]:
        *outer, row, column = tiling.cut_into_tiles(stage, self._found, own, self._sizes.block)
        return [*outer, *stage.split(row, PANEL, exact=True), *stage.split(column, PANEL, exact=True)]

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar], by_tma: Sequence[bool]) -> None:
        schedule, found, core, sizes = self._graph.schedule, self._found, self._found.stage, self._sizes
        self._in_panels(core, {axis: axis for axis in core.op.axis})
        tile = schedule[schedule.cache_write(core.op.output(0), "local")]
        *batch, row_tile, column_tile, group, row, panel, column = tile.op.axis
        tables = [
            self._stage_operand(tile, [*batch, row_tile], group, row, found.rows, by_tma[0]),
            self._stage_operand(tile, [*batch, column_tile], panel, column, found.columns, by_tma[1]),
        ]
        for axis in (row, column):
            tiling.pad(self._graph, tile, axis)
        self._among_threads(tile, group, row, panel, column)
        sums = schedule[schedule.cache_write(tile.op.output(0), "local")]
        for stage in (tile, core):
            if stage is not output:
                stage.compute_inline()

        loops = self._in_panels(output, own)
        group, warp, row, pair, *unrolled, element = self._among_threads(output, *loops[-4:])
        bind(output, fuse(output, *loops[:-4]), "blockIdx.x")
        bind(output, group, "threadIdx.y")
        bind(output, thread := fuse(output, warp, row, pair), "threadIdx.x")
        for loop in unrolled:
            output.unroll(loop)
        output.vectorize(element)

        sums.compute_at(output, thread)
        block = self._accumulate(sums, *tables)
        for table, _ in tables:
            table.compute_at(sums, block)
            if sizes.stages > 1:
                table.pipeline(sizes.stages, sizes.ahead)

    def _accumulate(self, sums: Stage, a: _Table, b: _Table) -> IterVar:
        """Lay out one thread's products, and return its loop over the reduction's panels."""
        outer, own = sums.op.axis[:-4], sums.op.axis[-4:]
        block, steps = tiling.reduction_loops(sums, self._sizes.depth, self._sizes.parts)
        step, within = sums.split(steps[-1], STEPS)
        reorder(sums, *outer, block, step, *own, within)
        sums.unroll(step)
        dtype = a.stage.op.output(0).dtype
        sums.tensorize(own[0], intrinsics.warpgroup_multiply(dtype, self._sizes.block[1], a.along_k, b.along_k))
        return block

    def _stage_operand(
        self, tile: Stage, outer: list[IterVar], panel: IterVar, line: IterVar, axes: Sequence[IterVar], by_tma: bool
    ) -> _Table:
        """Put one side's operand in panels, as it lies."""
        graph, (*leading, k), operand = self._graph, tile.op.reduce_axis, _factor(tile, [line])
        along_k = tiling.contiguous_step(graph, operand, [k], line) is not None
        order = [*outer, *leading, panel, *((line, k) if along_k else (k, line))]
        table = graph.schedule[graph.schedule.cache_operand(tile, operand, order, "shared")]
        if by_tma:
            table.unroll(table.op.axis[-3])
            table.tensorize(table.op.axis[-2], intrinsics.copy_panel(operand.dtype))
        else:
            tiling.pad(graph, table, table.op.axis[-2 if along_k else -1])
            width = _VECTOR if along_k else math.gcd(_VECTOR, threads.even_run(axes[-1]))
            threads.fetch_together(table, table.op.axis, Block(self._sizes.block[0] // PANEL, THREADS), width)
        return _Table(table, along_k)


def schedule_on_warpgroups(
    graph: Graph, gpu: Gpu, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> bool:
    """Do as `contraction.schedule_contraction` does, for a contraction that suits."""
    sizes = _choose_sizes(gpu, found, choices)
    sides = zip((found.rows, found.columns), sizes.block, strict=True)
    by_tma = [_has_whole_panels(graph, found.stage, axes, side) for axes, side in sides]
    if any(by_tma) and not choices.flag("tma", True):
        by_tma = [False, False]
    found, output, own = tiling.in_parts(graph, found, output, own, sizes.depth, sizes.parts)
    _Rule(graph, found, sizes).apply(output, own, by_tma)
    return sizes.parts == 1
