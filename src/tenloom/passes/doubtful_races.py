"""Loops whose iterations could not be proved independent run serially. A kernel that has no serial form is refused."""

import warnings
from dataclasses import replace

from tenloom.analysis.accesses import Place, accesses
from tenloom.analysis.races import INDEPENDENT, Race, RaceWarning
from tenloom.analysis.threads import has_shared_scope, is_thread_loop
from tenloom.base.errors import ScheduleError
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.stmt import Allocate, For, LoopKind, Stmt
from tenloom.ir.visit import expressions, map_children, statements, subexpressions

_REMEDY = f"If that cannot happen, say so with the annotation {{{INDEPENDENT!r}: 1}} on the loop"


def _threads_cooperate(kernel: For, place: Place) -> bool:
    """Tell whether running a kernel's threads one after another could change what it means."""
    allocations = (stmt for stmt in statements(kernel) if isinstance(stmt, Allocate))
    return (
        any(any(map(is_thread_loop, statements(stmt))) for stmt in allocations)
        or any(has_shared_scope(access.buffer) for access in accesses(kernel, place))
        or any(part.op == "barrier" for part in subexpressions(*expressions(kernel)))
    )


def _unbound(stmt: Stmt) -> Stmt:
    stmt = map_children(stmt, _unbound)
    return replace(stmt, kind=LoopKind.SERIAL, thread="") if is_thread_loop(stmt) else stmt


def serial_form(loop: For, place: Place, race: Race) -> For:
    """Warn of a race, and return a loop that does the same work without it."""
    serial = replace(loop, kind=LoopKind.SERIAL)
    if is_thread_loop(loop):
        if not race.of_order or any(map(is_thread_loop, place.loops)) or _threads_cooperate(loop, place):
            raise ScheduleError(f"{race.message}\n{_REMEDY} {loop.var}.")
        serial = For(Var("only"), ZERO, ONE, _unbound(loop), LoopKind.THREAD, origin=loop.origin, thread="blockIdx.x")
    warnings.warn(f"{race.message}\nIt will run as a serial loop. {_REMEDY} {loop.var}.", RaceWarning, stacklevel=1)
    return serial
