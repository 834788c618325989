"""`tvm.relay.backend`."""

from tenloom.classic import absent
from tenloom.classic.paths import add_submodule, add_submodules
from tenloom.classic.tvm.relay.backend import te_compiler
from tenloom.classic.tvm.relay.backend._options import Executor, Runtime

__all__ = ["Executor", "Runtime", "te_compiler"]

add_submodules(__name__, "executor runtime")
add_submodule(__name__, "compile_engine", te_compiler)
__getattr__ = absent.attributes(__name__)
