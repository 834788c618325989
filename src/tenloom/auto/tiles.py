"""A cost model of registers, caches and threads, which chooses a GEMM's tile sizes.

Times are in multiply-adds of one vector. The model needs only to rank the choices.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tenloom.auto.choices import Choices
from tenloom.auto.structure import ceildiv, even_block
from tenloom.target.machine import Machine

# Two multiply-add units, four cycles deep, need this many independent accumulators.
_IN_FLIGHT = 8
# More rows than this run out of address registers, and of ways in the level-1 cache.
_MOST_ROWS = 8
# Where an instruction takes two rows, joining their words takes registers too.
_PAIRED_ROWS = (1, 2, 4, 6)
# Bringing one vector from the shared cache: to pack it, or to read the other operand once more.
_PACKING, _REREADING = 8.0, 3.0
# Scaling or quantizing one vector of a row.
_SCALING = 10.0
# A narrower last strip doubles the code, and leaves holes in what is packed.
_RAGGED = 0.02
_TASK_OVERHEAD = 100.0
# Below this much work for each, a second thread does not pay for its waking.
_WORK_PER_THREAD = 4096
# A build serves any number of threads. Each number counts this much in its plan.
_THREADS = {1: 0.15, 2: 0.3, 4: 0.15, 8: 0.15, 16: 0.2, 64: 0.05}
# Threads never run quite evenly, and smaller tasks let the quicker ones take up the slack.
_SLACK = 0.1


class RegisterTile(NamedTuple):
    """The accumulators: rows by vectors."""

    rows: int
    vectors: int


class Needs(NamedTuple):
    """A microkernel's constraints on its register tile."""

    divides: bool = False  # The height divides the rows.
    in_pairs: bool = False  # One instruction takes two rows.
    adds_apart: bool = False  # A product passes through a register on its way to the accumulator.
    widens: bool = False  # The columns' operand is taken out of words.
    adds_operands: bool = False  # Two rows and two scalars are added to each other, and then multiplied.


def _step_time(rows: int, vectors: int) -> float:
    """The time of one reduction step: its arithmetic, its latency or its loads, and a little for each load."""
    return max(rows * vectors, _IN_FLIGHT, 1.2 * (rows + vectors)) + 0.2 * vectors + 0.1 * rows + 0.5


