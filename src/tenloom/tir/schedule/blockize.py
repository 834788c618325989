"""Wrapping a loop and the block inside it in a new block, whose instances are tiles."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.regions import loop_spans
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import sweep
from tenloom.ir import ops
from tenloom.ir.expr import ONE, Expr, Var
from tenloom.ir.stmt import Block, BlockAxis, For, Range, Stmt, sequence
from tenloom.ir.visit import substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.reduction import init_block, require_separate_reductions
from tenloom.tir.schedule.rewriting import (
    conjunction,
    copied,
    from_zero,
    mentioned_within,
    nest,
    rebound,
    with_axis_values,
)
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, removed, shared_loops, step_holding

_REMEDY = "Split the loops by factors that divide their extents, and put the tile's loops innermost."


def _tile_loops(loop: Site) -> tuple[list[For], Site]:
    loops, site = [], loop
    while isinstance(site.stmt, For):
        loops.append(site.stmt)
        site = site.children[0]
    if not isinstance(site.stmt, Block):
        raise Refusal(f"The {loop} does not hold just loops and one block.", "Place other blocks outside it.")
    outer = {each.stmt.var for each in loop.loops}
    if not outer.isdisjoint(variables_of(end for each in loops for end in (each.min, each.extent))):
        raise Refusal("The bounds of the tile's loops depend on a loop outside it.", _REMEDY)
    if not mentioned_within(site.stmt).isdisjoint([*outer, *(each.var for each in loops)]):
        raise Refusal(f"The {site} uses a loop variable directly.", "Bind it to an axis, and use that.")
    return loops, site


def _divided(axis: BlockAxis, block: Site, inner: set[Var]) -> tuple[Linear, Linear, Linear, Linear]:
    """Write a binding as `tile * step + offset`. Return the tile, the step, the offset and the offset's extent."""
    analyzer = block.place.analyzer
    for form in (form_of(axis.value), analyzer.form(axis.value)):
        offset = Linear(0, {atom: c for atom, c in form.terms.items() if not inner.isdisjoint(atom.free)})
        loops = {loop.stmt.var for loop in block.loops}
        if offset.to_expr().free & loops <= inner:
            break
    else:
        raise Refusal(f"The binding {axis.value} of {axis.var} is not a tile's corner plus an offset.", _REMEDY)
    swept = loop_spans(loop.stmt for loop in block.loops)
    span = sweep(analyzer, offset, {var: each for var, each in swept.items() if var in inner})
    if span is None:
        raise Refusal(f"The binding {axis.value} of {axis.var} has no bound within a tile.", _REMEDY)
    corner, offset, extent = form - offset + span.low, offset - span.low, span.high - span.low + 1
    if not extent.terms and all(c % max(extent.const, 1) == 0 for c in (corner.const, *corner.terms.values())):
        step = max(extent.const, 1)
        return (
            Linear(corner.const // step, {atom: c // step for atom, c in corner.terms.items()}),
            Linear(step),
            offset,
            extent,
        )
    tile, remainder = divide(analyzer, corner, extent)
    return (tile, extent, offset, extent) if remainder.same_as(Linear()) else (corner, Linear(1), offset, extent)


def _tile_domain(axis: BlockAxis, tile: Linear, step: Linear, extent: Linear, block: Site) -> Range:
    analyzer = block.scope.place.analyzer
    if not tile.terms:
        return Range(tile.to_expr(), ONE)
    first, last = dataflow.span_of(axis.domain)
    # A tile whose inner predicate cuts it short may overhang the domain.
    low = divide(analyzer, first, step)[0]
    high = divide(analyzer, last, step)[0] if step.same_as(extent) else last
    if not block.place.analyzer.proves(tile - low):
        low = divide(analyzer, first - extent + 1, step)[0]
    return Range(low.to_expr(), (high - low + 1).to_expr())


def blockize(loop: Site, preserve_unit_iters: bool) -> tuple[Tree, Block]:
    """Make the loops from one inwards, and their block, the body of a new block."""
    loops, block = _tile_loops(loop)
    old: Block = block.stmt
    inner, outer = {each.var for each in loops}, {each.stmt.var for each in loop.loops}
    conditions = list(ops.conjuncts(old.predicate))
    for condition in conditions:
        if not inner.isdisjoint(condition.free) and not outer.isdisjoint(condition.free):
            raise Refusal(f"The predicate `{condition}` makes some tiles smaller than others.", _REMEDY)
    own_axes = {axis.var for axis in old.axes}
    if not own_axes.isdisjoint(variables_of(end for axis in old.axes for end in (axis.domain.min, axis.domain.extent))):
        raise Refusal(
            f"The domain of an axis of {block} depends on another.", "Give each a fixed range and a condition."
        )
    if old.init is not None and not dataflow.starts_with_init(block):
        raise Refusal(f"The loops of {block} do not run its init first.", _REMEDY)
    outer_axes, inner_axes, values = [], [], dict[Var, Expr]()
    for axis in old.axes:
        tile, step, offset, extent = _divided(axis, block, inner)
        domain = _tile_domain(axis, tile, step, extent, block)
        coarse = Var(f"{axis.var.name}_o", axis.var.dtype)
        outer_axes.append(BlockAxis(coarse, domain, tile.to_expr(), axis.reduces))
        is_single = domain.extent is ONE and (not extent.same_as(Linear(1)) or not preserve_unit_iters)
        value = (form_of(domain.min) if is_single else Linear.of_atom(coarse)) * step
        if not extent.same_as(Linear(1)):
            fine = Var(f"{axis.var.name}_i", axis.var.dtype)
            inner_axes.append(BlockAxis(fine, from_zero(extent.to_expr()), offset.to_expr(), axis.reduces))
            value = value + Linear.of_atom(fine)
        values[axis.var] = value.to_expr()
    within_tile = conjunction(each for each in conditions if not inner.isdisjoint(each.free))
    body = replace(with_axis_values(old, values), axes=tuple(inner_axes), predicate=within_tile)
    init: Stmt | None = None
    if old.init is not None and any(axis.reduces for axis in outer_axes):
        require_separate_reductions(block, loop)
        init, body = _tile_init(body, loops), replace(body, init=None, reads=None, writes=None)
    predicate = conjunction(each for each in conditions if inner.isdisjoint(each.free))
    made = Block(BlockName(f"{old.name}_o"), tuple(outer_axes), nest(loops, body), predicate, init)
    tree = loop.tree.replacing(loop, made)
    if init is not None and not dataflow.starts_with_init(tree.find(made)):
        raise Refusal("The first tile of a reduction would not be the one that runs the init.", _REMEDY)
    return tree, made


def group(blocks: Sequence[Site], preserve_unit_iters: bool) -> tuple[Tree, Block]:
    """Make some blocks that follow one another, with their own loops, the body of a new block."""
    if not blocks or any(block.scope is not blocks[0].scope or block.parent is None for block in blocks):
        raise Refusal("These are not blocks of one scope.", "Give blocks that follow one another, or give a loop.")
    loops = [loop for loop in shared_loops(*blocks) if len(loop.units) > 1 or len(blocks) > 1]
    steps = (loops[-1].children[0] if loops else blocks[0].scope).steps()
    positions = [step_holding(steps, block) for block in blocks]
    chosen = steps[min(positions) : max(positions) + 1]
    for unit in (unit for step in chosen for unit in step.units if unit not in blocks):
        raise Refusal(f"The {unit} stands among them.", "Give it too, or move it away.")
    dataflow.require_plain_path(chosen[0])
    body = sequence(step.stmt for step in chosen)
    reducing = frozenset().union(*(dataflow.binding_variables(block.stmt, reduces=True) for block in blocks))
    axes, renamed = [], dict[Var, Expr]()
    for loop in (each.stmt for each in loops):
        if loop.extent is ONE and not preserve_unit_iters:
            renamed[loop.var] = substitute(loop.min, renamed)
            continue
        domain = Range(substitute(loop.min, renamed), substitute(loop.extent, renamed))
        var = renamed[loop.var] = Var(f"v{loop.var.name}", loop.var.dtype)
        axes.append(BlockAxis(var, domain, loop.var, loop.var in reducing))
    name = f"outer_{''.join(f'{block.stmt.name}_' for block in blocks)}"
    made = Block(BlockName(name), tuple(axes), rebound(body, renamed))
    return blocks[0].tree.edited([(chosen[0], lambda old: made), *((step, removed) for step in chosen[1:])]), made


def _tile_init(block: Block, loops: list[For]) -> Stmt:
    used = dataflow.binding_variables(block, reduces=False)
    starts = {loop.var: loop.min for loop in loops if loop.var not in used}
    init = replace(init_block(block), predicate=substitute(block.predicate, starts), attrs={})
    copies, renamed = copied([loop for loop in loops if loop.var in used], "_init")
    return nest(copies, rebound(init, renamed))
