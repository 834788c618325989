"""A long sum is accurate under any schedule: 16-bit floats accumulate in float32, and float32 is added in blocks."""

import functools

import numpy as np
import pytest
from support.gpus import bind, on_gpu
from support.values import fenced, poisoned

import tenloom
from tenloom import te, tir, topi
from tenloom.base import dtypes
from tenloom.interp import interpret
from tenloom.te.emit import to_function

# Beside each dtype: a length at which a plain sum goes far wrong, and the error that is allowed.
CASES = [("float16", 9001, 6e-4), ("bfloat16", 9001, 4e-3), ("float32", 400_003, 4e-6)]
COLUMNS = 11


def data(dtype, *shape):
    """Nearly constant, so that rounding errors add up."""
    return np.random.default_rng(0).uniform(0.699, 0.701, shape).astype(dtypes.to_numpy(dtype))


def assert_sums(run, inputs, expected, tolerance, dtype=None):
    result = fenced(poisoned(expected.shape, dtype or inputs[0].dtype.name))
    run(*map(fenced, inputs), result)
    np.testing.assert_allclose(result.astype("float64"), expected, rtol=tolerance)


def column_sums(dtype, rows, columns=COLUMNS):
    a, k = te.placeholder((rows, columns), dtype, "A"), te.reduce_axis((0, rows), "k")
    c = te.compute((columns,), lambda j: te.sum(a[k, j], k), "C")
    return te.create_schedule(c.op), a, c


def plain(s, c):
    pass


def rows_outermost(s, c):
    outer, inner = s[c].split(c.op.axis[0], 4)
    s[c].reorder(c.op.reduce_axis[0], outer, inner)
    s[c].vectorize(inner)


def interleaved(s, c):
    (jo, ji), (ko, ki) = s[c].split(c.op.axis[0], 4), s[c].split(c.op.reduce_axis[0], 1500)
    s[c].reorder(ko, jo, ki, ji)
    s[c].parallel(jo)
    s[c].unroll(ji)


def inside_lanes(s, c):
    s[c].vectorize(c.op.axis[0])


def factored(s, c):
    s.rfactor(c, s[c].split(c.op.reduce_axis[0], 3)[0])


def cached(s, c):
    local = s.cache_write(c, "local")
    s[local].compute_at(s[c], s[c].split(c.op.axis[0], 8)[0])
    outer, inner = s[local].split(s[local].op.reduce_axis[0], 4)
    s[local].reorder(outer, inner, s[local].op.axis[0])
    s[local].unroll(inner)


@pytest.mark.parametrize("plan", [plain, rows_outermost, interleaved, inside_lanes, factored, cached])
@pytest.mark.parametrize(("dtype", "length", "tolerance"), CASES)
def test_any_schedule_of_a_fixed_or_symbolic_length(dtype, length, tolerance, plan):
    x = data(dtype, length, COLUMNS)
    for rows, columns, target in [(length, COLUMNS, "c"), (te.var("n"), te.var("m"), "llvm")]:
        s, a, c = column_sums(dtype, rows, columns)
        plan(s, c)
        run = tenloom.build(s, [a, c], target)
        for count in [length] if rows is length else [length, 1025, 257, 1, 0]:
            assert_sums(
                run, [x[:count]], x[:count].astype("float64").sum(0), 4 * tolerance if count == 1025 else tolerance
            )


@pytest.mark.parametrize("threads", ["along columns", "along the sum", "around a tile"])
@pytest.mark.parametrize(("dtype", "length", "tolerance"), CASES)
def test_on_a_gpu(dtype, length, tolerance, threads):
    s, a, c = column_sums(dtype, te.var("n"))
    (jo, ji), (ko, ki) = s[c].split(c.op.axis[0], 4), s[c].split(c.op.reduce_axis[0], 2)
    s[c].reorder(*((ko, ki, ji) if threads == "around a tile" else (ji, ki, ko)))
    bind(s[c], bx=jo, tx=ji if threads == "along columns" else ki)
    x = data(dtype, length, COLUMNS)
    assert_sums(on_gpu(s, [a, c]), [x], x.astype("float64").sum(0), tolerance)


@pytest.mark.parametrize(("dtype", "length", "tolerance"), CASES)
def test_a_reduction_loop_fused_with_a_spatial_one(dtype, length, tolerance):
    s, x = tir.Schedule(te.create_prim_func(column_sums(dtype, length)[1:])), data(dtype, length, COLUMNS)
    s.split(s.fuse(*s.get_loops(s.get_block("C"))), [None, 7])
    assert_sums(tenloom.build(s.mod), [x], x.astype("float64").sum(0), tolerance)


