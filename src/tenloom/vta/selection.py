"""Chooses the instructions for one nest. Its runs mostly differ only in where they start, so each pattern is kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.stmt import Buffer
from tenloom.vta import isa
from tenloom.vta.allocation import Allocation
from tenloom.vta.decode import Array
from tenloom.vta.environment import Environment
from tenloom.vta.nests import Nest
from tenloom.vta.patterns import PADDING, Kernel, bridged, kernels, rectangles
from tenloom.vta.points import Points, Split, evaluate, value_of
from tenloom.vta.work import Chain, Copy, Product, accesses_of, refusal


class Selected(NamedTuple):
    """An instruction with no tokens yet. A sweep has its micro-ops, but no place for them."""

    instruction: isa.Instruction
    uops: tuple[isa.Uop, ...] = ()


# Gives instructions, for the first block of each of the nest's accesses.
_Pattern = Callable[[Sequence[int]], list[Selected]]


class _Pass(NamedTuple):
    """A sweep over a nest's blocks. `operands` are the positions of what it reads among the nest's accesses."""

    op: str
    operands: tuple[int, ...] = ()
    imm: int | None = None


def _constant(value: int) -> list[_Pass]:
    low = (value + (1 << isa.IMMEDIATE_BITS - 1)) % (1 << isa.IMMEDIATE_BITS) - (1 << isa.IMMEDIATE_BITS - 1)
    if value == low:
        passes = [_Pass("reset")]
    else:
        passes = [*_constant((value - low) >> isa.IMMEDIATE_BITS), _Pass("shl", imm=isa.IMMEDIATE_BITS)]
    return [*passes, _Pass("add", imm=low)] if low else passes


class Selector:
    """One nest's instructions, for each iteration of the loops around it."""

    def __init__(
        self, nest: Nest, allocation: Allocation, env: Environment, name_of: Callable[[Buffer], str], label: str
    ) -> None:
        self._nest, self._allocation, self._env, self._name_of, self._label = nest, allocation, env, name_of, label
        work, inner = nest.work, {var for var, _ in nest.loops}
        if nest.size > isa.MAX_STEPS:
            raise refusal(nest.stage, f"one pragma covers more than {isa.MAX_STEPS} elements", "Put it further in.")
        self._accesses = accesses_of(work)
        memories = [env._memory_of(each.source) for each in self._accesses]
        self._memory = next(filter(None, memories))
        self._blocks = [(memory or self._memory).block for memory in memories]
        self._splits = [Split.of(each.indices[0], nest.loops) for each in self._accesses]
        self._addresses = [allocation.address(each.source) for each in self._accesses]
        self._outer_guards = [each for each in nest.guards if inner.isdisjoint(each.free)]
        self._guards = [each for each in nest.guards if not inner.isdisjoint(each.free)]
        shaping = [*self._guards, *(atom for split in self._splits for atom in split.moving.terms)]
        if isinstance(work, Copy):
            shaping.append(work.inside)
        elif isinstance(work, Chain):
            numbers = [each for each in (work.head, *(step.operand for step in work.steps)) if not each.reads]
            for number in (each for each in numbers if not inner.isdisjoint(each.free)):
                raise refusal(nest.stage, f"the ALU cannot take `{number}`, which changes inside the pragma's loop")
            shaping += numbers
        self._shaping = list({var for each in shaping for var in each.free} - inner)
        self._patterns: dict[tuple[int, ...], _Pattern] = {}

    def select(self, values: Mapping[Var, int]) -> list[Selected]:
        """Return the instructions for some values of the outer loops."""
        if not all(evaluate(guard, values) for guard in self._outer_guards):
            return []
        starts, rests = [], []
        for split, block, address in zip(self._splits, self._blocks, self._addresses, strict=True):
            start, rest = divmod(int(value_of(split.base, values)), block)
            starts.append(start + value_of(address, values))
            rests.append(rest)
        key = (*rests, *(values[var] for var in self._shaping))
        if key not in self._patterns:
            self._patterns[key] = self._pattern(values, rests)
        return self._patterns[key](starts)

    def _pattern(self, values: Mapping[Var, int], rests: Sequence[int]) -> _Pattern:
        work, points = self._nest.work, Points(self._nest.loops, self._guards, values)
        elements = np.stack([points.at(split.moving + rest) for split, rest in zip(self._splits, rests, strict=True)])
        if not elements.size:
            return lambda starts: []
        if isinstance(work, Product):
            blocks, lanes = np.divmod(elements, np.array(self._blocks)[:, None])
            for access in (each for each, row in zip(self._accesses, lanes, strict=True) if row.any()):
                raise refusal(self._nest.stage, f"GEMM would use a tile of {access.source.name} that is not a block")
            return self._sweeps([_Pass("gemm", (1, 2)) if work.operands else _Pass("reset")], blocks)
        if isinstance(work, Copy):
            return self._copies(self._whole_blocks(elements, points.at(work.inside), "DMA"))
        return self._chain(work, values, self._whole_blocks(elements, np.ones(elements.shape[1], bool), "the ALU"))

    def _whole_blocks(self, elements: Array, inside: Array, unit: str) -> Array:
        """Return the blocks of each access, given its elements, if every lane of a block does the same."""
        size, accesses = self._memory.block, self._accesses
        blocks, lanes = np.divmod(elements, size)
        shape = (
            f"A block of the {self._memory.title} buffer is {size} neighbouring elements, from a multiple of {size}."
        )
        for access, row in zip(accesses[1:], lanes[1:], strict=True):
            if (row != lanes[0])[inside].any():
                what = f"{unit} cannot move the elements of {access.source.name} within a block"
                raise refusal(self._nest.stage, what, shape, "Pack the tensor on the CPU first.")
        blocks[1:, ~inside] = PADDING
        counts = np.bincount(lanes[0], minlength=size)
        if counts.min() == counts.max():
            by_lane = blocks[:, np.argsort(lanes[0].astype(np.uint16), kind="stable")].reshape(len(accesses), size, -1)
            if (by_lane == by_lane[:, :1]).all():
                return by_lane[:, 0]
        remedy = "Put the pragma outside the loops over a block, and pad only by whole blocks."
        raise refusal(self._nest.stage, f"{unit} cannot work on a part of a block", shape, remedy)

    def _copies(self, blocks: Array) -> _Pattern:
        # Of several writes to one block, the last counts.
        dst, last = np.unique(blocks[0, ::-1], return_index=True)
        src, memory, label = blocks[1, ::-1][last], self._memory.name, self._label
        loads = self._env._memory_of(self._accesses[0].source) is not None
        tensor = self._name_of(self._accesses[loads].source) if (src != PADDING).any() else isa.NO_TENSOR
        if self._nest in self._allocation.sole_writers:
            dst, src = bridged(dst, src, self._env.DRAM_LATENCY)
        found = rectangles(dst, src) if loads else rectangles(src, dst)

        def pattern(starts: Sequence[int]) -> list[Selected]:
            on_chip, off_chip = starts if loads else reversed(starts)
            copies: list[isa.Operation] = []
            for sram, dram, rows, width, stride, pad in found:
                common = on_chip + sram, tensor, off_chip + dram if rows else 0, rows, width, stride
                copies.append(isa.Load(memory, *common, pad) if loads else isa.Store(*common))
            return [Selected(isa.Instruction(each, label)) for each in copies]

        return pattern

    def _chain(self, chain: Chain, values: Mapping[Var, int], blocks: Array) -> _Pattern:
        stage, allocation, dst = self._nest.stage, self._allocation, chain.dst

        def applying(op: str, operand: Expr) -> _Pass:
            if isinstance(operand, Load):
                return _Pass(op, (next(at for at, each in enumerate(self._accesses) if each is operand),))
            if not isa.fits_immediate(number := int(evaluate(operand, values))):
                raise refusal(stage, f"{number} does not fit the ALU's {isa.IMMEDIATE_BITS}-bit immediate")
            return _Pass(op, imm=number)

        in_place = allocation.is_same_cell(chain.head, dst)
        for at, (_, operand) in enumerate(chain.steps, 1):
            is_own = isinstance(operand, Load) and allocation.host(operand.source) is allocation.host(dst.source)
            if is_own and not (in_place and at == 1 and allocation.is_same_cell(operand, dst)):
                raise refusal(stage, "the ALU would overwrite elements of it that it has yet to read")
        if in_place:
            passes = []
        elif isinstance(chain.head, Load):
            if allocation.host(chain.head.source) is allocation.host(dst.source):
                raise refusal(stage, "the ALU would overwrite elements of it that it has yet to read")
            passes = [_Pass("reset"), applying("add", chain.head)]
        else:
            passes = _constant(int(evaluate(chain.head, values)))
        passes += [applying(*step) for step in chain.steps]
        if len(passes) > 1 and len(np.unique(blocks[0])) < blocks.shape[1]:
            raise refusal(
                stage, "the ALU cannot reduce the result of another operation", "Give the term its own stage."
            )
        return self._sweeps(passes, blocks)

    def _sweeps(self, passes: Sequence[_Pass], blocks: Array) -> _Pattern:
        planned: list[tuple[isa.Instruction, Kernel, tuple[int, ...]]] = []
        fitted: dict[tuple[int, ...], list[Kernel]] = {}
        for op, operands, imm in passes:
            used = (0, *operands)
            if used not in fitted:
                steps = np.zeros((blocks.shape[1], 3), np.int64)
                steps[:, : len(used)] = blocks[list(used)].T
                fitted[used] = kernels(steps, self._env._memories["uop"].depth)
            for kernel in fitted[used]:
                common = 0, len(kernel.uops), kernel.loops, *kernel.steps
                sweep = isa.Alu(*common, op, imm) if op in isa.ALU_OPERATORS else isa.Gemm(*common, op == "reset")
                planned.append((isa.Instruction(sweep, self._label), kernel, used))
        placed: dict[tuple[int, ...], list[Selected]] = {}

        def pattern(starts: Sequence[int]) -> list[Selected]:
            if (key := tuple(starts)) not in placed:
                placed[key] = []
                for instruction, kernel, used in planned:
                    uops = kernel.uops + [starts[used[at]] if at < len(used) else 0 for at in range(3)]
                    placed[key].append(Selected(instruction, tuple(map(tuple, uops.tolist()))))
            return placed[key]

        return pattern
