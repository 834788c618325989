"""The search behind `tune_tir` and `tune_relay`, and the options that they share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.classic.tuning.logs import require_among
from tenloom.classic.tuning.measuring import Building, Running, engine_settings, setting
from tenloom.classic.tuning.rounds import Rounds
from tenloom.classic.tvm.meta_schedule.database import Database, JSONDatabase
from tenloom.search import strategies
from tenloom.search.display import showing
from tenloom.search.history import History
from tenloom.search.laboratory import Options
from tenloom.search.tasks import Task


def _without_model(history: History) -> strategies.Points:
    yield from strategies.descent(history)
    yield from strategies.evolution(history, learned=False)


def search(
    tasks: Sequence[Task],
    work_dir: Any,
    max_trials_global: int,
    *,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 64,
    builder: Any = "local",
    runner: Any = "local",
    database: Any = "json",
    cost_model: str = "xgb",
    measure_callbacks: str = "default",
    task_scheduler: str = "gradient",
    strategy: str = "evolutionary",
    num_tuning_cores: Any = "physical",
    seed: int | None = None,
    module_equality: str = "structural",
) -> Database:
    """Tune some tasks, and return the database that holds every trial and each task's winner."""
    require_among("cost_model", cost_model, ("xgb", "random"))
    require_among("measure_callbacks", measure_callbacks, ["default"])
    require_among("task_scheduler", task_scheduler, ("gradient", "round-robin"))
    require_among("strategy", strategy, ("evolutionary", "replay-trace", "replay-func"))
    require_among("module_equality", module_equality, ["structural"])
    if not isinstance(database, Database):
        require_among("database", database, ("json", "memory"))
        database = JSONDatabase(work_dir=work_dir) if database == "json" else Database()
    kept: Database = database
    builder, runner = setting("builder", builder, Building), setting("runner", runner, Running)
    if builder is None and num_tuning_cores not in ("physical", "logical"):
        builder = Building(Options.build_timeout, num_tuning_cores)
    options, pool = engine_settings(builder, runner, seed=seed or 0)
    evolving: strategies.Strategy = strategies.descent_then_evolution if cost_model == "xgb" else _without_model
    rounds = Rounds(
        tasks,
        strategy=evolving if strategy == "evolutionary" else strategies.at_random,
        options=options,
        pool=pool,
        earlier=kept._records,
        callbacks=[lambda trial: kept._commit(replace(trial.record, trace=trial.trace))],
    )
    if tasks and max_trials_global:
        with rounds, showing(rounds):
            in_turn = task_scheduler == "round-robin"
            rounds.spend(max_trials_global, num_trials_per_iter, in_turn=in_turn, task_trials=max_trials_per_task)
            winners = rounds.settle()
        for each in rounds.explorations:
            if winner := winners.get(each.task):
                # The default's steps are kept too, since the function that sampled them is not there later.
                kept._commit(replace(winner, trace=winner.trace or (each.default and each.default.trace)))
    return kept
