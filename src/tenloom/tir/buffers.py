"""Declaring buffers."""

from collections.abc import Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Var
from tenloom.ir.stmt import Buffer, checked_scope


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    offset_factor: int = 0,
) -> Buffer:
    """Declare a buffer, to bind to a tensor or to describe an intrinsic's operand.

    Without `strides` it must be dense. Its offset must be zero, unless `offset_factor` says what it may
    be a multiple of, or `elem_offset` gives it a variable.
    """
    extents = ops.convert_shape(shape, name)
    steps = tuple(ops.convert_index(stride, f"a stride of {name}") for stride in strides or ())
    if steps and len(steps) != len(extents):
        raise ProgramError.here(f"{name} has {len(extents)} dimensions and {len(steps)} strides")
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset") if offset_factor else ZERO
    offset = ops.convert_index(elem_offset, f"the offset of {name}")
    dtype = dtypes.canonical("float32" if dtype is None else dtype)
    return Buffer(name, extents, dtype, checked_scope(scope or "global"), (), steps, offset, max(1, offset_factor))
