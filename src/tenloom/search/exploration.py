"""The search of one task: batches of trials, and then the final comparison with the default."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.choices import Choice, Choices
from tenloom.base.errors import TenloomError
from tenloom.search.history import History, Point, Sample, Trial
from tenloom.search.jobs import Failure, Program, Result, Run, Timing
from tenloom.search.laboratory import Draft, Laboratory
from tenloom.search.library import Records
from tenloom.search.oracle import Oracle
from tenloom.search.records import Outcome, Record
from tenloom.search.strategies import Strategy
from tenloom.search.tasks import Task

# To count as faster, a program's time must be at most this share of its rival's.
_FASTER = 0.99
_SEEDS = 3
_FINALISTS = 3
_FINAL_TIMING = Timing(repeat=15, seconds=0.004, adaptive=False)
# The winner must beat the default in this share of the rounds, which noise alone does about one time in twenty.
_MAJORITY = 0.7
# A space is exhausted when this many points running give programs that were seen before.
_MOST_REPEATS = 400
# A candidate is cut off when one call takes this many times the best, and some seconds more.
_CUT_OFF, _CUT_OFF_SECONDS = 20, 2.0


class _Entry(NamedTuple):
    made: Mapping[str, Choice]
    draft: Draft | Failure


def _changed(made: Mapping[str, Choice]) -> dict[str, int]:
    return {name: choice.value for name, choice in made.items() if choice.value != choice.default}


def _ratios(times: Sequence[float], rival: Sequence[float]) -> list[float]:
    return [own / other for own, other in zip(times, rival, strict=True)]


class Exploration:
    """One task's search. Unless it is `guided`, it tries just what its strategy proposes: no default, no seeds."""

    def __init__(self, task: Task, strategy: Strategy, laboratory: Laboratory, earlier: Records, guided: bool) -> None:
        self.task, self._laboratory, self._guided = task, laboratory, guided
        self.history = History(task, laboratory.options.seed)
        self.default: Trial | None = None
        self.is_exhausted = False
        self.since_gain = 0  # Trials.

        filed = task.workload, task.target, task.space.name
        trials = [record for record in earlier._of(*filed) if not record.winner]
        self.history.samples += [Sample(record.choices, record.speedup or 0) for record in trials]
        self._tried_before = {record.program for record in trials}
        self._tried: set[str] = set()
        fastest = sorted(
            (record for record in trials if (record.speedup or 0) > 1), key=lambda each: -(each.speedup or 0)
        )
        best = filter(None, [earlier._best(*filed)])
        # These are measured even if they were before, since only what runs today can be compared.
        self._seeds: list[Point] = [
            {},
            *(each.choices for each in [*best, *fastest[:_SEEDS], *earlier._nearby(*filed)[:_SEEDS]]),
        ]
        if not guided:
            self._seeds = []
        self._points = strategy(self.history)

    @functools.cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self.task, self._laboratory)

    @functools.cached_property
    def _conditions(self) -> object:
        return self._oracle.conditions

    def survey(self) -> None:
        """Find out what choices the default makes."""
        choices = Choices()
        with contextlib.suppress(Exception):  # It is reported when that point is tried.
            self.task.space.program(choices)
        self.history.learn(choices.made)

    def _entry(self, point: Point) -> _Entry:
        choices = Choices(point)
        try:
            candidate = self.task.space.program(choices)
            # A strategy that is not guided counts on a trial for each point, even of the same program.
            draft = Draft(candidate, (self._conditions, self._guided or _changed(choices.made)))
        except Exception as error:
            return _Entry(choices.made, Failure(Outcome.INVALID, f"{type(error).__name__}: {error}"))
        return _Entry(choices.made, draft)

    def _entries(self, count: int, deadline: float) -> Iterator[_Entry]:
        """Yield up to `count` candidates that have not been tried."""
        history, yielded, repeats = self.history, 0, 0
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

    def _job(self, program: Program, rivals: list[Trial | None]) -> Run:
        options, best = self._laboratory.options, self.history.best
        rival = best if options.timing.adaptive else None
        rivals.append(rival)
        timeout = options.run_timeout
        if rival is not None:
            timeout = max(min(timeout, _CUT_OFF * rival.seconds + _CUT_OFF_SECONDS), 4 * rival.seconds)
        programs = [program, rival.program] if rival and rival.program else [program]
        return Run(self._oracle.fixture.token, programs, options.timing, options.check, timeout)

    def _judged(self, result: Result | Failure) -> Result | Failure:
        objection = None if isinstance(result, Failure) else self._oracle.objection(result.suspects)
        return Failure(Outcome.WRONG, objection) if objection else result

    def _record(self, outcome: Outcome, choices: Point, **details: object) -> Record:
        task = self.task
        blank = Record(
            task.workload, task.target, task.space.name, task.name, outcome, choices, time=round(time.time(), 3)
        )
        return replace(blank, **details)  # type: ignore[arg-type]

    def _note(
        self, entry: _Entry, program: Program | None, result: Result | Failure, rival: Trial | None, spent: float
    ) -> Trial:
        history, choices = self.history, _changed(entry.made)
        digest, trace = (
            ("", None) if isinstance(entry.draft, Failure) else (entry.draft.digest, entry.draft.candidate.trace)
        )
        if isinstance(result, Failure):
            record = self._record(result.outcome, choices, program=digest, message=result.message)
            trial, gains = Trial(self.task, record, entry.made, trace, spent=spent), False
        else:
            times = result.times[0]
            seconds = rival.seconds * statistics.median(_ratios(*result.times)) if rival else statistics.median(times)
            gains = history.best is None or seconds < history.best.seconds * (_FASTER if rival else 1)
            scale = (self.default or history.best) and next(each.seconds for each in history.trials if each.program)
            kept = trace if gains and choices else None
            record = self._record(
                Outcome.OK, choices, program=digest, seconds=seconds, default_seconds=scale or seconds, trace=kept
            )
            trial = Trial(self.task, record, entry.made, trace, times, spent, program)
            if not choices and self._guided:
                self.default = trial
        history.trials.append(trial)
        history.samples.append(Sample(choices, record.speedup or 0))
        history.best, self.since_gain = (trial, 0) if gains else (history.best, self.since_gain + 1)
        return trial

    def advance(self, count: int, deadline: float, report: Callable[[Trial], None]) -> None:
        """Try up to `count` candidates, and report each as soon as it is done."""
        entries: list[_Entry] = []

        def drafts() -> Iterator[Draft]:
            for entry in self._entries(count, deadline):
                entries.append(entry)
                if isinstance(entry.draft, Draft):
                    yield entry.draft

        fixture, machine = self._oracle.fixture, self.task.machine
        start = time.monotonic()
        built = iter(self._laboratory.build(drafts(), machine))
        building = (time.monotonic() - start) / max(1, len(entries))
        ready: list[tuple[_Entry, Program, list[Trial | None]]] = []
        for entry in entries:
            program = entry.draft if isinstance(entry.draft, Failure) else next(built)
            if isinstance(program, Failure):
                report(self._note(entry, None, program, None, building))
            else:
                ready.append((entry, program, []))
        # The first runs alone until there is a best, so that all the others have a rival.
        while ready:
            batch, ready = (ready, []) if self.history.best else (ready[:1], ready[1:])
            jobs = [functools.partial(self._job, program, rivals) for _, program, rivals in batch]
            start = time.monotonic()
            for number, result in self._laboratory.pool.run(machine, fixture, jobs):
                entry, program, rivals = batch[number]
                report(
                    self._note(entry, program, self._judged(result), rivals[-1], building + time.monotonic() - start)
                )
                start = time.monotonic()
                if start > deadline:
                    return

    @property
    def settling_seconds(self) -> float:
        """About how long `settle` will take."""
        if self.default is None or self.history.best is self.default:
            return 0
        return (_FINALISTS + 3) * (_FINAL_TIMING.repeat + 2) * (_FINAL_TIMING.seconds + self.default.seconds)

    def _alternate(self, trials: Sequence[Trial], check: bool = False) -> Sequence[Sequence[float]] | None:
        options, fixture = self._laboratory.options, self._oracle.fixture
        programs = [trial.program for trial in trials if trial.program]
        timeout = max(options.run_timeout, *(4 * trial.seconds for trial in trials))
        job = Run(fixture.token, programs, _FINAL_TIMING, check and options.check, timeout)
        result = self._judged(self._laboratory.run(self.task.machine, fixture, job))
        return None if isinstance(result, Failure) else result.times

    def _rebuilt(self, record: Record) -> list[Trial]:
        """Make a finalist of another search's winner."""
        try:
            draft = Draft(self.task.space.replay(record), (self._conditions, True))
        except TenloomError:
            return []
        known = [trial for trial in self.history.trials if trial.record.program == draft.digest]
        if known:
            return [trial for trial in known if trial.program]
        [program] = self._laboratory.build([draft], self.task.machine)
        return [] if isinstance(program, Failure) else [Trial(self.task, record, {}, record.trace, program=program)]

    def settle(self, standing: Record | None) -> Record | None:
        """Return the winner's record. It is the default's, unless another is faster when they alternate afresh."""
        default, best = self.default, self.history.best
        if best is None or default is None:
            return best and replace(best.record, winner=True, trace=best.trace, default_seconds=None)
        faster = [trial for trial in self.history.trials if trial.seconds < default.seconds * _FASTER]
        finalists = sorted(faster, key=lambda trial: trial.seconds)[:_FINALISTS]
        if standing is not None and standing.choices:
            finalists = list(dict.fromkeys([*self._rebuilt(standing), *finalists]))
        if len(finalists) > 1 and (times := self._alternate([default, *finalists])):
            speeds = [statistics.median(_ratios(each, times[0])) for each in times[1:]]
            finalists = [finalists[speeds.index(min(speeds))]]
        winner, seconds, default_seconds = default, default.seconds, default.seconds
        # The best of several is lucky too, so it meets the default once more.
        for finalist in finalists:
            if times := self._alternate([finalist, default], check=True):
                ratios = _ratios(*times)
                seconds = default_seconds = statistics.median(times[1])
                if statistics.median(ratios) < _FASTER and statistics.mean(each < 1 for each in ratios) >= _MAJORITY:
                    winner, seconds = finalist, default_seconds * statistics.median(ratios)
                break
        trace = None if winner is default else winner.trace
        details = {"seconds": seconds, "default_seconds": default_seconds, "trace": trace, "winner": True}
        return self._record(Outcome.OK, winner.record.choices, program=winner.record.program, **details)
