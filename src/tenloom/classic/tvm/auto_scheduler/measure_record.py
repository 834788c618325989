"""The auto-scheduler's log, and the choice of a record from it."""

import functools
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import FormatError
from tenloom.base.files import replacing
from tenloom.classic.tuning import logs
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.auto_scheduler.measure import MeasureCallback, MeasureInput, MeasureResult
from tenloom.classic.tvm.auto_scheduler.steps import check_form
from tenloom.classic.tvm.auto_scheduler.workload_registry import calc_workload_dis_factor, decode_workload_key
from tenloom.search import lines
from tenloom.target.target import Target

__all__ = [
    "RecordReader", "RecordToFile", "distill_record_file", "dump_record_to_string", "load_best_record",
    "load_record_from_string", "load_records", "save_records",
]  # fmt: skip

_VERSIONS = [f"v0.{minor}" for minor in range(1, 7)]

Pair = tuple[MeasureInput, MeasureResult]


def dump_record_to_string(inp: MeasureInput, res: MeasureResult) -> str:
    """Return a trial's line, with its end."""
    task = inp.task
    host, names = str(task.target_host or ""), list(task.task_input_names)
    head = [task.workload_key, str(task.target), list(task.hardware_params), host, task.layout_rewrite_option, names]
    result = [res.costs, res.error_no, res.all_cost, res.timestamp]
    return json.dumps({"i": [head, [[], inp.state.transform_steps]], "r": result, "v": _VERSIONS[-1]}) + "\n"


def _task(head: list[Any]) -> Any:
    from tenloom.classic.tvm.auto_scheduler.search_task import HardwareParams, SearchTask

    # Older records stop early.
    match [*head, *["", "", [0] * 8, "", 0, []][len(head) :]]:
        case [str(key), str(target), [*hardware], str(host), 0 | 1 | 2 as layout, [*names]] if len(hardware) == 8:
            return SearchTask(
                workload_key=key,
                target=logs.logged_target(target),
                target_host=logs.logged_target(host) if host else None,
                hardware_params=HardwareParams(*hardware) if len(head) > 2 else None,
                layout_rewrite_option=layout,
                task_inputs=list(map(str, names)),
            )
    raise FormatError("its task is damaged")


def parse(row: Any, origin: str = "") -> Pair:
    """Read a line's JSON, or raise `FormatError`."""
    match row:
        case {"i": [list(head), [_, list(steps)]], "v": version}:
            if version not in _VERSIONS:
                raise FormatError(f"it has version {version!r:.20}, and this release reads up to {_VERSIONS[-1]}")
            state = State(steps)
            for step in steps if state._record is None else ():
                check_form(step)
            costs, error, spent, time = logs.result_of(row.get("r"))
            message = state._record.message if state._record else ""
            return MeasureInput(_task(head), state), MeasureResult(costs, error, message, spent, time)
    raise FormatError("it is not an auto-scheduler record")


def load_record_from_string(record: str) -> Pair:
    """Read one line."""
    return parse(lines.json_of(record.removeprefix("\ufeff").encode()))


def load_records(filename: Any) -> Iterator[Pair]:
    """Return the trials in a log. A damaged line is skipped, with a warning."""
    return iter(logs.read_log(filename, parse))


def save_records(filename: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
    """Append trials to a log."""
    Path(filename).parent.mkdir(parents=True, exist_ok=True)
    for inp, result in zip(inputs, results, strict=True):
        lines.append_line(filename, dump_record_to_string(inp, result).rstrip())


class RecordToFile(MeasureCallback):
    """Appends each trial to a log."""

    def __init__(self, filename: Any) -> None:
        self.filename = os.fspath(filename)
        save_records(self.filename, [], [])

    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        save_records(self.filename, inputs, results)


class RecordReader:
    """Goes through a log's trials once."""

    def __init__(self, filename: Any) -> None:
        self.filename = filename

    @functools.cached_property
    def _rest(self) -> Iterator[Pair]:
        return load_records(self.filename)

    def __iter__(self) -> Iterator[Pair]:
        return self._rest

    def read_lines(self, max_lines: int | None = None, skip_lines: int = 0) -> tuple[list[Any], list[Any]]:
        """Return the inputs and the results of the next trials."""
        count = math.inf if max_lines in (None, -1) else skip_lines + (max_lines or 0)
        pairs: list[Pair] = []
        while len(pairs) < count and (pair := next(self._rest, None)):
            pairs.append(pair)
        return [inp for inp, _ in pairs[skip_lines:]], [result for _, result in pairs[skip_lines:]]


def best_among(pairs: Iterable[Pair], workload_key: str | None, target: Any, include_compatible: bool) -> Pair | None:
    """Return the fastest trial for a workload and a target. A smaller workload's time is scaled up to compete."""
    ranked = []
    for inp, result in pairs:
        factor = 1.0
        if workload_key not in (None, inp.task.workload_key):
            keys = map(decode_workload_key, (workload_key or "", inp.task.workload_key))
            factor = calc_workload_dis_factor(*keys)
            factor = factor if include_compatible or factor == 1 else math.inf
        far = 0 if target is None else logs.remoteness(inp.task.target, Target(target))
        if math.inf not in (far, factor) and not result.error_no:
            ranked.append(((far, factor * logs.mean_cost(result)), (inp, result)))
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


def load_best_record(
    filename: Any, workload_key: str | None = None, target: Any = None, include_compatible: bool = False
) -> Any:
    """Return the input and the result of a log's fastest trial, or two Nones."""
    return best_among(load_records(filename), workload_key, target, include_compatible) or (None, None)


def distill_record_file(in_file: Any, out_file: Any) -> None:
    """Write the fastest trial of each workload and target. Those that `out_file` holds already compete too."""
    pairs = logs.pairs_in([in_file, out_file if os.path.isfile(out_file) else ()], parse)
    best = logs.fastest_of_each(pairs, lambda inp: (inp.task.workload_key, str(inp.task.target)))
    with replacing(Path(out_file)) as scratch:
        scratch.write_text("".join(dump_record_to_string(*pair) for pair in best))
