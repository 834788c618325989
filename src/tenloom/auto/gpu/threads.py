"""Binding loops to blocks and threads."""

from collections.abc import Sequence
from typing import NamedTuple

from tenloom.auto.graph import Graph
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import is_fixed, moving, size_of, stride_of
from tenloom.base import dtypes
from tenloom.ir.visit import loads
from tenloom.te.axis import IterVar, thread_axis
from tenloom.te.stage import Stage

# The widest access of one thread.
VECTOR_BYTES = 16
# Threads in a block, where nothing asks for another number.
USUAL_THREADS = 256


class Block(NamedTuple):
    """How many threads a block has along each axis of threadIdx."""

    y: int
    x: int
    z: int = 1


def bind(stage: Stage, loop: IterVar, tag: str) -> None:
    """Give a loop's iterations to the blocks or threads along one axis."""
    stage.bind(loop, thread_axis(tag))


def powers_of_two(least: int, most: int) -> list[int]:
    """Return those from one number to another, both included."""
    return [1 << shift for shift in range(most.bit_length()) if 1 << shift >= least]


def covering(count: int) -> int:
    """Return the least power of two that is at least a count."""
    return 1 << (max(1, count) - 1).bit_length()


def vector_width(dtype: str, run: int) -> int:
    """Return the widest vector that cuts a run of elements evenly."""
    return min(VECTOR_BYTES // dtypes.size_of(dtype), run & -run)


def runs_along(graph: Graph, stage: Stage, axes: Sequence[IterVar]) -> bool:
    """Tell whether the largest tensor that a stage reads with the last of some axes is contiguous along it."""
    last = moving(axes)[-1:]
    every = [*stage.op.axis, *stage.op.reduce_axis]
    reads = loads(*graph.terms(stage))
    if not last or not reads:
        return False
    sizes = [size_of(*(axis for axis in every if axis.var in load.free)) for load in reads]
    return any(size == max(sizes) and stride_of(load, *last) == 1 for load, size in zip(reads, sizes, strict=True))


def fetch_together(stage: Stage, order: Sequence[IterVar], block: Block, width: int) -> None:
    """Share a copy into shared memory among a block's threads. Neighbours take neighbouring vectors of `order`."""
    reorder(stage, *order)
    outer, vector = stage.split(order[-1], width) if width > 1 else (order[-1], None)
    rest, x = stage.split(fuse(stage, *order[:-1], outer), block.x, exact=True)
    bind(stage, x, "threadIdx.x")
    for count, tag in ((block.y, "threadIdx.y"), (block.z, "threadIdx.z")):
        if count > 1:
            rest, thread = stage.split(rest, count, exact=True)
            bind(stage, thread, tag)
    stage.unroll(rest)
    if vector is not None:
        stage.vectorize(vector)


def even_run(axis: IterVar) -> int:
    """Return a number that certainly divides an axis's extent."""
    return size_of(axis) if is_fixed([axis]) else 1
