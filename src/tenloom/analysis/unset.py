"""Finds uninitialized reads: those of a temporary that may come before any write of their element.

A read that `cover` cannot prove safe is tried at every point of its loops, with NumPy. Loops too long for that are
tried at their ends.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.analysis.accesses import Access, Place, shared_place
from tenloom.analysis.claims import line_at
from tenloom.analysis.cover import UNCOVERED
from tenloom.analysis.dependence import Dependence, variables_outside
from tenloom.analysis.witnesses import Point, deciding_variables, points, size_samples, value_at, variables_of
from tenloom.base.errors import ProgramError, explain
from tenloom.ir import semantics
from tenloom.ir.expr import CONDITIONALS, ZERO, Expr, IntImm, Load, Var
from tenloom.ir.stmt import Buffer, LoopKind, Store
from tenloom.ir.visit import own_expressions, subexpressions

_Array = np.ndarray[Any, Any]
_Element = tuple[int, ...]

_MOST_POINTS = 2**21
_NEVER = 2**62  # Later than any iteration.
# A program may be meant only for small sizes, or for multiples of a tile. A fault must show at these too.
_BENIGN_SIZES = (2, 2**12 * 3 * 5 * 7)


class _Undecided(Exception):
    """A value depends on data, or there are too many points to try."""


def _evaluated(expr: Expr, values: Mapping[Var, Any]) -> Any:
    if isinstance(expr, IntImm) and abs(expr.value) < _NEVER:
        return np.bool_(expr.value) if expr.dtype == "bool" else np.int64(expr.value)
    if isinstance(expr, Var) and expr in values:
        return values[expr]
    op = "select" if expr.op in CONDITIONALS else expr.op
    if expr.reads or not (expr.is_index or expr.dtype == "bool") or op not in (*semantics.OPERATORS, "cast"):
        raise _Undecided
    operands = [_evaluated(arg, values) for arg in expr.args]
    with np.errstate(all="ignore"):
        return semantics.apply(op, "bool" if expr.dtype == "bool" else "int64", *operands)


class _Visits(NamedTuple):
    """The iterations in which an access may happen. A loop that makes no difference to it gives only its first."""

    elements: _Array  # Row-major positions.
    times: list[_Array]  # For each count of outer loops, the rank of each iteration among theirs.
    certain: bool  # Whether it does happen in all of them.


class _Trial:
    """The accesses of one temporary, at given sizes and in one iteration of the loops around its allocation."""

    def __init__(self, moves: Sequence[Access], home: Place, point: Point) -> None:
        self._order = {access: at for at, access in enumerate(moves)}
        self._writes = [access for access in moves if access.writes]
        self._home, self._point = home, point
        self._shape = [value_at(home.resolved(size), point) or 0 for size in moves[0].buffer.shape]
        self._visits = functools.cache(self._enumerate)

    def _enumerate(self, access: Access) -> _Visits:
        place, values = access.place, dict[Var, Any](self._point)
        relevant = variables_of(access.indices) | deciding_variables(place)
        runs, certain, times, ranks = np.array(True), not access.by_address, [np.array(0)], 1
        for loop in place.loops[len(self._home.loops) :]:
            # Each loop adds a first axis, so that all that is already known broadcasts.
            offset, most = np.array(0), 1
            try:
                extent = _evaluated(loop.extent, values)
                most = max(int(np.max(extent)), 1)
                if loop.var not in place.fetched:
                    count, start = most if loop.var in relevant else 1, _evaluated(loop.min, values)
                    if runs.size * count <= _MOST_POINTS:
                        offset = np.arange(count).reshape(-1, *[1] * runs.ndim)
                        values[loop.var], runs = start + offset, runs & (offset < extent)
                    else:
                        raise _Undecided
            except _Undecided:
                certain, ranks = False, _NEVER
            ranks *= most
            if ranks < _NEVER and loop.kind in (LoopKind.SERIAL, LoopKind.UNROLLED):
                times.append(times[-1] * most + offset)
            else:
                ranks = _NEVER  # From here on, iterations have no known order.
        for condition in place.conditions[len(self._home.conditions) :]:
            try:
                runs = runs & _evaluated(condition, values)
            except _Undecided:
                certain = False
        position = np.array(0)
        for index, size in zip(access.indices, self._shape, strict=True):
            at = _evaluated(index, values)
            position, runs = position * size + at, runs & (at >= 0) & (at < size)
        position, *times = (np.broadcast_to(each, runs.shape)[runs] for each in (position, *times))
        return _Visits(position, times, certain)

    def _unset(self, read: Access) -> tuple[_Array, bool]:
        """Return the elements that are read before any write may come, and whether the others are certainly set."""
        if not 0 < math.prod(self._shape) <= _MOST_POINTS:
            raise _Undecided
        reading, exact = self._visits(read), True
        unset = np.ones(len(reading.elements), bool)
        for write in self._writes:
            shared = len(shared_place(write.place, read.place).loops) - len(self._home.loops)
            is_earlier = self._order[write] < self._order[read]
            if not unset.any() or not (shared or is_earlier):
                continue
            writing, first = self._visits(write), np.full(math.prod(self._shape), _NEVER)
            ordered = min(shared, len(writing.times) - 1, len(reading.times) - 1)
            np.minimum.at(first, writing.elements, writing.times[ordered])
            unset &= first[reading.elements] >= reading.times[ordered] + (is_earlier or ordered < shared)
            exact &= writing.certain and ordered == shared
        return reading.elements[unset], exact

    def is_set(self, read: Access) -> bool:
        """Tell whether every element that a read may see is certain to have been written."""
        try:
            elements, exact = self._unset(read)
        except _Undecided:
            return False
        return exact and not elements.size

    def unset_element(self, read: Access) -> _Element | None:
        """Return an element that is certainly read before it is written, if one is found."""
        try:
            elements, _ = self._unset(read)
        except _Undecided:
            return self._unwritten_corner(read)
        found = elements.size and self._visits(read).certain
        return tuple(map(int, np.unravel_index(elements[0], self._shape))) if found else None

    def _unwritten_corner(self, read: Access) -> _Element | None:
        known = [var.equal(value) for var, value in self._point.items()]
        inner = {loop.var for loop in read.place.loops[len(self._home.loops) :]}
        writers = [
            (write.indices, write.place.analyzer.assuming(*known))
            for write in self._writes
            if self._order[write] < self._order[read] or inner & {*(loop.var for loop in write.place.loops)}
        ]
        reached = points(read.place, variables_of(read.indices) & inner, self._point)
        same = [point for point in reached if self._point.items() <= point.items()]
        for point in same[:2] + same[-2:]:
            element = [at for index in read.indices if (at := value_at(index, point)) is not None]
            inside = len(element) == len(self._shape) and all(map(range.__contains__, map(range, self._shape), element))
            if inside and all(
                any(analyzer.holds(index != at) for index, at in zip(indices, element, strict=True))
                for indices, analyzer in writers
            ):
                return tuple(element)
        return None


def _may_be_unused(read: Access) -> bool:
    """Tell whether a value is only copied to another temporary, as padding is, or is chosen by data."""
    stmt = read.stmt
    if isinstance(stmt, Store) and isinstance(stmt.value, Load):
        return read.place.cell(stmt.buffer, stmt.indices)[0] in read.place.homes
    return any(part.op == "select" and part.args[0].reads for part in subexpressions(*own_expressions(stmt)))


def _is_never_set(read: Access, moves: Sequence[Access], depth: int, changing: set[Buffer]) -> bool:
    """Tell whether, at any sizes, a read comes before all the writes that could meet it."""
    place, loops = read.place, read.place.loops[depth:]
    ends = variables_of(end for loop in loops for end in (loop.min, loop.extent))
    runs_at_once = (
        ends.isdisjoint(loop.var for loop in loops)
        and not place.conditions[len(place.at_depth(depth).conditions) :]
        and not any(loop.extent.reads for loop in loops)
    )
    same, earlier = variables_outside(place, depth), [each for each in moves[: moves.index(read)] if each.writes]
    return not any(access.writes for access in moves) or (
        runs_at_once and all(Dependence(write, read, same, changing).is_excluded() for write in earlier)
    )


def _refusal(read: Access, what: str) -> ProgramError:
    why = f"{read.buffer.name} is a temporary, so it starts with no values."
    return ProgramError(explain(what, line_at(read.place), why, "Set it first. A reduction does that in T.init()."))


def doubtful_reads(
    moves: Sequence[Access], covers: Mapping[Access, int], home: Place, sizes: frozenset[Var], changing: set[Buffer]
) -> set[Access]:
    """Return the reads of a temporary that may see an unset element. Raise if one certainly does.

    `moves` are its accesses in program order, `covers` their `cover_depths`, and `home` is where it is allocated.
    """
    reads = [read for read, cover in covers.items() if cover == UNCOVERED and not read.by_address]
    reads = [read for read in reads if not any(loop.extent is ZERO for loop in read.place.loops)]
    if not reads:
        return set()
    # Threads may share a temporary that is allocated among them, so all of their writes count.
    depth, threads = len(home.loops), [at for at, loop in enumerate(home.loops) if loop.kind is LoopKind.THREAD]
    home = home.at_depth(threads[0]) if threads else home
    used = variables_of(home.resolved(size) for size in reads[0].buffer.shape).union(
        *(variables_of(access.indices) | deciding_variables(access.place) for access in moves)
    )
    symbols, outer = used & sizes, used & {loop.var for loop in home.loops}
    samples = size_samples(symbols) + [dict.fromkeys(symbols, size) for size in _BENIGN_SIZES if symbols]

    @functools.cache
    def trials(sample: int) -> list[_Trial]:
        reached = list(points(home, outer, samples[sample]))
        return [_Trial(moves, home, point) for point in reached[:1] + reached[1:][-1:]]

    def witness(read: Access, sample: int) -> _Element | None:
        return next((found for trial in trials(sample) if (found := trial.unset_element(read)) is not None), None)

    # Samples say nothing of a program that tests its arguments, as in `if mode == 1`, or that rules the samples out.
    tests = (each for access in moves if access.writes for each in access.place.conditions)
    is_sampled = not any(each.free and each.free <= symbols for each in tests) and not any(
        home.analyzer.holds(var != value) for sample in samples for var, value in sample.items()
    )
    doubtful = set()
    for read in reads:
        if _is_never_set(read, moves, depth, changing):
            raise _refusal(read, f"{read!r} is read, but nothing has written it")
        if not symbols and not outer and any(trial.is_set(read) for trial in trials(0)):
            continue
        doubtful.add(read)
        if is_sampled and not _may_be_unused(read) and all(witness(read, at) is not None for at in range(len(samples))):
            element = f"{read.buffer.name}{list(witness(read, 0) or ())}"
            when = "".join(f", {var} = {value}" for var, value in samples[0].items()).replace(",", " where", 1)
            raise _refusal(read, f"{read!r} reads {element}{when}, but nothing has written it")
    return doubtful
