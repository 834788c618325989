"""Tuning a function of blocks."""

from typing import Any

from tenloom.classic.tvm.meta_schedule import tune
from tenloom.classic.tvm.meta_schedule.database import Database, function_of
from tenloom.classic.tvm.meta_schedule.space_generator import as_generator
from tenloom.ir.stmt import IRModule
from tenloom.search.sampled import SampledSpace
from tenloom.search.tasks import Task
from tenloom.target.target import Target
from tenloom.tir.schedule import Schedule

__all__ = ["compile_tir", "tune_tir"]


def tune_tir(
    mod: Any,
    target: Any,
    work_dir: Any,
    max_trials_global: int,
    *,
    space: Any = "post-order-apply",
    task_name: str = "main",
    **options: Any,
) -> Database:
    """Search the schedules that `space` samples, and return the database. `options` are those of `tune.search`."""
    space = as_generator(space)
    functions = map(function_of, mod.values() if isinstance(mod, IRModule) else [mod])
    machine, generate = Target(target).machine, space._generator(Target(target))
    spaces = {each: SampledSpace(each, lambda sch, _: generate(sch), space._label) for each in functions}
    tasks = [Task(task_name, each, sampled, machine) for each, sampled in spaces.items()]
    return tune.search(tasks, work_dir, max_trials_global, **options)


def compile_tir(database: Database, mod: Any, target: Any) -> Schedule | None:
    """Return a function's best schedule, or None if the database has none."""
    return database.query_schedule(mod, target)
