"""`tvm.ir.instrument`: objects that a `PassContext` tells about each pass."""

from typing import Any

from tenloom.base.errors import ArgumentError

__all__ = ["PrintAfterAll", "PrintBeforeAll", "pass_instrument"]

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
