"""The search of one task, a batch of trials at a time."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.choices import Choice, Choices
from tenloom.search.history import History, Point, Sample, Trial
from tenloom.search.jobs import FASTER, Failure, Program, Result, Run, typical
from tenloom.search.laboratory import Draft, Laboratory
from tenloom.search.library import Records
from tenloom.search.oracle import Oracle
from tenloom.search.records import Outcome
from tenloom.search.strategies import Strategy
from tenloom.search.tasks import Task

_SEEDS = 3
# A default that is this many times slower than the best is no longer timed beside it.
_LEFT_BEHIND = 4
# A space is exhausted when this many points running give programs that were seen before.
_MOST_REPEATS = 400
# A candidate is cut off when one call takes this many times the best, and some seconds more.
_CUT_OFF, _CUT_OFF_SECONDS = 20, 2.0


class _Entry(NamedTuple):
    made: Mapping[str, Choice]
    draft: Draft | Failure


def _changed(made: Mapping[str, Choice]) -> dict[str, int]:
    return {name: choice.value for name, choice in made.items() if choice.value != choice.default}


class Exploration:
    """One task's search. Unless it is `guided`, it tries just what its strategy proposes: no default, no seeds."""

    def __init__(self, task: Task, strategy: Strategy, laboratory: Laboratory, earlier: Records, guided: bool) -> None:
        self.task, self.laboratory, self._guided = task, laboratory, guided
        self.history = History(task, laboratory.options.seed)
        self.default: Trial | None = None
        self.is_exhausted = False
        self.since_gain = 0  # Trials.

        filed = task.workload, task.target, task.space.name
        trials = [record for record in earlier._of(*filed) if not record.winner]
        self.history.samples += [Sample(record.choices, record.speedup or 0) for record in trials]
        self._tried_before = {record.program for record in trials}
        self._tried: set[str] = set()
        fastest = sorted(trials, key=lambda record: -(record.speedup or 0))[:_SEEDS]
        seeds = filter(None, [earlier._best(*filed), *fastest, *earlier._nearby(*filed)[:_SEEDS]])
        # These are measured even if they were before, since only what runs today can be compared.
        promising = [record.choices for record in seeds if record.winner or (record.speedup or 0) > 1]
        self._seeds: list[Point] = [{}, *promising] if guided else []
        self._suggestion: Point | None = None
        self._points = strategy(self.history)

    @functools.cached_property
    def oracle(self) -> Oracle:
        """The task's inputs and expected outputs, made on first use."""
        return Oracle(self.task, self.laboratory)

    def survey(self) -> None:
        """Record the default schedule's choices."""
        choices = Choices()
        with contextlib.suppress(Exception):  # It is reported when that point is tried.
            self.task.space.program(choices)
        self.history.learn(choices.made)

    def learn_from(self, other: "Exploration") -> None:
        """Try a similar task's best choices next: the same GEMM with another epilogue, say."""
        best, own, theirs = other.history.best, self.history.knobs, other.history.knobs
        if best is not None and self._guided and other is not self:
            is_alike = all(name in own and own[name].default == theirs[name].default for name in theirs)
            if is_alike or other.task.workload.family == self.task.workload.family:
                self._suggestion = best.record.choices

    def _entry(self, point: Point) -> _Entry:
        choices, conditions = Choices(point), self.oracle.conditions
        try:
            candidate = self.task.space.program(choices)
            # A strategy that is not guided counts on a trial for each point, even of the same program.
            draft = Draft(candidate, conditions if self._guided else (conditions, _changed(choices.made)))
        except Exception as error:
            return _Entry(choices.made, Failure(Outcome.INVALID, f"{type(error).__name__}: {error}"))
        return _Entry(choices.made, draft)

    def _entries(self, count: int, deadline: float) -> Iterator[_Entry]:
        """Yield up to `count` candidates that have not been tried."""
        history, yielded, repeats = self.history, 0, 0
        if self._suggestion:
            self._seeds.append(self._suggestion)
            self._suggestion = None
        while yielded < count and (time.monotonic() < deadline or not (self._tried or yielded)):
            is_seed = bool(self._seeds)
            try:
                point = self._seeds.pop(0) if is_seed else next(self._points)
            except StopIteration:
                self.is_exhausted = True
                return
            if point is None:
                if yielded:
                    return
            elif history.is_new(point):
                entry = self._entry(point)
                history.mark(point)
                history.mark(_changed(entry.made))
                history.learn(entry.made)
                digest = ascii(_changed(entry.made)) if isinstance(entry.draft, Failure) else entry.draft.digest
                repeats = repeats + 1 if digest in self._tried else 0
                self._tried.add(digest)
                if not repeats and (is_seed or digest not in self._tried_before):
                    yielded += 1
                    yield entry
                elif repeats > _MOST_REPEATS:
                    self.is_exhausted = True
                    return

    def _job(self, program: Program, rivals: list[Trial]) -> Run:
        """Make the job for a program, and put in `rivals` the trials that it is timed beside."""
        options, best, default = self.laboratory.options, self.history.best, self.default
        timeout = options.run_timeout
        if best is not None and options.timing.adaptive:
            # Timing each new best against the default keeps lucky gains from multiplying.
            anchored = default is not None and default is not best and default.seconds < _LEFT_BEHIND * best.seconds
            rivals[:] = [best, default] if anchored and default else [best]
            timeout = max(min(timeout, _CUT_OFF * best.seconds + _CUT_OFF_SECONDS), _LEFT_BEHIND * best.seconds)
        programs = [program, *(rival.program for rival in rivals if rival.program)]
        return Run(self.oracle.fixture.token, programs, options.timing, options.check, timeout)

    def _failed(self, entry: _Entry, failure: Failure, spent: float) -> Trial:
        draft = entry.draft if isinstance(entry.draft, Draft) else None
        record = self.task.record(failure.outcome, _changed(entry.made), draft.digest if draft else "")
        trace = draft.candidate.trace if draft else None
        return self._kept(Trial(self.task, replace(record, message=failure.message), entry.made, trace, (), spent))

    def _timed(self, entry: _Entry, program: Program, result: Result, rivals: Sequence[Trial], spent: float) -> Trial:
        assert isinstance(entry.draft, Draft)
        best, choices, trace = self.history.best, _changed(entry.made), entry.draft.candidate.trace
        own, *others = map(typical, result.times)
        seconds = own * rivals[len(others) - 1].seconds / others[-1] if others else own
        gains = own < FASTER * min(others) if others and rivals[0] is best else best is None or seconds < best.seconds
        scale = next((trial.seconds for trial in self.history.trials if trial.program), seconds)
        record = self.task.record(Outcome.OK, choices, program.digest)
        record = replace(record, seconds=seconds, default_seconds=scale, trace=trace if gains and choices else None)
        trial = self._kept(Trial(self.task, record, entry.made, trace, result.times[0], spent, program))
        if gains:
            self.history.best, self.since_gain = trial, 0
        if self._guided and not choices:
            self.default = trial
        return trial

    def _kept(self, trial: Trial) -> Trial:
        self.history.trials.append(trial)
        self.history.samples.append(Sample(trial.record.choices, trial.record.speedup or 0))
        self.since_gain += 1
        return trial

    def repeat_best(self, report: Callable[[Trial], None]) -> None:
        """Spend one trial of an exhausted space on timing its best again."""
        self.history.forget_proposals()
        self._tried.clear()
        self._seeds = [self.history.best.record.choices if self.history.best else {}]
        self.advance(1, math.inf, report)

    def advance(self, count: int, deadline: float, report: Callable[[Trial], None]) -> None:
        """Try up to `count` candidates, and report each as soon as it is done."""
        entries: list[_Entry] = []

        def drafts() -> Iterator[Draft]:
            for entry in self._entries(count, deadline):
                entries.append(entry)
                if isinstance(entry.draft, Draft):
                    yield entry.draft

        oracle, machine = self.oracle, self.task.machine
        start = time.monotonic()
        built = iter(self.laboratory.build(drafts(), machine))
        building = (time.monotonic() - start) / max(1, len(entries))
        ready: list[tuple[_Entry, Program, list[Trial]]] = []
        for entry in entries:
            program = entry.draft if isinstance(entry.draft, Failure) else next(built)
            if isinstance(program, Failure):
                report(self._failed(entry, program, building))
            else:
                ready.append((entry, program, []))
        while ready:
            # They run one by one until there is a best, so that all the others have a rival.
            batch, ready = (ready, []) if self.history.best else (ready[:1], ready[1:])
            jobs = [functools.partial(self._job, program, rivals) for _, program, rivals in batch]
            start = time.monotonic()
            for number, answer in self.laboratory.pool.run(machine, oracle.fixture, jobs):
                (entry, program, rivals), result = batch[number], oracle.judged(answer)
                spent = building + time.monotonic() - start
                if isinstance(result, Failure):
                    report(self._failed(entry, result, spent))
                else:
                    report(self._timed(entry, program, result, rivals, spent))
                start = time.monotonic()
                if start > deadline:
                    return
