"""Tensor expressions, which say what to compute, and schedules, which say how."""

from tenloom.ir import functions as _functions
from tenloom.ir.functions import *  # noqa: F403
from tenloom.ir.vectors import const
from tenloom.te.axis import IterVar, reduce_axis, size_var, thread_axis, var
from tenloom.te.define import compute, placeholder, tag_scope
from tenloom.te.extern import ExternOp, extern
from tenloom.te.gradients.reverse import gradient
from tenloom.te.inlining import inline_elementwise, inline_injective
from tenloom.te.intrinsic import TensorIntrin, decl_tensor_intrin
from tenloom.te.layouts import AXIS_SEPARATOR
from tenloom.te.prim_func import create_prim_func
from tenloom.te.reduction import comm_reducer, max, min, sum
from tenloom.te.scan import ScanOp, scan
from tenloom.te.schedule import Schedule, create_schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor
from tenloom.te.trace import Trace

__all__ = [
    "AXIS_SEPARATOR",
    "ComputeOp",
    "ExternOp",
    "IterVar",
    "Operation",
    "PlaceholderOp",
    "ScanOp",
    "Schedule",
    "Stage",
    "Tensor",
    "TensorIntrin",
    "Trace",
    "comm_reducer",
    "compute",
    "const",
    "create_prim_func",
    "create_schedule",
    "decl_tensor_intrin",
    "extern",
    "gradient",
    "inline_elementwise",
    "inline_injective",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "tag_scope",
    "thread_axis",
    "var",
]
__all__ += _functions.__all__
