"""The memory planner: tensors whose lifetimes do not overlap share memory in an arena.

Blocks are packed at their typical sizes. That fixes which lies above which, and each offset then follows from the
true sizes of the blocks beneath it, so one plan is right for every value of a symbolic size.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tenloom.auto.structure import TYPICAL_EXTENT
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, SizeVar, index_const
from tenloom.ir.visit import substitute
from tenloom.model.host import Arena, Bind, Call, HostProgram, Kind, Statement, Storage, While, blocks_of, storages_of
from tenloom.model.writer import guards

_MOST_VARIATIONS = 200


class Policy(NamedTuple):
    """A target's requirements for its arenas."""

    alignment: Callable[[str], int]  # By dtype.
    gap: int = 0  # Bytes after each block.
    effort: int = 0  # How many comparisons of blocks the search for a smaller arena may make.


@dataclass(eq=False)
class Block:
    """Some bytes that are live from one statement to another, both included."""

    size: Expr
    alignment: int
    first: int
    last: int
    typical: int = field(init=False)

    def __post_init__(self) -> None:
        typical = substitute(self.size, dict.fromkeys(self.size.free, index_const(TYPICAL_EXTENT // 8)))
        self.typical = max(typical.value if isinstance(typical, IntImm) else 0, bool(self.size.free))


def live_bytes(blocks: Sequence[Block], statements: int) -> list[int]:
    """Return how many bytes are needed during each statement. No arena can be smaller than the greatest."""
    changes = [0] * (statements + 1)
    for block in blocks:
        changes[block.first] += block.typical
        changes[block.last + 1] -= block.typical
    return list(itertools.accumulate(changes))[:statements]


def _conflicts(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    """Return, for each block, those that are needed at the same time."""
    found: dict[Block, list[Block]] = {}
    live: list[tuple[int, int, Block]] = []
    for number, block in enumerate(sorted(blocks, key=lambda block: block.first)):
        while live and live[0][0] < block.first:
            heapq.heappop(live)
        found[block] = [other for _, _, other in live]
        for other in found[block]:
            found[other].append(block)
        heapq.heappush(live, (block.last, number, block))
    return found


def _first_fit(blocks: Sequence[Block], conflicts: Mapping[Block, list[Block]], top: int | None) -> dict[Block, int]:
    """Put each block as low as it goes. Given a `top`, one that would not lie at 0 goes up against that if it can."""
    offsets: dict[Block, int] = {}
    for block in blocks:
        taken = sorted(
            (offsets[other], offsets[other] + other.typical) for other in conflicts[block] if other in offsets
        )
        start = 0
        for begin, end in taken:
            if start + block.typical <= begin:
                break
            start = max(start, end + -end % block.alignment)
        if top is not None and start:
            high = (top - block.typical) // block.alignment * block.alignment
            if high > start and all(end <= high or high + block.typical <= begin for begin, end in taken):
                start = high
        offsets[block] = start
    return offsets


def _orders(blocks: Sequence[Block], live: Sequence[int]) -> Iterator[list[Block]]:
    """Yield orders in which to place blocks: those that are usually best, and then seeded variations of them."""
    keys: list[Callable[[Block], tuple[int, ...]]] = [
        lambda block: (-block.typical, block.first),
        lambda block: (block.first, -block.last, -block.typical),  # A chain of layers takes turns at the two ends.
        lambda block: (-max(live[block.first : block.last + 1]), -block.typical),
        lambda block: (-block.last, block.first, -block.typical),
    ]
    usual = []
    for key in keys:
        usual.append(sorted(blocks, key=key))
        yield usual[-1]
    generator = random.Random(0)
    for _ in range(_MOST_VARIATIONS):
        reach = generator.uniform(2, len(blocks))
        places = {block: at + generator.uniform(0, reach) for at, block in enumerate(generator.choice(usual))}
        yield sorted(blocks, key=places.__getitem__)


def _stacking_order(blocks: Sequence[Block], conflicts: Mapping[Block, list[Block]], effort: int) -> list[Block]:
    """Return the blocks from the lowest up. The search ends at once if no byte is wasted at the peak."""
    live = live_bytes(blocks, max(block.last for block in blocks) + 1)
    unit, cost = max(block.alignment for block in blocks), len(blocks) + sum(map(len, conflicts.values()))
    least = max(live) + -max(live) % unit
    tries = (_first_fit(order, conflicts, top) for order in _orders(blocks, live) for top in (None, least))
    best: tuple[int, dict[Block, int]] | None = None
    for offsets in itertools.islice(tries, 1 + effort // cost):
        end = max(at + block.typical for block, at in offsets.items())
        if best is None or end + -end % unit < best[0]:
            best = end + -end % unit, offsets
        if best[0] < least + 2 * unit:
            break
    assert best is not None
    return sorted(blocks, key=best[1].__getitem__)


class Packing(NamedTuple):
    """One arena. `statements` define the variables in its offsets and its size."""

    offsets: dict[Block, Expr]
    size: Expr
    statements: list[Statement]


def pack(blocks: Sequence[Block], policy: Policy) -> Packing:
    """Place blocks in one arena."""
    if not blocks:
        return Packing({}, ZERO, [])
    conflicts, offsets = _conflicts(blocks), dict[Block, Expr]()
    named: dict[Expr, SizeVar] = {}

    def above(others: Sequence[Block], alignment: int) -> Expr:
        # In a branch that is not taken, a size may come out negative.
        ends = [offsets[each] + ops.binary("max", each.size, ZERO) + policy.gap for each in others]
        fixed = max((end.value for end in ends if isinstance(end, IntImm)), default=0)
        highest: Expr = index_const(fixed + -fixed % alignment)
        for end in dict.fromkeys(end for end in ends if end.free):
            value = ops.binary("max", highest, ops.ceildiv(end, alignment) * alignment)
            highest = named.setdefault(value, SizeVar("offset", "int64"))
        return highest

    rank = {block: at for at, block in enumerate(_stacking_order(blocks, conflicts, policy.effort))}
    covered: set[Block] = set()
    for block in rank:
        beneath: list[Block] = []
        for other in sorted((each for each in conflicts[block] if each in offsets), key=rank.__getitem__, reverse=True):
            # One that lies under a block which is already counted cannot reach higher.
            if not any(other.first <= each.last and each.first <= other.last for each in beneath):
                beneath.append(other)
        offsets[block] = above(beneath, block.alignment)
        covered.update(beneath)
    size = above([block for block in rank if block not in covered], max(block.alignment for block in blocks))
    symbolic = dict.fromkeys(block.size for block in blocks if block.size.free)
    checks = guards(*(each * (2 * len(blocks)) for each in symbolic))
    return Packing(offsets, size, [*checks, *(Bind(var, value) for value, var in named.items())])


class MemoryPlan:
    """Where each tensor of the arenas lies.

    `in_place` gives the (input, output) positions of a call that may be one tensor, and `temporaries` gives the dtype
    and the bytes of what its kernel needs beside them.
    """

    @deep_recursion()
    def __init__(
        self,
        program: HostProgram,
        policy: Policy,
        in_place: Callable[[Call], Sequence[tuple[int, int]]] = lambda call: (),
        temporaries: Callable[[Call], Sequence[tuple[str, int]]] = lambda call: (),
    ) -> None:
        self._policy, self._clock = policy, 0
        self.times: dict[int, int] = {}  # Of each layer.
        self._blocks: dict[Storage, Block] = {}
        self._trace(program.body)
        for port in program.states:
            if isinstance(port.value.storage.home, Arena):
                self._touch(port.value.storage, 0)
                self._touch(port.value.storage, self._clock)
        for call in program.calls:
            self._overwrite(call, in_place(call))
        self.temporaries = [
            [
                Block(index_const(size), policy.alignment(dtype), *[self.times[call.layer]] * 2)
                for dtype, size in temporaries(call)
            ]
            for call in program.calls
        ]
        members: dict[object, dict[Block, None]] = {program.arena: {}}
        for storage, block in self._blocks.items():
            members.setdefault(storage.home, {})[block] = None
        members[program.arena].update(dict.fromkeys(itertools.chain(*self.temporaries)))
        self.arenas = {arena: pack(list(blocks), policy) for arena, blocks in members.items()}
        self._first = self.arenas[program.arena]

    def offset(self, storage: Storage) -> Expr:
        """Return where a tensor begins in its arena."""
        return self.arenas[storage.owner.home].offsets[self._blocks[storage.owner]]

    def largest_in(self, arena: Arena) -> Storage:
        """Return the tensor that takes the most room in an arena, at typical sizes."""
        return max((each for each in self._blocks if each.home is arena), key=lambda each: self._blocks[each].typical)

    @functools.cached_property
    def live(self) -> list[int]:
        """How many bytes of the first arena are needed during each layer."""
        needed = live_bytes(list(self._first.offsets), self._clock + 1)
        return [needed[self.times[layer]] for layer in sorted(self.times)]

    def _touch(self, storage: Storage, time: int) -> Block:
        if storage not in self._blocks:
            self._blocks[storage] = Block(storage.type._bytes(), self._policy.alignment(storage.type.dtype), time, time)
        block = self._blocks[storage]
        block.first, block.last = min(block.first, time), max(block.last, time)
        return block

    def _trace(self, statements: Sequence[Statement]) -> set[Storage]:
        """Note when each tensor is needed, and return those that the statements touch."""
        touched: set[Storage] = set()
        for statement in statements:
            start = self._clock = self._clock + 1
            own = [each.owner for each in storages_of(statement) if isinstance(each.owner.home, Arena)]
            if isinstance(statement, Call):
                self.times[statement.layer] = start
            for storage in own:
                self._touch(storage, start)
            inside = set(own).union(*map(self._trace, blocks_of(statement)))
            if isinstance(statement, While):
                # What comes into a loop or is collected by it must last through every trip.
                self._clock, collected = self._clock + 1, {each.owner for each in statement.collected}
                for storage in inside:
                    if self._blocks[storage].first <= start or storage in collected:
                        self._touch(storage, start)
                        self._touch(storage, self._clock)
            touched |= inside
        return touched

    def _overwrite(self, call: Call, pairs: Sequence[tuple[int, int]]) -> None:
        """Give an output the block of an input that is needed no further."""
        time = self.times[call.layer]
        for position, output in pairs:
            old, new = call.inputs[position].storage.owner, call.outputs[output].storage.owner
            block, later = self._blocks.get(old), self._blocks.get(new)
            if block is None or later is None or (block.last, later.first) != (time, time) or old.kind is Kind.STATE:
                continue
            # Memory that is written as one type and read as another in one function would break C's aliasing rules.
            alike = call.inputs[position].type.dtype == call.outputs[output].type.dtype
            uses = [at for at, each in enumerate(call.inputs) if each.storage.owner is old]
            if alike and later.last > time and all((at, output) in pairs for at in uses):
                block.last, self._blocks[new] = later.last, block
