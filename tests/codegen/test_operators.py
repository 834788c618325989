"""Every operator and cast on every dtype, at edge values, as scalars and as vectors with a tail."""

import numpy as np
import pytest
from support import operators
from support.programs import run_elementwise, runnable_targets
from support.values import DTYPES, FLOATS, INTEGERS, assert_identical, edge_values, every_pair

from tenloom import te, tir

TARGETS = list(runnable_targets().values())
# Scalars and vectors on this CPU, and vectors on the oldest, which has no instruction for much of this.
WAYS = pytest.mark.parametrize(
    ("dtype", "lanes", "target"),
    [(dtype, lanes, "llvm") for dtype in DTYPES for lanes in (1, 16)]
    + [(dtype, 4, TARGETS[0]) for dtype in ("int8", "uint64", "float16", "float64")],
)


def with_tail(array):
    return np.resize(array, len(array) // 16 * 16 + 19)


def assert_agree(table, *arrays, **options):
    results = run_elementwise({name: ours for name, (ours, _) in table.items()}, *arrays, **options)
    with np.errstate(all="ignore"):
        for name, (_, right) in table.items():
            assert_identical(results[name], right(*arrays), name, arrays)


@WAYS
def test_operators(dtype, lanes, target):
    a, b = map(with_tail, every_pair(edge_values(dtype)))
    assert_agree(operators.operators(dtype), a, b, lanes=lanes, target=target)


@WAYS
def test_casts(dtype, lanes, target):
    table = {to: (lambda a, to=to: a.astype(to), lambda a, to=to: operators.cast(a, to)) for to in DTYPES}
    assert_agree(table, with_tail(edge_values(dtype)), lanes=lanes, target=target)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_division_by_constants(dtype):
    known = operators.operators(dtype)
    divisors = [1, 4, 7, np.iinfo(dtype).max, *([-1, -4, np.iinfo(dtype).min] if dtype[0] == "i" else [128])]
    table = {
        f"{name} by {divisor}": (
            lambda a, name=name, divisor=divisor: known[name][0](a, te.const(divisor, dtype)),
            lambda a, name=name, divisor=divisor: known[name][1](a, np.full_like(a, divisor)),
        )
        for name in ("floordiv", "floormod", "truncdiv", "truncmod")
        for divisor in divisors
    }
    assert_agree(table, with_tail(edge_values(dtype)), lanes=8)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_widens_exactly_and_every_tie_rounds_to_even(dtype, target):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        ties = ((wide.astype("float64") + np.roll(wide, -1)) / 2).astype("float32")
        near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_agree({"widen": (lambda a: a.astype("float32"),) * 2}, every, lanes=8, target=target)
    assert_agree({"narrow": (lambda a: a.astype(dtype),) * 2}, near, lanes=8, target=target)


@pytest.mark.parametrize("target", [TARGETS[0], "llvm"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_rounded_after_every_operation(dtype, target):
    a, b, c = np.random.default_rng(0).normal(size=(3, 203)).astype(dtype)
    assert_agree({"chain": (lambda a, b, c: (a * b + c) / (a - c) - b,) * 2}, a, b, c, lanes=8, target=target)


@pytest.mark.parametrize("dtype", FLOATS)
def test_reinterpreting_keeps_the_bits(dtype):
    values = with_tail(edge_values(dtype)[1:])
    integer = f"int{values.itemsize * 8}"
    table = {
        "bits": (lambda a: tir.reinterpret(integer, a), lambda a: a.view(integer)),
        "back": (lambda a: tir.reinterpret(dtype, tir.reinterpret(integer, a)), lambda a: a),
    }
    assert_agree(table, values, lanes=8)


@pytest.mark.parametrize("lanes", [1, 8])
def test_nan_wins_min_and_max_beside_a_constant(lanes):
    table = {
        "relu": (lambda a: te.max(a, 0), lambda a: np.maximum(a, 0)),
        "relu, swapped": (lambda a: te.max(0, a), lambda a: np.maximum(a, 0)),
        "clip": (lambda a: te.min(te.max(a, -1), 6), lambda a: np.clip(a, -1, 6)),
        "nan": (lambda a: te.min(np.nan, a), lambda a: np.full_like(a, np.nan)),
    }
    assert_agree(table, with_tail(np.array([np.nan, 1, -2, np.inf, -np.inf], "float32")), lanes=lanes)


def test_float_algebra_is_not_simplified():
    laws = [lambda a: a * 0, lambda a: a + 0, lambda a: a - a, lambda a: a / a, lambda a: 0 - a, lambda a: a + 1 - 1]
    assert_agree({index: (law, law) for index, law in enumerate(laws)}, edge_values("float32"), lanes=8)


@pytest.mark.parametrize("dtype", INTEGERS[::3])
def test_integer_data_wraps_at_every_step(dtype):
    one, two = te.const(1, dtype), te.const(2, dtype)
    table = {
        "grows": (lambda a: a + one > a, lambda a: a + 1 > a),
        "halved": (lambda a: a * two // two, lambda a: a * 2 // 2),
    }
    assert_agree(table, edge_values(dtype), lanes=8)


def test_any_nonzero_byte_is_true():
    flags = np.array([0, 1, 2, 255, 128], "uint8").view(bool)
    (counted,) = run_elementwise({"count": lambda a: a.astype("int32")}, flags, lanes=4).values()
    assert counted.tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(("lanes", "size"), [(2, 1), (3, 10), (5, 5), (8, 7), (12, 40), (64, 127), (100, 101)])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_any_number_of_lanes(dtype, lanes, size):
    values = np.arange(size).astype(dtype)
    assert_agree({"double": (lambda a: a + a,) * 2}, values, lanes=lanes)
