"""Plans a GEMM: register tiles, cache blocks, parallel tasks and prefetching. Nothing here changes a schedule."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from tenloom.auto import tiles
from tenloom.auto.choices import Choices
from tenloom.auto.matching import Contraction
from tenloom.auto.matrix_products import dot_product_of, multiplies_matrices
from tenloom.auto.structure import (
    TYPICAL_EXTENT,
    ceildiv,
    collapses,
    even_block,
    fewest_of,
    is_fixed,
    is_image,
    may_be_few,
    size_of,
)
from tenloom.base import dtypes
from tenloom.ir.expr import constant_value
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar

# A loop with fewer multiply-adds than this is unrolled, so that its overhead does not show.
_SHORTEST_LOOP = 24
_MOST_BLOCK_ROWS = 1024
_FEW_TAPS = 7
_TYPICAL_TOKENS = 128
# An image of symbolic size is taken to leave the cache if it has this many channels.
_WIDE_ROW = 128
# Copying an epilogue this long for each row would only slow compiling.
_LONG_EPILOGUE = 16
# With more, waiting once for the weights is a small part of the time.
_MOST_ROW_TILES_TO_PREFETCH = 64
# Each panel reads all the weights, which fewer rows would not repay.
_FEWEST_ROWS_TO_SHARE, _MOST_PANEL_ROWS = 96, 128


class Tiling(NamedTuple):
    """How the result is cut: into row tiles, and into strips of columns that are packed as a unit."""

    tile_rows: int
    tile_columns: int
    strip_lines: int | None  # If the columns are a grid that reads cannot cross evenly: its lines in a strip.
    strip_columns: int
    strips: int


class ReductionBlock(NamedTuple):
    """A block is `extent` iterations of the reduction's axis at position `axis`, with all the axes inside it."""

    axis: int | None  # None if the whole reduction is one block.
    extent: int
    steps: int


class Accumulation(enum.Enum):
    """How much of the result is summed before its epilogue runs."""

    TASK = enum.auto()
    STRIP = enum.auto()
    TILE = enum.auto()


class Plan(NamedTuple):
    """A GEMM's loop structure, once its operands are packed."""

    block: ReductionBlock
    tasks: tiles.Tasks
    panel: int  # How many blocks of rows go through all columns before the next ones start. Zero means all.
    parallel: bool
    accumulation: Accumulation
    unroll_epilogue: bool
    prefetch_results: bool
    unroll_steps: int
    prefetch_tiles: int  # Over how many row tiles the next weights are fetched. Zero if they are not.


