"""What loops bound to threads mean, for lowering and the interpreter alike.

An outermost thread loop is a *kernel*. Every thread of every block runs all of it, and a loop bound to a tag
gives its variable that thread's index, for the threads within its extent. A virtual thread loop instead splits
each thread into several, which take turns statement by statement.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir import ops
from tenloom.ir.expr import ONE, Expr, Var, index_const
from tenloom.ir.stmt import THREAD_TAGS, Allocate, Block, Buffer, For, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import buffers_written, children, loads, statements

# The attribute of a function in which threads wait for each other only at its `barrier`s.
EXPLICIT_BARRIERS = "tenloom.explicit_barriers"

# Outermost first, so that threadIdx.x varies fastest.
LAUNCH_ORDER = tuple(f"{kind}.{axis}" for kind in ("blockIdx", "threadIdx") for axis in "zyx")


def is_thread_loop(stmt: Stmt) -> TypeGuard[For]:
    """Tell whether a statement is a loop over blocks, threads or virtual threads."""
    return isinstance(stmt, For) and stmt.kind is LoopKind.THREAD


def is_virtual(tag: str) -> bool:
    """Tell whether a tag is that of a virtual thread."""
    return tag.startswith(("vthread", "cthread"))


def is_within_block(tag: str) -> bool:
    """Tell whether a tag tells apart the real threads of one block."""
    return tag.startswith("threadIdx")


def has_shared_scope(buffer: Buffer) -> bool:
    """Tell whether a buffer is declared to be one for all the threads of a block."""
    return buffer.scope.startswith(("shared", "warp"))


def is_shared(buffer: Buffer, launch: Mapping[str, object], around: list[For]) -> bool:
    """Tell whether the threads of a block have one copy of a buffer that is allocated inside some thread loops.

    With no scope of its own, a buffer is shared if the block's threads start inside its allocation.
    """
    if not buffer.scope.startswith("global"):
        return has_shared_scope(buffer)
    return any(map(is_within_block, launch)) and not any(is_within_block(loop.thread) for loop in around)


def reduces_unseen(block: Block, loop: For, around: Sequence[For]) -> bool:
    """Tell whether a loop of one thread may be a block's reduction loop, though its axes do not show it.

    Simplification puts 0 for such a loop's variable, but the kernel's other threads still need the total.
    """
    alone = loop.extent is ONE and sum(each.thread == loop.thread for each in around) == 1
    hidden = not any(loop.var in axis.value.free for axis in block.axes)
    return alone and is_within_block(loop.thread) and hidden and any(axis.reduces for axis in block.axes)


def private_buffers(kernel: Stmt) -> set[Buffer]:
    """Return the buffers of which each thread has its own copy, once their scopes say so."""
    made = [buffer for stmt in statements(kernel) if isinstance(stmt, Allocate) for buffer in stmt.buffers]
    return {buffer for buffer in made if not has_shared_scope(buffer)}


def unbound_tags(launch: Iterable[str], around: Sequence[For]) -> list[str]:
    """Return the tags along which all of a block's threads repeat a statement, since no loop around it has them."""
    return [tag for tag in launch if is_within_block(tag) and all(loop.thread != tag for loop in around)]


def accumulated_alike(kernel: For, launch: Iterable[str]) -> set[Buffer]:
    """Return the buffers that a statement updates which several threads repeat.

    They would all add their term. So unless each has its own copy, only the first of them stores to these.
    """
    found: set[Buffer] = set()
    pending: list[tuple[Stmt, list[For]]] = [(kernel, [])]
    while pending:
        stmt, around = pending.pop()
        around = [*around, stmt] if is_thread_loop(stmt) else around
        if isinstance(stmt, Store | Let) and unbound_tags(launch, around):
            found |= {load.source for load in loads(stmt.value)} & buffers_written(stmt)
        pending += [(child, around) for child in children(stmt)]
    return found


