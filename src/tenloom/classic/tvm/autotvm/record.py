"""AutoTVM's log. A line for a model's kernel also holds, under `tenloom`, the record that `relay.build` applies."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tenloom.base.files import replacing
from tenloom.classic import tvm
from tenloom.classic.tuning import logs
from tenloom.classic.tvm.autotvm.measure import MeasureInput, MeasureResult
from tenloom.classic.tvm.autotvm.task.dispatcher import ApplyHistoryBest
from tenloom.classic.tvm.autotvm.task.parsing import AUTOTVM_LOG_VERSION, Pair, parse
from tenloom.search import lines

__all__ = [
    "AUTOTVM_LOG_VERSION", "ApplyHistoryBest", "decode", "encode", "load_from_buffer", "load_from_file",
    "measure_str_key", "pick_best",
]  # fmt: skip

_FAILED = (1e9,)


def require_json(protocol: str) -> None:
    """Refuse any other way of writing a log."""
    if protocol != "json":
        raise logs.refuse(f"a log cannot be {protocol!r}", 'Nothing is pickled. Use "json".')


def measure_str_key(inp: MeasureInput, include_config: bool = True) -> str:
    """Return a text that identifies a candidate, or only its task."""
    return f"{inp.target}{inp.task.name}{inp.task.args}{inp.task.kwargs}{inp.config if include_config else ''}"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "value", str(value))


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    """Return a trial's line."""
    require_json(protocol)
    row = {
        "input": [str(inp.target), inp.task.name, inp.task.args, inp.task.kwargs],
        "config": inp.config.to_json_dict(),
        "result": [_FAILED if result.error_no else result.costs, result.error_no, result.all_cost, result.timestamp],
        "version": AUTOTVM_LOG_VERSION,
        "tvm_version": tvm.__version__,
    }
    if inp.config._record is not None and not result.error_no:
        row["tenloom"] = replace(inp.config._record, seconds=logs.mean_cost(result)).to_json()
    return json.dumps(row, default=_plain)


def decode(row: str, protocol: str = "json") -> Pair:
    """Read one line."""
    require_json(protocol)
    return parse(lines.json_of(row.removeprefix("\ufeff").encode()))


def load_from_file(filepath: Any) -> Iterator[Pair]:
    """Return the trials in a log, given by its path or open. A damaged line is skipped, with a warning."""
    return iter(logs.read_log(filepath, parse))


load_from_buffer = load_from_file


def pick_best(in_file: Any, out_file: Any) -> None:
    """Write the fastest trial of each workload and target. Those that `out_file` holds already compete too."""
    pairs = logs.pairs_in([in_file, out_file if logs.is_path(out_file) and os.path.isfile(out_file) else ()], parse)
    best = logs.fastest_of_each(pairs, lambda inp: measure_str_key(inp, include_config=False))
    text = "".join(encode(*pair) + "\n" for pair in best)
    if logs.is_path(out_file):
        with replacing(Path(os.fsdecode(out_file))) as scratch:
            scratch.write_text(text)
    else:
        out_file.write(text)
