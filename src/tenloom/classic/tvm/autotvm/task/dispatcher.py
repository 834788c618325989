"""`tvm.autotvm.task.dispatcher`: the context that answers from logs, beside the others."""

import contextlib
from collections.abc import Hashable
from typing import Any, Self

from tenloom.classic.tuning.logs import KernelRecords, best_for, mean_cost, pairs_in, remoteness
from tenloom.classic.tvm.autotvm.task.contexts import (
    ApplyConfig,
    DispatchContext,
    FallbackContext,
    clear_fallback_cache,
    lookup_key,
)
from tenloom.classic.tvm.autotvm.task.parsing import parse
from tenloom.target.target import Target, resolve

__all__ = ["ApplyConfig", "ApplyHistoryBest", "DispatchContext", "FallbackContext", "clear_fallback_cache"]


class ApplyHistoryBest(DispatchContext):
    """Answers with the fastest of some records: logs, (input, result) pairs, or any iterables of them.

    Inside its `with` block, `relay.build` also takes the records of a model's kernels.
    """

    def __init__(self, records: Any) -> None:
        super().__init__()
        self._measured: dict[Hashable, list[tuple[Target, Any, Any]]] = {}
        self._assigned: dict[Hashable, list[tuple[Target, Any]]] = {}
        self._entered = contextlib.ExitStack()
        self.load(records)

    def load(self, records: Any) -> None:
        """Take more records into account."""
        for inp, result in pairs_in(records, parse):
            inp.config.cost = mean_cost(result)
            self._measured.setdefault(lookup_key(inp.task.workload), []).append(
                (Target(inp.target), result, inp.config)
            )

    def update(self, target: Any, workload: Any, cfg: Any) -> None:
        """Set a workload's configuration, whatever the records say."""
        self._assigned.setdefault(lookup_key(workload), []).insert(0, (resolve(target), cfg))

    def _query_inside(self, target: Target, workload: Any) -> Any:
        for assigned, config in self._assigned.get(lookup_key(workload), ()):
            if remoteness(assigned, target) < float("inf"):
                return config
        return best_for(target, self._measured.get(lookup_key(workload), ()))

    def __enter__(self) -> Self:
        measured = [(config._record, result) for each in self._measured.values() for _, result, config in each]
        self._entered.enter_context(KernelRecords.fastest(measured, None))
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
        super().__exit__()
