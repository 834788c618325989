"""`tvm.te`."""

from tenloom import te as _te
from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.te import operation, schedule, tensor
from tenloom.classic.tvm.te.operation import extern_primfunc
from tenloom.classic.tvm.te.tensor import TensorComputeOp
from tenloom.classic.tvm.tir import op as _op
from tenloom.classic.tvm.tir.expr import Select
from tenloom.classic.tvm.tir.op import add, exp10, multiply, subtract
from tenloom.te import *  # noqa: F403
from tenloom.te.tensor import TensorSlice

globals().update(const=_op.const, create_schedule=schedule.create_schedule, all=vars(_op)["all"], any=vars(_op)["any"])
globals().update(compute=operation.compute, create_prim_func=operation.create_prim_func)

__all__ = [
    "Select",
    "TensorComputeOp",
    "TensorSlice",
    "add",
    "exp10",
    "extern_primfunc",
    "multiply",
    "schedule",
    "subtract",
    "tensor",
]
__all__ += _te.__all__

add_submodules(__name__, "tag tensor_intrin")
__getattr__ = absent.attributes(__name__)
