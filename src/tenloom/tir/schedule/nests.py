"""Splitting, fusing and reordering loops, and choosing how they run."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.kernels import diagonals
from tenloom.analysis.labels import is_reduction, reduction_variables
from tenloom.analysis.verify import size_variables
from tenloom.arith.linear import form_of
from tenloom.base.errors import user_line
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Var, constant_value
from tenloom.ir.stmt import NOTHING, THREAD_TAGS, Block, Buffer, For, If, LoopKind, Requirement, Seq, Stmt
from tenloom.ir.visit import map_children
from tenloom.tir.schedule.dataflow import starts_with_init
from tenloom.tir.schedule.dependence import determined_loops, is_private, race_in, require_no_new_race, shared_buffers
from tenloom.tir.schedule.rewriting import below, conjunction, nest, rebound, tidy
from tenloom.tir.schedule.tree import Refusal, Site, Tree

MAX_FACTORS = 64


def require_unmarked(loop: Site) -> None:
    """Refuse a loop that new loops could not stand for."""
    if loop.stmt.kind is not LoopKind.SERIAL or loop.stmt.pragmas:
        mark = "has annotations" if loop.stmt.kind is LoopKind.SERIAL else f"is marked {loop.stmt.kind.value}"
        raise Refusal(f"The {loop} {mark}, which the new loops could not keep.", "Mark loops after reshaping them.")
    if loop.stmt.min.reads or loop.stmt.extent.reads:
        written = set().union(*(unit.written for unit in loop.units))
        if not written.isdisjoint(loop.read):
            raise Refusal(
                f"The bounds of {loop} read a buffer that its body writes.", "Read them into a variable first."
            )


def _guarded(stmt: Stmt, condition: Expr) -> Stmt:
    """Put a condition on each block, or around anything else that could act on it being false."""
    if isinstance(stmt, Block):
        first = [condition] * stmt.predicate.reads
        return replace(stmt, predicate=conjunction([*first, stmt.predicate, condition]))
    if isinstance(stmt, Seq) or (isinstance(stmt, For) and not stmt.min.reads and not stmt.extent.reads):
        return map_children(stmt, lambda child: _guarded(child, condition))
    return If(condition, stmt)


def _rounds_up(loop: Site, factors: Sequence[Expr]) -> bool:
    """Tell whether one factor is the one that would be inferred from the others."""
    analyzer, extent = loop.place.analyzer, ops.as_index(loop.stmt.extent)
    others = [ops.product([*factors[:at], *factors[at + 1 :]]) for at in range(len(factors))]
    return any(
        analyzer.holds(rest > 0) and analyzer.holds(factor.equal(ops.ceildiv(extent, rest)))
        for factor, rest in zip(factors, others, strict=True)
    )


def _extents(loop: Site, factors: Sequence[Expr | None]) -> list[Expr]:
    analyzer, extent = loop.place.analyzer, ops.as_index(loop.stmt.extent)
    given = [factor for factor in factors if factor is not None]
    if not 0 < len(factors) <= MAX_FACTORS:
        raise Refusal(f"There are {len(factors)} factors.", f"Give from 1 to {MAX_FACTORS}, the outermost first.")
    if len(factors) - len(given) > 1:
        raise Refusal("More than one factor is None.", "Only one can be inferred: give the others.")
    for factor in given:
        if factor.free and len(given) == len(factors) and analyzer.holds(factor >= 0):
            continue
        if not analyzer.holds(factor > 0):
            raise Refusal(f"The factor {factor} is not known to be positive.", "Use positive integers.")
    product = tidy(ops.product(given))
    if (constant_value(product) or 0) >= 2**62:
        raise Refusal(f"The factors multiply to {product}, which no loop can count to.", "Use smaller factors.")
    if len(given) == len(factors) and not analyzer.holds(product >= extent) and not _rounds_up(loop, given):
        raise Refusal(
            f"The factors multiply to {product}, which may be less than the extent, {extent}.",
            "Make one factor None, so that it is inferred.",
        )
    inferred = analyzer.simplify(ops.ceildiv(extent, product))
    return [inferred if factor is None else factor for factor in factors]


def split(
    loop: Site, factors: Sequence[Expr | None], preserve_unit_iters: bool, disable_predication: bool
) -> tuple[Tree, list[For]]:
    """Replace a loop by one for each factor."""
    require_unmarked(loop)
    old, extents, analyzer = loop.stmt, _extents(loop, factors), loop.place.analyzer
    made = [For(Var(f"{old.var.name}_{n}", old.var.dtype), ZERO, size, NOTHING) for n, size in enumerate(extents)]
    position: Expr = ZERO
    for new in made:
        digit = new.var if preserve_unit_iters or constant_value(new.extent) != 1 else ZERO
        position = digit if position is ZERO else position * new.extent + digit
    body = rebound(old.body, {old.var: tidy(ops.as_index(old.min) + position)})
    fits = tidy(ops.product(extents)) <= ops.as_index(old.extent)
    tree = loop.tree
    if analyzer.holds(fits):
        return tree.replacing(loop, nest(made, body)), made
    if not disable_predication:
        return tree.replacing(loop, nest(made, _guarded(body, below(position, ops.as_index(old.extent))))), made
    sizes = size_variables(tree.function)
    if not fits.free or not fits.free <= sizes or fits.reads:
        raise Refusal(
            f"The factors do not divide the extent, {old.extent}, so the loops would run past it.",
            "Leave disable_predication off, or choose factors that divide it.",
        )
    message = f"the split of {old.var.name} has no predicate, so its factors must divide {old.extent}"
    requirements = (*tree.function.requirements, Requirement(fits, message))
    return tree.replacing(loop, nest(made, body)).with_signature(requirements=requirements), made


def _require_chain(loops: Sequence[Site]) -> None:
    for outer, inner in itertools.pairwise(loops):
        if inner.parent is not outer:
            raise Refusal(
                f"The {inner} is not the only statement directly inside {outer}.",
                "Reshape loops before placing other blocks between them.",
            )


def _require_fixed_bounds(loops: Sequence[Site]) -> None:
    """Refuse an order in which a loop's bounds use one of the loops after it."""
    for position, loop in enumerate(loops):
        for later in loops[position + 1 :]:
            if later.stmt.var in loop.stmt.min.free | loop.stmt.extent.free:
                raise Refusal(f"The bounds of {loop} depend on {later}.", f"Keep {loop} apart from it and inside it.")


