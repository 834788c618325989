"""Keeps a reduction's tile of accumulators in registers for the length of its loop.

    for k:                          for tile: acc[tile] = C[...]
        for tile:             =>    for k:
            C[...] += ...               for tile: acc[tile] += ...
                                    for tile: C[...] = acc[tile]

If the statement before the loop initialises the same tile, it initialises the registers instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tenloom.analysis.verify import reduction_variables
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, Pointer, all_same
from tenloom.ir.stmt import (
    REGISTER_SCOPE,
    Allocate,
    Block,
    Buffer,
    For,
    If,
    LoopKind,
    PrimFunc,
    Seq,
    Stmt,
    Store,
    sequence,
)
from tenloom.ir.visit import (
    buffers_read,
    buffers_written,
    expressions,
    loads,
    map_children,
    redirect_own_accesses,
    statements,
)
from tenloom.target.machine import Machine


@dataclass(frozen=True)
class _Accumulation:
    block: Block
    store: Store
    tile: tuple[For, ...]


def _find(loop: For, machine: Machine) -> _Accumulation | None:
    """Return the reduction that ends `loop`'s body, if `loop` only revisits a tile that fits registers."""
    path: list[Stmt] = [loop]
    while isinstance(last := path[-1], For | Allocate) or (isinstance(last, Seq) and last.stmts):
        path.append(last.stmts[-1] if isinstance(last, Seq) else last.body)
    block = path[-1]
    if any(isinstance(stmt, For) and stmt.kind is LoopKind.THREAD for stmt in path):
        return None
    if not isinstance(block, Block) or loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
        return None
    store = block.body.body if isinstance(block.body, If) and block.body.otherwise is None else block.body
    reducing = reduction_variables(block)
    if loop.var not in reducing or not isinstance(store, Store):
        return None
    if all(load.source is not store.buffer for load in loads(store.value)):
        return None  # It overwrites its cell, which may hold nothing to load.
    if any(isinstance(stmt, Allocate) and store.buffer in stmt.buffers for stmt in path):
        return None
    if not all_same(store.indices, tuple(axis.var for axis in block.axes if not axis.reduces)):
        return None

    tile = tuple(stmt for stmt in path if isinstance(stmt, For) and stmt.var not in reducing)
    if tile and not all(isinstance(stmt, For | Block) for stmt in path[path.index(tile[0]) :]):
        return None
    placed = frozenset().union(*(axis.value.free for axis in block.axes if not axis.reduces))
    if any(each.var not in placed and each.extent is not ONE for each in tile):
        return None  # Its iterations share a cell.
    if not _fits(tile, store.buffer.dtype, machine) or not _is_private(loop, store):
        return None
    # The copies run outside the reduction loops, so the conditions on the tile must not mention those.
    tile_variables = {each.var for each in tile}
    if any(part.free & reducing and part.free & tile_variables for part in ops.conjuncts(block.predicate)):
        return None
    return _Accumulation(block, store, tile)


def _fits(tile: tuple[For, ...], dtype: str, machine: Machine) -> bool:
    kinds = {loop.kind for loop in tile}
    if LoopKind.PARALLEL in kinds or (LoopKind.SERIAL in kinds and LoopKind.VECTORIZED not in kinds):
        return False
    registers = 1
    for loop in tile:
        if not isinstance(loop.extent, IntImm) or loop.min is not ZERO:
            return False
        registers *= math.ceil(loop.extent.value / (machine.lanes(dtype) if loop.kind.fills_lanes else 1))
    return 0 < registers <= machine.vector_registers


def _is_private(loop: For, store: Store) -> bool:
    """Tell whether, inside the loop, only `store` touches its buffer, and only at its own cell."""
    writers = [stmt for stmt in statements(loop) if isinstance(stmt, Store) and stmt.buffer is store.buffer]
    reads = [load for load in loads(*expressions(loop)) if load.source is store.buffer]
    if any(isinstance(load, Pointer) and load.access for load in reads) or any(map(has_effects, expressions(loop))):
        return False
    return writers == [store] and all(all_same(load.indices, store.indices) for load in reads)


def _nest(tile: tuple[For, ...], body: Stmt) -> Stmt:
    for loop in reversed(tile):
        body = replace(loop, body=body)
    return body


def _initialises(stmt: Stmt, found: _Accumulation, spatial: Block) -> bool:
    for loop in found.tile:
        if not isinstance(stmt, For) or stmt.var is not loop.var or stmt.extent is not loop.extent:
            return False
        stmt = stmt.body
    return (
        isinstance(stmt, Block)
        and isinstance(stmt.body, Store)
        and stmt.predicate is spatial.predicate
        and all_same(tuple(axis.value for axis in stmt.axes), tuple(axis.value for axis in spatial.axes))
        and all_same(stmt.body.indices, tuple(axis.var for axis in stmt.axes))
        and buffers_written(stmt) == {found.store.buffer}
        and found.store.buffer not in buffers_read(stmt)
    )


def _padded(loop: For, dtype: str, machine: Machine) -> Expr:
    lanes = machine.lanes(dtype)
    return ops.ceildiv(loop.extent, lanes) * lanes if loop.kind.fills_lanes else loop.extent


def _promote(
    before: list[Stmt], loop: For, found: _Accumulation, visit: Callable[[Stmt], Stmt], machine: Machine
) -> Stmt:
    buffer, block = found.store.buffer, found.block
    # Lanes go last, padded to whole vectors, so that code generation need not mask them.
    layout = sorted(found.tile, key=lambda each: each.kind.fills_lanes)
    shape = tuple(_padded(each, buffer.dtype, machine) for each in layout)
    registers = Buffer(f"{buffer.name}.acc", shape, buffer.dtype, REGISTER_SCOPE)
    slot: tuple[Expr, ...] = tuple(each.var for each in layout)
    tile_variables = {each.var for each in found.tile}

    def in_registers(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.var in tile_variables and stmt.kind is LoopKind.SERIAL:
            stmt = replace(stmt, kind=LoopKind.UNROLLED)
        if isinstance(stmt, For) and buffer not in buffers_written(stmt):
            return visit(stmt)
        stmt = redirect_own_accesses(stmt, lambda used, at: (registers, slot) if used is buffer else (used, at))
        return map_children(stmt, in_registers)

    reducing = reduction_variables(block)
    predicate = ops.all_of(part for part in ops.conjuncts(block.predicate) if not part.free & reducing)
    spatial = Block(
        f"{block.name}_copy", tuple(axis for axis in block.axes if not axis.reduces), found.store, predicate
    )
    tile = tuple(replace(each, kind=LoopKind.UNROLLED) if each.kind is LoopKind.SERIAL else each for each in found.tile)
    cell = found.store.indices
    if before and _initialises(before[-1], found, spatial):
        fill = in_registers(before.pop())
    else:
        fill = _nest(tile, replace(spatial, body=Store(registers, slot, Load(buffer, cell))))
    drain = _nest(tile, replace(spatial, body=Store(buffer, cell, Load(registers, slot))))
    return Allocate((registers,), sequence([fill, in_registers(loop), drain]))


def promote_accumulators(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        done: list[Stmt] = []
        for part in stmt.stmts if isinstance(stmt, Seq) else [stmt]:
            found = _find(part, machine) if isinstance(part, For) else None
            if isinstance(part, For) and part.kind is LoopKind.THREAD:
                done.append(part)  # Registers are counted for the CPU.
            elif isinstance(part, For) and found is not None:
                done.append(_promote(done, part, found, visit, machine))
            else:
                done.append(map_children(part, visit))
        return sequence(done)

    return replace(function, body=visit(function.body))
