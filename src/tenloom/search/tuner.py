"""The tuner: shares a budget among tasks, and logs each trial."""

import math
import numbers
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tenloom.base.errors import ArgumentError
from tenloom.base.files import refuse_foreign_source
from tenloom.search import final
from tenloom.search.exploration import Exploration
from tenloom.search.history import Trial
from tenloom.search.laboratory import Laboratory, Options
from tenloom.search.library import Records
from tenloom.search.oracle import UnsuitableInputs
from tenloom.search.pools import LocalPool, Pool
from tenloom.search.records import Record, append_record, overall_speedup, read_records
from tenloom.search.strategies import Strategy, descent_then_evolution
from tenloom.search.tasks import Task

_LEAST_BATCH = 4
# Guesses for a kernel that has not run: steps and bytes a second, for each core.
_STEP_RATE, _BYTE_RATE = 2e10, 5e9
# Even the kernel that runs nearest to the peak is taken to have this share of its time to gain.
_LEAST_HEADROOM = 0.1
# A kernel's promise halves after this many trials without a gain.
_HALF_LIFE = 12


class Status(NamedTuple):
    """How far tuning has come."""

    trials: int
    seconds: float
    seconds_left: float | None
    speedup: float  # Of the kernels that have been timed, each counted as often as it runs.


def check_positive(**amounts: Any) -> None:
    """Refuse an amount that is neither None nor positive. Any that is not of seconds must be whole."""
    for name, value in amounts.items():
        whole = name not in ("seconds", "timeout")
        is_number = isinstance(value, numbers.Integral if whole else numbers.Real) and not isinstance(value, bool)
        if value is not None and not (is_number and 0 < value < math.inf):
            remedy = f"Give a positive {'whole ' if whole else ''}number."
            raise ArgumentError.here(f"{name} is {value!r}", remedy)


class Tuner:
    """Searches tasks. Use it in a `with` block, which ends its workers.

    Each trial is appended to `log` and passed to `callbacks`. Searches resume from the log, and from `earlier`.
    A `guided` search starts with the default and with seeds, and skips points that repeat a program.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        *,
        strategy: Strategy = descent_then_evolution,
        options: Options | None = None,
        pool: Pool | None = None,
        log: str | os.PathLike[str] | None = None,
        earlier: Iterable[Record] = (),
        callbacks: Iterable[Callable[[Trial], None]] = (),
        guided: bool = True,
    ) -> None:
        self._started, self._date = time.monotonic(), time.time()
        self._log, self.callbacks = log, list(callbacks)
        if log is not None:
            refuse_foreign_source(log)
            Path(log).open("ab").close()  # A path that cannot be written fails before any work is done.
        known = Records(earlier, log or ())
        self._laboratory = Laboratory(pool or LocalPool(), options or Options())
        self.explorations = [Exploration(task, strategy, self._laboratory, known, guided) for task in tasks]
        self.trials: list[Trial] = []
        self.winners: dict[Task, Record] = {}
        self._deadline, self._last_trial = math.inf, math.inf

    def __enter__(self) -> "Tuner":
        try:
            for machine in dict.fromkeys(each.task.machine for each in self.explorations):
                self._laboratory.pool.require(machine)
            for each in self.explorations:
                each.survey()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._laboratory.pool.close()

    def status(self) -> Status:
        """Say how far tuning has come."""
        now, count = time.monotonic(), len(self.trials)
        by_trials = (self._last_trial - count) * (now - self._started) / count if count else math.inf
        left = max(0, min(self._deadline - now, by_trials))
        bests = [(each.task, each.history.best.record) for each in self.explorations if each.history.best]
        records = [(task.calls, self.winners.get(task, record)) for task, record in bests]
        return Status(count, now - self._started, left if left < math.inf else None, overall_speedup(records))

    def _report(self, trial: Trial) -> None:
        if self._log is not None:
            append_record(self._log, trial.record)
        self.trials.append(trial)
        for callback in self.callbacks:
            callback(trial)

    def _most_promising(self, open_ones: Sequence[Exploration]) -> Exploration:
        """Choose by the time that a kernel takes beyond what the most efficient one would, less what has failed."""
        rates = [each.task.steps / each.history.best.seconds for each in self.explorations if each.history.best]

        def promise(each: Exploration) -> float:
            task, best = each.task, each.history.best
            if best is None:
                guess = (task.steps / _STEP_RATE + task.argument_bytes / _BYTE_RATE) / task.machine.cores
                return task.calls * guess / (1 + each.since_gain) ** 2
            headroom = max(_LEAST_HEADROOM, 1 - task.steps / best.seconds / (max(rates) or 1))
            return task.calls * best.seconds * headroom / (1 + each.since_gain / _HALF_LIFE) ** 2

        return max(open_ones, key=promise)

    def _advance(self, chosen: Exploration, count: int, deadline: float) -> None:
        before = chosen.history.best
        try:
            chosen.advance(count, deadline, self._report)
        except UnsuitableInputs as error:
            if len(self.explorations) == 1:
                raise
            warnings.warn(f"{chosen.task.name} is left untuned. {error}", stacklevel=1)
            chosen.is_exhausted = True
        if chosen.history.best is not before:
            for other in self.explorations:
                other.learn_from(chosen)

    def search(self, seconds: float | None = None, trials: int | None = None, patience: int | None = None) -> None:
        """Try candidates until a budget is spent, or each task has had `patience` trials without a gain.

        `seconds` counts from the tuner's making, and leaves time for `settle`. Each call has `trials` more.
        """
        check_positive(seconds=seconds, trials=trials, patience=patience)
        self._deadline = self._started + (seconds or math.inf)
        self._last_trial = len(self.trials) + (trials or math.inf)
        # Among several, a kernel that offers no choice is not worth its reference.
        useful = [each for each in self.explorations if each.history.knobs or len(self.explorations) == 1]
        batch = max(_LEAST_BATCH, 2 * self._laboratory.pool.width)
        while len(self.trials) < self._last_trial:
            deadline = self._deadline - sum(map(final.seconds_to_settle, self.explorations))
            open_ones = [each for each in useful if not each.is_exhausted and each.since_gain < (patience or math.inf)]
            if not open_ones or (self.trials and time.monotonic() >= deadline):
                return
            chosen = self._most_promising(open_ones)
            count = min(batch, self._last_trial - len(self.trials), (patience or math.inf) - chosen.since_gain)
            self._advance(chosen, int(count), deadline)

    def settle(self) -> dict[Task, Record]:
        """Do the confirmation run of each task's best against its default, and log the winner, if the task ran."""
        # Another tuner may have finished meanwhile.
        known = Records(read_records(self._log, warn=False) if self._log is not None else ())
        unit = getattr(self._laboratory.pool, "unit", "")  # Only a board's pool has one.
        for each in self.explorations:
            task = each.task
            for found in final.settle(each, known._best(task.workload, task.target, task.space.name)):
                record = replace(found, search=self._date, calls=task.calls, unit=unit) if found.winner else found
                if self._log is not None:
                    append_record(self._log, record)
                if record.winner:
                    self.winners[task] = record
        return self.winners

    def tune(self, seconds: float | None = None, trials: int | None = None, patience: int | None = None) -> None:
        """Search and then do the confirmation run, even after Ctrl-C, which is then raised."""
        try:
            self.search(seconds, trials, patience)
        except KeyboardInterrupt:
            self.settle()
            raise
        self.settle()
