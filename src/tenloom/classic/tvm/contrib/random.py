"""`tvm.contrib.random`."""

from typing import Any

import numpy as np

from tenloom import te, tir
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.classic.spellings import renaming
from tenloom.runtime.nd import NDArray, from_dlpack
from tenloom.runtime.registry import register_func

__all__ = ["normal", "randint", "random_fill", "uniform"]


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


def _drawing(name: str, method: str, default_dtype: str) -> Any:
    def fill(first: Any, second: Any, out: Any) -> None:
        out.copyfrom(getattr(np.random.default_rng(), method)(first, second, out.shape))

    def draw(first: Any, second: Any, size: Any, dtype: str = default_dtype) -> Any:
        """Return a tensor that is drawn anew at each call of its kernel, as NumPy's function of this name does."""
        return te.extern(
            size,
            [],
            lambda ins, outs: tir.call_packed(f"tvm.contrib.random.{name}", first, second, outs[0]),
            dtype=dtype,
        )

    register_func(f"tvm.contrib.random.{name}", fill)
    return draw


randint = renaming(_drawing("randint", "integers", "int32"), low="first", high="second")
uniform = renaming(_drawing("uniform", "uniform", "float32"), low="first", high="second")
normal = renaming(_drawing("normal", "normal", "float32"), loc="first", scale="second")
