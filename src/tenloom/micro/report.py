"""The RAM and the flash that generated C needs, and whether that is within a budget."""

import numbers
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, TargetError
from tenloom.base.text import printable, shortened
from tenloom.runtime.c.sources import LayerCost, Sources
from tenloom.target.embedded import CPUS

_COMPILER, _SIZE = "arm-none-eabi-gcc", "arm-none-eabi-size"
_MOST_SECONDS = 300


class BudgetError(TargetError):
    """A model needs more RAM or flash than it is given. `report` says what it needs."""

    report: "Report"


@dataclass(frozen=True)
class Report:
    """What a model needs, in bytes. Only a compiler knows the code and the stack, so without one they are None."""

    name: str
    cpu: str
    arena: int
    tensors: int  # The inputs and the outputs, which the caller holds.
    stack: int | None
    constants: int
    code: int | None
    layers: tuple[LayerCost, ...]

    @property
    def ram(self) -> int:
        """The arena, the inputs and outputs, and the stack."""
        return self.arena + self.tensors + (self.stack or 0)

    @property
    def flash(self) -> int:
        """The constants and the code."""
        return self.constants + (self.code or 0)

    @property
    def largest_live_set(self) -> int:
        """The most that one layer needs of the arena, which therefore cannot be smaller."""
        return max((layer.live_bytes for layer in self.layers), default=0)

    def _parts(self, memory: str) -> str:
        parts = {
            "RAM": {"arena": self.arena, "inputs and outputs": self.tensors, "stack": self.stack},
            "flash": {"constants": self.constants, "code": self.code},
        }[memory]
        return ", ".join(f"{part} {'not measured' if size is None else f'{size:,}'}" for part, size in parts.items())

    def __str__(self) -> str:
        rows = [["#", "layer", "result", "multiply-adds", "live", "scratch", "constants"]]
        for number, layer in enumerate(self.layers):
            figures = layer.multiply_adds, layer.live_bytes, layer.scratch_bytes, layer.constant_bytes
            texts = [printable(shortened(text, 40)) for text in (layer.name, layer.result)]
            rows.append([str(number), *texts, *(f"{figure:,}" for figure in figures)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join(
                cell.ljust(width) if at in (1, 2) else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in rows
        ]
        if self.code is not None:
            method = f"The code and the stack are as {_COMPILER} -O2 makes them, less any library's functions."
        else:
            method = f"Measuring the code and the stack takes {_COMPILER if self.cpu else 'a target like cortex-m4'}."
        totals = [
            f"RAM   {self.ram:>11,} bytes: {self._parts('RAM')}",
            f"Flash {self.flash:>11,} bytes: {self._parts('flash')}",
        ]
        return "\n".join([f"{self.name}, for {self.cpu or 'any CPU'}", "", *table, "", *totals, method])

    def _excess(self, memory: str, budget: int) -> BudgetError:
        is_ram = memory == "RAM"
        what = f"the model needs {self.ram if is_ram else self.flash:,} bytes of {memory}, and the budget is {budget:,}"
        details = [f"That is: {self._parts(memory)}."]
        if self.layers:
            at, peak = max(
                enumerate(self.layers), key=lambda each: each[1].live_bytes if is_ram else each[1].constant_bytes
            )
            layer = f"layer {at}, {printable(shortened(peak.name, 100))} ({peak.result})"
            details.append(
                f"The peak is at {layer}: {peak.live_bytes:,} bytes are live, {peak.scratch_bytes:,} of them scratch."
                if is_ram
                else f"The largest is {layer}, with {peak.constant_bytes:,} bytes of constants."
            )
        error = BudgetError.here(what, *details)
        error.report = self
        return error

    def require(self, ram: int | None, flash: int | None) -> None:
        """Raise `BudgetError`, which names the layer that needs most, unless both budgets are kept."""
        for memory, needed, budget in (("RAM", self.ram, ram), ("flash", self.flash, flash)):
            if budget is not None and needed > budget:
                raise self._excess(memory, budget)


def checked_budget(role: str, budget: Any) -> int | None:
    """Return a number of bytes that a user gave, if any."""
    if budget is not None and (not isinstance(budget, numbers.Integral) or isinstance(budget, bool) or int(budget) < 1):
        raise ArgumentError.here(f"{role} is {budget!r}", "Give a positive number of bytes.")
    return None if budget is None else int(budget)


def _code_and_stack(sources: Sources) -> tuple[int, int] | None:
    """Compile for the CPU, if its compiler is here and has a C library."""
    if not sources.cpu or not (shutil.which(_COMPILER) and shutil.which(_SIZE)):
        return None
    flags = [f"-mcpu={sources.cpu}", "-mthumb", *["-mfloat-abi=hard"] * ("fpu" in CPUS[sources.cpu]), "-O2"]
    with tempfile.TemporaryDirectory() as folder:
        sources.write(folder)
        commands = [_COMPILER, *flags, "-fstack-usage", "-c", f"{sources.name}.c", "-o", "code.o"], [_SIZE, "code.o"]
        try:
            _, sizes = (
                subprocess.run(each, cwd=folder, capture_output=True, timeout=_MOST_SECONDS, check=True).stdout
                for each in commands
            )
        except subprocess.SubprocessError:
            return None
        frames = [line.split("\t") for path in Path(folder).glob("*.su") for line in path.read_text().splitlines()]
    # The entry calls each layer, and layers call nothing of their own.
    entry = sum(int(size) for place, size, _ in frames if place.endswith(f":{sources.entry}"))
    layers = [int(size) for place, size, _ in frames if not place.endswith(f":{sources.entry}")]
    in_flash = sum(map(int, sizes.splitlines()[1].split()[:2]))
    return max(0, in_flash - sources.constant_bytes), entry + max(layers, default=0)


def report_of(sources: Sources) -> Report:
    """Add up what some sources need."""
    code, stack = _code_and_stack(sources) or (None, None)
    tensors = sum(port.bytes for port in sources.ports)
    return Report(
        sources.name, sources.cpu, sources.arena_bytes, tensors, stack, sources.constant_bytes, code, sources.layers
    )
