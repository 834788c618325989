"""Turns the groups of a grouped convolution into the batch axis of a GEMM."""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.arith.linear import form_of
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.matching import FEW_ROWS, Contraction, classify
from tenloom.auto.structure import is_fixed, moving, size_of, uses
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, Load, constant_value
from tenloom.ir.visit import loads, subexpressions
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_SMALLEST_GROUP = 4


def _group_size(load: Load, axis: IterVar) -> int | None:
    """If a read stays put for several steps along an axis, return how many."""
    users = [part for part in subexpressions(load) if any(arg is axis.var for arg in part.args)]
    size = constant_value(users[0].args[1]) if len(users) == 1 and users[0].op == "floordiv" else None
    return size if size and is_fixed([axis]) and size_of(axis) % size == 0 else None


def shares_a_vector(load: Load, axis: IterVar, lanes: int) -> bool:
    """Tell whether a vector along an axis holds several groups, and finds what they read in one vector of memory."""
    size = _group_size(load, axis)
    if size is None or size >= lanes or lanes % size or size_of(axis) < lanes:
        return False
    position = form_of(ops.row_major(load.indices, load.source.shape))
    steps = [factor for atom, factor in position.terms.items() if uses(atom, [axis])]
    return len(steps) == 1 and 0 < steps[0] <= size


def separate_groups(
    graph: Graph, core: Stage, output: Stage, own: Mapping[IterVar, IterVar], lanes: int = 1
) -> tuple[Contraction, dict[IterVar, IterVar]] | None:
    """If a reduction is a contraction once an axis is split into groups, split it.

    Also return the loop of `output`, which is the reduction or its epilogue, for each axis of the result.
    Groups that would share a vector of some `lanes` are left to the rule for windows.
    """
    formula, axes, reducing = formula_of(core), moving(core.op.axis), moving(core.op.reduce_axis)
    reads = [load for load in loads(*graph.terms(core)) if uses(load, reducing)]
    if len(reads) != 2 or len(formula.values) > 1 or formula.where is not TRUE or not is_fixed(reducing):
        return None
    for data, weights in (reads, reads[::-1]):
        filters = [axis for axis in axes if uses(weights, [axis])]
        size = _group_size(data, filters[0]) if len(filters) == 1 else None
        if size is not None and size_of(*axes) > FEW_ROWS * size_of(*filters) and all(uses(data, [a]) for a in axes):
            break
    else:
        return None

    (channel,), schedule = filters, graph.schedule
    if size < _SMALLEST_GROUP or (channel is axes[-1] and shares_a_vector(data, channel, lanes)):
        return None
    core.split(channel, size)
    split = schedule[schedule.cache_write(core.op.output(0), "local")]
    if core is not output:
        core.compute_inline()
    loops = [own[axis] for axis in axes]
    at = axes.index(channel)
    loops[at : at + 1] = output.split(own[channel], size)
    found = classify(
        split, [load for load in loads(*graph.terms(split)) if uses(load, split.op.reduce_axis)], moving(split.op.axis)
    )
    assert found is not None
    new = moving(split.op.axis)
    return replace(found, member=new[at + 1]), dict(zip(new, loops, strict=True))
