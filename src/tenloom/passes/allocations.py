"""Moves each temporary into the innermost loop that no value in it outlives, and shrinks it to what is used there."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tenloom.analysis.accesses import Access, Place, anywhere_in, own_accesses, places
from tenloom.analysis.claims import line_at
from tenloom.analysis.cover import UNCOVERED, cover_depths
from tenloom.analysis.dependence import Meeting, variables_outside
from tenloom.analysis.regions import loop_spans, swept_span
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.linear import form_of
from tenloom.arith.spans import sweep, union
from tenloom.base.errors import ProgramError, explain
from tenloom.ir.expr import ZERO, Expr, Pointer, Var, index_const
from tenloom.ir.stmt import Allocate, Buffer, BufferRegion, For, Let, Range, Stmt, Store, View, While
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
    """Return `root` with its allocations placed. Raise if one is read that certainly holds nothing."""
    if not any(isinstance(stmt, Allocate) for stmt in statements(root)):
        return root
    root = _distinct(root)
    temporaries, changing = _find_temporaries(root, start)
    homes: dict[Stmt, _Windows] = {}
    for temporary in temporaries:
        moves = [access for access in temporary.uses if access not in temporary.anchors]
        covers = cover_depths(moves)
        _refuse_unset_reads(moves, covers, len(temporary.place.loops), changing)
        for depth, uses in _lifetimes(temporary.uses, len(temporary.place.loops), covers, changing):
            owner = uses[0].place.owners[depth - 1] if depth > len(temporary.place.loops) else temporary.allocation
            homes.setdefault(owner, {})[temporary.buffer] = _window(temporary, uses, depth, sizes)

    def visit(stmt: Stmt) -> Stmt:
        windows = homes.get(stmt, {})

        def allocated(body: Stmt) -> Stmt:
            shrunk = {buffer: window for buffer, window in windows.items() if window}
            return Allocate(tuple(windows), visit(body), shrunk) if windows else visit(body)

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
    return not all(Meeting(write, read, same, changing).fixes(var) for write in writes for read in reads)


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


def _refuse_unset_reads(
    moves: Sequence[Access], covers: Mapping[Access, int], depth: int, changing: set[Buffer]
) -> None:
    writes = [access for access in moves if access.writes]
    for read, cover in covers.items():
        place = read.place
        if cover != UNCOVERED or read.by_address:
            continue
        loops = place.loops[depth:]
        steady = not {loop.var for loop in loops} & variables_of(
            end for loop in loops for end in (loop.min, loop.extent)
        )
        runs_at_once = steady and not place.conditions[len(place.at_depth(depth).conditions) :]
        runs_at_once = runs_at_once and not any(loop.extent.reads or loop.extent is ZERO for loop in loops)
        earlier = [write for write in writes if moves.index(write) < moves.index(read)] if runs_at_once else writes
        same = variables_outside(place, depth)
        if not writes or (
            runs_at_once and all(Meeting(write, read, same, changing).is_excluded() for write in earlier)
        ):
            raise ProgramError(
                explain(
                    f"{read!r} is read, but nothing has written it",
                    line_at(place),
                    f"{read.buffer.name} is a temporary, so it starts with no values.",
                    "Set it first. A reduction does that in T.init().",
                )
            )
