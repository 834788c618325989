"""Lists what a statement reads and writes, in terms of loop variables and of the buffers beneath views."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tenloom.arith.analyzer import Analyzer, negated
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Pointer, Var
from tenloom.ir.stmt import NOTHING, Allocate, Block, Buffer, For, If, Let, Range, Stmt, Store, View, While
from tenloom.ir.visit import children, own_expressions, substitute

Cell = tuple[Buffer, tuple[Expr, ...]]


@dataclass(frozen=True, eq=False)
class Place:
    """A point of a program: the loops around it, and what its names stand for."""

    # What is known, as a start and the loops and conditions to add to it, since that is slow and seldom needed.
    known: Analyzer | Place
    learned: For | Expr | None = None
    loops: tuple[For, ...] = ()
    conditions: tuple[Expr, ...] = ()
    blocks: tuple[Block, ...] = ()
    values: Mapping[Var, Expr] = field(default_factory=dict)
    views: Mapping[Buffer, tuple[Buffer, tuple[Range, ...]]] = field(default_factory=dict)
    homes: Mapping[Buffer, int] = field(default_factory=dict)  # How many loops lie outside each allocation.
    repeats: bool = False  # Whether a `While` is around it.

    @functools.cached_property
    def analyzer(self) -> Analyzer:
        """What is known here."""
        outside = self.known if isinstance(self.known, Analyzer) else self.known.analyzer
        if isinstance(self.learned, For):
            return outside.within(self.learned.var, self.learned.min, self.learned.extent)
        return outside if self.learned is None else outside.assuming(outside.simplify(self.learned))

    def resolved(self, expr: Expr) -> Expr:
        """Return an expression without the variables of blocks, views and lets."""
        return substitute(expr, self.values)

    def over(self, loop: For) -> Place:
        """Return the place inside a loop."""
        start, extent = (ops.as_index(self.resolved(end)) for end in (loop.min, loop.extent))
        loop = loop if start is loop.min and extent is loop.extent else replace(loop, min=start, extent=extent)
        return replace(self, known=self, learned=loop, loops=(*self.loops, loop))

    def where(self, condition: Expr) -> Place:
        """Return the place that is reached only if a condition holds."""
        condition = self.resolved(condition)
        if condition is TRUE:
            return self
        return replace(self, known=self, learned=condition, conditions=(*self.conditions, condition))

    def naming(self, values: Mapping[Var, Expr]) -> Place:
        """Return the place where variables stand for values."""
        named = {var: self.resolved(ops.as_index(value) if var.is_index else value) for var, value in values.items()}
        return replace(self, known=self, learned=None, values={**self.values, **named})

    def inside(self, stmt: Stmt) -> list[tuple[Stmt, Place]]:
        """Return the statements directly inside `stmt`, which stands here, each with its place."""
        inner = self
        match stmt:
            case For():
                inner = self.over(stmt)
            case If() if stmt.otherwise is not None:
                return [(stmt.body, self.where(stmt.condition)), (stmt.otherwise, self.where(negated(stmt.condition)))]
            case If():
                inner = self.where(stmt.condition)
            case While():
                inner = replace(self.where(stmt.condition), repeats=True)
            case Let():
                inner = self.naming({stmt.var: stmt.value})
            case Allocate():
                inner = replace(self.naming({}), homes={**self.homes, **dict.fromkeys(stmt.buffers, len(self.loops))})
            case View():
                box = tuple(Range(self.resolved(span.min), self.resolved(span.extent)) for span in stmt.source.region)
                inner = self.naming(view_sizes(stmt))
                inner = replace(inner, views={**self.views, stmt.buffer: (stmt.source.buffer, box)})
            case Block():
                inner = self.where(stmt.predicate).naming({axis.var: axis.value for axis in stmt.axes})
                inner = replace(inner, blocks=(*self.blocks, stmt))
                if stmt.init is not None:
                    return [(stmt.init, inner.where(is_first_step(stmt))), (stmt.body, inner)]
        return [(child, inner) for child in children(stmt)]

    def cell(self, buffer: Buffer, indices: Sequence[Expr]) -> Cell:
        """Return the element that an access touches, in the buffer beneath any views."""
        position = [ops.as_index(self.resolved(index)) for index in indices]
        if len(position) != len(buffer.shape):
            position = _unravelled(position[0], [self.resolved(extent) for extent in buffer.shape])
        while buffer in self.views:
            buffer, box = self.views[buffer]
            padded = [ZERO] * (len(box) - len(position)) + position[max(0, len(position) - len(box)) :]
            position = [ops.as_index(span.min) + index for span, index in zip(box, padded, strict=True)]
        return buffer, tuple(position)


def _unravelled(position: Expr, shape: Sequence[Expr]) -> list[Expr]:
    indices = []
    for extent in reversed(shape[1:]):
        divisor = extent if extent is not ZERO else extent + 1
        indices.append(position % divisor)
        position = position // divisor
    return [position, *reversed(indices)] if shape else []


def view_sizes(view: View) -> dict[Var, Expr]:
    """Return the variables in a view's shape that it may bind, with the extents that they stand for."""
    used = frozenset().union(*(end.free for span in view.source.region for end in (span.min, span.extent)))
    pairs = zip(reversed(view.buffer.shape), reversed(view.source.region), strict=False)
    return {size: span.extent for size, span in pairs if isinstance(size, Var) and size not in used}


