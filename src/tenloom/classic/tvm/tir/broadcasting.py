"""Buffers of the type `auto_broadcast`: an input whose symbolic dimension is 1 serves every index along it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.arith.linear import form_of, margin
from tenloom.ir import ops
from tenloom.ir.expr import ONE, Expr, Var
from tenloom.ir.stmt import Buffer, PrimFunc, Stmt, View
from tenloom.ir.visit import (
    Access,
    expressions,
    loads,
    map_children,
    redirect_own_accesses,
    statements,
    subexpressions,
    substitute,
    substitute_in,
)
from tenloom.te import ComputeOp, PlaceholderOp, Schedule, Tensor
from tenloom.te.emit import to_function


class BroadcastName(str):
    """The name of a buffer that asks for broadcasting when it is bound to an input."""

    __slots__ = ()


def _stretchable(schedule: Schedule, args: Sequence[Any], binds: Mapping[Tensor, Buffer]) -> set[Var]:
    """Return the sizes that are only dimensions of inputs that broadcast, as classic TVM's unbound ones all do."""
    free, fixed = set[Var](), {arg for arg in args if isinstance(arg, Var)}
    for op in schedule._definitions:
        for tensor in op._outputs:
            broadcasts = isinstance(op, PlaceholderOp) and (
                tensor not in binds or isinstance(binds[tensor].name, BroadcastName)
            )
            for size in tensor.shape:
                (free if broadcasts and isinstance(size, Var) else fixed).update(size.free)
        if isinstance(op, ComputeOp):
            fixed.update(*(expr.free for expr in op.formula.expressions()))
        else:
            fixed.update(*(size.free for tensor in op.input_tensors for size in tensor.shape))
    return free - fixed


def _needed(function: PrimFunc, size: Var) -> list[Expr]:
    """Return the least values of a size that a function's requirements ask for."""
    parts = subexpressions(*(each.condition for each in function.requirements))
    margins = [room for part in parts if part.dtype == "bool" and (room := margin(part)) is not None]
    return [(form_of(size) - room).to_expr() for room in margins if room.terms.get(size) == 1]


def with_broadcasts(schedule: Schedule, args: Sequence[Any], binds: Any) -> PrimFunc | None:
    """Return a schedule's function, in which an input's size of 1 is as large as needed. None if none needs to be."""
    if not isinstance(binds, Mapping | None) or not all(isinstance(each, Buffer) for each in (binds or {}).values()):
        return None  # Building says what is wrong.
    if not (sizes := _stretchable(schedule, args, binds or {})):
        return None
    function = to_function(schedule, args, binds=binds)
    stretched: dict[Var, Expr] = {}
    for size in sizes:
        if needed := [each for each in _needed(function, size) if sizes.isdisjoint(each.free)]:
            enough = functools.reduce(functools.partial(ops.binary, "max"), needed, ops.convert(ONE))
            stretched[size] = ops.conditional("select", size.equal(1), enough, size)
    inputs = {
        each for each in function.params if isinstance(each, Buffer) and not stretched.keys().isdisjoint(each.shape)
    }
    by_element = all(load.op == "load" for load in loads(*expressions(function.body)) if load.source in inputs)
    is_viewed = any(isinstance(each, View) and each.source.buffer in inputs for each in statements(function.body))
    if not inputs or not by_element or is_viewed:
        return None

    def position(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
        if buffer not in inputs:
            return buffer, indices
        pairs = zip(buffer.shape, indices, strict=True)
        return buffer, tuple(at * ops.binary("min", size - 1, 1) if size in stretched else at for size, at in pairs)

    def redirected(stmt: Stmt) -> Stmt:
        return map_children(redirect_own_accesses(stmt, position), redirected)

    requirements = tuple(
        replace(each, condition=substitute(each.condition, stretched)) for each in function.requirements
    )
    return replace(function, body=redirected(substitute_in(function.body, stretched)), requirements=requirements)
