"""The page of a file of tuning records: for each workload, the tuner's verdict and its trials."""

import collections
from collections.abc import Sequence
from pathlib import Path

from tenloom.base.text import counted, shortened
from tenloom.search.library import Records
from tenloom.search.records import Outcome, Record, cost_text, overall_speedup, read_records, speedup_text
from tenloom.view.content import Content, Search, Trial

_LONGEST_MESSAGE = 300


def _choices(record: Record) -> str:
    return ", ".join(f"{name}={value}" for name, value in record.choices.items())


def _trials(records: Sequence[Record]) -> tuple[Trial, ...]:
    """Put every time on the scale of the first run, since a search that is resumed may find the machine faster."""
    first = next((each.default_seconds for each in records if each.default_seconds), None)

    def trial(record: Record) -> Trial:
        if record.outcome is not Outcome.OK:
            reason = ": ".join(filter(None, [record.outcome.value, shortened(record.message, _LONGEST_MESSAGE)]))
            return Trial(None, _choices(record), reason)
        return Trial(first / record.speedup if first and record.speedup else record.seconds, _choices(record), "")

    return tuple(map(trial, records))


def _position(trials: Sequence[Record], choices: object) -> int | None:
    """Return the first trial that ran with some choices."""
    return next((at for at, each in enumerate(trials) if each.outcome is Outcome.OK and each.choices == choices), None)


def _verdict(used: Record | None, winner: int | None) -> tuple[str, str]:
    """Return the outcome and the verdict, given the record that a build would use."""
    if used is None:
        return "failed", "No trial can be used, so builds take the default"
    name = "an earlier trial" if winner is None else f"trial {winner + 1}"
    if not used.winner:
        return "unfinished", f"The search did not finish. Builds take {name if used.choices else 'the default'}"
    if not used.choices:
        return "default", "The default is the fastest, and was kept"
    gain = speedup_text(used.speedup) if used.speedup else "the default has no time to compare with"
    return "tuned", f"{name.capitalize()} wins: {gain}"


def _search(name: str, records: Sequence[Record], used: Record | None) -> Search:
    trials = [each for each in records if not each.winner]
    winner = _position(trials, used.choices) if used else None
    outcome, verdict = _verdict(used, winner)
    facts = []
    if used is not None:
        facts.append(("Default", cost_text(used.default_seconds, used.unit) if used.default_seconds else "no time"))
        if used.choices:
            facts.append(("Winner" if used.winner else "Unconfirmed", cost_text(used.seconds or 0, used.unit)))
            facts.append(("Choices", _choices(used)))
        if used.calls > 1:
            facts.append(("Calls in a run", str(used.calls)))
    failures = collections.Counter(each.outcome.value for each in trials if each.outcome is not Outcome.OK)
    failed = ", ".join(f"{count} {kind}" for kind, count in failures.items())
    facts.append(("Trials", f"{len(trials)} ({failed})" if failed else str(len(trials))))
    if used and used.winner and (later := sum(each.time > used.time for each in trials)):
        facts.append(("Since this verdict", f"{counted(later, 'trial')} of a search that did not finish"))
    unit = next((each.unit for each in records if each.unit), "")
    return Search(name, verdict, outcome, tuple(facts), _trials(trials), _position(trials, {}), winner, unit)


def _latest_total(records: Sequence[Record]) -> list[str]:
    """Return what the last tuner to finish reported for all its kernels, if its records tell."""
    winners = [each for each in records if each.winner]
    search = max(winners, key=lambda each: each.time).search if winners else 0
    latest = [(each.calls, each) for each in winners if search and each.search == search]
    which = "" if len(latest) == len(winners) else f"latest search, of {counted(len(latest), 'workload')}: "
    return [which + speedup_text(overall_speedup(latest))] if latest else []


def content_of(path: Path) -> Content:
    """Describe the searches in a file. Those for different targets or spaces are kept apart."""
    records = read_records(path)
    library, filed = Records(records), dict[tuple[str, str, str], list[Record]]()
    for record in records:
        filed.setdefault((record.workload.key, record.target, record.space), []).append(record)
    several_targets, several_spaces = (len({key[at] for key in filed}) > 1 for at in (1, 2))
    searches = tuple(
        _search(
            own[0].name + f" on {target}" * several_targets + f" ({space})" * several_spaces,
            own,
            library._best(own[0].workload, target, space),
        )
        for (_, target, space), own in filed.items()
    )
    count = sum(not each.winner for each in records)
    facts = counted(len(searches), "workload"), counted(count, "trial"), *_latest_total(records)
    notes = () if records else ("This file holds no tuning records yet. `tenloom tune` appends one after each trial.",)
    return Content(path.name, facts, notes, searches=searches)
