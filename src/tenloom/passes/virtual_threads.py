"""Interleaves virtual threads: their loop moves in around each statement that they do differently.

    for v in vthread(2):              L = local(2 * n)
        S = shared; L = local(n)      fetch(S)
        fetch(S)                 =>   for k:
        for k: L += S[v, k]               for v in unroll(2): L[v] += S[v, k]

A buffer gets a copy for each only if they fill it differently. A cthread shares nothing.
"""

from dataclasses import replace

from tenloom.analysis.threads import has_shared_scope, is_thread_loop, is_virtual
from tenloom.arith.analyzer import negated
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir import ops
from tenloom.ir.calls import COPY_MARKS, has_effects
from tenloom.ir.expr import TRUE, Expr, constant_value
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, Let, LoopKind, PrimFunc, Stmt, Store, guarded, sequence
from tenloom.ir.visit import (
    Access,
    buffers_read,
    buffers_written,
    children,
    loads,
    map_children,
    own_expressions,
    redirect_own_accesses,
    statements,
    substitute_in,
)
from tenloom.passes.simplify import Simplifier, in_each_nest
from tenloom.target.machine import Machine

_MOST_UNROLLED = 16

# What a thread does once for all its virtual threads.
_ONCE = ("barrier", *COPY_MARKS)


class _Interleaver:
    def __init__(self, loop: For) -> None:
        self._loop = loop
        self._inner = {buffer for stmt in statements(loop) if isinstance(stmt, Allocate) for buffer in stmt.buffers}
        apart = loop.thread == "cthread"
        self._copyable = {buffer for buffer in self._inner if apart or not has_shared_scope(buffer)}
        self._copied = set(self._copyable) if apart else set()

    def _differs(self, stmt: Stmt) -> bool:
        """Tell whether the virtual threads do different things in a statement itself."""
        if isinstance(stmt, Store) and (stmt.buffer in self._copied or stmt.buffer not in self._inner):
            return True
        if isinstance(stmt, Evaluate) and stmt.value.op in _ONCE:
            return False
        own = list(own_expressions(stmt))
        if any(self._loop.var in expr.free or (has_effects(expr) and expr.op != "allreduce") for expr in own):
            return True
        return any(load.source in self._copied for load in loads(*own))

    def _repeated(self, stmt: Stmt) -> Stmt:
        loop, written = self._loop, buffers_written(stmt)
        self._copied |= written & self._copyable
        passed = [each for each in (written & buffers_read(stmt)) - self._copyable if has_shared_scope(each)]
        if passed and sum(isinstance(each, Store | Evaluate) for each in statements(stmt)) > 1:
            what = f"the virtual threads {loop.var} cannot be interleaved"
            why = f"They use {passed[0].name} together, under a loop or a condition that differs between them."
            raise ScheduleError(explain(what, loop.origin, why, "Move that use out of it."))
        short = (constant_value(loop.extent) or _MOST_UNROLLED + 1) <= _MOST_UNROLLED
        return replace(loop, body=stmt, kind=LoopKind.UNROLLED if short else LoopKind.SERIAL, thread="")

    def _visit(self, stmt: Stmt, guard: Expr) -> Stmt:
        differs = self._differs(stmt)
        if isinstance(stmt, If) and differs and not stmt.condition.reads:
            sides = zip(children(stmt), (stmt.condition, negated(stmt.condition)), strict=False)
            return sequence(self._visit(side, ops.all_of([guard, condition])) for side, condition in sides)
        if isinstance(stmt, Let) and differs and stmt.var.is_index and stmt.value.is_index and not stmt.value.reads:
            return self._visit(substitute_in(stmt.body, {stmt.var: stmt.value}), guard)
        if isinstance(stmt, For) and stmt.kind.fills_lanes:
            differs = guard is not TRUE or any(map(self._differs, statements(stmt)))
        elif guard is not TRUE and not (isinstance(stmt, Evaluate) and stmt.value.op in _ONCE):
            differs = differs or isinstance(stmt, Store) or any(expr.reads for expr in own_expressions(stmt))
        if differs:
            return self._repeated(guarded(guard, stmt))
        return map_children(stmt, lambda child: self._visit(child, guard))

    def run(self) -> Stmt:
        loop, known = self._loop, -1
        body = loop.body
        while known < len(self._copied):
            known, body = len(self._copied), self._visit(loop.body, TRUE)
        wide = {each: replace(each, shape=(each.shape[0] * (loop.limit or loop.extent),)) for each in self._copied}

        def own_copy(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
            if buffer not in wide:
                return buffer, indices
            return wide[buffer], ((loop.var - loop.min) * buffer.shape[0] + indices[0],)

        def widen(stmt: Stmt) -> Stmt:
            if isinstance(stmt, Allocate):
                return Allocate(tuple(wide.get(buffer, buffer) for buffer in stmt.buffers), widen(stmt.body))
            return map_children(redirect_own_accesses(stmt, own_copy), widen)

        return guarded(loop.extent > 0, widen(body))


def _is_virtual_loop(stmt: Stmt) -> bool:
    return is_thread_loop(stmt) and is_virtual(stmt.thread)


def interleave_virtual_threads(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        stmt = map_children(stmt, visit)
        return _Interleaver(stmt).run() if isinstance(stmt, For) and _is_virtual_loop(stmt) else stmt

    return in_each_nest(function, _is_virtual_loop, lambda nest, analyzer: Simplifier().visit(visit(nest), analyzer))
