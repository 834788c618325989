"""The rule for contractions: reductions in which one operand is shared by rows and another by columns.

Matrix products, einsums and dense convolutions all take this shape:

    parallel for each task (batch, block of columns, block of rows):
        for each block of the reduction:             (only if the reduction is long)
            pack the columns' operand                (it then stays in the level-2 cache)
            for each row tile, for each column tile:
                accumulate the tile in registers, and apply the epilogue
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenloom.auto import packing, tiles
from tenloom.auto.choices import Choices
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import (
    TYPICAL_EXTENT,
    ceildiv,
    collapses,
    cost_of,
    even_block,
    extent_of,
    fewest_of,
    is_fixed,
    moving,
    size_of,
    stride_of,
    uses,
)
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load
from tenloom.ir.visit import loads, substitute
from tenloom.target.machine import CACHE_LINE_BYTES, Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import PlaceholderOp

# An operand of the rows that costs more than this is computed once, not once for each block of columns.
_CHEAP_TO_REPEAT = 4
# A loop with fewer multiply-adds than this is unrolled, so that its overhead does not show.
_SHORTEST_LOOP = 24
_MOST_BLOCK_ROWS = 1024
_FEW_TAPS = 7
_TYPICAL_TOKENS = 128
# Copying an epilogue this long for each row would only slow compiling.
_LONG_EPILOGUE = 16
# With more, waiting for the weights once is a small part of the time.
_MOST_ROW_TILES_TO_PREFETCH = 64


class _Shape(NamedTuple):
    """How the result is cut: into row tiles, and into strips of columns that are packed as a unit."""

    tile_rows: int
    tile_columns: int
    strip_lines: int | None  # If the columns are a grid that reads cannot cross evenly: its lines in a strip.
    strip_columns: int
    strips: int


def _choose_shape(machine: Machine, found: Contraction, rows: int, lanes: int, choices: Choices) -> _Shape:
    divides = found.block_rows is not None and (found.block_rows < rows or not is_fixed(found.rows))
    divides = divides or (found.member in set(found.rows) and len(found.rows) == 1)
    rows, columns = found.block_rows or rows, size_of(*found.columns)
    if len(found.columns) == 1 or all(collapses(load, found.columns) for load in found.column_reads):
        tile = tiles.choose_register_tile(machine, rows, ceildiv(columns, lanes), choices, divides=divides)
        width = min(tile.vectors * lanes, columns) if is_fixed(found.columns) else tile.vectors * lanes
        strip = columns if found.member in set(found.columns) and columns % width else width
        return _Shape(tile.rows, width, None, strip, ceildiv(columns, strip))
    height, line = map(size_of, found.columns)

    def timed(lines: int) -> float:
        tile = tiles.register_tile(machine, rows, ceildiv(lines * line, lanes))
        whole, rest = (tiles.tile_time(tile, rows, ceildiv(count * line, lanes)) for count in (lines, height % lines))
        return whole * (height // lines) + rest

    most = max(1, 16 * lanes // line) if is_fixed(found.columns[1:]) else 1
    counts = range(1, min(height, most) + 1)
    lines = choices.pick("strip_lines", min(counts, key=timed), counts)
    tile = tiles.choose_register_tile(machine, rows, ceildiv(lines * line, lanes), choices, divides=divides)
    return _Shape(tile.rows, tile.vectors * lanes, lines, lines * line, ceildiv(height, lines))


def _cut(stage: Stage, found: Contraction, shape: _Shape, own: Mapping[IterVar, IterVar]) -> list[IterVar]:
    """Order a stage's loops as (*batch, row tile, strip, row, column), and return them."""
    batch, rows, columns = ([own[axis] for axis in axes] for axes in (found.batch, found.rows, found.columns))
    sorted_out = {*batch, *rows, *columns}
    batch = [axis for axis in stage.leaf_iter_vars if not axis.reduces and axis not in sorted_out] + batch
    reorder(stage, *batch, *rows, *columns)
    row_tile, row = stage.split(fuse(stage, *rows), shape.tile_rows)
    reorder(stage, *batch, row_tile, row)
    if shape.strip_lines is None:
        strip, column = stage.split(fuse(stage, *columns), shape.strip_columns)
    else:
        strip, line = stage.split(columns[0], shape.strip_lines)
        column = fuse(stage, line, columns[1])
    reorder(stage, row_tile, strip, row, column)
    return [*batch, row_tile, strip, row, column]


