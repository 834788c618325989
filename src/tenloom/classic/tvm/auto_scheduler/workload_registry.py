"""Workloads by name, so that a log's key leads back to a definition."""

import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.classic.tuning.logs import refuse
from tenloom.classic.tvm.autotvm.task.task import deserialize_args, serialize_args

__all__ = [
    "WORKLOAD_FUNC_REGISTRY", "decode_workload_key", "deserialize_workload_registry_entry", "make_workload_key",
    "register_workload", "register_workload_tensors", "serialize_workload_registry_entry", "workload_key_to_tensors",
]  # fmt: skip

# A function by its name, or tensors by their whole key.
WORKLOAD_FUNC_REGISTRY: dict[str, Any] = {}


def register_workload(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Register a function that returns all the inputs and outputs of a computation. It is also a decorator."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if not isinstance(func_name, str):
        raise refuse(f"{func_name!r:.80} is neither a function nor a name")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if WORKLOAD_FUNC_REGISTRY.get(func_name, function) is not function and not override:
            warnings.warn(f"the workload {func_name} is replaced, and its records may no longer fit", stacklevel=3)
        WORKLOAD_FUNC_REGISTRY[func_name] = function
        return function

    return register if f is None else register(f)


def register_workload_tensors(workload_key: str, tensors: Sequence[Any]) -> str:
    """Register some tensors under a key, and return it."""
    WORKLOAD_FUNC_REGISTRY[workload_key] = list(tensors)
    return workload_key


def serialize_workload_registry_entry(workload_key: str) -> tuple[str, Any]:
    """Return a workload's name and definition, to be pickled for another process."""
    name = workload_key if workload_key in WORKLOAD_FUNC_REGISTRY else _parts(workload_key)[0]
    if name not in WORKLOAD_FUNC_REGISTRY:
        raise refuse(f"the workload {name} is not registered", "Import the module that defines it first.")
    return name, WORKLOAD_FUNC_REGISTRY[name]


def deserialize_workload_registry_entry(data: tuple[str, Any]) -> None:
    """Register what `serialize_workload_registry_entry` returned, unless its name is taken."""
    WORKLOAD_FUNC_REGISTRY.setdefault(*data)


def make_workload_key(func: Any, args: Sequence[Any] | None) -> str:
    """Return JSON text: the name of a registered function, and then its arguments."""
    names = [name for name, each in WORKLOAD_FUNC_REGISTRY.items() if each is func or name == func]
    if not names:
        what = f"the workload {getattr(func, '__name__', func)} is not registered"
        raise refuse(what, "Put @auto_scheduler.register_workload before its function.")
    try:
        return json.dumps([names[0], *serialize_args(args or ())])
    except TypeError:
        raise refuse(f"the workload {names[0]} has a symbolic argument", "Only fixed sizes can be timed.") from None


def _parts(workload_key: str) -> tuple[str, tuple[Any, ...] | None]:
    try:
        match json.loads(workload_key):
            case [str(name), *args]:
                return name, serialize_args(args)
    except (ValueError, RecursionError):
        pass  # Any text may be a key.
    return workload_key, None


def _flat(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(leaf for each in values for leaf in (_flat(each) if isinstance(each, tuple) else [each]))


def decode_workload_key(workload_key: str) -> tuple[str, tuple[Any, ...] | None]:
    """Return a key's name, and its arguments with no nesting."""
    name, args = _parts(workload_key)
    return name, None if args is None else _flat(args)


def calc_workload_dis_factor(target_workload_pair: Any, workload_pair: Any) -> float:
    """Return how many times larger one decoded workload is than another, if each size is a multiple. Else infinity."""
    (name, wanted), (other, given) = target_workload_pair, workload_pair
    if name != other or len(wanted or ()) != len(given or ()):
        return float("inf")
    factor = 1.0
    for a, b in zip(wanted or (), given or (), strict=True):
        if a != b:
            factor *= a / b if type(a) is type(b) is int and a > 0 < b and a % b == 0 else float("inf")
    return factor


def workload_key_to_tensors(workload_key: str) -> list[Any]:
    """Return the tensors of a registered workload."""
    if isinstance(WORKLOAD_FUNC_REGISTRY.get(workload_key), list):
        return list(WORKLOAD_FUNC_REGISTRY[workload_key])
    name, args = _parts(workload_key)
    if name not in WORKLOAD_FUNC_REGISTRY:
        raise refuse(f"the workload {name} is not registered", "Import the module that defines it first.")
    found = WORKLOAD_FUNC_REGISTRY[name]
    return list(found(*deserialize_args(args or ())) if callable(found) else found)
