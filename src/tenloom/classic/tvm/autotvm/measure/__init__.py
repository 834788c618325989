"""`tvm.autotvm.measure`: builders and runners. Every candidate's result is checked, unless a runner says not to."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.classic import paths
from tenloom.classic.tuning import bench
from tenloom.classic.tuning.logs import MeasureErrorNo, refuse
from tenloom.classic.tuning.measuring import Building, Running, machine_of, refuse_given
from tenloom.classic.tvm.rpc import request_remote
from tenloom.search.jobs import Failure
from tenloom.target import gpu
from tenloom.target.machine import host
from tenloom.target.target import Target

__all__ = [
    "BuildResult", "Builder", "LocalBuilder", "LocalRunner", "MeasureErrorNo", "MeasureInput", "MeasureResult",
    "RPCRunner", "Runner", "create_measure_batch", "measure_option", "request_remote", "set_cuda_target_arch",
]  # fmt: skip

_REASONS = {
    "build_kwargs": 'It may hold "build_option", with options of a PassContext.',
    "runtime": "Give a relay.backend.Runtime.",
    "module_loader": "Workers load object code directly, and a board takes a tvm.micro.AutoTvmModuleLoader.",
}


class MeasureInput(NamedTuple):
    """A candidate."""

    target: Any
    task: Any
    config: Any


class MeasureResult(NamedTuple):
    """The seconds that a call took in each repeat or, after an error, its message."""

    costs: Any
    error_no: int
    all_cost: float
    timestamp: float


class BuildResult(NamedTuple):
    """A compiled candidate: its library, and the shape and dtype of each argument."""

    filename: Any
    arg_info: Any
    error: Any
    time_cost: float


def _makers(inputs: Sequence[MeasureInput]) -> list[Callable[[], bench.Job]]:
    for each in inputs:
        machine_of(Target(each.target))  # A target with no back end is an error, not a failed trial.
    return [functools.partial(each.task._job, each.config, Target(each.target)) for each in inputs]


def _target_of(inputs: Sequence[MeasureInput]) -> Target | None:
    return Target(inputs[0].target) if inputs else None


def _result(measured: bench.Measurement) -> MeasureResult:
    return MeasureResult(measured.costs or (measured.message,), measured.error_no, measured.spent, measured.time)


class _Stage:
    n_parallel: int | None = None

    def __init__(self, timeout: float = 10, n_parallel: int | None = None) -> None:
        self.timeout, self.n_parallel = timeout, n_parallel

    def set_task(self, task: Any, build_kwargs: Any = None) -> None:
        """Learn which task is about to be tuned."""
        self.task, self.build_kwargs = task, build_kwargs


class Builder(_Stage):
    """The base of a builder of your own, which defines `build(measure_inputs)`."""


class Runner(_Stage):
    """The base of a runner of your own, which defines `run(measure_inputs, build_results)`."""

    def get_build_kwargs(self) -> dict[str, Any]:
        """Return what the builder's `set_task` is given."""
        return {}


class LocalBuilder(Building, Builder):
    """Compiles in `n_parallel` worker processes, which is what `do_fork` asks for."""

    def __init__(
        self,
        timeout: float = 10,
        n_parallel: int | None = None,
        build_kwargs: Any = None,
        build_func: Any = "default",
        do_fork: bool = False,
        runtime: Any = None,
    ) -> None:
        others = dict(build_kwargs or {})
        self.config = others.pop("build_option", {})
        refuse_given(self, _REASONS, build_kwargs=others, runtime=None if str(runtime) in ("cpp", "crt") else runtime)
        super().__init__(timeout, n_parallel, build_func)
        self._context()  # An unknown option is refused now.

    def build(self, measure_inputs: Sequence[MeasureInput]) -> list[BuildResult | MeasureResult]:
        """Return a library for each candidate, or the result that tells why there is none."""
        return [
            _result(bench.Measurement.failed(each))
            if isinstance(each, Failure)
            else BuildResult(each[0], tuple((tuple(map(int, arg.shape)), arg.dtype) for arg in each[1]), None, each[2])
            for each in bench.export(self, _makers(measure_inputs), _target_of(measure_inputs))
        ]


