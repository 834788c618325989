"""`meta_schedule.runner` and `.builder`: settings for the engine's workers."""

from typing import Any, NamedTuple

from tenloom.classic import absent
from tenloom.classic.tuning.logs import require_among
from tenloom.classic.tuning.measuring import Building, Running

__all__ = ["EvaluatorConfig", "LocalBuilder", "LocalRunner", "RPCConfig", "RPCRunner"]


class EvaluatorConfig(NamedTuple):
    """How a candidate is timed."""

    number: int = 3
    repeat: int = 1
    min_repeat_ms: float = 100
    enable_cpu_cache_flush: bool = False


class RPCConfig(NamedTuple):
    """A Dask scheduler, and the resource of the workers that time candidates."""

    tracker_host: str | None = None
    tracker_port: Any = None
    tracker_key: str | None = None
    session_priority: int = 1
    session_timeout_sec: float = 10


class LocalBuilder(Building):
    """Compiles in worker processes."""

    def __init__(self, *, max_workers: int | None = None, timeout_sec: float = 30.0) -> None:
        super().__init__(timeout_sec, max_workers)


class LocalRunner(Running):
    """Times in a worker process on this machine."""

    def __init__(
        self,
        timeout_sec: float = 30.0,
        evaluator_config: EvaluatorConfig | None = None,
        cooldown_sec: float = 0.0,
        alloc_repeat: int = 1,
    ) -> None:
        require_among("alloc_repeat", alloc_repeat, [1])
        number, repeat, min_repeat_ms, flush = evaluator_config or EvaluatorConfig()
        super().__init__(timeout_sec, number, repeat, min_repeat_ms, cooldown_sec, flush)


class RPCRunner(LocalRunner):
    """Builds and times on a Dask cluster."""

    def __init__(
        self,
        rpc_config: RPCConfig | None = None,
        evaluator_config: EvaluatorConfig | None = None,
        cooldown_sec: float = 0.0,
    ) -> None:
        host, port, key, priority, timeout = rpc_config or RPCConfig()
        super().__init__(timeout, evaluator_config, cooldown_sec)
        self._reach(key, host, port, priority)


__getattr__ = absent.attributes(__name__)
