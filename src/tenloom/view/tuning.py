"""The page of a file of tuning records: for each workload, the best time against the trials."""

from pathlib import Path

from tenloom.base.text import counted
from tenloom.search.records import Outcome, Record, read_records
from tenloom.view.content import Content, Trials


def _times(records: list[Record]) -> tuple[float | None, ...]:
    """Put every time on the scale of the first run, since a search that is resumed may find the machine faster."""
    first = next((each.default_seconds for each in records if each.default_seconds), None)
    return tuple(
        None if each.outcome is not Outcome.OK else first / each.speedup if first and each.speedup else each.seconds
        for each in records
    )


def content_of(path: Path) -> Content:
    """Describe the trials in a file. Those for different targets are kept apart."""
    searches: dict[tuple[str, str], list[Record]] = {}
    for record in read_records(path):
        if not record.winner:
            searches.setdefault((record.workload.key, record.target), []).append(record)
    several_targets = len({target for _, target in searches}) > 1
    trials = tuple(
        Trials(records[0].name + f" on {target}" * several_targets, _times(records))
        for (_, target), records in searches.items()
    )
    facts = counted(len(trials), "workload"), counted(sum(map(len, searches.values())), "trial")
    return Content(path.name, facts, trials=trials)
