"""Builds an operator, runs it on poisoned outputs, and compares."""

import numpy as np

import tenloom
from tenloom import te
from tenloom.base import dtypes
from tenloom.ir.expr import index_const
from tenloom.ir.visit import substitute


def noise(*shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in dtypes.INTEGERS:
        return np.asarray(rng.integers(0 if dtype in dtypes.UNSIGNED else -9, 10, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtypes.to_numpy(dtype))


def run(operator, *arrays, symbolic=(), plain=False):
    """Each size listed in `symbolic` is compiled as a variable, wherever it occurs."""
    symbols = {size: te.var(f"n{size}") for size in symbolic}
    inputs = [
        te.placeholder([symbols.get(size, size) for size in array.shape], array.dtype, f"x{n}")
        for n, array in enumerate(arrays)
    ]
    result = operator(*inputs)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    values = {var: index_const(size) for size, var in symbols.items()}
    results = [
        np.full([int(substitute(size, values)) for size in output.shape], 77, dtypes.to_numpy(output.dtype))
        for output in outputs
    ]
    schedule = (
        te.create_schedule([each.op for each in outputs]) if plain else tenloom.auto_schedule([*inputs, *outputs])
    )
    tenloom.build(schedule, [*inputs, *outputs])(*(array.copy() for array in arrays), *results)
    return results if isinstance(result, list | tuple) else results[0]


def assert_matches(got, expected, tolerance=2e-5):
    if isinstance(got, list):
        for one, other in zip(got, expected, strict=True):
            assert_matches(one, other, tolerance)
        return
    assert got.shape == np.shape(expected)
    if got.dtype.name in dtypes.FLOATS:
        np.testing.assert_allclose(got.astype("float64"), np.asarray(expected, "float64"), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(got, expected)


def agree(operator, reference, *arrays, symbolic=(), tolerance=2e-5):
    """Compare with a reference, under plain loops and under the automatic schedule."""
    expected = reference(*arrays)
    for plain in (True, False):
        assert_matches(run(operator, *arrays, symbolic=symbolic, plain=plain), expected, tolerance)
