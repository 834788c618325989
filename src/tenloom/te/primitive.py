"""The decorator that makes a method a schedule primitive."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from tenloom.base.errors import ProgramError, ScheduleError, explain, user_place
from tenloom.base.limits import deep_recursion

_Arguments = ParamSpec("_Arguments")
_Owner = TypeVar("_Owner")
_Result = TypeVar("_Result")

_LONGEST_ARGUMENT = 120


class Refusal(Exception):
    """Why a primitive cannot be applied, and the remedy. The decorator adds the call and its line."""


@dataclass(frozen=True)
class AppliedPrimitive:
    """One primitive that was applied, to a stage or to the whole schedule."""

    name: str
    owner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    place: tuple[str, int] | None  # The user's file and line.
    caller: tuple[str, int]  # Those of the call itself, which may be in one of Tenloom's rules.


def _brief(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    text = str(value.name) if hasattr(value, "name") else repr(value)
    return text if len(text) <= _LONGEST_ARGUMENT else f"{text[:_LONGEST_ARGUMENT]}..."


def refusal(call: str, stage: Any, origin: str, *details: str) -> ScheduleError:
    """Return the error for a step that turns out, at lowering, not to work."""
    return ScheduleError(explain(f'{call} in stage "{stage.name}"', origin, *details))


@contextlib.contextmanager
def explained(name: str, owner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Turn a refusal into an error that names the call and the user's line."""
    try:
        with deep_recursion():
            yield
    except (Refusal, ProgramError) as refused:
        given = [*map(_brief, args), *(f"{key}={_brief(value)}" for key, value in kwargs.items())]
        stage = f' in stage "{owner.name}"' if hasattr(owner, "name") else ""
        raise ScheduleError.here(f"{name}({', '.join(given)}){stage}", *refused.args) from None


def _frozen(value: Any) -> Any:
    """The record must not change when the caller's list does."""
    return list(value) if isinstance(value, list | Iterator | set | range) else value


def primitive(
    method: Callable[Concatenate[_Owner, _Arguments], _Result],
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """Record a step if it succeeds, and explain it if it is refused.

    A primitive checks everything before it changes anything, so a refused step leaves no trace.
    """
    name = method.__name__.lstrip("_")

    @functools.wraps(method)
    def applied(owner: Any, /, *args: Any, **kwargs: Any) -> _Result:
        args, kwargs = tuple(map(_frozen, args)), {key: _frozen(value) for key, value in kwargs.items()}
        schedule, before = getattr(owner, "_schedule", owner), getattr(owner, "_plan", None)
        with explained(name, owner, args, kwargs):
            result = method(owner, *args, **kwargs)
        frame = sys._getframe(1)
        caller = frame.f_code.co_filename, frame.f_lineno
        schedule._took(AppliedPrimitive(name, owner, args, kwargs, _frozen(result), user_place(), caller), before)
        return result

    return applied
