"""The annotation `buffer_dim_align`, which is another way to write a buffer's `alignments`."""

from dataclasses import replace

from tenloom.analysis.regions import block_writes
from tenloom.ir.equality import plain_value
from tenloom.ir.stmt import BUFFER_DIM_ALIGN, Allocate, Block, Buffer, Stmt
from tenloom.ir.visit import map_children, replace_buffers, statements

_Request = tuple[Buffer, int, int, int]


def _requests(block: Block, allocated: set[Buffer]) -> list[_Request] | None:
    """Return each buffer, dimension, factor and offset that a block asks for, or None if any cannot be granted."""
    entries, written, found = plain_value(block.attrs[BUFFER_DIM_ALIGN]), block_writes(block), []
    for entry in entries if isinstance(entries, list) else [None]:
        match entry:
            case [int(index), int(axis), int(factor), int(offset)] if 0 <= index < len(written) and factor > 0:
                buffer = written[index].buffer
                if buffer not in allocated or not 0 <= axis < len(buffer.shape):
                    return None
                found.append((buffer, axis, factor, offset))
            case _:
                return None
    return found


def with_alignments(body: Stmt) -> Stmt:
    """Move what blocks ask for onto their buffers. A malformed request stays where it is, for lowering to refuse."""
    if not any(isinstance(stmt, Block) and BUFFER_DIM_ALIGN in stmt.attrs for stmt in statements(body)):
        return body
    allocated = {buffer for stmt in statements(body) if isinstance(stmt, Allocate) for buffer in stmt.buffers}
    aligned: dict[Buffer, Buffer] = {}

    def visit(stmt: Stmt) -> Stmt:
        asks = isinstance(stmt, Block) and BUFFER_DIM_ALIGN in stmt.attrs
        if isinstance(stmt, Block) and asks and (requests := _requests(stmt, allocated)) is not None:
            for buffer, axis, factor, offset in requests:
                aligned[buffer] = aligned.get(buffer, buffer)._aligned(axis, factor, offset)
            stmt = replace(stmt, attrs={key: each for key, each in stmt.attrs.items() if key != BUFFER_DIM_ALIGN})
        return map_children(stmt, visit)

    return replace_buffers(visit(body), aligned)
