"""`tvm.tir.expr`: a class for each operator, to build nodes with and to test them with `isinstance`."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Load
from tenloom.ir.expr import Expr as PrimExpr
from tenloom.te import IterVar, Tensor
from tenloom.te.reduction import Reduce


class _NodeKind(type):
    matches: Callable[[Expr], bool]
    build: Callable[..., Expr]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Expr) and cls.matches(value)

    def __call__(cls, *args: Any) -> Expr:
        return cls.build(*args)


def _kind(name: str, matches: Callable[[Expr], bool], build: Callable[..., Expr]) -> type:
    return _NodeKind(name, (), {"matches": staticmethod(matches), "build": staticmethod(build)})


def _binary(name: str) -> type:
    return _kind(name, lambda expr: expr.op == name.lower(), functools.partial(ops.binary, name.lower()))


Add, Sub, Mul, Div, Mod = map(_binary, ("Add", "Sub", "Mul", "Div", "Mod"))
FloorDiv, FloorMod, Min, Max, And, Or = map(_binary, ("FloorDiv", "FloorMod", "Min", "Max", "And", "Or"))
EQ, NE, LT, LE, GT, GE = map(_binary, ("EQ", "NE", "LT", "LE", "GT", "GE"))
Not = _kind("Not", lambda expr: expr.op == "not", functools.partial(ops.unary, "not"))
Cast = _kind("Cast", lambda expr: expr.op == "cast", ops.cast)
Select = _kind("Select", lambda expr: expr.op == "select", functools.partial(ops.conditional, "select"))
IntImm = _kind(
    "IntImm",
    lambda expr: expr.op == "const" and expr.dtype not in dtypes.FLOATS,
    lambda dtype, value: ops.const(value, dtype),
)
FloatImm = _kind(
    "FloatImm",
    lambda expr: expr.op == "const" and expr.dtype in dtypes.FLOATS,
    lambda dtype, value: ops.const(value, dtype),
)
ProducerLoad = _kind(
    "ProducerLoad",
    lambda expr: isinstance(expr, Load) and isinstance(expr.source, Tensor),
    lambda tensor, at: tensor(*at),
)
BufferLoad = _kind(
    "BufferLoad",
    lambda expr: isinstance(expr, Load) and not isinstance(expr.source, Tensor),
    lambda buffer, at: buffer.vload(at),
)

__all__ = [
    "EQ", "GE", "GT", "LE", "LT", "NE", "Add", "And", "BufferLoad", "Cast", "Div", "FloatImm", "FloorDiv", "FloorMod",
    "IntImm", "IterVar", "Max", "Min", "Mod", "Mul", "Not", "Or", "PrimExpr", "ProducerLoad", "Reduce", "Select", "Sub",
]  # fmt: skip