def _flat_step(axes: Sequence[IterVar], leading: Sequence[Expr] | None = None) -> Expr:
    """Return how many steps of a reduction come before the current one, or before a position in its first axes."""
    at = [axis.var for axis in axes] if leading is None else [*leading, *[ZERO] * (len(axes) - len(leading))]
    return ops.row_major(at, map(extent_of, axes))


def _block_reduction(stage: Stage, most_steps: int) -> tuple[list[IterVar], list[IterVar], int, Expr]:
    """Cut a stage's reduction loops into those over blocks and those within one.

    Also return how many steps a block has, and the step at which the current one begins.
    """
    axes, steps = stage.op.reduce_axis, 1
    for position in reversed(range(len(axes))):
        axis, room = axes[position], max(1, most_steps // steps)
        if not is_fixed([axis]) or size_of(axis) > room:
            size = even_block(size_of(axis), room) if is_fixed([axis]) else 1 << room.bit_length() - 1
            if position == len(axes) - 1 and size > 16:
                size = ceildiv(size, 16) * 16  # Whole squares, should packing transpose.
            elif size_of(axis) <= _FEW_TAPS and size_of(axis) % size:
                size = 1  # Blocks of unequal length would each need their own code.
            outer, inner = stage.split(axis, size)
            start = _flat_step(axes, [*(each.var for each in axes[:position]), axis // size * size])
            return [*axes[:position], outer], [inner, *axes[position + 1 :]], steps * size, start
        steps *= size_of(axis)
    return [], axes, steps, ZERO


class _Rule:
    def __init__(self, graph: Graph, machine: Machine, found: Contraction, choices: Choices) -> None:
        self._graph, self._machine, self._found, self._choices = graph, machine, found, choices
        dtype = found.stage.op.output(0).dtype
        self._lanes, self._element = machine.lanes(dtype), dtypes.size_of(dtype)
        # Tasks that suit few rows also suit many, unless each has to pack its columns again.
        prepacked = all(map(graph.is_constant, found.column_reads))
        self._rows = fewest_of(found.rows, _TYPICAL_TOKENS if prepacked else TYPICAL_EXTENT)
        self._shape = _choose_shape(machine, found, self._rows, self._lanes, choices)

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar]) -> IterVar:
        graph, machine, found, shape = self._graph, self._machine, self._found, self._shape
        core = found.stage
        epilogue_cost = 0 if core is output else cost_of(*graph.terms(output))
        _cut(core, found, shape, {axis: axis for axis in core.op.axis})
        self._sums = sums = graph.schedule[graph.schedule.cache_write(core.op.output(0), "local")]
        if core is not output:
            core.compute_inline()
        *sum_batch, sum_row_tile, sum_strip, sum_row, sum_column = sums.op.axis
        reducing = sums.op.reduce_axis
        tables, constants = self._pack_columns()
        row_tables = self._pack_rows()
        self._pad_symbolic_edges(tables, [table for table, _ in row_tables])
        in_one_run = all(collapses(load, moving(reducing)) for load in loads(*graph.terms(sums)))

        most_steps = tiles.reduction_block(
            machine, shape.strip_columns * self._element, shape.strips, prepacked=bool(constants)
        )
        whole = size_of(*reducing)
        lengths = [min(whole, most_steps * quarters // 4) for quarters in (1, 2, 3, 6, 8, 16)]
        most_steps = self._choices.pick("block_steps", min(whole, most_steps), (max(1, each) for each in lengths))
        blocks, steps, block_steps, block_start = _block_reduction(sums, most_steps)
        row_tiles = ceildiv(self._rows, shape.tile_rows)
        vectors = ceildiv(shape.strip_columns, self._lanes)
        problem = tiles.Problem(
            size_of(*(axis for axis in found.batch if is_fixed([axis]))),
            row_tiles,
            shape.strips,
            size_of(*reducing),
            block_steps,
            shape.tile_rows,
            vectors,
            bool(tables or constants),
            bool(constants),
        )
        if found.block_rows is None:
            most = _MOST_BLOCK_ROWS // shape.tile_rows if blocks else row_tiles
            tasks = tiles.divide_work(machine, problem, self._choices, most_row_tiles=most)
        else:
            tasks = tiles.Tasks(ceildiv(found.block_rows, shape.tile_rows), shape.strips, machine.cores > 1)

        *batch, row_tile, strip, row, column = _cut(output, found, shape, own)
        row_block, row_tile = output.split(row_tile, tasks.row_tiles)
        column_block, strip = output.split(strip, tasks.strips)
        column_tile, column = output.split(column, shape.tile_columns)
        reorder(output, column_block, row_block, row_tile, strip, column_tile, row, column)
        task = fuse(output, *batch, column_block, row_block)
        if tasks.parallel or (machine.cores > 1 and not is_fixed(core.op.axis)):
            output.parallel(task)
        output.vectorize(column)
        # A last tile that overhangs its strip would seem to need the next strip too, so the strip is summed whole.
        ragged = shape.strip_columns > shape.tile_columns and shape.strip_columns % shape.tile_columns
        summed_at = task if blocks else strip if ragged else column_tile
        if summed_at is column_tile and self._choices.flag("unroll_epilogue", epilogue_cost < _LONG_EPILOGUE):
            output.unroll(row)

        leaves_cache = self._rows * size_of(*found.columns) * self._element > machine.l2_bytes * machine.cores
        fetches = summed_at is column_tile and found.rows and found.block_rows is None
        if fetches and self._choices.flag("prefetch_results", leaves_cache):
            self._prefetch_next_results(output, row, own[found.rows[-1]])

        sum_column_tile, sum_column = sums.split(sum_column, shape.tile_columns)
        reorder(sums, *sum_batch, *blocks, sum_row_tile, sum_strip, sum_column_tile, *steps, sum_row, sum_column)
        step = fuse(sums, *steps) if in_one_run else steps[-1]
        repeats = _SHORTEST_LOOP // (shape.tile_rows * ceildiv(shape.tile_columns, self._lanes))
        repeats = self._choices.pick("unroll", min(4, 1 << repeats.bit_length()) if repeats > 1 else 1, (1, 2, 4))
        if repeats > 1:
            step, repeat = sums.split(step, repeats)
            sums.unroll(repeat)
        sums.unroll(sum_row)
        sums.vectorize(sum_column)

        worthwhile = found.block_rows is None and 1 < tasks.row_tiles <= _MOST_ROW_TILES_TO_PREFETCH
        if constants and is_fixed(reducing) and self._choices.flag("prefetch", worthwhile):
            for table in constants:
                self._prefetch_next_block(table, step, tasks, block_start if blocks else None, block_steps)

        sums.compute_at(output, summed_at)
        for table in tables:
            if found.packs_first:
                graph.shared_tables[table] = fuse(table, *table.leaf_iter_vars[: len(sum_batch) + 1])
            else:
                table.compute_at(*((sums, blocks[-1]) if blocks else (output, task)))
        for table, repeatable in row_tables:
            if repeatable or (is_fixed(found.columns) and tasks.strips == shape.strips):
                table.compute_at(*((sums, sum_row_tile) if blocks else (output, row_tile)))
            elif tasks.parallel:
                table.parallel(fuse(table, *table.leaf_iter_vars[: len(sum_batch) + 1]))
        return task

    def _prefetch_next_results(self, output: Stage, row: IterVar, axis: IterVar) -> None:
        """While a row is stored, fetch the one a tile below it, and what its epilogue will read."""
        graph, below = self._graph, {axis.var: axis + self._shape.tile_rows}
        reads = [load for load in loads(*graph.terms(output)) if isinstance(load.source.op, PlaceholderOp)]
        for load in [output.op.output(0)(*output.op.axis), *reads]:
            if uses(load, [axis]) and stride_of(load, output.op.axis[-1]) == 1:
                output.prefetch(load.source, row, [substitute(index, below) for index in load.indices])

    def _prefetch_next_block(
        self, table: Stage, step: IterVar, tasks: tiles.Tasks, block_start: Expr | None, block_steps: int
    ) -> None:
        """Weights come from memory. Fetch the next block evenly, over all the time that this one is in use."""
        reducing, row_tile = self._sums.op.reduce_axis, self._sums.op.axis[-4]
        (read,) = [load for load in formula_of(self._sums).loads() if load.source.op is table.origin_op]
        if not all(uses(read, [axis]) for axis in moving(reducing)):
            return
        width, position = size_of(table.op.axis[-1]), _flat_step(reducing)
        start = ZERO if block_start is None else block_start
        elapsed = (row_tile % tasks.row_tiles) * block_steps + position - start
        ahead = size_of(*reducing) * tasks.strips if block_start is None else start + block_steps
        leading = [index for index in read.indices[:-1] if not uses(index, reducing)]
        zeros, stride = [0] * (len(read.indices) - len(leading) - 1), ceildiv(width, tasks.row_tiles)
        for line in range(0, stride, CACHE_LINE_BYTES // self._element):
            self._sums.prefetch(read.source, step, [*leading, *zeros, ahead * width + elapsed * stride + line])

    def _pad_symbolic_edges(self, column_tables: Sequence[Stage], row_tables: Sequence[Stage]) -> None:
        """An edge tile of unknown size is no quicker than a whole one, and its code is slow to compile."""
        graph, found, sums = self._graph, self._found, self._sums
        *_, row, column = sums.op.axis
        reads = formula_of(sums).loads()
        if any(index.reads for load in reads for index in load.indices):
            return

        def pad(stage: Stage, axis: IterVar) -> None:
            if uses(formula_of(stage).domain, [axis]):
                graph.schedule.pad_tiles(stage.op.output(0), axis)

        packed = all(graph.schedule[load.source] in column_tables for load in reads if uses(load, [column]))
        if not is_fixed(found.columns) and packed and self._shape.strip_lines is None:
            for table in column_tables:
                pad(table, table.op.axis[-1])
            pad(sums, column)
        if not is_fixed(found.rows) and not row_tables and found.block_rows is None:
            pad(sums, row)

    def _pack_columns(self) -> tuple[list[Stage], list[Stage]]:
        """Return the tables that are packed as the kernel runs, and those that hold constants."""
        graph, found, sums, shape = self._graph, self._found, self._sums, self._shape
        *batch, row_tile, strip, row, column = sums.op.axis
        reducing = sums.op.reduce_axis
        small = (
            is_fixed([*reducing, *found.columns])
            and size_of(*reducing, *found.columns) * self._element <= self._machine.l1_bytes // 2
        )
        read_once = is_fixed(found.rows) and size_of(*found.rows) <= shape.tile_rows
        tables, constants = [], []
        for part in packing.operands(sums, [strip, column], [row_tile, row]):
            operand = packing.as_stored(graph, part)
            if graph.is_constant(operand):
                constants.append(packing.pack_constant(graph, sums, operand, [*batch, strip, *reducing, column]))
                continue
            if (small or read_once) and packing.is_plain(graph, operand, column):
                continue
            table, own = packing.pack(graph, sums, operand, [*batch, strip, *reducing, column])
            outer, steps = [own[axis] for axis in batch], [own[axis] for axis in reducing if axis in own]
            if shape.strip_columns % self._lanes:
                table.storage_align(table.op.axis[-2], self._lanes, 0)
            if shape.strip_lines is not None:
                lines = table.split(own[column], extent_of(found.columns[1]))
                packing.copy_in_vectors(graph, self._machine, table, [*outer, own[strip], *steps, *lines], None)
            else:
                # A bare copy follows the source's rows. Otherwise what depends on the column alone is hoisted.
                middle = [*steps, own[strip]] if packing.is_plain(graph, operand) else [own[strip], *steps]
                packing.copy_in_vectors(graph, self._machine, table, [*outer, *middle, own[column]], steps[-1])
            tables.append(table)
        return tables, constants

    def _pack_rows(self) -> list[tuple[Stage, bool]]:
        """Pack what cannot be read where it lies. Say of each table whether it is cheap to make again."""
        graph, found, sums = self._graph, self._found, self._sums
        *batch, row_tile, strip, row, column = sums.op.axis
        reducing = sums.op.reduce_axis
        small = (
            is_fixed([*reducing, *found.rows])
            and size_of(*reducing, *found.rows) * self._element <= self._machine.l2_bytes // 8
        )
        tables = []
        for operand in packing.operands(sums, [row_tile, row], [strip, column]):
            expanded, used = graph.expand(operand), [axis for axis in moving(reducing) if uses(operand, [axis])]
            along = any(stride_of(load, axis) == 1 for load in loads(expanded) for axis in used[-1:])
            even = isinstance(expanded, Load) and all(stride_of(expanded, axis) is not None for axis in used)
            if even and (along or small or not used):
                continue
            order = [*batch, row_tile, row, *reducing] if along else [*batch, row_tile, *reducing, row]
            table, _ = packing.pack(graph, sums, operand, order)
            table.vectorize((moving(table.op.axis) or table.op.axis)[-1])
            tables.append((table, along and cost_of(expanded) <= _CHEAP_TO_REPEAT))
        return tables


def schedule_contraction(
    graph: Graph, machine: Machine, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> IterVar:
    """Schedule a contraction inside `output`, which is its epilogue or itself, and return the loop over tasks.

    `own` maps the contraction's axes to `output`'s.
    """
    return _Rule(graph, machine, found, choices).apply(output, own)
