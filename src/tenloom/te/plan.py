"""The immutable record of how one stage is to run, and the arithmetic of its splits and fusions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tenloom.ir import ops
from tenloom.ir.expr import ONE, TRUE, Expr, IntImm
from tenloom.ir.stmt import LoopKind
from tenloom.te.axis import IterVar
from tenloom.te.scan import ScanOp
from tenloom.te.tensor import ComputeOp, Operation, Tensor

if TYPE_CHECKING:
    from tenloom.te.intrinsic import TensorIntrin
    from tenloom.te.layouts import StorageLayout
    from tenloom.te.stage import Stage


@dataclass(frozen=True, eq=False)
class Split:
    """`parent = outer * extent(inner) + inner`. Exactly one of `factor` and `nparts` is set."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: Expr | None
    nparts: Expr | None
    exact: bool = False  # Whether `inner` has the extent `factor` even if `parent` is shorter.
    divides: bool = False  # Whether the split was promised to leave no tail.


@dataclass(frozen=True, eq=False)
class Fuse:
    """`fused` counts through `parts` in row-major order. With no parts it runs once."""

    parts: tuple[IterVar, ...]
    fused: IterVar


@dataclass(frozen=True)
class Attachment:
    """A loop of another stage, and the call that chose it."""

    stage: Stage
    axis: IterVar
    origin: str


@dataclass(frozen=True, eq=False)
class Prefetch:
    """A tensor to prefetch in a loop: what is read `ahead` iterations later, or else what `position` sweeps."""

    tensor: Tensor
    loop: IterVar
    ahead: Expr
    position: tuple[Expr | None, ...] | None
    origin: str


@dataclass(frozen=True)
class Marks:
    """What has been asked of one loop."""

    kind: LoopKind = LoopKind.SERIAL
    origin: str = ""
    pragmas: Mapping[str, Any] = field(default_factory=dict)
    thread: IterVar | None = None
    intrinsic: TensorIntrin | None = None


@dataclass(frozen=True, eq=False)
class StorePredicate:
    """The threads that store a stage's result."""

    condition: Expr
    origin: str


@dataclass(frozen=True)
class Buffering:
    """Storage that outlives one iteration: `primitive` is double_buffer, pipeline or rolling_buffer."""

    primitive: str
    origin: str
    copies: int = 2  # Unless it rolls.
    ahead: int = 1  # How many iterations early each is filled.


@dataclass(frozen=True)
class Plan:
    """Everything that has been decided about a stage."""

    op: Operation
    leaves: tuple[IterVar, ...]
    relations: tuple[Split | Fuse, ...] = ()
    marks: Mapping[IterVar, Marks] = field(default_factory=dict)
    attachment: Attachment | None = None
    inlined: bool = False
    scope: str = ""
    prefetches: tuple[Prefetch, ...] = ()
    alignments: tuple[tuple[int, int, int], ...] = ()
    layout: StorageLayout | None = None
    buffering: Buffering | None = None
    store_predicate: StorePredicate | None = None
    group: Stage | None = None
    threads: int = 0  # For an extern that is launched on a GPU, those of a block.
    padded: bool = False  # Whether it computes whole tiles, so that every thread of a GPU does the same work.


def root_axes(op: Operation) -> tuple[IterVar, ...]:
    """Return an operation's axes, spatial ones first: the loops of its plain schedule."""
    if isinstance(op, ScanOp):
        return (op.scan_axis,)
    return (*op.axis, *op.reduce_axis) if isinstance(op, ComputeOp) else ()


def first_plan(op: Operation) -> Plan:
    """Return the plan that a stage starts with: plain loops, around any intrinsic that its definition calls."""
    if not isinstance(op, ComputeOp) or op.called is None:
        return Plan(op, root_axes(op))
    intrinsic, spatial, reducing = op.called
    outer, inner = [*op.axis[:spatial], *op.reduce_axis[:reducing]], [*op.axis[spatial:], *op.reduce_axis[reducing:]]
    once = () if inner else (Fuse((), IterVar("singleton", None)),)
    inner += [each.fused for each in once]
    return Plan(op, (*outer, *inner), once, {inner[0]: Marks(origin=op.line, intrinsic=intrinsic)})


