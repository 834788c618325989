"""The shortest way into a model, for a framework that owns the tensors: by their addresses, at known shapes."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime import native
from tenloom.runtime.executor import Executor
from tenloom.runtime.program import Program
from tenloom.runtime.tables import Scratch

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]


class Arguments:
    """Three words for each argument of an entry function, of which the first is left for its address."""

    def __init__(self, kinds: Sequence[tuple[str, Shape]]) -> None:
        self._sizes = np.array([size for _, shape in kinds for size in shape], np.int64)
        self._words, place = list[int](), self._sizes.ctypes.data
        for dtype, shape in kinds:
            self._words += 0, place, len(shape) | dtypes.dlpack_code(dtype) << 32
            place += 8 * len(shape)
        self._pack = struct.Struct(f"{len(self._words)}Q").pack

    def at(self, addresses: Iterable[int]) -> bytes:
        """Return the arguments as native code reads them. They point into this object."""
        words = self._words.copy()
        words[::3] = addresses
        return self._pack(*words)


class _Memory:
    """What one run at a time needs beside its inputs and outputs."""

    def __init__(self, scratch: Scratch, arrays: Sequence[Array]) -> None:
        self.scratch, self.size = scratch, scratch.arena.size
        self._arguments = Arguments([(each.dtype.name, each.shape) for each in arrays])
        self.described = self._arguments.at(each.ctypes.data for each in arrays)


class PreparedExecutor(Executor):
    """Runs a program that has no state."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._idle: list[_Memory] = []
        self._enter = native.address_launcher(self._code, program.entry.signatures[0])

    def _memory(self, size: int) -> _Memory:
        try:
            memory = self._idle.pop()
        except IndexError:
            pass
        else:
            if memory.size >= size:
                return memory
            self.spare.append(memory.scratch)
        scratch = self._scratch(size)
        return _Memory(scratch, [self.program.constants, scratch.arena, *self._tail(scratch, None)])


class PreparedCall:
    """A call at some shapes. Nothing checks that its addresses hold dense tensors of those shapes."""

    def __init__(self, executor: PreparedExecutor, shapes: Sequence[Shape]) -> None:
        program = executor.program
        # Only their shapes are read, so their pages are never touched.
        blanks = [np.empty(shape, dtypes.to_numpy(x.dtype)) for x, shape in zip(program.inputs, shapes, strict=True)]
        self._executor, self._sizes = executor, executor.sizes(blanks)
        self.output_shapes = self._sizes.outputs  # None where the run decides.
        specs = zip((*program.inputs, *program.outputs), (*shapes, *self.output_shapes), strict=True)
        self._arguments = Arguments([(spec.dtype, shape) for spec, shape in specs if shape is not None])
        self._held = [(at, position) for at, position in enumerate(executor._held) if position is not None]

    def __call__(self, addresses: Iterable[int]) -> Sequence[tuple[int, Array]]:
        """Run on the inputs and then the outputs of known shapes. Return the other outputs, with their positions."""
        executor = self._executor
        memory = executor._memory(self._sizes.arena)
        try:
            outcome = executor._enter(self._arguments.at(addresses) + memory.described)
            if outcome is not None:
                raise executor._failure(outcome, self._sizes.inputs)
            if not self._held:
                return ()
            specs = executor.program.outputs
            return [(at, memory.scratch.output(position, specs[at]).copy()) for at, position in self._held]
        finally:
            executor._idle.append(memory)
