"""Recognises a GEMM-like contraction, and sorts its axes into batch, rows and columns, for CPUs and GPUs alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenloom.auto import packing
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.structure import (
    collapses,
    size_of,
    stride_of,
    uses,
)
from tenloom.ir.expr import TRUE, Load
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.narrow.arithmetic import unscaled
from tenloom.te.stage import Stage

# With no more rows than this, the work is in reading the other operand, so packing it would not pay.
FEW_ROWS = 4
_MOST_FIELDS = 16


@dataclass(frozen=True)
class Contraction:
    """A reduction's spatial axes, by the operands that use them."""

    stage: Stage
    batch: list[IterVar]
    rows: list[IterVar]
    columns: list[IterVar]
    column_reads: list[Load]
    block_rows: int | None = None  # In a pipeline, the rows that are computed at a time.
    packs_first: bool = False  # In a pipeline, whether the columns' operand is packed once for all blocks.
    prepares_rows: bool = (
        False  # Whether each thread scales the rows of its tasks itself, once for all that share them.
    )
    member: IterVar | None = None  # The axis within a group. A tile that overhung it would reach the next group.
    fields: int = 1  # The extent of the last reduction axis, if that only picks fields from the columns' words.
    adds_operands: bool = False  # Whether it is Winograd's inner product, whose steps take three floats of a column.

    @property
    def steps_per_word(self) -> float:
        """How many steps of the reduction share each word of the columns' operand."""
        return 1 / 3 if self.adds_operands else self.fields


def classify(stage: Stage, reads: Sequence[Load], order: Sequence[IterVar]) -> Contraction | None:
    """Sort a reduction's spatial axes, with vectors along the last in `order`."""
    column_reads = [load for load in reads if uses(load, order[-1:])]
    row_reads = [load for load in reads if not uses(load, order[-1:])]
    rows = [axis for axis in order if not any(uses(load, [axis]) for load in column_reads)]
    if not row_reads or not column_reads:
        return None
    columns: list[IterVar] = []
    for axis in reversed(order):
        if axis in set(rows) or any(uses(load, [axis]) for load in row_reads):
            break
        columns.insert(0, axis)
    if not all(collapses(load, columns) for load in column_reads):
        columns = columns[-2:]
    taken = {*rows, *columns}
    *outer, last = stage.op.reduce_axis
    has_fields = outer and size_of(last) <= _MOST_FIELDS and not any(uses(load, [last]) for load in column_reads)
    batch = [axis for axis in order if axis not in taken]
    term, fields = formula_of(stage).values[0], size_of(last) if has_fields else 1
    adds_operands = term.op == "scale" and unscaled(term).op == "add"
    return Contraction(stage, batch, rows, columns, column_reads, fields=fields, adds_operands=adds_operands)


def match_contraction(graph: Graph, machine: Machine, stage: Stage) -> Contraction | None:
    """Return a stage as a contraction, if it is one with enough rows and columns to tile."""
    formula, axes, reducing = formula_of(stage), graph.spread(stage), stage.op.reduce_axis
    ends = [end for span in formula.spans.values() for end in (span.min, span.extent)]
    if len(formula.values) > 1 or formula.where is not TRUE or not axes or not reducing:
        return None
    if any(end.reads or uses(end, [*stage.op.axis, *reducing]) for end in ends):
        return None
    reads = [load for load in loads(*graph.terms(stage)) if uses(load, reducing)]
    found = classify(stage, reads, axes)
    lanes = machine.lanes(stage.op.output(0).dtype)
    if found is not None and not found.columns:
        return None
    if found is not None and size_of(*found.columns) < min(FEW_ROWS, lanes // 2) < size_of(*found.rows):
        # Too few columns to fill a vector. Dot products suit if both operands run along the reduction.
        if all(stride_of(load, reducing[-1]) in (0, 1) for load in reads) and size_of(reducing[-1]) >= lanes:
            return None
        return classify(stage, reads, [*found.batch, *found.columns, *found.rows])
    if found is None or size_of(*found.rows) > FEW_ROWS:
        return found
    operands = packing.operands(stage, found.columns, found.rows)
    if not found.rows:  # Dot products read plain weights as quickly where they lie.
        return found if found.fields > 1 and all(packing.as_stored(graph, each) for each in operands) else None
    return None if all(packing.is_plain(graph, each) and not graph.is_constant(each) for each in operands) else found
