"""Python functions that are known by name, which kernels can call with `call_packed`."""

from collections.abc import Callable
from typing import Any

from tenloom.base.errors import ArgumentError, explain, user_line

_functions: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Register a function. Also a decorator, bare or given a name."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if func_name in _functions and not override:
        raise ArgumentError(
            explain(f"a function {func_name!r} is registered already", user_line(), "Pass override=True.")
        )
    _functions[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """Return a registered function."""
    if name not in _functions and not allow_missing:
        raise ArgumentError(explain(f"no function {name!r} is registered", user_line(), "Use register_func."))
    return _functions.get(name)
