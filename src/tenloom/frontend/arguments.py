"""Validates the arguments `shapes=` and `values=`, in the same way for every format."""

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.ir.expr import Expr, SizeVar
from tenloom.runtime.nd import as_numpy


def listed(names: Iterable[str]) -> str:
    """Quote some names for a message."""
    return ", ".join(map(repr, names)) or "none"


def by_name(argument: str, given: Any) -> Mapping[str, Any]:
    """Return `shapes` or `values` as a mapping. None is an empty one."""
    if not isinstance(given, Mapping | None):
        raise ArgumentError.here(f"{argument} is a {type(given).__name__}, not a dict", "Its keys are inputs' names.")
    return given or {}


def require_inputs(names: Iterable[str], inputs: Collection[str]) -> None:
    """Raise unless all of some names are among a model's inputs."""
    for name in names:
        if name not in inputs:
            raise ArgumentError.here(f"the model has no input {name!r}", f"Its inputs are {listed(inputs)}.")


def given_size(name: str, given: Any) -> int:
    """Return a fixed dimension that was given for an input."""
    if isinstance(given, bool) or not hasattr(given, "__index__") or operator.index(given) < 0:
        remedy = "Give a count, a name for a symbolic dimension, or None to keep the model's own."
        raise ArgumentError.here(f"{given!r}, given for {name!r}, is not a size", remedy)
    return operator.index(given)


def given_shape(name: str, given: Any, declared: Collection[int], symbols: dict[str, SizeVar]) -> list[Any]:
    """Return the shape that replaces a declared one, whose rank it may change. New names are added to `symbols`."""
    if isinstance(given, str) or not np.iterable(given):
        raise ArgumentError.here(f"the shape of the input {name!r} is {given!r}", "Give a tuple of sizes.")
    sizes, own = list(given), list(declared)
    if len(sizes) != len(own) and any(size is None for size in sizes):
        raise ArgumentError.here(f"the input {name!r} is given the shape {given!r}, but declares {own}")

    def dimension(axis: int, size: Any) -> Any:
        if isinstance(size, str):
            return symbols.setdefault(size, SizeVar(size))
        return own[axis] if size is None else size if isinstance(size, Expr) else given_size(name, size)

    return [dimension(*pair) for pair in enumerate(sizes)]


def given_array(name: str, given: Any, dtype: str) -> np.ndarray[Any, Any]:
    """Return a copy of the value at which an input is fixed. Only Python's numbers, which have no dtype, convert."""
    try:
        array = np.array(given.numpy() if isinstance(given, relay.Constant) else as_numpy(given))
    except ValueError:
        raise ArgumentError.here(f"the value of the input {name!r} is not an array: {given!r:.80}") from None
    if isinstance(given, int | float | list | tuple) and array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            converted = array.astype(dtypes.to_numpy(dtype))
        array = converted if dtype in dtypes.FLOATS or np.array_equal(array, converted) else array
    if array.dtype != dtypes.to_numpy(dtype):
        raise ArgumentError.here(f"the input {name!r} has the dtype {array.dtype}, but the model takes {dtype}")
    return array
