"""Dividing the terms of a reduction among partial results."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tenloom.analysis.regions import block_writes
from tenloom.analysis.witnesses import variables_of
from tenloom.ir import ops
from tenloom.ir.accumulation import narrow_accumulators, store_to, update_in_float32
from tenloom.ir.equality import parts_of
from tenloom.ir.expr import Expr, FloatImm, IntImm, Load, Var, constant_value
from tenloom.ir.stmt import Block, BlockAxis, Buffer, For, If, LoopKind, Range, Stmt, Store, sequence
from tenloom.ir.visit import map_children, map_own_expressions, rebuilt, substitute, substitute_in
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import accumulation, require_no_new_race
from tenloom.tir.schedule.reduction import first_step
from tenloom.tir.schedule.rewriting import (
    conjunction,
    copied,
    nest,
    rebound,
    undecided,
    with_accesses,
    within,
    without_lets,
)
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, allocating


def _identity(op: str, init: Expr, dtype: str) -> Expr:
    if op in ("min", "max", "and", "or") and isinstance(init, IntImm | FloatImm):
        return init  # Taking it in twice changes nothing.
    if op in ("min", "max"):
        return ops.extreme(dtype, greatest=op == "min")
    if op == "and":
        return ops.unary("not", ops.const(0, dtype))
    return ops.const(op == "mul", dtype) if dtype == "bool" else ops.const(int(op == "mul"), dtype)


def _stores(block: Site, stmt: Stmt) -> dict[Buffer, Store]:
    """Return the one store that a block's init, or its update, makes to each output."""
    parts = parts_of(without_lets(stmt))
    found = {part.buffer: part for part in parts if isinstance(part, Store)}
    if len(found) < len(parts) or found.keys() != block.written:
        raise Refusal(
            f"The init and the update of {block} are not one store each for every output.",
            "Use rfactor before blockize.",
        )
    return found


def _exchanged(stmt: Stmt, offers: Mapping[Expr, Expr]) -> Stmt:
    def exchange(expr: Expr) -> Expr:
        if expr in offers or isinstance(expr, Load) or not expr.args:
            return offers.get(expr, expr)
        return rebuilt(expr, [exchange(arg) for arg in expr.args])

    return map_children(map_own_expressions(stmt, exchange), lambda child: _exchanged(child, offers))


class _Folding(NamedTuple):
    start: Stmt  # The init that a partial result needs.
    total: Stmt  # The update that takes in the elements of one.
    single: Stmt  # What a partial result of only one term is set to.


def _folding(block: Site, update: Stmt, init: Stmt, partials: Mapping[Buffer, Load]) -> _Folding:
    stores, inits = _stores(block, update), _stores(block, init)
    operators = {buffer: found for buffer, store in stores.items() if (found := accumulation(store))}
    if len(operators) == len(stores):
        starts, totals, singles = [], [], []
        for buffer, (op, terms) in operators.items():
            store = stores[buffer]
            starts.append(replace(store, value=_identity(op, inits[buffer].value, buffer.dtype)))
            term = ops.cast(buffer.dtype, partials[buffer])
            totals.append(replace(store, value=ops.binary(op, Load(buffer, store.indices), term)))
            singles.append(replace(store, value=functools.reduce(functools.partial(ops.binary, op), terms)))
        return _Folding(sequence(starts), sequence(totals), sequence(singles))
    # A choice, such as argmax: each element keeps its value or takes the new one. Seeing the init twice is harmless.
    offers = {
        offer: partials[buffer]
        for buffer, store in stores.items()
        for offer in store.value.args[1:]
        if offer is not Load(buffer, store.indices)
    }
    if len(offers) != len(stores) or not all(offer.free for offer in offers):
        raise Refusal(f"The outputs of {block} do not each choose a value of their own.", "Reduce them apart.")
    singles = [replace(store, value=offer) for store, offer in zip(stores.values(), offers, strict=True)]
    return _Folding(init, _exchanged(without_lets(update, keeping=stores), offers), sequence(singles))


