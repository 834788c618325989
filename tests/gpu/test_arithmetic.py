"""Arithmetic on a GPU means what it does on the CPU: every operator and cast on every dtype, at edge values."""

import functools

import numpy as np
import pytest
from support import operators
from support.gpus import all_spread, assert_runs, on_gpu, source_of
from support.programs import run_elementwise, small_integers
from support.values import DTYPES, FLOATS, assert_identical, edge_values, every_pair

from tenloom import te, tir


def applied(table, kind, *arrays):
    functions = {name: ours for name, (ours, _) in table.items()}
    return run_elementwise(functions, *arrays, on_threads=functools.partial(on_gpu, kind=kind))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", *FLOATS])
@pytest.mark.slow
def test_operators_and_casts(kind, dtype):
    table = operators.operators(dtype)
    table |= {to: (lambda a, b, to=to: a.astype(to), lambda a, b, to=to: operators.cast(a, to)) for to in DTYPES}
    if dtype != "bool":
        bits = f"int{np.dtype(dtype).itemsize * 8}"
        table["bits"] = lambda a, b: tir.reinterpret(dtype, tir.reinterpret(bits, a)), lambda a, b: a
        for value in edge_values(dtype)[[0, 1, -1]]:
            table[f"{value}"] = (
                lambda a, b, v=value: te.const(v.item(), dtype),
                lambda a, b, v=value: np.full_like(a, v),
            )
    if dtype.endswith("float16"):
        table["rounded at each step"] = (lambda a, b: (a * b + a) / (a - b),) * 2
    if dtype in ("float32", "float64"):
        table["unfused"] = (lambda a, b: a * a - b * b,) * 2
    arrays = every_pair(edge_values(dtype))
    results = applied(table, kind, *arrays)
    with np.errstate(all="ignore"):
        for name, (_, right) in table.items():
            assert_identical(results[name], right(*arrays), name, arrays)


def test_a_half_that_is_only_moved_is_not_converted(kind):
    a = te.placeholder((5,), "float16")
    out = te.compute((8,), lambda i: te.if_then_else(i < 5, a[i], te.const(-1.5, "float16")))
    data = small_integers(5, dtype="float16")
    assert_runs(kind, all_spread(out), [a, out], [data], np.pad(data, (0, 3), constant_values=-1.5))
    assert "cvt.f32.f16" not in source_of(all_spread(out), [a, out], fmt="ptx")


def test_elementary_functions(kind):
    names = ["exp", "log", "tanh", "sin", "atan", "log1p", "sqrt", "expm1", "cbrt"]
    table = {name: (getattr(te, name), getattr(np, name)) for name in names}
    table |= {"sigmoid": (te.sigmoid, lambda a: 1 / (1 + np.exp(-a))), "rsqrt": (te.rsqrt, lambda a: a**-0.5)}
    table |= {"cube": (lambda a: a**3,) * 2, "power": (lambda a: a**1.5,) * 2, "floormod": (lambda a: a % 0.75,) * 2}
    values = np.array([-80, -3, -0.5, 0, 0.25, 1, 7, 80, np.nan], "float32")
    results = applied(table, kind, values)
    with np.errstate(all="ignore"):
        for name, (_, right) in table.items():
            np.testing.assert_allclose(results[name], right(values.astype("float64")), rtol=2e-6, err_msg=name)


def test_indices_are_exact_and_round_down(kind):
    n = te.var("n")

    def formula(i, n, least):
        return (i - 7) // 3 + (i - 7) % 4 + (i - 7) // n + (i * 2**29 + 5) // 2**27 + least(i - 9, n) % (n + 5)

    out = te.compute((20,), lambda i: formula(i, n, te.min).astype("int64"))
    for value in (-3, 6):
        expected = np.array([formula(i, value, min) for i in range(20)])
        assert_runs(kind, all_spread(out), [n, out], [value], expected)


def test_an_index_is_wide_only_if_its_range_needs_that():
    def text(rows):
        a = te.placeholder((rows, 1 << 20), "int8")
        return source_of(all_spread(b := a + a, threads=256), [a, b])

    assert "long long" not in text(1 << 10)
    assert "(long long)bx * 256" in text(1 << 12)


def test_a_value_that_is_used_twice_is_written_once(kind):
    a = te.placeholder((9,), "int32")
    out = te.compute(a.shape, lambda i: functools.reduce(lambda x, _: (x ^ 5) + x // 3, range(40), a[i]))
    data = small_integers(9, dtype="int32")
    assert len(source_of(all_spread(out), [a, out])) < 10_000
    assert_runs(
        kind, all_spread(out), [a, out], [data], functools.reduce(lambda x, _: (x ^ 5) + x // 3, range(40), data)
    )


def test_any_name_is_harmless(kind):
    names = [
        "float",
        "kernel",
        "class",
        "NAN",
        "threadIdx",
        "tx",
        "int4",
        "a b*/",
        "π",
        "exp",
        "tl_fault",
        "min",
        "M_PI",
    ]
    inputs = [te.placeholder((3,), name=name) for name in [*names, "tx"]]
    out = te.compute((3,), lambda local: te.max(sum(each[local] for each in inputs), te.exp(inputs[0][local] * 0)), "1")
    data = small_integers(len(inputs), 3)
    assert_runs(kind, all_spread(out), [*inputs, out], list(data), np.maximum(data.sum(0), 1))
