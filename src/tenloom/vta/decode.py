"""Works out which blocks each instruction touches, and refuses one that leaves its memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import explain
from tenloom.vta import isa
from tenloom.vta.isa import StreamError
from tenloom.vta.program import Program

Array = np.ndarray[Any, Any]


class Touch(NamedTuple):
    """Some blocks of an on-chip buffer, or of a tensor that the program writes."""

    memory: str
    blocks: slice | Array
    writes: bool


class Decoded(NamedTuple):
    """What an instruction touches. A sweep has a row of three addresses for each of its steps, in order."""

    touches: tuple[Touch, ...] = ()
    steps: Array | None = None


class _Fault(Exception):
    pass


def dram_name(tensor: str) -> str:
    """Name a tensor among the memories."""
    return f"tensor {tensor}"


def _compact(blocks: Array) -> slice | Array:
    distinct = np.unique(blocks)
    low, high = int(distinct[0]), int(distinct[-1])
    return slice(low, high + 1) if high - low + 1 == len(distinct) else distinct


class Decoder:
    """Follows a program's instructions in order, as the compute unit sees its micro-ops."""

    def __init__(self, program: Program) -> None:
        env = program.env
        self._program, self._memories = program, env._memories
        self._tensors = {each.name: each for each in program.tensors}
        self._table = np.array(program.uops, np.int64).reshape(-1, 3)
        self._uops = np.full((self._memories["uop"].depth, 3), -1, np.int64)
        self._sweeps: dict[tuple[isa.Sweep, bytes], Decoded] = {}
        operations = [each.operation for each in program.instructions]
        self.written = {each.tensor for each in operations if isinstance(each, isa.Store)}
        # A tensor that is only read, or only written, orders nothing.
        self._shared = self.written & {each.tensor for each in operations if isinstance(each, isa.Load)}
        self._granule = min(self._memories[name].block for name in ("inp", "wgt", "acc"))
        self.depths = {name: memory.depth for name, memory in self._memories.items()}
        for tensor in program.tensors:
            if tensor.name in self._shared:
                self.depths[dram_name(tensor.name)] = tensor.size // self._granule

    def __iter__(self) -> Iterator[Decoded]:
        if len(self._program.instructions) > isa.MAX_INSTRUCTIONS:
            raise StreamError(f"a VTA program may have {isa.MAX_INSTRUCTIONS} instructions")
        for position, instruction in enumerate(self._program.instructions):
            try:
                for unit in (*instruction.pop, *instruction.push):
                    if unit not in isa.UNITS or not isa.are_neighbours(unit, instruction.unit):
                        raise _Fault(f"The {instruction.unit} unit has no neighbour named {unit!r:.40}.")
                yield self._decoded(instruction.operation)
            except _Fault as fault:
                raise StreamError(explain(f"cannot run {self._program._cite(position)}", "", str(fault))) from None

    def _decoded(self, operation: isa.Operation) -> Decoded:
        if isinstance(operation, isa.Load):
            return self._load(operation)
        if isinstance(operation, isa.Store):
            sram = self._span("acc", operation.sram, operation.rows * operation.width)
            dram = self._dram(operation, "acc", [self._program.env.out_dtype])
            return Decoded((Touch("acc", sram, False), *dram))
        return self._sweep(operation) if isinstance(operation, isa.Sweep) else Decoded()

    def _span(self, buffer: str, start: int, count: int) -> slice:
        memory = self._memories[buffer]
        if not 0 <= start <= start + count <= memory.depth:
            last = start + count - 1
            raise _Fault(f"It uses blocks {start} to {last} of the {memory.title} buffer, which has {memory.depth}.")
        return slice(start, start + count)

    def _dram(self, copy: isa.Load | isa.Store, buffer: str, allowed: list[str]) -> list[Touch]:
        if min(copy.dram, copy.rows, copy.width, copy.stride) < 0:
            raise _Fault("An address or a size is negative.")
        if not copy.rows * copy.width:
            return []
        block = self._memories[buffer].block
        tensor = isa.DramTensor(isa.UOPS, allowed[0], len(self._table)) if buffer == "uop" else None
        tensor = tensor or self._tensors.get(copy.tensor)
        if tensor is None or tensor.name != copy.tensor:
            raise _Fault(f"There is no tensor {copy.tensor} for it.")
        if tensor.dtype not in allowed:
            raise _Fault(f"{tensor.name} is {tensor.dtype}, but must be {' or '.join(allowed)}.")
        end = copy.dram + (copy.rows - 1) * copy.stride + copy.width
        if end * block > tensor.size:
            raise _Fault(f"It reaches block {end - 1} of {tensor.name}, which has {tensor.size // block}.")
        if tensor.name not in self._shared:
            return []
        scale = block // self._granule
        starts = (copy.dram + np.arange(copy.rows) * copy.stride) * scale
        granules = _compact(starts[:, None] + np.arange(copy.width * scale))
        return [Touch(dram_name(tensor.name), granules, isinstance(copy, isa.Store))]

    def _load(self, load: isa.Load) -> Decoded:
        if load.buffer not in self._memories:
            raise _Fault(f"The buffers are: {', '.join(self._memories)}.")
        if min(load.pad) < 0:
            raise _Fault("Its padding is negative.")
        allowed = [self._memories[load.buffer].dtype, *[self._program.env.out_dtype] * (load.buffer == "acc")]
        sram = self._span(load.buffer, load.sram, load.shape[0] * load.shape[1])
        dram = self._dram(load, load.buffer, allowed)
        if load.buffer != "uop":
            return Decoded((Touch(load.buffer, sram, True), *dram))
        if load.rows != 1 or any(load.pad):
            raise _Fault("Micro-ops are loaded as one row, with no padding.")
        self._uops[sram] = self._table[load.dram : load.dram + load.width]
        return Decoded()

    def _sweep(self, sweep: isa.Sweep) -> Decoded:
        uops = self._uops[self._span("uop", sweep.uop, sweep.count)]
        key = sweep, uops.tobytes()
        if key not in self._sweeps:
            self._sweeps[key] = self._expanded(sweep, uops)
        return self._sweeps[key]

    def _expanded(self, sweep: isa.Sweep, uops: Array) -> Decoded:
        if min(sweep.count, *sweep.loops) < 1 or sweep.steps > isa.MAX_STEPS:
            raise _Fault(f"It must take from 1 to {isa.MAX_STEPS} steps.")
        if (uops < 0).any():
            raise _Fault("It runs a micro-op that was never loaded, or that has a negative address.")
        if isinstance(sweep, isa.Gemm):
            sources = [] if sweep.reset else ["inp", "wgt"]
        else:
            assert isinstance(sweep, isa.Alu)
            if sweep.op not in isa.ALU_OPERATORS or not isa.fits_immediate(sweep.imm or 0):
                raise _Fault(f"The ALU has {', '.join(isa.ALU_OPERATORS)}, and {isa.IMMEDIATE_BITS}-bit immediates.")
            sources = ["acc"] if sweep.imm is None else []
        outer, inner = np.array([sweep.dst, sweep.src, sweep.wgt]).T
        rows, columns = np.arange(sweep.loops[0])[:, None, None, None], np.arange(sweep.loops[1])[:, None, None]
        steps = (rows * outer + columns * inner + uops).reshape(-1, 3)
        touches = []
        for column, buffer in enumerate(["acc", *sources]):
            low, high = int(steps[:, column].min()), int(steps[:, column].max())
            self._span(buffer, low, high - low + 1)
            touches.append(Touch(buffer, _compact(steps[:, column]), column == 0))
        return Decoded(tuple(touches), steps)
