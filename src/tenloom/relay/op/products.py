"""Contractions and determinants."""

from collections.abc import Sequence
from typing import Any

from tenloom import topi
from tenloom.base import dtypes
from tenloom.relay.expr import Expr
from tenloom.relay.op.creation import ones
from tenloom.relay.op.defining import from_topi
from tenloom.relay.op.transform import reshape
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.topi.elimination import eliminate
from tenloom.topi.sizes import as_size, as_sizes, constant, refuse, volume

__all__ = ["det", "einsum", "matmul", "tensordot"]

matmul = from_topi("matmul", topi.matmul, "a", "b", "transpose_a", "transpose_b")
tensordot = from_topi("tensordot", topi.tensordot)
_eliminate = from_topi("eliminate", eliminate)


@operator("einsum")
def einsum(data: Sequence[Tensor], equation: str) -> Any:
    """Contract a list of tensors as NumPy's `einsum` does."""
    return topi.einsum(equation, *data)


def det(data: Expr) -> Expr:
    """Return the determinants of a stack of square matrices of floats. Each step of the elimination is a call."""
    shape, dtype = as_sizes(data.checked_type.shape), data.checked_type.dtype
    if len(shape) < 2 or shape[-1] != shape[-2] or dtype not in dtypes.FLOATS:
        raise refuse("det", f"{data.checked_type} does not hold square matrices of floats")
    batch, size = shape[:-2], constant("det", "the size of a matrix", shape[-1])
    if 0 in shape:
        return ones(batch, dtype)
    count = as_size(volume(batch))
    rest: Expr = reshape(data, [count, size, size])
    result: Expr = ones([count], dtype)
    for _ in range(size - 1):
        rest, pivot = _eliminate(rest)
        result = result * pivot
    return reshape(result * reshape(rest, [count]), batch)
