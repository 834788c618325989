"""Tuning several tasks on one budget, and finding those of a model."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.classic.tuning import kernels
from tenloom.classic.tuning.hints import unused
from tenloom.classic.tuning.logs import mean_cost, refuse, require_among
from tenloom.classic.tvm.auto_scheduler.compute_dag import ComputeDAG
from tenloom.classic.tvm.auto_scheduler.cost_model import RandomModel, XGBModel
from tenloom.classic.tvm.auto_scheduler.measure_record import load_records
from tenloom.classic.tvm.auto_scheduler.search_policy import SketchPolicy
from tenloom.classic.tvm.auto_scheduler.search_task import HardwareParams, SearchTask
from tenloom.classic.tvm.auto_scheduler.searching import Search, TuningOptions
from tenloom.classic.tvm.auto_scheduler.workload_registry import register_workload_tensors
from tenloom.search.automatic import AutomaticSpace
from tenloom.target.target import Target

__all__ = ["LogEstimatedLatency", "PrintTableInfo", "TaskScheduler", "TaskSchedulerCallback", "extract_tasks"]

_UNMEASURED = 1e10
# The engine counts calls in whole numbers, so the heaviest task gets this many.
_MOST_CALLS = 1_000_000


def extract_tasks(
    mod: Any,
    params: Mapping[str, Any] | None,
    target: Any,
    target_host: Any = None,
    hardware_params: HardwareParams | None = None,
    include_simple_tasks: bool = False,
    *,
    opt_level: int = 3,
) -> tuple[list[SearchTask], list[int]]:
    """Return a task for each distinct kernel of a model, and how often each runs. Simple ones offer no choice."""
    tasks, weights = [], []
    with kernels.at_level(opt_level):
        found = kernels.model_tasks(mod, params, Target(target))
    for kernel in found:
        if include_simple_tasks or kernels.default_choices(kernel):
            assert isinstance(kernel.space, AutomaticSpace)
            dag = ComputeDAG(kernel.space.args)
            key = register_workload_tensors(dag._key(kernel.workload.key), dag.tensors)
            task = SearchTask(
                None, None, dag, key, target, target_host, hardware_params, desc=kernels.kernel_name(kernel)
            )
            task._of_model = kernel
            tasks.append(task)
            weights.append(kernel.calls)
    return tasks, weights


class TaskSchedulerCallback:
    """The base of what is called around each round."""

    def pre_tune(self, task_scheduler: "TaskScheduler", task_id: int) -> None:
        """Take note that a task's round begins."""

    def post_tune(self, task_scheduler: "TaskScheduler", task_id: int) -> None:
        """Take note that a task's round is over."""


class PrintTableInfo(TaskSchedulerCallback):
    """Prints how each task stands when the trials are spent, and at most every few seconds until then."""

    _SECONDS = 10

    def __init__(self) -> None:
        self._next = 0.0

    def post_tune(self, task_scheduler: "TaskScheduler", task_id: int) -> None:
        scheduler, options = task_scheduler, task_scheduler.tune_option
        if options.verbose and (time.monotonic() >= self._next or scheduler.ct >= options.num_measure_trials):
            self._next = time.monotonic() + self._SECONDS
            print("|  ID  | Latency (ms) | Speed (GFLOPS) | Trials | Task")
            for at, (task, cost) in enumerate(zip(scheduler.tasks, scheduler.best_costs, strict=True)):
                figures = f"{cost * 1e3:.3f}", f"{task.compute_dag.flop_ct / cost / 1e9:.2f}"
                latency, speed = figures if cost < _UNMEASURED else "--"
                trials = scheduler._trials[at]
                print(f"| {at:4} | {latency:>12} | {speed:>14} | {trials:6} | {task.desc or task.workload_key}")
            print(f"Estimated total latency: {scheduler._latency()} ms\tTrials: {scheduler.ct}", flush=True)


class LogEstimatedLatency(TaskSchedulerCallback):
    """Writes a file that gains a line after each round."""

    def __init__(self, log_file: Any) -> None:
        self.log_file = log_file
        Path(log_file).write_text("")

    def post_tune(self, task_scheduler: "TaskScheduler", task_id: int) -> None:
        elapsed, latency = time.time() - task_scheduler.tic, task_scheduler._latency()
        with open(self.log_file, "a") as stream:
            stream.write(
                f"ElapsedTime(s)\t{elapsed:.0f}\tEstimatedLatency(ms)\t{latency}\tTrials\t{task_scheduler.ct}\n"
            )


