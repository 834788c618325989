"""`Records`: finds the record that a kernel should use, and keeps note of which it did."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from tenloom.base.errors import ArgumentError
from tenloom.search.records import Outcome, Record, read_records
from tenloom.search.workloads import Workload

_entered: ContextVar[tuple["Records", ...]] = ContextVar("records", default=())


class Use(NamedTuple):
    """A kernel that was scheduled, and its record: None if there was none for it."""

    kernel: str
    record: Record | None

    def __str__(self) -> str:
        record = self.record
        if record is None:
            return f"{self.kernel}: no record"
        gain = f", {record.speedup:.2f} times as fast as the default" if record.speedup else ""
        return f"{self.kernel}: {record.origin or 'a record'}{gain if record.trace else ', which keeps the default'}"


def _flattened(source: Any) -> Iterable[Record]:
    if isinstance(source, Record):
        return [source]
    if isinstance(source, str | os.PathLike):
        return read_records(source)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise ArgumentError.here(f"{source!r:.80} is not tuning records", "Give their file's path.")
    return [record for part in source for record in _flattened(part)]


def _distance(a: Workload, b: Workload) -> float:
    return sum(abs(math.log((1 + abs(x)) / (1 + abs(y)))) for x, y in zip(a.extents, b.extents, strict=False))


class Records:
    """Tuning records, from paths, records or any iterables of them.

    Pass it as `records=`, or enter it with `with`. Afterwards `used` says which record each kernel took.
    """

    def __init__(self, *sources: Any) -> None:
        self._all = list(_flattened(sources))
        self._filed: dict[tuple[str, str, str], list[Record]] = {}
        for record in self._all:
            self._filed.setdefault((record.workload.key, record.target, record.space), []).append(record)
        self.used: list[Use] = []

    @staticmethod
    def _given_or_entered(source: Any) -> "Records | None":
        if source is None:
            return next(reversed(_entered.get()), None)
        return source if isinstance(source, Records) else Records(source)

    def _of(self, workload: Workload, target: str, space: str) -> list[Record]:
        return self._filed.get((workload.key, target, space), [])

    def _best(self, workload: Workload, target: str, space: str) -> Record | None:
        return _best_of(self._of(workload, target, space))

    def _nearby(self, workload: Workload, target: str, space: str) -> list[Record]:
        """Return the best records of the same program on other machines, and of other sizes, the nearest first."""
        found = [
            best
            for filed, records in self._filed.items()
            if filed != (workload.key, target, space) and filed[2] == space
            if records[0].workload.family == workload.family and (best := _best_of(records)) and best.choices
        ]
        return sorted(found, key=lambda record: (_distance(record.workload, workload), record.target != target))

    def __iter__(self) -> Iterator[Record]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __enter__(self) -> "Records":
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"<Records: {len(self)}>"


def _best_of(records: Sequence[Record]) -> Record | None:
    """Return the latest winner or, if no search has finished, the fastest trial that can be rebuilt."""
    wrong = {record.program for record in records if record.outcome is Outcome.WRONG} - {""}
    usable = [record for record in records if record.outcome is Outcome.OK and record.program not in wrong]
    if winners := [record for record in usable if record.winner]:
        return max(reversed(winners), key=lambda record: record.time)
    rebuildable = [record for record in usable if record.trace is not None or not record.choices]
    return min(rebuildable, key=lambda record: (-(record.speedup or 1), record.seconds), default=None)
