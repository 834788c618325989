"""Random inputs for a model, to check it or to time it."""

import math
import numbers
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.runtime.model import Array
from tenloom.runtime.program import TensorSpec

# For a symbolic size that begins some input's shape, and for any other.
CHECKED_SIZES = (2, 37)  # No tile divides the second.
TIMED_SIZES = (1, 128)

QUANTIZED = ("int8", "uint8", "int16")


def random_inputs(
    specs: Sequence[TensorSpec], sizes: Mapping[str, int], seed: int = 0, defaults: tuple[int, int] = CHECKED_SIZES
) -> dict[str, Array]:
    """Return normal floats, quantized data of any value, and zeros and ones for tokens, masks and indices."""
    symbols = {size: defaults[1] for spec in specs for size in spec.shape if isinstance(size, str)}
    symbols.update((size, defaults[0]) for spec in specs for size in spec.shape[:1] if isinstance(size, str))
    for name in sizes.keys() - symbols.keys():
        known = f"The symbolic sizes are: {', '.join(symbols) or 'none'}."
        raise ArgumentError(explain(f"the model has no symbolic size {name!r}", user_line(), known))
    for name, size in sizes.items():
        if not isinstance(size, numbers.Integral) or size < 0:
            raise ArgumentError(explain(f"the size {name!r} is {size!r}", user_line(), "Give a count."))
    symbols.update(sizes)
    generator, inputs = np.random.default_rng(seed), {}
    for name, dtype, declared in specs:
        shape = [symbols[size] if isinstance(size, str) else size for size in declared]
        if math.prod(filter(None, shape)) > sys.maxsize // 8:
            raise ArgumentError(explain(f"the shape {shape} of the input {name!r} is too large", user_line()))
        if dtype in dtypes.FLOATS:
            values: Array = generator.standard_normal(shape, np.float32)
        elif dtype in QUANTIZED:
            values = generator.integers(*dtypes.integer_range(dtype), shape, endpoint=True)
        else:
            values = generator.random(shape) > 0.2
        inputs[name] = np.asarray(values).astype(dtypes.to_numpy(dtype), copy=False)
    return inputs
