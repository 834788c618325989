"""Reductions of tuples and reductions over comparisons: their automatic schedules give what plain loops do."""

import numpy as np
import pytest
from support.programs import runnable_targets
from support.values import assert_identical, edge_values, fenced, poisoned

import tenloom
from tenloom import te, topi
from tenloom.base.errors import ScheduleError
from tenloom.interp import interpret


def by_reducer(combine, start=te.min_value):
    def define(x):
        reducer, k = te.comm_reducer(combine, lambda a, b: (te.const(-1, a), start(b))), te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: reducer((k.var, x[i, k]), axis=k))

    return define


def choosing(keeps):
    return lambda a, b: [te.if_then_else(keeps(a, b), *pair) for pair in zip(a, b, strict=True)]


SEARCHES = {
    "argmax": lambda x: [topi.argmax(x, 1, dtype="int64")],
    "last argmin": lambda x: [topi.argmin(x, 1, select_last_index=True)],
    "over both axes": lambda x: [topi.argmax(x)],
    "keeps ties": by_reducer(choosing(lambda a, b: a[1] >= b[1])),
    "takes ties": by_reducer(choosing(lambda a, b: a[1] < b[1]), te.max_value),
    "skips NaN": by_reducer(choosing(lambda a, b: ~(b[1] > a[1]))),
    "with a maximum": by_reducer(lambda a, b: (te.if_then_else(a[1] >= b[1], a[0], b[0]), te.max(a[1], b[1]))),
}
OTHER_TUPLES = {
    "separate": by_reducer(lambda a, b: (te.max(b[0], a[0]), te.max(a[1], b[1]))),
    "a sum from -1": by_reducer(lambda a, b: (b[0] + a[0], te.max(a[1], b[1]))),
    "last change": by_reducer(choosing(lambda a, b: a[1].equal(b[1]))),
}


