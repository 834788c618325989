"""Keeps barriers and allreduces convergent: moves conditions inwards, so that all threads of a block reach them."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from tenloom.arith.analyzer import negated
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir import ops
from tenloom.ir.calls import identity_of, text_of
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Block, Evaluate, For, If, Let, Seq, Stmt, While, guarded, sequence
from tenloom.ir.visit import map_children, statements

Synchronizes = Callable[[Stmt], bool]


def is_collective(stmt: Stmt) -> bool:
    """Tell whether a statement is a barrier or an allreduce."""
    return isinstance(stmt, Evaluate | Let) and stmt.value.op in ("barrier", "allreduce")


def contains(stmt: Stmt, synchronizes: Synchronizes) -> bool:
    """Tell whether a statement contains a barrier or an allreduce."""
    return any(map(synchronizes, statements(stmt)))


def uneven(loop: For | While) -> ScheduleError:
    """Return the error for a loop with a barrier whose trip count differs between threads."""
    what, line = (f"the loop {loop.var}", loop.origin) if isinstance(loop, For) else ("a while loop", "")
    why = "They must wait for each other inside it, but may run it different numbers of times."
    return ScheduleError(explain(f"threads cannot share {what}", line, why, "Give it the same bounds in every thread."))


def _or_else(guard: Expr, value: Expr, otherwise: Expr | int) -> Expr:
    return ops.conditional("if_then_else", guard, value, ops.cast(value.dtype, otherwise)) if value.reads else value


def spread(guard: Expr, stmt: Stmt, synchronizes: Synchronizes) -> Stmt:
    """Run a statement only where a condition on variables holds, but let every thread reach its barriers."""
    if not contains(stmt, synchronizes):
        return guarded(guard, stmt)
    match stmt:
        case Seq():
            runs = itertools.groupby(stmt.stmts, lambda part: contains(part, synchronizes))
            parts = [part for inside, run in runs for part in (run if inside else [sequence(run)])]
            return sequence(spread(guard, part, synchronizes) for part in parts)
        case Block() if synchronizes(stmt):
            return replace(stmt, predicate=ops.all_of([guard, stmt.predicate]))
        case Let() if stmt.value.op == "allreduce":
            op, value, *tags = stmt.value.args
            own = ops.conditional("if_then_else", guard, value, identity_of(text_of(op), value.dtype))
            stmt = replace(stmt, value=stmt.value.with_args([op, own, *tags]))
        case Let() if stmt.value.reads:
            value = _or_else(guard, stmt.value, 0)
            stmt = replace(stmt, value=ops.as_index(value) if stmt.var.is_index else value)
        case For() if stmt.min.reads or stmt.extent.reads:
            start, extent = (ops.as_index(_or_else(guard, end, 0)) for end in (stmt.min, stmt.extent))
            stmt = replace(stmt, min=start, extent=extent)
        case If() | While() if stmt.condition.reads:
            stmt = replace(stmt, condition=ops.all_of([guard, stmt.condition]))
    return map_children(stmt, lambda child: spread(guard, child, synchronizes))


def dissolved(branch: If, synchronizes: Synchronizes) -> Stmt:
    """Return a statement that does what a branch does, with its barriers outside the condition."""
    if branch.condition.reads:
        taken = Var("taken", "bool")
        return Let(taken, branch.condition, dissolved(replace(branch, condition=taken), synchronizes))
    sides = [spread(branch.condition, branch.body, synchronizes)]
    if branch.otherwise is not None:
        sides.append(spread(negated(branch.condition), branch.otherwise, synchronizes))
    return sequence(sides)
