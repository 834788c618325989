"""Limits of a graph's size and nesting. docs/relay.md states them."""

from tenloom.base.errors import ProgramError

MAX_NODES = 2_000_000
MAX_TUPLE_DEPTH = 100
MAX_BRANCH_DEPTH = 500
MAX_ELEMENTS = 2**36  # Of one tensor.


def too_large(what: str) -> ProgramError:
    """Return the error for a graph that is past a limit."""
    return ProgramError.here(f"{what}, which is past the limit")
