"""`tvm.tir.expr`: a class for each operator, to build nodes with and to test them with `isinstance`."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.classic.ir_spellings import PointerType, PrimType
from tenloom.classic.tvm.tir import op
from tenloom.ir import expr as core
from tenloom.ir import ops, vectors, visit
from tenloom.ir.expr import Builtin, Expr, Load, SizeVar, StringImm
from tenloom.ir.expr import Expr as PrimExpr
from tenloom.te import Tensor
from tenloom.te.reduction import Combiner as CommReducer
from tenloom.te.reduction import Reduce


class _NodeKind(type):
    base: type
    matches: Callable[[Any], bool]
    build: Callable[..., Any]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.base) and cls.matches(value)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(cls.base, name)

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
    if not isinstance(name, str):
        raise ProgramError.here(f"the name of a variable is text, not {name!r}")
    dtype = dtype.dtype if isinstance(dtype, PrimType) else dtype
    return HandleVar(name) if dtype == "handle" or isinstance(dtype, PointerType) else core.Var(name, dtype, **options)


_DATA_PARALLEL, _THREAD_INDEX, _REDUCTION = range(3)


def _axis(dom: Any, var: Any, iter_type: int, thread_tag: str = "") -> te.IterVar:
    if iter_type not in (_DATA_PARALLEL, _THREAD_INDEX, _REDUCTION):
        raise ProgramError.here(
            f"an axis cannot be made with the kind {iter_type}", "Use 0, 1 (a thread) or 2 (a sum)."
        )
    name, span = getattr(var, "name", "iter" if var is None else var), None if dom is None else te.reduce_axis(dom).dom
    if iter_type == _THREAD_INDEX:
        made = te.thread_axis(span, thread_tag, name)
    else:
        made = te.IterVar(name, span, reduces=iter_type == _REDUCTION)
    made.var = var if isinstance(var, core.Var) else made.var
    return made


IterVar: Any = node_kind("IterVar", lambda _: True, _axis, te.IterVar)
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
ConstExpr = node_kind("ConstExpr", lambda expr: expr.op in ("const", "text"), op.const)
convert, const = ops.convert, op.const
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
    "convert",
]  # fmt: skip
