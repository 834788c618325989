"""The rule for GEMM-like contractions: reductions in which one operand is shared by rows and another by columns.

Matmuls, einsums and dense convolutions all take this shape:

    parallel for each task (batch, block of columns, block of rows):
        for each block of the reduction:             (only if the reduction is long)
            pack the columns' operand                (it then stays in the level-2 cache)
            for each row tile, for each column tile:
                accumulate the tile in registers (the microkernel), and apply the epilogue

`contraction_plan.py` decides the sizes, and this file applies them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto import packing
from tenloom.auto.choices import Choices
from tenloom.auto.contraction_plan import (
    Accumulation,
    Plan,
    Planner,
    ReductionBlock,
    Tiling,
)
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.matrix_products import multiplies_matrices, pair_words, repays_pairing
from tenloom.auto.steps import fuse, prefetch, reorder
from tenloom.auto.structure import (
    ceildiv,
    collapses,
    cost_of,
    extent_of,
    is_fixed,
    may_be_few,
    moves_evenly,
    moving,
    size_of,
    stride_of,
    uses,
)
from tenloom.auto.weight_prefetching import prefetch_weights, prefetch_words
from tenloom.ir.expr import Load
from tenloom.ir.visit import loads, substitute
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import PlaceholderOp

# An operand of the rows that costs more than this is computed once, not once for each block of columns.
_CHEAP_TO_REPEAT = 4
# Multiply-adds of vectors for one row, and the rows in a line.
_LIGHT_ROW, _LONG_LINE = 300, 64


def _cut(stage: Stage, found: Contraction, tiling: Tiling, own: Mapping[IterVar, IterVar]) -> list[IterVar]:
    """Order a stage's loops as (*batch, row tile, strip, row, column), and return them."""
    batch, rows, columns = ([own[axis] for axis in axes] for axes in (found.batch, found.rows, found.columns))
    sorted_out = {*batch, *rows, *columns}
    batch = [axis for axis in stage.leaf_iter_vars if not axis.reduces and axis not in sorted_out] + batch
    reorder(stage, *batch, *rows, *columns)
    row_tile, row = stage.split(fuse(stage, *rows), tiling.tile_rows)
    reorder(stage, *batch, row_tile, row)
    if tiling.strip_lines is None:
        strip, column = stage.split(fuse(stage, *columns), tiling.strip_columns)
    else:
        strip, line = stage.split(columns[0], tiling.strip_lines)
        column = fuse(stage, line, columns[1])
    reorder(stage, row_tile, strip, row, column)
    return [*batch, row_tile, strip, row, column]


def _split_reduction(stage: Stage, block: ReductionBlock) -> tuple[list[IterVar], list[IterVar]]:
    """Return a stage's reduction loops over blocks, and those within one."""
    axes = stage.op.reduce_axis
    if block.axis is None:
        return [], axes
    outer, inner = stage.split(axes[block.axis], block.extent)
    return [*axes[: block.axis], outer], [inner, *axes[block.axis + 1 :]]


class _OutputLoops(NamedTuple):
    """The loops of the output at which other stages are computed."""

    task: IterVar
    row_tile: IterVar
    accumulated: IterVar