class TaskScheduler:
    """Gives trials to the tasks with most to gain, by their weights or by an objective, or to each in turn."""

    @unused("alpha", "beta", "gamma", "backward_window_size")
    def __init__(
        self,
        tasks: Sequence[SearchTask],
        task_weights: Sequence[float] | None = None,
        objective_func: Callable[[Any], float] | None = None,
        strategy: str = "gradient",
        load_model_file: Any = None,
        load_log_file: Any = None,
        alpha: float = 0.2,
        beta: float = 2,
        gamma: float = 0.5,
        backward_window_size: int = 3,
        callbacks: Iterable[TaskSchedulerCallback] | None = None,
    ) -> None:
        require_among("strategy", strategy, ("gradient", "round-robin"))
        weights = np.ones(len(tasks)) if task_weights is None else np.array(task_weights, float)
        if not tasks or len(weights) != len(tasks):
            raise refuse(
                f"there are {len(tasks)} tasks and {len(weights)} weights", "Give tasks, and a weight for each."
            )
        self.tasks, self.strategy = list(tasks), strategy
        self.objective_func = objective_func or (lambda costs: float(weights @ costs))
        self.load_model_file, self.load_log_file = load_model_file, load_log_file
        self.callbacks = [PrintTableInfo()] if callbacks is None else list(callbacks)
        self.best_costs = np.full(len(tasks), _UNMEASURED)
        self.tune_option, self.tic, self.ct = TuningOptions(), time.time(), 0
        self._trials = [0] * len(tasks)

    @property
    def cur_score(self) -> float:
        """The objective, for the best times so far."""
        return self.objective_func(self.best_costs)

    def _latency(self) -> str:
        return f"{self.cur_score * 1e3:.3f}" if self.best_costs.max() < _UNMEASURED else "-"

    def _note(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for inp, result in pairs:
            for at, task in enumerate(self.tasks):
                if task.workload_key == inp.task.workload_key:
                    self.best_costs[at] = min(self.best_costs[at], mean_cost(result))
                    self._trials[at] += 1

    def _slopes(self) -> list[float]:
        """Return how much the objective grows with each task's time."""
        costs = np.where(self.best_costs < _UNMEASURED, self.best_costs, self.best_costs.min())
        nudges = np.diag(costs / 100)
        return [max(0, self.objective_func(costs + each) - self.objective_func(costs)) / each.sum() for each in nudges]

    def _policies(self, given: Any, params: Any) -> list[SketchPolicy]:
        if isinstance(given, str):
            require_among("search_policy", given, ("default", "sketch.xgb", "sketch.random"))
            model = RandomModel() if given == "sketch.random" else XGBModel(model_file=self.load_model_file)
            if self.load_model_file is not None and os.path.isfile(self.load_model_file):
                model.load(self.load_model_file)
            given = [SketchPolicy(task, model, params) for task in self.tasks]
        if [policy.search_task for policy in given] != self.tasks:
            raise refuse("the policies are not those of the tasks", "Give one for each task, in order.")
        if self.load_log_file is not None and os.path.isfile(self.load_log_file):
            self._note(pairs := list(load_records(self.load_log_file)))
            for each in dict.fromkeys(policy.program_cost_model for policy in given):
                each.update([inp for inp, _ in pairs], [result for _, result in pairs])
        return list(given)

    @unused("adaptive_training", "adapative_training")
    def tune(
        self,
        tune_option: TuningOptions,
        search_policy: Any = "default",
        search_policy_params: Mapping[str, Any] | None = None,
        adaptive_training: bool = False,
        per_task_early_stopping: int | None = None,
        adapative_training: bool = False,
    ) -> None:
        """Spend the options' trials on all the tasks together."""
        self.tune_option, self.tic, self.ct = tune_option, time.time(), 0
        search = Search(self._policies(search_policy, search_policy_params), tune_option)

        def before(task_id: int) -> None:
            for callback in self.callbacks:
                callback.pre_tune(self, task_id)

        def after(task_id: int) -> None:
            self._note(search.measured[self.ct :])
            self.ct, slopes = len(search.measured), self._slopes()
            for exploration, slope in zip(search.rounds.explorations, slopes, strict=True):
                exploration.task.calls = math.ceil(_MOST_CALLS * slope / (max(slopes) or 1))
            for callback in self.callbacks:
                callback.post_tune(self, task_id)

        in_turn = self.strategy == "round-robin"
        search.run(in_turn=in_turn, repeats=True, task_patience=per_task_early_stopping, before=before, after=after)
