"""Loops that are bound to threads: how many run, what they share, and which of them store."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from tenloom.analysis.threads import is_virtual, is_within_block
from tenloom.base.errors import ScheduleError
from tenloom.ir import ops
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, IntImm, Var, index_const
from tenloom.ir.visit import subexpressions, substitute
from tenloom.te.axis import IterVar, ThreadVar
from tenloom.te.primitive import refusal

if TYPE_CHECKING:
    from tenloom.te.nests import Level, Loop, Nest
    from tenloom.te.stage import Stage

_MOST_CANDIDATES = 4096


class Sharing(NamedTuple):
    """Who uses one copy of a stage's result."""

    scope: str
    loops: list[Loop]  # The thread loops around it that it is computed for all at once.
    private: bool  # Whether each thread has a copy.

    @staticmethod
    def at(level: Level, scope: str) -> Sharing:
        """Without a scope, a stage gets the nearest memory that all the threads inside its level can reach."""
        around = level.threads
        if not around:
            return Sharing(scope or "global", [], False)
        if scope in ("", "global"):
            scope = "shared" if all(loop.tag.startswith("blockIdx") for loop in around) else "local"
        if scope.startswith("shared"):
            return Sharing(scope, [loop for loop in around if loop.tag.startswith(("threadIdx", "vthread"))], False)
        if scope.startswith("warp"):
            return Sharing(scope, [loop for loop in around if loop.tag == "threadIdx.x"], False)
        return Sharing(scope, [], True)


def _around(level: Level, tag: str) -> list[Loop]:
    return [] if is_virtual(tag) else [loop for loop in level.threads if loop.tag == tag]


def _refuse(stage: Stage, leaf: IterVar, *details: str) -> ScheduleError:
    marks = stage._plan.marks[leaf]
    assert marks.thread is not None
    return refusal(f"bind({leaf.name}, {marks.thread.thread_tag})", stage, marks.origin, *details)


def launched(stage: Stage, leaf: IterVar, needed: Expr, outer: Level) -> Expr:
    """Return the extent of a loop that needs so many iterations. Bound to threads, it may have more."""
    marks = stage._plan.marks.get(leaf)
    if marks is None or marks.thread is None:
        return needed
    thread = marks.thread
    counts = [loop.extent for loop in _around(outer, thread.thread_tag)] + ([thread.dom.extent] if thread.dom else [])
    if not counts:
        if needed.reads or not outer.variables.isdisjoint(needed.free):
            raise _refuse(stage, leaf, f"Its extent, {needed}, is not fixed.", "Split it with nparts=, and bind that.")
        # With no threads at all, the rest of the kernel would not run either.
        has_other_work = leaf.reduces or any(loop.nest.stage is not stage for loop in outer.threads)
        return ops.binary("max", needed, 1) if has_other_work and not outer.analyzer.holds(needed > 0) else needed
    if not all(outer.analyzer.holds(needed <= count) for count in counts):
        raise _refuse(
            stage,
            leaf,
            f"{leaf.name} has {needed} iterations, and there are {counts[0]} such threads.",
            f"Split it with nparts={counts[0]} or by that factor, and bind the part of that size.",
        )
    return needed if outer.analyzer.holds(needed >= counts[0]) else counts[0]


def thread_values(variables: Collection[Var], level: Level) -> dict[Var, Expr]:
    """Return the loop variable for each thread index that some loop around a level is bound to."""
    values: dict[Var, Expr] = {}
    for var in variables:
        for loop in level.threads:
            assert loop.marks.thread is not None
            same_thread = isinstance(var, ThreadVar) and var.tag == loop.tag and not is_virtual(var.tag)
            if same_thread or var is loop.marks.thread.var:
                values[var] = loop.var
    return values


class Storers(NamedTuple):
    """The threads that store a stage's result. `unbound` are those that no loop around its stores is bound to."""

    condition: Expr = TRUE
    unbound: tuple[tuple[ThreadVar, Expr], ...] = ()  # Each with how many there are.

    def is_one_along(self, var: Var) -> bool:
        """Tell whether only one thread along an axis qualifies."""
        tests = [part for part in ops.conjuncts(self.condition) if part.op == "eq" and part.free == {var}]
        return any({arg.op for arg in test.args} == {"var", "const"} for test in tests)


