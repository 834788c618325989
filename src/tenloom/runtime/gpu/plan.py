"""What a saved model says of its GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenloom.base.errors import FormatError


class DevicePlan(NamedTuple):
    """The kind of GPU, and for a model of format 2, which has no host program, its calls.

    A call is its operands and its guards. An operand is (block, dtype, rank), where the blocks are the inputs, the
    outputs, the constants and the arena, and a size has none. A guard is a boolean operand and the value that it must
    have. `places(*inputs, result)` stands for `run`, and gives for each of them the size, or the offset and the shape.
    """

    kind: str
    calls: Sequence[Any] = ()

    @staticmethod
    def from_json(stored: Sequence[Any]) -> DevicePlan:
        """Read the stored form."""
        if len(stored) != len(DevicePlan._fields):
            raise FormatError("this GPU model was saved by a development version of Tenloom. Compile it again.")
        return DevicePlan(*stored)
