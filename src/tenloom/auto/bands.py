"""Fuses a 1x1 convolution into the sliding window that alone reads it, such as a depthwise convolution.

A task computes one strip of the channels for a band of lines, and runs the window on it while it is in cache.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from tenloom.arith.linear import form_of
from tenloom.auto.choices import Choices
from tenloom.auto.contraction_plan import Planner
from tenloom.auto.graph import Graph, is_window_read
from tenloom.auto.matching import Contraction, match_contraction
from tenloom.auto.structure import even_block, is_fixed, moving, size_of, uses
from tenloom.ir.expr import Load
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# A band has this many lines for each that the next band computes again.
_LINES_PER_OVERLAP = 8
_TYPICAL_LINES = 16
_MOST_TAPS = 125


class Producer(NamedTuple):
    """A contraction whose tiles lie within lines, its epilogue with its own axes, and the window's read."""

    contraction: Contraction
    stage: Stage
    own: Mapping[IterVar, IterVar]
    read: Load


def match_producer(graph: Graph, machine: Machine, window: Stage, done: Collection[Stage]) -> Producer | None:
    """Return the contraction under a window over images with channels last, if there is one."""
    axes = window.op.axis
    if len(axes) < 4 or len(moving(axes[-3:])) < 3 or size_of(*window.op.reduce_axis) > _MOST_TAPS:
        return None
    for stage in graph.sources[window]:
        (use, *others), own = graph.uses[stage], {axis: axis for axis in moving(stage.op.axis)}
        if others or stage in done or stage in graph.visible or len(stage.op.axis) != len(axes):
            continue
        if not is_window_read(use) or use.load.indices[-1] is not axes[-1].var or not is_fixed(axes[-1:]):
            continue
        if any(index.reads or uses(index, axes[:at] + axes[at + 1 :]) for at, index in enumerate(use.load.indices)):
            continue
        core, own = graph.pointwise_reduction(stage) or (stage, own)
        found = match_contraction(graph, machine, core)
        if found is None or not found.rows or not all(map(graph.is_constant, found.column_reads)):
            continue
        if [own[axis] for axis in (found.rows[-1], *found.columns)] == stage.op.axis[-2:]:
            lines = replace(found, batch=[*found.batch, *found.rows[:-1]], rows=found.rows[-1:])
            return Producer(lines, stage, own, use.load)
    return None


def band_of(
    machine: Machine, producer: Producer, window: Stage, choices: Choices, its_choices: Choices
) -> dict[IterVar, int]:
    """Return a task's extent along each of the window's axes that is cut. Lines are never cut."""
    *leading, _, channel = window.op.axis
    block = dict.fromkeys(leading, 1)
    for axis, index in zip(leading, producer.read.indices, strict=False):
        form = form_of(index)
        reach = sum(form.terms.get(tap.var, 0) * (size_of(tap) - 1) for tap in window.op.reduce_axis)
        if reach and moving([axis]):
            stride = form.terms.get(axis.var, 1)
            lines = max(_TYPICAL_LINES, _LINES_PER_OVERLAP * (reach + 1 - stride)) // stride
            lines = even_block(size_of(axis), lines) if is_fixed([axis]) else lines
            block[axis] = choices.pick("band_lines", max(1, lines), (4, 8, 16, 32))
    planner = Planner(machine, producer.contraction, its_choices, constant_columns=True)
    return block | {channel: planner.tiling.strip_columns}
