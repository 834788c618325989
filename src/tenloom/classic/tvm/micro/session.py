"""`tvm.micro.session`. Arrays stay on this machine, and each call sends its arguments to the board and back."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.spellings import renaming
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.classic.tvm.contrib.debugger import debug_executor
from tenloom.classic.tvm.micro.project import Transport
from tenloom.classic.tvm.runtime._c_library import CLibrary, all_sources
from tenloom.classic.tvm.runtime._models import Executor
from tenloom.classic.tvm.runtime.executor import AotModule
from tenloom.micro.boards import BoardError, Run
from tenloom.runtime import BenchmarkResult, Device, cpu
from tenloom.runtime.device import require
from tenloom.search.records import SECONDS_A_COUNT
from tenloom.search.tuner import check_positive

__all__ = [
    "Session", "SessionTerminatedError", "create_local_aot_executor", "create_local_debug_executor",
    "create_local_graph_executor",
]  # fmt: skip

SessionTerminatedError = BoardError


class SystemLibrary:
    """The kernels of a project, by the names that they were built with."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._sources = dict(zip(transport.module._functions, transport._project._sources, strict=True))
        self.entry_name = transport.module.entry_name

    def _run(self, name: str, args: Sequence[Any]) -> Run:
        return self._transport.session_for(self._sources[name])._call(args)

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., None]:
        """Return a function that runs on the board. Nothing is imported, so `query_imports` finds no more."""
        self._transport.module[name]

        def call(*args: Any) -> None:
            self._run(name, args)

        return call

    __getitem__ = get_function

    def __call__(self, *args: Any) -> None:
        self._run(self.entry_name, args)

    def _time_evaluator(
        self, func_name: str, dev: Device | None = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., BenchmarkResult]:
        """Return a function that measures a kernel by the board's counter, with each count as a nanosecond."""
        self._transport.module[func_name]
        require(dev or cpu())
        check_positive(number=number, repeat=repeat)

        def mean(args: Sequence[Any]) -> float:
            end, runs = time.monotonic() + min_repeat_ms / 1000, [self._run(func_name, args)]
            while runs[0].unit == "nanoseconds" and (len(runs) < number or time.monotonic() < end):
                runs.append(self._run(func_name, args))
            return SECONDS_A_COUNT * statistics.mean(max(run.count, 1) for run in runs)

        return lambda *args: BenchmarkResult([mean(args) for _ in range(repeat)])

    time_evaluator = renaming(_time_evaluator, ctx="dev", device="dev")


class Session:
    """The connection to a project's board, for the length of a `with` block."""

    def __init__(self, transport_context_manager: Transport, session_name: str = "micro-rpc") -> None:
        if not isinstance(transport_context_manager, Transport):
            what = f"a session cannot connect through {transport_context_manager!r:.80}"
            raise ArgumentError.here(what, "Give it project.transport().")
        self.transport_context_manager, self.session_name = transport_context_manager, session_name
        self.device = self.context = cpu()

    def __enter__(self) -> "Session":
        self.transport_context_manager.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.transport_context_manager.__exit__(*exception)

    def get_system_lib(self) -> CLibrary | SystemLibrary:
        """Return the project's module, as one whose functions run on the board."""
        transport = self.transport_context_manager
        module = transport.module
        if not isinstance(module, CLibrary):
            return SystemLibrary(transport)
        [sources] = all_sources(module)
        return CLibrary(
            sources, module.libmod_name, module.notes, lambda arrays: transport.session_for(sources).run(arrays)
        )

    def create_aot_executor(self) -> Executor:
        """Return what `AotModule` wraps."""
        library = self.get_system_lib()
        if not isinstance(library, CLibrary):
            raise ArgumentError.here("this project holds kernels, not a model", "Call them through get_system_lib().")
        return library.create(self.device)


def create_local_graph_executor(graph_json_str: str, mod: Any, device: Device) -> Any:
    """Return a graph executor of `session.get_system_lib()`."""
    return graph_executor.create(graph_json_str, mod, device)


def create_local_debug_executor(graph_json_str: str, mod: Any, device: Device, dump_root: Any = None) -> Any:
    """Return a graph executor that reports what each layer takes, with each count as a nanosecond."""
    return debug_executor.create(graph_json_str, mod, device, dump_root)


def create_local_aot_executor(session: Session) -> AotModule:
    """Return an ahead-of-time executor of a session's model."""
    return AotModule(session.create_aot_executor())
