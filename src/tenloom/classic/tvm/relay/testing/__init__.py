"""`tvm.relay.testing`."""

import collections
from types import ModuleType
from typing import Any

import numpy as np

from tenloom.classic import absent
from tenloom.classic.paths import add_submodule, add_submodules, adopt
from tenloom.classic.tvm.relay import analysis, transform
from tenloom.classic.tvm.relay._gradients import check_grad, gradient
from tenloom.classic.tvm.relay._registered import TempOpAttr
from tenloom.classic.tvm.testing import enabled_targets
from tenloom.ir.passes import Pass
from tenloom.ir.stmt import IRModule
from tenloom.relay import testing as _testing
from tenloom.relay.expr import Expr, Function
from tenloom.runtime import NDArray, nd

ctx_list = enabled_targets


def run_opt_pass(expr: Expr, opt_pass: Pass | list[Pass]) -> Any:
    """Return a function or a value after a pass, or after each of a list."""
    module = IRModule({"main": expr._as_function()})
    for each in (transform.InferType(), *(opt_pass if isinstance(opt_pass, list) else [opt_pass])):
        module = each(module)
    return module["main"] if isinstance(expr, Function) else module["main"].body


def run_infer_type(expr: Expr) -> Any:
    """Return a function or a value, with every type in it inferred."""
    return run_opt_pass(expr, [])


def count_ops(expr: Expr) -> collections.Counter[str]:
    """Return how many calls of each operator a graph has."""
    return collections.Counter(analysis.list_op_freqs(expr))


def rand(dtype: str, *shape: int) -> NDArray:
    """Return an array of random numbers from 0 up to 1."""
    return nd.array(np.random.default_rng().random(shape).astype(dtype))


__all__ = ["TempOpAttr", "count_ops", "ctx_list", "enabled_targets", "rand", "run_infer_type", "run_opt_pass"]
__all__ += ["check_grad", "gradient"]
__all__ += adopt(__name__, _testing)
for _name in _testing.__all__:
    if isinstance(_part := getattr(_testing, _name), ModuleType):
        add_submodule(__name__, _name, _part)
add_submodules(__name__, "temp_op_attr")
__getattr__ = absent.attributes(__name__)
