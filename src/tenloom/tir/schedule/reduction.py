"""Taking a reduction apart: its init from its updates, or its terms into partial results."""

from dataclasses import replace

from tenloom.analysis.witnesses import variables_of
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, Expr, FloatImm, IntImm, Load, Var
from tenloom.ir.stmt import Block, BlockAxis, Buffer, For, If, Range, Stmt, Store, guarded, sequence
from tenloom.ir.visit import buffers_read, substitute, substitute_in
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import accumulation, determined_loops, is_covered, require_no_new_race
from tenloom.tir.schedule.rewriting import (
    conjunction,
    copied,
    mentioned,
    nest,
    rebound,
    undecided,
    within,
)
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, allocating, key_of, with_fresh_keys


def _first_step(block: Site, dropped: list[For], kept: list[For], outer: Site) -> list[Expr]:
    """Return what is left of a block's predicate where some of its loops are at their start."""
    starts = {loop.var: loop.min for loop in dropped}
    if not variables_of(end for loop in kept for end in (loop.min, loop.extent)).isdisjoint(starts):
        raise Refusal(f"The bounds of a spatial loop of {block} depend on a reduction loop.", "Reorder them first.")
    analyzer = within(outer.place.analyzer, kept)
    # A reduction of unknown length is taken to have a first step: without one, its cells would be left unset.
    analyzer = analyzer.assuming(*(loop.extent > 0 for loop in dropped if starts.keys().isdisjoint(loop.extent.free)))
    parts = list(ops.conjuncts(block.stmt.predicate))
    changed = [substitute(part, starts) for part in parts]
    return [new for old, new in zip(parts, changed, strict=True) if new is old or not analyzer.holds(new)]


def _fresh_axes(axes: list[BlockAxis]) -> tuple[list[BlockAxis], dict[Var, Expr]]:
    fresh, renamed = [], dict[Var, Expr]()
    for axis in axes:
        domain = Range(substitute(axis.domain.min, renamed), substitute(axis.domain.extent, renamed))
        var = renamed[axis.var] = Var(axis.var.name, axis.var.dtype)
        fresh.append(replace(axis, var=var, domain=domain))
    return fresh, renamed


def init_block(block: Block) -> Block:
    """Return a block with the spatial axes of a reduction and its init for a body."""
    assert block.init is not None
    axes, renamed = _fresh_axes([axis for axis in block.axes if not axis.reduces])
    starts = {axis.var: substitute(axis.domain.min, renamed) for axis in block.axes if axis.reduces}
    body = with_fresh_keys(substitute_in(block.init, renamed | starts))
    return Block(BlockName(f"{block.name}_init"), tuple(axes), body, attrs=block.attrs)


def without_init(block: Block, name: str) -> Block:
    """Return a reduction's update alone, which now reads the cells that it writes."""
    reads = None if block.reads is None or block.writes is None else (*block.writes, *block.reads)
    if reads is not None and len({each.buffer for each in reads}) < len(reads):
        reads = block.reads
    return replace(block, name=BlockName(name, key_of(block)), init=None, reads=reads)


def _require_hoistable(block: Site, loop: Site) -> None:
    assert block.stmt.init is not None
    first = dataflow.reduction_loops(block)[:1]
    if first and first[0].order < loop.order:
        raise Refusal(
            f"The reduction {first[0]} is outside {loop}, so the init would run again in each of its iterations.",
            f"Choose {first[0]} or a loop outside it.",
        )
    if not dataflow.starts_with_init(block) or not dataflow.runs_once(block, loop):
        raise Refusal(
            f"Under {loop}, {block} may start the reduction of a cell more than once.",
            "Choose a loop further in, such as the outermost reduction loop.",
        )
    spatial = {axis.var for axis in block.stmt.axes if not axis.reduces}
    found = dataflow.instance_accesses(block)
    for buffer in block.written:
        own = [access for access in found if access.buffer is buffer]
        reducing = variables_of(at for access in own for at in access.indices) & {a.var for a in block.stmt.axes}
        if not reducing <= spatial or not spatial <= determined_loops(own, 0):
            raise Refusal(
                f"The spatial axes of {block} do not say which cell of {buffer.name} it writes.", "Check its axes."
            )
        writes = block.accesses_of(buffer, writes=True)
        for other in loop.units:
            reads = [] if other is block else other.accesses_of(buffer)
            if reads and (other.order < block.order or not all(not r.writes and is_covered(r, writes) for r in reads)):
                raise Refusal(
                    f"The {other} may use {buffer.name} under {loop} before the init.", "Choose a loop further in."
                )
    for buffer in buffers_read(block.stmt.init) - block.written:
        for writer in filter(loop.encloses, block.writers(buffer)):
            raise Refusal(
                f"The init reads {buffer.name}, which {writer} writes under {loop}.", "Choose a loop further in."
            )


def decompose_reduction(block: Site, loop: Site) -> tuple[Tree, Block]:
    """Run a reduction's init in loops of its own, just before one of the loops around it."""
    if loop not in block.loops:
        raise Refusal(f"The {loop} is not an ancestor of {block}.", "Choose one of the loops that get_loops returns.")
    if block.stmt.init is None:
        raise Refusal(f"The {block} has no init.", "Only a reduction block can be decomposed, and only once.")
    dataflow.require_plain_path(block)
    _require_hoistable(block, loop)
    init = init_block(block.stmt)
    used = dataflow.binding_variables(block.stmt, reduces=False) | mentioned(init.body)
    inner = [each.stmt for each in block.loops if each.order >= loop.order]
    kept = [each for each in inner if each.var in used]
    conditions = _first_step(block, [each for each in inner if each.var not in used], kept, loop)
    copies, renamed = copied(kept, "_init")
    before = nest(copies, rebound(replace(init, predicate=conjunction(conditions)), renamed))
    update = without_init(block.stmt, f"{block.stmt.name}_update")
    tree = block.tree.edited([(block, lambda old: update), (loop, lambda old: sequence([before, old]))])
    return tree, init


