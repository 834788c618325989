"""Tuning a model. Its kernels are searched through the automatic rules, as by `tenloom.tune`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tenloom.classic import absent
from tenloom.classic.options import USE_META_SCHEDULE
from tenloom.classic.tuning import kernels
from tenloom.classic.tuning.logs import require_among
from tenloom.classic.tvm.meta_schedule import tune
from tenloom.classic.tvm.meta_schedule.database import Database
from tenloom.ir.stmt import IRModule
from tenloom.search.tasks import Task
from tenloom.target.target import Target

__all__ = ["ExtractedTask", "compile_relay", "extract_tasks", "tune_relay"]

Params = Mapping[str, Any] | None


class ExtractedTask(NamedTuple):
    """A model's kernel, and how often a run calls it. `dispatched` holds it as unscheduled blocks."""

    task_name: str
    mod: IRModule
    target: Target
    dispatched: list[IRModule]
    weight: int


def _tasks(mod: Any, target: Any, params: Params, opt_level: int, disabled_pass: Iterable[str] | None) -> list[Task]:
    with kernels.at_level(opt_level, disabled_pass):
        return kernels.model_tasks(mod, params, Target(target))


def extract_tasks(
    mod: Any, target: Any, params: Params, *, opt_level: int = 3, disabled_pass: Iterable[str] | None = None
) -> list[ExtractedTask]:
    """Return a model's distinct kernels."""
    found = [(each, IRModule({"main": each.plain})) for each in _tasks(mod, target, params, opt_level, disabled_pass)]
    return [ExtractedTask(kernels.kernel_name(each), own, Target(target), [own], each.calls) for each, own in found]


def tune_relay(
    mod: Any,
    params: Params,
    target: Any,
    work_dir: Any,
    max_trials_global: int,
    *,
    space: str = "post-order-apply",
    opt_level: int = 3,
    disabled_pass: Iterable[str] | None = None,
    **options: Any,
) -> Database:
    """Tune those kernels that offer a choice, and return the database. `options` are those of `tune.search`."""
    require_among("space", space, ["post-order-apply"])
    tasks = [each for each in _tasks(mod, target, params, opt_level, disabled_pass) if kernels.default_choices(each)]
    return tune.search(tasks, work_dir, max_trials_global, **options)


def compile_relay(
    database: Database | None,
    mod: Any,
    target: Any,
    params: Params,
    *,
    backend: str = "graph",
    opt_level: int = 3,
    pass_config: Mapping[str, Any] | None = None,
    executor: Any = None,
    disabled_pass: Iterable[str] | None = None,
    runtime: Any = None,
) -> Any:
    """Build a model with a database's records, for the graph executor or for the virtual machine."""
    from tenloom.classic.tvm import relay

    require_among("backend", backend, ("graph", "vm"))
    context = kernels.at_level(opt_level, disabled_pass, **{USE_META_SCHEDULE: True, **(pass_config or {})})
    with Database() if database is None else database, context:
        if backend == "vm":
            return relay.vm.compile(mod, target, params=params)
        return relay.build(mod, target, executor=executor, runtime=runtime, params=params)


__getattr__ = absent.attributes(__name__)