def fuse(loops: Sequence[Site], preserve_unit_iters: bool) -> tuple[Tree, For]:
    """Replace nested loops by one."""
    if not loops:
        raise Refusal("There is no loop to fuse.", "Give one or more, the outermost first.")
    _require_chain(loops)
    _require_fixed_bounds(loops[::-1])
    for loop in loops:
        require_unmarked(loop)
    analyzer, old = loops[0].place.analyzer, [loop.stmt for loop in loops]
    dtype = "int64" if any(loop.var.dtype == "int64" for loop in old) else "int32"
    var = Var("_".join(loop.var.name for loop in old) + "_fused", dtype)
    # Two extents below zero would multiply to a loop that runs.
    extents = [ops.as_index(loop.extent) for loop in old]
    extents = [each if len(old) == 1 or analyzer.holds(each >= 0) else ops.binary("max", each, 0) for each in extents]
    values: dict[Var, Expr] = {}
    for position, loop in enumerate(old):
        step, period = tidy(ops.product(extents[position + 1 :])), tidy(ops.product(extents[position:]))
        is_outermost = all(constant_value(extent) == 1 for extent in extents[:position])
        is_last_unit = preserve_unit_iters and is_outermost and position == len(old) - 1
        if constant_value(period) == 0 or (constant_value(loop.extent) == 1 and not is_last_unit):
            digit: Expr = ZERO
        else:
            digit = (var if is_outermost else var % period) // step
        values[loop.var] = ops.as_index(loop.min) + digit
    fused = For(var, ZERO, tidy(ops.product(extents)), rebound(old[-1].body, values))
    return loops[0].tree.replacing(loops[0], fused), fused


def _may_regroup(loop: Site, buffer: Buffer, moving: set[Var]) -> bool:
    """Tell whether the iterations that share an element are steps of one reduction, whose first stays first."""
    users = [unit for unit in loop.units if buffer in unit.read or buffer in unit.written]
    block = users[0].stmt
    if len(users) > 1 or not isinstance(block, Block) or not is_reduction(block):
        return False
    return moving <= reduction_variables(block) and (block.init is None or starts_with_init(users[0]))


