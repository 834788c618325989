"""The steps by which the runtime takes a model through a GPU. Their numbers come from the model's `places`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple


class Operand(NamedTuple):
    """A tensor in one of a model's blocks: its inputs, its outputs, its constants and its arena. Or else a size.

    From `position` on, the numbers are the size, or the tensor's offset and then its shape.
    """

    block: int | None
    dtype: str
    rank: int
    position: int


class Launch(NamedTuple):
    """Calls a layer's kernel."""

    layer: int
    operands: Sequence[Operand]


class Copy(NamedTuple):
    """Copies bytes on the device."""

    target: Operand
    source: Operand


class Check(NamedTuple):
    """Fails unless a number is true. The values go between the parts of the message."""

    condition: Operand
    parts: Sequence[str]
    values: Sequence[Operand]


class Branch(NamedTuple):
    """Takes one of two lists of steps, by a number or by a boolean on the device."""

    condition: Operand
    if_true: Sequence[Step]
    if_false: Sequence[Step]


class Loop(NamedTuple):
    """Repeats steps while one of the counters is below `trips` and the flag is true, of those that are given."""

    counter: int
    trips: Operand | None
    flag: Operand | None
    body: Sequence[Step]


Step = Launch | Copy | Check | Branch | Loop
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Operand, Launch, Copy, Check, Branch, Loop)}


def _to_json(part: Any) -> Any:
    if type(part).__name__ in _KINDS:
        return {type(part).__name__: list(map(_to_json, part))}
    return list(map(_to_json, part)) if isinstance(part, list | tuple) else part


def _from_json(part: Any) -> Any:
    if isinstance(part, dict):
        ((kind, fields),) = part.items()
        return _KINDS[kind](*map(_from_json, fields))
    return list(map(_from_json, part)) if isinstance(part, list) else part


class DevicePlan(NamedTuple):
    """The kind of GPU that a model runs on, its steps, and how many numbers and counters they use."""

    kind: str
    steps: Sequence[Step]
    numbers: int
    counters: int

    def to_json(self) -> Any:
        """Return the stored form."""
        return _to_json(self)

    @staticmethod
    def from_json(stored: Any, version: int) -> DevicePlan:
        """Read the stored form."""
        return DevicePlan(*_from_json(stored)) if version > 2 else _from_guarded_calls(*stored)


def _from_guarded_calls(kind: str, calls: Any) -> DevicePlan:
    """Format 2 lists each layer's operands and guards, whose numbers follow one another."""
    ranks = [each[2] for operands, guards in calls for each in (*operands, *(flag for flag, _ in guards))]
    positions, steps = itertools.accumulate((1 + rank for rank in ranks), initial=0), list[Step]()
    for layer, (operands, guards) in enumerate(calls):
        step: Step = Launch(layer, [Operand(block, dtype, rank, next(positions)) for block, dtype, rank in operands])
        flags = [(Operand(block, dtype, rank, next(positions)), side) for (block, dtype, rank), side in guards]
        for flag, side in reversed(flags):
            step = Branch(flag, [step] if side else [], [] if side else [step])
        steps.append(step)
    return DevicePlan(kind, steps, next(positions), 0)
