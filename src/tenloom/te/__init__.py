"""Tensor expressions, which say what to compute, and schedules, which say how."""

from typing import Any

from tenloom.ir import functions as _functions
from tenloom.ir import ops as _ops
from tenloom.ir.expr import Expr as _Expr
from tenloom.ir.functions import *  # noqa: F403
from tenloom.te.axis import IterVar, reduce_axis, size_var, var
from tenloom.te.define import compute, placeholder
from tenloom.te.prim_func import create_prim_func
from tenloom.te.reduction import comm_reducer, max, min, sum
from tenloom.te.schedule import Schedule, create_schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor


def const(value: Any, dtype: Any = None) -> _Expr:
    """Return a constant. Without a dtype, an int is int32 and a float is float32."""
    return _ops.const(value, dtype)


__all__ = [
    "ComputeOp",
    "IterVar",
    "Operation",
    "PlaceholderOp",
    "Schedule",
    "Stage",
    "Tensor",
    "comm_reducer",
    "compute",
    "const",
    "create_prim_func",
    "create_schedule",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "size_var",
    "sum",
    "var",
]
__all__ += _functions.__all__
