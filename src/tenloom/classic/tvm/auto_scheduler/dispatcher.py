"""`ApplyHistoryBest`."""

import contextlib
from typing import Any, Self

from tenloom.base.context import PassContext
from tenloom.classic.options import USE_AUTO_SCHEDULER
from tenloom.classic.tuning.logs import KernelRecords, pairs_in
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.auto_scheduler.measure_record import Pair, best_among, parse

__all__ = ["ApplyHistoryBest", "is_auto_scheduler_enabled"]


def is_auto_scheduler_enabled() -> bool:
    """Tell whether the current `PassContext` asks for the auto-scheduler's records."""
    return bool(PassContext.current()._option(USE_AUTO_SCHEDULER))


class ApplyHistoryBest:
    """In its `with` block, `relay.build` takes each kernel's fastest record, under `relay.backend.use_auto_scheduler`.

    `records` are logs or (input, result) pairs, of which the first `n_lines` count.
    """

    def __init__(self, records: Any, n_lines: int | None = None, include_compatible: bool = False) -> None:
        self.include_compatible = include_compatible
        self._pairs: list[Pair] = []
        self._entered = contextlib.ExitStack()
        self.load(records, n_lines)

    def load(self, records: Any, n_lines: int | None = None) -> None:
        """Take more records into account."""
        self._pairs += pairs_in(records, parse)[:n_lines]

    def query(self, target: Any, workload_key: str, *description: Any, **described: Any) -> State | None:
        """Return the best state for a workload, or with `include_compatible` for one that it is a multiple of."""
        found = best_among(self._pairs, workload_key, target, False)
        found = found or best_among(self._pairs, workload_key, target, self.include_compatible)
        return found[0].state if found else None

    def __enter__(self) -> Self:
        measured = [(inp.state._record, result) for inp, result in self._pairs]
        self._entered.enter_context(KernelRecords.fastest(measured, USE_AUTO_SCHEDULER))
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
