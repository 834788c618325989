"""Flattens buffers: shrinks each allocation to its window, and gives every access a single index."""

from dataclasses import replace

from tenloom.analysis.layout import layout_of, unravelled
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Allocate, Buffer, PrimFunc, Stmt
from tenloom.ir.visit import Access, map_children, redirect_own_accesses
from tenloom.target.machine import Machine


def flatten_buffers(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    storage = {param: (param, layout_of(param)) for param in function.params if isinstance(param, Buffer)}

    def flat_access(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
        flat, layout = storage[buffer]
        if len(indices) != len(buffer.shape) and layout.is_dense(buffer.shape):
            return flat, (ops.as_index(indices[0]),)
        return flat, (layout.position(unravelled(indices, buffer.shape)),)

    def visit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Allocate):
            return map_children(redirect_own_accesses(stmt, flat_access), visit)
        for buffer in stmt.buffers:
            layout = layout_of(buffer, stmt.windows.get(buffer, ()))
            storage[buffer] = Buffer(buffer.name, (layout.size,), buffer.dtype, buffer.scope), layout
        return Allocate(tuple(storage[buffer][0] for buffer in stmt.buffers), visit(stmt.body))

    return replace(function, body=visit(function.body))
