"""The host program: the statements that call a model's kernels, and the memory that they name.

Sizes are ordinary index expressions. A variable has its value until the end of the list of statements that binds it,
and one that must outlast a branch, a trip or a run goes through a `Cell`.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tenloom.ir.expr import ONE, ZERO, Expr, Var, constant_value
from tenloom.relay import expr as graph
from tenloom.relay.passes.fusion import members_of
from tenloom.relay.types import TensorType


class Kind(enum.Enum):
    """What a buffer is for."""

    INPUT = enum.auto()
    OUTPUT = enum.auto()
    WEIGHT = enum.auto()
    STATE = enum.auto()
    SCRATCH = enum.auto()


class Cell(NamedTuple):
    """An int64 in a session's table, or in the table of one run."""

    is_state: bool
    position: int


class Region(Cell):
    """Memory that is allocated as the model runs. Its address is in this cell, and its capacity in the next."""


@dataclass(eq=False)
class Storage:
    """The memory of one tensor, which views share. It lies in an arena, has a region, or is another's."""

    kind: Kind
    type: TensorType
    source: graph.Var | graph.Constant | None = None
    home: Arena | Region | Storage | None = None

    @property
    def owner(self) -> Storage:
        """The storage whose memory this is."""
        return self.home.owner if isinstance(self.home, Storage) else self


class Value(NamedTuple):
    """Some storage, under a shape."""

    storage: Storage
    type: TensorType


class Element(NamedTuple):
    """One int64 or one boolean of a tensor."""

    value: Value
    position: int = 0


@dataclass(eq=False)
class Arena:
    """Allocates the scratch memory of a stretch in which dimensions are known. The caller gives the first one."""

    region: Region | None


class Call(NamedTuple):
    """Runs a layer's kernel."""

    layer: int
    call: graph.Call
    inputs: Sequence[Value]
    outputs: Sequence[Value]

    @property
    def operators(self) -> tuple[str, ...]:
        """The names of the operators that the kernel computes."""
        return members_of(self.call.op)


class Copy(NamedTuple):
    """Copies consecutive rows of `size` bytes to an offset in the target, where they lie a stride apart."""

    target: Storage
    source: Storage
    size: Expr
    offset: Expr = ZERO
    rows: Expr = ONE
    stride: Expr = ZERO


class Overwrite(NamedTuple):
    """Copies each of a `number` of rows of `size` bytes to the row of the target that its position numbers.

    The journal, which must have room, keeps what they replace.
    """

    target: Storage
    positions: Storage
    rows: Storage
    number: Expr
    size: Expr
    journal: Storage


class RollBack(NamedTuple):
    """Puts back the rows that a journal holds."""

    target: Storage
    journal: Storage


class Clear(NamedTuple):
    """Fills a tensor with zeros."""

    target: Storage


class Bind(NamedTuple):
    """Gives a symbolic dimension its value."""

    var: Var
    source: Expr | Cell | Element


class Store(NamedTuple):
    """Writes a size, or a tensor's address, into a cell."""

    cell: Cell
    source: Expr | Storage


class Require(NamedTuple):
    """Stops the run unless a condition holds. The values go between the parts of the message."""

    condition: Expr
    parts: tuple[str, ...]
    values: tuple[Expr, ...] = ()
    kind: str = "argument"  # Of the fault: "data" if no other build of the model could take these inputs.


class Reserve(NamedTuple):
    """Makes a region hold at least `size` bytes, of which the first `kept` stay as they are. A size of -1 frees it."""

    region: Region
    size: Expr
    owner: str
    kept: Expr = ZERO


class Swap(NamedTuple):
    """Exchanges the memory of two regions."""

    first: Region
    second: Region


class If(NamedTuple):
    """Runs one of two lists of statements."""

    condition: Expr | Element
    if_true: Sequence[Statement]
    if_false: Sequence[Statement] = ()


class While(NamedTuple):
    """Repeats its body while the counter is below `trips` and the flag is true, of those that are given."""

    counter: Var
    trips: Expr | None
    flag: Element | None
    body: Sequence[Statement]
    collected: Sequence[Storage]  # What each trip writes a part of.


Statement = Arena | Call | Copy | Overwrite | RollBack | Clear | Bind | Store | Require | Reserve | Swap | If | While


def blocks_of(statement: Statement) -> tuple[Sequence[Statement], ...]:
    """Return the lists of statements within one."""
    if isinstance(statement, If):
        return statement.if_true, statement.if_false
    return (statement.body,) if isinstance(statement, While) else ()


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yield each statement, and then those within it."""
    pending = list(reversed(statements))
    while pending:
        yield (statement := pending.pop())
        pending += (each for block in reversed(blocks_of(statement)) for each in reversed(block))


def storages_of(statement: Statement) -> Iterator[Storage]:
    """Yield the tensors that a statement itself reads or writes."""
    parts = () if isinstance(statement, Arena) else statement
    for part in (*statement.inputs, *statement.outputs) if isinstance(statement, Call) else parts:
        if isinstance(part, Storage | Value | Element):
            yield part if isinstance(part, Storage) else (part.value if isinstance(part, Element) else part).storage


class Port(NamedTuple):
    """An input, an output or a state. If it is held in a table, its words begin at `cell`."""

    name: str
    value: Value
    cell: Cell | None = None


@dataclass
class HostProgram:
    """`checks` are the requirements on the inputs' sizes alone. They come before the first arena, and `body` after."""

    arena: Arena = field(default_factory=lambda: Arena(None))
    checks: list[Statement] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    commit: list[Statement] = field(default_factory=list)  # Makes a run's results the state.
    calls: list[Call] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    states: list[Port] = field(default_factory=list)
    # For each storage that no kernel writes, those whose contents it is given.
    feeds: dict[Storage, list[Storage]] = field(default_factory=dict)

    def loops(self) -> list[While]:
        """Return every loop, nested ones too."""
        return [each for each in walk(self.body) if isinstance(each, While)]

    def repeats(self) -> list[int]:
        """Return how often each layer runs. A loop whose trips are not fixed counts once, as does each branch."""
        counts = [1] * len(self.calls)
        for loop in self.loops():
            if loop.flag is None and loop.trips is not None:
                for call in (each for each in walk(loop.body) if isinstance(each, Call)):
                    counts[call.layer] *= constant_value(loop.trips) or 1
        return counts

    def makers(self, storage: Storage) -> list[Storage]:
        """Return the inputs, constants, states and kernel results whose contents a storage may hold."""
        found, pending = {}, [storage]
        while pending:
            if (each := pending.pop()) not in found:
                found[each] = each not in self.feeds
                pending += reversed(self.feeds.get(each, ()))
        return [each for each, is_made in found.items() if is_made]
