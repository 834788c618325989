"""What the iterations of loops share. Everything here is proved from accesses, never taken from a block's labels."""

from collections.abc import Collection, Sequence

from tenloom.analysis.accesses import Access
from tenloom.analysis.cover import cover_depths
from tenloom.analysis.dependence import Dependence, variables_outside
from tenloom.analysis.labels import COMMUTATIVE, conflicting_pairs
from tenloom.analysis.races import race_at
from tenloom.analysis.threads import has_shared_scope
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.linear import form_of, margin
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Buffer, LoopKind, Stmt, Store
from tenloom.ir.visit import loads, subexpressions, substitute
from tenloom.tir.schedule.images import Image, bounds, image
from tenloom.tir.schedule.tree import Refusal, Site, Tree, key_of

CONCURRENT = (LoopKind.PARALLEL, LoopKind.VECTORIZED, LoopKind.LANE_REDUCED, LoopKind.THREAD)
_GROWING = ("var", "const", "add", "mul", "floordiv", "floormod")


def common_depth(*found: Access) -> int:
    """Return how many loops are around every one of some accesses."""
    depth = 0
    for loops in zip(*(access.place.loops for access in found), strict=False):
        if any(loop.var is not loops[0].var for loop in loops):
            break
        depth += 1
    return depth


def conditions_of(access: Access) -> list[Expr]:
    """Return the conditions under which an access happens."""
    return [part for condition in access.place.conditions for part in ops.conjuncts(condition)]


def determined_loops(found: Sequence[Access], depth: int) -> set[Var]:
    """Return the loops past the first `depth` that are at one iteration whenever two accesses meet in an element."""
    first, shared = found[0], common_depth(*found)
    loops = first.place.loops[depth:shared]
    agreed = [index for position, index in enumerate(first.indices) if all(a.indices[position] is index for a in found)]
    if all(any(index is loop.var for index in agreed) for loop in loops):
        return {loop.var for loop in loops}
    outside, changing = (
        variables_outside(first.place, depth),
        {load.source for a in found for load in loads(*a.indices)},
    )
    known = {loop.var for loop in loops}
    for pair in conflicting_pairs(found):
        known = set(filter(Dependence(*pair, outside, changing).fixes, known))
    return known


def written_image(write: Access, depth: int) -> Image | None:
    """Return the elements that a write has reached by the end of one iteration of its first `depth` loops."""
    place = write.place
    if write.by_address and write.buffer not in {source for source, _ in place.views.values()}:
        return None
    axes = [axis for block in place.blocks for axis in block.axes if axis.reduces] if _is_total(write) else []
    bindings = [place.resolved(axis.var) for axis in axes]
    ends = [end for loop in place.loops for end in (loop.min, loop.extent)]
    reducing = variables_of(bindings) - variables_of([*write.indices, *ends])
    # A reduction reaches each of its elements in its first step.
    starts = {loop.var: loop.min for loop in place.loops if loop.var in reducing}
    conditions, loops = conditions_of(write), place.loops[depth:]
    if all(holds_first_if_ever(condition, starts) for condition in conditions):
        # As in lowering, an init runs even if the reduction is empty, so the guard of a tail does not count.
        nonempty = place.at_depth(0).analyzer.assuming(*(place.resolved(axis.domain.extent) > 0 for axis in axes))
        firsts = [(each, substitute(each, starts)) for each in conditions]
        conditions = [first for each, first in firsts if first is each or not nonempty.holds(first)]
        loops = tuple(loop for loop in loops if loop.var not in starts)
    return image(write.indices, conditions, loops, place.at_depth(depth).analyzer)


def _is_total(write: Access) -> bool:
    """Tell whether a write is to a reduction's accumulator, which has a value even if there are no terms."""
    store = write.stmt
    updates = not isinstance(store, Store) or any(load.source is store.buffer for load in loads(store.value))
    return updates or any(block.init is not None for block in write.place.blocks)


def holds_first_if_ever(condition: Expr, starts: dict[Var, Expr]) -> bool:
    """Tell whether a condition that holds in some iteration of loops also holds where they start."""
    if starts.keys().isdisjoint(condition.free) or substitute(condition, starts) is TRUE:
        return True
    room = margin(condition)
    if room is None:
        return False
    # Variables, quotients and remainders of loops from zero are least where the loops start.
    return all(
        step < 0
        and form_of(substitute(atom, starts)).same_as(form_of(ZERO))
        and all(part.op in _GROWING for part in subexpressions(atom))
        for atom, step in room.terms.items()
        if not starts.keys().isdisjoint(atom.free)
    )


def reaches(region: Image, access: Access, depth: int) -> bool:
    """Tell whether an access stays within a region that is fixed by its first `depth` loops."""
    if not all(index.is_index and not index.reads for index in access.indices):
        extents = zip(region.spans, access.buffer.shape, strict=True)
        return not region.conditions and all(
            span.low.same_as(form_of(ZERO)) and (span.high + 1).same_as(form_of(size)) for span, size in extents
        )
    analyzer = access.place.analyzer
    # An access outside its buffer is an error of its own, wherever the writes are.
    sides = [
        side for at, size in zip(access.indices, access.buffer.shape, strict=True) for side in (at >= 0, at < size)
    ]
    analyzer = analyzer.assuming(*map(analyzer.simplify, sides))
    if all(map(analyzer.holds, region.holding(access.indices))):
        return True
    outside = access.place.at_depth(depth).analyzer
    box = bounds(access.indices, [], access.place.loops[depth:], outside)
    return all(map(analyzer.holds, region.restrictions(access.indices))) and all(
        ours is not None and outside.proves(ours.low - span.low) and outside.proves(span.high - ours.high)
        for ours, span in zip(box, region.spans, strict=True)
    )


