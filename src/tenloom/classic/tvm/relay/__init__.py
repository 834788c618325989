"""`tvm.relay`."""

from tenloom.classic import absent
from tenloom.classic.paths import add_submodule, adopt
from tenloom.classic.tvm.contrib import graph_executor as _executor  # noqa: F401  (Programs count on this import.)
from tenloom.classic.tvm.relay import analysis, backend, base, build_module, expr, expr_functor, op, qnn, transform, ty
from tenloom.classic.tvm.relay.backend import graph_executor_codegen as _codegen  # noqa: F401  (It needs no import.)
from tenloom.classic.tvm.relay.backend import vm
from tenloom.classic.tvm.relay.base import *  # noqa: F403
from tenloom.classic.tvm.relay.build_module import build, build_config, create_executor, optimize
from tenloom.classic.tvm.relay.expr import *  # noqa: F403
from tenloom.classic.tvm.relay.expr_functor import *  # noqa: F403
from tenloom.classic.tvm.relay.scope_builder import ScopeBuilder
from tenloom.classic.tvm.relay.ty import *  # noqa: F403
from tenloom.classic.tvm.runtime import params as _params
from tenloom.classic.tvm.runtime.params import load_param_dict, save_param_dict

__all__ = [
    "ScopeBuilder", "analysis", "backend", "build", "build_config", "build_module", "create_executor", "expr",
    "expr_functor", "load_param_dict", "op", "optimize", "qnn", "save_param_dict", "transform", "ty", "vm",
]  # fmt: skip
__all__ += [*base.__all__, *expr.__all__, *expr_functor.__all__, *ty.__all__, *adopt(__name__, op)]

for _name, _module in {"function": expr, "image": op.image, "nn": op.nn, "param_dict": _params, "vm": vm}.items():
    add_submodule(__name__, _name, _module)
for _name in ("algorithm", "annotation", "random", "reduce", "tensor", "vision"):
    add_submodule(__name__, _name, getattr(op, _name))


def __getattr__(name: str) -> object:
    """Import the larger submodules on first use."""
    if name in ("fromtext", "parse", "parse_expr"):
        return getattr(__getattr__("parser"), name)
    return absent.attributes(__name__)(name)
