"""`tvm.relay.backend.graph_executor_codegen`."""

from typing import Any

from tenloom.classic.tvm.relay import build_module
from tenloom.ir.stmt import IRModule

__all__ = ["GraphExecutorCodegen"]


class GraphExecutorCodegen:
    """Compiles functions for a target. `mod` is the module that holds them, or None."""

    def __init__(self, mod: IRModule | None, target: Any) -> None:
        self._module, self._target = mod, target

    def codegen(self, ir_module: Any = None, func: Any = None) -> tuple[str, dict[Any, IRModule], dict[str, Any]]:
        """Return a function's graph as JSON, its kernels' loops by target, and its constants."""
        factory = build_module.build(next(x for x in (func, ir_module, self._module) if x is not None), self._target)
        return factory.get_graph_json(), factory.lowered_ir_mods, factory.get_params()
