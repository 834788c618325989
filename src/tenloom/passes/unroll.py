"""Decides which loops are unrolled, and checks that they can be. Code generation makes the copies."""

import numbers
from dataclasses import replace
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.errors import ScheduleError, explain
from tenloom.base.limits import MAX_UNROLLED_COPIES
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import (
    BACKEND_PRAGMAS,
    Block,
    Evaluate,
    For,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    While,
    guarded,
    sequence,
)
from tenloom.ir.visit import children, map_children, substitute_in
from tenloom.passes.simplify import simplify
from tenloom.target.machine import Machine

_EXPLICIT = "unroll_explicit"


def _copies(stmt: Stmt, serial_cost: float = 1) -> float:
    """Count the stores that `stmt` becomes, a loop that stays a loop multiplying by `serial_cost`."""
    inside = sum([_copies(child, serial_cost) for child in children(stmt)]) or isinstance(stmt, Store | Evaluate)
    if isinstance(stmt, While):
        return (inside or 1) * serial_cost
    if not isinstance(stmt, For) or stmt.kind.fills_lanes or not inside:
        return inside
    unrolled = stmt.kind is LoopKind.UNROLLED
    return inside * ((constant_value(stmt.extent) or stmt.limit or 1) if unrolled else serial_cost)


def _unrolled_depth(stmt: Stmt) -> int:
    own = isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED
    return own + max(map(_unrolled_depth, children(stmt)), default=0)


def apply_unroll_pragmas(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Unroll, from the inside out, the constant loops that fit within `auto_unroll_max_step` stores."""

    def visit(stmt: Stmt, budget: Any, explicit: bool) -> Stmt:
        pragmas = stmt.pragmas if isinstance(stmt, For) else stmt.attrs if isinstance(stmt, Block) else {}
        budget = pragmas.get("auto_unroll_max_step", budget)
        explicit = bool(pragmas.get(_EXPLICIT, explicit))
        if not isinstance(budget, numbers.Integral):
            raise ScheduleError(f"auto_unroll_max_step must be a whole number, not {budget!r}")
        stmt = map_children(stmt, lambda child: visit(child, budget, explicit))
        if not isinstance(stmt, For) or not (budget or longest or explicit or stmt.pragmas):
            return stmt
        extent = constant_value(stmt.extent)
        if stmt.kind is LoopKind.SERIAL and extent and (deepest < 0 or _unrolled_depth(stmt.body) <= deepest):
            inside = _copies(stmt.body, float("inf"))
            if extent * inside <= int(budget) or (extent <= longest and inside < float("inf")):
                stmt = replace(stmt, kind=LoopKind.UNROLLED)
        kept = {name: value for name, value in stmt.pragmas.items() if name in BACKEND_PRAGMAS}
        return replace(stmt, pragmas={**kept, _EXPLICIT: 1} if explicit and stmt.kind is LoopKind.UNROLLED else kept)

    defaults = PassContext.current()._option("tir.UnrollLoop")
    deepest, longest = int(defaults["auto_max_depth"]), int(defaults["auto_max_extent"])
    return replace(function, body=visit(function.body, defaults["auto_max_step"], defaults["explicit_unroll"]))


def finish_unrolling(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Refuse loops that cannot be unrolled, and write out those under `unroll_explicit`."""
    expanded = False

    def visit(stmt: Stmt) -> Stmt:
        nonlocal expanded
        stmt = map_children(stmt, visit)
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.UNROLLED:
            return stmt
        call, count = f"unroll({stmt.var.name})", constant_value(stmt.extent) or stmt.limit
        if count is None:
            why = f"Its extent, {stmt.extent}, has no constant bound."
            raise ScheduleError(explain(call, stmt.origin, why, "Split it by a constant and unroll the inner loop."))
        if _copies(stmt) > MAX_UNROLLED_COPIES:
            why = f"That makes {_copies(stmt)} statements, and the limit is {MAX_UNROLLED_COPIES}."
            raise ScheduleError(explain(call, stmt.origin, why, "Split it and unroll the inner loop."))
        if _EXPLICIT not in stmt.pragmas or stmt.min.reads or stmt.extent.reads:
            return stmt
        expanded = True
        copies = [substitute_in(stmt.body, {stmt.var: stmt.min + step}) for step in range(count)]
        return sequence(guarded(stmt.extent > step, copy) for step, copy in enumerate(copies))

    function = replace(function, body=visit(function.body))
    return simplify(function, machine) if expanded else function
