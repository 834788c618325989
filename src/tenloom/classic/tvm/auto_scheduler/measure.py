"""Builders and runners, and what passes between them."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenloom.classic.tuning import bench
from tenloom.classic.tuning.hints import unused
from tenloom.classic.tuning.logs import MeasureErrorNo, require_among
from tenloom.classic.tuning.measuring import Building, Running
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.search.jobs import Failure

__all__ = [
    "BuildResult", "LocalBuilder", "LocalRPCMeasureContext", "LocalRunner", "MeasureCallback", "MeasureErrorNo",
    "MeasureInput", "MeasureResult", "PythonBasedMeasureCallback", "RPCRunner", "recover_measure_input",
]  # fmt: skip


class MeasureInput(NamedTuple):
    """A candidate."""

    task: Any
    state: State


class Cost(float):
    """Seconds a call."""

    @property
    def value(self) -> float:
        """The plain number."""
        return float(self)


class MeasureResult:
    """What came of a candidate."""

    def __init__(self, costs: Sequence[Any], error_no: int, error_msg: Any, all_cost: float, timestamp: float) -> None:
        self.costs, self.error_no, self.error_msg = list(map(Cost, costs)), int(error_no), error_msg or ""
        self.all_cost, self.timestamp = float(all_cost), float(timestamp)

    @staticmethod
    def _of(measured: bench.Measurement) -> "MeasureResult":
        return MeasureResult(measured.costs or [1e10], *measured[1:])

    def __repr__(self) -> str:
        costs = ", ".join(f"{cost:.4g}" for cost in self.costs)
        outcome = f"error_no:{self.error_no}, error_msg:{self.error_msg}" if self.error_no else f"cost:[{costs}]"
        return f"MeasureResult({outcome}, all_cost:{self.all_cost:.2f}, Tstamp:{self.timestamp:.2f})"


class BuildResult(NamedTuple):
    """A compiled candidate's library and arguments, or the reason that there is none."""

    filename: str
    args: Sequence[Any]
    error_no: int
    error_msg: str
    time_cost: float


class MeasureCallback:
    """The base of callbacks. `callback` is called after each trial."""

    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Take note of some trials."""


PythonBasedMeasureCallback = MeasureCallback


def recover_measure_input(inp: MeasureInput, rebuild_state: bool = False) -> MeasureInput:
    """Return a logged candidate with its computation, and if asked with its state's stages."""
    dag = inp.task.compute_dag
    return MeasureInput(inp.task, dag.infer_bound_from_state(inp.state) if rebuild_state else inp.state)


def _job(task: Any, state: State) -> bench.Job:
    schedule, args = task.compute_dag.apply_steps_from_state(state, task.layout_rewrite_option)
    return bench.Job.scheduled(task.workload_key, schedule, args, task.target.machine)


def _makers(inputs: Sequence[MeasureInput]) -> list[Callable[[], bench.Job]]:
    return [functools.partial(_job, *each) for each in inputs]


class LocalBuilder(Building):
    """Compiles in `n_parallel` worker processes."""

    def __init__(self, timeout: float = 15, n_parallel: int | None = None, build_func: Any = "default") -> None:
        super().__init__(timeout, n_parallel, build_func)

    @unused(verbose=[0])
    def build(self, measure_inputs: Sequence[MeasureInput], verbose: int = 1) -> list[BuildResult]:
        """Compile some candidates."""
        return [
            BuildResult("", (), bench.Measurement.failed(each).error_no, each.message, 0)
            if isinstance(each, Failure)
            else BuildResult(each[0], each[1], 0, "", each[2])
            for each in bench.export(self, _makers(measure_inputs))
        ]


class LocalRunner(Running):
    """Times in a worker process on this machine."""

    def __init__(
        self,
        timeout: float = 10,
        number: int = 3,
        repeat: int = 1,
        min_repeat_ms: float = 100,
        cooldown_interval: float = 0.0,
        enable_cpu_cache_flush: bool = False,
        device: int = 0,
    ) -> None:
        require_among("device", device, [0])
        super().__init__(timeout, number, repeat, min_repeat_ms, cooldown_interval, enable_cpu_cache_flush)

    @unused(verbose=[0])
    def run(
        self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[BuildResult], verbose: int = 1
    ) -> list[MeasureResult]:
        """Check and time the candidates that were built."""
        pairs = list(zip(measure_inputs, build_results, strict=True))
        with bench.Bench(None, self) as running:
            ran = iter(running.measure_all(_makers([each for each, built in pairs if not built.error_no])))
        return [
            MeasureResult._of(bench.Measurement((), *built[2:], time.time()) if built.error_no else next(ran))
            for _, built in pairs
        ]


class RPCRunner(LocalRunner):
    """Builds and times on the Dask cluster at `host` and `port`, on every worker that has the resource `key`."""

    @unused("n_parallel")
    def __init__(
        self,
        key: str | None,
        host: str,
        port: int,
        priority: int = 1,
        n_parallel: int = 1,
        *timing: Any,
        **options: Any,
    ) -> None:
        super().__init__(*timing, **options)
        self._reach(key, host, port, priority)


class LocalRPCMeasureContext:
    """Its `runner` is a local one. Candidates always run apart from the tuner, so no server is started."""

    @unused("priority", "n_parallel")
    def __init__(
        self,
        priority: int = 1,
        n_parallel: int = 1,
        timeout: float = 10,
        number: int = 3,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *timing: Any,
        **options: Any,
    ) -> None:
        self.runner = LocalRunner(timeout, number, repeat, min_repeat_ms, *timing, **options)