class Kernels:
    """The threads of each kernel, which is an outermost thread loop. Every thread runs all of its kernel."""

    def __init__(self, nests: Iterable[Nest]) -> None:
        self._bound: dict[Loop, list[Loop]] = {}
        for nest in nests:
            for loop in nest.loops:
                if loop.tag and not is_virtual(loop.tag):
                    self._bound.setdefault(loop.threads[0], []).append(loop)

    def _loops(self, nest: Nest) -> list[Loop]:
        around = nest.innermost.threads
        return self._bound.get(around[0], []) if around else []

    def check(self, nest: Nest, *, is_argument: bool) -> None:
        """Refuse a stage whose threads would each hold part of its result, or would all add to the same elements."""
        if nest.level.threads:
            for loop in nest.loops:
                if loop.tag and not is_virtual(loop.tag):
                    _check_result_is_reachable(nest, loop, is_argument)
        if nest.formula.combiner is None or nest.sharing.private:
            return
        name, storers = nest.stage.name, self.storers(nest)
        settled = {loop.tag for loop in nest.loops if not is_virtual(loop.tag)}
        settled |= {
            loop.tag for loop in nest.level.threads if not is_virtual(loop.tag) and storers.is_one_along(loop.var)
        }
        settled |= {var.tag for var, _ in storers.unbound if storers.is_one_along(var)}
        # Of the threads that no loop around the update tells apart, lowering lets only the first store.
        settled |= {
            loop.tag for loop in self._loops(nest) if is_within_block(loop.tag) and not _around(nest.level, loop.tag)
        }
        # A block has its own copy of what is allocated inside it.
        apart = [
            loop for loop in nest.level.threads if loop.tag.startswith("blockIdx") and loop not in nest.sharing.loops
        ]
        for loop in (*nest.sharing.loops, *self._loops(nest)):
            if loop.extent is not ONE and loop.tag not in settled and loop not in apart:
                raise _refuse(
                    loop.nest.stage,
                    loop.leaf,
                    f"Each of those threads would add into the same elements of {name}, which they share.",
                    f'Bind a loop of {name} to {loop.tag} too, or compute it in the scope "local".',
                )

    def storers(self, nest: Nest) -> Storers:
        """Return what a stage's store predicate asks of the threads that would each repeat its work.

        Threads that share a reduction store its total once, so for those it is enough that one qualifies.
        """
        predicate = nest.stage._plan.store_predicate
        if predicate is None:
            return Storers()

        def refuse(*details: str) -> ScheduleError:
            return refusal(f"set_store_predicate({predicate.condition})", nest.stage, predicate.origin, *details)

        values = thread_values(predicate.condition.free, nest.innermost)
        unbound: dict[str, tuple[ThreadVar, Expr]] = {}
        for var in sorted(predicate.condition.free - values.keys(), key=lambda each: each.serial):
            assert isinstance(var, ThreadVar)
            extents = [loop.extent for loop in self._loops(nest) if loop.tag == var.tag]
            if not extents:
                raise refuse(f"No loop of the kernel that computes {nest.stage.name} is bound to {var.tag}.")
            if any(loop.marks.kind.fills_lanes or loop.marks.intrinsic for loop in nest.innermost.around):
                raise refuse(f"{var.tag} is not available inside a vector loop or an intrinsic.", "Bind a loop to it.")
            count = functools.reduce(functools.partial(ops.binary, "max"), extents)
            values[var] = unbound.setdefault(var.tag, (ThreadVar(var.tag, var.tag), count))[0]
        # Classic schedules repeat the tail guard here.
        known = nest.innermost.analyzer.assuming(*map(nest.innermost.analyzer.simplify, nest.guards()[0]))
        parts = ops.conjuncts(substitute(predicate.condition, values))
        condition = ops.all_of(part for part in parts if not known.holds(part))

        counts: dict[Var, Expr] = {loop.var: loop.extent for loop in nest.innermost.threads} | dict(unbound.values())
        repeating = {loop.var for loop in nest.sharing.loops}
        repeating |= set() if nest.sharing.private else {var for var, _ in unbound.values()}
        for var in condition.free - repeating - {loop.var for loop in nest.loops if loop.leaf.reduces}:
            raise refuse(f"Each thread along {var.name} has elements of its own, which no other would store.")
        for loop in nest.level.around:
            if not loop.extent.free.isdisjoint(condition.free):
                raise refuse(
                    f"The trip count of {loop.leaf.name} differs between threads, so the store could be skipped."
                )
        chosen = _witness(condition, counts, nest.level)
        if chosen is None:
            raise refuse("It may hold for none of the threads.")
        kept = substitute(condition, {var: value for var, value in chosen.items() if var not in repeating})
        return Storers(kept, tuple(pair for pair in unbound.values() if pair[0] in kept.free))


def _check_result_is_reachable(nest: Nest, loop: Loop, is_argument: bool) -> None:
    """Inside a kernel, what one thread computes must reach the others that read it."""
    sharing, around = nest.sharing, _around(nest.level, loop.tag)
    if loop.extent is ONE and around:
        return
    if sharing.private and loop.leaf.reduces:
        ends = [end for guard in nest.guards()[0] for end in guard.free] + [
            v for at in nest.window for v in at.min.free
        ]
        reachable = {outer.var for outer in around}.isdisjoint(ends)
    elif around:
        reachable = all(outer in sharing.loops for outer in around)
    else:
        reachable = is_within_block(loop.tag) and not sharing.private and not is_argument
    if not reachable:
        raise _refuse(
            nest.stage,
            loop.leaf,
            f"Each {loop.tag} would compute part of {nest.stage.name} where the others, which need it, cannot read it.",
            'Give it the scope "shared".' if is_within_block(loop.tag) else "Compute it at the root.",
        )


def _witness(condition: Expr, counts: Mapping[Var, Expr], level: Level) -> dict[Var, Expr] | None:
    """Look, near the constants in a condition, for a thread that it holds for."""
    variables = sorted(condition.free, key=lambda var: var.serial)
    constants = [part.value for part in subexpressions(condition) if isinstance(part, IntImm) and part.is_index]
    near = sorted({0, *(value + step for value in constants for step in (-1, 0, 1) if value + step >= 0)})
    for point in itertools.islice(itertools.product(near, repeat=len(variables)), _MOST_CANDIDATES):
        at: dict[Var, Expr] = {var: index_const(value) for var, value in zip(variables, point, strict=True)}
        exists = ops.all_of(at[var] < counts[var] for var in variables if at[var] is not ZERO)
        if substitute(condition, at) is TRUE and level.analyzer.holds(exists):
            return at
    return None
