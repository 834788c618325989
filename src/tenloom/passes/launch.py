"""Gives each kernel one loop for each of its tags, at the top. The loops that were bound become guards.

for i in blockIdx.x(n):                   for bx in blockIdx.x(n):
    for j in threadIdx.x(32): A(i, j)  =>     for tx in threadIdx.x(32):
    for k in threadIdx.x(26): B(i, k)             A(bx, tx)
                                                  if tx < 26: B(bx, tx)
"""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.analysis.threads import (
    accumulated_alike,
    is_thread_loop,
    launch_extents,
    private_buffers,
    reduces_unseen,
    unbound_tags,
)
from tenloom.ir.expr import ONE, ZERO, Expr, Var
from tenloom.ir.stmt import Block, Buffer, Evaluate, For, LoopKind, PrimFunc, Stmt, Store, guarded
from tenloom.ir.visit import buffers_written, map_children, statements, substitute_in
from tenloom.passes.allreduce import reduce_across_threads
from tenloom.target.machine import Machine


def _with_unseen_reductions(stmt: Stmt, extents: Mapping[str, Expr], around: list[For]) -> Stmt:
    """Put back into a reducing axis each loop of one thread that other threads wait for."""
    if isinstance(stmt, Block):
        unseen = [loop for loop in around if reduces_unseen(stmt, loop, around) and extents[loop.thread] is not ONE]
        if unseen:
            first = next(axis for axis in stmt.axes if axis.reduces)
            moved = replace(first, value=sum((loop.var - loop.min for loop in unseen), first.value))
            return replace(stmt, axes=tuple(moved if axis is first else axis for axis in stmt.axes))
    inside = [*around, stmt] if is_thread_loop(stmt) else around
    return map_children(stmt, lambda child: _with_unseen_reductions(child, extents, inside))


def _only_stores_to(stmt: Stmt, buffers: set[Buffer]) -> bool:
    if not isinstance(stmt, Block):
        return isinstance(stmt, Store) and stmt.buffer in buffers
    acts_too = any(is_thread_loop(inner) or isinstance(inner, Evaluate) for inner in statements(stmt))
    return not acts_too and buffers_written(stmt) <= buffers


def with_single_updaters(kernel: For, extents: Mapping[str, Expr]) -> For:
    """Leave to the first of them each update of common memory that several threads would repeat."""
    accumulated = accumulated_alike(kernel, extents) - private_buffers(kernel)

    def visit(stmt: Stmt, around: list[For]) -> Stmt:
        if not _only_stores_to(stmt, accumulated):
            return map_children(stmt, lambda child: visit(child, [*around, stmt] if is_thread_loop(stmt) else around))
        for tag in unbound_tags(extents, around):
            stmt = For(Var("first"), ZERO, ONE, stmt, LoopKind.THREAD, thread=tag)
        return stmt

    return replace(kernel, body=visit(kernel.body, [kernel])) if accumulated else kernel


def _launched(kernel: For, extents: Mapping[str, Expr]) -> Stmt:
    indices = {tag: Var(tag) for tag in extents}
    origins: dict[str, str] = {}

    def visit(stmt: Stmt) -> Stmt:
        if not is_thread_loop(stmt) or stmt.thread not in extents:
            return map_children(stmt, visit)
        index = indices[stmt.thread]
        origins[stmt.thread] = origins.get(stmt.thread) or stmt.origin
        body = visit(substitute_in(stmt.body, {stmt.var: stmt.min + index}))
        body = For(stmt.var, ZERO, ONE, body, pragmas=stmt.pragmas) if stmt.pragmas else body
        return body if stmt.extent is extents[stmt.thread] else guarded(index < stmt.extent, body)

    labelled = _with_unseen_reductions(kernel, extents, [])
    assert isinstance(labelled, For)
    body = reduce_across_threads(visit(with_single_updaters(labelled, extents)), indices, extents)
    for tag in reversed(list(extents)):
        body = For(indices[tag], ZERO, extents[tag], body, LoopKind.THREAD, origin=origins[tag], thread=tag)
    return body


def launch_threads(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        if not is_thread_loop(stmt):
            return map_children(stmt, visit)
        extents = launch_extents(stmt)
        return _launched(stmt, extents) if extents else stmt

    return replace(function, body=visit(function.body))