def _choose_tiling(machine: Machine, found: Contraction, rows: int, lanes: int, choices: Choices) -> Tiling:
    divides = found.block_rows is not None and (found.block_rows < rows or not is_fixed(found.rows))
    divides = divides or (found.member in set(found.rows) and len(found.rows) == 1)
    rows, columns = found.block_rows or rows, size_of(*found.columns)
    in_pairs = multiplies_matrices(machine, found.stage) and not divides
    rows += rows % 2 if in_pairs and rows > 1 else 0
    adds_apart = dot_product_of(found.stage) == "dot_s16s16" and not machine.accumulates_int16(lanes)
    needs = tiles.Needs(divides, in_pairs, adds_apart and found.fields == 1, found.fields > 1, found.adds_operands)
    if found.adds_operands:
        strip = constant_value(max(found.column_reads, key=lambda load: len(load.indices)).source.shape[-1]) or lanes
        tile = tiles.choose_register_tile(machine, rows, ceildiv(strip, lanes), needs, choices)
        return Tiling(tile.rows, min(tile.vectors * lanes, strip), None, strip, ceildiv(columns, strip))
    if len(found.columns) == 1 or all(collapses(load, found.columns) for load in found.column_reads):
        tile = tiles.choose_register_tile(machine, rows, ceildiv(columns, lanes), needs, choices)
        width = min(tile.vectors * lanes, columns) if is_fixed(found.columns) else tile.vectors * lanes
        strip = columns if found.member in set(found.columns) and columns % width else width
        return Tiling(tile.rows, width, None, strip, ceildiv(columns, strip))
    height, line = map(size_of, found.columns)

    def timed(lines: int) -> float:
        tile = tiles.register_tile(machine, rows, ceildiv(lines * line, lanes), needs)
        whole, rest = (tiles.tile_time(tile, rows, ceildiv(count * line, lanes)) for count in (lines, height % lines))
        return whole * (height // lines) + rest

    most = max(1, 16 * lanes // line) if is_fixed(found.columns[1:]) else 1
    counts = range(1, min(height, most) + 1)
    lines = choices.pick("strip_lines", min(counts, key=timed), counts)
    tile = tiles.choose_register_tile(machine, rows, ceildiv(lines * line, lanes), needs, choices)
    return Tiling(tile.rows, tile.vectors * lanes, lines, lines * line, ceildiv(height, lines))


def _reduction_block(axes: Sequence[IterVar], most_steps: int) -> ReductionBlock:
    steps = 1
    for position in reversed(range(len(axes))):
        axis, room = axes[position], max(1, most_steps // steps)
        if not is_fixed([axis]) or size_of(axis) > room:
            size = even_block(size_of(axis), room) if is_fixed([axis]) else 1 << room.bit_length() - 1
            if position == len(axes) - 1 and size > 16:
                size = ceildiv(size, 16) * 16  # Whole square tiles, in case packing transposes.
            elif size_of(axis) <= _FEW_TAPS and size_of(axis) % size:
                size = 1  # Blocks of unequal length would each need their own code.
            return ReductionBlock(position, size, steps * size)
        steps *= size_of(axis)
    return ReductionBlock(None, 0, steps)


class Planner:
    """Decides in two rounds: `tiling` says how operands are packed, and `plan` depends on which of them were."""

    def __init__(self, machine: Machine, found: Contraction, choices: Choices, *, constant_columns: bool) -> None:
        self._machine, self._found, self._choices = machine, found, choices
        dtype = found.stage.op.output(0).dtype
        self.lanes, self.element_bytes = machine.lanes(dtype), dtypes.size_of(dtype)
        # Tasks that suit few rows also suit many, unless each has to pack its columns again.
        self._rows = fewest_of(found.rows, _TYPICAL_TOKENS if constant_columns else TYPICAL_EXTENT)
        self.tiling = _choose_tiling(machine, found, self._rows, self.lanes, choices)

    def plan(self, reducing: Sequence[IterVar], epilogue_cost: int, *, packs: bool, prepacked: bool) -> Plan:
        """Decide the rest. `packs` says that the columns are read from a table, and `prepacked` from a constant one."""
        machine, found, choices = self._machine, self._found, self._choices
        block = self._block(reducing, prepacked=prepacked)
        tasks = self._tasks(reducing, block, packs=packs, prepacked=prepacked)
        panel = 1 if found.prepares_rows else self._panel(tasks) if prepacked else 0
        parallel = tasks.parallel or (machine.threads > 1 and not is_fixed(found.stage.op.axis))

        accumulation = self._accumulation(block)
        by_tile, all_rows = accumulation is Accumulation.TILE, found.block_rows is None
        unroll_epilogue = by_tile and choices.flag("unroll_epilogue", epilogue_cost < _LONG_EPILOGUE)
        leaves_cache = self._rows * size_of(*found.columns) * self.element_bytes > 2 * machine.l2_bytes
        leaves_cache |= is_image(found.rows) and size_of(*found.columns) >= _WIDE_ROW
        prefetch_results = by_tile and bool(found.rows) and all_rows and choices.flag("prefetch_results", leaves_cache)

        unroll_steps = self._unroll_steps()
        # Tasks with the same columns follow one another, so a whole reduction's weights serve all the rows.
        sweep = ceildiv(self._rows, self.tiling.tile_rows) if block.axis is None else tasks.row_tiles
        sweep = panel * tasks.row_tiles if panel and block.axis is None else sweep
        # The step of a scan before this one, or the line of a band, has left the weights in cache.
        are_warm = found.stage.group is not None or machine.threads == 1
        worthwhile = all_rows and not are_warm and sweep <= _MOST_ROW_TILES_TO_PREFETCH
        prefetch_weights = prepacked and is_fixed(reducing) and choices.flag("prefetch", worthwhile)
        return Plan(
            block,
            tasks,
            panel,
            parallel,
            accumulation,
            unroll_epilogue,
            prefetch_results,
            unroll_steps,
            sweep * prefetch_weights,
        )

    def _block(self, reducing: Sequence[IterVar], *, prepacked: bool) -> ReductionBlock:
        strip_bytes, whole = self.tiling.strip_columns * self.element_bytes, size_of(*reducing)
        most = tiles.reduction_block(self._machine, strip_bytes, self.tiling.strips, prepacked=prepacked)
        most = int(most * self._found.steps_per_word)
        lengths = [max(1, min(whole, most * quarters // 4)) for quarters in (1, 2, 3, 6, 8, 16)]
        return _reduction_block(reducing, self._choices.pick("block_steps", min(whole, most), lengths))

    def _tasks(
        self, reducing: Sequence[IterVar], block: ReductionBlock, *, packs: bool, prepacked: bool
    ) -> tiles.Tasks:
        machine, found, tiling = self._machine, self._found, self.tiling
        if found.block_rows is not None:
            return tiles.Tasks(ceildiv(found.block_rows, tiling.tile_rows), tiling.strips, machine.threads > 1)
        problem = tiles.Problem(
            batch=size_of(*(axis for axis in found.batch if is_fixed([axis]))),
            row_tiles=ceildiv(self._rows, tiling.tile_rows),
            strips=tiling.strips,
            steps=size_of(*reducing),
            block_steps=block.steps,
            tile_rows=tiling.tile_rows,
            strip_vectors=ceildiv(tiling.strip_columns, self.lanes),
            packs=packs,
            prepacked=prepacked,
            may_have_few_rows=may_be_few(found.rows),
            steps_per_word=found.steps_per_word,
            prepares_rows=found.prepares_rows,
        )
        most = problem.row_tiles if block.axis is None else _MOST_BLOCK_ROWS // tiling.tile_rows
        return tiles.divide_work(machine, problem, self._choices, most_row_tiles=most)

    def _panel(self, tasks: tiles.Tasks) -> int:
        """Rows are fresh in the cache of the thread that made them, and moving them costs more than sharing weights."""
        found, tiling = self._found, self.tiling
        if found.block_rows is not None or self._machine.threads == 1:
            return 0
        if (
            self._rows < _FEWEST_ROWS_TO_SHARE
            or tasks.strips >= tiling.strips
            or not self._choices.flag("panels", True)
        ):
            return 0
        count = 1 if may_be_few(found.rows) else 2 * ceildiv(self._rows, 2 * _MOST_PANEL_ROWS)
        return ceildiv(ceildiv(self._rows, tiling.tile_rows * tasks.row_tiles), count)

    def _accumulation(self, block: ReductionBlock) -> Accumulation:
        if block.axis is not None:
            return Accumulation.TASK
        # A last tile that overhangs its strip would seem to need the next strip too, so the strip is summed whole.
        strip, tile = self.tiling.strip_columns, self.tiling.tile_columns
        return Accumulation.STRIP if strip > tile and strip % tile else Accumulation.TILE

    def _unroll_steps(self) -> int:
        repeats = _SHORTEST_LOOP // (self.tiling.tile_rows * ceildiv(self.tiling.tile_columns, self.lanes))
        repeats //= self._found.fields
        return self._choices.pick("unroll", min(4, 1 << repeats.bit_length()) if repeats > 1 else 1, (1, 2, 4))