def _parts(total: int, size: int) -> list[tuple[int, int]]:
    return [(size, total // size), (total % size, int(total % size > 0))]


def tile_time(tile: RegisterTile, rows: int, vectors: int) -> float:
    """Return the time of one reduction step over a block, edges included."""
    return (1 + _RAGGED * bool(vectors % tile.vectors)) * sum(
        _step_time(height, width) * down * across
        for height, down in _parts(rows, tile.rows)
        for width, across in _parts(vectors, tile.vectors)
    )


def _fitting(machine: Machine, rows: int, vectors: int, most_rows: int, needs: Needs) -> list[RegisterTile]:
    """Registers also hold one row and one scalar."""
    # Widening keeps its words and masks in registers too, as far as there are many.
    for_words, for_masks = (machine.vector_registers // each * needs.widens for each in (16, 8))
    room = machine.vector_registers - 1 - for_masks - (needs.adds_apart or not machine.has_fma)
    for_words, room = for_words + needs.adds_operands, room - 3 * needs.adds_operands
    return [
        RegisterTile(height, width)
        for width in range(1, min(vectors, 8) + 1)
        for height in range(1, min(rows, most_rows) + 1)
        if (height + 1 + for_words) * width <= room
        if not needs.divides or rows % height == 0
        if not needs.in_pairs or height in _PAIRED_ROWS
    ]


@functools.lru_cache(4096)
def register_tile(machine: Machine, rows: int, vectors: int, needs: Needs) -> RegisterTile:
    """Return the quickest tile for a result of some rows and vectors."""
    return min(_fitting(machine, rows, vectors, _MOST_ROWS, needs), key=lambda tile: tile_time(tile, rows, vectors))


def choose_register_tile(machine: Machine, rows: int, vectors: int, needs: Needs, choices: Choices) -> RegisterTile:
    """Choose the width, and then a height that fits it."""
    fitting = _fitting(machine, rows, vectors, 2 * _MOST_ROWS, needs)
    best = register_tile(machine, rows, vectors, needs)
    width = choices.pick("tile_vectors", best.vectors, (tile.vectors for tile in fitting))
    column = [tile for tile in fitting if tile.vectors == width]
    best = min((tile for tile in column if tile.rows <= _MOST_ROWS), key=lambda tile: tile_time(tile, rows, vectors))
    return RegisterTile(choices.pick("tile_rows", best.rows, (tile.rows for tile in column)), width)


def packed_bytes(machine: Machine, *, prepacked: bool) -> int:
    """Return the size of the packed block, which stays in the level-2 cache while rows stream past it.

    If it was packed while compiling, the next block is being fetched meanwhile, and needs room too.
    """
    return machine.l2_bytes // (3 if prepacked else 2)


def reduction_block(machine: Machine, strip_bytes: int, strips: int, *, prepacked: bool) -> int:
    """Return the most reduction steps at which the packed block is still wide enough to repay reading the rows."""
    wide_enough = min(strips, ceildiv(max(256, (0 if prepacked else 6) * machine.vector_bytes), strip_bytes))
    return max(1, packed_bytes(machine, prepacked=prepacked) // (wide_enough * strip_bytes))


class Problem(NamedTuple):
    """A GEMM, cut into row tiles and column strips."""

    batch: int
    row_tiles: int
    strips: int
    steps: int  # Of the whole reduction.
    block_steps: int  # Of one packed block.
    tile_rows: int
    strip_vectors: int
    packs: bool
    prepacked: bool
    may_have_few_rows: bool
    steps_per_word: float  # Of the columns' operand.
    prepares_rows: bool  # Then a thread's tasks have the same rows, as far as they can.

    @property
    def keeps_columns(self) -> bool:
        """Whether a thread's next task finds the columns' operand in its cache, if it has the same ones."""
        return self.block_steps >= self.steps and (self.prepacked or not self.packs)


class Tasks(NamedTuple):
    """The share of one task: row tiles by column strips."""

    row_tiles: int
    strips: int
    parallel: bool


def _thread_counts(machine: Machine) -> dict[int, float]:
    return _THREADS if machine.threads > 1 else {1: 1.0}


def typical_rounds(machine: Machine, tasks: int) -> float:
    """Return how many of some equal tasks the busiest thread runs, as a geometric mean over the numbers of threads."""
    return math.prod((ceildiv(tasks, count) + _SLACK) ** weight for count, weight in _thread_counts(machine).items())


@functools.lru_cache(1024)
def _best_task(machine: Machine, problem: Problem, most_row_tiles: int, most_strips: int) -> tuple[int, int]:
    lanes = machine.vector_bytes // 4
    heights = np.array(sorted(_even_shares(problem.row_tiles, most_row_tiles), reverse=True))[:, None]
    widths = np.array(sorted(_even_shares(problem.strips, most_strips), reverse=True))
    vectors, column_blocks = widths * problem.strip_vectors, -(-problem.strips // widths)
    # A step of Winograd's inner product takes three words, and the time of two multiply-adds.
    words, steps = problem.steps / problem.steps_per_word, problem.steps * (2 if problem.steps_per_word < 1 else 1)
    fetching = words * _PACKING * problem.packs * vectors
    score = np.zeros((len(heights), len(widths)))
    for row_tiles, share in (
        {1: 0.3, problem.row_tiles: 1.0}.items() if problem.may_have_few_rows else [(problem.row_tiles, 1.0)]
    ):
        rows, row_blocks = np.minimum(heights, row_tiles) * problem.tile_rows, -(-row_tiles // heights)
        one = steps * rows * (vectors + _REREADING / lanes) + _TASK_OVERHEAD
        for threads, weight in _thread_counts(machine).items():
            rounds = -(-problem.batch * row_blocks * column_blocks // threads)
            fetches = -(-rounds // row_blocks) if problem.keeps_columns else rounds
            time = (rounds + _SLACK) * one + _WORK_PER_THREAD
            if problem.prepares_rows:
                fetches = np.where(problem.keeps_columns & (column_blocks == 1), 1, rounds)
                time += -(-rounds // column_blocks) * rows * words * _SCALING / lanes
            score += share * weight * np.log(time + fetches * fetching)
    row, column = np.unravel_index(np.argmin(score.round(6)), score.shape)
    return int(heights[row, 0]), int(widths[column])


def divide_work(machine: Machine, problem: Problem, choices: Choices, *, most_row_tiles: int) -> Tasks:
    """Choose the tasks that keep the block in cache and finish soonest, however many threads there are."""
    row_tiles, strips = problem.row_tiles, problem.strips
    work = problem.batch * row_tiles * problem.tile_rows * strips * problem.strip_vectors * problem.steps
    strip_bytes = math.ceil(problem.block_steps / problem.steps_per_word) * problem.strip_vectors * machine.vector_bytes
    most_strips = max(1, packed_bytes(machine, prepacked=problem.prepacked) // strip_bytes)
    height, width = _best_task(machine, problem, most_row_tiles, most_strips)
    height = choices.pick("task_row_tiles", height, _shares(row_tiles, most_row_tiles))
    width = choices.pick("task_strips", width, _shares(strips, 2 * most_strips))
    return Tasks(height, width, machine.threads > 1 and choices.flag("parallel", work >= 2 * _WORK_PER_THREAD))


def _even_shares(total: int, most: int) -> set[int]:
    return {even_block(total, size) for size in (*range(1, min(most, 16) + 1), most, *_shares(total, most))}


def _shares(total: int, most: int) -> set[int]:
    counts = {count << doublings for count in (1, 3) for doublings in range(total.bit_length())}
    return {size for count in counts if (size := ceildiv(total, count)) <= most}
