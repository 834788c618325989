"""Classic VTA's top level."""

import importlib
from types import ModuleType
from typing import Any, NoReturn

from tenloom.base.errors import TargetError
from tenloom.classic import paths
from tenloom.classic.vta import top as top  # It registers the templates that tuning logs name.
from tenloom.classic.vta.build_module import build, build_config, lower
from tenloom.classic.vta.environment import Environment, get_env
from tenloom.vta import programs

__version__ = "0.1.0"

__all__ = ["Environment", "build", "build_config", "get_env", "lower", "program_fpga", "programs", "reconfig_runtime"]


def program_fpga(remote: Any, bitstream: Any = None) -> NoReturn:
    """Refuse, since there is no hardware."""
    raise TargetError.here("Tenloom's VTA is simulated, so there is no FPGA to set up", 'Use TARGET "sim" or "tsim".')


reconfig_runtime = program_fpga


def __getattr__(name: str) -> ModuleType:
    """Import a submodule on first use, since programs write `vta.testing.x` after a bare `import vta`."""
    if name != "testing":
        raise AttributeError(f"Tenloom has no vta.{name}. docs/vta.md lists what it has.")
    return importlib.import_module(f"{__name__}.{name}")


paths.add_submodules(__name__, "rpc_client")
