"""`tvm.contrib.graph_executor`."""

import json
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.spellings import renaming
from tenloom.classic.tvm.runtime._models import Library
from tenloom.classic.tvm.runtime._system_library import SystemLibrary
from tenloom.classic.tvm.runtime._written_graphs import WrittenLibrary
from tenloom.classic.tvm.runtime.executor import ExecutorWrapper
from tenloom.runtime import Module, cpu

__all__ = ["GraphModule", "create"]


class GraphModule(ExecutorWrapper):
    """Runs a model that `relay.build` compiled."""


def _create(graph_json_str: str, libmod: Any, device: Any) -> GraphModule:
    """Return an executor. A model's calls are compiled in, so its graph must be its own. Other modules take any."""
    if isinstance(libmod, SystemLibrary):
        libraries = (each for each in libmod.imported_modules if isinstance(each, Library))
        libmod = next((each for each in libraries if each.get_graph_json() == graph_json_str), libmod)
    if not isinstance(libmod, Module):
        what = f"a {type(libmod).__name__} is not a compiled module"
        raise ArgumentError.here(what, "Pass the library from relay.build, or a module from tvm.build.")
    try:
        graph = json.loads(graph_json_str)
    except (TypeError, ValueError) as error:
        raise ArgumentError.here(f"the graph is not JSON text: {error}") from None
    if not isinstance(libmod, Library):
        if any(each != cpu() for each in (device if isinstance(device, list | tuple) else [device])):
            raise ArgumentError.here("a graph of separate kernels runs only on the CPU", "Use relay.build.")
        libmod = WrittenLibrary(graph, libmod)
    elif graph != json.loads(libmod.get_graph_json()):
        what = "this graph is not the one that was compiled into the library"
        raise ArgumentError.here(what, "Take both from one relay.build.")
    return GraphModule(libmod.create(device))


create = renaming(_create, ctx="device")
