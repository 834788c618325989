"""The accuracy of the math functions over their whole range, in units of the last place."""

import math

import ml_dtypes
import numpy as np
import pytest
from support.programs import run_elementwise, runnable_targets
from support.values import assert_identical, edge_values, every_pair

from tenloom import te

# Each function with its true value, and the errors that docs/runtime.md promises in float32 and float64.
UNARY = {
    "exp": (np.exp, 1.5, 1.5),
    "exp2": (np.exp2, 1.5, 1.5),
    "expm1": (np.expm1, 2.5, 2.5),
    "log": (np.log, 1.5, 1.5),
    "log2": (np.log2, 2, 2),
    "log10": (np.log10, 2.5, 2.5),
    "log1p": (np.log1p, 2, 2),
    "tanh": (np.tanh, 2, 3),
    "erf": (np.vectorize(math.erf), 2, 3),
    "sigmoid": (lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))), 3, 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2, 2),
    "cbrt": (np.cbrt, 1, 1),
    **{name: (getattr(np, name), 2.5, 2.5) for name in ("sin", "cos", "asin", "acos", "atan")},
    "tan": (np.tan, 4, 4),
    **{name: (getattr(np, name), 3, 3) for name in ("sinh", "cosh", "asinh", "acosh", "atanh")},
}


def true_power(x, y):
    """The C library's `powl` is wrong for an infinity to the power -2**63."""
    return np.where(np.isinf(x), np.power(x.astype("float64"), y.astype("float64")), np.power(x, y))


BINARY = {
    "power": (true_power, 2.5, 1.5),
    "atan2": (np.atan2, 2.5, 2.5),
    "hypot": (np.hypot, 1.5, 1.5),
    "fmod": (np.fmod, 0, 0),
}
ON_EACH_TARGET = pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
IN_EACH_WIDTH = pytest.mark.parametrize("dtype", ["float32", "float64"])


def errors_of(actual, function, *inputs):
    """The errors in units of the last place, and the true values."""
    info, wide = ml_dtypes.finfo(actual.dtype), "longdouble" if actual.dtype == "float64" else "float64"
    if np.finfo(wide).eps >= info.eps:
        pytest.skip("needs a long double that is wider than a double")
    with np.errstate(all="ignore"):
        true = function(*(each.astype(wide) for each in inputs)).astype(wide)
        nearest, found = true.astype(actual.dtype).astype(wide), actual.astype(wide)
        unit = np.maximum(
            np.ldexp(np.ones_like(true), np.frexp(true)[1] - info.nmant - 1), float(info.smallest_subnormal)
        )
        error = np.where((found == nearest) | (np.isnan(found) & np.isnan(true)), 0, abs(found - true) / unit)
    return np.where(np.isnan(error) | ((true == 0) & (found != 0)), np.inf, error), true


def assert_accurate(name, actual, function, limit, *inputs):
    errors, true = errors_of(actual, function, *inputs)
    at = np.argmax(errors)
    assert errors[at] <= limit, f"{name}{[each[at] for each in inputs]} is {actual[at]}, not {true[at]}"
    assert (np.signbit(actual) == np.signbit(true))[true == 0].all(), f"{name} loses the sign of a zero"


def arguments(dtype, count=5000):
    """Every binade, the usual stretches densely, each place where a formula changes, and near multiples of pi / 2."""
    random, bits = np.random.default_rng(0), f"u{np.dtype(dtype).itemsize}"
    seams = [0.5, 0.625, math.sqrt(0.5), 1, math.sqrt(2), 4, 6, 10, 20, 40, 2**20, 2**25, 2**45, 2**54, 87, 87.33655]
    seams += [88.72284, 89.41599, 103.97208, 128, 150, 708.39641853226, 709.782712893384, 710.475860073944]
    seams += [745.133219101941, 1024, 1075, *(np.pi / 2 * np.array([1, 2, 3, 29, 161, 204551, 584839, 2**40 + 1]))]
    around = (np.array(seams, dtype).view(bits)[:, None] - 20 + np.arange(40, dtype=bits)).view(dtype).ravel()
    spread = random.integers(0, np.iinfo(bits).max, count, bits).view(dtype)
    dense = [random.uniform(-end, end, count).astype(dtype) for end in (1, 6, 110, 800, 2**20)]
    return np.concatenate([spread, around, -around, *dense, edge_values(dtype)])


