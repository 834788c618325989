"""Packs a GEMM's operands, so that its microkernel only loads, multiplies and adds."""

from collections.abc import Sequence

from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.steps import reorder
from tenloom.auto.structure import moving, stride_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import Expr, Load
from tenloom.ir.visit import loads, subexpressions
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.rewrites import unconditional_parts
from tenloom.te.stage import Stage

# What takes a narrow weight out of its word, in registers.
_WIDENING = ("load", "cast", "reinterpret", "shr", "and", "or", "sub", "sub_s16", "mul")


def operands(stage: Stage, varying: Sequence[IterVar], constant: Sequence[IterVar]) -> list[Expr]:
    """Return the largest parts of a reduction's term that change with some axes and not with others."""
    values, reducing = formula_of(stage).values, stage.op.reduce_axis
    found: list[Expr] = []
    inside: set[int] = set()
    for part in unconditional_parts(values):
        if (
            part.reads
            and not part.is_index
            and uses(part, varying)
            and uses(part, reducing)
            and not uses(part, constant)
            and (moving(constant) or all(uses(load, varying) for load in loads(part)))
        ):
            if id(part) not in inside:
                found.append(part)
            inside.update(map(id, part.args))
    return found


def as_stored(graph: Graph, operand: Expr) -> list[Expr]:
    """Return the constants that an operand is or only widens, to be packed while compiling. It may have none."""
    if graph.is_constant(operand):
        return [operand]
    parts = [part for part in subexpressions(operand) if part.reads and not part.is_index]
    reads: list[Expr] = [part for part in parts if isinstance(part, Load)]
    is_narrow = all(read.dtype in (*dtypes.INTEGERS, *dtypes.HALVES) and graph.is_constant(read) for read in reads)
    return reads if is_narrow and all(part.op in _WIDENING for part in parts) else []


def is_plain(graph: Graph, operand: Expr, *axes: IterVar) -> bool:
    """Tell whether an operand is a bare read that walks through memory along the axes."""
    expanded = graph.expand(operand)
    return isinstance(expanded, Load) and (not axes or stride_of(expanded, *axes) == 1)


def pack(graph: Graph, reader: Stage, operand: Expr, order: Sequence[IterVar]) -> tuple[Stage, dict[IterVar, IterVar]]:
    """Copy an operand into a packed buffer over the axes that it uses. Return the stage, and its axis for each."""
    axes = [axis for axis in order if uses(operand, [axis]) or not axis.reduces]
    table = graph.schedule[graph.schedule.cache_operand(reader, operand, axes)]
    return table, dict(zip(axes, table.op.axis, strict=True))


def pack_constant(graph: Graph, reader: Stage, operand: Expr, order: Sequence[IterVar]) -> Stage:
    """Pack a constant operand whole, so that it can be done at compile time."""
    *leading, last = order
    table, _ = pack(
        graph, reader, operand, [*(axis for axis in leading if uses(operand, [axis]) or not moving([axis])), last]
    )
    graph.constant_tables.append(table.op.output(0))
    return table


def copy_in_vectors(
    graph: Graph, machine: Machine, table: Stage, loops: Sequence[IterVar], source_inner: IterVar | None
) -> None:
    """Order a packing stage's loops, and vectorize the last.

    If the source is contiguous along `source_inner` instead, it is moved in squares that are transposed.
    """
    *outer, last = loops
    reads = loads(*graph.terms(table))
    lanes = machine.lanes(table.op.output(0).dtype)
    if source_inner is not None and last.dom is not None and moving([source_inner]):
        across = [load for load in reads if stride_of(load, last) not in (0, 1) and stride_of(load, source_inner) == 1]
        if across:
            last_outer, last = table.split(last, lanes)
            inner_outer, inner_inner = table.split(source_inner, lanes)
            rest = sorted((axis for axis in outer if axis is not source_inner), key=table.leaf_iter_vars.index)
            outer = [*rest, last_outer, inner_outer, inner_inner]
            table.unroll(inner_inner)
    reorder(table, *outer, last)
    table.vectorize(last)
