"""Turns each block's `init` into a block of its own, before the outermost reduction loop that it can leave.

    for i:                           for i:
        for k:                           for j: C[i, j] = 0
            for j:             =>        for k:
                init: C[i, j] = 0            for j: C[i, j] += ...
                C[i, j] += ...

It then runs even if the reduction is empty. Where it cannot move, it stays in the block under its condition.
"""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.accesses import Place, accesses, is_first_step, places
from tenloom.analysis.dependence import Dependence, variables_outside
from tenloom.analysis.labels import conflicting_pairs, reduction_variables
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Allocate, Block, For, Seq, Stmt, guarded, sequence
from tenloom.ir.visit import children, map_children, statements, substitute, substitute_in


def lower_inits(root: Stmt, start: Place) -> Stmt:
    """Return `root` without any `init`."""
    if not any(isinstance(stmt, Block) and stmt.init is not None for stmt in statements(root)):
        return root

    def visit(stmt: Stmt, place: Place) -> Stmt:
        before = []
        if isinstance(stmt, For):
            for block in _initialising_blocks(stmt, stmt.var):
                hoisted = _hoisted(stmt, place, block)
                if hoisted is not None:
                    before.append(visit(hoisted, place))
                    stmt = _without_init(stmt, block)
        elif isinstance(stmt, Block) and stmt.init is not None:
            stmt = replace(stmt, init=None, body=sequence([guarded(is_first_step(stmt), stmt.init), stmt.body]))
        return sequence([*before, place.map_inside(stmt, visit)])

    return visit(root, start)


def _initialising_blocks(stmt: Stmt, var: Var) -> list[Block]:
    """Return the blocks with an `init` that reduce over a loop, and that no condition or name stands around."""
    if isinstance(stmt, Block):
        return [stmt] if stmt.init is not None and var in reduction_variables(stmt) else []
    inner = children(stmt) if isinstance(stmt, For | Allocate | Seq) else ()
    return [block for child in inner for block in _initialising_blocks(child, var)]


def _without_init(stmt: Stmt, block: Block) -> Stmt:
    if isinstance(stmt, Block):
        return replace(stmt, init=None) if stmt is block else stmt
    if block not in statements(stmt):
        return stmt
    return map_children(stmt, lambda child: _without_init(child, block))


def _hoisted(outermost: Stmt, place: Place, block: Block) -> Stmt | None:
    """Return the loops that do a block's `init` ahead of the reduction loop `outermost`, if that is the same."""
    sites = [at for stmt, at in places(outermost, place) if stmt is block]
    if len(sites) != 1 or block.init is None:
        return None
    path = [owner for owner in sites[0].owners[len(place.loops) :] if isinstance(owner, For)]
    reducing = reduction_variables(block) & {loop.var for loop in path}
    spatial = [loop for loop in path if loop.var not in reducing]
    bounds = [end for loop in spatial for end in (loop.min, loop.extent)]
    bounds += [axis.value for axis in block.axes if not axis.reduces]
    if any(part.reads for part in (*bounds, block.predicate)) or reducing & variables_of(bounds):
        return None
    starts: dict[Var, Expr] = {}
    for loop in path:
        if loop.var in reducing:
            starts[loop.var] = substitute(loop.min, starts)
    first = _first_step(block, sites[0], starts)
    if first is None or not _commutes(outermost, place, block, [loop.var for loop in spatial]):
        return None

    # A tail guard holds at the first step, if there is one.
    tails = [substitute(part, starts) for part in ops.conjuncts(block.predicate) if part.free & reducing]
    nonempty = place.analyzer.assuming(*(place.resolved(axis.domain.extent) > 0 for axis in block.axes if axis.reduces))
    conditions = [part for part in ops.conjuncts(block.predicate) if not part.free & reducing]
    conditions += [part for part in tails if not nonempty.holds(place.resolved(part))]
    init = substitute_in(block.init, {axis.var: axis.domain.min for axis in block.axes if axis.reduces})
    init = substitute_in(init, starts)
    axes = tuple(axis for axis in block.axes if not axis.reduces)
    nest: Stmt = Block(f"{block.name}_init", axes, init, ops.all_of([*conditions, first]), attrs=block.attrs)
    for loop in reversed(spatial):
        nest = replace(loop, body=nest)
    return nest


def _first_step(block: Block, site: Place, starts: dict[Var, Expr]) -> Expr | None:
    """Return when `init` runs in the first iteration of some loops, if it never runs in a later one."""
    values = {axis.var: axis.value for axis in block.axes}
    steps, pinned = [], set()
    for axis in block.axes:
        if axis.reduces:
            start = substitute(axis.domain.min, values)
            if isinstance(axis.value, Var) and starts.get(axis.value) is start:
                pinned.add(axis.value)
            else:
                steps.append(axis.value.equal(start))
    if any(step.reads for step in steps):
        return None
    analyzer = site.analyzer
    for _ in steps:  # Each digit of a fused loop can only be settled after the one above it.
        for step in steps:
            analyzer = analyzer.assuming(analyzer.simplify(site.resolved(step)), site.resolved(step))
    if not all(analyzer.holds(var <= site.resolved(start)) for var, start in starts.items() if var not in pinned):
        return None
    return ops.all_of(Analyzer().simplify(substitute(step, starts)) for step in steps)


def _commutes(outermost: Stmt, place: Place, block: Block, spatial: Sequence[Var]) -> bool:
    """Tell whether nothing that runs before an instance's `init` would notice its moving ahead."""
    found = accesses(outermost, place)
    changing = {access.buffer for access in found if access.writes}
    own = {id(stmt) for stmt in statements(block.init or block)}
    inits = {access for access in found if id(access.stmt) in own and block in access.place.blocks}
    allocated = {
        buffer for stmt in statements(block.init or block) if isinstance(stmt, Allocate) for buffer in stmt.buffers
    }
    inits = {access for access in inits if access.buffer not in allocated}
    if any(access.is_inner and access.buffer not in place.homes for access in inits):
        return False
    for pair in conflicting_pairs(found):
        if inits.isdisjoint(pair):
            continue
        dependence = Dependence(*pair, variables_outside(place, len(place.loops)), changing)
        if all(block in access.place.blocks for access in pair):
            if not all(dependence.fixes(var) for var in spatial):
                return False
        elif not dependence.is_excluded():
            return False
    return True
