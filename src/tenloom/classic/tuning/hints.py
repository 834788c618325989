"""Options that steer classic TVM's own search, and have no counterpart in the engine."""

import functools
import inspect
import warnings
from collections.abc import Callable, Container
from typing import Any, TypeVar, cast

from tenloom.base.errors import explain, user_line

F = TypeVar("F", bound=Callable[..., Any])

_said: set[tuple[str, str]] = set()


def say_unused(owner: str, name: str, value: Any) -> None:
    """Warn that an option changes nothing, unless this process has been told of it already."""
    if (owner, name) not in _said:
        _said.add((owner, name))
        warnings.warn(explain(f"{owner}: {name}={value!r:.80} has no effect in Tenloom", user_line()), stacklevel=3)


def unused(*names: str, **honoured: Container[Any]) -> Callable[[F], F]:
    """Have a function warn of some parameters if they are not at their defaults, or at `honoured` values.

    The name of a `**` parameter stands for every keyword that it takes.
    """

    def decorate(function: F) -> F:
        signature, owner = inspect.signature(function), function.__qualname__.removesuffix(".__init__")

        @functools.wraps(function)
        def warning(*args: Any, **keywords: Any) -> Any:
            result = function(*args, **keywords)
            given = signature.bind(*args, **keywords).arguments
            for name in filter(given.__contains__, (*names, *honoured)):
                parameter, value = signature.parameters[name], given[name]
                if parameter.kind is parameter.VAR_KEYWORD:
                    for keyword in value.items():
                        say_unused(owner, *keyword)
                elif value not in (parameter.default, ()) and value not in honoured.get(name, ()):
                    say_unused(owner, name, value)
            return result

        return cast(F, warning)

    return decorate