def _identity(op: str, init: Expr, dtype: str) -> Expr:
    if op in ("min", "max", "and", "or") and isinstance(init, IntImm | FloatImm):
        return init  # Taking it in twice changes nothing.
    if op in ("min", "max"):
        return ops.extreme(dtype, greatest=op == "min")
    if op == "and":
        return ops.unary("not", ops.const(0, dtype))
    return ops.const(op == "mul", dtype) if dtype == "bool" else ops.const(int(op == "mul"), dtype)


def _parts(block: Site) -> tuple[Expr, Store, str, Expr]:
    """Return the condition of a reduction's update, its store, its operator and its term."""
    body, condition = block.stmt.body, TRUE
    if isinstance(body, If) and body.otherwise is None:
        body, condition = body.body, body.condition
    found = accumulation(body)
    if found is None or not isinstance(block.stmt.init, Store):
        raise Refusal(f"The init and the update of {block} are not one store each.", "Use rfactor before blockize.")
    op, terms = found
    term = terms[0]
    for other in terms[1:]:
        term = ops.binary(op, term, other)
    return condition, body, op, term


def _own_loops(block: Site, loop: Site) -> list[Site]:
    """Return the loops that hold nothing but a block. Its whole reduction must be among them."""
    own, inner = [], block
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
    if loop not in dataflow.reduction_loops(block):
        raise Refusal(f"The {loop} is not a reduction loop of {block}.", "Choose a loop that moves a reducing axis.")
    return own


def _axis_over(loop: For, *, reduces: bool) -> BlockAxis:
    return BlockAxis(Var(f"v{loop.var.name}", loop.var.dtype), Range(loop.min, loop.extent), loop.var, reduces)


def rfactor(loop: Site, factor_axis: int) -> tuple[Tree, Block]:
    """Give each iteration of a reduction loop a partial result of its own, and combine those afterwards."""
    if len(loop.units) != 1 or not isinstance(loop.units[0].stmt, Block):
        raise Refusal(f"The {loop} does not hold exactly one block.", "Use rfactor before placing other blocks there.")
    block = loop.units[0]
    old: Block = block.stmt
    dataflow.require_plain_path(block)
    dataflow.require_accumulating(block)
    condition, store, op, term = _parts(block)
    own, buffer, rank = _own_loops(block, loop), store.buffer, len(store.indices)
    if not -rank - 1 <= factor_axis <= rank or rank != len(buffer.shape):
        raise Refusal(
            f"The factor_axis is {factor_axis}.", f"{buffer.name} has {rank} dimensions: use {-rank - 1} to {rank}."
        )
    at = factor_axis % (rank + 1)
    partial = Buffer(
        f"{buffer.name}_rf", (*buffer.shape[:at], loop.stmt.extent, *buffer.shape[at:]), buffer.dtype, buffer.scope
    )

    def cell(indices: tuple[Expr, ...], axis: BlockAxis) -> tuple[Expr, ...]:
        return (*indices[:at], axis.var - loop.stmt.min, *indices[at:])

    factor = _axis_over(loop.stmt, reduces=False)
    axes, renamed, by_loop = [factor], dict[Var, Expr](), {loop.stmt.var: factor}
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
    position = cell(tuple(substitute(index, renamed) for index in store.indices), factor)
    update: Stmt = Store(partial, position, ops.binary(op, Load(partial, position), substitute(term, renamed)))
    assert isinstance(old.init, Store)
    init = Store(partial, position, _identity(op, old.init.value, buffer.dtype))
    update = guarded(substitute(condition, renamed), update)
    made = Block(BlockName(f"{old.name}_rf"), tuple(axes), update, old.predicate, init, attrs=old.attrs)
    copies, moved = copied([each.stmt for each in own])
    first = nest(copies, rebound(made, moved))

    reducing = dataflow.binding_variables(old, reduces=True) - {loop.stmt.var}
    kept = [each.stmt for each in own if each.stmt.var not in reducing]
    # A partial result exists only where its first step ran.
    conditions = _first_step(block, [each.stmt for each in own if each.stmt.var in reducing], kept, own[0])
    gather = _axis_over(loop.stmt, reduces=True)
    total = ops.binary(op, Load(buffer, store.indices), Load(partial, cell(store.indices, gather)))
    last = replace(
        old,
        axes=(gather, *(axis for axis in old.axes if not axis.reduces)),
        body=Store(buffer, store.indices, total),
        init=substitute_in(old.init, {axis.var: axis.domain.min for axis in old.axes if axis.reduces}),
        predicate=conjunction(undecided(conditions, within(own[0].place.analyzer, kept))),
        reads=None,
        writes=None,
    )
    both = sequence([first, nest(kept, last)])
    tree = block.tree.edited([(own[0], lambda stmt: both), allocating(block.scope, partial)])
    require_no_new_race(block.scope, tree, [buffer, partial])
    return tree, made
