"""`tvm.contrib.graph_executor`."""

import json
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.spellings import renaming
from tenloom.classic.tvm.runtime._models import Library
from tenloom.classic.tvm.runtime._system_library import SystemLibrary
from tenloom.classic.tvm.runtime.executor import ExecutorWrapper

__all__ = ["GraphModule", "create"]


class GraphModule(ExecutorWrapper):
    """Runs a model that `relay.build` compiled."""


def _create(graph_json_str: str, libmod: Any, device: Any) -> GraphModule:
    """Return an executor of a library. The order of calls is compiled in, so the graph must be the library's own."""
    if isinstance(libmod, SystemLibrary):
        libraries = (each for each in libmod.imported_modules if isinstance(each, Library))
        libmod = next((each for each in libraries if each.get_graph_json() == graph_json_str), libmod)
    if not isinstance(libmod, Library):
        what = f"a {type(libmod).__name__} is not a compiled model, and a graph cannot be made of separate kernels"
        raise ArgumentError.here(what, "Pass the library from relay.build.")
    try:
        graph = json.loads(graph_json_str)
    except (TypeError, ValueError) as error:
        raise ArgumentError.here(f"the graph is not JSON text: {error}") from None
    if graph != json.loads(libmod.get_graph_json()):
        what = "this graph is not the one that was compiled into the library"
        raise ArgumentError.here(what, "Take both from one relay.build.")
    return GraphModule(libmod.create(device))


create = renaming(_create, ctx="device")
