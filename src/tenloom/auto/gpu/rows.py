"""The rule for reductions that are not contractions: sums, windows, softmax and layer norm.

A row is one position of the reductions' results. It has some lanes, which are threads of one block:

    for each block, for each of its rows:
        copy what is read more than once to shared memory       (only if the block has one row)
        for each reduction: every lane takes its share of the terms, and shuffles combine them
        every lane writes its share of the row's results

Windows, and short or ordered reductions, have one lane.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tenloom.auto.choices import Choices
from tenloom.auto.gpu import threads
from tenloom.auto.gpu.contraction import match_tiled
from tenloom.auto.gpu.graph import is_reduction
from tenloom.auto.gpu.threads import USUAL_THREADS, Block, bind, covering, powers_of_two
from tenloom.auto.graph import Graph, Use, analyzer_inside
from tenloom.auto.matching import FEW_ROWS
from tenloom.auto.reduction import can_reorder
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import ceildiv, extent_of, is_fixed, moving, size_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import Load, Var
from tenloom.ir.visit import loads
from tenloom.target.gpu import Gpu
from tenloom.te.axis import IterVar, thread_axis
from tenloom.te.stage import Stage
from tenloom.te.tensor import Tensor

_MOST_MEMBERS = 8
_MOST_UNROLLED_TERMS = 32
_LOADS_IN_FLIGHT = 4
# The terms that a lane is given when there are rows enough to fill the device, and when there are not.
_TERMS_PER_LANE, _FEWEST_TERMS_PER_LANE = 16, 4
_THREADS_TO_FILL_A_CORE = 1024
# A part of a reduction that is cut across blocks has at least this many terms.
_SHORTEST_PART = 4096
# Rows in shared memory leave room for this many blocks on a core.
_RESIDENT_BLOCKS = 2


@dataclass
class Group:
    """A stage, and the reductions that are computed inside it, a row at a time."""

    anchor: Stage
    rows: list[IterVar] = field(default_factory=list)  # Axes of the anchor.
    members: list[Stage] = field(default_factory=list)


def _row_axes(graph: Graph, use: Use, own: dict[IterVar, IterVar]) -> list[IterVar] | None:
    """If a read only picks a row, return the anchor's axis for each of the source's. `own` has the reader's."""
    by_var, rows = {axis.var: theirs for axis, theirs in own.items()}, []
    indices = [analyzer_inside(use.reader).simplify(index) if index.args else index for index in use.load.indices]
    for axis, index in zip(graph.schedule[use.load.source].op.axis, indices, strict=True):
        if moving([axis]):
            if not isinstance(index, Var) or index not in by_var or extent_of(by_var[index]) is not extent_of(axis):
                return None
            rows.append(by_var[index])
    return rows if len(set(rows)) == len(rows) else None


