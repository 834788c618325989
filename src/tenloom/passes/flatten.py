"""Shrinks each allocation to its window, and gives every access a single index."""

from dataclasses import replace
from typing import NamedTuple

from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr
from tenloom.ir.stmt import Allocate, Buffer, PrimFunc, Range, Stmt
from tenloom.ir.visit import Access, map_children, redirect_own_accesses
from tenloom.target.machine import Machine


class _Layout(NamedTuple):
    origin: list[Expr]
    strides: list[Expr]
    size: Expr


def _layout(buffer: Buffer, window: tuple[Range, ...] = ()) -> _Layout:
    window = window or tuple(Range(ZERO, extent) for extent in buffer.shape)
    alignments = {dimension: (factor, offset) for dimension, factor, offset in buffer.alignments}
    strides: list[Expr] = []
    stride: Expr = ONE
    for dimension in reversed(range(len(window))):
        if dimension in alignments:
            factor, offset = alignments[dimension]
            stride = stride + (offset - stride) % factor
        strides.insert(0, stride)
        stride = form_of(stride * window[dimension].extent).to_expr()
    return _Layout([span.min for span in window], strides, stride)


def flatten_buffers(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    storage = {param: (param, _layout(param)) for param in function.params if isinstance(param, Buffer)}

    def flat_access(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
        flat, layout = storage[buffer]
        if len(indices) != len(buffer.shape):
            return flat, (ops.as_index(indices[0]),)
        position: Expr = ZERO
        for index, start, stride in zip(indices, layout.origin, layout.strides, strict=True):
            position += (ops.as_index(index) - start) * stride
        return flat, (position,)

    def visit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Allocate):
            return map_children(redirect_own_accesses(stmt, flat_access), visit)
        for buffer in stmt.buffers:
            layout = _layout(buffer, stmt.windows.get(buffer, ()))
            storage[buffer] = Buffer(buffer.name, (layout.size,), buffer.dtype, buffer.scope), layout
        return Allocate(tuple(storage[buffer][0] for buffer in stmt.buffers), visit(stmt.body))

    return replace(function, body=visit(function.body))
