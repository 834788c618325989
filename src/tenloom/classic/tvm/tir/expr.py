"""`tvm.tir.expr`: a class for each operator, to build nodes with and to test them with `isinstance`."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Load, SizeVar, StringImm, Var
from tenloom.ir.expr import Expr as PrimExpr
from tenloom.te import IterVar, Tensor
from tenloom.te.reduction import Reduce


class _NodeKind(type):
    base: type
    matches: Callable[[Any], bool]
    build: Callable[..., Any]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.base) and cls.matches(value)

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        return cls.build(*args, **keywords)


def node_kind(name: str, matches: Callable[[Any], bool], build: Callable[..., Any], base: type = Expr) -> type:
    """Return a class whose instances are the nodes that match, and which `build` makes."""
    return _NodeKind(name, (), {"base": base, "matches": staticmethod(matches), "build": staticmethod(build)})


def _binary(name: str) -> type:
    return node_kind(name, lambda expr: expr.op == name.lower(), functools.partial(ops.binary, name.lower()))


Add, Sub, Mul, Div, Mod = map(_binary, ("Add", "Sub", "Mul", "Div", "Mod"))
FloorDiv, FloorMod, Min, Max, And, Or = map(_binary, ("FloorDiv", "FloorMod", "Min", "Max", "And", "Or"))
EQ, NE, LT, LE, GT, GE = map(_binary, ("EQ", "NE", "LT", "LE", "GT", "GE"))
Not = node_kind("Not", lambda expr: expr.op == "not", functools.partial(ops.unary, "not"))
Cast = node_kind("Cast", lambda expr: expr.op == "cast", ops.cast)
Select = node_kind("Select", lambda expr: expr.op == "select", functools.partial(ops.conditional, "select"))
IntImm = node_kind(
    "IntImm",
    lambda expr: expr.op == "const" and expr.dtype not in dtypes.FLOATS,
    lambda dtype, value: ops.const(value, dtype),
)
FloatImm = node_kind(
    "FloatImm",
    lambda expr: expr.op == "const" and expr.dtype in dtypes.FLOATS,
    lambda dtype, value: ops.const(value, dtype),
)
ProducerLoad = node_kind(
    "ProducerLoad",
    lambda expr: isinstance(expr, Load) and isinstance(expr.source, Tensor),
    lambda tensor, at: tensor(*at),
)
BufferLoad = node_kind(
    "BufferLoad",
    lambda expr: isinstance(expr, Load) and not isinstance(expr.source, Tensor),
    lambda buffer, at: buffer.vload(at),
)

__all__ = [
    "EQ", "GE", "GT", "LE", "LT", "NE", "Add", "And", "BufferLoad", "Cast", "Div", "FloatImm", "FloorDiv", "FloorMod",
    "IntImm", "IterVar", "Max", "Min", "Mod", "Mul", "Not", "Or", "PrimExpr", "ProducerLoad", "Reduce", "Select",
    "SizeVar", "StringImm", "Sub", "Var",
]  # fmt: skip
