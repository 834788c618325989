"""The instruction set. Addresses, widths and strides count blocks of the buffer that they concern."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tenloom.base.errors import TenloomError

# In the order of the pipeline. Only neighbours exchange tokens.
UNITS = LOAD, COMPUTE, STORE = "load", "compute", "store"
ALU_OPERATORS = ("add", "min", "max", "mul", "shr", "shl")
IMMEDIATE_BITS = 16
INSTRUCTION_BYTES = 16
# The tensor that a load of micro-ops reads: the program's own table.
UOPS = "uops"
# For a load that only pads.
NO_TENSOR = "-"

MAX_INSTRUCTIONS = 500_000
MAX_STEPS = 1 << 24  # Of one instruction.

Pair = tuple[int, int]
# Where a sweep starts: its destination in the accumulator, its source and its weights.
Uop = tuple[int, int, int]


class StreamError(TenloomError):
    """An instruction stream cannot run."""


class MissingTokenError(StreamError):
    """Two units use the same memory, and no token orders them."""


class DeadlockError(StreamError):
    """A unit waits for a token that never comes."""


@dataclass(frozen=True, slots=True)
class Load:
    """Copies `rows` of `width` blocks, `stride` apart in a tensor, into neighbouring blocks, with zeros around."""

    buffer: str
    sram: int
    tensor: str
    dram: int
    rows: int
    width: int
    stride: int
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)  # Above, below, left and right.

    @property
    def shape(self) -> Pair:
        """The rows and columns that are written."""
        above, below, left, right = self.pad
        return above + self.rows + below, left + self.width + right


@dataclass(frozen=True, slots=True)
class Store:
    """Copies neighbouring accumulator blocks to `rows` of a tensor, keeping the low bits of each element."""

    sram: int
    tensor: str
    dram: int
    rows: int
    width: int
    stride: int


@dataclass(frozen=True, slots=True)
class Sweep:
    """Runs `count` micro-ops from `uop` on, inside two loops. Each loop adds its step to each of their addresses."""

    uop: int
    count: int
    loops: Pair = (1, 1)
    dst: Pair = (0, 0)
    src: Pair = (0, 0)
    wgt: Pair = (0, 0)

    @property
    def steps(self) -> int:
        """How many blocks it works on."""
        return self.count * self.loops[0] * self.loops[1]


@dataclass(frozen=True, slots=True)
class Gemm(Sweep):
    """`acc[dst] += inp[src] @ wgt[wgt].T`, or `acc[dst] = 0`."""

    reset: bool = False


@dataclass(frozen=True, slots=True)
class Alu(Sweep):
    """`acc[dst] = op(acc[dst], acc[src])`, or the same with an immediate."""

    op: str = "add"
    imm: int | None = None


@dataclass(frozen=True, slots=True)
class Nop:
    """Passes tokens between the load and store units."""


@dataclass(frozen=True, slots=True)
class Finish:
    """Tells the host that the program is done."""


Operation = Load | Store | Gemm | Alu | Nop | Finish


class Instruction(NamedTuple):
    """An operation. It first takes a token from each unit of `pop`, and at its end gives one to each of `push`."""

    operation: Operation
    stage: str = ""  # Only for people to read.
    pop: tuple[str, ...] = ()
    push: tuple[str, ...] = ()

    @property
    def unit(self) -> str:
        """The unit whose queue it goes to. The compute unit loads its own buffers."""
        operation = self.operation
        if isinstance(operation, Load) and operation.buffer in ("inp", "wgt"):
            return LOAD
        return STORE if isinstance(operation, Store) else COMPUTE


class DramTensor(NamedTuple):
    """A tensor in DRAM, taken as a row of elements."""

    name: str
    dtype: str
    size: int


def are_neighbours(one: str, other: str) -> bool:
    """Tell whether tokens can pass between two units."""
    return abs(UNITS.index(one) - UNITS.index(other)) == 1


def fits_immediate(value: int) -> bool:
    """Tell whether an ALU instruction can hold a number."""
    return -(1 << IMMEDIATE_BITS - 1) <= value < 1 << IMMEDIATE_BITS - 1
