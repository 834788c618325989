"""Bitonic sorting networks on registers.

Some bits of a key's place in the order number its register, and the others its lane. Comparing along a bit of the
register takes only a minimum and a maximum, so a bit of the lane first changes places with one of those.
"""

from collections.abc import Sequence

from tenloom.codegen.llvm.number import Number


def extremum(op: str, a: Number, b: Number) -> Number:
    """Return the `min` or `max` of keys. Of two zeros, one is the minimum and the other the maximum."""
    if not a.is_float:
        return a.call(f"s{op}", b)
    if a.builder.machine.arch == "aarch64":
        return a.call(f"{op}imum", b)
    return a.unless(b < a, b) if op == "min" else b.unless(a > b, a)


def _gathered(number: int, bits: Sequence[int]) -> int:
    """Return the number whose bits, from the lowest, are those of another at some positions."""
    return sum((number >> bit & 1) << at for at, bit in enumerate(bits))


class _Network:
    def __init__(self, registers: Sequence[Number]) -> None:
        self._registers, self._lanes = list(registers), range(registers[0].lanes)
        across, along = len(registers).bit_length() - 1, len(self._lanes).bit_length() - 1
        self._register_bits, self._lane_bits = list(range(across)), list(range(across, across + along))

    def _pairs(self, bit: int) -> list[tuple[int, int]]:
        step = 1 << self._register_bits.index(bit)
        return [(at, at + step) for at in range(len(self._registers)) if not at & step]

    def _exchange(self, lane_bit: int, register_bit: int) -> None:
        count, step = len(self._lanes), 1 << self._lane_bits.index(lane_bit)
        lower = [count + lane - step if lane & step else lane for lane in self._lanes]
        upper = [count + lane if lane & step else lane + step for lane in self._lanes]
        for low, high in self._pairs(register_bit):
            a, b = self._registers[low], self._registers[high]
            self._registers[low], self._registers[high] = a.shuffled(lower, b), a.shuffled(upper, b)
        self._lane_bits[self._lane_bits.index(lane_bit)] = register_bit
        self._register_bits[self._register_bits.index(register_bit)] = lane_bit

    def _reverse_upper_half(self, bit: int) -> None:
        across, along = (_gathered((1 << bit) - 1, bits) for bits in (self._register_bits, self._lane_bits))
        before = list(self._registers)
        for _, high in self._pairs(bit):
            source = before[high ^ across]
            self._registers[high] = source.shuffled([lane ^ along for lane in self._lanes]) if along else source

    def sorted(self) -> list[Number]:
        along, bits = len(self._lane_bits), len(self._register_bits) + len(self._lane_bits)
        steps = [(top, bit) for top in range(bits) for bit in range(top, -1, -1)]
        for at, (top, bit) in enumerate(steps):
            if bit in self._lane_bits:
                coming = [later for _, later in steps[at:]] + list(reversed(range(bits)))
                self._exchange(bit, max(self._register_bits, key=coming.index))
            if bit == top:
                self._reverse_upper_half(bit)
            for low, high in self._pairs(bit):
                a, b = self._registers[low], self._registers[high]
                self._registers[low], self._registers[high] = extremum("min", a, b), extremum("max", a, b)
        while max(self._lane_bits) >= along:
            self._exchange(max(self._lane_bits), min(self._register_bits))
        picks = [_gathered(lane, self._lane_bits) for lane in self._lanes]
        numbers = [_gathered(at << along, self._register_bits) for at in range(len(self._registers))]
        return [self._registers[number].shuffled(picks) for number in numbers]


def sorted_registers(registers: Sequence[Number]) -> list[Number]:
    """Return the keys of two or more vectors in ascending order. Both counts are powers of two."""
    return _Network(registers).sorted()
