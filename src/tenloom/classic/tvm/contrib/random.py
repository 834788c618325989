"""`tvm.contrib.random`."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.runtime.nd import NDArray, from_dlpack
from tenloom.runtime.registry import register_func

__all__ = ["random_fill"]


def random_fill(array: Any) -> None:
    """Fill an array with values from 1 up to 10, so that narrow integers are never all zero."""
    if not hasattr(array, "__dlpack__"):
        raise ArgumentError(explain(f"random_fill fills an array, not a {type(array).__name__}", user_line()))
    filled = array if isinstance(array, NDArray) else from_dlpack(array)
    # The greatest value below 10 that the dtype holds: rounding must not reach 10.
    top = 10 - 2.0 ** (4 - dtypes.PRECISION.get(filled.dtype, 53))
    filled.copyfrom(np.random.default_rng().uniform(1, top, filled.shape))


for _name in ("random_fill", "random_fill_for_measure"):
    register_func(f"tvm.contrib.random.{_name}", random_fill, override=True)
