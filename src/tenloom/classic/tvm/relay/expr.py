"""`tvm.relay.expr`: the nodes of a graph, with classic TVM's constructors and further attributes."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay._deferred import is_any
from tenloom.ir.stmt import FunctionTable, IRModule
from tenloom.relay import expr as core
from tenloom.relay import types
from tenloom.relay.expr import Constant, Expr, If, Tuple, TupleGetItem, Var, const
from tenloom.relay.operator import Operator
from tenloom.relay.printer import to_text
from tenloom.relay.types import TupleType
from tenloom.relay.visit import bind

__all__ = [
    "Call", "Constant", "Expr", "Function", "GlobalVar", "If", "Let", "RelayExpr", "Tuple", "TupleGetItem",
    "TupleWrapper", "Var", "bind", "const", "var",
]  # fmt: skip

RelayExpr = Expr


def _stands_for(is_instance: Callable[[Any], bool]) -> Callable[[Callable[..., Any]], Any]:
    """Make a function into a class, of which some existing objects count as instances."""

    def as_class(make: Callable[..., Any]) -> Any:
        members = {
            "__call__": lambda cls, *args, **keywords: make(*args, **keywords),
            "__instancecheck__": lambda cls, value: is_instance(value),
        }
        return type("Constructor", (type,), members)(make.__name__, (), {"__doc__": make.__doc__})

    return as_class


@functools.lru_cache(1024)
def _repeated(size: Any, occurrence: int) -> Any:
    return types.Any() if occurrence and is_any(size) else size


def var(name_hint: str, type_annotation: Any = None, shape: Any = None, dtype: Any = None) -> Var:
    """Make an input. Each `Any()` in its shape is a size of its own, as in `[Any()] * rank`."""
    made = core.var(name_hint, type_annotation, shape, dtype)
    if isinstance(kind := made.type_annotation, types.TensorType) and not kind.is_static:
        sizes = [_repeated(size, sum(x is size for x in kind.shape[:at])) for at, size in enumerate(kind.shape)]
        made._type = types.TensorType(sizes, kind.dtype)
    return made


def _no_type_parameters(given: Any) -> None:
    if given:
        raise ProgramError.here("a function cannot have type parameters", "Give each input its type.")


@_stands_for(lambda value: isinstance(value, core.Call))
def Call(op: Any, args: Iterable[Expr], attrs: Any = None, type_args: Any = None, span: Any = None) -> Any:
    """An operator applied to values. A function that is applied gives a copy of its body."""
    _no_type_parameters(type_args)
    if not isinstance(op, Operator):
        return op(*args)
    with core.layer(span or ""):
        return core.Call(op, args, attrs)


@_stands_for(lambda value: isinstance(value, core.Function))
def Function(
    params: Iterable[Var], body: Expr, ret_type: Any = None, type_params: Any = None, attrs: Any = None
) -> core.Function:
    """A graph with its inputs."""
    _no_type_parameters(type_params)
    return core.Function(params, body, ret_type, attrs=attrs)


@_stands_for(lambda value: isinstance(value, core.Call) and isinstance(value.checked_type, TupleType))
def TupleWrapper(tuple_value: Expr, size: int) -> Expr:
    """Several results of a call. Any value of a tuple type can be indexed and unpacked as it is."""
    if len(tuple_value.checked_type.fields) != size:
        raise ProgramError.here(f"a value of the type {tuple_value.checked_type} is not {size} values")
    return tuple_value


def Let(variable: Var, value: Expr, body: Expr) -> Any:
    """Return `body` with a value in place of a variable. A graph shares values without naming them."""
    if variable.type_annotation not in (None, value._type or variable.type_annotation):
        what = f"{variable.name_hint} is {variable.type_annotation}, but is bound to {value._type}"
        raise ProgramError.here(what)
    return bind(body, {variable: value})


class GlobalVar(str):
    """The name of a function in a module. Once the module holds it, calling the name gives a copy of its body."""

    _function: Any = None

    @property
    def name_hint(self) -> str:
        """The name as plain text."""
        return str(self)

    def __call__(self, *args: Expr) -> Any:
        if self._function is None:
            remedy = "Put it in a module before calling it. A function cannot call itself."
            raise ProgramError.here(f"the function {self} is not defined yet", remedy)
        return self._function(*args)


_set_function = IRModule.__setitem__


def _naming(name: str, function: Any) -> GlobalVar:
    key = GlobalVar(name)
    key._function = function
    return key


def _initialize(module: IRModule, functions: Mapping[str, Any] | None = None) -> None:
    module.functions = FunctionTable({_naming(name, each): each for name, each in (functions or {}).items()})
    for name, function in (functions or {}).items():
        if isinstance(name, GlobalVar) and name._function is None:
            name._function = function


def _define(module: IRModule, name: str, function: Any) -> None:
    _set_function(module, name, function)
    _initialize(module, module.functions)
    if isinstance(name, GlobalVar):
        name._function = module[name]


def _global_var(module: IRModule, name: str) -> GlobalVar:
    if name not in module:
        raise ProgramError.here(f"there is no function {name!r}", f"There are: {', '.join(module)}.")
    return _naming(name, module[name])


def _update(module: IRModule, other: Mapping[str, Any]) -> None:
    for name, function in other.items():
        module[name] = function


def _with_attr(function: core.Function, key: Any, value: Any = None) -> core.Function:
    attrs = {**function.attrs, **(key if isinstance(key, Mapping) else {key: value})}
    return function._with(function.params, ret_type=function._declared, attrs=attrs)


def _without_attr(function: core.Function, key: str) -> core.Function:
    attrs = {name: value for name, value in function.attrs.items() if name != key}
    return function._with(function.params, ret_type=function._declared, attrs=attrs)


def _astext(graph: Expr | IRModule, show_meta_data: bool = True) -> str:
    if isinstance(graph, IRModule) and not all(isinstance(each, Expr) for each in graph.values()):
        return graph.script()
    return f'#[version = "0.0.5"]\n{to_text(graph, with_data=show_meta_data)}\n'


def _field_count(value: Expr) -> int:
    return len(list(iter(value)))


_ADDED: dict[type, dict[str, Any]] = {
    Expr: {
        "astext": _astext,
        "astuple": lambda expr: expr,
        "span": None,
    },
    core.Call: {
        "span": property(lambda call: call.origin),
        "type_args": (),
        "size": property(_field_count),
        "tuple_value": property(lambda call: call),
        "__len__": _field_count,
        "__bool__": lambda call: True,
    },
    core.Function: {"type_params": (), "with_attr": _with_attr, "without_attr": _without_attr},
    core.Attributes: {
        "get_int": lambda attrs, name: int(attrs[name]),
        "get_int_tuple": lambda attrs, name: tuple(map(int, attrs[name])),
        "get_str": lambda attrs, name: str(attrs[name]),
    },
    IRModule: {
        "astext": _astext,
        "__init__": _initialize,
        "__setitem__": _define,
        "update_func": _define,
        "update": _update,
        "get_global_var": _global_var,
        "get_global_vars": lambda module: [_global_var(module, name) for name in module],
    },
}

for _owner, _members in _ADDED.items():
    for _name, _member in _members.items():
        setattr(_owner, _name, _member)
