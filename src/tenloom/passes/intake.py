"""Verifies and normalizes every function before lowering begins."""

from dataclasses import replace

from tenloom.analysis.accesses import Place, accesses, places
from tenloom.analysis.dependence import is_one_to_one
from tenloom.analysis.kernels import kernel_races
from tenloom.analysis.labels import reduction_variables
from tenloom.analysis.races import INDEPENDENT, Race, race_at
from tenloom.analysis.threads import is_thread_loop, is_virtual, is_within_block, launch_extents
from tenloom.analysis.verify import map_unproved, size_variables, verify
from tenloom.base.errors import ScheduleError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO
from tenloom.ir.stmt import Block, For, LoopKind, PrimFunc, Stmt
from tenloom.passes.allocations import sink_allocations
from tenloom.passes.checks import BoundsGuard
from tenloom.passes.doubtful_races import serial_form
from tenloom.passes.inits import lower_inits
from tenloom.passes.lane_reductions import folds_lanes, is_rewritten
from tenloom.passes.launch import with_single_updaters
from tenloom.passes.shadows import shadow_fused_reductions


def admit(function: PrimFunc) -> PrimFunc:
    """Refuse a function that is wrong, and return it in the form that the passes expect."""
    verify(function)
    sizes = size_variables(function)
    bounds = BoundsGuard(function.attrs.get("global_symbol", "the function"), sizes)

    def prepare(stmt: Stmt, place: Place) -> Stmt:
        # Inits move first, since they then run in more cases, and need their own proofs.
        stmt = bounds.guard(lower_inits(shadow_fused_reductions(stmt), place), place)
        # Races are judged once each iteration has its own temporaries.
        stmt = sink_allocations(stmt, place, sizes)
        return _distrust_labels(_settle_races(stmt, place), place)

    function = map_unproved(function, prepare)
    return replace(function, requirements=(*function.requirements, *bounds.requirements.values()))


def _settle_races(stmt: Stmt, place: Place) -> Stmt:
    if isinstance(stmt, For) and stmt.kind is LoopKind.LANE_REDUCED and not folds_lanes(stmt):
        if is_rewritten(stmt):
            return stmt
        stmt = replace(stmt, kind=LoopKind.SERIAL)
    at_once = isinstance(stmt, For) and stmt.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED)
    if isinstance(stmt, For) and at_once and (races := _races(stmt, place)):
        worst = max(races, key=lambda race: (race.certain, not race.of_order))
        if worst.certain:
            raise ScheduleError(worst.message)
        if not stmt.pragmas.get(INDEPENDENT):
            stmt = serial_form(stmt, place, worst)
    return place.map_inside(stmt, _settle_races)


def _races(loop: For, place: Place) -> list[Race]:
    found: list[Race] = []
    if is_thread_loop(loop) and not any(map(is_thread_loop, place.loops)):
        found += kernel_races(with_single_updaters(loop, launch_extents(loop)), place)
    if (loop.kind is not LoopKind.THREAD or is_virtual(loop.thread)) and (race := race_at(loop, place)):
        found.append(race)
    return found


def _distrust_labels(stmt: Stmt, place: Place) -> Stmt:
    """Drop what blocks declare, and make opaque each reduction whose accumulators cannot stay in registers."""
    stmt = place.map_inside(stmt, _distrust_labels)
    if not isinstance(stmt, Block):
        return stmt
    opaque = not _has_own_cells(stmt, place)
    axes = tuple(replace(axis, reduces=False) for axis in stmt.axes) if opaque else stmt.axes
    return replace(stmt, axes=axes, reads=None, writes=None)


def _is_inside_without_terms(block: Block, place: Place, depth: int) -> bool:
    """Tell whether the cells of a block exist even where its reduction loops, from `depth` on, do not run."""
    reducing, analyzer = reduction_variables(block), place.at_depth(depth).analyzer
    for loop in place.loops[depth:]:
        if loop.var not in reducing:
            analyzer = analyzer.within(loop.var, loop.min, loop.extent)
    conditions = map(place.resolved, ops.conjuncts(block.predicate))
    analyzer = analyzer.assuming(*(analyzer.simplify(part) for part in conditions if reducing.isdisjoint(part.free)))
    writes = [access for access in accesses(block, place) if access.writes]
    sides = [pair for access in writes for pair in zip(access.indices, access.buffer.shape, strict=True)]
    return all(analyzer.holds(index >= 0) and analyzer.holds(index < extent) for index, extent in sides)


def _has_own_cells(block: Block, place: Place) -> bool:
    """Tell whether, inside its reduction loops, each iteration of the others has a cell that only it touches."""
    reducing = reduction_variables(block)
    depth = next((at for at, loop in enumerate(place.loops) if loop.var in reducing), None)
    # A reduction across threads was judged with the races, and only its labels tell lowering of it.
    if depth is None or any(is_within_block(loop.thread) and loop.var in reducing for loop in place.loops):
        return True
    others = {loop.var for loop in place.loops} - reducing
    conditions = map(place.resolved, ops.conjuncts(block.predicate))
    if any(part.reads or (part.free & reducing and part.free & others) for part in conditions):
        return False
    inside = place.inside(block)[-1][1]
    cell = [inside.resolved(axis.var) for axis in block.axes if not axis.reduces]
    tile = [loop.var for loop in place.loops[depth:] if loop.var in others and loop.var not in place.fetched]
    # An accumulator is loaded and stored even with no terms, but only terms were checked for bounds and races.
    outside = place.at_depth(depth).analyzer
    if not all(outside.holds(loop.extent > 0) for loop in place.loops if loop.var in reducing):
        tile += [loop.var for loop in place.loops[:depth] if loop.kind is LoopKind.PARALLEL]
        if not _is_inside_without_terms(block, place, depth):
            return False
    if any(index.reads for index in cell) or not is_one_to_one(cell, inside, tile):
        return False
    # Promotion looks for the other uses of a buffer by its name, which a view or an address would hide.
    outputs = {access.buffer for access in accesses(block, place) if access.writes}
    nest = place.owners[depth], place.at_depth(depth)
    if any(access.by_address and access.buffer in outputs for access in accesses(*nest)):
        return False
    return not any(
        at.cell(view, [ZERO] * len(view.shape))[0] in outputs for _, at in places(*nest) for view in at.views
    )