@pytest.mark.parametrize("cores", [1, 16])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("symbolic", [False, True])
def test_automatic_mean_of_an_image(cores, channels_last, symbolic):
    x = data("float32", 700, 900, 3) if channels_last else data("float32", 3, 700, 900)
    a = te.placeholder([te.var() if symbolic and size > 3 else size for size in x.shape])
    axes = (0, 1) if channels_last else (1, 2)
    with tenloom.Target(f"llvm -num-cores={cores}"):
        kernel = tenloom.kernel([a, topi.mean(a, axes)])
    assert_sums(kernel, [x], x.astype("float64").mean(axes), 4e-6)


@pytest.mark.parametrize(("dtype", "length", "tolerance"), CASES)
@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.slow
def test_automatic_dense(dtype, length, tolerance, rows):
    x, w = data(dtype, rows, length), data(dtype, 20, length)
    depth = te.var("k") if rows > 1 else length
    a, b = te.placeholder((rows, depth), dtype), te.placeholder((20, depth), dtype)
    kernel = tenloom.kernel([a, b, topi.nn.dense(a, b)])
    assert_sums(kernel, [x, w], x.astype("float64") @ w.astype("float64").T, tolerance)


def test_float16_products_and_partial_sums_neither_overflow_nor_vanish():
    a, k = te.placeholder((2, 600), "float16"), te.reduce_axis((0, 600))
    b = te.placeholder((600,), "float16")
    c = te.compute((2,), lambda i: te.sum(a[i, k] * b[k], k), "C")
    x = np.array([[300] * 300 + [-300] * 299 + [-296], [2**-24] * 600], "float16")
    s = te.create_schedule(c.op)
    s.rfactor(c, s[c].split(k, 300)[0])
    blocks = tir.Schedule(te.create_prim_func([a, b, c]))
    blocks.rfactor(blocks.split(blocks.get_loops(blocks.get_block("C"))[1], [2, 300])[0], 0)
    for function in (te.create_prim_func([a, b, c]), to_function(s, [a, b, c]), blocks.mod["main"]):
        for run in (tenloom.build(function), functools.partial(interpret, function)):
            for y in (np.full(600, 256, "float16"), np.full(600, 0.25, "float16")):
                assert_sums(run, [x, y], x.astype("float64") @ y.astype("float64"), 0)


def test_a_reducer_of_several_float16_values():
    moments = te.comm_reducer(lambda x, y: (x[0] + y[0], x[1] * y[1]), lambda s, t: (te.const(0, s), te.const(1, t)))
    a, k = te.placeholder((3000,), "float16"), te.reduce_axis((0, 3000))
    total, product = te.compute((), lambda: moments((a[k], a[k]), k))
    both = te.compute((2,), lambda i: te.if_then_else(i == 0, total(), product()))
    function, x = to_function(te.create_schedule(both.op), [a, both]), np.full(3000, 1 + 2**-10, "float16")
    for run in (tenloom.build(function), functools.partial(interpret, function)):
        assert_sums(run, [x], np.array([x.sum(dtype="float64"), x.prod(dtype="float64")]), 6e-4)


def test_blocks_keep_infinities_nans_and_zeros():
    s, a, c = column_sums("float32", 3000, 5)
    x = np.zeros((3000, 5), "float32")
    x[7, :3], x[2000, 2], x[:, 4] = (np.inf, np.nan, np.inf), -np.inf, 3e35
    lowered = tenloom.lower(s, [a, c])["main"]
    for run in (tenloom.build(s, [a, c]), functools.partial(interpret, lowered)):
        assert_sums(run, [x], np.array([np.inf, np.nan, np.nan, 0, np.inf]), 0)


def test_segments_whose_ends_are_data():
    a, ends = te.placeholder((te.var("n"),)), te.placeholder((4,), "int32")

    def segment(i):
        k = te.reduce_axis((ends[i], ends[i + 1]))
        return te.sum(a[k], k)

    c, x, cuts = te.compute((3,), segment), data("float32", 400_000), np.array([0, 5, 5, 400_000], "int32")
    expected = np.array([x[:5].sum(dtype="float64"), 0, x[5:].sum(dtype="float64")])
    assert_sums(tenloom.build(te.create_schedule(c.op), [a, ends, c]), [x, cuts], expected, 4e-6)


@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
def test_cumsum(exclusive, reverse):
    a = te.placeholder((te.var("n"), 2))
    kernel, x = (
        tenloom.kernel([a, topi.cumsum(a, 0, exclusive=exclusive, reverse=reverse)]),
        data("float32", 600_000, 2),
    )
    for length in (600_000, 513, 512, 1):
        terms = x[:length].astype("float64")[:: -1 if reverse else 1]
        expected = (terms.cumsum(0) - terms * exclusive)[:: -1 if reverse else 1]
        assert_sums(kernel, [x[:length]], expected, 1e-5)
