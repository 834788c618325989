"""Schedules tensors by the rules for their kind of machine."""

import functools
from collections.abc import Collection, Sequence

from tenloom.auto.attention import use_online_softmax
from tenloom.auto.choices import Choices
from tenloom.auto.cpu import schedule_loops
from tenloom.auto.dot_products import use_dot_products
from tenloom.auto.gpu.attention import use_online_softmax_on_gpu
from tenloom.auto.gpu.graph import GpuGraph
from tenloom.auto.gpu.scheduler import schedule_launches
from tenloom.auto.graph import Graph
from tenloom.auto.halves import widen_contractions
from tenloom.auto.scatters import use_scatters
from tenloom.base.context import PassContext
from tenloom.base.limits import deep_recursion
from tenloom.target.machine import Machine
from tenloom.te.schedule import Schedule, create_schedule
from tenloom.te.tensor import Tensor


@deep_recursion()
def schedule_for(
    outputs: Sequence[Tensor], machine: Machine, constants: Collection[Tensor] = (), choices: Choices | None = None
) -> Schedule:
    """Schedule some tensors. Stages that only rearrange `constants` stay apart, so that they can be made once."""
    schedule = _by_rules(outputs, machine, constants, choices)
    schedule._rules = len(schedule._steps), functools.partial(schedule_for, machine=machine, constants=constants)
    return schedule


def _by_rules(
    outputs: Sequence[Tensor], machine: Machine, constants: Collection[Tensor], choices: Choices | None
) -> Schedule:
    schedule = create_schedule([tensor.op for tensor in outputs])
    if machine.is_plain_c:
        from tenloom.auto.embedded.scheduler import schedule_embedded  # Slow to import.

        schedule_embedded(schedule, outputs, machine, constants, choices or Choices())
        return schedule
    if len(outputs) == 1 and PassContext.current()._enables("use_online_softmax", 2):
        if machine.gpu is None:
            use_online_softmax(schedule, outputs[0], machine, choices or Choices())
        else:
            use_online_softmax_on_gpu(schedule, outputs[0], machine.gpu, choices or Choices())
    if machine.gpu is None:
        use_scatters(schedule)
        widen_contractions(schedule)
        use_dot_products(schedule, machine)
    graph = (GpuGraph if machine.gpu else Graph)(schedule, machine, {schedule[tensor] for tensor in outputs}, constants)
    if PassContext.current()._enables("use_reciprocal", 2):
        for stage in filter(graph.is_softmax, graph.stored):
            schedule.use_reciprocal(stage.op.output(0))
    if machine.gpu is not None:
        schedule_launches(graph, machine.gpu, choices or Choices())
    else:
        schedule_loops(graph, machine, choices or Choices())
    return schedule
