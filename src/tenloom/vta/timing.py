"""The cycle-level model: a fetch unit fills three queues, whose units run side by side and exchange tokens."""

from collections import deque
from typing import NamedTuple

from tenloom.base import dtypes
from tenloom.base.errors import explain
from tenloom.vta import isa
from tenloom.vta.isa import UNITS, DeadlockError, StreamError
from tenloom.vta.program import Program

QUEUE_DEPTH = 512
PIPELINE_CYCLES = 4  # From the last step of a sweep until its result is written.


class Slot(NamedTuple):
    """An instruction's cycles: its unit could take it at `ready`, and had its tokens at `start`."""

    ready: int
    start: int
    end: int
    givers: tuple[int, ...]  # The instructions whose tokens it took.


def transfer_cycles(program: Program, size: int) -> int:
    """Return how long some bytes take on a unit's bus."""
    return -(-8 * size // program.env.BUS_WIDTH)


def row_bytes(program: Program, copy: isa.Load | isa.Store) -> int:
    """Return the size in DRAM of each row that is copied."""
    memory = program.env._memories[copy.buffer if isinstance(copy, isa.Load) else "acc"]
    dtype = next((each.dtype for each in program.tensors if each.name == copy.tensor), memory.dtype)
    return copy.width * memory.block * dtypes.size_of(dtype)


def duration(program: Program, operation: isa.Operation) -> int:
    """Return the cycles for which an operation holds its unit."""
    if isinstance(operation, isa.Load | isa.Store):
        row = transfer_cycles(program, row_bytes(program, operation))
        copied = operation.rows * operation.width
        zeros = operation.shape[0] * operation.shape[1] - copied if isinstance(operation, isa.Load) else 0
        latency: int = program.env.DRAM_LATENCY if copied else 0
        return max(1, latency + operation.rows * row + zeros)
    if isinstance(operation, isa.Sweep):
        # The accumulator has one read port.
        reads = 2 if isinstance(operation, isa.Alu) and operation.imm is None else 1
        return operation.steps * reads + PIPELINE_CYCLES
    return 1


class _Machine:
    def __init__(self, program: Program) -> None:
        self.program, self.slots = program, dict[int, Slot]()
        self.queues = {unit: deque[tuple[int, int]]() for unit in UNITS}  # Each instruction, and when it arrived.
        self.tokens = {(giver, taker): deque[int]() for giver in UNITS for taker in UNITS}
        self._starts = {unit: list[int]() for unit in UNITS}
        self._free = dict.fromkeys(UNITS, 0)
        self._fetched = self._fetch_clock = 0

    def fetch(self) -> None:
        instructions, cycles = self.program.instructions, transfer_cycles(self.program, isa.INSTRUCTION_BYTES)
        while self._fetched < len(instructions):
            unit = instructions[self._fetched].unit
            queue, starts = self.queues[unit], self._starts[unit]
            if len(queue) == QUEUE_DEPTH:
                return
            evicted = len(starts) + len(queue) - QUEUE_DEPTH
            self._fetch_clock = max(self._fetch_clock + cycles, starts[evicted] if evicted >= 0 else 0)
            queue.append((self._fetched, self._fetch_clock))
            self._fetched += 1

    def advance(self, unit: str) -> None:
        queue = self.queues[unit]
        while queue and not self.awaited(unit):
            position, arrived = queue.popleft()
            instruction = self.program.instructions[position]
            givers = tuple(self.tokens[giver, unit].popleft() for giver in instruction.pop)
            ready = max(arrived, self._free[unit])
            start = max([ready, *(self.slots[giver].end for giver in givers)])
            self._free[unit] = start + duration(self.program, instruction.operation)
            self._starts[unit].append(start)
            self.slots[position] = Slot(ready, start, self._free[unit], givers)
            for taker in instruction.push:
                self.tokens[unit, taker].append(position)

    def awaited(self, unit: str) -> list[str]:
        """Return the units whose tokens a unit's next instruction lacks."""
        pop = self.program.instructions[self.queues[unit][0][0]].pop
        return [giver for giver in pop if len(self.tokens[giver, unit]) < pop.count(giver)]


def play(program: Program) -> dict[int, Slot]:
    """Return the slot of each instruction, in an order in which they can run. No time depends on the data."""
    finishes = [at for at, each in enumerate(program.instructions) if isinstance(each.operation, isa.Finish)]
    if finishes != [len(program.instructions) - 1]:
        raise StreamError("a VTA program must have one FINISH, as its last instruction")
    machine, done = _Machine(program), -1
    while done < len(machine.slots):
        done = len(machine.slots)
        machine.fetch()
        for unit in UNITS:
            machine.advance(unit)
    waits = [
        f"The {unit} unit waits for a token from the {machine.awaited(unit)[0]} unit, at {program._cite(queue[0][0])}"
        for unit, queue in machine.queues.items()
        if queue
    ]
    if waits:
        cycle = max((slot.end for slot in machine.slots.values()), default=0)
        raise DeadlockError(explain(f"the program is deadlocked from cycle {cycle} on", "", *waits))
    return machine.slots


def check_all_taken(program: Program, slots: dict[int, Slot]) -> None:
    """Refuse a token that is left over, which the next program would mistake for its own."""
    taken = {(giver, program.instructions[at].unit) for at, slot in slots.items() for giver in slot.givers}
    for position, instruction in enumerate(program.instructions):
        for taker in instruction.push:
            if (position, taker) not in taken or instruction.push.count(taker) > 1:
                what = f"the {taker} unit never takes a token that the {instruction.unit} unit gives it"
                raise isa.MissingTokenError(explain(what, "", f"It is left over from {program._cite(position)}"))
