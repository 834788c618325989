"""`tvm.target.generic_func`: a function with a version for each key of a target."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.target import Target

__all__ = ["GenericFunc", "generic_func", "get_native_generic_func", "override_native_generic_func"]

Function = Callable[..., Any]


class GenericFunc:
    """Calls the version for the first of the enclosing target's keys that has one, or else the default."""

    def __init__(self, fdefault: Function | None = None) -> None:
        self.fdefault: Function | None = None
        self.dispatch_dict: dict[str, Function] = {}
        if fdefault is not None:
            self.set_default(fdefault)

    def set_default(self, func: Function, allow_override: bool = False) -> None:
        """Give the version for all other targets."""
        if self.fdefault is not None and not allow_override:
            raise ArgumentError.here("this generic function has a default already", "Allow it to be overridden.")
        functools.update_wrapper(self, func, updated=())
        self.fdefault = func

    def register(self, key: str | Sequence[str], func: Function | None = None, override: bool = False) -> Any:
        """Give the version for one key or several. It is also a decorator."""
        if func is None:
            return functools.partial(self.register, key, override=override)
        keys = [key] if isinstance(key, str) else list(key)
        if not override and (taken := self.dispatch_dict.keys() & keys):
            raise ArgumentError.here(f"a version for {min(taken)} is registered already", "Pass override=True.")
        self.dispatch_dict.update(dict.fromkeys(keys, func))
        return func

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        target = Target.current()
        versions = (self.dispatch_dict[key] for key in (target.keys if target else ()) if key in self.dispatch_dict)
        if (function := next(versions, self.fdefault)) is None:
            raise ArgumentError.here(f"this generic function has no version for {target}, and no default")
        return function(*args, **keywords)


generic_func = GenericFunc


@functools.cache
def get_native_generic_func(name: str) -> GenericFunc:
    """Return the one generic function of a name."""
    return GenericFunc()


def override_native_generic_func(func_name: str) -> Callable[[Function], GenericFunc]:
    """Return a decorator that makes a function the default of the generic function of a name."""

    def decorate(fdefault: Function) -> GenericFunc:
        get_native_generic_func(func_name).set_default(fdefault, allow_override=True)
        return get_native_generic_func(func_name)

    return decorate
