"""Dependency tokens: inferring those that a stream needs, and checking that it has them.

Each unit runs its own instructions in order. So all that matters of another unit is the last of its
instructions that is known to be done. A *clock* holds that position for each unit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tenloom.base.errors import explain
from tenloom.vta import isa
from tenloom.vta.decode import Decoded, Decoder, Touch
from tenloom.vta.isa import COMPUTE, STORE, UNITS, Instruction, MissingTokenError
from tenloom.vta.program import Program

_Clock = dict[str, int]


class _Ledger:
    """The last instruction of each unit to write each block, and the last to touch it at all."""

    def __init__(self, depths: Mapping[str, int]) -> None:
        self._writes, self._uses = (
            {name: np.full((len(UNITS), depth), -1, np.int32) for name, depth in depths.items()} for _ in range(2)
        )

    def conflicts(self, touch: Touch) -> Iterable[tuple[str, int]]:
        """Return, for each unit, the last instruction that must be done before a touch."""
        earlier = (self._uses if touch.writes else self._writes)[touch.memory][:, touch.blocks]
        return zip(UNITS, earlier.max(axis=1, initial=-1).tolist(), strict=True)

    def record(self, touches: Sequence[Touch], unit: str, position: int) -> None:
        row = UNITS.index(unit)
        for memory, blocks, writes in touches:
            self._uses[memory][row, blocks] = position
            if writes:
                self._writes[memory][row, blocks] = position


def _joined(one: _Clock, other: _Clock) -> _Clock:
    return {unit: max(one[unit], other[unit]) for unit in UNITS}


class _Stream:
    """Instructions so far, with the clock after each."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._after: list[_Clock] = []
        self.now = {unit: dict.fromkeys(UNITS, -1) for unit in UNITS}

    def add(self, instruction: Instruction, needs: _Clock) -> int:
        """Append an instruction that waits until each unit has come as far as it needs."""
        unit = instruction.unit
        if unit != COMPUTE:
            # The far unit can be heard from only through the compute unit.
            (far,) = (other for other in UNITS if other not in (unit, COMPUTE))
            if needs[far] > self.now[unit][far]:
                if needs[far] > self.now[COMPUTE][far]:
                    self.add(Instruction(isa.Nop()), {**dict.fromkeys(UNITS, -1), far: needs[far]})
                needs = {**needs, COMPUTE: self.now[COMPUTE][COMPUTE]}
        clock, position, pop = self.now[unit], len(self.instructions), []
        for other in UNITS:
            if isa.are_neighbours(unit, other) and needs[other] > clock[other]:
                giver = self.instructions[needs[other]]
                self.instructions[needs[other]] = giver._replace(push=(*giver.push, unit))
                pop.append(other)
        for other in pop:
            clock = _joined(clock, self._after[needs[other]])
        self.now[unit] = {**clock, unit: position}
        self._after.append(self.now[unit])
        self.instructions.append(instruction._replace(pop=tuple(pop)))
        return position


def with_tokens(program: Program) -> Program:
    """Return a program that has no tokens with the fewest that keep the effect of running it in order, and its end."""
    decoder, stream = Decoder(program), _Stream()
    ledger = _Ledger(decoder.depths)
    for instruction, decoded in zip(program.instructions, decoder, strict=True):
        needs = dict.fromkeys(UNITS, -1)
        for touch in decoded.touches:
            needs = _joined(needs, dict(ledger.conflicts(touch)))
        ledger.record(decoded.touches, instruction.unit, stream.add(instruction, needs))
    stream.add(Instruction(isa.Finish()), {unit: stream.now[unit][unit] for unit in UNITS})
    return replace(program, instructions=tuple(stream.instructions))


def check_tokens(
    program: Program, decoded: Sequence[Decoded], depths: Mapping[str, int], order: Mapping[int, Sequence[int]]
) -> None:
    """Raise unless tokens order every two instructions that conflict, however long each takes.

    `order` is one in which the instructions can run. It maps each to those whose tokens it takes.
    """
    ledger, after = _Ledger(depths), dict[int, _Clock]()
    now = {unit: dict.fromkeys(UNITS, -1) for unit in UNITS}

    def missing(first: int, second: int, why: str) -> MissingTokenError:
        units = (program.instructions[each].unit for each in sorted((first, second)))
        what = "a token from the {} unit to the {} unit is missing".format(*units)
        return MissingTokenError(explain(what, "", why, *map(program._cite, sorted((first, second)))))

    for position, givers in order.items():
        unit = program.instructions[position].unit
        clock = {**now[unit], unit: position}
        for giver in givers:
            clock = _joined(clock, after[giver])
        now[unit] = after[position] = clock
        for touch in decoded[position].touches:
            for other, earlier in ledger.conflicts(touch):
                if earlier > clock[other]:
                    raise missing(earlier, position, f"These use the same blocks of {touch.memory}, in either order:")
        ledger.record(decoded[position].touches, unit, position)
    if now[STORE][STORE] > now[COMPUTE][STORE]:
        raise missing(now[STORE][STORE], now[COMPUTE][COMPUTE], "The host may be told before the results are stored:")
