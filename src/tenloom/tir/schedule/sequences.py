"""Merging loops that follow one another, and cutting one loop into several that do."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Var, constant_value
from tenloom.ir.stmt import NOTHING, Block, For, Range, Seq, Stmt, sequence
from tenloom.ir.visit import map_children, substitute_in
from tenloom.tir.schedule.dependence import determined_loops, require_no_new_race
from tenloom.tir.schedule.nests import MAX_FACTORS, require_unmarked
from tenloom.tir.schedule.queries import child_blocks
from tenloom.tir.schedule.rewriting import nest, rebound, tidy
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, removed, with_fresh_keys


def _chain(loop: Site) -> list[Site]:
    """Return a loop, and the loops around it that hold nothing else, outermost first."""
    chain = [loop]
    while (above := chain[0].parent) is not None and isinstance(above.stmt, For):
        chain.insert(0, above)
    return chain


def _merged_loops(chains: Sequence[Sequence[Site]]) -> tuple[list[For], dict[Var, Expr]]:
    """Return one loop for each level of some nests, and its variable by each of the old ones."""
    made, renamed = list[For](), dict[Var, Expr]()
    for level in zip(*chains, strict=True):
        first, analyzer = level[0].stmt, level[0].place.analyzer
        outer = {chain[depth].stmt.var for chain in chains for depth in range(len(made))}
        for loop in level:
            require_unmarked(loop)
            if loop.units[:1] == [loop] or not outer.isdisjoint(loop.stmt.min.free | loop.stmt.extent.free):
                raise Refusal(f"The bounds of {loop} depend on data, or on a loop that is merged.", "Keep it apart.")
            if not analyzer.holds(loop.stmt.min.equal(first.min) & loop.stmt.extent.equal(first.extent)):
                raise Refusal(f"The {loop} has another range than {level[0]}.", "Split them to one extent first.")
        made.append(For(Var(f"{first.var.name}_m", first.var.dtype), first.min, first.extent, NOTHING))
        renamed |= {loop.stmt.var: made[-1].var for loop in level}
    return made, renamed


def _conflicts(first: Site, second: Site) -> set[str]:
    """Return the buffers that one of two statements writes and the other uses."""
    pairs = itertools.product(first.units, second.units)
    return {each.name for a, b in pairs for each in a.written & (b.read | b.written) | a.read & b.written}


def merge(loops: Sequence[Site]) -> tuple[Tree, For]:
    """Run the bodies of some loops, in the order given, in one loop that stands where the last given one did."""
    if len(loops) < 2 or len(set(loops)) < len(loops):
        raise Refusal("There are not two or more different loops.", "Name each loop once.")
    chains = [_chain(loop) for loop in loops]
    tops, parent = [chain[0] for chain in chains], chains[0][0].parent
    if len(set(tops)) < len(tops) or any(top.parent is not parent for top in tops) or len({*map(len, chains)}) > 1:
        raise Refusal(
            "The loops are not at one depth of nests that follow one another.",
            "Each loop above them must hold only the next, up to the statement that holds them all.",
        )
    if parent is None or not isinstance(parent.stmt, Seq):
        raise Refusal("The loops are in different branches or scopes.", "Give loops that follow one another.")
    made, renamed = _merged_loops(chains)
    others = [step for step in parent.children if step not in tops]
    after = [step for step in others if step.order > tops[-1].order]
    for first, second in itertools.combinations([*(step for step in others if step not in after), *tops, *after], 2):
        if first.order > second.order and (names := _conflicts(first, second)):
            raise Refusal(
                f"The {first} would run before {second}, and they share {min(names)}.",
                "Give the loops in their order, with nothing between them that needs one.",
            )
    body = rebound(sequence(loop.stmt.body for loop in loops), renamed)
    tree = parent.tree.edited([*((top, removed) for top in tops[:-1]), (tops[-1], lambda old: nest(made, body))])
    shared = set().union(*itertools.starmap(_conflicts, itertools.combinations(tops, 2)))
    top = tree.find(made[0])
    written = frozenset().union(*(unit.written for unit in top.units))
    for buffer in sorted((each for each in written if each.name in shared), key=lambda each: each.name):
        if not determined_loops(top.accesses_of(buffer), len(top.place.loops)) >= {loop.var for loop in made}:
            raise Refusal(
                f"Different iterations may meet in an element of {buffer.name}, so their order matters.",
                "Use compute_at or reverse_compute_at.",
            )
    require_no_new_race(parent.scope, tree, written)
    return tree, made[-1]


def _cuts(loop: Site, factors: Sequence[Expr | None]) -> list[Expr]:
    """Return how many iterations come before each piece, and then the extent."""
    analyzer, extent = loop.place.analyzer, ops.as_index(loop.stmt.extent)
    given = [factor for factor in factors if factor is not None]
    if not 0 < len(factors) <= MAX_FACTORS or len(factors) - len(given) > 1:
        raise Refusal(f"The factors are {list(factors)}.", f"Give 1 to {MAX_FACTORS}, of which one may be None.")
    for factor in given:
        if not analyzer.holds(factor > 0):
            raise Refusal(f"The factor {factor} is not known to be positive.", "Use positive integers.")
    total = tidy(sum(given, ZERO))
    if analyzer.holds(total >= extent) or (constant_value(total) or 0) >= 2**62:
        raise Refusal(f"The factors add up to {total}, which leaves nothing of {extent}.", "Use smaller ones.")
    rest = next((at for at, factor in enumerate(factors) if factor is None), len(given))
    # An extent that is not a constant may be too short for some pieces, which are then empty.
    cuts = [ops.binary("min", sum(given[:count], ZERO), extent) for count in range(1, rest + 1)]
    least = cuts[-1] if cuts else ZERO
    cuts += [ops.binary("max", extent - sum(given[count:], ZERO), least) for count in range(rest, len(given))]
    return [ZERO, *map(analyzer.simplify, cuts), extent]


def _piece(stmt: Stmt, loop: For, top: Site) -> Stmt:
    """Name the blocks of a piece after its loop, and narrow each spatial axis that is just its variable."""
    if not isinstance(stmt, Block):
        return map_children(stmt, lambda child: _piece(child, loop, top))
    is_fixed = (loop.min.free | loop.extent.free).isdisjoint(each.var for each in top.place.loops)
    axes = tuple(
        replace(axis, domain=Range(loop.min, loop.extent))
        if is_fixed and axis.value is loop.var and not axis.reduces and axis.domain.extent is top.stmt.extent
        else axis
        for axis in stmt.axes
    )
    return replace(stmt, name=BlockName(f"{stmt.name}_{loop.var.name}"), axes=axes)


def loop_partition(loop: Site, factors: Sequence[Expr | None], preserve_unit_iters: bool) -> tuple[Tree, list[For]]:
    """Replace a loop by one for each stretch of its iterations.

    Each stands in a block of its own, in which its blocks are the only writers of their buffers, as most steps need.
    """
    require_unmarked(loop)
    if loop.units[:1] == [loop]:
        raise Refusal(f"The bounds of {loop} depend on data.", "Read them into a variable first.")
    old, made, pieces = loop.stmt, [], []
    name = "".join(f"{block.stmt.name}_" for block in child_blocks(loop)[:1])
    for number, (start, stop) in enumerate(itertools.pairwise(_cuts(loop, factors))):
        var = Var(f"{old.var.name}{number}", old.var.dtype)
        piece = For(var, tidy(ops.as_index(old.min) + start), tidy(stop - start), NOTHING)
        value = var if preserve_unit_iters or constant_value(piece.extent) != 1 else piece.min
        # Lowering tells statements apart by identity, so each piece needs stores of its own.
        body = with_fresh_keys(substitute_in(old.body, {old.var: value}))
        made.append(replace(piece, body=_piece(body, piece, loop)))
        pieces.append(Block(BlockName(f"{name}{var.name}_partition"), (), made[-1]))
    tree = loop.tree.replacing(loop, Block(BlockName(f"{name}{old.var.name}_common"), (), sequence(pieces)))
    require_no_new_race(loop.scope, tree, frozenset().union(*(unit.written for unit in loop.units)))
    return tree, made
