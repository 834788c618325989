"""`tvm.topi.random`."""

from typing import Any

from tenloom.te import Tensor
from tenloom.topi import generators

__all__ = ["multinomial", "normal", "threefry_generate", "threefry_split", "uniform"]

multinomial, threefry_generate, threefry_split = generators.multinomial, generators.random_bits, generators.split_key


def uniform(gen: Tensor, low: Any, high: Any, out_shape: Any, out_dtype: str) -> list[Tensor]:
    """Return the next key, and numbers from `low` up to `high`."""
    return generators.uniform(gen, out_shape, out_dtype, low, high)


def normal(gen: Tensor, mean: Any, scale: Any, out_shape: Any, out_dtype: str) -> list[Tensor]:
    """Return the next key, and numbers from a normal distribution."""
    return generators.normal(gen, out_shape, out_dtype, mean, scale)
