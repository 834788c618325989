"""Prepares vector loops for code generation, which maps one loop at a time onto lanes."""

from dataclasses import replace

from tenloom.base.context import PassContext
from tenloom.ir import ops
from tenloom.ir.calls import NATIVE_CALLS
from tenloom.ir.expr import EFFECTS, ZERO, Expr, Var, constant_value, index_const
from tenloom.ir.stmt import Allocate, Buffer, For, LoopKind, PrimFunc, Stmt, While
from tenloom.ir.visit import (
    Access,
    expressions,
    map_children,
    redirect_own_accesses,
    statements,
    subexpressions,
    substitute_in,
)
from tenloom.target.machine import Machine

_CALLS = (EFFECTS | NATIVE_CALLS) - {"checked"}


def _goes_lane_by_lane(body: Stmt) -> bool:
    calls = any(part.op in _CALLS for part in subexpressions(*expressions(body)))
    return calls or any(isinstance(stmt, While) for stmt in statements(body))


def resolve_vector_loops(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Make serial each vector loop that holds another vector loop or a parallel one: the inner wins.

    So is one that calls out, repeats or launches threads, since each lane must do that in turn.
    """
    disabled = PassContext.current()._option("tir.disable_vectorize")

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.kind.fills_lanes:
            kinds = [inner.kind for inner in statements(stmt.body) if isinstance(inner, For)]
            if disabled or not set(kinds) <= {LoopKind.SERIAL, LoopKind.UNROLLED} or _goes_lane_by_lane(stmt.body):
                stmt = replace(stmt, kind=LoopKind.SERIAL)
        return map_children(stmt, visit)

    return replace(function, body=visit(function.body))


def privatize_lanes(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Give each lane its own copy of a buffer that is allocated inside a vector loop."""

    def visit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or not stmt.kind.fills_lanes:
            return map_children(stmt, visit)
        private = [buffer for inner in statements(stmt) if isinstance(inner, Allocate) for buffer in inner.buffers]
        if not private:
            return stmt
        lanes = min(machine.lanes(buffer.dtype) for buffer in private)
        group, lane = Var(f"{stmt.var.name}.group"), Var(f"{stmt.var.name}.lane")
        widened = {buffer: replace(buffer, shape=(buffer.shape[0] * lanes,)) for buffer in private}

        def own_copy(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
            return (widened[buffer], (indices[0] * lanes + lane,)) if buffer in widened else (buffer, indices)

        def widen(inner: Stmt) -> Stmt:
            if isinstance(inner, Allocate):
                return Allocate(tuple(widened[buffer] for buffer in inner.buffers), widen(inner.body))
            return map_children(redirect_own_accesses(inner, own_copy), widen)

        body = substitute_in(widen(stmt.body), {stmt.var: stmt.min + group * lanes + lane})
        total = constant_value(stmt.extent)
        whole = total is not None and total % lanes == 0
        extent = index_const(lanes) if whole else ops.binary("min", lanes, stmt.extent - group * lanes)
        vector = replace(stmt, var=lane, min=ZERO, extent=extent, limit=None if whole else lanes, body=body)
        return For(group, ZERO, ops.ceildiv(stmt.extent, lanes), vector)

    return replace(function, body=visit(function.body))
