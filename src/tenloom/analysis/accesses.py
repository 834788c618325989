"""Lists what a statement reads and writes, in terms of loop variables and of the buffers beneath views."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.analysis.layout import unravelled
from tenloom.arith.analyzer import Analyzer, negated
from tenloom.ir import ops
from tenloom.ir.branches import shared_conditionals
from tenloom.ir.expr import CONDITIONALS, ONE, TRUE, ZERO, Expr, Load, Pointer, Var
from tenloom.ir.matrices import only_reads, sets_whole_tile
from tenloom.ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Buffer,
    BufferRegion,
    Evaluate,
    For,
    If,
    Let,
    PrimFunc,
    Range,
    Stmt,
    Store,
    View,
    While,
    guarded,
    sequence,
)
from tenloom.ir.visit import children, map_children, own_expressions, rewrite, rewrite_loads, substitute, substitute_in

Cell = tuple[Buffer, tuple[Expr, ...]]

# A number that only running the program would tell.
_UNKNOWN = ops.as_index(Load(Buffer("unknown", (), "int64"), ()))

# Walks of one function, and of the versions that a schedule makes of it, share analyzers and so their answers.
_within = functools.lru_cache(maxsize=256)(Analyzer.within)


@functools.lru_cache(maxsize=256)
def _assuming(outside: Analyzer, condition: Expr) -> Analyzer:
    return outside.assuming(outside.simplify(condition))


@dataclass(frozen=True, eq=False)
class Place:
    """A point of a program: the loops around it, and what its names stand for.

    A `While` counts as a loop of unknown length, and a `Let` that reads memory as one step at an unknown value.
    """

    outer: Place | Analyzer  # The place around this one, or what is known at the start.
    learned: For | Expr | None = None
    fork: If | None = None  # The choice whose two branches are the places directly inside this one.
    loops: tuple[For, ...] = ()  # Resolved copies, shared by exactly the places inside one loop.
    owners: tuple[Stmt, ...] = ()  # The statement that each loop stands for.
    conditions: tuple[Expr, ...] = ()
    blocks: tuple[Block, ...] = ()
    values: Mapping[Var, Expr] = field(default_factory=dict)
    fetched: Mapping[Var, Expr] = field(default_factory=dict)  # The lets that read memory.
    views: Mapping[Buffer, tuple[Buffer, tuple[Range, ...]]] = field(default_factory=dict)
    homes: Mapping[Buffer, int] = field(default_factory=dict)  # How many loops lie outside each allocation.

    @staticmethod
    def at_entry(function: PrimFunc) -> Place:
        """Return the place of a function's body."""
        sizes = [extent for param in function.params if isinstance(param, Buffer) for extent in param.shape]
        return Place(Analyzer().with_sizes(sizes).assuming(*(each.condition for each in function.requirements)))

    @functools.cached_property
    def analyzer(self) -> Analyzer:
        """What is known here."""
        outside = self.outer if isinstance(self.outer, Analyzer) else self.outer.analyzer
        if isinstance(self.learned, For):
            return _within(outside, self.learned.var, self.learned.min, self.learned.extent)
        return outside if self.learned is None else _assuming(outside, self.learned)

    def lineage(self) -> list[Place]:
        """Return the places from the outermost to this one."""
        chain = [self]
        while isinstance(outer := chain[-1].outer, Place):
            chain.append(outer)
        return chain[::-1]

    def at_depth(self, depth: int) -> Place:
        """Return the place just inside the first `depth` loops."""
        return next(place for place in self.lineage() if len(place.loops) == depth)

    def resolved(self, expr: Expr) -> Expr:
        """Return an expression in terms of the loops' variables."""
        return substitute(expr, self.values)

    def expanded(self, expr: Expr) -> Expr:
        """Like `resolved`, but also spell out the lets that read memory, and look beneath views."""
        return self._beneath_views(substitute(self.resolved(expr), self.fetched))

    def _beneath_views(self, expr: Expr) -> Expr:
        if not self.views:
            return expr
        return rewrite_loads(expr, lambda load: load.moved(*self.cell(load.source, load.indices)))

    def _derived(self, learned: For | Expr | None = None, fork: If | None = None, **changes: Any) -> Place:
        return replace(self, outer=self, learned=learned, fork=fork, **changes)

    def over(self, var: Var, start: Expr, extent: Expr, owner: Stmt = NOTHING) -> Place:
        """Return the place inside a loop."""
        loop = For(var, ops.as_index(self.resolved(start)), ops.as_index(self.resolved(extent)), NOTHING)
        if isinstance(owner, For):
            loop = replace(loop, kind=owner.kind, thread=owner.thread, origin=owner.origin)
        return self._derived(loop, loops=(*self.loops, loop), owners=(*self.owners, owner))

    def where(self, condition: Expr) -> Place:
        """Return the place that is reached only if a condition holds."""
        condition = self.resolved(condition)
        return self if condition is TRUE else self._derived(condition, conditions=(*self.conditions, condition))

    def _naming(self, values: Mapping[Var, Expr], **changes: Any) -> Place:
        named = {var: self.resolved(ops.as_index(value) if var.is_index else value) for var, value in values.items()}
        return self._derived(values={**self.values, **named}, **changes)

    def inside(self, stmt: Stmt) -> list[tuple[Stmt, Place]]:
        """Return the statements directly inside `stmt`, which stands here, each with its place."""
        inner = self
        match stmt:
            case For():
                inner = self.over(stmt.var, stmt.min, stmt.extent, stmt)
            case If() if stmt.otherwise is not None:
                fork = self._derived(fork=stmt)
                return [(stmt.body, fork.where(stmt.condition)), (stmt.otherwise, fork.where(negated(stmt.condition)))]
            case If():
                inner = self.where(stmt.condition)
            case While():
                inner = self.over(Var("turn"), ZERO, _UNKNOWN, stmt).where(stmt.condition)
            case Let() if stmt.value.reads:
                fetched = {**self.fetched, stmt.var: self.expanded(stmt.value)}
                inner = self.over(stmt.var, _UNKNOWN, ONE, stmt)._derived(fetched=fetched)
            case Let():
                inner = self._naming({stmt.var: stmt.value})
            case Allocate():
                inner = self._derived(homes={**self.homes, **dict.fromkeys(stmt.buffers, len(self.loops))})
            case View():
                box = tuple(Range(self.resolved(span.min), self.resolved(span.extent)) for span in stmt.source.region)
                inner = self._naming(view_sizes(stmt), views={**self.views, stmt.buffer: (stmt.source.buffer, box)})
            case Block():
                values = {axis.var: axis.value for axis in stmt.axes}
                inner = self.where(stmt.predicate)._naming(values, blocks=(*self.blocks, stmt))
                if stmt.init is not None:
                    return [(stmt.init, inner.where(is_first_step(stmt))), (stmt.body, inner)]
        return [(child, inner) for child in children(stmt)]

    def map_inside(self, stmt: Stmt, change: Callable[[Stmt, Place], Stmt]) -> Stmt:
        """Rebuild `stmt`, which stands here, with `change` applied to the statements directly inside it."""
        inner = iter(self.inside(stmt))
        return map_children(stmt, lambda child: change(*next(inner)))

    def cell(self, buffer: Buffer, indices: Sequence[Expr]) -> Cell:
        """Return the element that an access touches, in the buffer beneath any views."""
        position = [ops.as_index(self.resolved(index)) for index in indices]
        if len(position) != len(buffer.shape):
            position = list(unravelled([_unchecked(position[0])], [self.resolved(each) for each in buffer.shape]))
        while buffer in self.views:
            buffer, box = self.views[buffer]
            padded = [ZERO] * (len(box) - len(position)) + position[max(0, len(position) - len(box)) :]
            position = [ops.as_index(span.min) + index for span, index in zip(box, padded, strict=True)]
        return buffer, tuple(map(_unchecked, position))


