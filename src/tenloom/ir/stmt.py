"""Buffers, statements and functions. All are immutable and compare by identity."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.ir.expr import FALSE, TRUE, Expr, Var


@dataclass(frozen=True, eq=False, slots=True)
class Range:
    """The integers from `min` up to, not including, `min + extent`."""

    min: Expr
    extent: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A row-major array. It is dense, unless it is allocated with `alignments`."""

    name: str
    shape: tuple[Expr, ...]
    dtype: str
    scope: str = "global"
    # Each (dimension, factor, offset) pads that dimension's stride until `stride % factor == offset`.
    alignments: tuple[tuple[int, int, int], ...] = ()


# The scope of a small buffer whose rows are whole vectors. Reading or rewriting their spare lanes is harmless.
REGISTER_SCOPE = "register"


class LoopKind(enum.Enum):
    """How a loop's iterations run. The value is the loop's name in printed IR."""

    SERIAL = "serial"
    PARALLEL = "parallel"
    UNROLLED = "unroll"
    VECTORIZED = "vectorized"
    # The iterations fill vector lanes, which are then combined into one cell.
    LANE_REDUCED = "lane_reduced"

    @property
    def fills_lanes(self) -> bool:
        """Whether the loop becomes vector instructions."""
        return self in (LoopKind.VECTORIZED, LoopKind.LANE_REDUCED)


class Stmt:
    """A statement."""

    __slots__ = ()

    def __repr__(self) -> str:
        from tenloom.ir.printer import format_stmt

        return format_stmt(self)


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Store(Stmt):
    """Writes one element. As in a load, a single index counts in row-major order."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Evaluate(Stmt):
    """Evaluates an expression for its effect."""

    value: Expr


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class For(Stmt):
    """A loop. An extent below one means no iterations."""

    var: Var
    min: Expr
    extent: Expr
    body: Stmt
    kind: LoopKind = LoopKind.SERIAL
    limit: int | None = None  # A constant that a variable extent never exceeds.
    pragmas: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""  # The call that chose `kind`, for error messages.


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class If(Stmt):
    """Runs one of two statements."""

    condition: Expr
    body: Stmt
    otherwise: Stmt | None = None


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Seq(Stmt):
    """Statements in order."""

    stmts: tuple[Stmt, ...]


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Let(Stmt):
    """Names a value for the length of `body`."""

    var: Var
    value: Expr
    body: Stmt


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Allocate(Stmt):
    """Gives `body` buffers with unset contents.

    A buffer with a window is touched only inside it, so only the window needs memory. A window's
    extents do not depend on loop variables.
    """

    buffers: tuple[Buffer, ...]
    body: Stmt
    windows: Mapping[Buffer, tuple[Range, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, slots=True)
class BlockAxis:
    """A coordinate of a block's instances, and its value in terms of the loops around it."""

    var: Var
    domain: Range
    value: Expr
    reduces: bool = False


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Block(Stmt):
    """One computation, apart from the loops that drive it. It runs where `predicate` holds.

    Instances that differ in a spatial axis write different cells. Those that differ only in reducing
    axes accumulate into the same cell, in any order.
    """

    name: str
    axes: tuple[BlockAxis, ...]
    body: Stmt
    predicate: Expr = TRUE


@dataclass(frozen=True, eq=False, slots=True)
class Requirement:
    """A condition on sizes that is checked when a function is entered."""

    condition: Expr
    message: str


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class PrimFunc:
    """A function over buffers and scalars. Sizes are read from the buffers' shapes."""

    params: tuple[Buffer | Var, ...]
    body: Stmt
    requirements: tuple[Requirement, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def with_attr(self, key: str, value: Any) -> PrimFunc:
        """Return this function with one attribute set."""
        return replace(self, attrs={**self.attrs, key: value})

    def script(self) -> str:
        """Return the function as text."""
        from tenloom.ir.printer import format_function

        return format_function(self, self.attrs.get("global_symbol", "main"))

    def show(self) -> None:
        """Print the function."""
        print(self.script())

    __repr__ = script


class IRModule(Mapping[str, PrimFunc]):
    """Functions by name."""

    def __init__(self, functions: Mapping[str, PrimFunc] | None = None) -> None:
        self.functions = dict(functions or {})

    def __getitem__(self, name: str) -> PrimFunc:
        return self.functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __len__(self) -> int:
        return len(self.functions)

    def script(self) -> str:
        """Return every function as text."""
        from tenloom.ir.printer import format_module

        return format_module(self)

    def show(self) -> None:
        """Print every function."""
        print(self.script())

    __repr__ = script


NOTHING = Seq(())


def sequence(stmts: Iterable[Stmt]) -> Stmt:
    """Join statements into one, flattening nested sequences."""
    flat = [part for stmt in stmts for part in (stmt.stmts if isinstance(stmt, Seq) else (stmt,))]
    return NOTHING if not flat else flat[0] if len(flat) == 1 else Seq(tuple(flat))


def guarded(condition: Expr, body: Stmt) -> Stmt:
    """Run `body` only if `condition` holds."""
    if condition is FALSE or body is NOTHING:
        return NOTHING
    return body if condition is TRUE else If(condition, body)
