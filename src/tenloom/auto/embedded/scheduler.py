"""Chooses a rule for each stored stage, from the outputs back."""

from collections.abc import Collection, Mapping, Sequence

from tenloom.auto.choices import Choices
from tenloom.auto.embedded.graph import EmbeddedGraph
from tenloom.auto.embedded.products import factors, match_product, schedule_product
from tenloom.auto.embedded.windows import schedule_window, unroll_steps
from tenloom.auto.groups import separate_groups
from tenloom.auto.structure import moving, uses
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
        readers = [use.reader for use in graph.uses[core]]
        if (
            core is stage
            and stage not in graph.visible
            and graph.is_read_once(stage)
            and not readers[0].op.reduce_axis
            and not readers[0].relations
            and readers[0].group is None
        ):
            stage.compute_at(readers[0], readers[0].leaf_iter_vars[-1])
            unroll_steps(stage)
        else:
            _reduction(graph, machine, core, stage, own, choices.about(str(number)))
