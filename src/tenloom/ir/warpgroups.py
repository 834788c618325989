"""Hopper's instructions. They work on panels: 64x64 squares of 16-bit floats in shared memory, row by row.

    copy_panel(to, origin, stride)                      to[64 * i + j] = origin[stride * i + j], once for the block
    warpgroup_mma(sums, a, b, n, a_major, b_major)      sums[4 * j + 2 * h + e] += a[8 * h, :16] . b[8 * j + e, :16]

A product is written as one thread sees it: two lines of `a`, a quarter of the `n` lines of `b`, and float32 sums of
its own. The 128 threads of a warpgroup must between them cover 64 lines by `n`, starting where `first_lines` says.
An operand's lines are the rows of its panels if it is "k_major", and their columns if it is "mn_major".
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tenloom.base.errors import ProgramError
from tenloom.ir.calls import WARPGROUP_INSTRUCTIONS
from tenloom.ir.expr import Expr, StringImm, constant_value
from tenloom.ir.matrices import Address, address_in, instruction_in
from tenloom.ir.stmt import Evaluate, Stmt
from tenloom.ir.visit import statements

COPY_PANEL, WARPGROUP_MMA = WARPGROUP_INSTRUCTIONS
PANEL, STEPS, THREADS = 64, 16, 128
WIDTHS = (64, 128, 192, 256)
K_MAJOR, MN_MAJOR = "k_major", "mn_major"
OPERAND_DTYPES = ("float16", "bfloat16")


class MatrixOperand(NamedTuple):
    """Where one thread's lines start."""

    start: Address
    along_k: bool

    def offset(self, line: Any, step: Any) -> Any:
        """Return how far an element is from the start, given numbers, arrays or expressions."""
        return line * PANEL + step if self.along_k else line // PANEL * PANEL**2 + step * PANEL + line % PANEL


class Product(NamedTuple):
    """The operands of `warpgroup_mma`."""

    sums: Address
    a: MatrixOperand
    b: MatrixOperand
    width: int

    def spans(self) -> list[tuple[Address, int]]:
        """Return where each operand starts in shared memory, and how far off its last element is."""
        last_lines = (self.a, 8), (self.b, self.width - 7)
        return [(operand.start, operand.offset(line, STEPS - 1)) for operand, line in last_lines]


class PanelCopy(NamedTuple):
    """The operands of `copy_panel`."""

    to: Address
    origin: Address
    stride: int

    def spans(self) -> list[tuple[Address, int]]:
        """As for a product."""
        return [(self.to, PANEL**2 - 1)]


def first_lines(warp: Any, row: Any, pair: Any) -> tuple[Any, Any]:
    """Return the lines of `a` and `b` at which the thread `32 * warp + 4 * row + pair` of a warpgroup starts."""
    return 16 * warp + row, 2 * pair


def lines_of_sum(number: Any) -> tuple[Any, Any]:
    """Return how far past a thread's first lines are those that one of its sums multiplies."""
    return number // 2 % 2 * 8, number // 4 * 8 + number % 2


def _located(name: str, handle: Expr, scope: str, dtypes: tuple[str, ...]) -> Address:
    address = address_in(name, handle)
    if address.buffer.scope.removesuffix(".dyn") != scope or address.buffer.dtype not in dtypes:
        given = f"{name} is given {address.buffer.name}, {address.buffer.scope} memory of {address.buffer.dtype}"
        raise ProgramError.here(given, f"It needs {scope} memory of {' or '.join(dtypes)}.")
    return address


def _operand(handle: Expr, major: Expr, dtypes: tuple[str, ...]) -> MatrixOperand:
    if not isinstance(major, StringImm) or major.value not in (K_MAJOR, MN_MAJOR):
        raise ProgramError.here(f"{WARPGROUP_MMA} is given the layout {major}", f'Use "{K_MAJOR}" or "{MN_MAJOR}".')
    return MatrixOperand(_located(WARPGROUP_MMA, handle, "shared", dtypes), major.value == K_MAJOR)


def warpgroup_call(stmt: Stmt) -> Product | PanelCopy | None:
    """Return the parts of a statement, if it is one of these instructions."""
    found = instruction_in(stmt.value, WARPGROUP_INSTRUCTIONS) if isinstance(stmt, Evaluate) else None
    if found is None:
        return None
    name, args = found
    if len(args) != (count := 3 if name == COPY_PANEL else 6):
        raise ProgramError.here(f"{name} takes {count} operands, not {len(args)}")
    if name == COPY_PANEL:
        to, stride = _located(name, args[0], "shared", OPERAND_DTYPES), constant_value(args[2])
        if stride is None or stride < PANEL:
            raise ProgramError.here(f"{name} is given the stride {args[2]}", f"It needs a constant from {PANEL} up.")
        return PanelCopy(to, _located(name, args[1], "global", (to.buffer.dtype,)), stride)
    width, a = constant_value(args[3]), _operand(args[1], args[4], OPERAND_DTYPES)
    if width is None or width not in WIDTHS:
        raise ProgramError.here(f"{name} is given the width {args[3]}", f"The widths are: {WIDTHS}.")
    b = _operand(args[2], args[5], (a.start.buffer.dtype,))
    return Product(_located(name, args[0], "local", ("float32",)), a, b, width)


def warpgroup_calls(stmt: Stmt) -> Iterator[Product | PanelCopy]:
    """Yield the instructions anywhere in a statement."""
    return (found for inner in statements(stmt) if (found := warpgroup_call(inner)) is not None)
