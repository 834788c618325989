"""Statements that users write, in externs and intrinsics, and how they are joined to a program's buffers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenloom.analysis.races import INDEPENDENT
from tenloom.analysis.threads import is_thread_loop
from tenloom.arith.linear import form_of
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Loadable, Var, index_const
from tenloom.ir.stmt import Allocate, Buffer, BufferRegion, Evaluate, For, If, LoopKind, Seq, Stmt, View
from tenloom.ir.visit import expressions, map_children, replace_buffers, statements, substitute, substitute_in
from tenloom.te.axis import ThreadVar


def as_statement(value: Any, name: str) -> Stmt:
    """Return what a user's function gave, as a statement."""
    if isinstance(value, Stmt):
        return value
    if not ops.is_scalar(value):
        remedy = "Return a statement, such as ib.get(), or a call."
        raise ProgramError.here(f"the function of {name} returns {value!r}", remedy)
    return Evaluate(ops.convert(value))


def same_shape(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> bool:
    """Tell whether two shapes are certainly the same."""
    return len(a) == len(b) and all(form_of(x).same_as(form_of(y)) for x, y in zip(a, b, strict=True))


def check_fit(buffer: Buffer, tensor: Loadable) -> None:
    """Raise unless a buffer that a user declared can hold a tensor."""
    if buffer.dtype != tensor.dtype or not same_shape(buffer.shape, tensor.shape):
        sides = [f"{each.name} is {each.dtype} of shape {list(each.shape)}" for each in (buffer, tensor)]
        what = f"the buffer {buffer.name} does not fit {tensor.name}"
        raise ProgramError.here(what, f"The buffer {sides[0]}.", f"The tensor {sides[1]}.")


def viewing(body: Stmt, regions: Mapping[Buffer, BufferRegion], values: Mapping[Var, Expr]) -> Stmt:
    """Return `body` with some of its variables given values, and each of its buffers laid over a region."""
    views = {}
    for declared, region in regions.items():
        shape, strides = (tuple(substitute(at, values) for at in each) for each in (declared.shape, declared.strides))
        views[declared] = replace(declared, shape=shape, strides=strides, scope=region.buffer.scope)
    body = replace_buffers(substitute_in(body, values), views)
    for declared, region in reversed(list(regions.items())):
        body = View(views[declared], region, body)
    return body


def on_threads(body: Stmt, threads: int) -> Stmt:
    """Return a statement as kernels. Those that it has already stay as they are."""
    if any(map(is_thread_loop, statements(body))):
        return body
    once = (isinstance(body, For) and body.extent is ONE) or (isinstance(body, If) and not body.condition.reads)
    if once or isinstance(body, Seq) or (isinstance(body, Allocate) and all(b.scope == "global" for b in body.buffers)):
        return map_children(body, lambda part: on_threads(part, threads))
    block, thread = Var("block"), Var("thread")
    if not isinstance(body, For) or body.kind is not LoopKind.PARALLEL or body.extent.reads:
        return For(block, ZERO, ONE, body, LoopKind.THREAD, thread="blockIdx.x")
    position = block * threads + thread
    work = If(position < body.extent, substitute_in(body.body, {body.var: body.min + position}))
    bound = functools.partial(
        For, kind=LoopKind.THREAD, pragmas={INDEPENDENT: 1} if body.pragmas.get(INDEPENDENT) else {}
    )
    inner = bound(thread, ZERO, index_const(threads), work, thread="threadIdx.x")
    return bound(block, ZERO, ops.ceildiv(body.extent, threads), inner, thread="blockIdx.x")


def free_threads(body: Stmt) -> set[ThreadVar]:
    """Return the thread indices that a statement uses without launching them."""
    used = {var for expr in expressions(body) for var in expr.free if isinstance(var, ThreadVar)}
    return used - {stmt.var for stmt in statements(body) if isinstance(stmt, For)}
