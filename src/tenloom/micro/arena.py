"""Places blocks of constant sizes in one arena, so that those which are needed together never overlap."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

# These keep the search for a small arena to a fraction of a second.
_MOST_VARIATIONS, _MOST_COMPARISONS = 200, 2_000_000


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


def _orders(blocks: Sequence[Block], live: Sequence[int]) -> Iterator[list[Block]]:
    """Yield orders in which to place blocks: those that are usually best, and then seeded variations of them."""
    keys: list[Callable[[Block], tuple[int, ...]]] = [
        lambda block: (-block.size, block.first),
        lambda block: (block.first, -block.last, -block.size),  # A chain of layers takes turns at the two ends.
        lambda block: (-max(live[block.first : block.last + 1]), -block.size),
        lambda block: (-block.last, block.first, -block.size),
    ]
    usual = [sorted(blocks, key=key) for key in keys]
    yield from usual
    generator = random.Random(0)
    for _ in range(min(_MOST_VARIATIONS, _MOST_COMPARISONS // max(1, len(blocks)) ** 2)):
        reach = generator.uniform(2, len(blocks))
        places = {block: at + generator.uniform(0, reach) for at, block in enumerate(generator.choice(usual))}
        yield sorted(blocks, key=places.__getitem__)


def plan(blocks: Sequence[Block]) -> tuple[dict[Block, int], int]:
    """Return each block's offset, and the arena's size. The search ends at once if no byte is wasted at the peak."""
    live = live_bytes(blocks, max((block.last for block in blocks), default=-1) + 1)
    unit = max((block.alignment for block in blocks), default=1)
    least = max(live, default=0)
    least += -least % unit
    best: tuple[dict[Block, int], int] | None = None
    for offsets in (_first_fit(order, top) for order in _orders(blocks, live) for top in (None, least)):
        end = max((at + block.size for block, at in offsets.items()), default=0)
        if best is None or end + -end % unit < best[1]:
            best = offsets, end + -end % unit
        if best[1] < least + 2 * unit:
            break
    assert best is not None
    return best
