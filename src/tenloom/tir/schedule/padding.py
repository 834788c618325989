"""Taking the padding that a block writes apart from the values that it copies."""

from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, margin
from tenloom.arith.spans import Span
from tenloom.ir import ops
from tenloom.ir.expr import CONDITIONALS, ZERO, Expr, Var
from tenloom.ir.stmt import Block, For, Store, sequence
from tenloom.ir.visit import substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import is_covered, require_no_new_race
from tenloom.tir.schedule.images import inside_spans
from tenloom.tir.schedule.rewriting import (
    conjunction,
    copied,
    from_zero,
    nest,
    rebound,
    tidy,
    tidy_condition,
    undecided,
    within,
    without_lets,
)
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree


def _padded_store(block: Site, loop: Site) -> Store:
    if loop not in block.loops:
        raise Refusal(f"The {loop} is not an ancestor of {block}.", "Choose one of the loops that get_loops returns.")
    store = without_lets(block.stmt.body)
    is_choice = isinstance(store, Store) and store.value.op in CONDITIONALS
    if not isinstance(store, Store) or not is_choice or store.value.args[0].reads or store.value.args[2].reads:
        raise Refusal(
            f"The {block} does not pad.", "Write it as `B[...] = T.if_then_else(condition on axes, value, constant)`."
        )
    own = {axis.var for axis in block.stmt.axes}
    if block.stmt.init is not None or any(
        axis.reduces or not own.isdisjoint(axis.domain.min.free | axis.domain.extent.free) for axis in block.stmt.axes
    ):
        raise Refusal(f"The axes of {block} are not spatial, each with a range of its own.", "Pad in a block apart.")
    dataflow.require_plain_path(block)
    dataflow.require_pure(block)
    writes = block.accesses_of(store.buffer, writes=True)
    for other in loop.units:
        reads = [] if other is block else other.accesses_of(store.buffer)
        if reads and (other.order < block.order or not all(is_covered(read, writes) for read in reads)):
            raise Refusal(f"The {other} could see the fill in place of a value.", "Choose a loop further in.")
    if not dataflow.runs_once(block, loop) and any(loop.encloses(each) for each in block.readers(store.buffer)):
        raise Refusal(f"Under {loop}, {block} computes elements again for their readers.", "Choose a loop further in.")
    return store


def _interior(block: Block, condition: Expr, analyzer: Analyzer) -> tuple[dict[Var, Span], list[Expr]]:
    """Return the span of each axis in which a condition holds, and the parts of it that are no such bound."""
    spans, rest = {axis.var: dataflow.span_of(axis.domain) for axis in block.axes}, []
    for part in ops.conjuncts(condition):
        room, used = margin(part), [var for var in spans if var in part.free]
        if room is None or len(used) != 1 or used[0] in room.without(used[0]).to_expr().free:
            rest.append(part)
            continue
        var, step, others = used[0], room.terms.get(used[0]), room.without(used[0])
        if step == 1:
            spans[var] = spans[var]._replace(low=analyzer.extremum("max", spans[var].low, -others))
        elif step == -1:
            spans[var] = spans[var]._replace(high=analyzer.extremum("min", spans[var].high, others))
        else:
            rest.append(part)
    return spans, rest


def decompose_padding(block: Site, loop: Site) -> tuple[Tree, Block]:
    """Fill a block's elements with its padding just before a loop, and leave it only the interior to compute."""
    store, old = _padded_store(block, loop), block.stmt
    condition, value, padding = store.value.args
    inner = [each for each in block.loops if each.order >= loop.order]

    fresh: dict[Var, Expr] = {axis.var: Var(axis.var.name, axis.var.dtype) for axis in old.axes}
    fill = Block(
        BlockName(f"{old.name}_pad_const"),
        tuple(replace(axis, var=fresh[axis.var]) for axis in old.axes),
        Store(store.buffer, tuple(substitute(at, fresh) for at in store.indices), substitute(padding, fresh)),
        old.predicate,
    )
    copies, renamed = copied(each.stmt for each in inner)
    before = nest(copies, rebound(fill, renamed))

    spans, rest = _interior(old, condition, block.scope.place.analyzer)
    limits = [substitute(part, {axis.var: axis.value for axis in old.axes}) for part in rest]
    axes, shifted, shortened = [], dict[Var, Expr](), dict[Site, For]()
    for axis in old.axes:
        low, high = spans[axis.var]
        extent, position = (high - low + 1).to_expr(), tidy(axis.value - low.to_expr())
        own = next((each for each in inner if _only_drives(each, block, axis.value, limits)), None)
        if own is not None and own.stmt.min is axis.domain.min is ZERO and own.stmt.extent is axis.domain.extent:
            shortened[own], position = replace(own.stmt, extent=extent), axis.value
        else:
            limits += inside_spans([axis.value], [spans[axis.var]])
        axes.append(replace(axis, domain=from_zero(extent), value=position))
        shifted[axis.var] = (Linear.of_atom(axis.var) + low).to_expr()
    analyzer = within(loop.place.analyzer, [shortened.get(each, each.stmt) for each in inner])
    interior = replace(
        old,
        axes=tuple(axes),
        body=Store(store.buffer, tuple(_moved(at, shifted) for at in store.indices), _moved(value, shifted)),
        predicate=conjunction([old.predicate, *undecided(limits, analyzer)]),
        reads=None,
        writes=None,
    )
    edits = [(each, lambda stmt, new=new: replace(stmt, extent=new.extent)) for each, new in shortened.items()]
    tree = block.tree.edited([(block, lambda stmt: interior), *edits, (loop, lambda stmt: sequence([before, stmt]))])
    require_no_new_race(block.scope, tree, [store.buffer])
    return tree, fill


def _moved(expr: Expr, values: dict[Var, Expr]) -> Expr:
    moved = substitute(expr, values)
    return tidy(moved) if moved.is_index else tidy_condition(moved)


def _only_drives(loop: Site, block: Site, value: Expr, conditions: list[Expr]) -> bool:
    """Tell whether a loop's variable is the value of one axis of a block, and has no other use."""
    var, old = loop.stmt.var, block.stmt
    ends = [end for each in block.loops for end in (each.stmt.min, each.stmt.extent)]
    uses = [*(axis.value for axis in old.axes), old.predicate, *conditions, *ends]
    return value is var and loop.units == [block] and sum(var in each.free for each in uses) == 1
