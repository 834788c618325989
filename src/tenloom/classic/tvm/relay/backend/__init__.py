"""`tvm.relay.backend`."""

from tenloom.classic.tvm.relay.backend._options import Executor, Runtime
from tenloom.classic.tvm.topi.paths import add_submodules

__all__ = ["Executor", "Runtime"]

add_submodules(__name__, "executor runtime")
