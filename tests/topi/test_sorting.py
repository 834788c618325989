"""Sorts and top-k on each kind of target, against NumPy's stable sort: every length, tie and special value."""

import numpy as np
import pytest
from support import needs_program
from support.from_c import c_program
from support.programs import NEON, runnable_targets
from support.values import DTYPES, FLOATS, edge_values, fenced, poisoned

import tenloom
from tenloom import te, topi
from tenloom.interp import interpret

LENGTHS = [*range(1, 20), 31, 32, 33, 63, 65, 127, 128, 129, 255, 256, 257, 290, 300, 513, 1000, 5003]


def hard_rows(dtype, length):
    """Any bits, special values, few values, close ones, one value, and rows that are in order or in reverse."""
    random, size = np.random.default_rng(length), np.dtype(dtype).itemsize
    any_bits = random.integers(0, 2 if dtype == "bool" else 256, length * size, "uint8").view(dtype)
    close = (np.array(1, dtype).view(f"u{size}") + random.integers(0, 99, length, f"u{size}")).view(dtype)
    ramp = np.arange(length) % 30000
    rows = [any_bits, random.choice(edge_values(dtype), length), random.integers(0, 3, length), np.ones(length)]
    rows += [ramp, ramp[::-1], any_bits if dtype == "bool" else close, random.normal(0, 40, length).astype("int32")]
    if dtype in FLOATS:
        rows[2] = rows[2] * random.choice([-1.0, 1.0], length)
        rows[0] = np.where(rows[0] != rows[0], np.copysign(np.nan, rows[2]).astype(dtype), rows[0])
    return np.stack([row.astype(dtype) for row in rows])


def stable_order(rows, ascending):
    rows = rows.astype("float64") if rows.dtype.name in FLOATS else rows
    if ascending:
        return np.argsort(rows, kind="stable")
    return rows.shape[1] - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]


def program(dtype, length, k, ascending):
    """The values alone and the indices are found in different ways."""
    x = te.placeholder((8, length), dtype)
    return [x, *(topi.topk(x, k, ret_type=kind, is_ascend=ascending) for kind in ("values", "indices"))]


def assert_sorts(run, dtype, length, k, ascending):
    rows = hard_rows(dtype, length)
    order = stable_order(rows, ascending)[:, : k or length]
    values, indices = run(rows, poisoned(order.shape, dtype), poisoned(order.shape, "int64"))
    np.testing.assert_array_equal(indices, order)
    assert values.tobytes() == np.take_along_axis(rows, order, 1).tobytes(), length


def natively(kernel):
    def run(*arrays):
        rows, *results = map(fenced, arrays)
        kernel(rows, *results)
        return results

    return run


@pytest.mark.parametrize("target", [*runnable_targets().values(), "c"], ids=[*runnable_targets(), "c"])
@pytest.mark.parametrize(("dtype", "ascending"), [("float32", True), ("float64", False), ("int32", False)])
def test_rows_of_any_length(dtype, ascending, target):
    if target == "c":
        for length, k in ((37, 0), (700, 5)):
            kernel = tenloom.kernel(program(dtype, length, k, ascending), target)
            assert_sorts(natively(kernel), dtype, length, k, ascending)
        return
    run = natively(tenloom.kernel(program(dtype, te.var("n"), 0, ascending), target))
    for length in LENGTHS:
        assert_sorts(run, dtype, length, 0, ascending)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_first_few_of_each_dtype(dtype):
    ascending = DTYPES.index(dtype) % 2 == 0
    assert_sorts(natively(tenloom.kernel(program(dtype, 2001, 7, ascending))), dtype, 2001, 7, ascending)


@pytest.mark.parametrize(("dtype", "ascending"), [("float32", False), ("float64", True)])
def test_any_k_of_any_length(dtype, ascending):
    run = natively(tenloom.kernel(program(dtype, te.var("n"), te.var("k"), ascending)))
    for length in LENGTHS:
        for k in {1, min(3, length), length // 9 + 1, length}:
            assert_sorts(run, dtype, length, k, ascending)


@pytest.mark.parametrize("length", [1, 3, 8, 9, 100, 256])
def test_short_rows_of_a_fixed_length(length):
    assert_sorts(natively(tenloom.kernel(program("float32", length, 0, False))), "float32", length, 0, False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_with_neon(dtype, tmp_path):
    x, *outputs = program(dtype, te.var("n"), 0, True)
    emulator = [needs_program("qemu-aarch64"), "-cpu", "cortex-a72"]
    runs = []
    for at, output in enumerate(outputs):
        (tmp_path / str(at)).mkdir()
        runs.append(c_program(tenloom.kernel([x, output], NEON), tmp_path / str(at), "aarch64-linux-gnu-gcc", emulator))
    for length in (5, 30, 1001):
        assert_sorts(
            lambda rows, *results: [run(rows, out) for run, out in zip(runs, results, strict=True)],
            dtype,
            length,
            0,
            True,
        )


@pytest.mark.parametrize(("dtype", "length", "k"), [("float32", 9, 0), ("float64", 310, 2)])
def test_the_interpreter_finds_no_unset_read(dtype, length, k):
    args = program(dtype, length, k, False)
    function = tenloom.lower(tenloom.auto_schedule(args), args)["main"]
    assert_sorts(natively(lambda *arrays: interpret(function, *arrays)), dtype, length, k, False)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_the_first_few_wide_keys_of_any_length(dtype):
    run = natively(tenloom.kernel(program(dtype, te.var("n"), 3, False)))
    for length in LENGTHS[2:]:
        assert_sorts(run, dtype, length, 3, False)
