"""Helpers for writing operators and their schedules."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.topi import tag
from tenloom.ir.expr import Expr, FloatImm
from tenloom.topi import sizes
from tenloom.topi.creation import listed
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import Size

__all__ = [
    "ceil_div", "const_matrix", "const_vector", "equal_const_int", "get_const_float", "get_const_int",
    "get_const_tuple", "get_float_tuple", "get_max_power2_factor", "get_shape", "is_dynamic_shape", "is_empty_shape",
    "nchw_pack_layout", "nchw_xc_layout", "prod", "ravel_index", "simplify", "traverse_inline", "unravel_index",
]  # fmt: skip

prod, ravel_index, ceil_div = sizes.volume, sizes.ravel, sizes.ceildiv


def simplify(expr: Any) -> Any:
    """Return an expression in its simplest form. Anything else passes through."""
    return Analyzer().simplify(expr) if isinstance(expr, Expr) else expr


def get_const_int(expr: Any) -> int:
    """Return the value of a constant integer."""
    return sizes.constant("get_const_int", "the argument", simplify(expr))


def get_const_float(expr: Any) -> float:
    """Return the value of a constant float."""
    value = simplify(expr)
    if not isinstance(value, float | FloatImm):
        raise ProgramError.here(f"get_const_float: {expr!r} is not a constant float")
    return float(value)


def equal_const_int(expr: Any, value: int) -> bool:
    """Tell whether an expression is a certain constant."""
    return sizes.same_size(expr, value)


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Size, ...]:
    """Return sizes with each constant as an int. Symbolic ones pass through."""
    return tuple(map(sizes.as_size, in_tuple))


def get_float_tuple(in_tuple: Iterable[Any]) -> tuple[float, ...]:
    """Return constant floats as Python's."""
    return tuple(map(get_const_float, in_tuple))


def is_dynamic_shape(shape: Iterable[Any]) -> bool:
    """Tell whether any size is symbolic."""
    return any(isinstance(size, Expr) for size in get_const_tuple(shape))


def is_empty_shape(shape: Iterable[Any]) -> bool:
    """Tell whether any size is the constant 0."""
    return 0 in get_const_tuple(shape)


def unravel_index(idx: Any, shape: Any) -> list[Any]:
    """Return the position that has a number in row-major order."""
    return sizes.unravel(idx, shape)


def get_shape(src_shape: Any, src_layout: str, dst_layout: str) -> tuple[Size, ...]:
    """Return the shape that a tensor has in another layout."""
    return tuple(DataLayout("get_shape", dst_layout).shape(DataLayout("get_shape", src_layout).sizes(src_shape)))


def nchw_pack_layout(layout_info: str) -> bool:
    """Tell whether a layout is NCHW with blocks of the batch and of the channels, as `NCHW2n8c` is."""
    return re.fullmatch(r"NCHW(\d*n\d*c|\d*c\d*n)", layout_info) is not None


def nchw_xc_layout(layout_info: str) -> bool:
    """Tell whether a layout is NCHW with only a block of the channels, as `NCHW8c` is."""
    return re.fullmatch(r"NCHW\d+c", layout_info) is not None


def get_max_power2_factor(n: int, max_value: int | None = None) -> int:
    """Return the greatest power of two that divides `n`, and is not above `max_value`."""
    factor = n & -n
    return factor if max_value is None else min(factor, 1 << max(max_value.bit_length() - 1, 0))


def const_vector(vector: Any, name: str = "const_vector") -> Any:
    """Make a tensor of a small array, by writing its elements into an expression."""
    array = np.asarray(vector)
    values, dtype = array.ravel().tolist(), array.dtype.name
    return te.compute(array.shape, lambda *at: listed(values, sizes.ravel(at, array.shape), dtype), name)


def const_matrix(matrix: Any, name: str = "const_matrix") -> Any:
    """Make a tensor of a small matrix, by writing its elements into an expression."""
    return const_vector(matrix, name)


def traverse_inline(s: te.Schedule, final_op: te.Operation, callback: Callable[[Any], None]) -> None:
    """Walk back from an operation through its injective stages, inlining them. `callback` gets each one met."""
    seen: set[te.Operation] = set()

    def visit(op: te.Operation) -> None:
        if op in seen:
            return
        seen.add(op)
        if tag.is_injective(op.tag):
            if op not in s.outputs:
                s[op].compute_inline()
            for tensor in op.input_tensors:
                if isinstance(tensor.op, te.ComputeOp):
                    visit(tensor.op)
        callback(op)

    visit(final_op)
