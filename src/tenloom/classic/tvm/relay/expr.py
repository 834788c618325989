"""`tvm.relay.expr`: the nodes of a graph, with classic TVM's constructors and further attributes."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic import absent
from tenloom.classic.spellings import add_members, stands_for
from tenloom.classic.tvm.relay import _modules
from tenloom.classic.tvm.relay._macros import AnyCall, called
from tenloom.classic.tvm.relay._modules import GlobalVar
from tenloom.classic.tvm.relay._outlines import is_any
from tenloom.classic.tvm.relay.base import astext
from tenloom.classic.tvm.relay.ty import type_of
from tenloom.ir.stmt import IRModule
from tenloom.relay import expr as core
from tenloom.relay import types
from tenloom.relay.expr import Constant, Expr, If, Tuple, TupleGetItem, Var
from tenloom.relay.macros import Macro, MacroCall
from tenloom.relay.operator import Operator
from tenloom.relay.types import TupleType
from tenloom.relay.visit import bind, free_vars

__all__ = [
    "Call", "Constant", "Expr", "ExprWithOp", "Function", "GlobalVar", "If", "Let", "RelayExpr", "Tuple",
    "TupleGetItem", "TupleWrapper", "Var", "bind", "const", "var",
]  # fmt: skip

RelayExpr = ExprWithOp = Expr

# A function with one of these attributes marks a group of calls, so a call of it is not replaced by its body.
_MARKS = ("Composite", "PartitionedFromPattern", "Primitive")
_CALL_OF_VARIABLE = Macro("call", lambda function, arguments: _bound_function(function)(*arguments.fields))


def _bound_function(value: Expr) -> core.Function:
    if not isinstance(value, core.Function):
        absent.refuse("relay.recursion", "a variable is called, and no Let binds it to a function")
    return value


def _at(span: Any, node: Any) -> Any:
    node.span = span
    return node


def _taking_span(initialize: Callable[..., None]) -> Callable[..., None]:
    count = len(inspect.signature(initialize).parameters)

    @functools.wraps(initialize)
    def with_span(*args: Any, span: Any = None, **keywords: Any) -> None:
        initialize(*args[:count], **keywords)
        if span or args[count:]:
            (args[0].span,) = args[count:] or (span,)

    return with_span


@functools.lru_cache(1024)
def _repeated(size: Any, occurrence: int) -> Any:
    return types.Any() if occurrence and is_any(size) else size


def var(name_hint: str, type_annotation: Any = None, shape: Any = None, dtype: Any = None, span: Any = None) -> Any:
    """Make an input. Each `Any()` in its shape is a size of its own, as in `[Any()] * rank`."""
    made = core.var(name_hint, type_annotation, shape, dtype)
    if isinstance(kind := made.type_annotation, types.TensorType) and not kind.is_static:
        sizes = [_repeated(size, sum(x is size for x in kind.shape[:at])) for at, size in enumerate(kind.shape)]
        made._type = types.TensorType(sizes, kind.dtype)
    return _at(span, made)


def const(value: Any, dtype: Any = None, span: Any = None) -> Any:
    """Make a constant from a copy of some data. Without a dtype, float64 and int64 become 32 bits wide."""
    return _at(span, core.const(value, dtype))


@stands_for(lambda value: isinstance(value, AnyCall))
def Call(op: Any, args: Iterable[Expr], attrs: Any = None, type_args: Any = None, span: Any = None) -> Any:
    """An operator or a function applied to values."""
    absent.options("relay.Call", type_args=type_args)
    with core.layer(span or core.current_layer()):
        return called(op, args, attrs) if isinstance(op, Operator) else op(*args)


@stands_for(lambda value: isinstance(value, core.Function))
def Function(
    params: Iterable[Var], body: Expr, ret_type: Any = None, type_params: Any = None, attrs: Any = None,
    span: Any = None,
) -> Any:  # fmt: skip
    """A graph with its inputs."""
    absent.options("relay.Function", type_params=type_params)
    return _at(span, core.Function(params, body, ret_type, attrs=attrs))


def FunctionWithFields(
    function: core.Function, params: Any = None, body: Any = None, ret_type: Any = None, ty_params: Any = None,
    attrs: Any = None, span: Any = None,
) -> Any:  # fmt: skip
    """Return a function with some of its parts replaced."""
    params, attrs = function.params if params is None else params, function.attrs if attrs is None else attrs
    return Function(params, function.body if body is None else body, ret_type, ty_params, attrs, span)


@stands_for(lambda value: isinstance(value, AnyCall) and isinstance(type_of(value), TupleType))
def TupleWrapper(tuple_value: Expr, size: int) -> Expr:
    """Several results of a call. Any value of a tuple type can be indexed and unpacked as it is."""
    if len(tuple_value.checked_type.fields) != size:
        raise ProgramError.here(f"a value of the type {tuple_value.checked_type} is not {size} values")
    return tuple_value


@stands_for(lambda value: False)
def Let(variable: Var, value: Expr, body: Expr, span: Any = None) -> Any:
    """Return `body` with a value in place of a variable. A graph shares values without naming them."""
    if variable.type_annotation not in (None, value._type or variable.type_annotation):
        what = f"{variable.name_hint} is {variable.type_annotation}, but is bound to {value._type}"
        raise ProgramError.here(what)
    return bind(Tuple([body]), {variable: value})[0]


def _applied(function: core.Function, *args: Expr) -> Expr:
    is_kept = any(mark in function.attrs for mark in _MARKS) and not free_vars(function)
    return MacroCall(function, args) if is_kept else function._inlined(args)


def _with_attr(function: core.Function, key: Any, value: Any = None) -> core.Function:
    attrs = {**function.attrs, **(key if isinstance(key, Mapping) else {key: value})}
    return function._with(function.params, ret_type=function._declared, attrs=attrs)


def _without_attr(function: core.Function, key: str) -> core.Function:
    attrs = {name: value for name, value in function.attrs.items() if name != key}
    return function._with(function.params, ret_type=function._declared, attrs=attrs)


def _field_count(value: Expr) -> int:
    return len(list(iter(value)))


class _Integer(int):
    """An attribute, which classic programs also read as `.value`."""

    value = property(int)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _boxed(value: Any) -> Any:
    return tuple(map(_boxed, value)) if type(value) is tuple else _Integer(value) if type(value) is int else value


_attribute = core.Attributes.__getattr__
_CALL_MEMBERS = {
    "span": property(lambda call: call.origin),
    "type_args": (),
    "size": property(_field_count),
    "tuple_value": property(lambda call: call),
    "__len__": _field_count,
    "__bool__": lambda call: True,
}
add_members({kind: {"__init__": _taking_span(kind.__init__)} for kind in (Var, Constant, Tuple, TupleGetItem, If)})
add_members({
    Expr: {"astext": astext, "astuple": lambda expr: expr, "span": None},
    Var: {
        "vid": property(lambda variable: variable),
        "__call__": lambda variable, *args: _CALL_OF_VARIABLE(variable, Tuple(args)),
    },
    core.Call: _CALL_MEMBERS,
    MacroCall: _CALL_MEMBERS,
    core.Function: {
        "__call__": _applied,
        "type_params": (),
        "with_attr": _with_attr,
        "with_attrs": _with_attr,
        "without_attr": _without_attr,
    },
    core.Attributes: {
        "__getattr__": lambda attrs, name: _boxed(_attribute(attrs, name)),
        "get_int": lambda attrs, name: int(attrs[name]),
        "get_int_tuple": lambda attrs, name: tuple(map(int, attrs[name])),
        "get_str": lambda attrs, name: str(attrs[name]),
    },
    IRModule: _modules.MEMBERS,
})  # fmt: skip
__getattr__ = absent.attributes(__name__)