def is_covered(read: Access, earlier: Sequence[Access], depth: int = 0) -> bool:
    """Tell whether one of the earlier writes has set the element of a read, within one iteration of `depth` loops."""
    if cover_depths([*(access for access in earlier if access.writes), read])[read] >= depth:
        return True
    for write in reversed(earlier):
        shared = common_depth(read, write)
        if not write.writes or shared < depth:
            continue
        bindings = [write.place.resolved(axis.var) for b in write.place.blocks for axis in b.axes if axis.reduces]
        if not variables_of(bindings).isdisjoint(loop.var for loop in write.place.loops[:depth]):
            continue  # Its first step was in another iteration.
        region = written_image(write, shared)
        if region is not None and reaches(region, read, shared):
            return True
    return False


def sets_before_reading(found: Sequence[Access], depth: int) -> bool:
    """Tell whether each iteration of the first `depth` loops reads only what it has written itself."""
    return all(access.writes or is_covered(access, found[:position], depth) for position, access in enumerate(found))


def is_private(loop: Site, buffer: Buffer) -> bool:
    """Tell whether each iteration of a loop could have a copy of a buffer of its own."""
    users = [unit for unit in loop.scope.units if buffer in unit.read or buffer in unit.written]
    if not loop.owns(buffer) or not all(map(loop.encloses, users)):
        return False
    # The same proof as lowering's, which must make the copies.
    return all(depth > len(loop.place.loops) for depth in cover_depths(loop.accesses_of(buffer)).values())


def accumulation(stmt: Stmt) -> tuple[str, list[Expr]] | None:
    """If a store accumulates values into its element, in any order, return the operator and the values."""
    if not isinstance(stmt, Store):
        return None
    cell, value = Load(stmt.buffer, stmt.indices), stmt.value
    if value.op == "sub" and value.args[0] is cell:
        value = cell + -value.args[1]
    if value.op not in COMMUTATIVE:
        return None
    others: list[Expr] = []
    op = value.op
    while value is not cell:
        inside = [any(each is cell for each in loads(arg)) for arg in value.args]
        if value.op != op or sum(inside) != 1:
            return None
        others.insert(0, value.args[inside[0]])
        value = value.args[inside[1]]
    return None if any(each.source is stmt.buffer for each in loads(*others, *stmt.indices)) else (op, others)


def shared_buffers(loop: Site) -> list[Buffer]:
    """Return the buffers that are written inside a loop and allocated outside it."""
    depth = len(loop.place.loops)
    found = [
        access.buffer
        for unit in loop.units
        for access in unit.accesses
        if access.writes and access.place.homes.get(access.buffer, 0) <= depth
    ]
    return list(dict.fromkeys(found))


def race_in(loop: Site, buffers: Collection[Buffer] | None = None) -> list[str]:
    """Say how the iterations of a loop that run at once may get in each other's way, through some buffers or any."""
    written = frozenset().union(*(unit.written for unit in loop.units))
    exempt = set() if buffers is None else set(written.difference(buffers))
    race = race_at(loop.stmt, loop.place, exempt)
    if race is not None:
        # Threads have no copies of shared memory.
        in_block = loop.stmt.thread.startswith("threadIdx")
        private = {each for each in written if not (in_block and has_shared_scope(each)) and is_private(loop, each)}
        race = race_at(loop.stmt, loop.place, exempt | private) if private else race
    remedy = "Mark a loop whose iterations write different elements. To spread a reduction, rfactor it first."
    return [] if race is None else [race.message.splitlines()[1].strip(), remedy]


def require_no_new_race(scope: Site, after: Tree, buffers: Collection[Buffer]) -> None:
    """Refuse a step that made a loop which runs at once unsafe, by changing how a scope uses some buffers."""
    assert scope.parent is not None
    top = after.find(scope.parent.stmt).children[scope.parent.children.index(scope)]
    # Iterations may store one value in one element, but only while nothing that the value comes from changes.
    derived = [unit.written - unit.read for unit in top.units if not unit.read.isdisjoint(buffers)]
    writers = [unit for unit in top.units if not unit.written.isdisjoint(buffers)]
    buffers = set(buffers).union(*derived)
    for loop in dict.fromkeys(loop for unit in writers for loop in unit.loops if loop.stmt.kind in CONCURRENT):
        race, old = race_in(loop, buffers), scope.tree.by_key.get(key_of(loop.stmt))
        if race and (old is None or not race_in(old, buffers)):
            raise Refusal(f"The iterations of the {loop.stmt.kind.value} {loop} could then race.", *race)
    if scope.parent.parent is not None:
        require_no_new_race(scope.parent.scope, after, buffers)
