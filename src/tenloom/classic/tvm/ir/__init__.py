"""`tvm.ir`."""

import importlib
from typing import Any

from tenloom.classic.ir_spellings import PointerType, PrimType
from tenloom.classic.tvm.ir import base, container, expr, instrument, module, transform
from tenloom.classic.tvm.ir.base import *  # noqa: F403
from tenloom.classic.tvm.ir.container import Array, Map
from tenloom.classic.tvm.ir.expr import PrimExpr, Range
from tenloom.classic.tvm.ir.module import IRModule
from tenloom.ir.expr import Builtin

__all__ = [
    "Array", "IRModule", "Map", "Op", "PrimExpr", "Range", "base", "container", "expr", "instrument", "module",
    "transform",
]  # fmt: skip
__all__ += ["PointerType", "PrimType"]
__all__ += base.__all__


class _OpKind(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, importlib.import_module("tenloom.relay.operator").Operator)


class Op(metaclass=_OpKind):
    """The operators of graphs."""

    @staticmethod
    def get(op_name: str) -> Any:
        """Return an operator by its name, or a scalar function such as `tir.exp`."""
        if op_name.startswith("tir."):
            return Builtin({"tir.fabs": "abs"}.get(op_name, op_name.removeprefix("tir.")))
        return importlib.import_module("tenloom.relay.operator").get_operator(op_name)

    @staticmethod
    def list_op_names() -> list[str]:
        """Return the name of every operator."""
        return list(importlib.import_module("tenloom.relay.operator")._operators)


def __getattr__(name: str) -> Any:
    """Import the classes of graphs on first use."""
    if name in ("Attrs", "DictAttrs", "make_node"):
        return getattr(importlib.import_module(f"{__name__}.attrs"), name)
    if name == "register_op_attr":
        return importlib.import_module("tenloom.classic.tvm.relay._registered").register_op_attr
    if name in ("GlobalVar", "RelayExpr"):
        return getattr(importlib.import_module("tenloom.classic.tvm.relay.expr"), name)
    if name not in ("Type", "TensorType", "TupleType", "FuncType"):
        raise AttributeError(f"Tenloom has no tvm.ir.{name}. docs/classic.md lists what it has.")
    return getattr(importlib.import_module("tenloom.relay.types"), name)
