"""Collects a host program's statements, and tracks which symbolic dimensions are known and where scratch goes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError, TargetError
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.printer import plainly
from tenloom.ir.stmt import Requirement
from tenloom.model.host import (
    Arena,
    Bind,
    Cell,
    Copy,
    HostProgram,
    Kind,
    Region,
    Require,
    Reserve,
    Statement,
    Storage,
    Value,
)
from tenloom.passes.overflow import overflow_guard
from tenloom.relay.types import TensorType
from tenloom.runtime.program import SCRATCH_HEADER
from tenloom.target.machine import Machine


def guards(*exprs: Expr) -> list[Statement]:
    """Return the run-time checks that some dimensions and conditions can be computed in 64 bits."""
    found = overflow_guard(exprs)
    return [] if found is None else [Require(found.condition, (found.message,))]


def allocates(machine: Machine) -> bool:
    """Tell whether a model can allocate memory as it runs."""
    return not machine.is_plain_c


def sizes_in(kinds: Iterable[TensorType]) -> frozenset[Var]:
    """Return the symbolic dimensions that some types mention."""
    return frozenset().union(*(size.free for kind in kinds for size in kind.shape))


@dataclass
class _Scope:
    """The whole model, one side of a branch, or a loop's body."""

    statements: list[Statement]
    known: frozenset[Var]
    pending: list[Requirement]
    stretches: list[tuple[frozenset[Var], Arena]] = field(default_factory=list)
    made: set[Storage] = field(default_factory=set)
    checked: set[Expr] = field(default_factory=set)


class HostWriter:
    """Plain C cannot allocate as it runs. It has one arena, which is planned from the inputs' sizes."""

    def __init__(self, machine: Machine, inputs: Sequence[TensorType], requirements: Iterable[Requirement]) -> None:
        self.program, self.machine = HostProgram(), machine
        self.allocates = allocates(machine)
        self.input_sizes = sizes_in(inputs)
        self.cell_counts = {False: SCRATCH_HEADER, True: 0}
        self.from_data: set[Var] = set()
        self.regions: list[Region] = []
        self._scope = _Scope(self.program.checks, self.input_sizes, list(requirements))
        self._check_requirements()
        self._scope.statements = self.program.body
        self._scope.stretches.append((self.input_sizes, self.program.arena))

    def emit(self, *statements: Statement) -> None:
        """Add statements."""
        self._scope.statements += statements

    def need_allocation(self, origin: str, what: str) -> None:
        """Refuse something that plain C cannot do."""
        if not self.allocates:
            where = "in plain C, where all memory is fixed"
            raise TargetError.here(f"{origin}: {what} is not supported {where}", "Compile it for a CPU or a GPU.")

    def need_known(self, sizes: Iterable[Var]) -> None:
        """Refuse a size that nothing has defined."""
        for var in set(sizes) - self._scope.known:
            raise ProgramError.here(f"the size {var.name} is not a dimension of any input", "Give it a value.")

    def knows(self, sizes: Iterable[Var]) -> bool:
        """Tell whether some sizes all have their values by now."""
        return self._scope.known.issuperset(sizes)

    def cells(self, count: int, *, is_state: bool = False) -> list[Cell]:
        """Return new, consecutive cells."""
        self.cell_counts[is_state] = (first := self.cell_counts[is_state]) + count
        return [Cell(is_state, first + at) for at in range(count)]

    def region(self, *, is_state: bool = False) -> Region:
        """Return a new region."""
        self.regions.append(Region(*self.cells(2, is_state=is_state)[0]))
        return self.regions[-1]

    def reserve(self, region: Region, size: Expr, owner: str, kept: Expr = ZERO) -> None:
        """Make room in a region."""
        self.emit(*guards(size), Reserve(region, size, owner, kept))

    def _check_requirements(self) -> None:
        scope = self._scope
        due = [each for each in scope.pending if each.condition.free <= scope.known and each.condition is not TRUE]
        scope.pending = [each for each in scope.pending if not each.condition.free <= scope.known]
        self.emit(*guards(*(each.condition for each in due)))
        for each in due:
            self.require(each.condition, each.message)

    def require(self, condition: Expr, message: str) -> None:
        """Check a condition. The message gives the values of sizes that the caller cannot see."""
        shown = sorted(condition.free - self.input_sizes, key=lambda var: var.serial)[:2]
        labels = [f"{joint} {var.name} is " for joint, var in zip((", but", " and"), shown, strict=False)]
        first, *rest = [*labels, ""]
        kind = "argument" if self.from_data.isdisjoint(condition.free) else "data"
        self.emit(Require(condition, (plainly(message) + first, *rest), tuple(shown), kind))

    def require_extents(self, kind: TensorType, origin: str) -> None:
        """Check that no extent of a result is negative, which its kernel takes for granted."""
        scope = self._scope
        for size in kind.shape:
            if not size.args or (condition := size >= 0) in scope.checked:
                continue
            scope.checked.add(condition)
            if not Analyzer().holds(condition):
                statements = scope.statements
                if statements is self.program.body and size.free <= self.input_sizes:
                    scope.statements = self.program.checks  # Before the caller allocates the outputs.
                self.emit(*guards(condition))
                self.require(condition, f"{origin} makes {kind}, so it needs {condition}")
                scope.statements = statements

    def defined(self, sizes: Iterable[Var]) -> None:
        """Begin a stretch in which some more sizes are known."""
        scope = self._scope
        scope.known |= frozenset(sizes)
        self._check_requirements()
        if self.allocates:
            scope.stretches.append((scope.known, Arena(self.region())))
            self.emit(scope.stretches[-1][1])

    def load(self, cells: dict[Var, Cell]) -> None:
        """Give sizes the values that were stored for them."""
        if cells:
            self.emit(*(Bind(var, cell) for var, cell in cells.items()))
            self.defined(cells)

    @contextlib.contextmanager
    def nested(self, requirements: Iterable[Requirement] = ()) -> Iterator[list[Statement]]:
        """Collect the statements of a branch or a loop in a list of their own."""
        outer, self._scope = self._scope, _Scope([], self._scope.known, list(requirements))
        yield self._scope.statements
        self.finish_scope()
        self._scope = outer

    def finish_scope(self) -> None:
        """Refuse requirements on sizes that were never defined."""
        self.need_known(var for each in self._scope.pending for var in each.condition.free)

    def scratch(self, kind: TensorType, origin: str) -> Value:
        """Return a temporary. It joins the earliest arena that knows its size, so that most can share memory."""
        sizes, arena = sizes_in([kind]), self.program.arena
        self.need_known(sizes)
        if sizes and self.allocates:
            arena = next(arena for known, arena in self._scope.stretches if sizes <= known)
        elif not sizes <= self.input_sizes:
            self.need_allocation(origin, "a shape that changes from trip to trip")
        storage = Storage(Kind.SCRATCH, kind, home=arena)
        self._scope.made.add(storage)
        return Value(storage, kind)

    def copy(self, target: Storage, value: Value, offset: Expr = ZERO) -> None:
        """Copy a tensor to some bytes into another."""
        self.program.feeds.setdefault(target, []).append(value.storage)
        self.emit(Copy(target, value.storage, value.type._bytes(), offset))

    def redirect(self, value: Value, target: Storage) -> bool:
        """Have a tensor made in another's memory, if it is a temporary of this scope. Tell whether it is."""
        if value.storage not in self._scope.made or not isinstance(value.storage.home, Arena):
            return False
        value.storage.home = target
        self.program.feeds.setdefault(target, []).append(value.storage)
        return True