class LocalRunner(Running, Runner):
    """Times in a worker process on this machine. `ref_input` may be set to an array for each argument."""

    ref_input: Sequence[Any] | None = None

    def __init__(
        self,
        timeout: float = 10,
        number: int = 4,
        repeat: int = 3,
        min_repeat_ms: float = 0,
        cooldown_interval: float = 0.1,
        enable_cpu_cache_flush: bool = False,
        module_loader: Any = None,
        check_correctness: bool = True,
    ) -> None:
        self.board = getattr(module_loader, "board", None)
        refuse_given(self, _REASONS, module_loader=None if self.board else module_loader)
        super().__init__(timeout, number, repeat, min_repeat_ms, cooldown_interval, enable_cpu_cache_flush)
        self.check_correctness = check_correctness

    def _bench(self, builder: Building | None, target: Target | None) -> bench.Bench:
        return bench.Bench(builder, self, self.check_correctness, dict(enumerate(self.ref_input or ())), target)

    def run(self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[Any]) -> list[MeasureResult]:
        """Check and time the candidates that were built."""
        pairs = list(zip(measure_inputs, build_results, strict=True))
        with self._bench(None, _target_of(measure_inputs)) as running:
            ran = iter(running.measure_all(_makers([each for each, built in pairs if isinstance(built, BuildResult)])))
        return [_result(next(ran)) if isinstance(built, BuildResult) else built for _, built in pairs]


class RPCRunner(LocalRunner):
    """Builds and times on the Dask cluster at `host` and `port`, on the workers that have the resource `key`."""

    def __init__(
        self,
        key: str | None,
        host: str | None = None,
        port: int | None = None,
        priority: int = 1,
        timeout: float = 10,
        n_parallel: int | None = None,
        *timing: Any,
        **options: Any,
    ) -> None:
        super().__init__(timeout, *timing, **options)
        if self.board is not None:
            raise refuse("a board is measured from this machine, not through a cluster", "Use a LocalRunner.")
        self._reach(key, host, port, priority)
        self.n_parallel = n_parallel


def measure_option(builder: Any, runner: Any) -> dict[str, Any]:
    """Pair a builder with a runner. Either may be `"local"`."""
    option = {
        "builder": LocalBuilder() if builder == "local" else builder,
        "runner": LocalRunner() if runner == "local" else runner,
    }
    for name, method in (("builder", "build"), ("runner", "run")):
        if not hasattr(option[name], method):
            raise refuse(f"the {name} is {option[name]!r:.80}", f'Give "local", or an object with the method {method}.')
    return option


class _Named:
    """Answers, ahead of the runtime, which GPU is present."""

    def __init__(self, arch: str) -> None:
        self._gpu = gpu.describe("cuda", {"arch": arch}, gpu.present("cuda"))

    def __call__(self, kind: str) -> gpu.Gpu | None:
        return self._gpu if kind == "cuda" else None


def set_cuda_target_arch(arch: str | None) -> None:
    """Set the architecture of `cuda` targets that have no `-arch`. None goes back to the GPU that is present."""
    if not isinstance(arch, str | None):
        raise refuse(f"the architecture is {arch!r:.80}", 'Give one, such as "sm_80".')
    gpu.PROBES[:] = [probe for probe in gpu.PROBES if not isinstance(probe, _Named)]
    if arch is not None:
        gpu.PROBES.insert(0, _Named(arch))


Report = Callable[[MeasureInput, MeasureResult], None]


def batch_size(option: Mapping[str, Any]) -> int:
    """Return how many candidates to propose at a time."""
    return int(option["runner"].n_parallel or 2 * (option["builder"].n_parallel or host().cores))


@contextlib.contextmanager
def measuring(task: Any, option: Mapping[str, Any]) -> Iterator[Callable[[Sequence[MeasureInput], Report], None]]:
    """Yield a function that measures candidates and reports on each. Its workers last as long as the block."""
    builder, runner = option["builder"], option["runner"]
    runner.set_task(task)
    builder.set_task(task, runner.get_build_kwargs())

    def in_two_steps(inputs: Sequence[MeasureInput], report: Report) -> None:
        for each, result in zip(inputs, runner.run(inputs, builder.build(inputs)), strict=True):
            report(each, result)

    def at_once(inputs: Sequence[MeasureInput], report: Report) -> None:
        running.measure(_makers(inputs), lambda number, measured: report(inputs[number], _result(measured)))

    with builder._context() if getattr(builder, "config", None) else contextlib.nullcontext():
        if type(builder).build is not LocalBuilder.build or type(runner).run is not LocalRunner.run:
            yield in_two_steps
            return
        with runner._bench(builder, task.target and Target(task.target)) as running:
            yield at_once


def create_measure_batch(task: Any, option: Mapping[str, Any]) -> Callable[[Sequence[MeasureInput]], list[Any]]:
    """Return a function from candidates to their results."""

    def measure_batch(measure_inputs: Sequence[MeasureInput]) -> list[MeasureResult]:
        results: list[MeasureResult] = []
        with measuring(task, option) as measure:
            measure(measure_inputs, lambda _, result: results.append(result))
        return results

    vars(measure_batch)["n_parallel"] = batch_size(option)
    return measure_batch


paths.add_submodules(__name__, "measure measure_methods")
