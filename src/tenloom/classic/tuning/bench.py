"""Builds, checks and times programs that the caller picks, as classic builders and runners do."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.auto.choices import Choices
from tenloom.classic.tuning.logs import ERROR_NUMBERS
from tenloom.classic.tuning.measuring import Building, Running, engine_settings
from tenloom.runtime.module import Module
from tenloom.search.buffers import Buffers
from tenloom.search.history import Trial
from tenloom.search.jobs import Failure
from tenloom.search.laboratory import Draft, Laboratory
from tenloom.search.records import Outcome
from tenloom.search.spaces import Candidate, Space
from tenloom.search.tasks import Task
from tenloom.search.tuner import Tuner
from tenloom.target.machine import Machine
from tenloom.target.target import Target
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import Tensor


class InstantiationError(ValueError):
    """A template refuses a configuration."""


class Measurement(NamedTuple):
    """What a classic result holds."""

    costs: tuple[float, ...]
    error_no: int
    message: str
    spent: float
    time: float

    @staticmethod
    def of(trial: Trial, scaled: bool = False) -> "Measurement":
        """If `scaled`, the one cost is the engine's estimate, which allows for drift in the machine's speed."""
        record = trial.record
        costs = (trial.seconds,) if scaled and trial.times else tuple(trial.times)
        return Measurement(costs, int(ERROR_NUMBERS[record.outcome]), record.message, trial.spent, record.time)

    @staticmethod
    def failed(failure: Failure) -> "Measurement":
        """Return that of a program that never ran."""
        return Measurement((), int(ERROR_NUMBERS[failure.outcome]), failure.message, 0.0, time.time())


class _Listed(Space):
    """The programs that were handed in."""

    name = "listed"

    def __init__(self) -> None:
        self.programs: list[Candidate | None] = []

    def program(self, choices: Choices) -> Candidate:
        found = self.programs[choices.pick("position", 0, range(len(self.programs)))]
        assert found is not None
        return found


class Job(NamedTuple):
    """A program, and the task that says what it should compute."""

    task: Task
    candidate: Candidate

    @staticmethod
    def scheduled(name: str, schedule: Schedule, args: Sequence[Any], machine: Machine) -> "Job":
        """Return the job for a schedule."""
        return Job(Task(name, list(args), _Listed(), machine), Candidate(to_function(schedule, args)))


def _made(make: Callable[[], Job]) -> Job | Failure:
    try:
        return make()
    except Exception as error:  # It comes from the user's template, and costs one trial.
        outcome = Outcome.INVALID if isinstance(error, InstantiationError) else Outcome.BUILD_ERROR
        return Failure(outcome, f"{type(error).__name__}: {error}")


def export(
    builder: Building, makers: Sequence[Callable[[], Job]], target: Target | None = None
) -> list[tuple[str, Sequence[Any], float] | Failure]:
    """Compile some programs. Return the path of each one's library, its arguments and the seconds taken."""
    options, pool = engine_settings(builder, None, target=target)
    results: list[tuple[str, Sequence[Any], float] | Failure] = []
    with contextlib.closing(pool):
        for job in map(_made, makers):
            if isinstance(job, Failure):
                results.append(job)
                continue
            start = time.monotonic()
            [built] = Laboratory(pool, options).build([Draft(job.candidate)], job.task.machine)
            path = builder._folder.relpath(f"{os.urandom(8).hex()}.tar")
            if isinstance(built, Failure):
                results.append(built)
            else:
                Module([built.artifact]).export_library(path)
                results.append((path, job.candidate.function.params, time.monotonic() - start))
    return results


class Bench:
    """Use it in a `with` block, which ends its workers. `inputs` are arrays to run on, by name or position."""

    def __init__(
        self,
        builder: Building | None,
        runner: Running,
        check: bool = True,
        inputs: Mapping[Any, Any] | None = None,
        target: Target | None = None,
    ) -> None:
        self._options, self.pool = engine_settings(builder, runner, check=check, target=target)
        self._inputs = inputs or {}
        self._tuners: dict[Hashable, tuple[Tuner, _Listed]] = {}

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.close()

    def _tuner_for(self, task: Task) -> tuple[Tuner, _Listed]:
        """All of a task's programs are checked against the first, unless their arguments have other shapes."""
        assert isinstance(task.definition, Sequence)
        types = [f"{arg.dtype}{list(arg.shape)}" for arg in task.definition if isinstance(arg, Tensor)]
        key = task.name, task.machine, tuple(types)
        if key not in self._tuners:
            listed, buffers = _Listed(), Buffers()
            for name, array in self._inputs.items():
                if name not in task.outputs:
                    buffers.register(name, array)
            tuner = Tuner(
                [replace(task, space=listed, buffers=buffers if self._inputs else task.buffers)],
                strategy=lambda _: ({"position": position} for position in itertools.count()),
                options=self._options,
                pool=self.pool,
                guided=False,
            )
            self._tuners[key] = tuner.__enter__(), listed
        return self._tuners[key]

    def measure(self, makers: Sequence[Callable[[], Job]], report: Callable[[int, Measurement], None]) -> None:
        """Report on each program by its number, in order and as soon as possible. Ctrl-C loses none that is done."""
        done: dict[int, Measurement] = {}
        numbers: dict[tuple[Tuner, _Listed], dict[int, int]] = {}
        following = 0

        def keep(number: int, measurement: Measurement) -> None:
            nonlocal following
            done[number] = measurement
            while following in done:
                following += 1
                report(following - 1, done.pop(following - 1))

        def run(tuner: Tuner, listed: _Listed, waiting: Mapping[int, int]) -> None:
            tuner.callbacks = [
                lambda trial: keep(waiting[trial.record.choices.get("position", 0)], Measurement.of(trial))
            ]
            tuner.search(trials=len(waiting))
            listed.programs = [None] * len(listed.programs)

        try:
            for number, job in enumerate(map(_made, makers)):
                if isinstance(job, Failure):
                    keep(number, Measurement.failed(job))
                else:
                    tuner, listed = self._tuner_for(job.task)
                    numbers.setdefault((tuner, listed), {})[len(listed.programs)] = number
                    listed.programs.append(job.candidate)
            for (tuner, listed), waiting in numbers.items():
                run(tuner, listed, waiting)
        except KeyboardInterrupt:
            for number in sorted(done):
                report(number, done[number])
            raise

    def measure_all(self, makers: Sequence[Callable[[], Job]]) -> list[Measurement]:
        """Return a measurement of each program."""
        results: list[Measurement] = []
        self.measure(makers, lambda _, measurement: results.append(measurement))
        return results
