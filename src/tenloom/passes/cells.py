"""Analyses an index into shared memory: which threads use the element, and in which copy of a multi-buffer."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of, margin
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Pointer, Var, constant_value, node
from tenloom.ir.matrices import Address, matrix_call, tile_of
from tenloom.ir.stmt import Buffer, Evaluate, For, If, LoopKind, Stmt, Store
from tenloom.ir.visit import children, loads, own_expressions
from tenloom.ir.warpgroups import warpgroup_call

_MOST_POINTS = 1 << 15


class Known(NamedTuple):
    """What holds at a statement."""

    ranges: Analyzer
    conditions: tuple[Expr, ...] = ()
    counters: frozenset[Var] = frozenset()  # Of the loops that every thread starts alike.

    def inside(self, stmt: Stmt) -> "Known":
        """Return what holds in the statement's children."""
        if isinstance(stmt, For):
            ranges = self.ranges.with_range(stmt.var, stmt.min, stmt.extent, stmt.limit)
            counts = stmt.min is ZERO and stmt.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
            return Known(ranges, self.conditions, self.counters | {stmt.var} if counts else self.counters)
        if isinstance(stmt, If) and stmt.otherwise is None:
            conditions = (*self.conditions, *ops.conjuncts(stmt.condition))
            return Known(self.ranges.assuming(stmt.condition), conditions, self.counters)
        return self


class Slot(NamedTuple):
    """The copy of a multi-buffered array that an index stays in: at `(var + shift) % copies * size`."""

    var: Var
    shift: int
    copies: int
    size: int

    def is_apart_from(self, other: "Slot | None") -> bool:
        """Tell whether another is a different copy, in one iteration of the loop."""
        return other is not None and other.var is self.var and other[2:] == self[2:] and other.shift != self.shift


def _turn(atom: Expr, known: Known) -> tuple[Var, int, int] | None:
    if atom.op != "floormod" or not (count := constant_value(atom.args[1])):
        return None
    counted = form_of(atom.args[0])
    var = next(iter(counted.terms), None)
    if isinstance(var, Var) and var in known.counters and counted.terms == {var: 1}:
        return var, counted.const % count, count
    return None


def _values(form: Linear, known: Mapping[Expr, Any]) -> Any:
    """Evaluate sums, quotients and remainders at many points. Anything else raises KeyError."""
    return form.const + sum(step * _atom_values(atom, known) for atom, step in form.terms.items())


def _atom_values(atom: Expr, known: Mapping[Expr, Any]) -> Any:
    if atom in known or atom.op not in ("floordiv", "floormod") or not (divisor := constant_value(atom.args[1])):
        return known[atom]
    return divmod(_values(form_of(atom.args[0]), known), divisor)[atom.op == "floormod"]


def _at_every_point(form: Linear, known: Known) -> Any:
    """Return a small form's value wherever the conditions may hold, or else None.

    The index of a fused and split loop mixes its variables in ways that intervals do not follow.
    """
    variables = frozenset().union(*(atom.free for atom in form.terms if not _turn(atom, known)))
    free: list[Expr] = [*variables, *(atom for atom in form.terms if not atom.free <= variables)]
    ends = [known.ranges.atom_interval(each) for each in free]
    if not free or not 0 < math.prod(max(0, high - low + 1) for low, high in ends) <= _MOST_POINTS:
        return None
    grids = np.meshgrid(*(np.arange(int(low), int(high) + 1) for low, high in ends))
    points, possible = dict(zip(free, grids, strict=True)), np.ones(grids[0].shape, bool)
    for slack in filter(None, map(margin, known.conditions)):
        with contextlib.suppress(KeyError):
            possible &= _values(slack, points) >= 0
    with contextlib.suppress(KeyError):
        return _values(form, points)[possible]
    return None


def slot_of(index: Expr, known: Known) -> Slot | None:
    """Return the copy that an index stays in, if it goes round several."""
    form = form_of(index)
    for atom, step in form.terms.items():
        if turn := _turn(atom, known):
            rest = form.without(atom)
            if known.ranges.proves(rest) and known.ranges.proves(-rest + (step - 1)):
                return Slot(*turn, step)
            cells = _at_every_point(rest, known)
            if cells is not None and np.all((cells >= 0) & (cells < step)):
                return Slot(*turn, step)
    return None


def _spans(stmt: Stmt) -> list[tuple[Address, Expr | int]]:
    """Return where each tile that an instruction has in memory starts, and how far off its last element is."""
    if (instruction := warpgroup_call(stmt)) is not None:
        return list(instruction.spans())
    call = matrix_call(stmt.value) if isinstance(stmt, Evaluate) else None
    if call is None or call.memory is None:
        return []
    lines, length = tile_of(call.fragments[0].first.buffer.scope, call.shape)[:: -1 if call.by_columns else 1]
    return [(call.memory, call.value * (lines - 1) + (length - 1))]


def slot_of_tiles(stmt: Stmt, buffer: Buffer, known: Known) -> Slot | None:
    """If a statement is an instruction on tiles, return the copy of a buffer that all of its tiles there lie in."""
    ends = [start.position + far for start, last in _spans(stmt) if start.buffer is buffer for far in (0, last)]
    first, *others = [slot_of(each, known) for each in ends] or [None]
    return first if first and all(each and each.var is first.var and each[1:] == first[1:] for each in others) else None


def slots_in(stmt: Stmt, buffers: Collection[Buffer], known: Known) -> Iterator[tuple[Buffer, Slot | None]]:
    """Yield the slot of each access to some buffers."""
    if isinstance(stmt, Store) and stmt.buffer in buffers:
        yield stmt.buffer, slot_of(stmt.indices[0], known)
    for load in loads(*own_expressions(stmt)):
        if isinstance(buffer := load.source, Buffer) and buffer in buffers:
            is_tile = isinstance(load, Pointer)
            yield buffer, slot_of_tiles(stmt, buffer, known) if is_tile else slot_of(load.indices[0], known)
    for child in children(stmt):
        yield from slots_in(child, buffers, known.inside(stmt))


def _as_digits(digits: Mapping[Expr, int], known: Known, moving: frozenset[Var]) -> frozenset[Var]:
    reach: float = 0
    for atom in sorted(digits, key=lambda each: abs(digits[each])):
        if abs(digits[atom]) <= reach:
            return frozenset()
        low, high = known.ranges.atom_interval(atom)
        reach += abs(digits[atom]) * (high - low)
    found = frozenset(atom for atom in digits if isinstance(atom, Var))
    for atom in digits:
        if atom.op == "floordiv" and not atom.args[1].free and node("floormod", atom.dtype, *atom.args) in digits:
            found |= decided_by(atom.args[0], known, moving)
    return found


def decided_by(index: Expr, known: Known, moving: frozenset[Var]) -> frozenset[Var]:
    """Return the variables whose values follow from an index's value."""
    digits = {atom: step for atom, step in form_of(index).terms.items() if atom.reads or atom.free & moving}
    if any(atom.reads for atom in digits):
        return frozenset()
    found = _as_digits(digits, known, moving)
    every = frozenset().union(*(atom.free for atom in digits if not _turn(atom, known)))
    cells = None if every <= found else _at_every_point(Linear(0, digits), known)
    return found | every if cells is not None and np.unique(cells).size == cells.size else found
