"""Loops that are bound to threads: how many run, what they share, and which of them store."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import TYPE_CHECKING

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


def is_virtual(tag: str) -> bool:
    """Tell whether a tag names virtual threads. Each loop that is bound to those has its own."""
    return tag.startswith(("vthread", "cthread"))


def shares(scope: str, tag: str) -> bool:
    """Tell whether the threads along one axis use the same copy of a buffer that is allocated inside them."""
    kind = scope.partition(".")[0]
    return (kind == "shared" and not tag.startswith("blockIdx")) or (kind == "warp" and tag == "threadIdx.x")


def default_scope(level: Level) -> str:
    """Return the nearest memory that all the threads inside a level can reach."""
    tags = [loop.tag for loop in level.threads]
    return "global" if not tags else "shared" if all(tag.startswith("blockIdx") for tag in tags) else "local"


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
        return needed
    if not all(outer.analyzer.holds(needed <= count) for count in counts):
        raise _refuse(
            stage,
            leaf,
            f"{leaf.name} has {needed} iterations, and there are {counts[0]} such threads.",
            f"Split it with nparts={counts[0]} or by that factor, and bind the part of that size.",
        )
    return needed if outer.analyzer.holds(needed >= counts[0]) else counts[0]


def check_bindings(nest: Nest) -> None:
    """Refuse a stage whose threads would each hold part of its result, or would all add to the same cells."""
    name, own = nest.stage.name, set()
    for loop in nest.loops:
        if not loop.tag:
            continue
        for outer in _around(nest.level, loop.tag):
            own.add(outer)
            if outer not in nest.shared_by and outer.extent is not ONE:
                raise _refuse(
                    nest.stage,
                    loop.leaf,
                    f"{name} is computed inside that thread's loop, so each thread needs all of its own copy.",
                    'To have the threads share the work, give it the scope "shared".',
                )
    if nest.formula.combiner is None:
        return
    predicate = store_condition(nest)
    for loop in nest.shared_by:
        alone = any(
            part.op == "eq" and part.free == {loop.var} and {arg.op for arg in part.args} == {"var", "const"}
            for part in ops.conjuncts(predicate)
        )
        if loop.extent is not ONE and not alone and not any(other.tag == loop.tag for other in own):
            raise _refuse(
                loop.nest.stage,
                loop.leaf,
                f"Each of those threads would add into the same elements of {name}, which they share.",
                f'Bind a loop of {name} to {loop.tag} too, or give it the scope "local".',
            )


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


def store_condition(nest: Nest) -> Expr:
    """Return what a stage's store predicate asks of the threads that would each repeat its work.

    Threads that share a reduction store its total once, so for those it is enough that one qualifies.
    """
    predicate = nest.stage._plan.store_predicate
    if predicate is None:
        return TRUE

    def refuse(*details: str) -> ScheduleError:
        return refusal(f"set_store_predicate({predicate.condition})", nest.stage, predicate.origin, *details)

    stages = nest.stage._schedule.stages
    bound = {marks.thread.thread_tag for stage in stages for marks in stage._plan.marks.values() if marks.thread}
    loops = {loop.var: loop for loop in nest.innermost.threads}
    values = thread_values(predicate.condition.free, nest.innermost)
    condition, repeating = substitute(predicate.condition, values), {loop.var for loop in nest.shared_by}
    variables = sorted(condition.free, key=lambda var: var.serial)
    for var in variables:
        if isinstance(var, ThreadVar) and var.tag not in bound:
            raise refuse(f"No loop is bound to {var.tag}.")
        if var in loops and var not in repeating and not loops[var].leaf.reduces and loops[var].extent is not ONE:
            raise refuse(f"Each {loops[var].tag} has elements of its own, which no other would store.")

    constants = [part.value for part in subexpressions(condition) if isinstance(part, IntImm) and part.is_index]
    near = sorted({0, *(value + step for value in constants for step in (-1, 0, 1) if value + step >= 0)})
    for point in itertools.islice(itertools.product(near, repeat=len(variables)), _MOST_CANDIDATES):
        at: dict[Var, Expr] = {var: index_const(value) for var, value in zip(variables, point, strict=True)}
        exists = [at[var] < loops[var].extent for var in variables if var in loops and at[var] is not ZERO]
        if substitute(condition, at) is TRUE and nest.level.analyzer.holds(ops.all_of(exists)):
            return substitute(condition, {var: value for var, value in at.items() if var not in repeating})
    raise refuse("It may hold for none of the threads.")