class Tiling:
    """A stage's splits and fusions, applied to given extents of its root axes.

    Positions here count from zero, wherever an axis really starts.
    """

    def __init__(
        self,
        relations: Sequence[Split | Fuse],
        root_extents: Mapping[IterVar, Expr],
        simplify: Callable[[Expr], Expr],
    ) -> None:
        self._relations, self._simplify = relations, simplify
        self._even: set[Split] = set()
        self.extents = extents = dict(root_extents)
        for relation in relations:
            if isinstance(relation, Fuse):
                # Two negative extents, both meaning "empty", must not make a positive product.
                sizes = [ops.binary("max", extents[part], 0) for part in relation.parts]
                extents[relation.fused] = simplify(ops.product(sizes))
                continue
            whole = extents[relation.parent]
            given = relation.factor if relation.factor is not None else relation.nparts
            assert given is not None
            if isinstance(whole, IntImm) and isinstance(given, IntImm) and 0 < whole.value < given.value:
                given = whole if relation.factor is not None and not relation.exact else given
            is_even = relation.divides and simplify((whole % given).equal(0)) is TRUE
            other = simplify(whole // given if is_even else ops.ceildiv(whole, given))
            self._even |= {relation} if is_even else set()
            pair = (other, given) if relation.factor is not None else (given, other)
            extents[relation.outer], extents[relation.inner] = pair

    def from_leaves(self, known: Mapping[IterVar, Expr]) -> dict[IterVar, Expr]:
        """Extend the positions of the leaves to every axis. A position that is given is kept."""
        positions = dict(known)
        for relation in reversed(self._relations):
            if isinstance(relation, Split):
                joined = positions[relation.outer] * self.extents[relation.inner] + positions[relation.inner]
                positions.setdefault(relation.parent, joined)
                continue
            rest = positions[relation.fused]
            for part in reversed(relation.parts[1:]):
                extent = self._divisor(part)
                positions.setdefault(part, rest % extent)
                rest = rest // extent
            if relation.parts:
                positions.setdefault(relation.parts[0], rest)
        return positions

    def from_roots(self, known: Mapping[IterVar, Expr]) -> dict[IterVar, Expr]:
        """Extend the positions of the root axes to every axis."""
        positions = dict(known)
        for relation in self._relations:
            if isinstance(relation, Split):
                whole, size = positions[relation.parent], self._divisor(relation.inner)
                positions[relation.outer], positions[relation.inner] = whole // size, whole % size
            else:
                parts = [positions[part] for part in relation.parts]
                positions[relation.fused] = ops.row_major(parts, [self.extents[part] for part in relation.parts])
        return positions

    def _divisor(self, axis: IterVar) -> Expr:
        extent = self.extents[axis]
        return ONE if isinstance(extent, IntImm) and extent.value == 0 else extent

    def tail_guards(self, positions: Mapping[IterVar, Expr], *, reduces: bool) -> list[Expr]:
        """Return the conditions that stop uneven splits of spatial, or of reduction, axes."""
        return [
            positions[relation.parent] < self.extents[relation.parent]
            for relation in reversed(self._relations)
            if isinstance(relation, Split) and relation.parent.reduces == reduces and relation not in self._even
        ]

    def covered_by(self, leaves: Sequence[IterVar]) -> list[IterVar]:
        """Return every axis that runs through its whole extent as `leaves` run through theirs."""
        covered = dict.fromkeys(leaves)
        for relation in reversed(self._relations):
            if isinstance(relation, Fuse) and relation.fused in covered:
                covered.update(dict.fromkeys(relation.parts))
            elif isinstance(relation, Split) and relation.outer in covered and relation.inner in covered:
                covered[relation.parent] = None
        return list(covered)
