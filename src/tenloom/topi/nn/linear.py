"""Fully connected layers and batches of matrix products."""

from typing import Any

from tenloom.te import Tensor
from tenloom.topi.products import matrix_product
from tenloom.topi.sizes import as_sizes, axis_of, need_rank, need_same, refuse, same_shape, shapes
from tenloom.topi.stages import BROADCAST, define

__all__ = ["batch_matmul", "bias_add", "dense", "matmul"]


def bias_add(data: Tensor, bias: Tensor, axis: Any = 1) -> Tensor:
    """Add a bias vector along one axis."""
    along = axis_of("bias_add", axis, data)
    need_rank("bias_add", bias, 1)
    need_same("bias_add", f"the size of axis {along}", data.shape[along], bias.shape[0], data, bias)
    return define(data.shape, lambda at: data(*at) + bias(at[along]).astype(data.dtype), "T_bias_add", BROADCAST)


def _letters(transpose_a: bool, transpose_b: bool) -> str:
    return "NT"[bool(transpose_a)] + "NT"[bool(transpose_b)]


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """Matrix multiplication (GEMM) of matrices or batches of them, plus an optional bias on each row."""
    letters = _letters(transpose_a, transpose_b)
    name = "dense" if letters == "NT" else "matmul"
    product = matrix_product(
        name, tensor_a, tensor_b, transpose_a, transpose_b, out_dtype or tensor_a.dtype, f"T_matmul_{letters}", name
    )
    return product if bias is None else bias_add(product, bias, -1)


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None) -> Tensor:
    """Fully connected layer: return `data @ weight.T + bias`, for a weight of shape (out, in)."""
    need_rank("dense", weight, 2)
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """Multiply (batch, M, K) by (batch, N, K). A batch of 1 broadcasts. `oshape`, if given, is checked."""
    for operand in (tensor_a, tensor_b):
        need_rank("batch_matmul", operand, 3)
    stage, dtype = f"T_batch_matmul_{_letters(transpose_a, transpose_b)}", out_dtype or tensor_a.dtype
    result = matrix_product("batch_matmul", tensor_a, tensor_b, transpose_a, transpose_b, dtype, stage, "batch_matmul")
    if oshape is not None and not same_shape(result.shape, as_sizes(oshape)):
        raise refuse("batch_matmul", f"{shapes(tensor_a, tensor_b)} give {list(result.shape)}, not {list(oshape)}")
    return result
