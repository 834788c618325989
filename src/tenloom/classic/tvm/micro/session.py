"""`tvm.micro.session`. Arrays stay on this machine, and each call sends its arguments to the board and back."""

import functools
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.classic.tvm.contrib.debugger import debug_executor
from tenloom.classic.tvm.micro.project import Transport
from tenloom.classic.tvm.runtime._c_library import CLibrary, all_sources
from tenloom.classic.tvm.runtime._models import Executor
from tenloom.classic.tvm.runtime.executor import AotModule
from tenloom.micro.boards import BoardError, Run
from tenloom.micro.boards.model import BoardFunction
from tenloom.runtime import Device, Module, cpu
from tenloom.runtime.c.sources import Sources

__all__ = [
    "Session", "SessionTerminatedError", "create_local_aot_executor", "create_local_debug_executor",
    "create_local_graph_executor",
]  # fmt: skip

SessionTerminatedError = BoardError


class SystemLibrary(Module):
    """The kernels of a project, each of which runs on its board."""

    def __init__(self, transport: Transport) -> None:
        def call(sources: Sources, *args: Any) -> Run:
            return transport.session_for(sources)._call(args)

        module = transport.module
        pairs = zip(module._functions, transport._project._sources, strict=True)
        functions: dict[str, Any] = {name: BoardFunction(functools.partial(call, sources)) for name, sources in pairs}
        self._artifacts, self._functions, self.entry_name = module._artifacts, functions, module.entry_name

    def __call__(self, *args: Any) -> None:
        self[self.entry_name](*args)

    def __repr__(self) -> str:
        return f"<Module on a board: {', '.join(self._functions)}>"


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
