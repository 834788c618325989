"""`tvm.te`."""

from tenloom import te as _te
from tenloom.classic.tvm.te import schedule, tensor
from tenloom.classic.tvm.te.tensor import TensorComputeOp
from tenloom.classic.tvm.tir import op as _op
from tenloom.classic.tvm.tir.expr import Select
from tenloom.classic.tvm.tir.op import add, exp10, multiply, subtract
from tenloom.te import *  # noqa: F403
from tenloom.te.tensor import TensorSlice

globals().update(const=_op.const, create_schedule=schedule.create_schedule)

__all__ = ["Select", "TensorComputeOp", "TensorSlice", "add", "exp10", "multiply", "schedule", "subtract", "tensor"]
__all__ += _te.__all__
