"""The confirmation run: the best candidates are timed against the default again, and one wins only if it is faster."""

import operator
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenloom.base.errors import TenloomError
from tenloom.search.exploration import Exploration
from tenloom.search.history import Trial
from tenloom.search.jobs import FASTER, Failure, Result, Run, Timing, typical
from tenloom.search.laboratory import Draft
from tenloom.search.records import Outcome, Record
from tenloom.search.simulated import SimulatedPool

_FINALISTS = 3
_TIMING = Timing(repeat=15, seconds=0.004, adaptive=False)
_CASUAL_TIMING = replace(_TIMING, casual=True)
# The winner must beat the default in this share of the rounds, which noise alone does about one time in twenty.
_MAJORITY = 0.7
# Where its arrays happen to lie moves a lone kernel's time by a few percent, so a smaller gain may not last.
_LASTING = 0.97


def seconds_to_settle(search: Exploration) -> float:
    """Estimate how long the confirmation run will take."""
    default = search.default
    if default is None or search.history.best is default:
        return 0
    return (_FINALISTS + 5) * (_TIMING.repeat + 2) * (_TIMING.seconds + default.seconds)


def _alternate(search: Exploration, trials: Sequence[Trial], timing: Timing = _TIMING) -> Result | Failure:
    """Check the first, and time them all."""
    options, oracle = search.laboratory.options, search.oracle
    timeout = max(options.run_timeout, *(4 * trial.seconds for trial in trials))
    job = Run(oracle.fixture.token, [each.program for each in trials if each.program], timing, options.check, timeout)
    return oracle.judged(search.laboratory.run(search.task.machine, oracle.fixture, job))


def _rebuilt(search: Exploration, record: Record) -> list[Trial]:
    """Make a finalist of the best of an earlier search, if its program still builds."""
    try:
        draft = Draft(search.task.space.replay(record), search.oracle.conditions)
    except TenloomError:
        return []
    if known := [trial for trial in search.history.trials if trial.record.program == draft.digest]:
        return [trial for trial in known if trial.program and trial is not search.default]
    [program] = search.laboratory.build([draft], search.task.machine)
    return [] if isinstance(program, Failure) else [Trial(search.task, record, {}, record.trace, program=program)]


def _finalists(search: Exploration, default: Trial, standing: Record | None) -> list[Trial]:
    """Return those that might beat the default, the fastest first."""
    history = search.history
    faster = [trial for trial in history.trials if trial.seconds < default.seconds * FASTER]
    finalists = sorted(faster, key=lambda trial: (trial is not history.best, trial.seconds))[:_FINALISTS]
    if standing is not None and standing.choices:
        finalists = list(dict.fromkeys([*_rebuilt(search, standing), *finalists]))
    if len(finalists) > 1 and isinstance(result := _alternate(search, finalists), Result):
        seconds = dict(zip(finalists, map(typical, result.times), strict=True))
        finalists.sort(key=seconds.__getitem__)
    return finalists


def _wins_casually(search: Exploration, finalist: Trial, default: Trial) -> bool:
    """Tell whether a gain lasts when a program calls the kernel now and then, on NumPy's arrays."""
    task = search.task
    elsewhere = task.machine.gpu or task.machine.is_plain_c or isinstance(search.laboratory.pool, SimulatedPool)
    if task.weight_bytes or elsewhere:
        return True
    result = _alternate(search, [finalist, default], _CASUAL_TIMING)
    return isinstance(result, Result) and statistics.median(map(operator.truediv, *result.times)) < _LASTING


def settle(search: Exploration, standing: Record | None) -> Iterator[Record]:
    """Do the confirmation run. Yield a record for each finalist that fails, and then the winner's, if any ran."""
    task, default, best = search.task, search.default, search.history.best
    if best is None:
        return
    winner = default or best
    seconds, default_seconds = winner.seconds, default.seconds if default else None
    # The best of several is lucky too, so only this last measurement counts.
    for finalist in _finalists(search, default, standing) if default else ():
        result = _alternate(search, [finalist, winner])
        if isinstance(result, Failure):
            failed = task.record(result.outcome, finalist.record.choices, finalist.record.program)
            yield replace(failed, message=result.message)
            continue
        own, rival = result.times
        seconds = default_seconds = typical(rival)
        wins = statistics.mean(a < b for a, b in zip(own, rival, strict=True))
        if typical(own) < FASTER * typical(rival) and wins >= _MAJORITY and _wins_casually(search, finalist, winner):
            winner, seconds = finalist, typical(own)
        break
    # Without a trace, the default stays that of the rules, which later releases improve.
    trace = None if winner is default else winner.trace
    record = task.record(Outcome.OK, winner.record.choices, winner.record.program)
    yield replace(record, seconds=seconds, default_seconds=default_seconds, trace=trace, winner=True)
