"""Taking a reduction's init apart from its updates."""

from dataclasses import replace

from tenloom.analysis.witnesses import variables_of
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Block, BlockAxis, For, Range, sequence
from tenloom.ir.visit import buffers_read, substitute, substitute_in
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import determined_loops, is_covered
from tenloom.tir.schedule.rewriting import (
    conjunction,
    copied,
    mentioned,
    nest,
    rebound,
    within,
)
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, key_of, with_fresh_keys


def first_step(block: Site, dropped: list[For], kept: list[For], outer: Site) -> list[Expr]:
    """Return what is left of a block's predicate where some of its loops are at their start."""
    starts = {loop.var: loop.min for loop in dropped}
    if not variables_of(end for loop in kept for end in (loop.min, loop.extent)).isdisjoint(starts):
        raise Refusal(f"The bounds of a spatial loop of {block} depend on a reduction loop.", "Reorder them first.")
    analyzer = within(outer.place.analyzer, kept)
    # A reduction of unknown length is taken to have a first step: without one, its elements would be left unset.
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
    """Return a reduction's update alone, which now reads the elements that it writes."""
    reads = None if block.reads is None or block.writes is None else (*block.writes, *block.reads)
    if reads is not None and len({each.buffer for each in reads}) < len(reads):
        reads = block.reads
    return replace(block, name=BlockName(name, key_of(block)), init=None, reads=reads)


def require_separate_reductions(block: Site, loop: Site) -> None:
    """Refuse a block whose inits under a loop cannot all run first, since they repeat or overlap."""
    if not dataflow.starts_with_init(block) or not dataflow.runs_once(block, loop):
        raise Refusal(
            f"Under {loop}, {block} may start the reduction of an element more than once.",
            "Choose a loop further in, such as the outermost reduction loop.",
        )
    spatial = {axis.var for axis in block.stmt.axes if not axis.reduces}
    found = dataflow.instance_accesses(block)
    for buffer in block.written:
        own = [access for access in found if access.buffer is buffer]
        reducing = variables_of(at for access in own for at in access.indices) & {a.var for a in block.stmt.axes}
        if not reducing <= spatial or not spatial <= determined_loops(own, 0):
            raise Refusal(
                f"The spatial axes of {block} do not say which element of {buffer.name} it touches.", "Check its axes."
            )


def _require_hoistable(block: Site, loop: Site) -> None:
    assert block.stmt.init is not None
    first = dataflow.reduction_loops(block)[:1]
    if first and first[0].order < loop.order:
        raise Refusal(
            f"The reduction {first[0]} is outside {loop}, so the init would run again in each of its iterations.",
            f"Choose {first[0]} or a loop outside it.",
        )
    require_separate_reductions(block, loop)
    for buffer in block.written:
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
    conditions = first_step(block, [each for each in inner if each.var not in used], kept, loop)
    copies, renamed = copied(kept, "_init")
    before = nest(copies, rebound(replace(init, predicate=conjunction(conditions)), renamed))
    update = without_init(block.stmt, f"{block.stmt.name}_update")
    tree = block.tree.edited([(block, lambda old: update), (loop, lambda old: sequence([before, old]))])
    return tree, init
