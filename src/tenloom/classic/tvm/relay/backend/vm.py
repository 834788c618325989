"""`tvm.relay.backend.vm`, also `tvm.relay.vm`."""

from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.relay import build_module
from tenloom.classic.tvm.runtime.vm import Executable
from tenloom.relay.functions import written_function

__all__ = ["VMCompiler", "compile"]


def compile(
    mod: Any, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
) -> Executable:
    """Compile a module's `main` for `VirtualMachine`."""
    return build_module.executable_of(written_function(mod), build_module._target(target, target_host), params)


class VMCompiler:
    """`compile`, a step at a time."""

    def __init__(self) -> None:
        self._params: dict[str, Any] = {}
        self._executable: Executable | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Make some inputs constants."""
        self._params |= params

    def get_params(self) -> dict[str, Any]:
        """Return the constants that were set."""
        return dict(self._params)

    def optimize(
        self, mod: Any, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Return a graph after every pass, and the constants that were set."""
        self.set_params(params or {})
        return build_module.optimize(mod, build_module._target(target, target_host), self._params)[0], self.get_params()

    def lower(self, mod: Any, target: Any = None, target_host: Any = None) -> None:
        """Compile a module."""
        self._executable = compile(mod, target, target_host, self._params)

    def get_exec(self) -> Executable:
        """Return what `lower` compiled."""
        if self._executable is None:
            raise ArgumentError.here("nothing is compiled yet", "Call lower.")
        return self._executable

    codegen = get_exec
