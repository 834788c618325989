"""`vta.testing`."""

from collections.abc import Callable
from typing import Any

from tenloom.classic import paths
from tenloom.classic.tvm import rpc
from tenloom.classic.vta.environment import Environment, get_env
from tenloom.classic.vta.testing import simulator

__all__ = ["run", "simulator"]


def run(run_func: Callable[[Environment, rpc.LocalSession], Any]) -> None:
    """Call a function with the environment and a session of this process."""
    run_func(get_env(), rpc.LocalSession())


paths.add_submodules(__name__, "utils util")
