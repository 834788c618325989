"""`tvm.tir.buffer`."""

from dataclasses import replace
from typing import Any

from tenloom import tir
from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.tir.broadcasting import BroadcastName
from tenloom.tir import Buffer

__all__ = ["Buffer", "decl_buffer"]


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: Any = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> Buffer:
    """Declare a buffer. `data_alignment` is the caller's promise about its arrays, which no generated code needs."""
    if data is not None:
        raise ProgramError(f"{name} cannot be declared over a data pointer. Use T.match_buffer for a view.")
    if buffer_type not in ("", "default", "auto_broadcast"):
        raise ProgramError(f"{name} cannot be of the type {buffer_type!r}. The types are default and auto_broadcast.")
    made = tir.decl_buffer(shape, dtype, name, strides, elem_offset, scope, offset_factor)
    return replace(made, name=BroadcastName(name)) if buffer_type == "auto_broadcast" else made
