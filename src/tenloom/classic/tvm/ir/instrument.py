"""`tvm.ir.instrument`: objects that a `PassContext` tells about each pass."""

import time
from typing import Any, ClassVar

from tenloom.base.errors import ArgumentError

__all__ = ["PassTimingInstrument", "PrintAfterAll", "PrintBeforeAll", "pass_instrument"]

_EVENTS = ("enter_pass_ctx", "exit_pass_ctx", "should_run", "run_before_pass", "run_after_pass")


def pass_instrument(pi_cls: Any = None) -> Any:
    """Check that a class is an instrument. Any object with one of the methods is."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type) or not any(hasattr(pi_cls, event) for event in _EVENTS):
        raise ArgumentError.here(f"an instrument is a class with some of: {', '.join(_EVENTS)}")
    return pi_cls


class PrintBeforeAll:
    """Prints what each pass is given."""

    def run_before_pass(self, mod: Any, info: Any) -> None:
        """Print the module."""
        print(f"Before {info.name}:\n{mod}")


class PrintAfterAll:
    """Prints what each pass returns."""

    def run_after_pass(self, mod: Any, info: Any) -> None:
        """Print the module."""
        print(f"After {info.name}:\n{mod}")


class PassTimingInstrument:
    """Times each pass. As in classic TVM, the timings are shared, and are gone once their context is left."""

    _lines: ClassVar[list[str]] = []

    def __init__(self) -> None:
        self._running: list[tuple[int, float]] = []  # The line and the start of each pass that has not ended.

    def run_before_pass(self, mod: Any, info: Any) -> None:
        """Start the clock."""
        self._lines.append("\t" * len(self._running) + info.name)
        self._running.append((len(self._lines) - 1, time.perf_counter()))

    def run_after_pass(self, mod: Any, info: Any) -> None:
        """Stop it."""
        line, start = self._running.pop()
        self._lines[line] += f": {(time.perf_counter() - start) * 1e6:.0f}us"

    def exit_pass_ctx(self) -> None:
        """Forget the timings."""
        self._lines.clear()
        self._running.clear()

    @classmethod
    def render(cls) -> str:
        """Return a line for each pass so far, indented under the pass that ran it."""
        return "".join(f"{line}\n" for line in cls._lines)
