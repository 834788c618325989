"""A function as a tree that can be searched and edited, and the keys that follow blocks and loops through edits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tenloom.analysis.accesses import Access, Place, accesses, own_accesses
from tenloom.analysis.regions import block_reads, block_writes
from tenloom.arith.analyzer import Analyzer
from tenloom.ir.expr import Var
from tenloom.ir.stmt import (
    NOTHING,
    PROVED_SAFE,
    ROOT_ATTRS,
    Allocate,
    Block,
    Buffer,
    For,
    If,
    PrimFunc,
    Seq,
    Stmt,
    Store,
    View,
    sequence,
)
from tenloom.ir.visit import buffers_read, buffers_written, children, map_children, own_expressions, substitute_in

Edit = Callable[[Any], Stmt]


class Refusal(Exception):
    """Why a step cannot be taken, and what to do instead. The schedule adds which step it was."""


class BlockName(str):
    """A block's name, with a key that tells it from other blocks of that name. A loop's key is its variable."""

    key: object

    def __new__(cls, name: str, key: object = None) -> BlockName:
        made = super().__new__(cls, name)
        made.key = object() if key is None else key
        return made


def key_of(stmt: Stmt) -> object:
    """Return what identifies a block or a loop, whatever else about it changes."""
    if isinstance(stmt, For):
        return stmt.var
    return stmt.name.key if isinstance(stmt, Block) and isinstance(stmt.name, BlockName) else None


def with_fresh_keys(stmt: Stmt, taken: set[Var] | None = None) -> Stmt:
    """Give each block a new key, and each loop a new variable: all of them, or only those already `taken`."""
    if isinstance(stmt, For):
        if taken is None or stmt.var in taken:
            var = Var(stmt.var.name, stmt.var.dtype)
            stmt = replace(stmt, var=var, body=substitute_in(stmt.body, {stmt.var: var}))
        if taken is not None:
            taken.add(stmt.var)
    elif isinstance(stmt, Block):
        stmt = replace(stmt, name=BlockName(stmt.name))
    return map_children(stmt, lambda child: with_fresh_keys(child, taken))


@functools.lru_cache(maxsize=2048)
def _buffers_of(body: Stmt) -> tuple[frozenset[Buffer], frozenset[Buffer]]:
    return frozenset(buffers_read(body)), frozenset(buffers_written(body))


class Site:
    """A statement and where it stands."""

    def __init__(self, stmt: Stmt, parent: Site | None, tree: Tree, order: int) -> None:
        self.stmt: Any = stmt
        self.parent, self.tree = parent, tree
        self.order = self.last = order  # In program order; `last` is that of the last statement inside.
        self.children: list[Site] = []
        # The top of the nearest block around this. A block's init and its body are scopes apart.
        self.scope: Site = self if parent is None or isinstance(parent.stmt, Block) else parent.scope

    def __str__(self) -> str:
        if isinstance(self.stmt, Block):
            return f"block {self.stmt.name}"
        if isinstance(self.stmt, For):
            return f"loop {self.stmt.var.name}"
        return f"`{repr(self.stmt).splitlines()[0]}`"

    def encloses(self, other: Site) -> bool:
        """Tell whether `other` lies inside this."""
        return self.order < other.order <= self.last

    def inside(self) -> list[Site]:
        """Return everything inside this, in program order."""
        return self.tree.sites[self.order + 1 : self.last + 1]

    @functools.cached_property
    def listed(self) -> Any:
        """The statement. A block that left its reads or writes to infer has them written out."""
        stmt = self.stmt
        if isinstance(stmt, Block) and None in (stmt.reads, stmt.writes):
            return replace(stmt, reads=block_reads(stmt), writes=block_writes(stmt))
        return stmt

    @functools.cached_property
    def ancestors(self) -> tuple[Site, ...]:
        """The statements around this within its scope, outermost first."""
        return () if self.parent is None or self.scope is self else (*self.parent.ancestors, self.parent)

    @functools.cached_property
    def loops(self) -> tuple[Site, ...]:
        """The loops around this within its scope, outermost first."""
        return tuple(site for site in self.ancestors if isinstance(site.stmt, For))

    @functools.cached_property
    def place(self) -> Place:
        """What is known here. Only the loops of this scope count; the axes of blocks around it are plain variables."""
        parent = self.parent
        if parent is None:
            return Place(self.tree.analyzer)
        if self.scope is self:
            analyzer = parent.place.analyzer
            for axis in parent.stmt.axes:
                analyzer = analyzer.within(axis.var, axis.domain.min, axis.domain.extent)
            return Place(analyzer)
        if isinstance(parent.stmt, Seq):
            return parent.place
        return parent.place.inside(parent.stmt)[parent.children.index(self)][1]

    @functools.cached_property
    def units(self) -> list[Site]:
        """The blocks of this scope at or inside this, and any other statement there that touches memory itself."""
        if isinstance(self.stmt, Block):
            return [self]
        touches = isinstance(self.stmt, Store) or any(expr.reads for expr in own_expressions(self.stmt))
        return [self] * touches + [unit for child in self.children for unit in child.units]

    @functools.cached_property
    def accesses(self) -> list[Access]:
        """What a unit reads and writes of the buffers around it."""
        if not isinstance(self.stmt, Block):
            return own_accesses(self.stmt, self.place)
        outer = self.place.homes
        return [each for each in accesses(self.stmt, self.place) if each.buffer in outer or not each.is_inner]

    @functools.cached_property
    def _buffers(self) -> tuple[frozenset[Buffer], frozenset[Buffer]]:
        stmt = self.stmt
        is_leaf = isinstance(stmt, Block) and isinstance(stmt.body, Store) and isinstance(stmt.init, Store | None)
        if is_leaf and not self.tree.has_views and not any(expr.reads for expr in own_expressions(stmt)):
            parts = [_buffers_of(part) for part in children(stmt)]
            return parts[0][0] | parts[-1][0], parts[0][1] | parts[-1][1]
        read, written = ([each.buffer for each in self.accesses if each.writes is kind] for kind in (False, True))
        return frozenset(read), frozenset(written)

    @property
    def read(self) -> frozenset[Buffer]:
        """The buffers that a unit reads."""
        return self._buffers[0]

    @property
    def written(self) -> frozenset[Buffer]:
        """The buffers that a unit writes."""
        return self._buffers[1]

    def writers(self, buffer: Buffer) -> list[Site]:
        """Return the units of this scope that write a buffer."""
        return [unit for unit in self.scope.units if buffer in unit.written]

    def readers(self, buffer: Buffer) -> list[Site]:
        """Return the units of this scope, other than this one, that read a buffer."""
        return [unit for unit in self.scope.units if buffer in unit.read and unit is not self]

    def accesses_of(self, buffer: Buffer, *, writes: bool | None = None) -> list[Access]:
        """Return the accesses to one buffer by the units at or inside this."""
        units = [unit for unit in self.units if buffer in unit.read or buffer in unit.written]
        found = [each for unit in units for each in unit.accesses if each.buffer is buffer]
        return found if writes is None else [each for each in found if each.writes is writes]

    def owns(self, buffer: Buffer) -> bool:
        """Tell whether a buffer is allocated in this scope, so that nothing outside it can see the contents."""
        return any(isinstance(site.stmt, Allocate) and buffer in site.stmt.buffers for site in self.ancestors)

    def steps(self) -> list[Site]:
        """Return the statements that run one after another here, looking through allocations and views."""
        site = self
        while isinstance(site.stmt, Allocate | View):
            site = site.children[0]
        return site.children if isinstance(site.stmt, Seq) and site.children else [site]


class Tree:
    """One state of a function. Its body stands in a block named `root`."""

    def __init__(self, function: PrimFunc, root: Block, analyzer: Analyzer | None = None) -> None:
        self._signature, self._root = function, root
        if analyzer is None:
            sizes = [size for param in function.params if isinstance(param, Buffer) for size in param.shape]
            analyzer = Analyzer().with_sizes(sizes)
        self.analyzer = analyzer

    @staticmethod
    def of(function: PrimFunc) -> Tree:
        """Return the tree of a function. What was proved of it will not hold of its successors."""
        attrs = {key: value for key, value in function.attrs.items() if key not in (PROVED_SAFE, ROOT_ATTRS)}
        body = with_fresh_keys(function.body, set())
        root = Block(BlockName("root"), (), body, attrs=function.attrs.get(ROOT_ATTRS, {}))
        return Tree(replace(function, attrs=attrs), root)

    @functools.cached_property
    def function(self) -> PrimFunc:
        """The function that this stands for."""
        attrs = {**self._signature.attrs, **({ROOT_ATTRS: dict(self._root.attrs)} if self._root.attrs else {})}
        return replace(self._signature, body=self._root.body, attrs=attrs)

    @functools.cached_property
    def sites(self) -> list[Site]:
        """Every statement, in program order."""
        found: list[Site] = []
        pending: list[tuple[Stmt, Site | None]] = [(self._root, None)]
        while pending:
            stmt, parent = pending.pop()
            site = Site(stmt, parent, self, len(found))
            found.append(site)
            if parent is not None:
                parent.children.append(site)
            pending.extend([(child, site) for child in reversed(children(stmt))])
        for site in reversed(found):
            if site.children:
                site.last = site.children[-1].last
        return found

    @functools.cached_property
    def by_key(self) -> dict[object, Site]:
        """The blocks and loops."""
        return {key_of(site.stmt): site for site in self.sites if isinstance(site.stmt, Block | For)}

    @functools.cached_property
    def has_views(self) -> bool:
        """Whether any buffer is a view of another."""
        return any(isinstance(site.stmt, View) for site in self.sites)

    def find(self, stmt: Stmt) -> Site:
        """Return where a block or a loop, or a later version of it, stands here."""
        return self.by_key[key_of(stmt)]

    def blocks(self) -> Iterator[Site]:
        """Yield every block, the root first."""
        return (site for site in self.sites if isinstance(site.stmt, Block))

    def edited(self, edits: Mapping[Site, Edit] | Iterable[tuple[Site, Edit]]) -> Tree:
        """Return the tree with each edit applied to its statement, inner ones first. Emptied loops disappear."""
        at: dict[Site, list[Edit]] = {}
        for site, edit in edits.items() if isinstance(edits, Mapping) else edits:
            above: Site | None = site
            while above is not None and above not in at:
                at[above], above = [], above.parent
            at[site].append(edit)

        def rebuild(site: Site) -> Stmt:
            stmt: Stmt = site.stmt
            if site not in at:
                return stmt
            stmt = _with_children(stmt, [rebuild(child) for child in site.children])
            for edit in at[site]:
                stmt = edit(stmt)
            return stmt

        root = rebuild(self.sites[0])
        assert isinstance(root, Block)
        return Tree(self._signature, root, self.analyzer)

    def replacing(self, site: Site, stmt: Stmt) -> Tree:
        """Return the tree with one statement replaced."""
        return self.edited({site: lambda old: stmt})

    def with_signature(self, **changes: Any) -> Tree:
        """Return the tree with other parameters or requirements."""
        return Tree(replace(self._signature, **changes), self._root)


def _with_children(stmt: Any, parts: list[Stmt]) -> Stmt:
    if all(new is old for new, old in zip(parts, children(stmt), strict=True)):
        unchanged: Stmt = stmt
        return unchanged
    if isinstance(stmt, Seq):
        return sequence(parts)
    if isinstance(stmt, Block):
        return replace(stmt, init=parts[0] if len(parts) == 2 else None, body=parts[-1])
    if isinstance(stmt, If) and len(parts) == 2:
        return If(stmt.condition, *parts)
    changed: Stmt = NOTHING if parts[0] is NOTHING else replace(stmt, body=parts[0])
    return changed


def removed(stmt: Stmt) -> Stmt:
    """The edit that deletes a statement."""
    return NOTHING


def inserting(steps: list[Site], position: int, new: Stmt) -> tuple[Site, Edit]:
    """Return the edit that puts a statement among steps."""
    if position < len(steps):
        return steps[position], lambda old: sequence([new, old])
    return steps[-1], lambda old: sequence([old, new])


def allocating(scope: Site, buffer: Buffer) -> tuple[Site, Edit]:
    """Return the edit that gives a scope one more buffer. It goes last among the edits of one step."""
    while isinstance(scope.stmt, View):
        scope = scope.children[0]

    def allocate(old: Stmt) -> Stmt:
        return replace(old, buffers=(*old.buffers, buffer)) if isinstance(old, Allocate) else Allocate((buffer,), old)

    return scope, allocate


def releasing(user: Site, buffer: Buffer) -> tuple[Site, Edit]:
    """Return the edit that drops the allocation of a buffer that `user` has."""

    def release(old: Allocate) -> Stmt:
        kept = tuple(each for each in old.buffers if each is not buffer)
        return Allocate(kept, old.body, {each: old.windows[each] for each in kept if each in old.windows})

    home = next(site for site in user.ancestors if isinstance(site.stmt, Allocate) and buffer in site.stmt.buffers)
    return home, release if len(home.stmt.buffers) > 1 else lambda old: old.body


def step_holding(steps: list[Site], site: Site) -> int:
    """Return the position of the step that a statement is, or is in."""
    return next(position for position, step in enumerate(steps) if step.order <= site.order <= step.last)


def shared_loops(*sites: Site) -> list[Site]:
    """Return the loops that are around every one of some statements."""
    return [loop for loop in sites[0].loops if all(loop.encloses(site) for site in sites[1:])]
