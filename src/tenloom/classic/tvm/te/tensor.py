"""`tvm.te.tensor`."""

from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.te import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Tensor
from tenloom.te.tensor import TensorSlice

__all__ = ["ComputeOp", "ExternOp", "Operation", "PlaceholderOp", "ScanOp", "Tensor", "TensorComputeOp", "TensorSlice"]

TensorComputeOp = node_kind("TensorComputeOp", lambda op: op.called is not None, ComputeOp, ComputeOp)
