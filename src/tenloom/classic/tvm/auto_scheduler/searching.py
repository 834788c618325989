"""`TuningOptions`, and the search that they describe."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tenloom.classic.tuning.bench import Measurement
from tenloom.classic.tuning.hints import say_unused
from tenloom.classic.tuning.logs import refuse
from tenloom.classic.tuning.measuring import Building, Running, engine_settings, setting
from tenloom.classic.tuning.rounds import Rounds
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.auto_scheduler.measure import MeasureInput, MeasureResult
from tenloom.classic.tvm.auto_scheduler.search_policy import SketchPolicy
from tenloom.classic.tvm.auto_scheduler.sketch_rules import SpaceWithStates
from tenloom.runtime.nd import as_numpy
from tenloom.search.buffers import Buffers
from tenloom.search.display import showing
from tenloom.search.history import Trial
from tenloom.search.laboratory import Options


class TuningOptions:
    """How long to search, and how to measure.

    Candidates are checked unless `check_correctness` is off. Buffers that are registered are saved in
    `working_dir`, for later searches that register none.
    """

    def __init__(
        self,
        num_measure_trials: int = 0,
        early_stopping: int | None = None,
        num_measures_per_round: int = 64,
        verbose: int = 1,
        builder: Any = "local",
        runner: Any = "local",
        measure_callbacks: Iterable[Any] | None = None,
        builder_n_parallel: int | None = None,
        check_correctness: bool = True,
        working_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.num_measure_trials, self.num_measures_per_round = num_measure_trials, num_measures_per_round
        self.early_stopping = None if early_stopping == -1 else early_stopping
        self.builder, self.runner = setting("builder", builder, Building), setting("runner", runner, Running)
        if builder_n_parallel not in (None, -1):
            self.builder = Building(self.builder.timeout if self.builder else Options.build_timeout, builder_n_parallel)
        self.verbose, self.measure_callbacks = verbose, list(measure_callbacks or ())
        self.check_correctness, self.working_dir = check_correctness, working_dir
        self._buffers: dict[Any, Any] = {}

    def register_buffer(self, name: str, buffer: Any) -> None:
        """Give the values of an input, or those expected of an output."""
        self._buffers[name] = as_numpy(buffer).copy()


class Search:
    """Some tasks being tuned, each under its policy."""

    def __init__(self, policies: Sequence[SketchPolicy], options: TuningOptions) -> None:
        if options._buffers and (len(policies) > 1 or not options.check_correctness):
            raise refuse("registered buffers are for checking one task", "Tune it alone, with check_correctness on.")
        self._options = options
        self._policies = {self._kernel(policy): policy for policy in policies}
        settings, pool = engine_settings(
            options.builder, options.runner, check=options.check_correctness, seed=policies[0]._seed
        )
        models = dict.fromkeys(policy.program_cost_model for policy in policies)
        self.rounds = Rounds(
            list(self._policies),
            strategy=lambda history: self._policies[history.task]._strategy(history),
            options=settings,
            pool=pool,
            earlier=[record for model in models for record in model._records],
            callbacks=[self._report],
        )
        self.measured: list[tuple[MeasureInput, MeasureResult]] = []

    def _kernel(self, policy: SketchPolicy) -> Any:
        task = policy.search_task
        buffers, kernel = Buffers(self._options.working_dir), task._kernel()
        if policy._offered:
            kernel = replace(kernel, space=SpaceWithStates(kernel.space, policy._offered))
        names = {tensor.name for tensor in task.compute_dag.tensors}
        given = {name: array for name, array in task._inputs.items() if name in names}
        for name in task.task_input_names:
            if name not in given:  # It is no tensor's name, or came without an array.
                say_unused("SearchTask", "task_inputs", name)
        for name, array in {**given, **self._options._buffers}.items():
            buffers.register(name, array)
        return replace(kernel, buffers=buffers)

    def _report(self, trial: Trial) -> None:
        policy = self._policies[trial.task]
        state = State._of(replace(trial.record, trace=trial.trace), policy.search_task.compute_dag)
        inp = MeasureInput(policy.search_task, state)
        result = MeasureResult._of(Measurement.of(trial, scaled=self._options.runner is None))
        self.measured.append((inp, result))
        for callback in self._options.measure_callbacks:
            callback.callback(policy, [inp], [result])
        policy.program_cost_model.update([inp], [result])

    def run(self, **sharing: Any) -> None:
        """Spend the trials. `sharing` is as for `Rounds.spend`."""
        options = self._options
        verbose = bool(options.verbose) and all(policy.verbose for policy in self._policies.values())
        if options.num_measure_trials:
            with self.rounds, showing(self.rounds, verbose):
                trials, per_round = options.num_measure_trials, options.num_measures_per_round
                self.rounds.spend(trials, per_round, patience=options.early_stopping, **sharing)
