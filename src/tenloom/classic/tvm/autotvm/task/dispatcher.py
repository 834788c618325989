"""The contexts in which a template finds its configuration."""

import contextlib
import logging
import types
from collections.abc import Hashable
from typing import Any, ClassVar, Self

from tenloom.classic.tuning.logs import KernelRecords, best_for, mean_cost, pairs_in, remoteness
from tenloom.classic.tvm.autotvm.task.space import FallbackConfigEntity
from tenloom.target.target import Target, resolve

logger = logging.getLogger("autotvm")

# `silent` turns the fallback warning off.
GLOBAL_SCOPE = types.SimpleNamespace(silent=False, in_tuning=False)


def _key(workload: Any) -> Hashable:
    return repr(workload)  # Symbolic sizes are compared by name.


class DispatchContext:
    """Answers with a configuration, or else asks the context around it."""

    current: ClassVar["DispatchContext"]
    warning_messages: ClassVar[set[str]] = set()

    def __init__(self) -> None:
        self._old_ctx: DispatchContext | None = None

    def _query_inside(self, target: Target, workload: Any) -> Any:
        return None

    def query(self, target: Any, workload: Any) -> Any:
        """Return the configuration for a workload on a target."""
        found = self._query_inside(resolve(target), workload)
        if found is not None:
            return found
        return (getattr(self, "_old_ctx", None) or DispatchContext.current).query(target, workload)

    def __enter__(self) -> Self:
        self._old_ctx, DispatchContext.current = DispatchContext.current, self
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._old_ctx is not None
        DispatchContext.current, self._old_ctx = self._old_ctx, None


class ApplyConfig(DispatchContext):
    """Answers with one configuration."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self._config, self.workload = config, None

    def _query_inside(self, target: Target, workload: Any) -> Any:
        self.workload = workload
        return self._config

    def update(self, target: Any, workload: Any, cfg: Any) -> None:
        """Answer with another."""
        self._config, self.workload = cfg, workload


class FallbackContext(DispatchContext):
    """Answers with a fallback configuration, the same one each time, and warns of it."""

    def __init__(self) -> None:
        super().__init__()
        self.memory: dict[Hashable, Any] = {}

    def _query_inside(self, target: Target, workload: Any) -> Any:
        key = str(target), _key(workload)
        if key not in self.memory:
            self.memory[key] = FallbackConfigEntity()
            message = (
                f"Cannot find config for target={target}, workload={workload}. "
                "A fallback configuration is used, which may bring great performance regression."
            )
            if not GLOBAL_SCOPE.silent and message not in DispatchContext.warning_messages:
                DispatchContext.warning_messages.add(message)
                logger.warning(message)
        return self.memory[key]

    def clear_cache(self, target: Any, workload: Any) -> None:
        """Forget a workload's configuration."""
        self.memory.pop((str(resolve(target)), _key(workload)), None)

    def update(self, target: Any, workload: Any, cfg: Any) -> None:
        """Set a workload's configuration."""
        self.memory[str(resolve(target)), _key(workload)] = cfg


DispatchContext.current = FallbackContext()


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
        from tenloom.classic.tvm.autotvm.record import parse

        for inp, result in pairs_in(records, parse):
            inp.config.cost = mean_cost(result)
            self._measured.setdefault(_key(inp.task.workload), []).append((Target(inp.target), result, inp.config))

    def update(self, target: Any, workload: Any, cfg: Any) -> None:
        """Set a workload's configuration, whatever the records say."""
        self._assigned.setdefault(_key(workload), []).insert(0, (resolve(target), cfg))

    def _query_inside(self, target: Target, workload: Any) -> Any:
        for assigned, config in self._assigned.get(_key(workload), ()):
            if remoteness(assigned, target) < float("inf"):
                return config
        return best_for(target, self._measured.get(_key(workload), ()))

    def __enter__(self) -> Self:
        measured = [(config._record, result) for each in self._measured.values() for _, result, config in each]
        self._entered.enter_context(KernelRecords.fastest(measured, None))
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
        super().__exit__()


def clear_fallback_cache(target: Any, workload: Any) -> None:
    """Make the next query for an untuned workload start from a new fallback configuration."""
    context: DispatchContext | None = DispatchContext.current
    while context is not None and not isinstance(context, FallbackContext):
        context = context._old_ctx
    if context is not None:
        context.clear_cache(target, workload)
