"""Contractions."""

from collections.abc import Sequence
from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi
from tenloom.relay.operator import operator
from tenloom.te import Tensor

__all__ = ["einsum", "matmul", "tensordot"]

matmul = from_topi("matmul", topi.matmul, "a", "b", "transpose_a", "transpose_b")
tensordot = from_topi("tensordot", topi.tensordot)


@operator("einsum")
def einsum(data: Sequence[Tensor], equation: str) -> Any:
    """Contract a list of tensors as NumPy's `einsum` does."""
    return topi.einsum(equation, *data)
