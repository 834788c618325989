"""Chooses a rule for each stored stage, from the outputs back."""

from collections.abc import Collection, Mapping, Sequence

from tenloom.auto.choices import Choices
from tenloom.auto.embedded.graph import EmbeddedGraph
from tenloom.auto.embedded.products import factors, match_product, schedule_product
from tenloom.auto.embedded.windows import schedule_window, unroll_steps
from tenloom.auto.groups import separate_groups
from tenloom.auto.structure import moving, size_of, uses
from tenloom.ir.visit import loads, subexpressions
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import Tensor


def _mixes_channels(stage: Stage) -> bool:
    """Tell whether a sum of products runs along more than a window."""
    reducing, spatial = moving(stage.op.reduce_axis), moving(stage.op.axis)
    indices = [at for read in loads(*factors(stage)) for at in read.indices]
    windows = [
        at for at in indices if uses(at, spatial) and not any(part.op == "floordiv" for part in subexpressions(at))
    ]
    return bool(indices) and not all(any(uses(at, [axis]) for at in windows) for axis in reducing)


def _reduction(
    graph: EmbeddedGraph, machine: Machine, core: Stage, output: Stage, own: Mapping[IterVar, IterVar], choices: Choices
) -> None:
    grouped = separate_groups(graph, core, output, own) if _mixes_channels(core) else None
    if grouped is not None:
        core, own = grouped[0].stage, grouped[1]
    found = match_product(graph, core)
    if found is not None:
        schedule_product(graph, machine, found, output, own, choices)
    else:
        schedule_window(graph, machine, core, output, own, choices)


def _takes_one_at_a_time(graph: EmbeddedGraph, stage: Stage) -> Stage | None:
    """Find a reader with plain loops, each step of which needs an element that no other does."""
    if stage in graph.visible or not graph.is_read_once(stage):
        return None
    reader, read, _ = graph.uses[stage][0]
    is_plain = not reader.op.reduce_axis and not reader.relations and reader.group is None and moving(reader.op.axis)
    few = size_of(*reader.op.axis) <= size_of(*stage.op.axis)
    return reader if is_plain and few and not any(at.reads for at in read.indices) else None


def schedule_embedded(
    schedule: Schedule, outputs: Sequence[Tensor], machine: Machine, constants: Collection[Tensor], choices: Choices
) -> None:
    """Schedule a program for plain C."""
    graph = EmbeddedGraph(schedule, machine, {schedule[tensor] for tensor in outputs}, constants)
    graph.is_lean = choices.flag("lean", False)
    done: set[Stage] = set()
    for number, stage in enumerate(graph.stored):
        if stage in done or stage.group is not None:
            continue
        core, own = graph.pointwise_reduction(stage) or (stage, {axis: axis for axis in moving(stage.op.axis)})
        done.add(core)
        if not core.op.reduce_axis:
            continue
        reader = _takes_one_at_a_time(graph, stage) if core is stage else None
        if reader is not None and (graph.is_lean or not factors(stage)):
            stage.compute_at(reader, reader.leaf_iter_vars[-1])
            unroll_steps(stage)
        else:
            _reduction(graph, machine, core, stage, own, choices.about(str(number)))