def _parts(gpu: Gpu, stage: Stage) -> int:
    """Return how many blocks should share each result of a reduction that has too few to fill the device."""
    if not can_reorder(stage):
        return 1
    results, terms = size_of(*stage.op.axis), size_of(*stage.op.reduce_axis)
    return (
        max(1, min(terms // _SHORTEST_PART, 4 * gpu.multiprocessors // results)) if results < gpu.multiprocessors else 1
    )


def gather(graph: Graph, gpu: Gpu, anchor: Stage, done: Collection[Stage]) -> Group:
    """Find the reductions that only the anchor and one another read, and only at the anchor's own row."""
    group = Group(anchor, moving(anchor.op.axis))
    inside = {anchor: {axis: axis for axis in group.rows}}
    settled = bool(anchor.op.reduce_axis)
    for stage in graph.stored[graph.stored.index(anchor) + 1 :] if _parts(gpu, anchor) == 1 else ():
        reads = graph.uses[stage]
        if stage in done or stage in graph.visible or not stage.op.reduce_axis or not reads:
            continue
        if any(use.reader not in inside for use in reads) or match_tiled(graph, stage):
            continue
        first, *others = (_row_axes(graph, use, inside[use.reader]) for use in reads)
        if first is None or any(each is None or list(map(id, each)) != list(map(id, first)) for each in others):
            continue
        if settled and set(first) != set(group.rows):
            continue
        if set(first) != set(group.rows) and not _spreads_well(gpu, stage, anchor):
            continue
        settled, group.rows = True, [axis for axis in anchor.op.axis if axis in set(first)]
        group.members.append(stage)
        if _parts(gpu, stage) == 1:
            inside[stage] = dict(zip(moving(stage.op.axis), first, strict=True))
        if len(group.members) == _MOST_MEMBERS:
            break
    return group


def _spreads_well(gpu: Gpu, reduction: Stage, anchor: Stage) -> bool:
    """Tell whether the threads of a reduction's rows are enough for all that the anchor computes from it."""
    rows, terms = size_of(*reduction.op.axis), size_of(*reduction.op.reduce_axis)
    length = size_of(*anchor.op.axis) // rows
    if length <= _MOST_UNROLLED_TERMS:
        return True
    return can_reorder(reduction) and length <= FEW_ROWS * terms and _parts(gpu, reduction) == 1


def _cut_across_blocks(graph: Graph, gpu: Gpu, stage: Stage, choices: Choices) -> None:
    """Give a long reduction with few results a launch of its own for partial results."""
    if (parts := _parts(gpu, stage)) > 1:
        part, _ = stage.split(fuse(stage, *stage.op.reduce_axis), nparts=parts)
        partials = graph.schedule[graph.schedule.rfactor(stage.op.output(0), part)]
        _lay_out(graph, gpu, Group(partials, moving(partials.op.axis)), choices.about("parts"))


def _choose_lanes(gpu: Gpu, group: Group, side_by_side: bool, choices: Choices) -> int:
    if not all(map(can_reorder, group.members)):
        return 1
    rows = size_of(*(axis for axis in group.rows if is_fixed([axis]) or axis is group.rows[-1]))
    terms = max(size_of(*member.op.reduce_axis) for member in group.members)
    most = min(covering(terms), 1 << gpu.max_threads.bit_length() - 1)
    to_fill = min(
        covering(_THREADS_TO_FILL_A_CORE * gpu.multiprocessors // rows), covering(terms // _FEWEST_TERMS_PER_LANE)
    )
    if terms <= _MOST_UNROLLED_TERMS and size_of(*group.anchor.op.axis) == size_of(*group.rows):
        usual = 1
    elif side_by_side:
        usual = min(to_fill, USUAL_THREADS // _LOADS_IN_FLIGHT**2)
    else:
        usual = min(max(to_fill, covering(terms // _TERMS_PER_LANE), 32), USUAL_THREADS)
    return choices.pick("lanes", min(usual, most), powers_of_two(1, most))


def _spread(stage: Stage, loops: Sequence[IterVar], count: int, lanes: int, tag: str, *, fixed: bool) -> None:
    """Share some loops, of `count` iterations together, among a row's lanes."""
    if lanes > 1:
        rest, lane = stage.split(fuse(stage, *loops), lanes, exact=True)
        reorder(stage, lane, rest)
        bind(stage, lane, tag)
        loops, count = [rest], ceildiv(count, lanes)
    if fixed and count <= _MOST_UNROLLED_TERMS:
        for loop in loops if count > 1 else ():
            stage.unroll(loop)
    else:
        stage.unroll(stage.split(loops[-1], _LOADS_IN_FLIGHT)[1])


def _reread_rows(graph: Graph, gpu: Gpu, group: Group) -> list[Tensor]:
    """Return the tensors of which several of the group's stages read the same whole row, as far as they fit."""
    counts: Counter[Tensor] = Counter()
    for stage in (group.anchor, *group.members):
        reads = loads(*graph.terms(stage))
        for source in dict.fromkeys(load.source for load in reads):
            own = [load for load in reads if load.source is source]
            counts[source] += 1 if len(own) == 1 and _is_whole_row(own[0], stage, group) else -_MOST_MEMBERS
    room, found = gpu.shared_bytes // _RESIDENT_BLOCKS, []
    length = size_of(*group.anchor.op.axis) // size_of(*group.rows)
    for source, count in counts.items():
        room -= length * dtypes.size_of(source.dtype) if count > 1 else 0
        found += [source] if count > 1 and room >= 0 else []
    return found


def _is_whole_row(load: Load, stage: Stage, group: Group) -> bool:
    anchor = group.anchor.op
    alike = len(load.indices) == len(anchor.shape) and all(map(lambda a, b: a is b, load.source.shape, anchor.shape))
    along = stage.op.reduce_axis or [axis for axis in anchor.axis if axis not in set(group.rows)]
    plain = all(not index.args for index in load.indices)
    return alike and plain and not is_reduction(load.source) and uses(load.indices[-1], along)


def _lay_out(graph: Graph, gpu: Gpu, group: Group, choices: Choices) -> None:
    schedule, anchor = graph.schedule, group.anchor
    if anchor.op.reduce_axis:
        totals = schedule.cache_write(list(anchor.op._outputs), "local")
        group = Group(anchor, moving(anchor.op.axis), [schedule[totals[0]], *group.members])
    longest = max(group.members, key=lambda member: size_of(*member.op.reduce_axis))
    # Neighbouring threads must read neighbouring elements, which are those of either one row or the next.
    side_by_side = threads.runs_along(graph, longest, longest.op.axis)
    lanes = _choose_lanes(gpu, group, side_by_side, choices)
    most = gpu.max_threads // lanes
    usual = max(1, (USUAL_THREADS if side_by_side and lanes > 1 else USUAL_THREADS // 2) // lanes)
    most = min(most, covering(size_of(*group.rows)))
    block_rows = choices.pick("block_rows", min(usual, most), powers_of_two(1, min(most, max(1, 512 // lanes))))
    row_tag, lane_tag = ("threadIdx.x", "threadIdx.y")[:: 1 if side_by_side or lanes == 1 else -1]

    inner = [axis for axis in moving(anchor.op.axis) if axis not in set(group.rows)]
    alone = block_rows == 1 and lane_tag == "threadIdx.x" and bool(inner) and is_fixed(inner)
    reread = _reread_rows(graph, gpu, group) if alone else []
    if reread and not choices.flag("rows_in_shared", True):
        reread = []
    if reread:
        schedule.expand_inlined()
    stages = [anchor, *group.members]
    copies = [
        schedule[schedule.cache_read(source, "shared", [each for each in stages if _reads(graph, each, source)])]
        for source in reread
    ]

    outer = [axis for axis in anchor.op.axis if axis not in set(inner)]
    reorder(anchor, *outer, *inner)
    block = row = fuse(anchor, *outer)
    if block_rows > 1 or lanes == 1:
        block, row = anchor.split(block, block_rows)
        bind(anchor, row, row_tag)
    if inner:
        _spread(anchor, inner, size_of(*inner), lanes, lane_tag, fixed=is_fixed(inner))
    elif lanes > 1:
        anchor.set_store_predicate(thread_axis(lane_tag).var.equal(0))
    bind(anchor, block, "blockIdx.x")
    for member in group.members:
        member.set_scope("local")
        member.compute_at(anchor, row)
        reducing = member.op.reduce_axis
        if lanes > 1 or can_reorder(member):
            _spread(member, reducing, size_of(*reducing), lanes, lane_tag, fixed=is_fixed(reducing))
    for copy in copies:
        copy.compute_at(anchor, row)
        width = threads.vector_width(copy.op.output(0).dtype, math.gcd(size_of(inner[-1]), 16))
        threads.fetch_together(copy, copy.op.axis, Block(1, lanes), width)


def _reads(graph: Graph, stage: Stage, source: Tensor) -> bool:
    return any(load.source is source for load in loads(*graph.terms(stage)))


def schedule_rows(graph: Graph, gpu: Gpu, group: Group, choices: Choices) -> None:
    """Schedule a group that has a reduction."""
    for number, stage in enumerate([group.anchor, *group.members]):
        _cut_across_blocks(graph, gpu, stage, choices.about(str(number)))
    _lay_out(graph, gpu, group, choices)


def finish_sums(graph: Graph, gpu: Gpu, sums: Stage, output: Stage, choices: Choices) -> None:
    """Schedule the reduction of a contraction's partial results inside `output`, which is its epilogue or itself."""
    _lay_out(graph, gpu, Group(output, moving(output.op.axis), [] if sums is output else [sums]), choices)
