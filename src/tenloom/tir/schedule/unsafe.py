"""Steps that a user answers for: they change a result, or what a block says of itself."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.regions import block_reads, block_writes
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Load
from tenloom.ir.stmt import HIDES_ACCESSES, Buffer, Stmt, Store
from tenloom.ir.visit import replace_buffers
from tenloom.tir.schedule.copies import buffer_of
from tenloom.tir.schedule.inlining import require_elementwise
from tenloom.tir.schedule.instruction import BUFFER_ROLES
from tenloom.tir.schedule.layout import own_allocation
from tenloom.tir.schedule.rewriting import as_element, with_accesses
from tenloom.tir.schedule.tree import Refusal, Site, Tree


def set_dtype(block: Site, buffer: Buffer, dtype: str) -> Tree:
    """Keep a buffer in another dtype. Each store converts to it, and each load back."""
    home, new = own_allocation(block, buffer), replace(buffer, dtype=dtypes.canonical(dtype))
    if new.dtype == buffer.dtype:
        return block.tree
    for unit in home.units:
        require_elementwise(unit, buffer)

    def convert(stmt: Stmt) -> Stmt:
        stmt = with_accesses(
            stmt,
            buffer,
            lambda load: ops.cast(buffer.dtype, Load(new, load.indices)),
            lambda old: Store(new, old.indices, ops.cast(new.dtype, as_element(old.value, buffer.dtype))),
        )
        return replace_buffers(stmt, {buffer: new})

    return block.tree.edited({home: convert})


def hide_buffer_access(block: Site, role: str, positions: Sequence[int]) -> Tree:
    """Take some regions out of those that a block lists as read, or as written."""
    if role not in BUFFER_ROLES:
        raise Refusal(f"buf_type is {role!r}.", 'Use "read" or "write".')
    for position in positions:
        buffer_of(block, role, position)
    if not positions:
        return block.tree
    listed = {"reads": block_reads(block.stmt), "writes": block_writes(block.stmt)}
    listed[f"{role}s"] = tuple(each for at, each in enumerate(listed[f"{role}s"]) if at not in positions)
    return block.tree.replacing(block, replace(block.stmt, **listed, attrs={**block.stmt.attrs, HIDES_ACCESSES: 1}))
