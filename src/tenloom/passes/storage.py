"""Lets large temporaries whose lifetimes do not overlap share memory."""

from dataclasses import replace

from tenloom.analysis.threads import has_shared_scope
from tenloom.base import dtypes
from tenloom.base.context import PassContext
from tenloom.ir.expr import IntImm
from tenloom.ir.stmt import Allocate, Buffer, PrimFunc, Seq, Stmt
from tenloom.ir.visit import buffers_read, buffers_written, map_children, redirect_own_accesses
from tenloom.target.machine import Machine

# Smaller buffers stay apart, so that LLVM can keep them in registers.
_SMALLEST_SHARED_BYTES = 1024


def _is_large(buffer: Buffer) -> bool:
    size = buffer.shape[0]
    return not isinstance(size, IntImm) or size.value * dtypes.size_of(buffer.dtype) >= _SMALLEST_SHARED_BYTES


def _holds(free: Buffer, wanted: Buffer) -> bool:
    have, need = free.shape[0], wanted.shape[0]
    roomy = have is need or (isinstance(have, IntImm) and isinstance(need, IntImm) and have.value >= need.value)
    return roomy and (free.dtype, free.scope) == (wanted.dtype, wanted.scope)


def _reuse(allocation: Allocate, steps: tuple[Stmt, ...]) -> dict[Buffer, Buffer]:
    # Reusing what a block's threads share would take more barriers.
    candidates = {
        buffer: at for at, buffer in enumerate(allocation.buffers) if _is_large(buffer) and not has_shared_scope(buffer)
    }
    touched = [
        sorted((buffers_read(step) | buffers_written(step)) & candidates.keys(), key=candidates.__getitem__)
        for step in steps
    ]
    last_use = {buffer: at for at, buffers in enumerate(touched) for buffer in buffers}
    homes: dict[Buffer, Buffer] = {}
    free: list[Buffer] = []
    for at, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer not in homes:
                homes[buffer] = next((home for home in reversed(free) if _holds(home, buffer)), buffer)
                if homes[buffer] is not buffer:
                    free.remove(homes[buffer])
        free += [homes[buffer] for buffer in buffers if last_use[buffer] == at]
    return {buffer: home for buffer, home in homes.items() if home is not buffer}


def share_storage(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    if PassContext.current()._option("tir.disable_storage_rewrite"):
        return function

    def visit(stmt: Stmt, moved: dict[Buffer, Buffer]) -> Stmt:
        if isinstance(stmt, Allocate) and len(stmt.buffers) > 2 and isinstance(stmt.body, Seq):
            moved = moved | _reuse(stmt, stmt.body.stmts)
            stmt = replace(stmt, buffers=tuple(buffer for buffer in stmt.buffers if buffer not in moved))
        elif moved:
            stmt = redirect_own_accesses(stmt, lambda buffer, indices: (moved.get(buffer, buffer), indices))
        return map_children(stmt, lambda child: visit(child, moved))

    return replace(function, body=visit(function.body, {}))
