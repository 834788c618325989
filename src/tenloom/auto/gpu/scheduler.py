"""Chooses a rule for each group of stages, from the outputs back."""

from tenloom.auto.choices import Choices
from tenloom.auto.gpu import rows
from tenloom.auto.gpu.contraction import match_tiled, schedule_contraction
from tenloom.auto.gpu.elementwise import schedule_elementwise
from tenloom.auto.graph import Graph
from tenloom.auto.groups import separate_groups
from tenloom.auto.structure import moving
from tenloom.target.gpu import Gpu
from tenloom.te.extern import ExternOp
from tenloom.te.stage import Stage

# Few, since each runs a long loop of its own.
_EXTERN_THREADS = 32


def _launch(graph: Graph, gpu: Gpu, stage: Stage, done: set[Stage], choices: Choices) -> None:
    core, own = graph.pointwise_reduction(stage) or (stage, {axis: axis for axis in moving(stage.op.axis)})
    grouped = separate_groups(graph, core, stage, own)
    contraction, own = grouped or (match_tiled(graph, core), own)
    if contraction is not None:
        done |= {stage, core}
        if not schedule_contraction(graph, gpu, contraction, stage, own, choices):
            rows.finish_sums(graph, gpu, core, stage, choices.about("sum"))
        return
    group = rows.gather(graph, gpu, stage, done)
    done |= {stage, *group.members}
    if group.members or stage.op.reduce_axis:
        rows.schedule_rows(graph, gpu, group, choices)
    else:
        schedule_elementwise(graph, gpu, stage, choices)


def schedule_launches(graph: Graph, gpu: Gpu, choices: Choices) -> None:
    """Schedule every stored stage."""
    done: set[Stage] = set()
    for number, stage in enumerate(graph.stored):
        if stage not in done:
            _launch(graph, gpu, stage, done, choices.about(str(number)))
    for stage in graph.schedule.stages:
        if isinstance(stage.op, ExternOp):
            stage.launch(min(_EXTERN_THREADS, gpu.max_threads))
