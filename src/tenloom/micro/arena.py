"""Places blocks of constant sizes in one arena, so that those which are needed together never overlap."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(eq=False)
class Block:
    """Some bytes that are needed from one layer to another, both included."""

    size: int
    alignment: int
    first: int
    last: int


def live_bytes(blocks: Sequence[Block], layers: int) -> list[int]:
    """Return how many bytes are needed during each layer. No arena can be smaller than the greatest."""
    changes = [0] * (layers + 1)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return list(itertools.accumulate(changes))[:layers]


def _first_fit(blocks: Sequence[Block], top: int | None = None) -> dict[Block, int]:
    """Put each block as low as it goes. Given a `top`, one that would not lie at 0 goes up against that if it can."""
    offsets: dict[Block, int] = {}
    for block in blocks:
        taken = sorted(
            (at, at + other.size)
            for other, at in offsets.items()
            if other.first <= block.last and block.first <= other.last
        )
        start = 0
        for begin, end in taken:
            if start + block.size <= begin:
                break
            start = max(start, end + -end % block.alignment)
        if top is not None and start:
            high = (top - block.size) // block.alignment * block.alignment
            if high > start and all(end <= high or high + block.size <= begin for begin, end in taken):
                start = high
        offsets[block] = start
    return offsets


def plan(blocks: Sequence[Block]) -> tuple[dict[Block, int], int]:
    """Return each block's offset, and the arena's size: the least that several orders of placing them give."""
    live = live_bytes(blocks, max((block.last for block in blocks), default=-1) + 1)
    unit = max((block.alignment for block in blocks), default=1)
    least = max(live, default=0)
    least += -least % unit
    orders: list[Callable[[Block], tuple[int, ...]]] = [
        lambda block: (-block.size, block.first),
        # A chain of layers takes turns at the two ends.
        lambda block: (block.first, -block.last, -block.size),
        lambda block: (-max(live[block.first : block.last + 1]), -block.size),
        lambda block: (-block.last, block.first, -block.size),
    ]
    best: tuple[dict[Block, int], int] | None = None
    for top, order in itertools.product((None, least), orders):
        offsets = _first_fit(sorted(blocks, key=order), top)
        end = max((at + block.size for block, at in offsets.items()), default=0)
        if best is None or end + -end % unit < best[1]:
            best = offsets, end + -end % unit
        if best[1] <= least:
            break
    assert best is not None
    return best
