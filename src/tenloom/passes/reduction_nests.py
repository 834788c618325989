"""Finds the loops that only accumulate into a tile of elements, so that a pass can add code before and after them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tenloom.analysis.threads import is_thread_loop, is_virtual
from tenloom.ir import ops
from tenloom.ir.accumulation import store_to, update_in_float32
from tenloom.ir.calls import barrier
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Pointer, Var
from tenloom.ir.stmt import (
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    Range,
    Stmt,
    Store,
    While,
    sequence,
)
from tenloom.ir.visit import (
    buffers_written,
    children,
    exchanged,
    loads,
    map_children,
    own_expressions,
    statements,
    substitute,
    substitute_in,
)

_IN_ORDER = (LoopKind.SERIAL, LoopKind.UNROLLED, LoopKind.LANE_REDUCED)


@dataclass(frozen=True)
class ReductionNest:
    """A loop in which nothing but one block touches that block's accumulators."""

    block: Block
    cells: dict[Load, Load]  # Each accumulator as the block writes it, and in terms of the loops.
    steps: list[For]  # The loops that revisit the tile, outermost first. The first is the nest's own.
    tile: list[For]  # The other loops on the way to the block.
    exists: Expr  # Which iterations of the tile have an element.
    sizes: frozenset[Var]
    in_kernel: bool

    def temporary(self, cell: Load, suffix: str, dtype: str = "float32") -> Load:
        """Return an element of a new buffer that has one for each of an accumulator's in the tile."""
        name, scope = f"{cell.source.name}.{suffix}", "local" if self.in_kernel else "global"
        moving = [loop for loop in self.tile if loop.var in self.cells[cell].free]
        if all(loop.extent.free <= self.sizes and not loop.extent.reads for loop in moving):
            shape = tuple(ops.binary("max", loop.extent, 0) for loop in moving)
            return Load(Buffer(name, shape, dtype, scope), [loop.var - loop.min for loop in moving])
        return Load(Buffer(name, cell.source.shape, dtype, scope), self.cells[cell].indices)

    def reducing_into(self, temporaries: Sequence[Load], update: Callable[[Sequence[Load]], Stmt]) -> Stmt:
        """Return the nest's loop with another update, of some temporaries, that reduces over the nest's steps alone."""
        # `promote_accumulators` wants the block's spatial axes to be the indices of its accumulator.
        axes: dict[Expr, BlockAxis] = {}
        for each in temporaries:
            for index, extent in zip(each.indices, each.source.shape, strict=True):
                axes.setdefault(index, BlockAxis(Var(f"v{len(axes)}"), Range(ZERO, extent), index))
        steps = [BlockAxis(Var(f"v{k.var.name}"), Range(k.min, k.extent), k.var, reduces=True) for k in self.steps]
        body = update([Load(each.source, [axes[at].var for at in each.indices]) for each in temporaries])
        body = substitute_in(body, {axis.var: axis.value for axis in self.block.axes})
        return exchanged(self.steps[0], self.block, replace(self.block, axes=(*axes.values(), *steps), body=body))

    def accumulating_in(self, temporaries: Mapping[Load, Load]) -> Stmt:
        """Return the nest's loop with its block reducing into a float32 temporary for each accumulator."""

        def update(own: Sequence[Load]) -> Stmt:
            inside = dict(zip(temporaries, own, strict=True))
            return update_in_float32(self.block.body, inside, lambda cell, value: store_to(inside[cell], value))

        return self.reducing_into(list(temporaries.values()), update)

    def over_tile(self, body: Stmt, suffix: str, within: For | None = None) -> Stmt:
        """Return loops that run a statement once for each element of the tile, or of its part within a step."""
        inside = set(statements(within or self.steps[0]))
        body = Block(f"{self.block.name}_{suffix}", (), body, self.exists)
        for loop in filter(inside.__contains__, reversed(self.tile)):
            body = replace(loop, body=body, pragmas={})
        return body

    def between(self, buffers: Sequence[Buffer], before: Stmt, loop: Stmt, after: Stmt) -> Stmt:
        """Return the nest's loop with statements around it."""
        # If threads wait for each other in the loop, they may count on its results afterwards.
        waits = any(isinstance(stmt, Evaluate) and stmt.value.op == "barrier" for stmt in statements(loop))
        barriers = [Evaluate(barrier())] if waits and self.in_kernel else []
        return Allocate(tuple(buffers), sequence([before, loop, after, *barriers]))


def _paths(stmt: Stmt, ends: Mapping[Stmt, object]) -> Iterator[list[Stmt]]:
    """Yield the statements on the way to each of some blocks, unless it leads through a choice or a `While`."""
    if stmt in ends:
        yield [stmt]
    elif not isinstance(stmt, While) and not (isinstance(stmt, If) and stmt.otherwise is not None):
        yield from ([stmt, *path] for child in children(stmt) for path in _paths(child, ends))


