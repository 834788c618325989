"""Sizes a contraction's tiles from a rough model of a GPU's core. Its figures only rank the candidates."""

import itertools
from typing import NamedTuple

from tenloom.auto.choices import Choices
from tenloom.auto.gpu.threads import covering, powers_of_two
from tenloom.auto.structure import ceildiv
from tenloom.target.gpu import Gpu

# In one cycle, a core does this many multiply-adds, and moves this many bytes from shared and from device memory.
_MULTIPLY_ADDS, _SHARED_BYTES, _DEVICE_BYTES = 128, 256, 24
# In cycles: the wait for device memory, a barrier, and the gap between two launches.
_LATENCY, _BARRIER, _LAUNCH = 700, 40, 4000
_REGISTERS, _RESIDENT_THREADS = 1 << 16, 2048
# The threads that keep a core's arithmetic busy.
_BUSY_THREADS = 256
# Parts of unequal length put a guard in the innermost loop.
_GUARDED = 1.25
_MOST_PER_THREAD, _MOST_PARTS = 8, 64
LARGEST_SIDE = 128


class Problem(NamedTuple):
    """A batch of matrix products, whose reduction is cut into `blocks` of `steps`."""

    batch: int
    rows: int
    columns: int
    blocks: int
    steps: int
    element: int  # The bytes of an operand.
    longest: tuple[int, int] = (LARGEST_SIDE, LARGEST_SIDE)  # A tile's rows and columns.


class Tiles(NamedTuple):
    """The results of one block and of one thread, and how many blocks share the reduction of each."""

    block_rows: int
    block_columns: int
    thread_rows: int
    thread_columns: int
    parts: int

    @property
    def threads(self) -> int:
        """How many a block has."""
        return self.block_rows * self.block_columns // (self.thread_rows * self.thread_columns)


def shared_bytes(problem: Problem, tiles: Tiles) -> int:
    """Return the size of one copy of both operands' tiles, with room for their padding."""
    return (tiles.block_rows + tiles.block_columns + 16) * problem.steps * problem.element


def _blocks(problem: Problem, tiles: Tiles) -> int:
    return problem.batch * ceildiv(problem.rows, tiles.block_rows) * ceildiv(problem.columns, tiles.block_columns)


def _cycles(gpu: Gpu, problem: Problem, tiles: Tiles) -> float:
    rows, columns, thread_rows, thread_columns, parts = tiles
    each_core = ceildiv(_blocks(problem, tiles) * parts, gpu.multiprocessors)
    registers = tiles.threads * (thread_rows * thread_columns + 2 * (thread_rows + thread_columns) + 32)
    resident = max(1, min(each_core, _REGISTERS // registers, _RESIDENT_THREADS // tiles.threads))
    step = max(
        rows * columns / _MULTIPLY_ADDS * max(1, _BUSY_THREADS / (resident * tiles.threads)) ** 0.5,
        tiles.threads * (thread_rows + thread_columns) * problem.element / _SHARED_BYTES,
    )
    fetch = (rows + columns) * problem.element / _DEVICE_BYTES
    # A step's fetch overlaps its arithmetic, and one block's wait is another's turn.
    block = max(problem.steps * (max(step, fetch) + min(step, fetch) / 4), _LATENCY / resident) + _BARRIER
    block *= _GUARDED if problem.blocks % parts else 1
    results = problem.batch * problem.rows * problem.columns
    finish = _LAUNCH + 2 * parts * results * problem.element / (_DEVICE_BYTES * gpu.multiprocessors) if parts > 1 else 0
    return each_core * (ceildiv(problem.blocks, parts) * block + _LATENCY / resident) + finish


def choose_tiles(gpu: Gpu, problem: Problem, choices: Choices, *, can_split: bool) -> Tiles:
    """Decide on each size in turn. Its default is that of the best tiles that agree with the decisions so far."""
    most = map(min, problem.longest, map(covering, (problem.rows, problem.columns)))
    sides = [powers_of_two(min(4, side), side) for side in most]
    # Every part has as many blocks as the first, or nearly.
    counts = {ceildiv(problem.blocks, ceildiv(problem.blocks, count)) for count in range(1, _MOST_PARTS + 1)}
    per_thread = powers_of_two(1, _MOST_PER_THREAD)
    shapes = [
        tiles
        for tiles in itertools.starmap(Tiles, itertools.product(*sides, per_thread, per_thread, [1]))
        if tiles.thread_rows <= tiles.block_rows
        and tiles.thread_columns <= tiles.block_columns
        and min(32, tiles.block_rows * tiles.block_columns) <= tiles.threads <= min(gpu.max_threads, 256)
        and shared_bytes(problem, tiles) <= gpu.shared_bytes
    ] or [Tiles(1, 1, 1, 1, 1)]
    # A reduction is split only while the blocks are too few to fill the device.
    left = [
        tiles._replace(parts=parts)
        for tiles in shapes
        for parts in (sorted(counts) if can_split else [1])
        if (parts - 1) * _blocks(problem, tiles) < 4 * gpu.multiprocessors
    ]
    left.sort(key=lambda tiles: _cycles(gpu, problem, tiles))
    for position, name in enumerate(Tiles._fields):
        value = choices.pick(name, left[0][position], {tiles[position] for tiles in left})
        left = [tiles for tiles in left if tiles[position] == value]
    return left[0]
