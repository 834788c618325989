"""`tvm.relay.backend.vm`, also `tvm.relay.vm`."""

from collections.abc import Mapping
from typing import Any

from tenloom.classic.tvm.relay import build_module
from tenloom.classic.tvm.runtime.vm import Executable

__all__ = ["compile"]


def compile(
    mod: Any, target: Any = None, target_host: Any = None, params: Mapping[str, Any] | None = None
) -> Executable:
    """Compile a module's `main` for `VirtualMachine`."""
    return Executable(build_module.build(mod, target, target_host, params=params))