def _is_idle(loop: Site, block: Site) -> bool:
    """Tell whether a loop has one iteration and no axis mentions it, so that it is as much a reduction loop as not."""
    return constant_value(loop.stmt.extent) == 1 and all(
        loop.stmt.var not in axis.value.free for axis in block.stmt.axes
    )


def _own_loops(block: Site, loop: Site) -> list[Site]:
    """Return the loops that hold nothing but a block. Its whole reduction must be among them."""
    own, inner = list[Site](), block
    while inner.parent is not None and inner.scope is not inner and isinstance(inner.parent.stmt, For):
        inner = inner.parent
        own.insert(0, inner)
    for each in dataflow.reduction_loops(block):
        if each not in own:
            raise Refusal(
                f"The reduction {each} holds more than {block}.", "Use rfactor before placing other blocks there."
            )
        if each.stmt.var in dataflow.binding_variables(block.stmt, reduces=False):
            raise Refusal(f"The {each} moves both a spatial and a reducing axis.", "Use rfactor before fusing them.")
        if not variables_of([each.stmt.min, each.stmt.extent]).isdisjoint(other.stmt.var for other in block.loops):
            raise Refusal(
                f"The bounds of {each} depend on another loop.", "Give the reduction a fixed range and a condition."
            )
    if loop not in dataflow.reduction_loops(block) and not (loop in own and _is_idle(loop, block)):
        raise Refusal(f"The {loop} is not a reduction loop of {block}.", "Choose a loop that moves a reducing axis.")
    return own


def _may_run_first(block: Site, own: list[Site]) -> bool:
    """Tell whether the partial results can all be computed before the loops that a block shares with others."""
    shared, spatial = block.loops[: -len(own)], dataflow.binding_variables(block.stmt, reduces=False)
    if any(loop.stmt.kind is not LoopKind.SERIAL or loop.stmt.var not in spatial for loop in shared):
        return False
    return not any(
        block.loops[0].encloses(each) for buffer in block.read - block.written for each in block.writers(buffer)
    )


def _axis_over(loop: For, *, reduces: bool) -> BlockAxis:
    return BlockAxis(Var(f"v{loop.var.name}", loop.var.dtype), Range(loop.min, loop.extent), loop.var, reduces)


def _partial_axes(block: Site, loop: Site, own: list[Site]) -> tuple[list[BlockAxis], dict[Var, Expr]]:
    """Return the axes of the partial results, the factored loop's first, and the old axes in terms of them."""
    old: Block = block.stmt
    axes, renamed = [_axis_over(loop.stmt, reduces=False)], dict[Var, Expr]()
    by_loop = {loop.stmt.var: axes[0]}
    for axis in old.axes:
        if loop.stmt.var not in axis.value.free:
            axes.append(replace(axis, var=Var(axis.var.name, axis.var.dtype)))
            renamed[axis.var] = axes[-1].var
            continue
        for each in own:
            if each.stmt.var in axis.value.free and each.stmt.var not in by_loop:
                axes.append(by_loop.setdefault(each.stmt.var, _axis_over(each.stmt, reduces=True)))
        renamed[axis.var] = substitute(axis.value, {var: each.var for var, each in by_loop.items()})
    if not variables_of(end for axis in old.axes for end in (axis.domain.min, axis.domain.extent)).isdisjoint(renamed):
        raise Refusal(
            f"The domain of an axis of {block} depends on another.", "Give each a fixed range and a condition."
        )
    return axes, renamed


def _partial_cell(store: Store, loop: For, factor_axis: int, position: Expr, dtype: str) -> Load:
    """Return a new buffer, with a dimension for a loop, at the element that goes with a store's."""
    buffer, rank = store.buffer, len(store.indices)
    if not -rank - 1 <= factor_axis <= rank or rank != len(buffer.shape):
        raise Refusal(
            f"The factor_axis is {factor_axis}.", f"{buffer.name} has {rank} dimensions: use {-rank - 1} to {rank}."
        )
    at = factor_axis % (rank + 1)
    shape = (*buffer.shape[:at], loop.extent, *buffer.shape[at:])
    partial = Buffer(f"{buffer.name}_rf", shape, dtype, buffer.scope)
    return Load(partial, (*store.indices[:at], position - loop.min, *store.indices[at:]))