def is_first_step(block: Block) -> Expr:
    """Return the condition, in terms of its axes, under which a block runs its `init`."""
    return ops.all_of(axis.var.equal(axis.domain.min) for axis in block.axes if axis.reduces)


@dataclass(frozen=True, eq=False)
class Access:
    """A read or a write. A call that is given an address may touch any element, so it stands in a loop over all."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    writes: bool
    place: Place
    stmt: Stmt
    by_address: bool = False

    @property
    def is_inner(self) -> bool:
        """Whether the buffer is allocated inside the statement that was searched."""
        return self.buffer in self.place.homes

    def __repr__(self) -> str:
        return f"the address of {self.buffer.name}" if self.by_address else repr(Load(self.buffer, self.indices))


def places(stmt: Stmt, place: Place) -> Iterator[tuple[Stmt, Place]]:
    """Yield every statement with its place, parents first and in program order."""
    pending = [(stmt, place)]
    while pending:
        stmt, place = pending.pop()
        yield stmt, place
        pending.extend(reversed(place.inside(stmt)))


def accesses(stmt: Stmt, start: Analyzer | Place | None = None) -> list[Access]:
    """Return the accesses of a statement in program order."""
    place = start if isinstance(start, Place) else Place(start or Analyzer())
    return [access for part, at in places(stmt, place) for access in own_accesses(part, at)]


def own_accesses(stmt: Stmt, place: Place) -> list[Access]:
    """Return the accesses of `stmt` itself, reads first."""
    found: list[Access] = []
    seen: set[tuple[Expr, Place]] = set()
    roots = [stmt.value, *stmt.indices] if isinstance(stmt, Store) else list(own_expressions(stmt))
    pending = [(root, place) for root in reversed(roots)]
    while pending:
        expr, at = entry = pending.pop()
        if not expr.reads or entry in seen:
            continue
        seen.add(entry)
        if isinstance(expr, Pointer):
            found += _through_address(expr, at, stmt)
        elif isinstance(expr, Load):
            found.append(Access(*at.cell(expr.source, expr.indices), False, at, stmt))
        pending.extend(reversed(_operands(expr, at)))
    if isinstance(stmt, Store):
        found.append(Access(*place.cell(stmt.buffer, stmt.indices), True, place, stmt))
    return found


def _operands(expr: Expr, place: Place) -> list[tuple[Expr, Place]]:
    args = expr.args
    if expr.op == "if_then_else" or (expr.op == "select" and not args[0].reads):
        return [(args[0], place), (args[1], place.where(args[0])), (args[2], place.where(negated(args[0])))]
    if expr.dtype == "bool" and expr.op in ("and", "or"):
        return [(args[0], place), (args[1], place.where(args[0] if expr.op == "and" else negated(args[0])))]
    return [(arg, place) for arg in args]


def _through_address(pointer: Pointer, place: Place, stmt: Stmt) -> list[Access]:
    anywhere = [Var(f"{pointer.source.name}.{dimension}") for dimension in range(len(pointer.source.shape))]
    for var, extent in zip(anywhere, pointer.source.shape, strict=True):
        place = place.over(For(var, ZERO, extent, NOTHING))
    cell = place.cell(pointer.source, anywhere)
    return [Access(*cell, letter == "w", place, stmt, by_address=True) for letter in pointer.access]
