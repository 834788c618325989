"""What code generation knows at one point: where values live, and which lanes are running."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.codegen.llvm.builder import Builder, Index, Unchanged
from tenloom.codegen.llvm.values import Value, instruction
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Buffer
from tenloom.runtime.signature import Fault


class AlignedPointer(NamedTuple):
    """A buffer's address, and the alignment that each of its elements is known to have."""

    pointer: str
    align: int
    unchanged: Unchanged | None = None


@dataclass(slots=True)
class Lanes:
    """One vector of a vector loop's iterations, with the mask of its active lanes."""

    var: Var  # Its value in the scope is that of the first lane.
    count: int
    varying: frozenset[Var]  # The variables that differ between lanes.
    mask: Value | None = None  # The lanes that run, if not all.
    leading: int | None = None  # How many run, if those are known to be exactly the first few.
    maybe_idle: bool = False  # Whether to doubt that even what all lanes share may be evaluated.
    reduces: bool = False
    left: Index | None = None  # If those that run are the first few, how many iterations remain from the first.

    def only(self, builder: Builder, condition: Value, *, maybe_idle: bool) -> Lanes:
        """Return these lanes, less those where a condition fails."""
        mask = condition if self.mask is None else instruction(builder, "and", self.mask, condition)
        return replace(self, mask=mask, leading=None, left=None, maybe_idle=maybe_idle)


@dataclass(frozen=True)
class Square:
    """An unrolled loop directly around a vector loop. Together they can load a square tile and transpose it."""

    var: Var
    count: int
    step: int
    transposed: dict[tuple[Expr, Index], list[Value]]


@dataclass(slots=True)
class Scope:
    """Everything that a statement's code depends on. Never changed once made."""

    analyzer: Analyzer
    variables: Mapping[Var, Index | Value] = field(default_factory=dict)
    buffers: Mapping[Buffer, AlignedPointer] = field(default_factory=dict)
    unwind: str = "failed"  # The block that frees what is allocated and returns a failure.
    lanes: Lanes | None = None
    square: Square | None = None

    def bind(self, var: Var, value: Index | Value) -> Scope:
        """Give a variable a value."""
        lanes = self.lanes
        if lanes is not None and isinstance(value, Value) and value.lanes > 1:
            lanes = replace(lanes, varying=lanes.varying | {var})
        return Scope(self.analyzer, {**self.variables, var: value}, self.buffers, self.unwind, lanes, self.square)

    def on(self, lanes: Lanes | None) -> Scope:
        """Return this scope with other lanes running."""
        return Scope(self.analyzer, self.variables, self.buffers, self.unwind, lanes, self.square)

    def varies(self, expr: Expr) -> bool:
        """Tell whether an expression can differ between lanes."""
        return self.lanes is not None and not self.lanes.varying.isdisjoint(expr.free)


class Service(enum.IntEnum):
    """The positions of the runtime's functions in the context. `docs/runtime.md` has the layout."""

    PARALLEL_FOR = 0
    ACQUIRE = 1
    RELEASE = 2
    CALL_PYTHON = 6


def service(builder: Builder, which: Service) -> str:
    """Return the address of one of the runtime's functions."""
    return builder.pure(f"load ptr, ptr {builder.pure(f'getelementptr i64, ptr %context, i64 {which.value}')}")


# The first fault wins, so that its status and its values belong together.
_REPORT = """define internal void @tenloom.report(ptr %context, i64 %status, i64 %a, i64 %b) cold noinline #0 {
  %slot = getelementptr i64, ptr %context, i64 3
  %claim = cmpxchg ptr %slot, i64 0, i64 %status monotonic monotonic
  %first = extractvalue { i64, i1 } %claim, 1
  br i1 %first, label %record, label %done
record:
  %a.slot = getelementptr i64, ptr %context, i64 4
  store i64 %a, ptr %a.slot
  %b.slot = getelementptr i64, ptr %context, i64 5
  store i64 %b, ptr %b.slot
  br label %done
done:
  ret void
}"""


@contextlib.contextmanager
def failing(builder: Builder, scope: Scope, condition: str) -> Iterator[Callable[[Fault, Index, Index], None]]:
    """Leave the function if an i1 is true, after the code written inside has reported why."""

    def report(fault: Fault, a: Index, b: Index) -> None:
        builder.unit.declare(_REPORT)
        builder.do(f"call void @tenloom.report(ptr %context, i64 {builder.unit.status_of(fault)}, i64 {a}, i64 {b})")

    _, fine = builder.branch(condition, unlikely=True)
    with builder.region():
        yield report
    builder.do(f"br label %{scope.unwind}")
    builder.start(fine)


def acquired(builder: Builder, scope: Scope, name: str, size: Index) -> str:
    """Return some bytes of the thread's workspace, or leave the function if there are none."""
    pointer = builder.value(f"call noalias align 64 ptr {service(builder, Service.ACQUIRE)}(i64 {size})")
    with failing(builder, scope, builder.value(f"icmp eq ptr {pointer}, null")) as report:
        report(Fault("memory", (f"there is no memory for {name}, which needs ", " bytes")), size, 0)
    return pointer
