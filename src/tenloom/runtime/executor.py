"""Calls a compiled model's entry functions, on arrays of the right dtypes."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, InternalError, ShapeError, TargetError, explain, user_line
from tenloom.runtime import callback, foreign, llvm, native
from tenloom.runtime.function import ERRORS
from tenloom.runtime.module import obstacle
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.outputs import OutputMemory
from tenloom.runtime.program import TIMES, Program, aligned_bytes
from tenloom.runtime.tables import Scratch, State

Array = np.ndarray[Any, Any]
# Gives the array for an output, from its position and its shape.
Destination = Callable[[int, tuple[int, ...]], Array]

RUN, SIZES, COMMIT = range(3)
_NO_STATE = np.zeros(0, np.int64)


class Sizes(NamedTuple):
    """What follows from the shapes of the inputs."""

    inputs: list[tuple[int, ...]]
    arena: int
    outputs: list[tuple[int, ...] | None]  # None where the run decides.
    operations: list[int]  # Of each layer, unless the run counts them.


def as_stored(array: Array) -> Array:
    """View an array of a narrow dtype as its bit patterns."""
    return array.view(np.uint8) if array.dtype.name in dtypes.NARROW_BITS else array


class Executor:
    """Runs a program on this CPU. Any number of threads may use it at once, each with a state of its own."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.spare: list[Scratch] = []
        self._latest: Sizes | None = None
        self._held = program.tables.outputs if program.tables else (None,) * len(program.outputs)
        self._memories = [OutputMemory(dtypes.to_numpy(spec.dtype)) for spec in program.outputs]

    @functools.cached_property
    def _code(self) -> llvm.LinkedCode:
        program = self.program
        if why := obstacle(program.entry):
            raise TargetError.here(f"this model cannot run here: {why}", "Compile it for this machine.")
        foreign.require_symbols(fault for each in program.kernels for fault in each.faults)
        objects = [each.code for each in (program.entry, *(() if program.gpu else program.kernels))]
        return llvm.LinkedCode(objects, [each.symbol for each in program.entry.signatures])

    @functools.cached_property
    def _launchers(self) -> list[native.Launcher]:
        return [native.launcher(self._code, each.symbol, each.parameters) for each in self.program.entry.signatures]

    def _launch(self, function: int, arguments: tuple[Array, ...]) -> None:
        outcome = self._launchers[function](arguments)
        if outcome is False:  # It declines the narrow dtypes.
            outcome = self._launchers[function](tuple(map(as_stored, arguments)))
        if outcome is None:
            return
        if not isinstance(outcome, tuple):
            raise InternalError("the model declined converted arguments")
        raise self._failure(outcome, [each.shape for each in arguments])

    def _failure(self, outcome: tuple[int, int, int], shapes: Sequence[tuple[int, ...]]) -> BaseException:
        program, (status, *values) = self.program, outcome
        number, status = divmod(status, 1 << 32)
        layer = program.layers[number - 1] if number else None
        fault = (program.entry if layer is None else program.kernels[layer.kernel]).faults[status - 1]
        if fault.kind == "python":
            return callback.claim_exception(values[0])
        kind = ShapeError if fault.kind == "argument" else ERRORS[fault.kind]
        if layer is not None:
            return kind(explain(f"{layer} failed", user_line(), fault.message(values)))
        given = ", ".join(f"{spec.name}: {list(shape)}" for spec, shape in zip(program.inputs, shapes, strict=False))
        takes = f"The model takes: {', '.join(map(str, program.inputs)) or 'nothing'}."
        return kind(explain(fault.message(values), user_line(), f"It got: {given}.", takes))

    def sizes(self, arrays: Sequence[Any]) -> Sizes:
        """Check the shapes of some inputs, and return what follows from them."""
        latest, shapes = self._latest, [array.shape for array in arrays]
        if latest is None or latest.inputs != shapes:
            result = np.empty(self.program.size_count, np.int64)
            self._launch(SIZES, (*arrays, result))
            values = iter(result.tolist())
            arena, specs = next(values), zip(self.program.outputs, self._held, strict=True)
            outputs = [tuple(itertools.islice(values, len(spec.shape))) if at is None else None for spec, at in specs]
            latest = self._latest = Sizes(shapes, arena, outputs, list(values))
        return latest

    def new_state(self) -> State:
        """Return the state of a new session."""
        assert self.program.tables is not None
        return State(self.program.tables)

    def new_output(self, position: int, shape: tuple[int, ...]) -> Array:
        """Return an array for an output."""
        return self._memories[position].array(shape)

    def _scratch(self, size: int) -> Scratch:
        try:
            scratch = self.spare.pop()
        except IndexError:
            scratch = Scratch(self.program.tables)
        if scratch.arena.size < size:
            scratch.arena = aligned_bytes(size)
        return scratch

    def _tail(self, scratch: Scratch, state: State | None) -> tuple[Array, Array]:
        return scratch.words, _NO_STATE if state is None else state.words

    def run(
        self,
        arrays: Sequence[Array],
        destination: Destination | None,
        state: State | None = None,
        times: Array | None = None,
    ) -> list[Array]:
        """Return the outputs. The state advances only if the run succeeds, and is not being timed."""
        program, sizes, destination = self.program, self.sizes(arrays), destination or self.new_output
        outputs = [destination(at, shape) for at, shape in enumerate(sizes.outputs) if shape is not None]
        scratch = self._scratch(sizes.arena)
        try:
            if program.tables:
                scratch.words[TIMES] = 0 if times is None else times.ctypes.data
            self._launch(RUN, (*arrays, *outputs, program.constants, scratch.arena, *self._tail(scratch, state)))
            for at, position in enumerate(self._held) if len(outputs) < len(self._held) else ():
                if position is not None:
                    result = scratch.output(position, program.outputs[at])
                    outputs.insert(at, destination(at, result.shape))
                    outputs[at][...] = result
        finally:
            self.spare.append(scratch)
        if state is not None and times is None:
            self._launch(COMMIT, (state.words,))
        return outputs

    def timed(self, arrays: Sequence[Array], state: State | None) -> Array:
        """Run once. Return a row for each layer, with its seconds, its operations and maybe its bytes."""
        times = np.zeros((1 + len(self.program.layers), 3), np.int64)
        self.run(arrays, None, state, times)
        rows: Array = times[1:] * (1e-9, 1, 1)
        return rows


