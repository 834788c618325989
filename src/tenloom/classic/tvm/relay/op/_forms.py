"""The one form that classic TVM gives an attribute, in which programs read, match and compare it."""

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from tenloom.relay.expr import const
from tenloom.topi.nn.padding import window_padding

Forms = Mapping[str, Callable[[Any], Any]]


def pad_tuple(rank: int, padding: Any) -> tuple[Any, ...]:
    """Return the padding before each axis, and then that after each."""
    before, after = window_padding(f"get_pad_tuple{rank}d", padding, [1] * rank)
    return (*before, *after)


def _repeated(count: int) -> Callable[[Any], Any]:
    return lambda value: (value,) * count if isinstance(value, numbers.Integral) else value


def _window(rank: int) -> Forms:
    sizes = dict.fromkeys(("dilation", "kernel_size", "pool_size", "strides"), _repeated(rank))
    return {**sizes, "padding": lambda padding: padding if isinstance(padding, str) else pad_tuple(rank, padding)}


_REDUCTIONS = "all any argmax argmin logsumexp max mean min prod std sum variance"
TOP: dict[str, Forms] = {
    **{name: {"axis": _repeated(1)} for name in [*_REDUCTIONS.split(), "squeeze"]},
    "reshape": {"newshape": _repeated(1)},
}
NN: dict[str, Forms] = {
    **{
        name: _window(rank)
        for rank in (1, 2, 3)
        for name in (f"conv{rank}d", f"conv{rank}d_transpose", f"max_pool{rank}d", f"avg_pool{rank}d")
    },
    "pad": {"pad_value": lambda value: const(value) if isinstance(value, int | float) else value},
}


def _in_forms(function: Callable[..., Any], forms: Forms) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        return function(**{name: forms[name](x) if name in forms else x for name, x in bound.arguments.items()})

    return call


def with_forms(names: Mapping[str, Any], table: Mapping[str, Forms]) -> dict[str, Any]:
    """Return those functions of a namespace that a table lists, each made to convert its arguments."""
    return {name: _in_forms(names[name], forms) for name, forms in table.items()}
