"""A model's kernels as tasks. Their knobs are the decisions of the automatic rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.classic.tuning import kernels
from tenloom.classic.tuning.bench import Job
from tenloom.classic.tvm.autotvm.task.space import ConfigSpace
from tenloom.classic.tvm.autotvm.task.task import Task
from tenloom.search import tasks
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.records import Outcome
from tenloom.target.target import Target


class KernelTask(Task):
    """One kernel. Its arguments are its tensors, and then a digest of what it computes."""

    def __init__(self, kernel: tasks.Task, target: Target) -> None:
        assert isinstance(kernel.space, AutomaticSpace)
        self._kernel, self._space = kernel, kernel.space
        super().__init__(kernels.kernel_name(kernel), [*self._space.args, kernel.workload.key])
        self.target, self.target_host, self.config_space = target, target.host, ConfigSpace()
        self.config_space._define_choices(kernels.default_choices(kernel))
        self.flop = kernels.count_flop(each.op for each in self._space.outputs) or 0

    def instantiate(self, config: Any) -> Any:
        return self._space.by_rules(Choices(config._choices())), list(self._space.args)

    def _job(self, config: Any, target: Target) -> Job:
        candidate = self._space.program(Choices(config._choices()))
        config._record = replace(self._kernel.record(Outcome.OK, config._choices()), trace=candidate.trace)
        return Job(replace(self._kernel, name=repr(self.workload)), candidate)


def extract_from_multiple_program(
    mods: Sequence[Any], params: Sequence[Any], target: Any, target_host: Any = None, ops: Iterable[Any] | None = None
) -> list[Task]:
    """Return a task for each distinct kernel of some models with knobs and arithmetic, and one of any `ops`."""
    target = Target(target, target_host)
    wanted = [""] if ops is None else ["_" + str(getattr(op, "name", op)).rpartition(".")[2] for op in ops]
    with kernels.at_level(3):
        found = [each for pair in zip(mods, params, strict=True) for each in kernels.model_tasks(*pair, target)]
    distinct = {each.workload.key: each for each in found if any(name in kernels.kernel_name(each) for name in wanted)}
    made = (KernelTask(each, target) for each in distinct.values())
    return [task for task in made if task.config_space.space_map and task.flop]


def extract_from_program(
    mod: Any, params: Mapping[str, Any] | None, target: Any, target_host: Any = None, ops: Iterable[Any] | None = None
) -> list[Task]:
    """Return the tasks of one model."""
    return extract_from_multiple_program([mod], [params], target, target_host, ops)
