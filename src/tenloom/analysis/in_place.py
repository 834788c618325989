"""Finds the inputs that may share their memory with an output."""

from tenloom.ir.expr import Expr, Pointer
from tenloom.ir.stmt import Block, Buffer, PrimFunc, Store
from tenloom.ir.visit import loads, own_expressions, statements


def _same(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def in_place_pairs(function: PrimFunc) -> set[tuple[Buffer, Buffer]]:
    """Return each (input, output) such that an input element affects that output element alone.

    The element is then always read before it is overwritten, whatever the order of the loops.
    """
    # For each buffer, the buffers computed from it position by position. None stands for any other use.
    feeds: dict[Buffer, set[Buffer | None]] = {}
    writes: dict[Buffer, int] = {}
    pointwise: set[int] = set()
    for stmt in statements(function.body):
        if isinstance(stmt, Block) and isinstance(stmt.body, Store):
            if _same(stmt.body.indices, tuple(axis.var for axis in stmt.axes)):
                pointwise.add(id(stmt.body))
        elif isinstance(stmt, Store):
            writes[stmt.buffer] = writes.get(stmt.buffer, 0) + 1
    for stmt in statements(function.body):
        for load in loads(*own_expressions(stmt)):
            if isinstance(load, Pointer) and not load.access:
                continue
            aligned = isinstance(stmt, Store) and id(stmt) in pointwise and _same(load.indices, stmt.indices)
            feeds.setdefault(load.source, set()).add(stmt.buffer if aligned and isinstance(stmt, Store) else None)

    params = [param for param in function.params if isinstance(param, Buffer)]
    pairs = set()
    for source in params:
        reached: set[Buffer | None] = set()
        pending: list[Buffer | None] = [source]
        while pending:
            buffer = pending.pop()
            fresh = feeds.get(buffer, set()) - reached if buffer is not None else set()
            reached |= fresh
            pending.extend(fresh)
        outputs = [param for param in params if param in reached]
        if source in writes or None in reached or len(outputs) != 1:
            continue
        if writes[outputs[0]] == 1 and outputs[0] not in feeds and _same(source.shape, outputs[0].shape):
            pairs.add((source, outputs[0]))
    return pairs
