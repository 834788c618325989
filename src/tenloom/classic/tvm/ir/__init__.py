"""`tvm.ir`."""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.ir_spellings import PointerType, PrimType
from tenloom.classic.paths import add_submodules, imported
from tenloom.classic.spellings import stands_for
from tenloom.classic.tvm.ir import base, container, expr, instrument, module, transform
from tenloom.classic.tvm.ir.base import *  # noqa: F403
from tenloom.classic.tvm.ir.container import Array, Map
from tenloom.classic.tvm.ir.expr import PrimExpr, Range
from tenloom.classic.tvm.ir.module import IRModule
from tenloom.ir.expr import Builtin
from tenloom.ir.stmt import PrimFunc

__all__ = [
    "Array", "BaseFunc", "IRModule", "Map", "Op", "PointerType", "PrimExpr", "PrimType", "Range", "base", "container",
    "expr", "instrument", "module", "transform",
]  # fmt: skip
__all__ += base.__all__

# Graphs are slow to import, so their names come on first use, each from its module.
_OF_GRAPHS = {
    "ir.attrs": "Attrs DictAttrs make_node",
    "relay.op": "register_op_attr",
    "relay": "FuncType GlobalVar IncompleteType RelayExpr TensorType TupleType Type",
}


@stands_for(lambda value: isinstance(value, (Builtin, imported("relay.op").Operator)))
def Op(op_name: str) -> Any:
    """An operator of graphs, or a scalar function such as `tir.exp`."""
    if op_name.startswith("tir."):
        return Builtin({"tir.fabs": "abs"}.get(op_name, op_name.removeprefix("tir.")))
    return imported("relay.op").get(op_name)


Op.get, Op.list_op_names = Op, lambda: imported("relay._macros").names()


@stands_for(lambda value: isinstance(value, (PrimFunc, imported("relay").Function)))
def BaseFunc() -> None:
    """A function of loops, or a graph."""
    raise TypeError("make a PrimFunc or a relay.Function")


def __getattr__(name: str) -> Any:
    home = next((path for path, names in _OF_GRAPHS.items() if name in names.split()), None)
    return absent.attributes(__name__)(name) if home is None else getattr(imported(home), name)


add_submodules(__name__, "function op tensor_type type")
