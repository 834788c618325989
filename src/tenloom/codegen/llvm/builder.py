"""Writes the text of LLVM functions: names, blocks, branches and loops.

An instruction is written once where it dominates its uses, and outside the loops that it does not depend on. LLVM
could see to both, but only with passes that take several times as long.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from tenloom.base import dtypes
from tenloom.ir.stmt import Buffer
from tenloom.runtime.foreign import Foreign
from tenloom.runtime.llvm import Passes
from tenloom.runtime.signature import Fault
from tenloom.target.machine import Machine

# A scalar index: the name of an i64, or its value if that is known.
Index = int | str

_LOCAL_NAMES = re.compile(r"%[\w.]+").findall


def spelled(index: Index) -> str:
    """Return an index as an i64. Only a term of a sum that may wrap is ever too large for that."""
    return str(dtypes.wrap(index, "int64")) if isinstance(index, int) else index


class Unit:
    """One LLVM module in the making."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.definitions: list[str] = []
        self.faults: list[Fault] = []
        self.has_vectors = False
        self.needs_all_passes = False  # Whether any loop's speed is left to LLVM.
        self.routines: set[str] = set()  # The names of the functions that any kernel may call, once defined.
        self.foreign = Foreign(machine)
        self.aliases: dict[tuple[Buffer, int], Buffer] = {}  # Buffers that are read some elements at a time.
        self._constants: dict[str, str] = {}
        self._declarations: dict[str, None] = {}
        self._functions = 0

    @property
    def passes(self) -> Passes:
        """Which of LLVM's passes to run. A schedule that uses vectors has said how its loops run."""
        return "vectorizing" if not self.has_vectors else "all" if self.needs_all_passes else "few"

    def declare(self, declaration: str) -> None:
        """Declare an external function, once."""
        self._declarations[declaration] = None

    def function_name(self, role: str) -> str:
        """Return an unused name for an internal function."""
        self._functions += 1
        return f"@tenloom.{role}.{self._functions}"

    def constant(self, typed: str) -> str:
        """Return the address of a constant, given as its type and its value."""
        if typed not in self._constants:
            name = self._constants[typed] = self.function_name("constant")
            self.declare(f"{name} = private constant {typed}")
        return self._constants[typed]

    def bytes_constant(self, data: bytes) -> str:
        """Return the address of some bytes."""
        escaped = "\\" + data.hex("\\")
        return self.constant(f'[{len(data)} x i8] c"{escaped}"')

    def text_constant(self, text: str) -> str:
        """Return the address of some text, in UTF-8 and ended by a zero."""
        return self.bytes_constant(text.encode(errors="surrogatepass") + b"\0")

    def status_of(self, fault: Fault) -> int:
        """Return the status by which the kernel reports a fault."""
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1

    def text(self) -> str:
        """Return the module."""
        bits = self.machine.vector_bytes * 8
        attributes = f'"tune-cpu"="{self.machine.cpu}" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        own = "\n\n".join(
            [
                f'target triple = "{self.machine.triple}"',
                *self.definitions,
                "\n".join(self._declarations),
                f"attributes #0 = {{ nounwind {attributes} }}",
                '!0 = !{!"branch_weights", i32 1, i32 4096}\n',
            ]
        )
        return self.foreign.linked(own)


class Unchanged(NamedTuple):
    """A stretch of code that does not write some memory. It lies inside `depth` loops."""

    name: str
    depth: int


class _Preheader(NamedTuple):
    """The block that runs once before a loop's first iteration."""

    lines: list[str]
    known: list[Hashable]


