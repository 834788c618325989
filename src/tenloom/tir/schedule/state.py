"""A view of a schedule's functions: where each block and loop stands, and which blocks depend on which."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tenloom.base.errors import ScheduleError
from tenloom.ir.stmt import Block, For, IRModule
from tenloom.tir.schedule import queries
from tenloom.tir.schedule.handles import Identity
from tenloom.tir.schedule.tree import Site, Tree, key_of


class StmtSRef(Identity):
    """A reference to a block or a loop of one schedule. It follows the statement through later steps."""

    def __init__(self, state: ScheduleState, function: str, key: object) -> None:
        self._state, self._function, self._key = state, function, key

    @property
    def _site(self) -> Site | None:
        return self._state._trees()[self._function].by_key.get(self._key)

    @property
    def stmt(self) -> Block | For | None:
        """The block or the loop as it now is, or None if it no longer exists."""
        return None if self._site is None else self._site.listed

    @property
    def parent(self) -> StmtSRef | None:
        """The nearest block or loop around it."""
        above = None if self._site is None else self._site.parent
        while above is not None and not isinstance(above.stmt, Block | For):
            above = above.parent
        return None if above is None else self._state._reference(self._function, above)


class DepKind(enum.IntEnum):
    """Read after write, write after write, or write after read."""

    RAW = 0
    WAW = 1
    WAR = 2


class Dependency(NamedTuple):
    """Two blocks that use one buffer, `src` first."""

    src: StmtSRef
    dst: StmtSRef
    kind: DepKind


class BlockScope(NamedTuple):
    """The dependencies among the outermost blocks inside a block."""

    dependencies: tuple[Dependency, ...]

    def get_deps_by_src(self, block: StmtSRef) -> list[Dependency]:
        """Return those in which a block comes first."""
        return [each for each in self.dependencies if each.src is block]

    def get_deps_by_dst(self, block: StmtSRef) -> list[Dependency]:
        """Return those in which a block comes second."""
        return [each for each in self.dependencies if each.dst is block]


def _dependencies(scope: Site) -> Iterator[tuple[Site, Site, DepKind]]:
    for first, second in itertools.combinations(queries.child_blocks(scope), 2):
        for kind, earlier, later in (
            (DepKind.RAW, first.written, second.read),
            (DepKind.WAW, first.written, second.written),
            (DepKind.WAR, first.read, second.written),
        ):
            if not earlier.isdisjoint(later):
                yield first, second, kind


class ScheduleState:
    """What `Schedule.state` gives. Only the schedule's steps change it."""

    def __init__(self, trees: Callable[[], Mapping[str, Tree]], module: Callable[[], IRModule]) -> None:
        self._trees, self._module = trees, module
        self._references: dict[tuple[str, object], StmtSRef] = {}

    @property
    def mod(self) -> IRModule:
        """The functions as they now are."""
        return self._module()

    def _reference(self, function: str, site: Site) -> StmtSRef:
        key = key_of(site.stmt)
        return self._references.setdefault((function, key), StmtSRef(self, function, key))

    def get_sref(self, stmt: Block | For) -> StmtSRef | None:
        """Return the reference to a block or a loop, or None if it is in none of the functions."""
        for function, tree in self._trees().items():
            # A block of the input has no key yet.
            alike = (each for each in tree.blocks() if each.stmt.same_as(stmt))
            if site := tree.by_key.get(key_of(stmt)) or next(alike, None):
                return self._reference(function, site)
        return None

    def get_block_scope(self, block_sref: StmtSRef) -> BlockScope:
        """Return the dependencies among the blocks inside a block."""
        site = block_sref._site if isinstance(block_sref, StmtSRef) and block_sref._state is self else None
        if site is None or not isinstance(site.stmt, Block):
            raise ScheduleError.here("get_block_scope needs a reference to a block of this schedule", "Use get_sref.")
        function = block_sref._function
        return BlockScope(
            tuple(
                Dependency(self._reference(function, first), self._reference(function, second), kind)
                for first, second, kind in _dependencies(site)
            )
        )
