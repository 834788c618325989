"""Tuning records, and the file of JSON Lines that stores them. docs/tuning.md describes the format."""

import enum
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tenloom.base.errors import FormatError, explain
from tenloom.base.text import duration_text
from tenloom.search.lines import append_line, parse_lines, read_lines
from tenloom.search.workloads import Workload

FORMAT, VERSION = "tenloom.tuning", 1
# Where a time is called for, each instruction or cycle that a board counts stands as a nanosecond.
SECONDS_A_COUNT = 1e-9

_BEGINNING = f'{{"format":"{FORMAT}"'.encode()


class Outcome(enum.StrEnum):
    """How a trial ended."""

    OK = "ok"
    INVALID = "invalid"  # The space could make no program of the choices.
    BUILD_ERROR = "build-error"
    BUILD_TIMEOUT = "build-timeout"
    RUN_ERROR = "run-error"
    RUN_TIMEOUT = "run-timeout"
    WRONG = "wrong"


@dataclass(frozen=True)
class Record:
    """One trial or, as `winner`, the program that a search ended with."""

    workload: Workload
    target: str
    space: str
    name: str  # Only for people to read.
    outcome: Outcome
    choices: Mapping[str, int]  # Those that differ from their defaults.
    program: str = ""  # A digest of the program and of how it was measured.
    seconds: float | None = None  # On the scale of `default_seconds`, however the machine's speed has drifted.
    default_seconds: float | None = None
    message: str = ""
    trace: Any = None  # Kept for winners, and for trials that were the best so far.
    winner: bool = False
    time: float = 0.0  # Since the epoch.
    # A winner has these three, from which the tuner's report can be made again. The file omits their defaults.
    search: float = 0.0  # When the tuner started, which all its winners share.
    calls: int = 1  # How many times the model runs this kernel.
    unit: str = ""  # What a board counted, if the times are counts.
    origin: str = field(default="", compare=False)  # `file:line`, if it was read from one.

    @property
    def speedup(self) -> float | None:
        """The default's time over this one's, if both ran."""
        return self.default_seconds / self.seconds if self.seconds and self.default_seconds else None

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        parts = {name: getattr(self, name) for name in _FIELDS}
        parts |= {name: value for name in _OPTIONAL if (value := getattr(self, name)) != getattr(Record, name)}
        workload = {**self.workload._asdict(), "extents": list(self.workload.extents)}
        return {"format": FORMAT, "version": VERSION, **parts, "workload": workload}

    @staticmethod
    def from_json(data: Any, origin: str = "") -> "Record":
        """Read the stored form. Raise `FormatError` if `data` is something else."""
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise FormatError("it is not a tuning record")
        if data.get("version") != VERSION:
            raise FormatError(f"it has version {data.get('version')!r:.20}, and this release reads up to {VERSION}")
        fields = _FIELDS | {name: fits for name, fits in _OPTIONAL.items() if name in data}
        for name, fits in fields.items():
            if name not in data or not fits(data[name]):
                raise FormatError(f"its {name} is missing or damaged")
        parts = {name: data[name] for name in fields}
        if parts["outcome"] == Outcome.OK and parts["seconds"] is None:
            raise FormatError("its seconds are missing")
        known = data["workload"]
        parts["workload"] = Workload(known["key"], known["family"], tuple(known["extents"]))
        parts["outcome"] = Outcome(data["outcome"])
        return Record(**parts, origin=origin)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _are_integers(values: Any) -> bool:
    return all(type(value) is int and abs(value) < 2**63 for value in values)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**63 and math.isfinite(value)


def _is_duration(value: Any) -> bool:
    return value is None or (_is_number(value) and value > 0)


def _is_workload(value: Any) -> bool:
    match value:
        case {"key": str(), "family": str(), "extents": list(extents)}:
            return _are_integers(extents)
    return False


_FIELDS: dict[str, Callable[[Any], bool]] = {
    "name": _is_text,
    "winner": lambda value: isinstance(value, bool),
    "outcome": lambda value: value in list(Outcome),
    "seconds": _is_duration,
    "default_seconds": _is_duration,
    "choices": lambda value: isinstance(value, dict) and _are_integers(value.values()),
    "message": _is_text,
    "time": _is_number,
    "target": _is_text,
    "space": _is_text,
    "workload": _is_workload,
    "program": _is_text,
    "trace": lambda value: True,
}
_OPTIONAL: dict[str, Callable[[Any], bool]] = {"search": _is_number, "calls": _is_number, "unit": _is_text}


def overall_speedup(records: Iterable[tuple[int, Record]]) -> float:
    """Return the speedup of several kernels together, each counted a given number of times."""
    times = [
        (calls * (each.default_seconds or each.seconds or 0), calls * (each.seconds or 0)) for calls, each in records
    ]
    before, after = (sum(pair[side] for pair in times) for side in (0, 1))
    return before / after if after else 1


def speedup_text(speedup: float) -> str:
    """Return the verdict of a search in words."""
    return f"{speedup:.2f} times as fast as the default" if speedup > 1 else "the default is the fastest"


def cost_text(seconds: float, unit: str) -> str:
    """Return a record's time, or the count that it stands for."""
    return f"{seconds / SECONDS_A_COUNT:,.0f} {unit}" if unit else duration_text(seconds)


def read_records(path: str | os.PathLike[str], *, warn: bool = True) -> list[Record]:
    """Return a file's records in order. Each line that is not one is skipped, with a warning that names it."""
    lines = read_lines(path)
    if lines and not any(_BEGINNING.startswith(line) or FORMAT.encode() in line for _, line in lines):
        raise FormatError(explain(f"{path} is not a file of tuning records", "", f"Line {lines[0][0]} is not one."))
    return parse_lines(lines, path, Record.from_json, warn=warn)


def append_record(path: str | os.PathLike[str], record: Record) -> None:
    """Add a record to a file."""
    append_line(path, json.dumps(record.to_json(), separators=(",", ":")))
