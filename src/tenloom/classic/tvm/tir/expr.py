"""`tvm.tir.expr`: a class for each operator, to build nodes with and to test them with `isinstance`."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom.base import dtypes
from tenloom.classic.tvm.tir import op
from tenloom.ir import expr as core
from tenloom.ir import ops, vectors, visit
from tenloom.ir.expr import Builtin, Expr, Load, SizeVar, StringImm
from tenloom.ir.expr import Expr as PrimExpr
from tenloom.te import IterVar, Tensor
from tenloom.te.reduction import Combiner as CommReducer
from tenloom.te.reduction import Reduce


class _NodeKind(type):
    base: type
    matches: Callable[[Any], bool]
    build: Callable[..., Any]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.base) and cls.matches(value)

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        keywords.pop("span", None)  # Errors find the user's line for themselves.
        return cls.build(*args, **keywords)


def node_kind(name: str, matches: Callable[[Any], bool], build: Callable[..., Any], base: type = Expr) -> type:
    """Return a class whose instances are the nodes that match, and which `build` makes."""
    return _NodeKind(name, (), {"base": base, "matches": staticmethod(matches), "build": staticmethod(build)})


def _binary(name: str) -> type:
    build = functools.partial(vectors.lanewise, functools.partial(ops.binary, name.lower()))
    return node_kind(name, lambda expr: expr.op == name.lower(), build)


class HandleVar(core.Var):
    """Stands for an array among the parameters of a `PrimFunc`, whose `buffer_map` then gives its buffer."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.dtype, self.is_index = "handle", False


def _variable(name: str, dtype: Any = "int32", **options: Any) -> core.Var:
    return HandleVar(name) if dtype == "handle" else core.Var(name, dtype, **options)


Add, Sub, Mul, Div, Mod = map(_binary, ("Add", "Sub", "Mul", "Div", "Mod"))
FloorDiv, FloorMod, Min, Max, And, Or = map(_binary, ("FloorDiv", "FloorMod", "Min", "Max", "And", "Or"))
EQ, NE, LT, LE, GT, GE = map(_binary, ("EQ", "NE", "LT", "LE", "GT", "GE"))
Not = node_kind("Not", lambda expr: expr.op == "not", functools.partial(ops.unary, "not"))
Cast = node_kind("Cast", lambda expr: expr.op == "cast", vectors.cast)
Select = node_kind(
    "Select",
    lambda expr: expr.op == "select",
    functools.partial(vectors.lanewise, functools.partial(ops.conditional, "select")),
)
IntImm = node_kind(
    "IntImm",
    lambda expr: expr.op == "const" and expr.dtype not in dtypes.FLOATS,
    lambda dtype, value: ops.const(value, dtype),
)
FloatImm = node_kind(
    "FloatImm",
    lambda expr: expr.op == "const" and expr.dtype in dtypes.FLOATS,
    lambda dtype, value: op.const(value, dtype),
)
Var: Any = node_kind("Var", lambda _: True, _variable, core.Var)
Call = node_kind(
    "Call", lambda expr: isinstance(expr.op, Builtin), lambda dtype, name, args: op.call_intrin(dtype, name, *args)
)
# No node is one of these: a stored vector is a loop, and an expression holds a value in place of its name.
Broadcast, Ramp, Shuffle = (
    node_kind(build.__name__.title(), lambda _: False, build)
    for build in (vectors.broadcast, vectors.ramp, vectors.shuffle)
)
Let = node_kind(
    "Let",
    lambda _: False,
    lambda var, value, body: visit.substitute(ops.convert(body), {var: ops.cast(var.dtype, value)}),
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
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "Broadcast",
    "BufferLoad",
    "Call",
    "Cast",
    "CommReducer",
    "Div",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "IterVar",
    "Let",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "PrimExpr",
    "ProducerLoad",
    "Ramp",
    "Reduce",
    "Select",
    "Shuffle",
    "SizeVar",
    "StringImm",
    "Sub",
    "Var",
]  # fmt: skip
