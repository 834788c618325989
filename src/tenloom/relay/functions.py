"""Gets from what users pass to the one function that is to be built."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Constant, Expr, Function
from tenloom.relay.macros import expanded
from tenloom.relay.types import TensorType
from tenloom.relay.visit import bind, free_vars, post_order


def main_function(source: Any) -> Function:
    """Return the graph that a module, a function or a bare value stands for, with its macros expanded."""
    function: Function = expanded(written_function(source))
    return function


def written_function(source: Any) -> Function:
    """Return that graph as it was written."""
    if isinstance(source, IRModule) and isinstance(source.get("main"), Function):
        source = source["main"]
    if not isinstance(source, Expr):
        raise ProgramError.here(
            f"cannot build a {type(source).__name__}", "Pass a relay.Function, or a module with one as main."
        )
    return source._as_function()


def bind_parameters(function: Function, params: Mapping[str, Any]) -> Function:
    """Make the inputs that `params` names into constants. Other names in it are ignored."""
    if not isinstance(params, Mapping):
        raise ArgumentError.here(f"params is a {type(params).__name__}", "Give a dict of arrays by name.")
    values = {}
    for param in function.params:
        if param.name_hint in params:
            given = params[param.name_hint]
            value = values[param] = given if isinstance(given, Constant) else Constant(given)
            if param.type_annotation not in (None, value.checked_type):
                what = f"the parameter {param.name_hint} is {value.checked_type}, but must be {param.type_annotation}"
                raise ArgumentError.here(what)
    bound: Function = bind(function, values) if values else function
    return bound


def check_buildable(function: Function) -> None:
    """Refuse a function that is not closed, or whose inputs are not tensors with distinct names."""
    for var in free_vars(function):
        raise ProgramError.here(f"the variable {var.name_hint} is not a parameter", "List it, or use relay.free_vars.")
    if any(isinstance(node, Function) for node in post_order(function.body)):
        raise ProgramError.here("a function is used as a value", "Call it.")
    names: set[str] = set()
    for param in function.params:
        if param.name_hint in names:
            raise ProgramError.here(
                f"two inputs are named {param.name_hint!r}", "Inputs are given by name, so rename one."
            )
        names.add(param.name_hint)
    for param, kind in zip(function.params, function.checked_type.arg_types, strict=True):
        if not isinstance(kind, TensorType):
            raise ProgramError.here(
                f"the input {param.name_hint} is {kind}, not a tensor", "Make each tensor an input."
            )