class Builder:
    """One function in the making."""

    def __init__(self, unit: Unit) -> None:
        self.unit, self.machine = unit, unit.machine
        self.block = "start"
        self.stack_bytes = 0
        self.calls = 0  # How many calls that may change memory have been written.
        self._lines: list[str] = []
        self._allocas: list[str] = []
        self._names = 0
        # Results of pure instructions that dominate the current position.
        self._known: dict[Hashable, str] = {}
        self._regions: list[list[Hashable]] = [[]]  # What each open region has added to those.
        self._bounds: dict[Index, tuple[float, float]] = {}
        self._loops: list[_Preheader] = []
        self._depths: dict[str, int] = {}  # How many loops lie around each value's definition.
        self._last_branch = 0  # How many lie around the latest branch. No load may move above it.

    @property
    def depth(self) -> int:
        """How many loops lie around the current position."""
        return len(self._loops)

    def fresh(self, stem: str = "v") -> str:
        """Return an unused name."""
        self._names += 1
        return f"{stem}.{self._names}"

    def do(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str, stem: str = "v") -> str:
        """Add an instruction, and return its result."""
        self._names += 1
        name = f"%{stem}.{self._names}"
        self._lines.append(f"  {name} = {instruction}")
        self._depths[name] = len(self._loops)
        return name

    def pure(self, instruction: str) -> str:
        """Like `value`, for an instruction that has no effect and is safe to run anywhere."""
        return self._known.get(instruction) or self._placed(instruction, instruction, 0)

    def read(self, instruction: str, unchanged: Unchanged | None) -> str:
        """Like `value`, for an instruction that reads memory."""
        if unchanged is None:
            return self.value(instruction)
        key = unchanged.name + instruction
        return self._known.get(key) or self._placed(instruction, key, max(unchanged.depth, self._last_branch))

    def _placed(self, instruction: str, key: str, depth: int) -> str:
        loops, depths = self._loops, self._depths
        for operand in _LOCAL_NAMES(instruction) if depth < len(loops) else ():
            if depths.get(operand, 0) > depth:
                depth = depths[operand]
        lines, known = loops[depth] if depth < len(loops) else (self._lines, self._regions[-1])
        self._names += 1
        name = self._known[key] = f"%v.{self._names}"
        lines.append(f"  {name} = {instruction}")
        known.append(key)
        depths[name] = depth
        return name

    def recall(self, key: Hashable) -> str | None:
        """Return the index that is remembered under a key, if it dominates the current position."""
        return self._known.get(key)

    def remember(self, key: Hashable, index: Index) -> None:
        """Note an index that only `pure` instructions went into."""
        if isinstance(index, str):
            depth, self._known[key] = self._depths.get(index, 0), index
            (self._loops[depth].known if depth < len(self._loops) else self._regions[-1]).append(key)

    def bounds_of(self, index: Index) -> tuple[float, float]:
        """Return the least and greatest value that the branches around the current position leave to an index."""
        return self._bounds.get(index, (-math.inf, math.inf))

    def bound(self, index: Index, least: float, greatest: float) -> None:
        """Note those, for the rest of the region."""
        self._bounds = {**self._bounds, index: (least, greatest)}

    def invocation(self, result: str, function: str, *args: tuple[str, str]) -> str:
        """Return the instruction that calls an external function on (type, operand) pairs."""
        self.unit.declare(f"declare {result} @{function}({', '.join([kind for kind, _ in args])})")
        return f"call {result} @{function}({', '.join(map(' '.join, args))})"

    def call(self, result: str, function: str, *args: tuple[str, str], pure: bool = True) -> str:
        """Call an external function on (type, operand) pairs."""
        text = self.invocation(result, function, *args)
        if result == "void":
            self.do(text)
            return ""
        return self.pure(text) if pure else self.value(text)

    def alloca(self, kind: str, stem: str, align: int = 8) -> str:
        """Reserve stack space for the whole function."""
        name = "%" + self.fresh(stem)
        self._allocas.append(f"  {name} = alloca {kind}, align {align}")
        return name

    def start(self, label: str) -> None:
        """Begin a block. The one before must have ended."""
        self._lines.append(f"{label}:")
        self.block = label

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        """Mark code that does not dominate what follows it."""
        bounds = self._bounds
        self._regions.append([])
        yield
        self._bounds = bounds
        for key in self._regions.pop():
            del self._known[key]

    def branch(self, condition: str, *, unlikely: bool = False) -> tuple[str, str]:
        """End the block with a branch, begin its true side, and return that label and the false one."""
        taken, other = self.fresh("then"), self.fresh("else")
        self.do(f"br i1 {condition}, label %{taken}, label %{other}{', !prof !0' if unlikely else ''}")
        self.start(taken)
        self._last_branch = self.depth
        return taken, other

    @contextlib.contextmanager
    def when(self, condition: str, *, unlikely: bool = False) -> Iterator[None]:
        """Run the code written inside only if an i1 is true."""
        _, after = self.branch(condition, unlikely=unlikely)
        with self.region():
            yield
        self.do(f"br label %{after}")
        self.start(after)

    def either(
        self,
        condition: str,
        kind: str,
        if_true: Callable[[], str | None],
        if_false: Callable[[], str | None],
        *,
        unlikely: bool = False,
    ) -> str:
        """Run one of two pieces of code, and return its result unless `kind` is void."""
        _, other = self.branch(condition, unlikely=unlikely)
        after, incoming = self.fresh("join"), []
        for side, following in ((if_true, other), (if_false, after)):
            with self.region():
                result = side()
            incoming.append(f"[{result}, %{self.block}]")
            self.do(f"br label %{after}")
            self.start(following)
        return "" if kind == "void" else self.value(f"phi {kind} {', '.join(incoming)}")

    @contextlib.contextmanager
    def loop(self, begin: Index, end: Index, stem: str, step: int = 1, most: int | None = None) -> Iterator[str]:
        """Repeat the code written inside for `range(begin, end, step)`, a whole number of steps. Yield the counter."""
        if isinstance(begin, int) and isinstance(end, int) and begin < end:
            after = self.fresh("done")
        else:
            _, after = self.branch(self.pure(f"icmp slt i64 {begin}, {end}"))
        before, head, latch = self.block, self.fresh(f"{stem}.loop"), self.fresh("next")
        outside, inside = self._lines, list[str]()
        with self.region():
            self._loops.append(_Preheader(outside, self._regions[-1]))
            self._lines = inside
            self.start(head)
            counter = self.value(f"phi i64 [{begin}, %{before}], [%{latch}.i, %{latch}]", stem)
            yield counter
            self._loops.pop()
        self._lines, self._last_branch = outside, min(self._last_branch, self.depth)
        self.do(f"br label %{head}")
        outside += inside
        self.do(f"br label %{latch}")
        self.start(latch)
        never_wraps = "nuw nsw" if isinstance(begin, int) and begin >= 0 else "nsw"
        self.do(f"%{latch}.i = add {never_wraps} i64 {counter}, {step}")
        # Without these weights every loop seems as hot as any other, and a microkernel may lose its registers.
        trips = (end - begin) // step if isinstance(begin, int) and isinstance(end, int) else most
        weights = f', !prof !{{!"branch_weights", i32 {min(max(trips - 1, 1), 4096)}, i32 1}}' if trips else ""
        self.do(f"br i1 {self.value(f'icmp ne i64 %{latch}.i, {end}')}, label %{head}, label %{after}{weights}")
        self.start(after)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], str]) -> Iterator[None]:
        """Repeat the code written inside while an i1 is true."""
        head, self.unit.needs_all_passes = self.fresh("while"), True
        self.do(f"br label %{head}")
        self.start(head)
        _, after = self.branch(condition())
        with self.region():
            yield
        self.do(f"br label %{head}")
        self.start(after)

    def add(self, a: Index, b: Index) -> Index:
        """Add scalar indices."""
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.pure(f"add i64 {spelled(a)}, {spelled(b)}")

    def multiply(self, a: Index, b: Index) -> Index:
        """Multiply scalar indices."""
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return 0 if 0 in (a, b) else a if b == 1 else b if a == 1 else self.pure(f"mul i64 {spelled(a)}, {spelled(b)}")

    def _rank(self, name: str) -> tuple[int, str]:
        return self._depths.get(name, 0), name

    def product(self, names: list[str]) -> str:
        """Multiply scalar indices, those of outer loops first."""
        return functools.reduce(lambda a, b: self.pure(f"mul i64 {a}, {b}"), sorted(names, key=self._rank))

    def weighted_sum(self, terms: tuple[tuple[str, int], ...]) -> Index:
        """Add up multiples of scalar indices, those of outer loops first."""
        total: Index = self.recall(terms) or 0
        if total == 0:
            for index, times in sorted(terms, key=lambda term: self._rank(term[0])):
                total = self.add(total, self.multiply(index, times))
            self.remember(terms, total)
        return total

    def extremum(self, op: str, a: Index, b: Index) -> Index:
        """Take the `min` or `max` of scalar indices."""
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b) if op == "min" else max(a, b)
        return self.call("i64", f"llvm.s{op}.i64", ("i64", str(a)), ("i64", str(b)))

    def finish(self, header: str, attributes: str = "") -> None:
        """Add the function to its module."""
        lines = [f"define {header} {attributes} #0 {{", "start:", *self._allocas, *self._lines, "}"]
        self.unit.definitions.append("\n".join(lines))