def _into(stmt: Stmt, buffer: Buffer, cell: Load) -> Stmt:
    return with_accesses(stmt, buffer, lambda load: cell, lambda old: store_to(cell, old.value))


def rfactor(loop: Site, factor_axis: int, version: int) -> tuple[Tree, Block]:
    """Give each iteration of a reduction loop a partial result of its own, and combine those afterwards."""
    if len(loop.units) != 1 or not isinstance(loop.units[0].stmt, Block):
        raise Refusal(f"The {loop} does not hold exactly one block.", "Use rfactor before placing other blocks there.")
    block = loop.units[0]
    old = block.stmt
    dataflow.require_plain_path(block)
    dataflow.require_accumulating(block)
    own, gather = _own_loops(block, loop), _axis_over(loop.stmt, reduces=True)
    if not dataflow.takes_first_step(block, [each for each in dataflow.reduction_loops(block) if each is not loop]):
        raise Refusal(
            f"The predicate of {block} may skip the step that starts a partial result.",
            "Factor another loop, or put the condition in an `if` around the update.",
        )
    update = old.body.body if isinstance(old.body, If) and old.body.otherwise is None else old.body
    init = substitute_in(old.init, {axis.var: axis.domain.min for axis in old.axes if axis.reduces})
    narrow = narrow_accumulators(old) if version > 1 else []
    wide = {cell.source: "float32" for cell in narrow}
    stores, listed = _stores(block, update), [each.buffer for each in block_writes(old)]
    cells = {
        buffer: _partial_cell(stores[buffer], loop.stmt, factor_axis, gather.var, wide.get(buffer, buffer.dtype))
        for buffer in dict.fromkeys([*listed, *stores])
        if buffer in stores
    }
    start, total, single = _folding(block, update, init, cells)

    axes, renamed = _partial_axes(block, loop, own)
    widened = {cell: cells[cell.source] for cell in narrow}
    body = (
        update_in_float32(old.body, widened, lambda cell, value: store_to(widened[cell], value)) if narrow else old.body
    )
    # Only outputs that are chosen together need their new values named before any is stored.
    body = without_lets(body) if version > 1 and len(cells) == 1 else body
    made: Stmt = Block(BlockName(f"{old.name}_rf"), (), body, old.predicate, start, attrs=old.attrs)
    if version > 1 and update is old.body and not narrow and not any(axis.reduces for axis in axes):
        made = Block(BlockName(f"{old.name}_rf"), (), single, old.predicate, attrs=old.attrs)
    for buffer, cell in cells.items():
        made = _into(made, buffer, cell)
    made = substitute_in(made, {**renamed, gather.var: axes[0].var})
    assert isinstance(made, Block)
    around = list(block.loops) if version > 1 and _may_run_first(block, own) else own
    copies, moved = copied([each.stmt for each in around])
    first = nest(copies, rebound(replace(made, axes=tuple(axes)), moved))

    reducing = dataflow.binding_variables(old, reduces=True) - {loop.stmt.var}
    kept = [each.stmt for each in own if each.stmt.var not in reducing]
    # A partial result exists only where its first step ran.
    conditions = first_step(block, [each.stmt for each in own if each.stmt.var in reducing], kept, own[0])
    last = replace(
        old,
        axes=(gather, *(axis for axis in old.axes if not axis.reduces)),
        body=total,
        init=init,
        predicate=conjunction(undecided(conditions, within(own[0].place.analyzer, kept))),
        reads=None,
        writes=None,
    )
    partials = [cell.source for cell in cells.values()]
    edits = [(own[0], lambda stmt: nest(kept, last)), (around[0], lambda stmt: sequence([first, stmt]))]
    tree = block.tree.edited([*edits, *(allocating(block.scope, each) for each in partials)])
    require_no_new_race(block.scope, tree, [*cells, *partials])
    return tree, made
