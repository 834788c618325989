"""`tvm.tir.generic`: the operators as functions, of numbers or of tensors."""

from operator import add, floordiv
from operator import mul as multiply
from operator import sub as subtract
from operator import truediv as divide
from typing import Any

from tenloom.ir import vectors
from tenloom.te import Tensor

__all__ = ["add", "cast", "divide", "floordiv", "multiply", "subtract"]


def cast(src: Any, dtype: Any) -> Any:
    """Convert a number or a tensor."""
    return src.astype(dtype) if isinstance(src, Tensor) else vectors.cast(dtype, src)
