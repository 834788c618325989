"""Plans the arena: values whose lives do not overlap share a slot."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tenloom.auto.structure import TYPICAL_EXTENT
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, index_const
from tenloom.ir.visit import substitute
from tenloom.relay.types import normal_size
from tenloom.target.machine import CACHE_LINE_BYTES

# A gap of this many lines after each slot keeps tensors whose sizes are powers of two from sharing cache sets.
_GAP = 5


@dataclass(eq=False)
class Life:
    """Some bytes that are needed from one step to another, both included."""

    size: Expr
    first: int
    last: int


def _estimate(size: Expr) -> int:
    typical = substitute(size, dict.fromkeys(size.free, index_const(TYPICAL_EXTENT // 8)))
    return typical.value if isinstance(typical, IntImm) else 0


def plan_arena(lives: Sequence[Life], alignment: int = CACHE_LINE_BYTES) -> tuple[dict[Life, Expr], Expr]:
    """Return the offset of each life, which must be in order of their beginnings, and the arena's size."""
    slots: list[list[Life]] = []
    room: list[int] = []
    free: list[tuple[int, int]] = []  # (room, slot), in order.
    ending = sorted(lives, key=lambda life: life.last, reverse=True)
    slot_of: dict[Life, int] = {}
    for life in lives:
        while ending and ending[-1].last < life.first:
            slot = slot_of[ending.pop()]
            bisect.insort(free, (room[slot], slot))
        size = _estimate(life.size)
        if free:
            # The smallest that fits, or else the largest, which then grows.
            _, slot = free.pop(min(bisect.bisect_left(free, (size, 0)), len(free) - 1))
        else:
            slot = len(slots)
            slots.append([])
            room.append(0)
        slots[slot].append(life)
        slot_of[life], room[slot] = slot, max(room[slot], size)

    offsets: dict[Life, Expr] = {}
    end: Expr = ZERO
    for members in slots:
        offsets.update(dict.fromkeys(members, end))
        sizes = {id(life.size): life.size for life in members}.values()
        largest = functools.reduce(functools.partial(ops.binary, "max"), sizes)
        end = normal_size(end + (ops.ceildiv(largest, alignment) + _GAP) * alignment)
    return offsets, end
