"""A model as a list of kernel calls over a few blocks of memory. A back end turns this into its entry function."""

from dataclasses import dataclass
from typing import NamedTuple

from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Buffer, Requirement


class Place(NamedTuple):
    """A dense tensor that begins some bytes into a block."""

    block: Buffer
    offset: Expr
    shape: tuple[Expr, ...]
    dtype: str


class KernelCall(NamedTuple):
    """One call. It is made only if each of the booleans in `guards` has the value beside it."""

    symbol: str
    arguments: tuple[Place | Var, ...]
    guards: tuple[tuple[Place, bool], ...]
    operations: Expr


@dataclass(frozen=True, eq=False)
class CallPlan:
    """The blocks, and the calls in order. Every size is an expression of the inputs' sizes."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    constants: Buffer
    arena: Buffer  # Its extent is a variable, since a larger arena than `arena_bytes` will do.
    arena_bytes: Expr
    calls: tuple[KernelCall, ...]
    requirements: tuple[Requirement, ...]