def pairs(dtype, count=5000):
    """Special values, any two, usual ones, whole exponents, and powers that reach the ends of the range."""
    random, x = np.random.default_rng(0), arguments(dtype, count)
    bases, reach = random.uniform(0.5, 2, count), np.log(np.finfo(dtype).max) * 1.1
    sides = [
        every_pair(edge_values(dtype)),
        (x, random.permutation(x)),
        random.uniform(-9, 9, (2, count)),
        (random.uniform(-9, 9, count), random.integers(-40, 40, count)),
        (bases, random.uniform(-reach, reach, count) / np.log(bases)),
    ]
    return [np.concatenate([each.astype(dtype) for each in side]) for side in zip(*sides, strict=True)]


@ON_EACH_TARGET
@IN_EACH_WIDTH
@pytest.mark.parametrize(
    ("table", "make"), [(UNARY, lambda dtype: [arguments(dtype)]), (BINARY, pairs)], ids=["x", "xy"]
)
def test_functions_are_accurate_and_ignore_the_schedule(table, make, dtype, target):
    functions, inputs = {name: getattr(te, name) for name in table}, make(dtype)
    whole = [np.resize(each, -(-len(each) // 16) * 16) for each in inputs]
    scalars, vectors = (run_elementwise(functions, *whole, lanes=lanes, target=target) for lanes in (1, 16))
    for name, (function, *limits) in table.items():
        assert_accurate(name, vectors[name], function, limits[dtype == "float64"], *whole)
        assert_identical(vectors[name], scalars[name], name, whole)


@ON_EACH_TARGET
@IN_EACH_WIDTH
def test_results_that_the_dtype_holds_are_exact(dtype, target):
    most = 2 ** (np.finfo(dtype).nmant + 1)
    x, y, power = np.array([(x, y, x**y) for x in range(-99, 100) for y in range(50) if abs(x**y) <= most], dtype).T
    assert_identical(run_elementwise({"": te.power}, x, y, lanes=4, target=target)[""], power)
    n = np.arange(11, dtype=dtype)
    functions = {"log10": lambda *x: te.log10(x[0]), "log2": lambda *x: te.log2(x[1]), "cbrt": lambda *x: te.cbrt(x[2])}
    for name, found in run_elementwise(functions, np.round(10.0**n), 2**n, n * n * n, target=target).items():
        assert_identical(found, n, name)


@ON_EACH_TARGET
def test_bounded_functions_keep_their_bounds(target):
    x = np.concatenate([np.linspace(0, 12, 100_000, dtype="float32"), np.array([1e30, np.inf], "float32")])
    functions = {name: getattr(te, name) for name in ("tanh", "erf", "sigmoid", "sin", "cos")}
    for name, found in run_elementwise(functions, x, lanes=16, target=target).items():
        assert np.nanmax(abs(found)) == 1, name


@ON_EACH_TARGET
@pytest.mark.parametrize("lanes", [16, 32, 64])
def test_one_extreme_exponent_among_ordinary_ones(lanes, target):
    extremes = np.array([-np.inf, -1e30, -100, -87.5, 88.5, 95, np.inf, np.nan, -np.nan], "float32")
    x = np.where(np.eye(lanes, dtype=bool), extremes[:, None, None], np.float32(-1.5)).ravel()
    assert_accurate("exp", run_elementwise({"exp": te.exp}, x, lanes=lanes, target=target)["exp"], np.exp, 1.5, x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_functions_on_every_half(dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    results = run_elementwise({name: getattr(te, name) for name in UNARY}, every, lanes=16)
    for name, (function, *_) in UNARY.items():
        assert_accurate(name, results[name], function, 0.51, every)
    a, b = every_pair(edge_values(dtype))
    for name, actual in run_elementwise({name: getattr(te, name) for name in BINARY}, a, b, lanes=4).items():
        assert_accurate(name, actual, BINARY[name][0], 0.51, a, b)


def test_constant_powers():
    values = edge_values("float32")
    powers = {exponent: lambda x, exponent=exponent: x**exponent for exponent in (0, 1, 2, 3, 4, 5, -1, 1.5, 0.5, -0.5)}
    for exponent, actual in run_elementwise(powers, values, lanes=4).items():
        assert_accurate(f"power {exponent}", actual, np.power, 2, values, np.full_like(values, exponent))
