"""Inputs that expose the faults which normally distributed values hide."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime.model import Array
from tenloom.runtime.program import TensorSpec
from tenloom.runtime.samples import QUANTIZED, random_inputs
from tenloom.te.samples import nonnegative

# A smaller input is taken for a setting, such as a scale or a shape, and keeps its value.
_LEAST_DATA = 9
# How many sizes, or inputs, get a trial each.
_MOST_SINGLED_OUT = 3
# For float16, and for the other floats. A fourth power of the outlier is still finite in float32.
_MEAN, _OUTLIER = (8, 1000), (100, 1e7)
# Not tried in float16, where references keep more bits than a masked score has, and so rightly differ.
_MASKED = -1e12
# A hole leaves a border along an axis of this size or more.
_LEAST_HOLED = 5


class Trial(NamedTuple):
    """Some inputs, and the words for what is hard about them."""

    title: str
    inputs: dict[str, Array]
    # An image may be too small for a window. Some runtimes then make up a result, so it proves nothing that they run.
    may_be_refused: bool = False


def _for_dtype(choices: tuple[float, float], array: Array) -> float:
    return choices[array.dtype != np.float16]


def _is_float(array: Array) -> bool:
    return array.dtype.name in dtypes.FLOATS


def _regions(shape: Sequence[int]) -> Array:
    """Mark a hole through all channels of an image in either layout, and the padding at the end of a sequence."""
    marked = np.zeros(shape, bool)
    every = range(len(shape))
    for axes in (every[-2:], every[-3:-1] if len(shape) > 2 else ()):
        if any(shape[axis] >= _LEAST_HOLED for axis in axes):
            hole = (slice(n // 5, n - n // 3) if axis in axes else slice(None) for axis, n in enumerate(shape))
            marked[tuple(hole)] = True
    if shape:
        longest = int(np.argmax(shape))
        np.moveaxis(marked, longest, 0)[shape[longest] - shape[longest] // 4 :] = True
    return marked


def _with_zeros(array: Array, _: np.random.Generator) -> Array:
    return np.where(_regions(array.shape), np.zeros_like(array), array)


def _mask(array: Array, _: np.random.Generator) -> Array:
    return (~_regions(array.shape)).astype(array.dtype)


def _with_outliers(array: Array, generator: np.random.Generator) -> Array:
    if not _is_float(array):
        return array
    result = array.copy()
    result.flat[generator.choice(array.size, 2, replace=False)] = np.array([1, -0.7]) * _for_dtype(_OUTLIER, array)
    return result


def _with_large_mean(array: Array, _: np.random.Generator) -> Array:
    if array.dtype.name in QUANTIZED:
        return np.asarray(np.iinfo(array.dtype).max - (array & 15), array.dtype)
    return np.asarray(array + _for_dtype(_MEAN, array), array.dtype) if _is_float(array) else array


# Each makes hard values of ordinary ones. Integers that may be indices stay in their range.
HARDENINGS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "regions of zeros": _with_zeros,
    "nonnegative data": lambda array, _: nonnegative(array),
    "masks": _mask,
    "outliers": _with_outliers,
    "a large mean": _with_large_mean,
}


def _hard_values(inputs: Mapping[str, Array], generator: np.random.Generator) -> Iterator[tuple[str, dict[str, Array]]]:
    data = {name: array for name, array in inputs.items() if array.size >= _LEAST_DATA}
    for title, harden in HARDENINGS.items():
        yield title, {name: harden(array, generator) for name, array in data.items()}
    floats = [(name, array) for name, array in data.items() if _is_float(array)]
    first_alike = {(array.shape, array.dtype): array for _, array in reversed(floats)}
    yield "equal inputs", {name: first_alike[array.shape, array.dtype] for name, array in floats}
    for name, array in [each for each in floats[1:] if each[1].dtype != np.float16][-_MOST_SINGLED_OUT:]:
        additive = np.where(_regions(array.shape), _MASKED, 0)
        if array.ndim > 1:
            additive[..., -1, :] = _MASKED  # A row of padding, which attends to nothing.
        yield f"an additive mask as {name!r}", {name: additive.astype(array.dtype)}


def hard_inputs(
    specs: Sequence[TensorSpec], ordinary: Mapping[str, Array], sizes: Mapping[str, int], seed: int
) -> Iterator[Trial]:
    """Yield variants of `random_inputs(specs, sizes, seed)`. The sizes that are given stay as they are."""
    for title, changed in _hard_values(ordinary, np.random.default_rng(seed)):
        if not all(np.array_equal(array, ordinary[name]) for name, array in changed.items()):
            yield Trial(title, {**ordinary, **changed})
    symbols = (size for spec in specs for size in spec.shape if isinstance(size, str) and size not in sizes)
    free, batches = list(dict.fromkeys(symbols)), {size for spec in specs for size in spec.shape[:1]}
    for names in [*([name] for name in free[:_MOST_SINGLED_OUT]), *([free] if len(free) > 1 else [])]:
        inputs = random_inputs(specs, {**sizes, **dict.fromkeys(names, 1)}, seed)
        yield Trial(f"{' = '.join(names)} = 1", inputs, may_be_refused=not batches.issuperset(names))