def _unchecked(index: Expr) -> Expr:
    """Look through run-time checks: an access that fails one does not happen."""
    if not index.reads:
        return index
    return rewrite(index, lambda part: ops.as_index(part.args[0]) if part.op == "checked" else part)


def shared_place(a: Place, b: Place) -> Place:
    """Return the innermost place around both of two that one walk found."""
    return [one for one, other in zip(a.lineage(), b.lineage(), strict=False) if one is other][-1]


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
    pending = [(root, place, frozenset[Expr]()) for root in reversed(roots)]
    while pending:
        expr, at, settled = pending.pop()
        if not expr.reads or (expr, at) in seen or expr in settled:
            continue
        seen.add((expr, at))
        if isinstance(expr, Pointer):
            found += _through_address(expr, at, stmt)
        elif isinstance(expr, Load):
            found.append(Access(*at.cell(expr.source, expr.indices), False, at, stmt))
        shared = shared_conditionals(expr) if expr.op in CONDITIONALS else []
        inside = settled.union(shared) if shared else settled
        pending += [(*operand, inside) for operand in reversed(_operands(expr, at))]
        pending += [(part, at, settled) for part in reversed(shared)]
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
    whole = pointer.source._whole()
    # Fragments are passed as "rw". Threads can have their own only if what each instruction does to them is known.
    if isinstance(stmt, Evaluate) and pointer.source in place.views and sets_whole_tile(stmt.value, pointer.source):
        return [replace(anywhere_in(whole, True, place, stmt), by_address=False)]
    if isinstance(stmt, Evaluate) and only_reads(stmt.value, pointer.source):
        return [anywhere_in(whole, False, place, stmt)]
    return [anywhere_in(whole, letter == "w", place, stmt) for letter in pointer.access]


def anywhere_in(box: BufferRegion, writes: bool, place: Place, stmt: Stmt) -> Access:
    """Return an access that may touch any element of a box."""
    offsets = [Var(f"{box.buffer.name}.{dimension}") for dimension in range(len(box.region))]
    for var, span in zip(offsets, box.region, strict=True):
        place = place.over(var, ZERO, span.extent)
    indices = [span.min + var for var, span in zip(offsets, box.region, strict=True)]
    return Access(*place.cell(box.buffer, indices), writes, place, stmt, by_address=True)


def without_blocks(stmt: Stmt) -> Stmt:
    """Return what a statement does in terms of its loops alone, so that how it binds axes does not count."""
    if not isinstance(stmt, Block):
        return map_children(stmt, without_blocks)
    body = without_blocks(stmt.body)
    if stmt.init is not None:
        body = sequence([guarded(is_first_step(stmt), without_blocks(stmt.init)), body])
    return guarded(stmt.predicate, substitute_in(body, {axis.var: axis.value for axis in stmt.axes}))
