"""`GlobalVar`, and the members that a module of graphs has in classic TVM."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic import absent
from tenloom.classic.tvm.ir import base as stored
from tenloom.classic.tvm.relay.base import astext
from tenloom.ir.stmt import FunctionTable, IRModule
from tenloom.relay.expr import Expr, Function, Tuple
from tenloom.relay.macros import Macro, MacroCall
from tenloom.relay.visit import post_order

_set_function, _from_expr = IRModule.__setitem__, IRModule.from_expr


class GlobalVar(str):
    """The name of a function in a module. Calling the name gives a copy of the function's body."""

    _function: Any = None

    @property
    def name_hint(self) -> str:
        """The name as plain text."""
        return str(self)

    @property
    def checked_type(self) -> Any:
        """The function's type."""
        return self._defined().checked_type

    def _defined(self) -> Any:
        if self._function is None:
            raise ProgramError.here(f"the function {self} is not defined", "Put it in a module.")
        return self._function

    @functools.cached_property
    def _later(self) -> Macro:
        """Stands for the function in calls that come before its definition."""
        made = Macro(f"@{self}", lambda arguments: self._defined()(*arguments.fields))
        vars(made)["callee"] = self
        return made

    def __call__(self, *args: Expr) -> Any:
        return self._later(Tuple(args)) if self._function is None else self._function(*args)


def _refuse_recursion(name: GlobalVar, function: Any) -> None:
    pending, seen = [function], set[Any]()
    while pending:
        calls = [node for node in post_order(pending.pop()) if isinstance(node, MacroCall)]
        for callee in {vars(call.op).get("callee") for call in calls} - seen - {None}:
            if callee is name:
                absent.refuse("relay.recursion", f"the function {name} calls itself")
            seen.add(callee)
            pending += [callee._function] * (callee._function is not None)


def _naming(name: str, function: Any) -> GlobalVar:
    """Return a module's own key for a function. The name that the program gave stands for the function too."""
    if isinstance(name, GlobalVar) and name._function is None:
        if isinstance(function, Function):
            _refuse_recursion(name, function)
        name._function = function
    key = GlobalVar(name)
    key._function = function
    return key


def _initialize(
    module: Any, functions: Mapping[str, Any] | None = None, type_definitions: Any = None, attrs: Any = None
) -> None:
    absent.options("relay.IRModule", type_definitions=type_definitions)
    module.functions = FunctionTable({_naming(name, each): each for name, each in (functions or {}).items()})
    if attrs:
        module.attrs = dict(attrs)


def _define(module: IRModule, name: str, function: Any) -> None:
    if isinstance(name, GlobalVar) and isinstance(function, Expr):
        _refuse_recursion(name, function)
    _set_function(module, name, function)
    _initialize(module, module.functions)
    if isinstance(name, GlobalVar):
        name._function = module[name]


def _module_of(expr: Any, functions: Mapping[str, Any] | None = None, type_defs: Any = None) -> IRModule:
    _initialize(module := _from_expr(expr), {**(functions or {}), **module}, type_defs)
    return module


def _global_var(module: IRModule, name: str) -> GlobalVar:
    if name not in module:
        raise ProgramError.here(f"there is no function {name!r}", f"There are: {', '.join(module)}.")
    return _naming(name, module[name])


def _update(module: IRModule, other: Mapping[str, Any]) -> None:
    for name, function in other.items():
        module[name] = function


def _copy(module: IRModule, memo: Any = None) -> IRModule:
    """Functions are immutable, so even a deep copy shares them."""
    other = object.__new__(type(module))
    vars(other).update(vars(module), functions=copy.copy(module.functions))
    return other


def _reduce(module: IRModule, protocol: Any) -> Any:
    if module and all(isinstance(each, Function) for each in module.values()):
        return stored.load_json, (stored.save_json(module),), {"attrs": dict(vars(module).get("attrs", {}))}
    return object.__reduce_ex__(module, protocol)


def with_functions(module: IRModule, functions: Mapping[str, Any]) -> IRModule:
    """Return a module with the same attributes and other functions."""
    _initialize(other := _copy(module), functions)
    return other


MEMBERS = {
    "astext": astext,
    "__init__": _initialize,
    "__setitem__": _define,
    "__copy__": _copy,
    "__deepcopy__": _copy,
    "__reduce_ex__": _reduce,
    "from_expr": staticmethod(_module_of),
    "update_func": _define,
    "update": _update,
    "get_global_var": _global_var,
    "get_global_vars": lambda module: [_global_var(module, name) for name in module],
}
