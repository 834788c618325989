"""`tvm.te.tensor`."""

from tenloom.te import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Tensor
from tenloom.te.tensor import TensorSlice

__all__ = ["ComputeOp", "ExternOp", "Operation", "PlaceholderOp", "ScanOp", "Tensor", "TensorSlice"]
