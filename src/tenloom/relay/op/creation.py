"""Operators that make tensors from numbers and positions."""

from typing import Any

from tenloom import topi
from tenloom.ir import ops
from tenloom.relay.op.defining import from_topi, shaped_by
from tenloom.relay.operator import operator
from tenloom.te import Tensor

__all__ = [
    "arange", "eye", "full", "full_like", "matrix_set_diag", "meshgrid", "ndarray_size", "one_hot", "ones", "ones_like",
    "shape_of", "trilu", "vector", "zeros", "zeros_like",
]  # fmt: skip

arange = from_topi("arange", topi.arange, static="start stop step")
eye = from_topi("eye", topi.eye, static="n m k")
vector = from_topi("vector", topi.vector, static="values")
full_like = from_topi("full_like", topi.full_like, "data")
meshgrid = from_topi("meshgrid", topi.meshgrid, "data")
ndarray_size = from_topi("ndarray_size", topi.ndarray_size, "data")
shape_of = from_topi("shape_of", topi.shape, "data")
one_hot = from_topi("one_hot", topi.one_hot, static="depth")
matrix_set_diag = from_topi("matrix_set_diag", topi.matrix_set_diag)
trilu = from_topi("trilu", topi.trilu)


@shaped_by("full", "shape")
def full(fill_value: Any, shape: Any = (), dtype: Any = "") -> Tensor:
    """Fill a shape with one value, by default in the value's dtype."""
    own = fill_value.dtype if isinstance(fill_value, Tensor) else ops.convert(fill_value).dtype
    return topi.full(shape, dtype or own, fill_value)


@shaped_by("zeros", "shape")
def zeros(shape: Any, dtype: Any = "float32") -> Tensor:
    """Fill a shape with zeros."""
    return topi.full(shape, dtype, 0)


@shaped_by("ones", "shape")
def ones(shape: Any, dtype: Any = "float32") -> Tensor:
    """Fill a shape with ones."""
    return topi.full(shape, dtype, 1)


@operator("zeros_like")
def zeros_like(data: Tensor) -> Tensor:
    """Return zeros in the shape and dtype of a tensor."""
    return topi.full_like(data, 0)


@operator("ones_like")
def ones_like(data: Tensor) -> Tensor:
    """Return ones in the shape and dtype of a tensor."""
    return topi.full_like(data, 1)