class FlatExecutor(Executor):
    """Runs a program of the formats 1 and 2, whose `run` ends with the range of the layers to call."""

    def _tail(self, scratch: Scratch, state: State | None) -> tuple[Array, Array]:
        return np.array(0, np.int64), np.array(len(self.program.layers), np.int64)

    def timed(self, arrays: Sequence[Array], state: State | None) -> Array:
        sizes = self.sizes(arrays)
        outputs = [self.new_output(at, shape or ()) for at, shape in enumerate(sizes.outputs)]
        scratch, seconds = self._scratch(sizes.arena), []
        # The first span is empty, and measures what a call costs by itself.
        for span in itertools.pairwise(np.array(number, np.int64) for number in (0, *range(len(sizes.operations) + 1))):
            start = time.perf_counter()
            self._launch(RUN, (*arrays, *outputs, self.program.constants, scratch.arena, *span))
            seconds.append(time.perf_counter() - start)
        self.spare.append(scratch)
        return np.column_stack([np.maximum(np.array(seconds[1:]) - seconds[0], 0), sizes.operations])


def refuse_overlaps(inputs: Sequence[tuple[str, Any]], outputs: Sequence[tuple[str, Any]]) -> None:
    """Refuse a dense output that shares memory with any other of some dense arrays."""
    spans = []
    for is_output, side in enumerate((inputs, outputs)):
        for name, array in side:
            if type(array) is DeviceArray:  # A device's addresses are kept apart from the CPU's.
                start, size = array._place.address + (1 << 64), array._size
            else:
                start, size = array.ctypes.data, array.nbytes
            if size:
                spans.append((start, size, is_output, name))
    spans.sort()
    reach = [(0, ""), (0, "")]  # The furthest end so far, of the inputs and of the outputs.
    for start, size, is_output, name in spans:
        end, other = max(reach) if is_output else reach[1]
        if start < end:
            what = f"the output {name if is_output else other} shares memory with {other if is_output else name}"
            raise ArgumentError.here(what, "Give it an array of its own.")
        reach[is_output] = max(reach[is_output], (start + size, name))
