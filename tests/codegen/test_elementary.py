"""The accuracy of the math functions over their whole range, in units of the last place."""

import math

import ml_dtypes
import numpy as np
import pytest
from support.programs import run_elementwise, runnable_targets
from support.values import FLOATS, assert_identical, edge_values, every_pair

from tenloom import te

# The generated functions, each with its true value and the error that docs/runtime.md promises.
GENERATED = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.5),
    "tanh": (np.tanh, 2),
    "erf": (np.vectorize(math.erf), 2),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(np.longdouble(0), -x)), 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
}
FROM_THE_C_LIBRARY = ["exp2", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"]
FROM_THE_C_LIBRARY += ["sinh", "cosh", "asinh", "acosh", "atanh"]


def assert_accurate(name, actual, function, limit, *inputs):
    info = ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        true = function(*(each.astype("float64") for each in inputs)).astype("float64")
        nearest, found = true.astype(actual.dtype).astype("float64"), actual.astype("float64")
        unit = np.maximum(np.exp2(np.floor(np.log2(abs(true)))) * float(info.eps), float(info.smallest_subnormal))
        error = np.where((found == nearest) | (np.isnan(found) & np.isnan(true)), 0, abs(found - true) / unit)
    at = np.argmax(np.nan_to_num(error, nan=np.inf))
    assert error[at] <= limit, f"{name}{[each[at] for each in inputs]} is {actual[at]}, not {true[at]}"
    assert (np.signbit(found) == np.signbit(true))[true == 0].all(), f"{name} loses the sign of a zero"


@pytest.fixture(scope="module")
def floats():
    """Every binade of float32, the interesting stretch densely, and each place where a formula changes."""
    spread = np.arange(0, 2**32, 100_003).astype("uint32").view("float32")
    seams = np.array([0.625, 1, 4, 10, math.sqrt(0.5), 87, 87.33655, 88.72284, 89, 103.97208, 104], "float32")
    around = (seams.view("int32")[:, None] + np.arange(-50, 50, dtype="int32")).view("float32").ravel()
    dense = [np.linspace(-end, end, 20_001, dtype="float32") for end in (110, 4)]
    return np.concatenate([spread, around, -around, *dense, edge_values("float32")])


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
def test_generated_functions_are_accurate_and_ignore_the_schedule(floats, target):
    functions = {name: getattr(te, name) for name in GENERATED}
    scalars, vectors = (run_elementwise(functions, floats, lanes=lanes, target=target) for lanes in (1, 32))
    for name, (function, limit) in GENERATED.items():
        assert_accurate(name, vectors[name], function, limit, floats)
        assert_identical(vectors[name], scalars[name], name, [floats])


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
@pytest.mark.parametrize("lanes", [16, 32, 64])
def test_one_extreme_exponent_among_ordinary_ones(lanes, target):
    extremes = np.array([-np.inf, -1e30, -100, -87.5, 88.5, 95, np.inf, np.nan, -np.nan], "float32")
    x = np.where(np.eye(lanes, dtype=bool), extremes[:, None, None], np.float32(-1.5)).ravel()
    assert_accurate("exp", run_elementwise({"exp": te.exp}, x, lanes=lanes, target=target)["exp"], np.exp, 1.5, x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_generated_functions_on_every_half(dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    results = run_elementwise({name: getattr(te, name) for name in GENERATED}, every, lanes=16)
    for name, (function, _) in GENERATED.items():
        assert_accurate(name, results[name], function, 0.51, every)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_the_c_library(dtype):
    values = np.concatenate([edge_values(dtype), np.linspace(-720, 720, 53).astype(dtype)])
    truths = {name: getattr(np, name) for name in FROM_THE_C_LIBRARY}
    if dtype == "float64":
        truths |= {name: function for name, (function, _) in GENERATED.items()}
    results = run_elementwise({name: getattr(te, name) for name in truths}, values, lanes=2)
    for name, function in truths.items():
        assert_accurate(name, results[name], function, 4, values)


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_and_angles(dtype):
    a, b = every_pair(edge_values(dtype))
    results = run_elementwise({"power": te.power, "atan2": te.atan2}, a, b, lanes=4)
    for name, actual in results.items():
        assert_accurate(name, actual, getattr(np, name), 2, a, b)


def test_constant_powers():
    values = edge_values("float32")
    powers = {exponent: lambda x, exponent=exponent: x**exponent for exponent in (0, 1, 2, 3, 4, 5, -1, 1.5)}
    for exponent, actual in run_elementwise(powers, values, lanes=4).items():
        assert_accurate(f"power {exponent}", actual, powers[exponent], 2, values)