def stored_by_several_threads(stmt: Stmt, threads: frozenset[Var] = frozenset()) -> set[Buffer]:
    """Return the buffers of a lowered function in which several threads may each compute the same element."""
    if isinstance(stmt, Store):
        return set() if threads <= stmt.indices[0].free else {stmt.buffer}
    threads |= {stmt.var} if is_thread_loop(stmt) and stmt.extent is not ONE else set()
    return {buffer for child in children(stmt) for buffer in stored_by_several_threads(child, threads)}


def launch_extents(kernel: For) -> dict[str, Expr]:
    """Return how many blocks or threads a kernel has along each tag that it uses, outermost first."""
    extents: dict[str, Expr] = {}
    _require_full_teams(kernel, {}, {})

    def visit(stmt: Stmt, analyzer: Analyzer, inner: frozenset[Var], around: Mapping[str, For]) -> None:
        if is_thread_loop(stmt) and not is_virtual(stmt.thread):
            tag, most = stmt.thread, _most_threads(stmt, analyzer, inner)
            if tag in around and not analyzer.holds(stmt.extent <= around[tag].extent):
                why = f"It has the extent {stmt.extent}, but {around[tag].var} around it has {around[tag].extent}."
                raise _refuse(stmt, why, "They are the same threads. Split it, so that it is no longer than that.")
            extents[tag] = Analyzer().simplify(ops.binary("max", extents.get(tag, most), most))
            around = {**around, tag: stmt}
        if isinstance(stmt, For):
            analyzer, inner = analyzer.within(stmt.var, stmt.min, stmt.extent), inner | {stmt.var}
        elif isinstance(stmt, Let):
            inner |= {stmt.var}
        elif isinstance(stmt, Block):
            inner |= {axis.var for axis in stmt.axes}
        for child in children(stmt):
            visit(child, analyzer, inner, around)

    visit(kernel, Analyzer(), frozenset(), {})
    return {tag: extents[tag] for tag in LAUNCH_ORDER if tag in extents}


def _require_full_teams(stmt: Stmt, varying: Mapping[Var, frozenset[str]], uneven: Mapping[str, For]) -> None:
    """Refuse work that threads divide among them, inside a loop that takes them through different steps."""

    def tags_of(*exprs: Expr) -> frozenset[str]:
        return frozenset().union(*(varying.get(var, ()) for expr in exprs for var in expr.free))

    if is_thread_loop(stmt) and is_within_block(stmt.thread):
        if (outer := uneven.get(stmt.thread)) is not None:
            why = f"The bounds of {outer.var} around it differ between those threads, so some would miss their part."
            raise _refuse(stmt, why, f"Compute its stage outside {outer.var}.")
        varying = {**varying, stmt.var: frozenset([stmt.thread])}
    elif isinstance(stmt, For) and (tags := tags_of(stmt.min, stmt.extent)):
        varying, uneven = {**varying, stmt.var: tags}, {**uneven, **dict.fromkeys(tags, stmt)}
    elif isinstance(stmt, Let):
        varying = {**varying, stmt.var: tags_of(stmt.value)}
    elif isinstance(stmt, Block):
        varying = {**varying, **{axis.var: tags_of(axis.value) for axis in stmt.axes}}
    for child in children(stmt):
        _require_full_teams(child, varying, uneven)


def _refuse(loop: For, *details: str) -> ScheduleError:
    return ScheduleError(explain(f"the loop {loop.var} cannot be bound to {loop.thread!r}", loop.origin, *details))


def _most_threads(loop: For, analyzer: Analyzer, inner: frozenset[Var]) -> Expr:
    if loop.thread not in LAUNCH_ORDER:
        raise _refuse(loop, f"The tags are: {', '.join(THREAD_TAGS)}.")
    if inner.isdisjoint(loop.extent.free) and not (inner and loop.extent.reads):
        return loop.extent
    most = analyzer.highest(analyzer.form(loop.extent))
    if not isinstance(most, int):
        why = f"Its extent, {loop.extent}, is not known when the threads start."
        raise _refuse(loop, why, "Split it by a constant, and bind the inner loop.")
    return index_const(most)
