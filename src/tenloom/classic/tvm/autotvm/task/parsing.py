"""From a line of AutoTVM's log to its task, its configuration and its result."""

from typing import Any

from tenloom.base.errors import FormatError
from tenloom.classic.tuning import logs
from tenloom.classic.tvm.autotvm.measure import MeasureInput, MeasureResult
from tenloom.classic.tvm.autotvm.task.space import ConfigEntity
from tenloom.classic.tvm.autotvm.task.task import Task
from tenloom.search.records import Record

AUTOTVM_LOG_VERSION = 0.2

_MOST_NESTING = 32

Pair = tuple[MeasureInput, MeasureResult]


def _is_argument(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list):
        return depth < _MOST_NESTING and all(_is_argument(each, depth + 1) for each in value)
    return not isinstance(value, dict)


def parse(row: Any, origin: str = "") -> Pair:
    """Read a line's JSON, or raise `FormatError`."""
    match row:
        case {"v": 0.1, "i": [target, name, args, keywords, _, {"i": index, "e": entities} as stored], "r": costs}:
            older = {"index": index, "code_hash": stored.get("c"), "entity": entities}
            return parse({"input": [target, name, args, keywords], "config": older, "result": costs}, origin)
        case {"version": int() | float() as version} if version > AUTOTVM_LOG_VERSION:
            raise FormatError(f"it has version {version}, and this release reads up to {AUTOTVM_LOG_VERSION}")
        case {"input": [str(target), str(name), list(args), dict()], "config": stored} if _is_argument(args):
            config, result = ConfigEntity.from_json_dict(stored), MeasureResult(*logs.result_of(row.get("result")))
            config.cost = logs.mean_cost(result)
            config._record = Record.from_json(row["tenloom"], origin) if "tenloom" in row else None
            return MeasureInput(logs.logged_target(target), Task(name, args), config), result
    raise FormatError("it is not an AutoTVM record")
