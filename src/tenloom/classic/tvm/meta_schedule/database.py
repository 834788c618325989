"""Databases, which hold Tenloom's own tuning records."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from tenloom.classic import absent
from tenloom.classic.options import USE_META_SCHEDULE
from tenloom.classic.tuning.logs import KernelRecords, refuse, require_among
from tenloom.classic.tvm.auto_scheduler.measure import Cost
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.search.records import Outcome, Record, append_record, read_records
from tenloom.search.sampled import PREFIX, replayed
from tenloom.search.workloads import target_key, workload_of_function
from tenloom.target.target import Target, resolve
from tenloom.tir.schedule import Schedule, Trace

__all__ = ["Database", "JSONDatabase", "MemoryDatabase", "TuningRecord", "Workload", "create"]


def function_of(mod: Any) -> PrimFunc:
    """Return a function, or the only one of a module."""
    functions = list(mod.values()) if isinstance(mod, IRModule) else [mod]
    if len(functions) != 1 or not isinstance(functions[0], PrimFunc):
        raise refuse("this is not one function of blocks", "Give a PrimFunc, or a module that has only one.")
    return functions[0]


class Workload(NamedTuple):
    """A function, as a module's `main`."""

    mod: IRModule


class TuningRecord:
    """A block schedule and its time. Those of a search ran and gave the right result."""

    def __init__(self, trace: Trace, workload: Workload, run_secs: Sequence[Any] | None = None, target: Any = None):
        if not run_secs:
            raise refuse("a tuning record needs the seconds that its schedule took", "Give run_secs.")
        seconds, function = (
            statistics.fmean(getattr(each, "value", each) for each in run_secs),
            function_of(workload.mod),
        )
        filed = workload_of_function(function), target_key(resolve(target).machine), f"{PREFIX}committed"
        self._record = Record(*filed, "main", Outcome.OK, {}, seconds=seconds, trace=trace.as_json(), time=time.time())

    @staticmethod
    def _of(record: Record) -> "TuningRecord":
        made = object.__new__(TuningRecord)
        made._record = record
        return made

    @property
    def run_secs(self) -> list[Cost]:
        """The mean time of a call."""
        return [Cost(self._record.seconds or 0)]

    @property
    def trace(self) -> Trace:
        """Its steps."""
        return Trace.from_json(self._record.trace)


class Database:
    """Records in memory. In its `with` block `relay.build` uses them, under `relay.backend.use_meta_schedule`."""

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._entered = contextlib.ExitStack()

    def _commit(self, record: Record) -> None:
        self._records.append(record)

    def _usable(self) -> Iterable[Record]:
        trials = [each for each in self._records if not each.winner and each.outcome is Outcome.OK]
        return (each for each in trials if each.space.startswith(PREFIX))

    def commit_workload(self, mod: Any) -> Workload:
        """Return what `get_top_k` takes."""
        return Workload(IRModule({"main": function_of(mod)}))

    def commit_tuning_record(self, record: TuningRecord) -> None:
        """Keep a schedule of your own, which is taken on trust."""
        self._commit(record._record)

    @staticmethod
    def create(kind: str = "json", *args: Any, **options: Any) -> "Database":
        """Return a new database of the kind "json" or "memory"."""
        require_among("kind", kind, ("json", "memory"))
        return (JSONDatabase if kind == "json" else Database)(*args, **options)

    def has_workload(self, mod: Any) -> bool:
        """Tell whether a function has been tuned."""
        return bool(self.get_top_k(self.commit_workload(mod), 1))

    def get_all_tuning_records(self) -> list[TuningRecord]:
        """Return the good trials of block schedules, in order."""
        return list(map(TuningRecord._of, self._usable()))

    def get_top_k(self, workload: Workload, top_k: int) -> list[TuningRecord]:
        """Return a function's fastest trials, the fastest first."""
        wanted = workload_of_function(function_of(workload.mod))
        found = [TuningRecord._of(each) for each in self._usable() if each.workload == wanted]
        return sorted(found, key=lambda each: each.run_secs)[:top_k]

    def query_tuning_record(self, mod: Any, target: Any, workload_name: str = "main") -> TuningRecord | None:
        """Return a function's best record on a target, of all the spaces that were searched."""
        workload, known = workload_of_function(function_of(mod)), KernelRecords(self._records, None)
        spaces = dict.fromkeys(each.space for each in self._usable())
        found = [known._best(workload, target_key(Target(target).machine), space) for space in spaces]
        return min((TuningRecord._of(each) for each in found if each), key=lambda each: each.run_secs, default=None)

    def query_schedule(self, mod: Any, target: Any, workload_name: str = "main") -> Schedule | None:
        """Return a function's best schedule on a target."""
        best = self.query_tuning_record(mod, target)
        return None if best is None else replayed(self.commit_workload(mod).mod, best._record.trace)

    def query_ir_module(self, mod: Any, target: Any, workload_name: str = "main") -> IRModule | None:
        """Return a function as its best schedule leaves it."""
        best = self.query_schedule(mod, target)
        return None if best is None else best.mod

    def __len__(self) -> int:
        return sum(not each.winner for each in self._records)

    def __enter__(self) -> Self:
        self._entered.enter_context(KernelRecords(self._records, USE_META_SCHEDULE))
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()


MemoryDatabase, create = Database, Database.create


class JSONDatabase(Database):
    """Records in a file. Each names its workload, so nothing is kept at `path_workload`."""

    def __init__(
        self,
        path_workload: Any = None,
        path_tuning_record: Any = None,
        *,
        work_dir: Any = None,
        allow_missing: bool = True,
    ) -> None:
        super().__init__()
        if path_tuning_record is None and work_dir is None:
            raise refuse("a JSONDatabase needs work_dir= or path_tuning_record=")
        self.path_tuning_record = os.fspath(path_tuning_record or Path(work_dir, "database_tuning_record.json"))
        if allow_missing and not (path := Path(self.path_tuning_record)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        self._records = read_records(self.path_tuning_record)

    def _commit(self, record: Record) -> None:
        append_record(self.path_tuning_record, record)
        super()._commit(record)


__getattr__ = absent.attributes(__name__)
