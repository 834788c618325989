"""Classic builders and runners, as settings for the engine."""

import os
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from tenloom.base.context import PassContext
from tenloom.classic.tuning.logs import refuse, require_among
from tenloom.classic.tvm.contrib.utils import TempDirectory
from tenloom.driver.backends import accelerator_of
from tenloom.micro.boards import Board
from tenloom.micro.boards.tuning import BoardPool
from tenloom.search.cluster import Cluster, ClusterPool
from tenloom.search.jobs import Timing
from tenloom.search.laboratory import Options
from tenloom.search.pools import Pool
from tenloom.search.simulated import SimulatedPool
from tenloom.search.tuner import check_positive
from tenloom.target.machine import Machine
from tenloom.target.target import Target


def refuse_given(owner: object, reasons: Mapping[str, str], **options: Any) -> None:
    """Refuse those of some options that are set, each for its reason."""
    for name, value in options.items():
        if value:
            raise refuse(f"{type(owner).__name__} cannot use {name}={value!r:.80}", reasons[name])


class Building:
    """How candidates are compiled."""

    config: Mapping[str, Any] = MappingProxyType({})  # Added to that of the enclosing `PassContext`.

    def __init__(self, timeout: float, n_parallel: int | None, build_func: Any = "default") -> None:
        check_positive(timeout=timeout, n_parallel=n_parallel)
        if build_func != "default" and getattr(build_func, "output_format", "") != "model-library-format":
            raise refuse(f"build_func is {build_func!r:.80}", "Workers load object code directly. Leave it out.")
        self.timeout, self.n_parallel = timeout, n_parallel

    def _context(self) -> PassContext:
        now = PassContext.current()
        return PassContext(
            now.opt_level, now.required_pass, now.disabled_pass, now.instruments, {**now.config, **self.config}
        )

    @cached_property
    def _folder(self) -> TempDirectory:
        """Holds the libraries that `build` returns."""
        return TempDirectory()


class Running:
    """How and where candidates are timed."""

    cluster: Cluster | None = None
    board: Board | None = None  # For C. By default, the one that suits the target.

    def __init__(
        self, timeout: float, number: int, repeat: int, min_repeat_ms: float, cooldown: float, flush: bool
    ) -> None:
        check_positive(timeout=timeout, number=number, repeat=repeat)
        if min(min_repeat_ms, cooldown) < 0:
            raise refuse("min_repeat_ms and the time to cool down cannot be negative")
        self.timeout, self.number, self.repeat, self.min_repeat_ms = timeout, number, repeat, min_repeat_ms
        self.cooldown_interval, self.enable_cpu_cache_flush = cooldown, flush

    def _reach(self, key: str | None, host: str | None, port: int | None, priority: int) -> None:
        """Take a tracker's address as that of a Dask scheduler, and a device's key as a resource of its workers."""
        require_among("priority", priority, [1])
        self.key, self.host = key, host or os.environ.get("TVM_TRACKER_HOST")
        self.port = port or os.environ.get("TVM_TRACKER_PORT")
        if not self.host or not self.port:
            raise refuse("an RPCRunner needs the host and the port of a Dask scheduler")
        self.cluster = Cluster(f"{'' if '://' in self.host else 'tcp://'}{self.host}:{self.port}", key or None)

    def _timing(self) -> Timing:
        seconds, flush = self.min_repeat_ms / 1000, self.enable_cpu_cache_flush
        return Timing(self.number, self.repeat, seconds, adaptive=False, flush=flush, cooldown=self.cooldown_interval)


def machine_of(target: Target) -> Machine:
    """Return the machine that a target's programs are called on. An accelerator's is its host."""
    return target.machine if accelerator_of(target) is None else target.host_machine


def engine_settings(
    builder: Building | None, runner: Running | None, *, check: bool = True, seed: int = 0, target: Target | None = None
) -> tuple[Options, Pool]:
    """Return the engine's options and a pool. Without a builder or a runner, the engine's own ways apply."""
    options = Options(
        check,
        runner._timing() if runner else Timing(),
        builder.timeout if builder else Options.build_timeout,
        runner.timeout if runner else Options.run_timeout,
        seed,
    )
    if target is not None and (accelerator := accelerator_of(target)) is not None:
        if runner is not None and (runner.cluster is not None or runner.board is not None):
            raise refuse(
                f"{target.kind.name} is simulated in this process", "Use a LocalRunner, with no module_loader."
            )
        return options, SimulatedPool(target, accelerator)
    if runner is not None and runner.cluster is not None:
        return options, ClusterPool(runner.cluster)
    board, timeout = (runner.board, runner.timeout) if runner else (None, None)
    return options, BoardPool(board, timeout, builder.n_parallel if builder else None)


def setting(name: str, given: Any, kind: Any) -> Any:
    """Return a builder or a runner, or None for `"local"`."""
    if isinstance(given, kind):
        return given
    if given != "local":
        raise refuse(f"the {name} is {given!r:.80}", f'Give "local", or one of the {name}s that come with this tuner.')
    return None