def hard_rows(dtype, length):
    random, edges = np.random.default_rng(length), edge_values(dtype)
    rows = [random.integers(0, 4, length), random.permutation(length) % 99, np.arange(length) // 9 % 99]
    rows += [np.full(length, each) for each in np.sort(edges[edges == edges])[[0, -1]]]
    rows += [random.choice(edges[edges == edges], length), random.choice(edges, length)]
    rows += [np.where(np.arange(length) == at, edges[0], rows[1].astype(dtype)) for at in (0, length // 2, length - 1)]
    return np.stack([row.astype(dtype) for row in rows])


def assert_as_plain_loops(define, dtype, size, lengths, target="llvm"):
    x = te.placeholder((10, size), dtype)
    args = [x, *define(x)]
    kernels = tenloom.kernel(args, target), tenloom.build(te.create_schedule([each.op for each in args[1:]]), args)
    for length in lengths:
        results = [[poisoned([int(n) for n in each.shape], each.dtype) for each in args[1:]] for _ in kernels]
        for kernel, outputs in zip(kernels, results, strict=True):
            kernel(fenced(hard_rows(dtype, length)), *outputs)
        for actual, expected in zip(*results, strict=True):
            np.testing.assert_array_equal(actual, expected, f"at {length}")
    return args


@pytest.mark.parametrize("name", SEARCHES | OTHER_TUPLES)
def test_tuples_keep_their_ties_and_nans(name):
    args = assert_as_plain_loops(
        (SEARCHES | OTHER_TUPLES)[name], "float32", te.var("n"), [*range(1, 35), 127, 128, 301]
    )
    assert ("starts" in str(tenloom.lower(tenloom.auto_schedule(args), args))) == (name in SEARCHES)


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float64"])
def test_searches_of_each_dtype(dtype, target):
    assert_as_plain_loops(lambda x: SEARCHES["argmax"](x) + SEARCHES["last argmin"](x), dtype, 203, [203], target)


def test_a_long_reduction_of_separate_values_is_shared_among_threads():
    x, k = te.placeholder((100_003,)), te.reduce_axis((0, 100_003))
    reducer = te.comm_reducer(
        lambda a, b: (a[0] + b[0], te.min(a[1], b[1])), lambda a, b: (te.const(0, a), te.max_value(b))
    )
    args, data = (
        [x, *te.compute((), lambda: reducer((x[k], x[k]), axis=k))],
        np.arange(100_003, dtype="float32") % 7 - 2,
    )
    tenloom.kernel(args)(data, total := poisoned(()), least := poisoned(()))
    assert (total, least) == (data.sum(), -2)


BINS, TERMS = 37, 1501


def over_terms(reduce, shape=(BINS,)):
    def define(ids, weights):
        k = te.reduce_axis((0, ids.shape[1]))
        return te.compute(shape, lambda *at: reduce(ids, weights, k, at))

    return define


def between(lower, upper):
    return over_terms(
        lambda ids, w, k, at: te.sum(
            ids[1, k], axis=k, where=te.all(lower(w, at[0]) <= w[0, k], upper(w, at[0]) > w[0, k])
        )
    )


SCATTERS = {
    "count": over_terms(lambda ids, w, k, at: te.sum((ids[0, k] == at[0]).astype("int32"), axis=k)),
    "weights": over_terms(lambda ids, w, k, at: te.sum(te.if_then_else(at[0] - 2 == ids[0, k], w[0, k], 0), axis=k)),
    "product": over_terms(lambda ids, w, k, at: te.sum(w[0, k] * (ids[0, k] == at[0]).astype(w.dtype), axis=k)),
    "where": over_terms(lambda ids, w, k, at: te.max(w[0, k], axis=k, where=te.all(k > 9, ids[0, k] == at[0]), init=1)),
    "each row": over_terms(lambda ids, w, k, at: te.sum(w[at[0], k], axis=k, where=ids[at[0], k] == at[1]), (2, BINS)),
    "segments": over_terms(lambda ids, w, k, at: te.sum(w[at[1], k], axis=k, where=ids[0, k] == at[0]), (BINS, 2)),
    "pairs": over_terms(
        lambda ids, w, k, at: te.sum(1, axis=k, where=(ids[0, k] == at[0]) & (ids[1, k] == at[1])), (9, 8)
    ),
    "one-hot": lambda ids, w: topi.sum(topi.one_hot(ids, 1, 0, BINS, -1, "float32"), 1),
    "even edges": between(lambda w, b: b * 0.5 - 3, lambda w, b: b * 0.5 - 2.5),
    "gaps": between(lambda w, b: b - 9.0, lambda w, b: b - 8.5),
    "overlaps": between(lambda w, b: b - 9.0, lambda w, b: b - 7.0),
    "unsorted edges": between(lambda w, b: w[1, b], lambda w, b: w[1, b + 1]),
}


@pytest.mark.parametrize("name", SCATTERS)
@pytest.mark.parametrize("length", [TERMS, te.var("n")], ids=["fixed", "symbolic"])
def test_reductions_over_comparisons_are_scattered(name, length):
    inputs = te.placeholder((2, length), "int32"), te.placeholder((2, length))
    args = [*inputs, SCATTERS[name](*inputs)]
    schedule = tenloom.auto_schedule(args)
    assert "use_scatter" in str(schedule.trace)
    replayed = schedule.trace.apply(te.create_schedule(args[-1].op))
    kernels = tenloom.build(replayed, args), tenloom.build(te.create_schedule(args[-1].op), args)
    random = np.random.default_rng(0)
    ids, weights = (
        random.integers(-4, BINS + 4, (2, TERMS), "int32"),
        random.integers(-40, 40, (2, TERMS)).astype("float32") / 4,
    )
    for special in (0, np.inf, np.nan):
        weights[0, 77], results = special, [poisoned([int(n) for n in args[-1].shape], args[-1].dtype) for _ in kernels]
        for kernel, result in zip(kernels, results, strict=True):
            kernel(fenced(ids), fenced(weights), result)
        np.testing.assert_array_equal(*results)


def test_a_scattered_float32_count_goes_past_its_whole_numbers():
    ids, k = te.placeholder((2**24 + 4,), "uint8"), te.reduce_axis((0, 2**24 + 4))
    counts = te.compute((256,), lambda b: te.sum((ids[k] == b).astype("float32"), axis=k))
    tenloom.kernel([ids, counts])(np.full(2**24 + 4, 255, "uint8"), result := poisoned(256))
    assert_identical(result, np.array([0] * 255 + [2**24 + 4], "float32"))


def test_use_scatter_refuses_other_reductions():
    total = topi.sum(te.placeholder((4, 4)), 1)
    with pytest.raises(ScheduleError, match="data picks the element"):
        te.create_schedule(total.op).use_scatter(total)


def test_a_lowered_search_can_be_interpreted():
    x, rows = te.placeholder((10, 70)), hard_rows("float32", 70)
    args = [x, topi.argmax(x, 1)]
    interpret(tenloom.lower(tenloom.auto_schedule(args), args)["main"], rows, result := poisoned(10, "int32"))
    np.testing.assert_array_equal(result, rows.argmax(1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_matmul_of_halves_is_packed_in_float32_and_rounds_once(dtype):
    a, b, k = te.placeholder((te.var("m"), 1100), dtype), te.placeholder((1100, 70), dtype), te.reduce_axis((0, 1100))
    args = [a, b, te.compute((a.shape[0], 70), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))]
    schedule = tenloom.auto_schedule(args)
    assert {stage.op.output(0).dtype for stage in schedule.stages if "packed" in stage.name} == {"float32"}
    x, y = (np.random.default_rng(0).integers(-60, 60, shape) for shape in ((19, 1100), (1100, 70)))
    tenloom.build(schedule, args)(
        x.astype(dtype) / np.array(64, dtype), y.astype(dtype), result := poisoned((19, 70), dtype)
    )
    assert_identical(result, (x @ y / 64).astype("float32").astype(dtype))
