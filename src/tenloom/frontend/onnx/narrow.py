"""Tensors of narrow dtypes, such as float8 and int4. A graph holds their bit patterns, one to a uint8.

A constant of one stays a NumPy array until an operator takes it. Anything else is a `Narrow`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import dtype_of
from tenloom.frontend.tensors import cast

# These only move elements, so they work on bit patterns.
MOVING_OPERATORS = frozenset(
    ["Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"]
)
MEASURING_OPERATORS = frozenset(["Shape", "Size"])


@dataclass(frozen=True, eq=False)
class Narrow:
    """A tensor's bit patterns, and the dtype that they stand for."""

    bits: relay.Expr
    dtype: str


def narrow_dtype(value: Any) -> str | None:
    """Return a value's dtype if that is a narrow one."""
    name = str(value.dtype) if isinstance(value, Narrow | np.ndarray) else None
    return name if name in dtypes.NARROW_BITS else None


def element_dtype(value: Any) -> str:
    """Return the dtype of a tensor, narrow or not."""
    return narrow_dtype(value) or dtype_of(as_computable(value))


def bits_of(value: Any) -> Any:
    """Return the bit patterns of a narrow tensor, and any other value as it is."""
    if narrow_dtype(value) is None:
        return value
    return value.bits if isinstance(value, Narrow) else relay.Constant(value.view(np.uint8))


def from_bits(bits: relay.Expr, dtype: str) -> Any:
    """Return the tensor of a dtype whose storage this is."""
    return Narrow(bits, dtype) if dtype in dtypes.NARROW_BITS else bits


def as_computable(value: Any) -> relay.Expr:
    """Return a tensor. A narrow one is widened to int8 or float32, which changes no value."""
    if isinstance(value, relay.Expr):
        return value
    dtype = narrow_dtype(value)
    if dtype is None:
        raise UnsupportedError(f"its input is {getattr(value, 'dtype', 'a sequence')}, not a tensor of real numbers")
    bits = bits_of(value)
    if isinstance(bits, relay.Constant):
        wide = np.int8 if dtype in dtypes.NARROW_INTEGERS else np.float32
        return relay.Constant(bits.numpy().view(dtypes.to_numpy(dtype)).astype(wide))
    return relay.decode_narrow(bits, dtype)


def converted(value: Any, dtype: str, saturate: bool = True, rounding: str = "up") -> Any:
    """Convert a tensor from any dtype to any other."""
    if narrow_dtype(value) == dtype:
        return value
    if dtype not in dtypes.NARROW_BITS:
        return cast(as_computable(value), dtype)
    return Narrow(relay.encode_narrow(as_computable(value), dtype, saturate, rounding), dtype)


def on_bits(op_type: str, inputs: Sequence[Any], convert: Callable[[list[Any]], Sequence[Any]]) -> Sequence[Any]:
    """Apply an operator that moves or measures a narrow tensor, which is its first input."""
    dtype, data = narrow_dtype(inputs[0]), inputs if op_type == "Concat" else inputs[:1]
    if dtype is None or any(narrow_dtype(each) != dtype for each in data):
        raise ProgramError(f"its inputs must have one dtype, but have {' and '.join(map(element_dtype, data))}")
    results = convert([*map(bits_of, data), *inputs[len(data) :]])
    return results if op_type in MEASURING_OPERATORS else [Narrow(each, dtype) for each in results]
