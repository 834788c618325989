"""Producer-consumer fusion: finds the producers to compute a block at a time inside a stage, while it is in cache.

Softmax's maximum and sum go inside its rows this way, and a stencil's padding inside its strips.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tenloom.arith.linear import form_of
from tenloom.auto.graph import Graph
from tenloom.auto.matching import match_contraction
from tenloom.auto.steps import prefetch
from tenloom.auto.structure import cost_of, is_fixed, moving, size_of, stride_of, useful_threads, uses
from tenloom.base import dtypes
from tenloom.ir.expr import Expr
from tenloom.ir.visit import loads, substitute
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import PlaceholderOp

# Lines in a block along an axis where neighbouring blocks recompute an overlap.
OVERLAPPED_BLOCK, _FEWEST_LINES = 32, 8
LONGEST_LINE, _SHORTEST_LINE = 2048, 64
# Overlaps grow with each stage, so only this many stages with one go in a group.
_MOST_OVERLAPPING = 4
_MOST_MEMBERS = 16
# Arithmetic on a vector that takes about as long as fetching one.
_HIDES_A_FETCH = 12
_VECTORS_BETWEEN_FETCHES = 4


@dataclass
class Group:
    """A stage, and the producers that are computed inside its outer loop."""

    # For each member, its own axis for each axis of the anchor that it follows.
    members: dict[Stage, dict[IterVar, IterVar]] = field(default_factory=dict)
    shared: list[IterVar] = field(default_factory=list)  # The anchor's axes that every member follows.
    overlapped: set[IterVar] = field(default_factory=set)  # Those along which some member is read in a window.


def _follows(index: Expr, axis: IterVar, reader: Stage) -> bool:
    """Tell whether an index moves forward evenly with one spatial axis of the reader, and no other."""
    others = [other for other in moving(reader.op.axis) if other is not axis]
    if not index.is_index or index.reads or uses(index, others):
        return False
    stride = form_of(index).stride(axis.var)
    return stride is not None and not stride.terms and stride.const > 0


def _following(
    graph: Graph, stage: Stage, readers: Mapping[Stage, Mapping[IterVar, IterVar]], shared: list[IterVar]
) -> tuple[dict[IterVar, IterVar], set[IterVar]]:
    own, overlapped = {}, set()
    for axis in shared:
        for dimension, candidate in enumerate(stage.op.axis):
            reads = [(use.load.indices[dimension], readers[use.reader][axis], use.reader) for use in graph.uses[stage]]
            if all(_follows(*read) for read in reads):
                own[axis] = candidate
                if any(index is not reader_axis.var for index, reader_axis, _ in reads):
                    overlapped.add(axis)
                break
    return own, overlapped


def _leaves_enough_tasks(
    machine: Machine, anchor: Stage, shared: Collection[IterVar], overlapped: Collection[IterVar]
) -> bool:
    axes = moving(anchor.op.axis)
    # A symbolic batch is often 1, which matters if one sample alone deserves threads.
    if axes and not is_fixed(axes[:1]) and useful_threads(machine, size_of(*axes[1:])) > 2:
        axes = axes[1:]
    cut = {*overlapped, *axes[-1:]}
    blocks = [size_of(axis) // (OVERLAPPED_BLOCK if axis in cut else 1) for axis in set(shared) & set(axes)]
    return math.prod(max(1, count) for count in blocks) >= max(2, useful_threads(machine, size_of(*axes)) // 2)


def gather(
    graph: Graph,
    machine: Machine,
    inside: Mapping[Stage, Mapping[IterVar, IterVar]],
    anchor: Stage,
    done: Collection[Stage],
) -> Group:
    """Grow a group from the stages already `inside` the anchor, each with its axis for each of the anchor's."""
    readers = dict(inside)
    group, overlapping = Group(shared=moving(anchor.op.axis)), 0
    pending = [source for stage in inside for source in graph.sources[stage]]
    while pending and len(group.members) < _MOST_MEMBERS:
        stage = pending.pop(0)
        if (
            stage in readers
            or stage in done
            or stage in graph.visible
            or any(use.reader not in readers for use in graph.uses[stage])
        ):
            continue
        epilogue_of = graph.pointwise_reduction(stage)
        if match_contraction(graph, machine, epilogue_of[0] if epilogue_of else stage):
            continue
        own, overlapped = _following(graph, stage, readers, group.shared)
        every_overlap = (group.overlapped | overlapped) & own.keys()
        too_deep = overlapping + bool(overlapped) > _MOST_OVERLAPPING
        if too_deep or not _leaves_enough_tasks(machine, anchor, own, every_overlap):
            continue
        overlapping += bool(overlapped)
        readers[stage] = group.members[stage] = own
        group.shared, group.overlapped = list(own), every_overlap
        pending += graph.sources[stage]
    return group


def overlapped_block(machine: Machine, group: Group, last: Collection[IterVar]) -> tuple[int, int]:
    """Return the size of an overlapped block along outer axes, and along the anchor's last, that stays in cache."""
    depths = [
        size_of(*(axis for axis in member.op.axis if axis not in {own[each] for each in group.shared}))
        * dtypes.size_of(member.op.output(0).dtype)
        for member, own in group.members.items()
    ]
    room, outer = machine.l2_bytes // 2 // max(depths, default=1), group.overlapped - set(last)
    lines = OVERLAPPED_BLOCK
    shortest = min(_SHORTEST_LINE, size_of(*last)) if group.overlapped & set(last) else 1
    while lines > _FEWEST_LINES and math.prod(min(lines, size_of(axis)) for axis in outer) * shortest > room:
        lines //= 2
    room //= math.prod(min(lines, size_of(axis)) for axis in outer)
    return lines, max(_SHORTEST_LINE, min(LONGEST_LINE, 1 << max(room, 1).bit_length() - 1))


def overlap_with_memory(
    graph: Graph, machine: Machine, member: Stage, local: Mapping[IterVar, int], anchor: Stage
) -> bool:
    """If a member is a long row of arithmetic, make it prefetch what the rest of its group will read.

    That is the next row of its inputs and this row of the group's output. Returns whether it did.
    """
    axes, terms = moving(member.op.axis), graph.terms(member)
    element = dtypes.size_of(member.op.output(0).dtype)
    if member.op.reduce_axis or len(axes) < 2 or axes[-1] in local or any(local.get(axis) != 1 for axis in axes[:-1]):
        return False
    if cost_of(*terms) < _HIDES_A_FETCH or size_of(*axes) * element <= machine.l2_bytes // 2:
        return False
    piece, lane = member.split(axes[-1], _VECTORS_BETWEEN_FETCHES * machine.lanes(member.op.output(0).dtype))
    member.vectorize(lane)
    for load in loads(*terms):
        if isinstance(load.source.op, PlaceholderOp) and stride_of(load, axes[-1]) == 1 and uses(load, axes[-2:-1]):
            prefetch(
                member, load.source, piece, [substitute(index, {axes[-2].var: axes[-2] + 1}) for index in load.indices]
            )
    if all(a is b for a, b in zip(member.op.shape, anchor.op.shape, strict=False)) and len(member.op.shape) == len(
        anchor.op.shape
    ):
        member.prefetch(anchor.op.output(0), piece, member.op.axis)
    return True
