"""Finds chains through a contraction that can run a block of rows at a time, while the block is in cache.

Attention is one: scores, softmax and weighted sum for some queries of one head. A Winograd convolution with
few weights is another. Each block reads all the other operands again, so those have to stay in cache too.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tenloom.auto import tiles
from tenloom.auto.choices import Choices
from tenloom.auto.graph import Graph
from tenloom.auto.matching import Contraction, match_contraction
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv, fewest_of, is_fixed, size_of
from tenloom.base import dtypes
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# Where the level-2 cache is smaller than this, arithmetic is slow enough for the next level to feed it.
_LEAST_CACHE_BYTES = 1 << 20
# The fewest rows that repay reading a constant operand again, and packing any other again.
_FEWEST_ROWS, _FEWEST_ROWS_TO_PACK = 12, 48
_MOST_ROWS = 256
_FEWEST_BLOCKS = 4
_MOST_REPACKINGS = 3
# The times of those for each vector, in multiply-adds.
_REREADING, _REPACKING = 1.0, 6.0


class Pipeline(NamedTuple):
    """The stages that are computed for each block, readers first, and the rows in a block."""

    stages: list[Stage]
    rows: int
    packs_first: bool  # Whether the other operands are packed before any block, and not again for each.


def _followers(
    graph: Graph, reader: Stage, axes: Sequence[IterVar], done: Collection[Stage]
) -> dict[Stage, list[IterVar]]:
    """Return the producers that are read only at the same position along some axes, with their own for those."""
    found = {reader: list(axes)}
    for stage in graph.stored:
        reads = graph.uses[stage]
        if stage in graph.visible or stage in done or not reads or any(use.reader not in found for use in reads):
            continue
        own = [
            axis
            for position in range(len(axes))
            for dimension, axis in enumerate(stage.op.axis)
            if all(use.load.indices[dimension] is found[use.reader][position].var for use in reads)
        ]
        if len(own) == len(axes):
            found[stage] = own
    return found


class _RowWork(NamedTuple):
    """What a contraction does for one row."""

    repeats: int
    steps: int
    columns: int
    constant: bool


def _step(graph: Graph, found: Contraction, shared: Sequence[IterVar]) -> _RowWork:
    repeats = size_of(*(axis for axis in found.batch if axis not in set(shared)))
    constant = all(map(graph.is_constant, found.column_reads))
    return _RowWork(repeats, size_of(*found.stage.op.reduce_axis), size_of(*found.columns), constant)


def find_pipeline(
    graph: Graph, machine: Machine, reader: Stage, axes: Sequence[IterVar], done: Collection[Stage], choices: Choices
) -> Pipeline | None:
    """Look for a chain that ends in `reader`, whose `axes` are its batch and then its rows."""
    followers = _followers(graph, reader, axes, done)
    matches = {stage: match_contraction(graph, machine, stage) for stage in followers}
    contractions = {stage: found for stage, found in matches.items() if found is not None}
    if not contractions.keys() - {reader}:
        return None
    if any(set(found.rows) != {followers[stage][-1]} for stage, found in contractions.items()):
        return None
    steps = [_step(graph, found, followers[stage]) for stage, found in contractions.items()]
    dtype, cache = reader.op.output(0).dtype, max(machine.l2_bytes, _LEAST_CACHE_BYTES)
    element, constant = dtypes.size_of(dtype), all(step.constant for step in steps)
    row_bytes = element * sum(step.repeats * (step.steps + step.columns) for step in steps)
    operand_bytes = element * sum(step.repeats * step.steps * step.columns for step in steps)
    batch, rows = size_of(*(axis for axis in axes[:-1] if is_fixed([axis]))), fewest_of(axes[-1:], TYPICAL_EXTENT)
    fitting = (cache * 3 // 4 - operand_bytes) // row_bytes
    many_blocks = rows > _MOST_REPACKINGS * max(fitting, _FEWEST_ROWS_TO_PACK)
    packs_first = not constant and is_fixed(axes[-1:]) and choices.flag("pack_first", many_blocks)
    fewest = min(rows, _FEWEST_ROWS if constant or packs_first else _FEWEST_ROWS_TO_PACK)
    enough = batch * (rows // fewest) >= _FEWEST_BLOCKS
    fits = operand_bytes <= (cache * 2 // 3 if constant else 2 * cache)
    # Weights that come from the shared cache for each block still cost less than results that go through memory.
    is_huge = constant and is_fixed(axes[-1:]) and rows >= _FEWEST_BLOCKS * _FEWEST_ROWS_TO_PACK
    if not choices.flag("pipeline", enough and (fits or is_huge)):
        return None
    fewest = fewest if fits else _FEWEST_ROWS_TO_PACK

    def time(block: int) -> float:
        total = 0.0
        for step in steps:
            vectors = ceildiv(step.columns, machine.lanes(dtype))
            tile = tiles.register_tile(machine, block, vectors, tiles.Needs(divides=block < rows))
            again = (_REREADING if step.constant or packs_first else _REPACKING) * vectors
            total += step.repeats * step.steps * (tiles.tile_time(tile, block, vectors) + again)
        return total * tiles.typical_rounds(machine, batch * ceildiv(rows, block))

    most = min(rows, _MOST_ROWS, max(fewest * 3 // 2, fitting))
    if is_fixed(axes[-1:]):
        blocks = [block for block in range(fewest, most + 1) if block % 2 == 0 or block == rows]
        best = min(blocks, key=time)
    else:
        best = 4 * fewest if batch >= _FEWEST_BLOCKS and not constant else fewest
    others = [block for block in (6, 12, 24, 48, 96, 192) if block < rows]
    stages = [stage for stage in followers if stage is not reader]
    return Pipeline(stages, choices.pick("block_rows", best, others), packs_first)
