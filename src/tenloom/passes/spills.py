"""Moves a GPU thread's buffer to global memory if it is large, or if its size is known only at the launch."""

from dataclasses import replace

from tenloom.analysis.threads import is_thread_loop
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, constant_value
from tenloom.ir.stmt import Allocate, Buffer, For, Let, PrimFunc, Stmt
from tenloom.ir.visit import map_children, redirect_own_accesses, statements
from tenloom.target.gpu import MAX_LOCAL_BYTES
from tenloom.target.machine import Machine

# A driver reserves a kernel's local memory for all the threads that the device can hold, however few are launched.
_SMALL_BYTES, _RESIDENT_THREADS = 4096, 1 << 18


def _spilled(kernel: For) -> Stmt:
    loops = list(filter(is_thread_loop, statements(kernel)))
    inside = {stmt.var for stmt in statements(kernel) if isinstance(stmt, For | Let)}
    threads = ops.product([loop.extent for loop in loops])
    fills_device = (constant_value(threads) or 0) > _RESIDENT_THREADS

    def must_move(buffer: Buffer) -> bool:
        if buffer.scope != "local" or not inside.isdisjoint(buffer.shape[0].free) or buffer.shape[0].reads:
            return False
        most = Analyzer().interval(form_of(buffer.shape[0]))[1]
        limit = MAX_LOCAL_BYTES if fills_device else _SMALL_BYTES
        return not isinstance(most, int) or most * dtypes.size_of(buffer.dtype) > limit

    made = (buffer for stmt in statements(kernel) if isinstance(stmt, Allocate) for buffer in stmt.buffers)
    moved = {
        each: Buffer(each.name, (ops.binary("max", each.shape[0], ZERO) * threads,), each.dtype)
        for each in filter(must_move, made)
    }
    if not moved:
        return kernel
    thread = ops.row_major([loop.var for loop in loops], [loop.extent for loop in loops])

    def access(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        return (moved[buffer], (thread * buffer.shape[0] + indices[0],)) if buffer in moved else (buffer, indices)

    def visit(stmt: Stmt) -> Stmt:
        stmt = map_children(redirect_own_accesses(stmt, access), visit)
        if not isinstance(stmt, Allocate):
            return stmt
        kept = tuple(each for each in stmt.buffers if each not in moved)
        return Allocate(kept, stmt.body) if kept else stmt.body

    return Allocate(tuple(moved.values()), visit(kernel))


def spill_thread_buffers(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass, on flat buffers."""

    def visit(stmt: Stmt) -> Stmt:
        return _spilled(stmt) if is_thread_loop(stmt) else map_children(stmt, visit)

    return replace(function, body=visit(function.body))