def reorder(loops: Sequence[Site]) -> Tree:
    """Put loops of one nest in the given order. The loops between them stay where they are."""
    if len(set(loops)) < len(loops):
        raise Refusal("A loop is given twice.", "Name each loop once.")
    top, bottom = min(loops, key=lambda loop: loop.order), max(loops, key=lambda loop: loop.order)
    chain = [loop for loop in (*bottom.loops, bottom) if loop.order >= top.order]
    if not set(loops) <= set(chain):
        raise Refusal("The loops are not nested in one another.", "Give loops from one result of get_loops.")
    _require_chain(chain)
    wanted = iter(loops)
    order = [next(wanted) if loop in loops else loop for loop in chain]
    _require_fixed_bounds(order)
    for buffer in shared_buffers(top) if order != chain else ():
        found = top.accesses_of(buffer)
        if any(buffer in loop.read for loop in chain if loop.units[0] is loop):
            raise Refusal(f"The bounds of a loop read {buffer.name}, which its body writes.", "Keep their order.")
        fixed = determined_loops(found, len(top.place.loops))
        before, after = ([loop for loop in each if loop.stmt.var not in fixed] for each in (chain, order))
        if before == after or _may_regroup(top, buffer, {loop.stmt.var for loop in before}):
            continue
        if not is_private(bottom, buffer):
            swapped = [str(old) for old, new in zip(before, after, strict=True) if old is not new]
            raise Refusal(
                f"Iterations of {' and '.join(swapped)} may share an element of {buffer.name}, so their order matters.",
                "Keep those loops in their order.",
            )
    tree = top.tree.replacing(top, nest([loop.stmt for loop in order], bottom.stmt.body))
    require_no_new_race(top.scope, tree, frozenset().union(*(unit.written for unit in top.units)))
    return tree


def add_unit_loop(site: Site) -> tuple[Tree, For]:
    """Put a loop of one iteration around a block or a loop."""
    if site.parent is None:
        raise Refusal("Nothing can stand outside the root block.", "Choose a block or a loop inside it.")
    loop = For(Var("u"), ZERO, ONE, site.stmt)
    return site.tree.replacing(site, loop), loop


def _require_own_thread(loop: Site) -> None:
    """One thread runs one iteration of each loop with its tag, so nested ones may only share out common work."""
    around = [site for site in loop.tree.sites if isinstance(site.stmt, For) and site.encloses(loop)]
    for pair in diagonals([*around, loop][0].stmt):
        if loop.stmt in pair:
            raise Refusal(
                f"The loop {pair[pair[0] is loop.stmt].var} is bound to {loop.stmt.thread} too, "
                f"and the work inside loop {pair[1].var} depends on both.",
                "Bind it to another thread axis, or fuse the two loops first.",
            )


def mark(loop: Site, kind: LoopKind, thread: str = "") -> Tree:
    """Choose how a loop's iterations run."""
    if kind is LoopKind.THREAD and thread not in THREAD_TAGS:
        raise Refusal(f"{thread!r} is not a thread axis.", f"Use one of {', '.join(THREAD_TAGS)}.")
    if kind is LoopKind.UNROLLED and loop.place.analyzer.highest(form_of(ops.as_index(loop.stmt.extent))) == math.inf:
        raise Refusal(
            f"Its extent, {loop.stmt.extent}, has no constant bound.",
            "Split it by a constant, and unroll the inner loop.",
        )
    call = {LoopKind.VECTORIZED: "vectorize", LoopKind.THREAD: "bind"}.get(kind, kind.value)
    origin = f"{call} at {user_line()}"
    tree = loop.tree.replacing(loop, replace(loop.stmt, kind=kind, thread=thread, origin=origin))
    if kind is LoopKind.THREAD:
        _require_own_thread(tree.find(loop.stmt))
    race = [] if kind is LoopKind.UNROLLED else race_in(tree.find(loop.stmt))
    if race:
        raise Refusal("Its iterations could race.", *race)
    return tree
