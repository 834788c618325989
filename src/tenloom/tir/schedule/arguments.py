"""Checks the arguments of steps, which may come from a user or from a stored trace."""

import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenloom.analysis.regions import block_reads, block_writes
from tenloom.ir.equality import plain_value
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Buffer
from tenloom.tir.schedule.instruction import BUFFER_ROLES
from tenloom.tir.schedule.trace_json import MAX_NESTING
from tenloom.tir.schedule.tree import Refusal, Site


def integer(value: Any, name: str) -> int:
    """Return an argument that must be an integer."""
    value = plain_value(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or abs(int(value)) >= 2**63:
        raise Refusal(f"{name} is {reprlib.repr(value)}.", "It must be an integer of 64 bits.")
    return int(value)


def number(value: Any, name: str) -> int | float:
    """Return an argument that must be a number."""
    value = plain_value(value)
    if isinstance(value, numbers.Integral):
        return integer(int(value), name)
    if not isinstance(value, numbers.Real):
        raise Refusal(f"{name} is {reprlib.repr(value)}.", "It must be a constant number.")
    return float(value)


def flag(value: Any, name: str) -> bool:
    """Return an argument that must be true or false."""
    value = plain_value(value)
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise Refusal(f"{name} is {reprlib.repr(value)}.", "It must be True or False.")
    return bool(value)


def text(value: Any, name: str) -> str:
    """Return an argument that must be a string."""
    value = plain_value(value)
    if not isinstance(value, str):
        raise Refusal(f"{name} is {reprlib.repr(value)}.", "It must be a string.")
    return str(value)


def items(value: Any, name: str) -> list[Any]:
    """Return an argument that must be a list."""
    if not isinstance(value, list | tuple | range | np.ndarray):
        raise Refusal(f"{name} is {reprlib.repr(value)}.", "It must be a list.")
    return list(value)


def buffer_position(block: Site, buffer: Any) -> tuple[str, int]:
    """Return whether a block reads or writes a buffer, and where that stands among those that it does."""
    if isinstance(buffer, str | Buffer):
        sides = zip(BUFFER_ROLES, (block_reads(block.stmt), block_writes(block.stmt)), strict=True)
        listed = [(role, at, each.buffer) for role, regions in sides for at, each in enumerate(regions)]
        found = [entry for entry in listed if entry[2] is buffer or entry[2].name == buffer]
        if len({entry[2] for entry in found}) != 1:
            names = ", ".join(entry[2].name for entry in listed)
            raise Refusal(
                f"It does not use exactly one buffer {getattr(buffer, 'name', buffer)!r}.", f"It uses: {names}."
            )
        return found[-1][:2]
    if not isinstance(buffer, list | tuple) or len(buffer) != 2 or str(buffer[0]) not in BUFFER_ROLES:
        raise Refusal(f"The buffer is {buffer!r}.", 'Give its name, ("read", index) or ("write", index).')
    return buffer[0], integer(buffer[1], "the buffer's index")


def annotation_value(value: Any, depth: int = 0) -> Any:
    """Return a value in the form that both kinds of trace give back."""
    if depth < MAX_NESTING:
        if isinstance(value, list | tuple):
            return [annotation_value(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            return {text(key, "a key"): annotation_value(item, depth + 1) for key, item in value.items()}
        value = plain_value(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, str | int | float | Expr):
            return value
    raise Refusal(
        f"ann_val holds {reprlib.repr(value)}.",
        "Use numbers, text, sampled integers, and lists or dictionaries of those.",
    )
