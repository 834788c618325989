"""Finds the inputs that may share their memory with an output."""

from tenloom.analysis.accesses import Place, places
from tenloom.analysis.dependence import is_one_to_one
from tenloom.ir.expr import ONE, Load, Pointer, all_same
from tenloom.ir.stmt import HAND_WRITTEN, PROVED_SAFE, Block, Buffer, PrimFunc, Stmt, Store, View
from tenloom.ir.visit import loads, own_expressions, statements


def _pointwise_stores(function: PrimFunc) -> set[Stmt]:
    """Return the stores that give a whole position, and that write no element of an argument twice."""
    blocks = [stmt for stmt in statements(function.body) if isinstance(stmt, Block)]
    if function.attrs.get(PROVED_SAFE) and not any(block.attrs.get(HAND_WRITTEN) for block in blocks):
        return {
            block.body
            for block in blocks
            if isinstance(block.body, Store) and all_same(block.body.indices, tuple(axis.var for axis in block.axes))
        }
    stores: set[Stmt] = set()
    for stmt, place in places(function.body, Place.at_entry(function)):
        if isinstance(stmt, Store) and len(stmt.indices) == len(stmt.buffer.shape) and stmt.buffer not in place.views:
            variables = [loop.var for loop in place.loops]
            if stmt.buffer in place.homes or is_one_to_one(place.cell(stmt.buffer, stmt.indices)[1], place, variables):
                stores.add(stmt)
    return stores


def _is_aligned(load: Load, store: Store) -> bool:
    """Tell whether a read is at the position that is written. Along an extent of one there is no other."""
    if not len(load.indices) == len(load.source.shape) == len(store.indices):
        return False
    sides = zip(load.indices, store.indices, load.source.shape, store.buffer.shape, strict=True)
    return all(read is written or (have is ONE and want is ONE) for read, written, have, want in sides)


def in_place_pairs(function: PrimFunc) -> set[tuple[Buffer, Buffer]]:
    """Return each (input, output) such that an input element affects that output element alone.

    The element is then always read before it is overwritten, whatever the order of the loops.
    """
    # For each buffer, the buffers computed from it position by position. None stands for any other use.
    feeds: dict[Buffer, set[Buffer | None]] = {}
    writes: dict[Buffer, int] = {}
    pointwise = _pointwise_stores(function)
    for stmt in statements(function.body):
        if isinstance(stmt, Store):
            writes[stmt.buffer] = writes.get(stmt.buffer, 0) + 1
        elif isinstance(stmt, View):
            feeds.setdefault(stmt.source.buffer, set()).add(None)
        for load in loads(*own_expressions(stmt)):
            if isinstance(load, Pointer) and not load.access:
                continue
            fed = None
            if isinstance(stmt, Store) and stmt in pointwise and not isinstance(load, Pointer):
                fed = stmt.buffer if _is_aligned(load, stmt) else None
            feeds.setdefault(load.source, set()).add(fed)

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
        if writes[outputs[0]] == 1 and outputs[0] not in feeds and all_same(source.shape, outputs[0].shape):
            pairs.add((source, outputs[0]))
    return pairs