def _is_private(loop: For, block: Block, cells: Sequence[Load]) -> bool:
    """Tell whether, inside a loop, only one block touches some buffers, and only at those elements."""
    buffers, inside = {cell.source for cell in cells}, list(statements(loop))
    own = {id(stmt) for stmt in statements(block.body)}
    for stmt in inside:
        touched = [load for load in loads(*own_expressions(stmt)) if not isinstance(load, Pointer) or load.access]
        touched += [Load(stmt.buffer, stmt.indices)] if isinstance(stmt, Store) else []
        if any(load.source in buffers and (id(stmt) not in own or load not in set(cells)) for load in touched):
            return False
        if isinstance(stmt, Allocate) and not buffers.isdisjoint(stmt.buffers):
            return False
    return sum(stmt is block for stmt in inside) == 1


def _nest(
    path: list[Stmt], accumulators: Sequence[Load], sizes: frozenset[Var], in_kernel: bool
) -> ReductionNest | None:
    loop, block = path[0], path[-1]
    assert isinstance(loop, For)
    assert isinstance(block, Block)
    values: dict[Var, Expr] = {}
    loops, conditions, named, reducing = list[For](), list[tuple[Expr, bool]](), set[Var](), set[Var]()
    for stmt in path:
        if isinstance(stmt, For):
            loops.append(stmt)
        elif isinstance(stmt, Let):
            named.add(stmt.var)
        elif isinstance(stmt, If | Block):
            condition = substitute(stmt.condition if isinstance(stmt, If) else stmt.predicate, values)
            conditions += [(part, isinstance(stmt, Block)) for part in ops.conjuncts(condition)]
        if isinstance(stmt, Block):
            values |= {axis.var: substitute(axis.value, values) for axis in stmt.axes}
            reducing.update(*(values[axis.var].free for axis in stmt.axes if axis.reduces))
    cells = {cell: Load(cell.source, [substitute(at, values) for at in cell.indices]) for cell in accumulators}
    placing = frozenset().union(*(cell.free for cell in cells.values()))
    steps = [each for each in loops if each.var not in placing and each.extent is not ONE and each.kind in _IN_ORDER]
    tile = [each for each in loops if each not in steps]
    if loop not in steps or not _is_private(loop, block, accumulators):
        return None
    if any(each.var not in placing and each.extent is not ONE and not _is_launched(each) for each in tile):
        return None  # Its iterations share an element.

    varying, written = {*(each.var for each in steps), *named}, buffers_written(loop)

    def is_steady(expr: Expr) -> bool:
        return varying.isdisjoint(expr.free) and all(load.source not in written for load in loads(expr))

    bounds = [end for each in tile for end in (each.min, each.extent)]
    if not all(is_steady(at) for cell in cells.values() for at in cell.indices):
        return None
    if not all(is_steady(end) and values.keys().isdisjoint(end.free) and not end.reads for end in bounds):
        return None
    for condition, is_predicate in conditions:
        # A condition that only chooses terms says nothing of which elements exist.
        chooses_terms = placing.isdisjoint(condition.free) or (is_predicate and condition.free & varying <= reducing)
        if not is_steady(condition) and not chooses_terms:
            return None
    exists = ops.all_of(condition for condition, _ in conditions if is_steady(condition))
    return ReductionNest(block, cells, steps, tile, exists, sizes, in_kernel)


def _is_launched(stmt: Stmt) -> bool:
    return is_thread_loop(stmt) and not is_virtual(stmt.thread)


def rewrite_nests(
    root: Stmt,
    sizes: frozenset[Var],
    accumulators: Callable[[Block], Sequence[Load]],
    rewrite: Callable[[ReductionNest], Stmt | None],
    *,
    in_kernel: bool = False,
) -> Stmt:
    """Replace the outermost nest of each block that has `accumulators`. No result of `rewrite` may match again."""

    def reductions(stmt: Stmt) -> dict[Stmt, Sequence[Load]]:
        return {each: cells for each in statements(stmt) if isinstance(each, Block) and (cells := accumulators(each))}

    def visit(stmt: Stmt, found: Mapping[Stmt, Sequence[Load]], in_kernel: bool) -> Stmt:
        if not found:
            return stmt
        for path in _paths(stmt, found) if isinstance(stmt, For) and stmt.kind in _IN_ORDER else ():
            nest = _nest(path, found[path[-1]], sizes, in_kernel)
            if nest is not None and (changed := rewrite(nest)) is not None:
                return visit(changed, reductions(changed), in_kernel)
        return map_children(stmt, lambda child: visit(child, found, in_kernel or _is_launched(stmt)))

    return visit(root, reductions(root), in_kernel)
