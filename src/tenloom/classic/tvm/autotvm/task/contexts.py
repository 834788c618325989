"""The contexts in which a template finds its configuration."""

import logging
import types
from collections.abc import Hashable
from typing import Any, ClassVar, Self

from tenloom.classic.tvm.autotvm.task.space import FallbackConfigEntity
from tenloom.target.target import Target, resolve

logger = logging.getLogger("autotvm")

# `silent` turns the fallback warning off.
GLOBAL_SCOPE = types.SimpleNamespace(silent=False, in_tuning=False)


def lookup_key(workload: Any) -> Hashable:
    """Return what a workload is looked up by."""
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
        found = self._query_inside(resolve(None) if target is None else Target(target), workload)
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
        key = str(target), lookup_key(workload)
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
        self.memory.pop((str(resolve(target)), lookup_key(workload)), None)

    def update(self, target: Any, workload: Any, cfg: Any) -> None:
        """Set a workload's configuration."""
        self.memory[str(resolve(target)), lookup_key(workload)] = cfg


DispatchContext.current = FallbackContext()


def clear_fallback_cache(target: Any, workload: Any) -> None:
    """Make the next query for an untuned workload start from a new fallback configuration."""
    context: DispatchContext | None = DispatchContext.current
    while context is not None and not isinstance(context, FallbackContext):
        context = context._old_ctx
    if context is not None:
        context.clear_cache(target, workload)
