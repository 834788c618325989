"""Moves each temporary into the innermost loop that no value in it outlives, and shrinks it to what is used there."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tenloom.analysis.accesses import Access, Place, anywhere_in, own_accesses, places
from tenloom.analysis.cover import cover_depths
from tenloom.analysis.dependence import Dependence, variables_outside
from tenloom.analysis.regions import loop_spans, swept_span
from tenloom.analysis.unset import doubtful_reads
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.linear import form_of
from tenloom.arith.spans import sweep, union
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Pointer, Var, index_const
from tenloom.ir.stmt import (
    Allocate,
    Buffer,
    BufferRegion,
    For,
    Let,
    LoopKind,
    Range,
    Stmt,
    Store,
    View,
    While,
    guarded,
    sequence,
)
from tenloom.ir.visit import loads, map_children, own_expressions, statements

_Windows = dict[Buffer, tuple[Range, ...]]


@dataclass
class _Temporary:
    buffer: Buffer
    allocation: Allocate
    place: Place
    # Accesses, and views and addresses, which need the buffer to exist but move no values.
    uses: list[Access] = field(default_factory=list)
    anchors: set[Access] = field(default_factory=set)
    keeps_layout: bool = False  # Whether anything counts on its strides.


def sink_allocations(root: Stmt, start: Place, sizes: frozenset[Var]) -> Stmt:
    """Return `root` with its allocations placed. Raise if an element is certainly read before it is written.

    A temporary for which that may happen starts as zeros, so that it never shows what its memory last held.
    """
    if not any(isinstance(stmt, Allocate) for stmt in statements(root)):
        return root
    root = _distinct(root)
    temporaries, changing = _find_temporaries(root, start)
    homes: dict[Stmt, _Windows] = {}
    clearing: dict[Stmt, list[Stmt]] = {}
    for temporary in temporaries:
        moves = [access for access in temporary.uses if access not in temporary.anchors]
        covers = cover_depths(moves)
        doubtful = doubtful_reads(moves, covers, temporary.place, sizes, changing)
        for depth, uses in _lifetimes(temporary.uses, len(temporary.place.loops), covers, changing):
            owner = uses[0].place.owners[depth - 1] if depth > len(temporary.place.loops) else temporary.allocation
            window = homes.setdefault(owner, {})[temporary.buffer] = _window(temporary, uses, depth, sizes)
            if not doubtful.isdisjoint(uses) and _can_be_cleared(temporary):
                clearing.setdefault(owner, []).append(_cleared(temporary.buffer, window))

    def visit(stmt: Stmt) -> Stmt:
        windows = homes.get(stmt, {})

        def allocated(body: Stmt) -> Stmt:
            shrunk = {buffer: window for buffer, window in windows.items() if window}
            body = sequence([*clearing[stmt], visit(body)]) if stmt in clearing else visit(body)
            return Allocate(tuple(windows), body, shrunk) if windows else body

        return allocated(stmt.body) if isinstance(stmt, Allocate) else map_children(stmt, allocated)

    return visit(root)


def _distinct(stmt: Stmt) -> Stmt:
    """Copy the statements that can hold an allocation, since one object may stand in two places."""
    stmt = map_children(stmt, _distinct)
    return replace(stmt) if isinstance(stmt, For | While | Let | Allocate) else stmt


def _find_temporaries(root: Stmt, start: Place) -> tuple[list[_Temporary], set[Buffer]]:
    found: list[_Temporary] = []
    current: dict[Buffer, _Temporary] = {}
    changing: set[Buffer] = set()

    def anchor(box: BufferRegion, place: Place, stmt: Stmt, keeps_layout: bool) -> None:
        access = anywhere_in(box, False, place, stmt)
        if temporary := current.get(access.buffer):
            temporary.uses.append(access)
            temporary.anchors.add(access)
            temporary.keeps_layout |= keeps_layout

    for stmt, place in places(root, start):
        if isinstance(stmt, Allocate):
            found += [_Temporary(buffer, stmt, place) for buffer in stmt.buffers]
            current |= {each.buffer: each for each in found[len(found) - len(stmt.buffers) :]}
            continue
        if isinstance(stmt, View):
            anchor(stmt.source, place, stmt, any(not isinstance(stride, Var) for stride in stmt.buffer.strides[:-1]))
        touched = [(load.source, load.indices, isinstance(load, Pointer)) for load in loads(*own_expressions(stmt))]
        touched += [(stmt.buffer, stmt.indices, False)] if isinstance(stmt, Store) else []
        for buffer, indices, is_address in touched:
            if is_address or (buffer in current and len(indices) != len(buffer.shape)):
                whole = buffer._whole()
                anchor(whole, place, stmt, buffer in current)
        for access in own_accesses(stmt, place):
            changing |= {access.buffer} if access.writes else set()
            if access.buffer in current:
                current[access.buffer].uses.append(access)
    return [each for each in found if each.uses], changing


def _lifetimes(
    uses: Sequence[Access], depth: int, covers: Mapping[Access, int], changing: set[Buffer]
) -> Iterator[tuple[int, Sequence[Access]]]:
    """Divide the uses that stand in the same `depth` loops into groups that share no value, each with its depth."""
    if all(_may_enter(access.place, depth) for access in uses):
        parts = [list(part) for _, part in itertools.groupby(uses, lambda access: access.place.owners[depth])]
        exposed = [access for access in uses if covers.get(access, depth + 1) <= depth]
        if not exposed or (len(parts) == 1 and not _is_carried(exposed, uses, depth, changing)):
            for part in parts:
                yield from _lifetimes(part, depth + 1, covers, changing)
            return
    yield depth, uses


def _may_enter(place: Place, depth: int) -> bool:
    # The condition of a `While` is outside its body.
    return len(place.loops) > depth and isinstance(place.owners[depth], For | Let)


def _is_carried(reads: Sequence[Access], uses: Sequence[Access], depth: int, changing: set[Buffer]) -> bool:
    """Tell whether one of `reads` may see what another iteration of the loop at `depth` wrote."""
    place = reads[0].place
    same, var = variables_outside(place, depth), place.loops[depth].var
    writes = [access for access in uses if access.writes]
    return not all(Dependence(write, read, same, changing).fixes(var) for write in writes for read in reads)


def _window(temporary: _Temporary, uses: Sequence[Access], depth: int, sizes: frozenset[Var]) -> tuple[Range, ...]:
    """Return the part of a buffer that one iteration of `depth` loops uses, or nothing if that is all of it."""
    buffer, home = temporary.buffer, uses[0].place.at_depth(depth)
    if temporary.keeps_layout or not variables_of(buffer.shape) <= sizes:
        return ()
    analyzer, loops = home.analyzer, loop_spans(home.loops)
    window = []
    for dimension, size in enumerate(buffer.shape):
        spans = [swept_span(access, dimension, analyzer, depth) for access in uses]
        low, high = functools.reduce(functools.partial(union, analyzer), spans)
        count = analyzer.form((high - low + 1).to_expr())
        extent: Expr | None = None
        if isinstance(most := analyzer.highest(count), int):
            extent = index_const(max(most, 1))
        elif widest := sweep(analyzer, count, loops):
            extent = analyzer.extremum("max", widest.high, form_of(ZERO)).to_expr()
        start = low.to_expr()
        usable = extent is not None and extent.free <= sizes and start.free <= sizes | loops.keys() and not start.reads
        window.append(
            Range(start, extent)
            if extent is not None and usable and not analyzer.holds(extent >= size)
            else Range(ZERO, size)
        )
    return () if all(span.extent is size for span, size in zip(window, buffer.shape, strict=True)) else tuple(window)


def _can_be_cleared(temporary: _Temporary) -> bool:
    """Tell whether a temporary is plain memory that one thread fills."""
    loops = (loop for access in temporary.uses for loop in access.place.loops)
    is_shared = any(loop.kind is LoopKind.THREAD for loop in loops)
    is_handed_over = any(access.by_address and access.writes for access in temporary.uses)
    return temporary.buffer.scope in ("global", "local") and not is_shared and not is_handed_over


def _cleared(buffer: Buffer, window: Sequence[Range]) -> Stmt:
    """Return loops that set to zero the part of a buffer that has memory."""
    spans = window or [Range(ZERO, size) for size in buffer.shape]
    counters = [Var(f"{buffer.name}.{dimension}") for dimension in range(len(spans))]
    at = tuple(span.min + counter for span, counter in zip(spans, counters, strict=True))
    inside = ops.all_of((index >= 0) & (index < size) for index, size in zip(at, buffer.shape, strict=True) if window)
    stmt = guarded(inside, Store(buffer, at, ops.const(0, buffer.dtype)))
    for counter, span in reversed(list(zip(counters, spans, strict=True))):
        stmt = For(counter, ZERO, span.extent, stmt)
    return stmt
