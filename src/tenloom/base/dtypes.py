"""Element types. A dtype is its name, as a plain string."""

import functools
import math
from typing import Any

import numpy as np

from tenloom.base.errors import ProgramError

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
HALVES = ("float16", "bfloat16")
INTEGERS = SIGNED + UNSIGNED
BITS = {"bool": 8} | {name: int(name.lstrip("abfilnotu")) for name in INTEGERS + FLOATS}

# Models store these, one element to a byte as `ml_dtypes` does. No arithmetic is done in them.
NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")
NARROW_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "float4_e2m1fn": 4} | {
    f"float8_{form}": 8 for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
}

# Bits of precision, the implicit one included.
PRECISION = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}

_ALIASES = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": "bool"}


def canonical(dtype: Any) -> str:
    """Return the name of a dtype given as a string, a NumPy dtype or a scalar type."""
    if isinstance(dtype, str):
        name = _ALIASES.get(dtype, dtype)
    else:
        try:
            name = "None" if dtype is None else np.dtype(dtype).name  # To NumPy, None is float64.
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in BITS:
        raise ProgramError.here(f"unknown dtype {name!r}", f"The dtypes are: {', '.join(BITS)}.")
    return name


def storage(dtype: str) -> str:
    """Return the dtype in which compiled code takes a tensor: uint8 for the bit patterns of a narrow one."""
    return "uint8" if dtype in NARROW_BITS else dtype


def size_of(dtype: str) -> int:
    """Return the bytes that one element takes in memory."""
    return BITS[dtype] // 8


@functools.cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    """Return the NumPy dtype with the same memory layout."""
    if dtype == "bfloat16" or dtype in NARROW_BITS:
        import ml_dtypes  # Slow to import, and most programs never need it.

        element: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
        return element
    return np.dtype(dtype)


def integer_range(dtype: str) -> tuple[int, int]:
    """Return the least and greatest value of an integer or boolean dtype."""
    if dtype == "bool":
        return 0, 1
    bits = BITS.get(dtype) or NARROW_BITS[dtype]
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def wrap(value: int, dtype: str) -> int:
    """Reduce an integer to a dtype's range, as two's complement hardware does."""
    if dtype == "bool":
        return int(value != 0)
    low, high = integer_range(dtype)
    return (value - low) % (high - low + 1) + low


def truncation_type(dtype: str) -> str:
    """Return the dtype at whose limits a float saturates on its way to an integer dtype. It then wraps."""
    return dtype if BITS[dtype] >= 32 else "int32"


def largest_float(dtype: str) -> float:
    """Return the greatest finite value of a floating-point dtype."""
    precision = PRECISION[dtype]
    top_exponent = 2 ** (BITS[dtype] - precision - 1) - 1
    return math.ldexp(2.0 - 2.0 ** (1 - precision), top_exponent)


def promote(a: str, b: str) -> str:
    """Return the type of a mixed operation: float beats integer, then wider, then unsigned."""
    if a == b:
        return a
    if {a, b} == {"float16", "bfloat16"}:
        return "float32"
    return max(a, b, key=lambda name: (name in FLOATS, name != "bool", BITS[name], name in UNSIGNED))


def dlpack_code(dtype: str) -> int:
    """Return DLPack's type triple (kind, bits, lanes) packed into one little-endian word."""
    kind = {"bool": 6, "bfloat16": 4}.get(dtype, 2 if dtype in FLOATS else int(dtype in UNSIGNED))
    return kind | BITS[dtype] << 8 | 1 << 16
