"""Prefetches a GEMM's packed weights, which come from memory, while its microkernel runs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tenloom.auto.contraction_plan import Plan, ReductionBlock
from tenloom.auto.graph import formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.matrix_products import is_paired
from tenloom.auto.steps import prefetch
from tenloom.auto.structure import ceildiv, extent_of, is_fixed, may_be_few, moving, size_of, uses
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load, constant_value
from tenloom.target.machine import CACHE_LINE_BYTES, Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# With fewer row tiles, a block is not in use for long enough to fetch the next one meanwhile.
_FEWEST_TILES = 3
# The next block is fetched over at least this many row tiles. The hardware streams in whatever is left.
_SHORTEST_SWEEP = 4


def _read_of(sums: Stage, table: Stage) -> Load:
    return next(load for load in formula_of(sums).loads() if load.source.op is table.origin_op)


def _lead(machine: Machine, read: Load) -> int:
    """Return how many elements ahead a stream can be fetched into the level-1 cache."""
    return machine.l1_bytes // 3 // dtypes.size_of(read.dtype)


def _flat_step(axes: Sequence[IterVar], leading: Sequence[Expr] | None = None) -> Expr:
    """Return how many steps of a reduction come before the current one, or before a position in its first axes."""
    at = [axis.var for axis in axes] if leading is None else [*leading, *[ZERO] * (len(axes) - len(leading))]
    return ops.row_major(at, map(extent_of, axes))


def _block_start(axes: Sequence[IterVar], block: ReductionBlock) -> Expr:
    """Return the step of a reduction at which the current block begins."""
    if block.axis is None:
        return ZERO
    first = axes[block.axis] // block.extent * block.extent
    return _flat_step(axes, [*(axis.var for axis in axes[: block.axis]), first])


def _in_next_block(sums: Stage, plan: Plan, width: int, fewest: int) -> Expr:
    """Return the element to fetch now, so that the next block arrives over all the time that this one is in use."""
    reducing, row_tile, block = sums.op.reduce_axis, sums.op.axis[-4], plan.block
    sweep: Any = max(plan.prefetch_tiles, fewest)
    tile, start = row_tile % sweep, _block_start(reducing, block)
    if not is_fixed([row_tile]):
        sweep = ops.binary("max", ops.binary("min", extent_of(row_tile), sweep), fewest)
    ahead = size_of(*reducing) * plan.tasks.strips if block.axis is None else start + block.steps
    elapsed = tile * block.steps + _flat_step(reducing) - start
    result: Expr = ahead * width + elapsed * ((width + sweep - 1) // sweep)
    return result


def prefetch_weights(
    machine: Machine, found: Contraction, sums: Stage, table: Stage, step: IterVar, plan: Plan
) -> None:
    """Prefetch the next block, or with few rows every cache line of this one. Skipping lines would do harm."""
    read, reducing, row_tile = _read_of(sums, table), sums.op.reduce_axis, sums.op.axis[-4]
    sizes, element = [constant_value(size) or 1 for size in read.source.shape], dtypes.size_of(read.dtype)
    total, width, line = (
        math.prod(sizes) * element,
        math.prod(sizes[-1 - found.adds_operands :]),
        CACHE_LINE_BYTES // element,
    )
    if total <= machine.l1_bytes // 2 or not all(uses(read, [axis]) for axis in moving(reducing)):
        return
    has_few_rows = may_be_few(found.rows) or plan.prefetch_tiles < _FEWEST_TILES
    streams = has_few_rows and total > machine.l2_bytes // 4 and not is_paired(table)
    hints = ceildiv(width, line * (1 if streams else max(plan.prefetch_tiles, _SHORTEST_SWEEP)))
    is_long: Any = ops.binary("min", extent_of(row_tile) // _FEWEST_TILES, 1)
    is_long = is_long if plan.prefetch_tiles >= _FEWEST_TILES else 0
    if not streams and constant_value(ops.convert(is_long)) == 0:
        return
    distance = _in_next_block(sums, plan, width, ceildiv(width, hints * line)) * is_long
    if streams:
        distance += (_flat_step(reducing) * width + _lead(machine, read)) * (1 - is_long)
    leading = list(itertools.takewhile(lambda index: not uses(index, reducing), read.indices[:-1]))
    zeros = [0] * (len(read.indices) - len(leading) - 1)
    for at in (distance + hint * line for hint in range(hints)):
        sums.prefetch(read.source, step, [*leading, *zeros, at // 2 if is_paired(table) else at])


def prefetch_words(machine: Machine, sums: Stage, table: Stage, step: IterVar) -> None:
    """Prefetch quantized weights. Widening them fills the CPU's reorder buffer, so it cannot load ahead itself."""
    if uses(read := _read_of(sums, table), sums.op.reduce_axis[-2:-1]):
        *leading, column = read.indices
        prefetch(sums, read.source, step, [*leading, column + _lead(machine, read)])
