"""Fits lists of block addresses to what one instruction can do: padded rectangles, and micro-ops in two loops."""

from typing import NamedTuple

import numpy as np

from tenloom.vta.decode import Array
from tenloom.vta.isa import Pair

# Stands for the DRAM address of a block of zeros.
PADDING = np.iinfo(np.int64).min


class Rectangle(NamedTuple):
    """What one LOAD or STORE copies."""

    sram: int
    dram: int
    rows: int
    width: int
    stride: int
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)


class _Row(NamedTuple):
    sram: int
    dram: int
    width: int


def _runs(breaks: Array, count: int) -> list[Pair]:
    """Return the start and end of each run, given whether one ends after each element."""
    ends = [*(np.flatnonzero(breaks) + 1).tolist(), count]
    return list(zip([0, *ends], ends, strict=False))


def _evenly_spaced(rows: list[_Row], first: int) -> int:
    """Count the rows from one on that have one width, one pitch and one stride."""
    head, last = rows[first], first + 1
    if last == len(rows) or rows[last].dram < head.dram:
        return 1
    pitch, stride = rows[last].sram - head.sram, rows[last].dram - head.dram
    while last < len(rows):
        if rows[last] != (head.sram + (last - first) * pitch, head.dram + (last - first) * stride, head.width):
            break
        last += 1
    return last - first


def _tiled(rows: list[_Row], start: int, end: int) -> list[Rectangle]:
    """Cover neighbouring blocks, which are zeros apart from some rows."""
    found, at = [], 0
    while at < len(rows):
        head, count = rows[at], _evenly_spaced(rows, at)
        before = head.sram - start
        while True:
            pitch = rows[at + 1].sram - head.sram if count > 1 else before + head.width
            left = min(before % pitch, pitch - head.width)
            covered = head.sram - left + count * pitch
            limit = rows[at + count].sram if at + count < len(rows) else end
            if covered <= limit:
                break
            count -= 1  # The last row has too few zeros to its right.
        above, stray = divmod(before - left, pitch)
        if stray:
            found.append(Rectangle(start, 0, 0, stray, 0, (1, 0, 0, 0)))
        if count == 1:
            pitch, covered = pitch + limit - covered, limit
        below, stride = (limit - covered) // pitch, rows[at + 1].dram - head.dram if count > 1 else head.width
        pad = above, below, left, pitch - head.width - left
        found.append(Rectangle(start + stray, head.dram, count, head.width, stride, pad))
        start, at = covered + below * pitch, at + count
    return [*found, Rectangle(start, 0, 0, end - start, 0, (1, 0, 0, 0))] if start < end else found


def bridged(sram: Array, dram: Array, longest: int) -> tuple[Array, Array]:
    """Fill the short gaps between ascending blocks with zeros, so that the rows of a tail are still one load."""
    gaps = np.diff(sram, append=sram[-1] + 1) - 1
    counts = 1 + np.where(gaps <= longest, gaps, 0)
    offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(sram, counts) + offsets, np.where(offsets, PADDING, np.repeat(dram, counts))


def rectangles(sram: Array, dram: Array) -> list[Rectangle]:
    """Return the copies between some pairs of blocks, in their order. Zeros are folded into the copies beside them."""
    found = []
    for first, last in _runs(np.diff(sram) != 1, len(sram)):
        start, real = int(sram[first]), np.flatnonzero(dram[first:last] != PADDING)
        sources = dram[first:last][real]
        spans = _runs((np.diff(real) != 1) | (np.diff(sources) != 1), len(real)) if len(real) else []
        rows = [_Row(start + int(real[low]), int(sources[low]), high - low) for low, high in spans]
        found += _tiled(rows, start, start + last - first)
    return found


class Kernel(NamedTuple):
    """Micro-ops, a row of addresses each, and the extent and the steps of the two loops around them."""

    uops: Array
    loops: Pair
    steps: tuple[Pair, Pair, Pair]


def kernels(steps: Array, most_uops: int) -> list[Kernel]:
    """Cover rows of three addresses, in any order, with the fewest micro-ops."""
    loops: list[tuple[int, Array]] = []
    while len(steps) > 1:
        moves = np.diff(steps, axis=0)
        extent = int(np.gcd.reduce([len(steps), *np.flatnonzero((moves != moves[0]).any(axis=1)) + 1]))
        if extent == 1:
            break
        loops.append((extent, moves[0]))
        steps = steps[::extent]
    still = [(1, np.zeros(3, np.int64))] * 2
    (inner, inner_step), (outer, outer_step), *others = sorted([*loops, *still], key=lambda loop: -loop[0])
    for extent, step in reversed(others):
        steps = (steps[:, None] + np.arange(extent)[:, None] * step).reshape(-1, 3)
    dst, src, wgt = zip(outer_step.tolist(), inner_step.tolist(), strict=True)
    parts = (steps[start : start + most_uops] for start in range(0, len(steps), most_uops))
    return [Kernel(part, (outer, inner), (dst, src, wgt)) for part in parts]
