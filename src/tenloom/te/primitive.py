"""The decorator that makes a method a schedule primitive."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.base.limits import deep_recursion

_Arguments = ParamSpec("_Arguments")
_Owner = TypeVar("_Owner")
_Result = TypeVar("_Result")


class Refusal(Exception):
    """Why a primitive cannot be applied, and the remedy. The decorator adds the call and its line."""


@dataclass(frozen=True)
class Step:
    """One primitive that was applied, to a stage or to the whole schedule."""

    name: str
    owner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    line: str


def _brief(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    return str(value.name) if hasattr(value, "name") else repr(value)


def primitive(
    method: Callable[Concatenate[_Owner, _Arguments], _Result],
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """Record a step if it succeeds, and explain it if it is refused.

    A primitive checks everything before it changes anything, so a refused step leaves no trace.
    """

    @functools.wraps(method)
    def applied(owner: Any, /, *args: Any, **kwargs: Any) -> _Result:
        try:
            with deep_recursion():
                result = method(owner, *args, **kwargs)
        except Refusal as refusal:
            given = [*map(_brief, args), *(f"{key}={_brief(value)}" for key, value in kwargs.items())]
            stage = f' in stage "{owner.name}"' if hasattr(owner, "name") else ""
            call = f"{method.__name__}({', '.join(given)}){stage}"
            raise ScheduleError(explain(call, user_line(), *refusal.args)) from None
        owner._steps.append(Step(method.__name__, owner, args, kwargs, result, user_line()))
        return result

    return applied
