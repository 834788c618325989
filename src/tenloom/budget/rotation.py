"""Spreads a row's few large values over many channels, by a Hadamard transform that the weights undo (QuaRot).

Gains even out the channels that are always large. This also helps where each row has its own, as after a GELU.
A row is cut into equal parts, and whole parts are added and subtracted, so no value moves within a vector.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom import te
from tenloom.ir import ops
from tenloom.relay.expr import Constant, Expr
from tenloom.relay.operator import operator
from tenloom.relay.passes.movement import view
from tenloom.runtime.model import Array
from tenloom.topi.stages import define

# More would not fit the registers, and gain little.
_PARTS = 16, 8, 4
_SHORTEST_PART = 16


def parts_for(channels: int) -> int:
    """Return how many parts a row is best cut into. It is 1 if the row cannot be rotated."""
    return next((each for each in _PARTS if channels % each == 0 and channels // each >= _SHORTEST_PART), 1)


def _butterflies(values: Sequence[Any]) -> list[Any]:
    if len(values) == 1:
        return list(values)
    pairs = list(zip(_butterflies(values[: len(values) // 2]), _butterflies(values[len(values) // 2 :]), strict=True))
    return [*(a + b for a, b in pairs), *(a - b for a, b in pairs)]


def rotated_array(rows: Array, parts: int) -> Array:
    """Transform the last axis. Doing so twice multiplies by `parts`."""
    return np.concatenate(_butterflies(np.split(rows, parts, -1)), -1)


@operator("int8.rotate")
def _rotate(data: te.Tensor, gains: te.Tensor, parts: int) -> te.Tensor:
    length = gains.shape[0] // parts
    shape = [*data.shape[:-1], parts, length]
    scaled = define(shape, lambda at: data(*at[:-2], k := at[-2] * length + at[-1]) * gains(k), "scaled")

    def element(at: Any) -> Any:
        *row, part, offset = at
        *others, result = _butterflies([scaled(*row, each, offset) for each in range(parts)])
        for number, value in reversed(list(enumerate(others))):
            result = ops.conditional("select", part.equal(number), value, result)
        return result

    return define(shape, element, "rotated")


def rotated(rows: Expr, gains: Array, parts: int) -> Expr:
    """Transform the last axis of some rows times their gains."""
    return view(_rotate(rows, Constant(gains), parts), rows.checked_type.shape)
