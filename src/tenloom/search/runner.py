"""What runs inside a worker process: compiling, checking and timing. Any of it may crash or hang."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.context import PassContext
from tenloom.driver.build import compile_functions
from tenloom.runtime import native, nd
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.gpu.function import GpuFunction
from tenloom.runtime.gpu.mirror import Mirror
from tenloom.runtime.module import Module
from tenloom.search.jobs import FASTER, Array, Build, Failure, Fixture, Program, Suspects, Timing, Tolerance, typical
from tenloom.search.records import Outcome
from tenloom.target.machine import CACHE_LINE_BYTES
from tenloom.te.samples import error_shares, random_array

# More than the last cache of any machine holds for one process.
_BEYOND_CACHES = 1 << 27
_MOST_SUSPECTS = 64
# A candidate this many times slower than its rival, twice running, is not timed further.
_CLEARLY_SLOWER = 1.25
# Once is enough for one that is this many times slower, and takes this long.
_HOPELESS, _HOPELESS_SECONDS = 4, 0.05
_CLOSER_LOOK = 2
# A GPU's clock shows no time at all for a call with nothing to launch.
_CLOCK_TICK = 5e-7
# How far past a cache line malloc starts a large block.
_NUMPY_OFFSET = 16
# Longer than idle threads spin. On waking they may land on other cores, nearer to each other or farther.
_NAP_SECONDS = 0.005


def compile_job(job: Build) -> Artifact:
    """Compile a function."""
    with PassContext(**job.options):
        return replace(compile_functions({"candidate": job.loaded()}, job.machine), source="")


def _aligned(array: Array, offset: int = 0) -> Array:
    raw = np.asarray(nd.empty([offset + array.nbytes], "uint8"))
    copy = raw[offset:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{array.itemsize}")


class _Stream:
    """Weights that are as cold as a model's: by the time that a part comes round again, all the rest were read."""

    def __init__(self, dtype: str, size: int) -> None:
        self._values = np.asarray(nd.empty([size // dtypes.size_of(dtype)], dtype))
        block = random_array(np.random.default_rng(0), [1 << 16], dtype)
        for start in range(0, self._values.size, block.size):
            self._values[start : start + block.size] = block[: self._values.size - start]
        self._next = 0

    def like(self, array: Array) -> Array:
        if array.size > self._values.size:
            return array
        start = self._next if self._next + array.size <= self._values.size else 0
        self._next = start + array.size + -array.size % CACHE_LINE_BYTES
        return self._values[start : start + array.size].reshape(array.shape)


_stream = functools.lru_cache(4)(_Stream)


def _suspects(position: int, actual: Array, expected: Array, tolerance: Tolerance) -> list[Suspects]:
    differing = np.flatnonzero(_bits(actual) != _bits(expected))
    values, wanted = actual.reshape(-1)[differing], expected.reshape(-1)[differing]
    if actual.dtype.name in dtypes.FLOATS:
        wanted = wanted.astype(np.float64)
        scale = np.nan_to_num(np.abs(wanted), posinf=0)
        shares = error_shares(values, wanted, np.maximum(tolerance.absolute, tolerance.relative * scale))
        far = np.flatnonzero(shares > 1)
        far = far[np.argsort(-shares[far])]
        differing, values = differing[far], values[far]
    # The worst, and others spread evenly over the rest.
    count, half = len(differing), _MOST_SUSPECTS // 2
    chosen = np.union1d(np.arange(min(count, half)), np.linspace(0, count - 1, half).astype(int))
    return [Suspects(position, differing[chosen], values[chosen], count)] if count else []


class Bench:
    """One task's arrays, and the programs that are ready to run on them."""

    def __init__(self, fixture: Fixture) -> None:
        self.fixture = fixture
        self.arrays = [_aligned(array) for array in fixture.arguments]
        self.loaded: dict[str, tuple[Any, list[Array]]] = {}

    def operands(self, program: Program) -> list[Array]:
        arrays = self.arrays
        return [_aligned(packing.view(arrays[at])) if packing else arrays[at] for at, packing in program.operands]

    def load(self, program: Program) -> tuple[Any, list[Array]]:
        if program.digest in self.loaded:
            return self.loaded[program.digest]
        function, args = Module([program.artifact]).entry_func, self.operands(program)
        return (Mirror(function, args), []) if isinstance(function, GpuFunction) else (function, args)

    def misaligned(self) -> dict[str, tuple[Any, list[Array]]]:
        """Return the loaded programs with copies of their arrays off the cache lines, but for the packed ones."""
        moved = {id(array): _aligned(array, _NUMPY_OFFSET) for array in self.arrays}
        return {
            digest: (function, [moved.get(id(arg), arg) for arg in args])
            for digest, (function, args) in self.loaded.items()
        }

    def poison(self, again: bool) -> None:
        """Fill outputs with garbage that no right result depends on: values unlike the expected, and then huge ones."""
        for position in self.fixture.outputs:
            output, expected = self.arrays[position], self.fixture.arguments[position]
            if position in self.fixture.starts:
                output[...] = self.fixture.starts[position]
            elif again:
                output.reshape(-1).view(np.uint8)[:] = 1 if output.dtype == bool else 0x77
            elif output.dtype.name in dtypes.FLOATS:
                output[...] = np.nan
                output[np.isnan(expected)] = 1
            else:
                output[...] = ~expected

    def inspect(self) -> list[Suspects] | Failure:
        found = []
        for position, (array, original) in enumerate(zip(self.arrays, self.fixture.arguments, strict=True)):
            if position in self.fixture.outputs:
                found += _suspects(position, array, original, self.fixture.outputs[position])
            elif not np.array_equal(_bits(array), _bits(original)):
                array[...] = original
                return Failure(Outcome.WRONG, f"it changed argument {position}, which is an input")
        return found

    def burst(self, program: Program, runs: int) -> float:
        function, args = self.loaded[program.digest]
        if isinstance(function, Mirror):
            return max(function.seconds(runs), _CLOCK_TICK)
        size = min(self.fixture.stream_bytes, _BEYOND_CACHES)
        streams = [
            _stream(arg.dtype.name, size) if operand.position in self.fixture.streamed else None
            for arg, operand in zip(args, program.operands, strict=True)
        ]
        calls = [args] * runs
        if any(streams):
            calls = [[each.like(arg) if each else arg for each, arg in zip(streams, args, strict=True)] for _ in calls]
        start = time.perf_counter()
        for call in calls:
            function(*call)
        return (time.perf_counter() - start) / runs


_bench: Bench


def install(fixture: Fixture, threads: int) -> None:
    """Take the data that later calls run on."""
    global _bench
    _bench = Bench(fixture)
    native.set_thread_count(threads)


def load(programs: Sequence[Program]) -> None:
    """Pack the constants of some programs, and forget any others."""
    _bench.loaded = {program.digest: _bench.load(program) for program in programs}


def run_once(digest: str, again: bool = False) -> float:
    """Run a program on poisoned outputs, and return how long it took."""
    function, args = _bench.loaded[digest]
    _bench.poison(again)
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def inspect() -> list[Suspects] | Failure:
    """Compare the arrays with what they should be after a run."""
    return _bench.inspect()


def outputs() -> dict[int, Array]:
    """Return what the last run wrote."""
    return {position: _bench.arrays[position] for position in _bench.fixture.outputs}


@functools.cache
def _ballast() -> Array:
    return np.ones(_BEYOND_CACHES // 8)


def _runs_for(program: Program, timing: Timing) -> int:
    """Warm a program up, and return how many runs make a repeat."""
    seconds = _bench.burst(program, 1)
    if seconds < timing.seconds:
        seconds = min(_bench.burst(program, math.ceil(timing.seconds / seconds / 4)) for _ in range(2))
    return max(timing.number, math.ceil(timing.seconds / seconds))


def _is_beaten(own: Sequence[float], rival: Sequence[float]) -> bool:
    ratio = min(a / b for a, b in zip(own, rival, strict=True))
    return ratio > _CLEARLY_SLOWER if len(own) > 1 else ratio > _HOPELESS and own[0] > _HOPELESS_SECONDS


def _rounds(programs: Sequence[Program], timing: Timing, count: int) -> list[list[float]]:
    turns = [(program, _runs_for(program, timing), list[float]()) for program in programs]
    times = [results for _, _, results in turns]
    for _ in range(count):
        for program, runs, results in turns:
            if timing.flush:
                _ballast().sum()
            if timing.casual:
                time.sleep(_NAP_SECONDS)
                _bench.burst(program, 1)
            results.append(_bench.burst(program, runs))
        if timing.adaptive and len(times) > 1 and _is_beaten(times[0], times[1]):
            break
        turns.reverse()
    return times


def time_in_turn(programs: Sequence[Program], timing: Timing) -> list[list[float]]:
    """Time the programs in interleaved rounds. Return each one's seconds per call, for each round."""
    loaded = _bench.loaded
    if timing.casual:
        _bench.loaded = _bench.misaligned()
    times = _rounds(programs[:2] if timing.adaptive else programs, timing, timing.repeat)
    if timing.adaptive and len(times) > 1 and typical(times[0]) < FASTER * typical(times[1]):
        times = _rounds(programs, timing, _CLOSER_LOOK * timing.repeat)
    _bench.loaded = loaded
    time.sleep(timing.cooldown)
    return times


def most_rounds(timing: Timing) -> int:
    """Bound how many bursts `time_in_turn` gives a program, warming up included."""
    return (1 + _CLOSER_LOOK) * (1 + timing.repeat)
