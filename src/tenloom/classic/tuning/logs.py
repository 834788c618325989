"""What AutoTVM's and the auto-scheduler's logs have in common: results, and which record suits a target."""

import contextlib
import enum
import functools
import importlib
import math
import os
import re
import statistics
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError, FormatError, TargetError, explain, user_line
from tenloom.search import lines
from tenloom.search.library import Records
from tenloom.search.records import Outcome, Record
from tenloom.search.workloads import Workload
from tenloom.target.machine import arch_of, host
from tenloom.target.target import Target

T = TypeVar("T")


class MeasureErrorNo(enum.IntEnum):
    """How a trial ended, by the number in a log."""

    NO_ERROR = 0
    INSTANTIATION_ERROR = 1
    COMPILE_HOST = 2
    COMPILE_DEVICE = 3
    RUNTIME_DEVICE = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN_ERROR = 8


ERROR_NUMBERS = {
    Outcome.OK: MeasureErrorNo.NO_ERROR,
    Outcome.INVALID: MeasureErrorNo.INSTANTIATION_ERROR,
    Outcome.BUILD_ERROR: MeasureErrorNo.COMPILE_HOST,
    Outcome.RUN_ERROR: MeasureErrorNo.RUNTIME_DEVICE,
    Outcome.WRONG: MeasureErrorNo.WRONG_ANSWER,
    Outcome.BUILD_TIMEOUT: MeasureErrorNo.BUILD_TIMEOUT,
    Outcome.RUN_TIMEOUT: MeasureErrorNo.RUN_TIMEOUT,
}


def refuse(what: str, *details: str) -> ArgumentError:
    """Return the error for an argument that cannot be used."""
    return ArgumentError.here(what, *details)


def require_among(name: str, value: Any, known: Iterable[Any]) -> None:
    """Refuse an option whose value is not one of some."""
    known = list(known)
    if value not in known:
        raise refuse(f"{name} is {value!r:.80}", f"It may be: {', '.join(map(repr, known))}.")


def is_path(value: Any) -> bool:
    """Tell whether a value names a file."""
    return isinstance(value, str | bytes | os.PathLike)


def read_log(source: Any, parse: Callable[[Any, str], T]) -> list[T]:
    """Parse each line of a file, given by its path or open. Those that are damaged are reported and skipped."""
    if is_path(source):
        return lines.parse_lines(lines.read_lines(source), os.fsdecode(source), parse)
    content = source.read()
    numbered = lines.numbered_lines(content.encode() if isinstance(content, str) else content)
    return lines.parse_lines(numbered, getattr(source, "name", "the log"), parse)


def pairs_in(source: Any, parse: Callable[[Any, str], tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Return the (input, result) pairs of logs, of pairs, and of any iterables of those."""
    if is_path(source) or hasattr(source, "read"):
        return read_log(source, parse)
    if not isinstance(source, Iterable | None):
        raise refuse(f"{source!r:.80} is not tuning records", "Give a log's path, or (input, result) pairs.")
    parts = list(source or ())
    if len(parts) == 2 and hasattr(parts[1], "error_no"):
        return [(parts[0], parts[1])]
    return [pair for part in parts for pair in pairs_in(part, parse)]


def result_of(data: Any) -> tuple[tuple[float, ...], int, float, float]:
    """Read a line's costs, error number, total seconds and time."""
    match data:
        case [[_, *_] as costs, int(error), int() | float() as spent, int() | float() as time]:
            if all(type(cost) in (int, float) and 0 <= cost < 2**63 for cost in costs):
                return tuple(costs), error, spent, time
    raise FormatError("its result is missing or damaged")


def mean_cost(result: Any) -> float:
    """Return the seconds that a call took, which are infinite if the trial failed."""
    return math.inf if result.error_no else statistics.fmean(map(float, result.costs))


def fastest_of_each(pairs: Iterable[tuple[T, Any]], key: Callable[[T], Any]) -> list[tuple[T, Any]]:
    """Of the (input, result) pairs whose inputs have the same key, keep the fastest that has no error."""
    best: dict[Any, tuple[T, Any]] = {}
    for inp, result in pairs:
        if not result.error_no and (key(inp) not in best or mean_cost(result) < mean_cost(best[key(inp)][1])):
            best[key(inp)] = inp, result
    return list(best.values())


@functools.lru_cache(256)
def logged_target(text: str) -> Target:
    """Read a line's target. If it has options that Tenloom lacks, only those that records are matched by are kept."""
    if text.startswith("ext_dev"):
        importlib.import_module("tenloom.vta")  # It adds that kind of target.
    for attempt in (text, _with_only("keys|device|model|mtriple|target|mcpu", text)):
        with contextlib.suppress(TargetError):
            return Target(attempt)
    try:
        return Target(_with_only("keys|device|model", text))
    except TargetError as error:
        raise FormatError(f"its target cannot be used: {str(error).splitlines()[0]}") from None


def _with_only(options: str, target: str) -> str:
    return re.sub(rf"\s--?(?!-?({options})=)\S+( \d+\b)?", "", target)


def _architecture(target: Target) -> str:
    return arch_of(str(target.attrs.get("mtriple", host().triple)))


def remoteness(logged: Target, wanted: Target) -> float:
    """Rank a record's target: first by its model, then by its keys. It is infinite for another kind of machine."""
    if wanted.model == logged.model != "unknown":
        return 0
    if _architecture(logged) == _architecture(wanted):
        for position, key in enumerate(wanted.keys):
            if key in logged.keys:
                return 1 + position + (logged.keys[0] != key) / 2
    return math.inf


def best_for(target: Target, entries: Iterable[tuple[Target, Any, T]]) -> T | None:
    """Of some (target, result, value), return the value of the fastest among those nearest to a target."""
    ranked = [((remoteness(logged, target), mean_cost(result)), value) for logged, result, value in entries]
    usable = [(rank, value) for rank, value in ranked if math.inf not in rank]
    return min(usable, key=lambda each: each[0])[1] if usable else None


class KernelRecords(Records):
    """The records that a classic context offers to `relay.build`, if a `PassContext` has the `switch` on.

    Kernels for which it has none look in the enclosing context.
    """

    def __init__(self, records: Iterable[Record], switch: str | None, foreign: int = 0) -> None:
        super().__init__(records)
        self._switch, self._foreign, self._outer = switch, foreign, Records._given_or_entered(None)

    @staticmethod
    def fastest(measured: Sequence[tuple[Record | None, Any]], switch: str | None) -> "KernelRecords":
        """Offer each kernel's fastest, from pairs of a line's record, if Tenloom wrote one, and its result."""
        own = [(record, result) for record, result in measured if record is not None]
        best = fastest_of_each(own, lambda record: (record.workload.key, record.target))
        winners = [replace(record, outcome=Outcome.OK, winner=True) for record, _ in best]
        return KernelRecords(winners, switch, 0 if own else len(measured))

    def _best(self, workload: Workload, target: str, space: str) -> Record | None:
        found = None
        if self._switch is None or PassContext.current()._option(self._switch):
            # As in classic TVM, a record serves any machine of its architecture that has none of its own.
            kin = [each for _, each, _ in self._filed if each.partition("/")[0] == target.partition("/")[0]]
            found = next(filter(None, (Records._best(self, workload, each, space) for each in [target, *kin])), None)
            if self._foreign:
                what = f"none of these {self._foreign} records is for a kernel of Tenloom's, so the defaults apply"
                warnings.warn(explain(what, user_line(), "To improve on those, tune the model again."), stacklevel=2)
                self._foreign = 0
        return found or (None if self._outer is None else self._outer._best(workload, target, space))
