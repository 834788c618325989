"""The classic constructors of blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.block_spellings import MatchBufferRegion
from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.ir import ops, stmt
from tenloom.ir.expr import TRUE, Pointer, Var
from tenloom.ir.visit import expressions, loads, map_children, statements

__all__ = ["Block", "BlockRealize", "BufferRegion", "MatchBufferRegion"]


def _block(
    iter_vars: Sequence[Any],
    reads: Sequence[stmt.BufferRegion],
    writes: Sequence[stmt.BufferRegion],
    name_hint: str,
    body: stmt.Stmt,
    init: stmt.Stmt | None = None,
    alloc_buffers: Sequence[stmt.Buffer] | None = None,
    match_buffers: Sequence[MatchBufferRegion] | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> stmt.Block:
    """Until `BlockRealize` binds them, the axes have no values, and lowering says so."""
    axes = tuple(stmt.BlockAxis(each.var, each.dom, Var(each.var.name), each.reduces) for each in iter_vars)
    for buffer, source in reversed(match_buffers or ()):
        body = stmt.View(buffer, source, body)
    body = stmt.Allocate(tuple(alloc_buffers), body) if alloc_buffers else body
    return stmt.Block(name_hint, axes, body, TRUE, init, tuple(reads), tuple(writes), dict(annotations or {}))


def with_inferred_regions(source: Any) -> Any:
    """Drop the regions that blocks declare, except where they say what a call does with an address.

    Classic TVM does not compare them with the body when it builds, so programs that run have inexact ones.
    """

    def change(part: stmt.Stmt) -> stmt.Stmt:
        part = map_children(part, change)
        if isinstance(part, stmt.Block) and not any(isinstance(each, Pointer) for each in loads(*expressions(part))):
            return replace(part, reads=None, writes=None)
        return part

    if isinstance(source, stmt.IRModule):
        return stmt.IRModule({name: with_inferred_regions(function) for name, function in source.items()})
    blocks = statements(source.body) if isinstance(source, stmt.PrimFunc) else ()
    declares = any(isinstance(each, stmt.Block) and (each.reads, each.writes) != (None, None) for each in blocks)
    return replace(source, body=change(source.body)) if declares else source


def _realized(iter_values: Sequence[Any], predicate: Any, block: stmt.Block) -> stmt.Block:
    if len(iter_values) != len(block.axes):
        raise ProgramError.here(f"{block.name} has {len(block.axes)} axes, but is given {len(iter_values)} values")
    values = (ops.as_index(ops.convert_index(value, "the value of an axis")) for value in iter_values)
    axes = tuple(replace(axis, value=value) for axis, value in zip(block.axes, values, strict=True))
    return replace(block, axes=axes, predicate=ops.cast("bool", predicate))


Block = node_kind("Block", lambda _: True, _block, stmt.Block)
BlockRealize = node_kind("BlockRealize", lambda _: True, _realized, stmt.Block)
BufferRegion = node_kind(
    "BufferRegion", lambda _: True, lambda buffer, region: stmt.BufferRegion(buffer, tuple(region)), stmt.BufferRegion
)
