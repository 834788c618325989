"""Finds races in a kernel as it is launched, where every thread runs even what no loop of its own is around."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenloom.analysis.accesses import Access, Place, accesses, places
from tenloom.analysis.cover import cover_depths
from tenloom.analysis.dependence import Dependence, variables_outside
from tenloom.analysis.races import Race, is_combined, race_at
from tenloom.analysis.threads import (
    has_shared_scope,
    is_shared,
    is_thread_loop,
    is_virtual,
    is_within_block,
    launch_extents,
)
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import explain, user_line
from tenloom.ir.expr import ONE, ZERO, Expr, Var
from tenloom.ir.stmt import Allocate, Buffer, For, LoopKind, Stmt, guarded
from tenloom.ir.visit import expressions, map_children, replace_buffers, statements, substitute_in


def kernel_races(kernel: For, place: Place) -> Iterator[Race]:
    """Yield a race for each of a kernel's tags that has one."""
    extents = launch_extents(kernel)
    for outer, inner in diagonals(kernel):
        if outer.extent is not ONE:
            what = f"the loops {outer.var} and {inner.var} are both bound to {inner.thread}"
            why = "The inner one runs only where the two are equal."
            yield Race(
                False, explain(what, inner.origin or user_line(), why, "Bind one to another tag."), of_order=False
            )
    stmt = _as_launched(kernel, extents)
    for _ in extents:
        assert isinstance(stmt, For)
        race = race_at(stmt, place, launched=True)
        if race is None:
            race = _private_exchange(stmt, place)
        if race is not None:
            yield race
        ((stmt, place),) = place.inside(stmt)


def diagonals(root: Stmt) -> Iterator[tuple[For, For]]:
    """Yield the pairs of nested loops that read as a grid, though one tag gives both their values."""
    for inner, place in places(root, Place(Analyzer())):
        if not is_thread_loop(inner) or is_virtual(inner.thread):
            continue
        for outer in filter(is_thread_loop, place.owners):
            if outer.thread == inner.thread:
                # The outer variable may come by way of a block's axis, a name or a view.
                used = [place.expanded(expr) for expr in expressions(inner.body)]
                used += [index for access in accesses(inner, place) for index in access.indices]
                if outer.var in variables_of(used):
                    yield outer, inner


def _as_launched(kernel: For, extents: Mapping[str, Expr]) -> Stmt:
    """Put one loop for each tag at the top. A loop that was bound stays as one serial step that names its tag."""
    first = {loop.thread: loop for loop in reversed(list(filter(is_thread_loop, statements(kernel))))}
    indices = {tag: Var(first[tag].var.name) for tag in extents}

    def visit(stmt: Stmt, around: list[For]) -> Stmt:
        if isinstance(stmt, Allocate):
            shared = [buffer for buffer in stmt.buffers if is_shared(buffer, extents, around)]
            stmt = replace_buffers(stmt, {buffer: replace(buffer, scope="shared") for buffer in shared})
        if not is_thread_loop(stmt):
            return map_children(stmt, lambda child: visit(child, around))
        body = visit(stmt.body, [*around, stmt])
        if stmt.thread not in extents:
            return replace(stmt, body=body)
        index = indices[stmt.thread]
        body = substitute_in(body, {stmt.var: stmt.min + index})
        body = For(Var("bound"), ZERO, ONE, body, thread=stmt.thread)
        return body if stmt.extent is extents[stmt.thread] else guarded(index < stmt.extent, body)

    body = visit(kernel, [])
    for tag in reversed(list(extents)):
        body = For(indices[tag], ZERO, extents[tag], body, LoopKind.THREAD, origin=first[tag].origin, thread=tag)
    return body


def _private_exchange(loop: For, place: Place) -> Race | None:
    """Find a thread that may read from its own copy of a buffer what only another thread wrote to theirs.

    To a GPU block, shared memory is private too.
    """
    depth, in_block = len(place.loops), is_within_block(loop.thread)

    def bound_loops(access: Access) -> set[Var]:
        return {each.var for each in access.place.loops[depth + 1 :] if each.thread == loop.thread}

    groups: dict[Buffer, list[Access]] = {}
    for access in accesses(loop, place):
        if access.place.homes.get(access.buffer, 0) > depth and not (in_block and has_shared_scope(access.buffer)):
            groups.setdefault(access.buffer, []).append(access)
    same = variables_outside(place, depth)
    for buffer, group in groups.items():
        # What is written outside the threads' loops, or combined across them, is in every copy.
        writes = [access for access in group if access.writes and bound_loops(access) and not is_combined(loop, access)]
        for read, cover in cover_depths(group).items():
            # Within one bound loop, blocks may fill overlapping tiles, each for itself.
            rivals = [write for write in writes if in_block or bound_loops(write).isdisjoint(bound_loops(read))]
            if cover <= depth and not all(Dependence(write, read, same, groups).fixes(loop.var) for write in rivals):
                remedy = 'use the scope "shared"' if in_block else "bind a loop around both to the blocks"
                what = f"each {loop.thread} has its own {buffer.name}, but {read!r} may be another's to write"
                message = explain(what, loop.origin or user_line(), f"To pass values on, {remedy}.")
                return Race(False, message, of_order=False)
    return None
