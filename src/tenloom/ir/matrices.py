"""The instructions of tensor cores, which a warp runs together on fragments: tiles spread over its registers.

    tvm_fill_fragment(fragments, m, n, k, index, value)
    tvm_load_matrix_sync(fragments, m, n, k, index, address, stride, "row_major" or "col_major")
    tvm_store_matrix_sync(fragments, m, n, k, index, address, stride, "row_major" or "col_major")
    tvm_mma_sync(d, index, a, index, b, index, c, index)                                  d = a @ b + c

They mean that each thread has the whole tile, row by row, from element `index * rows * columns` of its own buffer.
A factor of float32 is rounded to TF32 as it is loaded.
"""

import math
from typing import NamedTuple

from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.ir import ops
from tenloom.ir.calls import MATRIX_INSTRUCTIONS, NATIVE_CALLS, text_of
from tenloom.ir.expr import ZERO, Expr, IntImm, Pointer, StringImm, constant_value
from tenloom.ir.stmt import Buffer

FILL, LOAD, MULTIPLY, STORE = MATRIX_INSTRUCTIONS
SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
TF32_SHAPE = 16, 16, 8
# The bits of a float32 that TF32 rounds off, to the nearest and away from zero.
TF32_DROPPED = (1 << 13) - 1
ACCUMULATOR = "wmma.accumulator"
# Which of m, n and k are the rows and the columns.
_SIDES = {"wmma.matrix_a": (0, 2), "wmma.matrix_b": (2, 1), ACCUMULATOR: (0, 1)}
_ROLES = {MULTIPLY: (ACCUMULATOR, "wmma.matrix_a", "wmma.matrix_b", ACCUMULATOR), STORE: (ACCUMULATOR,)}


class Address(NamedTuple):
    """So many elements past one of a buffer's."""

    pointer: Pointer
    distance: Expr

    @property
    def buffer(self) -> Buffer:
        """What it points into."""
        assert isinstance(self.pointer.source, Buffer)
        return self.pointer.source

    @property
    def position(self) -> Expr:
        """Its index, once the buffer is flat."""
        return ops.as_index(self.pointer.indices[0]) + ops.as_index(self.distance)


class Fragment(NamedTuple):
    """One of the tiles that start at an address."""

    first: Address
    number: Expr


class MatrixCall(NamedTuple):
    """An instruction's operands. A product has only fragments, whose shape the instructions that filled them gave."""

    name: str
    fragments: tuple[Fragment, ...]
    shape: tuple[int, ...] = ()
    value: Expr = ZERO  # What to fill with, or the stride in memory.
    memory: Address | None = None
    by_columns: bool = False


def holds_fragments(scope: str) -> bool:
    """Tell whether a scope is one of the tensor cores'."""
    return scope in _SIDES


def holds_tf32(buffer: Buffer) -> bool:
    """Tell whether some fragments are factors of float32."""
    return buffer.dtype == "float32" and buffer.scope != ACCUMULATOR


def tile_of(scope: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of a fragment."""
    return shape[_SIDES[scope][0]], shape[_SIDES[scope][1]]


def instruction_in(expr: Expr, names: tuple[str, ...]) -> tuple[str, list[Expr]] | None:
    """Return the name and the operands of a call, if it has one of some names."""
    if expr.op not in NATIVE_CALLS or (name := text_of(expr.args[0])) not in names:
        return None
    return name, [arg.args[0] if arg.op == "argument" else arg for arg in expr.args[1:]]


def sets_whole_tile(expr: Expr, tile: Buffer) -> bool:
    """Tell whether a call fills or loads a fragment that has as many elements as a buffer."""
    found = instruction_in(expr, (FILL, LOAD)) if holds_fragments(tile.scope) else None
    shape = tuple(size.value for size in found[1][1:4] if isinstance(size, IntImm)) if found else ()
    return len(shape) == 3 and constant_value(ops.product(tile.shape)) == math.prod(tile_of(tile.scope, shape))


def only_reads(expr: Expr, tile: Buffer) -> bool:
    """Tell whether a call stores a fragment, or multiplies by it."""
    name = STORE if tile.scope == ACCUMULATOR else MULTIPLY
    return holds_fragments(tile.scope) and instruction_in(expr, (name,)) is not None


def address_in(instruction: str, handle: Expr) -> Address:
    """Return an operand that must be an address."""
    if handle.op == "offset_pointer":
        base = address_in(instruction, handle.args[0])
        return base._replace(distance=base.distance + handle.args[1])
    if not isinstance(handle, Pointer):
        remedy = "Pass a buffer's .data or .access_ptr()."
        raise ProgramError.here(f"{instruction} is given `{handle}` for an address", remedy)
    return Address(handle, ZERO)


def matrix_call(expr: Expr) -> MatrixCall | None:
    """Return the parts of a call, if it is one of these instructions."""
    if (found := instruction_in(expr, MATRIX_INSTRUCTIONS)) is None:
        return None
    name, args = found

    def refuse(what: str, *details: str) -> ProgramError:
        return ProgramError(explain(f"{name} {what}", user_line(), *details))

    if len(args) != (count := 6 if name == FILL else 8):
        raise refuse(f"takes {count} operands, not {len(args)}")
    pairs = zip(args[::2], args[1::2], strict=True) if name == MULTIPLY else [(args[0], args[4])]
    fragments = tuple(Fragment(address_in(name, handle), ops.as_index(number)) for handle, number in pairs)
    for at, fragment in enumerate(fragments):
        buffer, allowed = fragment.first.pointer.source, _ROLES[name][at : at + 1] if name in _ROLES else tuple(_SIDES)
        if buffer.scope not in allowed:
            raise refuse(f"is given {buffer.name}, whose scope is {buffer.scope}", f"It needs {' or '.join(allowed)}.")
    if name == MULTIPLY:
        return MatrixCall(name, fragments)
    shape = tuple(size.value for size in args[1:4] if isinstance(size, IntImm))
    held = fragments[0].first.pointer.source
    shapes = (*SHAPES, TF32_SHAPE) if held.dtype == "float32" else SHAPES
    if shape not in shapes:
        raise refuse(f"is given the shape {args[1:4]}", f"The shapes are: {', '.join(map(str, shapes))}.")
    if name == FILL:
        return MatrixCall(name, fragments, shape, args[5])
    layout, memory = args[7].value if isinstance(args[7], StringImm) else None, address_in(name, args[5])
    if layout not in ("row_major", "col_major"):
        raise refuse(f"is given the layout {args[7]}", 'Use "row_major" or "col_major".')
    kept = memory.pointer.source
    if held.dtype != kept.dtype:
        raise refuse(f"cannot convert between {held.name}, of {held.dtype}, and {kept.name}, of {kept.dtype}")
    return MatrixCall(name, fragments, shape, ops.as_index(args[6]), memory, layout == "col_major")