class _Rule:
    def __init__(self, graph: Graph, machine: Machine, found: Contraction, choices: Choices) -> None:
        self._graph, self._machine, self._found = graph, machine, found
        constant = all(map(graph.is_constant, found.column_reads))
        self._planner = planner = Planner(machine, found, choices, constant_columns=constant)
        self._tiling, self._lanes, self._element = planner.tiling, planner.lanes, planner.element_bytes

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar]) -> IterVar:
        epilogue_cost = 0 if self._found.stage is output else cost_of(*self._graph.terms(output))
        self._sums = sums = self._accumulators(output)
        tables, constants = self._pack_columns()
        row_tables = self._pack_rows()
        self._pad_symbolic_edges(tables, [table for table, _ in row_tables])

        plan = self._planner.plan(
            sums.op.reduce_axis, epilogue_cost, packs=bool(tables or constants), prepacked=bool(constants)
        )
        blocks, steps = _split_reduction(sums, plan.block)
        loops = self._tile_output(output, own, plan)
        step = self._tile_accumulators(blocks, steps, plan)
        for table in constants if self._found.fields > 1 else ():
            prefetch_words(self._machine, sums, table, step)
        for table in constants if plan.prefetch_tiles else ():
            prefetch_weights(self._machine, self._found, sums, table, step, plan)
        sums.compute_at(output, loops.accumulated)
        self._place_column_tables(tables, (sums, blocks[-1]) if blocks else (output, loops.task))
        self._place_row_tables(row_tables, (sums, sums.op.axis[-4]) if blocks else (output, loops.row_tile), plan)
        return loops.task

    def _accumulators(self, output: Stage) -> Stage:
        """Move the sum into a stage of its own, whose axes are (*batch, row tile, strip, row, column)."""
        schedule, core = self._graph.schedule, self._found.stage
        _cut(core, self._found, self._tiling, {axis: axis for axis in core.op.axis})
        sums = schedule[schedule.cache_write(core.op.output(0), "local")]
        if core is not output:
            core.compute_inline()
        return sums

    def _tile_output(self, output: Stage, own: Mapping[IterVar, IterVar], plan: Plan) -> _OutputLoops:
        *batch, row_tile, strip, row, column = _cut(output, self._found, self._tiling, own)
        row_block, row_tile = output.split(row_tile, plan.tasks.row_tiles)
        column_block, strip = output.split(strip, plan.tasks.strips)
        column_tile, column = output.split(column, self._tiling.tile_columns)
        *panels, row_block = output.split(row_block, plan.panel) if plan.panel else [row_block]
        reorder(output, *panels, column_block, row_block, row_tile, strip, column_tile, row, column)
        # Within another stage's task, fusing would only add divisions.
        task = fuse(output, *batch, *panels, column_block, row_block) if self._machine.threads > 1 else row_block
        if plan.parallel:
            output.parallel(task)
        output.vectorize(column)
        if plan.unroll_epilogue:
            output.unroll(row)
        if plan.prefetch_results:
            self._prefetch_next_results(output, row, own[self._found.rows[-1]])
        places = {Accumulation.TASK: task, Accumulation.STRIP: strip, Accumulation.TILE: column_tile}
        return _OutputLoops(task, row_tile, places[plan.accumulation])

    def _tile_accumulators(self, blocks: Sequence[IterVar], steps: Sequence[IterVar], plan: Plan) -> IterVar:
        """Make the microkernel, and return its loop over the reduction."""
        sums = self._sums
        *batch, row_tile, strip, row, column = sums.op.axis
        column_tile, column = sums.split(column, self._tiling.tile_columns)
        reorder(sums, *batch, *blocks, row_tile, strip, column_tile, *steps, row, column)
        reducing = moving(sums.op.reduce_axis)
        if self._found.fields > 1:
            sums.unroll(steps[-1])
            steps, reducing = steps[:-1], reducing[:-1]
        in_one_run = all(collapses(load, reducing) for load in loads(*self._graph.terms(sums)))
        step = fuse(sums, *steps) if in_one_run and not multiplies_matrices(self._machine, sums) else steps[-1]
        if plan.unroll_steps > 1:
            step, repeat = sums.split(step, plan.unroll_steps)
            sums.unroll(repeat)
        sums.unroll(row)
        sums.vectorize(column)
        return step

    def _outer_loop(self, table: Stage) -> IterVar:
        """Fuse a table's loops over the batch with the next one."""
        return fuse(table, *table.leaf_iter_vars[: len(self._sums.op.axis[:-4]) + 1])

    def _place_column_tables(self, tables: Sequence[Stage], place: tuple[Stage, IterVar]) -> None:
        for table in tables:
            if self._found.packs_first:
                self._graph.shared_tables[table] = self._outer_loop(table)
            else:
                table.compute_at(*place)

    def _place_row_tables(self, tables: Sequence[tuple[Stage, bool]], place: tuple[Stage, IterVar], plan: Plan) -> None:
        packed_once = is_fixed(self._found.columns) and plan.tasks.strips == self._tiling.strips
        for table, repeatable in tables:
            if repeatable or packed_once:
                table.compute_at(*place)
            elif plan.tasks.parallel:
                table.parallel(self._outer_loop(table))

    def _prefetch_next_results(self, output: Stage, row: IterVar, axis: IterVar) -> None:
        """While a row is stored, fetch the one a tile below it, and what its epilogue will read."""
        graph, below = self._graph, {axis.var: axis + self._tiling.tile_rows}
        reads = [load for load in loads(*graph.terms(output)) if isinstance(load.source.op, PlaceholderOp)]
        for load in [output.op.output(0)(*output.op.axis), *reads]:
            if uses(load, [axis]) and stride_of(load, output.op.axis[-1]) == 1:
                prefetch(output, load.source, row, [substitute(index, below) for index in load.indices])

    def _pad_symbolic_edges(self, column_tables: Sequence[Stage], row_tables: Sequence[Stage]) -> None:
        """Edge tiles of unknown size are slow to compile. Only rows that may be few are worth their own code."""
        graph, found, sums = self._graph, self._found, self._sums
        *_, row, column = sums.op.axis
        reads = formula_of(sums).loads()
        if any(index.reads for load in reads for index in load.indices):
            return

        def pad(stage: Stage, axis: IterVar) -> None:
            if uses(formula_of(stage).domain, [axis]):
                graph.schedule.pad_tiles(stage.op.output(0), axis)

        packed = all(graph.schedule[load.source] in column_tables for load in reads if uses(load, [column]))
        if not is_fixed(found.columns) and packed and self._tiling.strip_lines is None:
            for table in column_tables:
                pad(table, table.op.axis[-1])
            pad(sums, column)
        if not is_fixed(found.rows) and not may_be_few(found.rows) and not row_tables and found.block_rows is None:
            pad(sums, row)

    def _pack_columns(self) -> tuple[list[Stage], list[Stage]]:
        """Return the tables that are packed as the kernel runs, and those that hold constants."""
        graph, found, sums, tiling = self._graph, self._found, self._sums, self._tiling
        *batch, row_tile, strip, row, column = sums.op.axis
        reducing = sums.op.reduce_axis
        small = (
            is_fixed([*reducing, *found.columns])
            and size_of(*reducing, *found.columns) * self._element <= self._machine.l1_bytes // 2
        )
        read_once = is_fixed(found.rows) and size_of(*found.rows) <= tiling.tile_rows
        tables, constants = list[Stage](), list[Stage]()
        for operand in packing.operands(sums, [strip, column], [row_tile, row]):
            if found.adds_operands and isinstance(operand, Load) and uses(operand, reducing[-1:]):
                constants += {graph.schedule[operand.source]} - set(constants)  # They come in strips.
                continue
            if stored := packing.as_stored(graph, operand):
                order = [*batch, strip, *reducing, column]
                for read in (read for read in stored if uses(read, [column])):
                    constants.append(packing.pack_constant(graph, sums, read, order))
                    pair_words(self._machine, sums, constants[-1])
                continue
            if (small or read_once) and packing.is_plain(graph, operand, column):
                continue
            table, own = packing.pack(graph, sums, operand, [*batch, strip, *reducing, column])
            outer, steps = [own[axis] for axis in batch], [own[axis] for axis in reducing if axis in own]
            if repays_pairing(found, tiling.strip_columns % self._lanes == 0) and (
                paired := pair_words(self._machine, sums, table)
            ):
                table.vectorize(paired[-2])
                table.unroll(paired[-1])
                tables.append(table)
                continue
            if tiling.strip_columns % self._lanes:
                table.storage_align(table.op.axis[-2], self._lanes, 0)
            if tiling.strip_lines is not None:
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
            expanded = expanded.args[0] if expanded.op == "reinterpret" else expanded
            even = isinstance(expanded, Load) and all(moves_evenly(expanded, axis) for axis in used)
            # A block's scale is read seldom.
            if even and (along or small or not uses(operand, moving(reducing)[-1:])):
                continue
            order = [*batch, row_tile, row, *reducing] if along else [*batch, row_tile, *reducing, row]
            table, _ = packing.pack(graph, sums, operand, order)
            table.vectorize((moving(table.op.axis) or table.op.axis)[-1])
            tables.append((table, along and cost_of(expanded) <= _CHEAP_TO_REPEAT))
        return tables


def _within_lines(graph: Graph, machine: Machine, found: Contraction) -> Contraction:
    """Keep the tiles of a light layer within the lines of an image, since finding each row's line takes a division."""
    stage, lanes = found.stage, machine.lanes(found.stage.op.output(0).dtype)
    is_light = size_of(*stage.op.reduce_axis) * ceildiv(size_of(*found.columns), lanes) <= _LIGHT_ROW
    if len(found.rows) < 2 or not is_light or size_of(found.rows[-1]) < _LONG_LINE or found.member is not None:
        return found
    if is_fixed(found.rows[1:]) or not all(map(graph.is_constant, found.column_reads)):
        return found
    if all(collapses(load, found.rows) for load in loads(*graph.terms(stage)) if uses(load, found.rows)):
        return found
    return replace(found, batch=[*found.batch, *found.rows[:-1]], rows=found.rows[-1:])


def schedule_contraction(
    graph: Graph, machine: Machine, found: Contraction, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> IterVar:
    """Schedule a contraction inside `output`, which is its epilogue or itself, and return the loop over tasks.

    `own` maps the contraction's axes to `output`'s.
    """
    return _Rule(graph, machine, _within_lines(graph, machine, found), choices).apply(output, own)
