"""`tvm.topi.sparse`: products with a placeholder from `tvm.contrib.sparse`."""

from typing import Any

from tenloom import topi
from tenloom.te import Tensor
from tenloom.topi.sparse import sparse_dense

__all__ = ["csrmm", "csrmv", "dense"]


def csrmm(a: Any, b: Tensor, c: Tensor | None = None) -> Any:
    """Return `a @ b` for a sparse `a`, with an element of `c` added to each row."""
    product = sparse_dense(topi.transpose(b), a.data, a.indices, a.indptr, sparse_lhs=True)
    return product if c is None else topi.nn.bias_add(product, c, 0)


csrmv = csrmm


def dense(data: Any, weight: Any, bias: Tensor | None = None) -> Any:
    """Return `data @ weight.T + bias`, where one of the two is sparse."""
    other, matrix = (data, weight) if isinstance(data, Tensor) else (weight, data)
    product = sparse_dense(other, matrix.data, matrix.indices, matrix.indptr, sparse_lhs=matrix is data)
    return product if bias is None else topi.nn.bias_add(product, bias, 1)
