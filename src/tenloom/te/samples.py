"""Random inputs that suit a program, the points at which its outputs are compared, and the comparison.

`tenloom.check` and the tuner both judge a kernel by these.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import PrimFunc, Store
from tenloom.ir.visit import expressions, loads, statements
from tenloom.te.reference import Array, Estimate, gaps

# Integers are at most this large, which is all of the 8-bit range, and far from overflow in wider types.
_LARGEST_INTEGER = 255


def index_limits(function: PrimFunc, shape_of: Callable[[Sequence[Expr]], Sequence[int]]) -> dict[int, int]:
    """Return, by position, the integer arguments whose values end up as indices, and the least extent indexed."""
    stores = [stmt for stmt in statements(function.body) if isinstance(stmt, Store)]
    accesses = [(load.source, load.indices) for load in loads(*expressions(function.body))]
    pending = [
        (load.source, shape_of([extent])[0])
        for buffer, indices in [*accesses, *((store.buffer, store.indices) for store in stores)]
        for index, extent in zip(indices, buffer.shape, strict=False)
        for load in loads(index)
    ]
    limits: dict[Any, int] = {}
    while pending:
        buffer, limit = pending.pop()
        if buffer.dtype in dtypes.INTEGERS and limit < limits.get(buffer, math.inf):
            limits[buffer] = limit
            values = [store.value for store in stores if store.buffer is buffer]
            pending += [(load.source, limit) for load in loads(*values)]
    return {at: limits[param] for at, param in enumerate(function.params) if param in limits}


def random_array(generator: np.random.Generator, shape: Sequence[int], dtype: str, limit: int | None = None) -> Array:
    """Return values of both signs if the dtype has them. With a `limit`, integers are from zero up to it."""
    if dtype in dtypes.FLOATS:
        values = generator.random(shape, np.float64 if dtype == "float64" else np.float32) * 2 - 1
        return np.asarray(values).astype(dtypes.to_numpy(dtype), copy=False)
    low, high = dtypes.integer_range(dtype)
    least, most = (-_LARGEST_INTEGER, _LARGEST_INTEGER) if limit is None else (0, max(0, limit - 1))
    numpy_type = dtypes.to_numpy(dtype)
    return np.asarray(generator.integers(max(low, least), min(high, most), shape, numpy_type, endpoint=True))


def nonnegative(array: Array) -> Array:
    """Return magnitudes. The least integer has no negation, but has a complement."""
    return np.where(array < 0, ~array if array.dtype.kind == "i" else np.abs(array), array)


def sample_positions(generator: np.random.Generator, shape: tuple[int, ...], count: int) -> Array:
    """Choose flat positions: all of them, or `count` random ones, many of them on edges and corners."""
    size = math.prod(shape)
    if size <= count:
        return np.arange(size)
    coordinates = []
    for extent in shape:
        along = generator.integers(0, extent, count)
        edges = generator.choice([0, extent - 1, extent - 1, max(0, extent - 2)], count)
        coordinates.append(np.where(generator.random(count) < np.linspace(0, 1, count), edges, along))
    edgy = np.ravel_multi_index(tuple(coordinates), shape)[count // 2 :]
    candidates = np.concatenate([[0, size - 1], edgy, generator.choice(size, count, replace=False)])
    return np.sort(candidates[np.sort(np.unique(candidates, return_index=True)[1])[:count]])


def error_shares(actual: Array, expected: Array, slack: Array) -> Array:
    """Return each error as a share of what is allowed, so that above 1 is wrong. NaN equals NaN."""
    with np.errstate(all="ignore"):
        same = (actual == expected) | ((actual != actual) & (expected != expected)) | np.isinf(slack)
        return np.where(same, 0, np.nan_to_num(gaps(actual, expected) / slack, nan=np.inf))


def element_name(name: str, shape: Sequence[int], position: int) -> str:
    """Return how a message names the element at a row-major position."""
    return f"{name}{[int(index) for index in np.unravel_index(position, shape)] if shape else []}"


class Verdict(NamedTuple):
    """How some elements compare with their definition. `worst` is a share of what rounding allows."""

    worst: float
    wrong: int = 0
    element: str = ""  # The first that is wrong.
    problem: str = ""


def judge(name: str, shape: Sequence[int], positions: Array, values: Array, expected: Estimate) -> Verdict:
    """Compare the values at some row-major positions of a tensor with what they should be."""
    values = values.astype(expected.value.dtype)
    shares = error_shares(values, *expected)
    worst, wrong = float(shares.max(initial=0)), np.flatnonzero(shares > 1)
    if not len(wrong):
        return Verdict(worst)
    at = wrong[0]
    allowance = f" to within {expected.slack[at]:.2g}" if expected.slack[at] else ""
    problem = f"is {values[at]}, and should be {expected.value[at]}{allowance}"
    return Verdict(worst, len(wrong), element_name(name, shape, positions[at]), problem)
