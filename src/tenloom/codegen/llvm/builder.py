"""Writes the text of LLVM functions: names, blocks, branches and loops."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator

from tenloom.base import dtypes
from tenloom.ir.stmt import Buffer
from tenloom.runtime.foreign import Foreign
from tenloom.runtime.signature import Fault
from tenloom.target.machine import Machine

# A scalar index: the name of an i64, or its value if that is known.
Index = int | str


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
        self.foreign = Foreign(machine)
        self.aliases: dict[tuple[Buffer, int], Buffer] = {}  # Buffers that are read some elements at a time.
        self._texts: dict[str, str] = {}
        self._declarations: dict[str, None] = {}
        self._functions = 0

    def declare(self, declaration: str) -> None:
        """Declare an external function, once."""
        self._declarations[declaration] = None

    def function_name(self, role: str) -> str:
        """Return an unused name for an internal function."""
        self._functions += 1
        return f"@tenloom.{role}.{self._functions}"

    def text_constant(self, text: str) -> str:
        """Return the address of some text, in UTF-8 and ended by a zero."""
        if text not in self._texts:
            name = self._texts[text] = self.function_name("text")
            data = text.encode(errors="surrogatepass") + b"\0"
            escaped = "\\" + data.hex("\\")
            self.declare(f'{name} = private constant [{len(data)} x i8] c"{escaped}"')
        return self._texts[text]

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
        self._known: ChainMap[str, str] = ChainMap()

    def fresh(self, stem: str = "v") -> str:
        """Return an unused name."""
        self._names += 1
        return f"{stem}.{self._names}"

    def do(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str, stem: str = "v") -> str:
        """Add an instruction, and return its result."""
        name = "%" + self.fresh(stem)
        self._lines.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Like `value`, but reuses the result if the same instruction has already run."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.value(instruction)
        return name

    def call(self, result: str, function: str, *args: tuple[str, str], pure: bool = True) -> str:
        """Call an external function on (type, operand) pairs."""
        self.unit.declare(f"declare {result} @{function}({', '.join(kind for kind, _ in args)})")
        text = f"call {result} @{function}({', '.join(f'{kind} {operand}' for kind, operand in args)})"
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
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def branch(self, condition: str, *, unlikely: bool = False) -> tuple[str, str]:
        """End the block with a branch, begin its true side, and return that label and the false one."""
        taken, other = self.fresh("then"), self.fresh("else")
        self.do(f"br i1 {condition}, label %{taken}, label %{other}{', !prof !0' if unlikely else ''}")
        self.start(taken)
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
        self, condition: str, kind: str, if_true: Callable[[], str | None], if_false: Callable[[], str | None]
    ) -> str:
        """Run one of two pieces of code, and return its result unless `kind` is void."""
        _, other = self.branch(condition)
        after, incoming = self.fresh("join"), []
        for side, following in ((if_true, other), (if_false, after)):
            with self.region():
                result = side()
            incoming.append(f"[{result}, %{self.block}]")
            self.do(f"br label %{after}")
            self.start(following)
        return "" if kind == "void" else self.value(f"phi {kind} {', '.join(incoming)}")

    @contextlib.contextmanager
    def loop(self, begin: Index, end: Index, stem: str, step: int = 1) -> Iterator[str]:
        """Repeat the code written inside for `range(begin, end, step)`, and yield the counter."""
        before, head, latch, after = self.block, self.fresh(f"{stem}.loop"), self.fresh("next"), self.fresh("done")
        self.do(f"br i1 {self.pure(f'icmp slt i64 {begin}, {end}')}, label %{head}, label %{after}")
        self.start(head)
        counter = self.value(f"phi i64 [{begin}, %{before}], [%{latch}.i, %{latch}]", stem)
        with self.region():
            yield counter
        self.do(f"br label %{latch}")
        self.start(latch)
        self.do(f"%{latch}.i = add nsw i64 {counter}, {step}")
        self.do(f"br i1 {self.value(f'icmp slt i64 %{latch}.i, {end}')}, label %{head}, label %{after}")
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

    def extremum(self, op: str, a: Index, b: Index) -> Index:
        """Take the `min` or `max` of scalar indices."""
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b) if op == "min" else max(a, b)
        return self.call("i64", f"llvm.s{op}.i64", ("i64", str(a)), ("i64", str(b)))

    def finish(self, header: str, attributes: str = "") -> None:
        """Add the function to its module."""
        lines = [f"define {header} {attributes} #0 {{", "start:", *self._allocas, *self._lines, "}"]
        self.unit.definitions.append("\n".join(lines))
