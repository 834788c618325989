"""`tvm.tir.function`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.classic.tvm.tir.stmt import stmt_seq
from tenloom.ir import stmt
from tenloom.ir.expr import Pointer, Var
from tenloom.ir.returns import result_dtype
from tenloom.tir import IndexMap, TensorIntrin
from tenloom.tir.ir_builder import BufferVar

__all__ = ["IndexMap", "PrimFunc", "TensorIntrin"]


def _parameter(given: Any, buffer_map: Mapping[Any, stmt.Buffer]) -> stmt.Buffer | Var:
    given = buffer_map.get(given, given)
    given = given.buffer if isinstance(given, BufferVar) else given.source if isinstance(given, Pointer) else given
    if not isinstance(given, stmt.Buffer | Var) or given.dtype == "handle":
        raise ProgramError.here(f"{given!r} cannot be a parameter", "Give a handle its buffer in buffer_map.")
    return given


def _function(
    params: Sequence[Any], body: Any, ret_type: Any = None, buffer_map: Any = None, attrs: Any = None
) -> stmt.PrimFunc:
    made = stmt.PrimFunc(
        tuple(_parameter(each, buffer_map or {}) for each in params), stmt_seq(body), (), dict(attrs or {})
    )
    if (declared := getattr(ret_type, "dtype", None)) not in (None, found := result_dtype(made)):
        raise ProgramError.here(f"the function is declared to return {declared}, but returns {found or 'nothing'}")
    return made


PrimFunc = node_kind("PrimFunc", lambda _: True, _function, stmt.PrimFunc)
