"""Everyday kernels beside NumPy's quickest spelling of each, untuned and on one thread.

python benchmarks/kernel_speeds.py [--symbolic] [--model] [--target TARGET] [PATTERN ...]

A pattern is a regular expression for the names to run. `--model` builds each kernel as a model's operator.
To compare on AVX2 where there is AVX-512, add `--target "llvm -mcpu=haswell"` and set
NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" and OPENBLAS_CORETYPE=Haswell.
"""

import argparse
import functools
import os
import re
import statistics
from collections.abc import Callable
from typing import NamedTuple

os.environ["TENLOOM_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import ml_dtypes
import numpy as np

import tenloom
from tenloom import relay, te, topi
from tenloom.cli.measure import race

ELEMENTS = 1 << 18
ROW_LENGTHS = (8, 100, 1000, ELEMENTS)


class Case(NamedTuple):
    """`define` takes tensors. `peer` takes arrays, and also `out` if it is a ufunc or names that parameter."""

    name: str
    define: Callable
    peer: Callable
    inputs: list[Callable]


def uniform(shape, dtype="float32", low=-4, high=4):
    return lambda random: random.uniform(low, high, shape).astype(dtype)


def rows_of(length, dtype="float32"):
    return uniform((ELEMENTS // length, length), dtype, -30000, 30000)


def elementwise(function):
    return lambda *xs: te.compute(xs[0].shape, lambda *at: function(*(x[at] for x in xs)))


def elementary_functions():
    ranges = dict.fromkeys(["exp", "exp2", "expm1", "sinh", "cosh", "tanh", "atan", "asinh", "cbrt"], (-9, 9))
    ranges |= dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "acosh"], (1, 100))
    ranges |= dict.fromkeys(["sin", "cos", "tan"], (-100, 100)) | dict.fromkeys(["asin", "acos", "atanh"], (-1, 1))
    for dtype in ("float32", "float64"):
        for name, span in ranges.items():
            function = elementwise(lambda x, name=name: getattr(te, name)(x))
            yield Case(f"{name} {dtype}", function, getattr(np, name), [uniform(1 << 16, dtype, *span)])
        pair = [uniform(1 << 16, dtype, 0.1, 9), uniform(1 << 16, dtype)]
        for name in ("power", "atan2", "hypot", "fmod"):
            function = elementwise(lambda x, y, name=name: getattr(te, name)(x, y))
            yield Case(f"{name} {dtype}", function, getattr(np, name), pair)
        yield Case(f"x ** 0.5 {dtype}", elementwise(lambda x: x**0.5), np.sqrt, pair[:1])
        yield Case(f"x % y {dtype}", elementwise(lambda x, y: x % y), np.mod, pair)


def numpy_top(x, k):
    """The order of the indices within the top k is not counted against NumPy."""
    return np.argpartition(x, -k)[:, -k:]


def sorts():
    for dtype in ("float32", "float64", "int32", "int64", "int16"):
        for length in ROW_LENGTHS if dtype.startswith("float") else (1000,):
            data, what = [rows_of(length, dtype)], f"{dtype}, rows of {length}"
            yield Case(f"sort {what}", topi.sort, np.sort, data)
            yield Case(f"argsort {what}", lambda x: topi.argsort(x, dtype="int64"), np.argsort, data)
            for k in sorted({min(length // 4, 10), length // 4}) if dtype.startswith("float") else ():
                define = functools.partial(topi.topk, k=k, ret_type="indices")
                yield Case(f"top {k} {what}", define, functools.partial(numpy_top, k=k), data)
    yield Case("sort of few distinct values", topi.sort, np.sort, [uniform((4, 1 << 16), "int32")])
    yield Case("sort of columns", lambda x: topi.sort(x, 0), lambda x: np.sort(x, 0), [rows_of(500)])
    yield Case(
        "median, rows of 1001",
        lambda x: te.compute(x.shape[:1], lambda i: topi.sort(x)[i, 500]),
        lambda x: np.partition(x, 500)[:, 500],
        [rows_of(1001)],
    )
    inputs = [lambda random: np.sort(uniform(5000)(random)), uniform(1 << 15)]
    yield Case("searchsorted", topi.searchsorted, np.searchsorted, inputs)


def argmax_by_reducer(x):
    def combine(a, b):
        return [te.if_then_else(a[1] >= b[1], *pair) for pair in zip(a, b, strict=True)]

    reducer = te.comm_reducer(combine, lambda index, value: (te.const(-1, index), te.min_value(value)))
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: reducer((k.var, x[i, k]), axis=k))


def least_and_greatest(x):
    reducer = te.comm_reducer(
        lambda a, b: (te.min(a[0], b[0]), te.max(a[1], b[1])), lambda a, b: (te.max_value(a), te.min_value(b))
    )
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: reducer((x[i, k], x[i, k]), axis=k))


def reductions():
    def along(function, axis, **options):
        return lambda x: function(x, axis, **options)

    for length in ROW_LENGTHS:
        data, what = [rows_of(length)], f"rows of {length}"
        yield Case(f"argmax, {what}", along(topi.argmax, 1, dtype="int64"), along(np.argmax, 1), data)
        yield Case(f"argmax by a reducer, {what}", argmax_by_reducer, along(np.argmax, 1), data)
        yield Case(f"min and max, {what}", least_and_greatest, lambda x: (x.min(1), x.max(1))[0], data)
        for name in ("max", "sum", "cumsum"):
            yield Case(f"{name}, {what}", along(getattr(topi, name), 1), along(getattr(np, name), 1), data)
    for dtype in ("float64", "int32", "int8"):
        data = [uniform((256, 1000), dtype, -100, 100)]
        yield Case(f"argmin {dtype}", along(topi.argmin, 1), along(np.argmin, 1), data)
        yield Case(f"cumsum {dtype}", along(topi.cumsum, 1), along(np.cumsum, 1, dtype=dtype), data)
    for name in ("argmax", "max", "sum", "cumsum"):
        yield Case(f"{name} of columns", along(getattr(topi, name), 0), along(getattr(np, name), 0), [rows_of(500)])
    yield Case("argmax of a matrix", topi.argmax, np.argmax, [rows_of(500)])
    yield Case("variance, rows of 1000", along(topi.variance, 1), along(np.var, 1), [rows_of(1000)])
    yield Case("count of true", topi.sum, np.count_nonzero, [lambda random: random.random(ELEMENTS) < 0.5])


def sum_by_comparison(ids, bins, term, shape=()):
    k = te.reduce_axis((0, ids.shape[0]))
    return te.compute((bins, *shape), lambda b, *at: te.sum(te.if_then_else(ids[k] == b, term(k, *at), 0), axis=k))


def histogram_between(x, edges):
    k = te.reduce_axis((0, x.shape[0]))
    return te.compute((256,), lambda b: te.sum(te.all(edges[b] <= x[k], x[k] < edges[b + 1]).astype("int32"), axis=k))


def histogram_by_scatter(ids, bins):
    return topi.scatter_elements(topi.full([bins], "int32", 0), ids, topi.full(ids.shape, "int32", 1), 0, "add")


def numpy_segment_sum(rows, ids, count):
    """A matmul by the ids' one-hot matrix is many times quicker than `np.add.at`."""
    return (ids == np.arange(count)[:, None]).astype(rows.dtype) @ rows


def scatters():
    for bins in (16, 256, 10000):
        ids, count = uniform(ELEMENTS, "int64", 0, bins), functools.partial(np.bincount, minlength=bins)
        yield Case(
            f"histogram by scatter, {bins} bins", functools.partial(histogram_by_scatter, bins=bins), count, [ids]
        )
        define = functools.partial(sum_by_comparison, bins=bins, term=lambda k: 1)
        yield Case(f"histogram by comparison, {bins} bins", define, count, [ids])
    ids, values = uniform(ELEMENTS, "int64", 0, 256), uniform(ELEMENTS, "float64")
    yield Case("weighted histogram", lambda i, w: sum_by_comparison(i, 256, lambda k: w[k]), np.bincount, [ids, values])
    yield Case("scatter-add", lambda i, w: topi.segment_sum(w, i, 256), np.bincount, [ids, values])
    yield Case(
        "histogram of floats",
        lambda x: sum_by_comparison(topi.cast(x * 256.0, "int32"), 256, lambda k: 1),
        lambda x: np.bincount((x * 256).astype("int64")),
        [uniform(ELEMENTS, low=0, high=0.999)],
    )
    inputs = [uniform(ELEMENTS), lambda random: np.linspace(-4, 4.01, 257, dtype="float32")]
    yield Case("histogram between edges", histogram_between, lambda x, e: np.histogram(x, 256, (-4, 4.01))[0], inputs)
    inputs, peer = [uniform((4096, 64)), uniform(4096, "int64", 0, 100)], lambda x, i: numpy_segment_sum(x, i, 100)
    yield Case("segment sum by scatter", lambda x, i: topi.segment_sum(x, i, 100), peer, inputs)
    define = lambda x, i: sum_by_comparison(i, 100, lambda k, d: x[k, d], x.shape[1:])  # noqa: E731
    yield Case("segment sum by comparison", define, peer, inputs)


def movement():
    ids = uniform(ELEMENTS, "int64", 0, 5000)
    yield Case("take of elements", lambda x, i: topi.take(x, i, 0, mode="raise"), np.take, [uniform(5000), ids])
    inputs = [uniform((5000, 64)), uniform(4096, "int64", 0, 5000)]
    yield Case("take of rows", lambda x, i: topi.take(x, i, 0, mode="raise"), lambda x, i: x.take(i, 0), inputs)
    inputs = [rows_of(1000), uniform((ELEMENTS // 1000, 100), "int64", 0, 1000)]
    yield Case("gather along rows", lambda x, i: topi.gather(x, 1, i), lambda x, i: np.take_along_axis(x, i, 1), inputs)
    yield Case("transpose", topi.transpose, lambda x: x.T.copy(), [rows_of(500)])
    yield Case("flip", lambda x: topi.flip(x, 1), lambda x: x[:, ::-1].copy(), [rows_of(500)])
    yield Case(
        "where",
        lambda x: topi.where(topi.greater(x, 0.0), x, x * 2.0),
        lambda x: np.where(x > 0, x, x * 2),
        [rows_of(500)],
    )
    for dtype in ("int32", "float16", "uint8"):
        data = [uniform(ELEMENTS, low=0, high=200)]
        yield Case(
            f"cast to {dtype}", functools.partial(topi.cast, dtype=dtype), lambda x, to=dtype: x.astype(to), data
        )
    for dtype in ("int32", "int64"):
        data = [uniform(ELEMENTS, dtype, -1e9, 1e9), uniform(ELEMENTS, dtype, 1, 1000)]
        yield Case(f"x // y {dtype}", elementwise(lambda x, y: x // y), np.floor_divide, data)
        yield Case(f"x // 7 {dtype}", elementwise(lambda x: x // 7), lambda x: x // 7, data[:1])


def matmul(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def matmuls():
    def by_blas(a, b):
        return (a.astype("float32") @ b.astype("float32")).astype(a.dtype)

    for dtype in (np.float16, ml_dtypes.bfloat16):
        for m, n, k in ((1024, 1024, 1024), (256, 256, 256), (16, 1024, 1024), (1, 1024, 1024)):
            inputs = [uniform((m, k), dtype), uniform((k, n), dtype)]
            yield Case(f"matmul {np.dtype(dtype)} {m}x{n}x{k}", matmul, by_blas, inputs)


def built(case, arrays, options):
    """Return what runs a case, and what then gives its first result."""
    sizes = {size: te.size_var(f"n{size}") if options.symbolic else size for each in arrays for size in each.shape}

    def placeholders(sizes):
        return [te.placeholder([sizes.get(size, size) for size in each.shape], each.dtype) for each in arrays]

    def outputs(inputs):
        result = case.define(*inputs)
        return list(result) if isinstance(result, list | tuple) else [result]

    inputs = placeholders(sizes)
    if options.model:
        variables = [relay.var(f"x{at}", shape=each.shape, dtype=each.dtype) for at, each in enumerate(inputs)]
        call = relay.operator(case.name)(lambda tensors: outputs(tensors)[0])(variables)
        model = tenloom.compile(relay.Function(variables, call), target=options.target)
        run = functools.partial(model.run, {f"x{at}": each for at, each in enumerate(arrays)})
        return run, lambda: run()[0]
    results = [np.empty([int(size) for size in each.shape], each.dtype) for each in outputs(placeholders({}))]
    run = functools.partial(tenloom.kernel([*inputs, *outputs(inputs)], options.target), *arrays, *results)
    return run, lambda: (run(), results[0])[1]


def measure(case, options):
    random = np.random.default_rng(0)
    arrays = [make(random) for make in case.inputs]
    run, result = built(case, arrays, options)
    ours, theirs = result(), case.peer(*arrays)
    peer = functools.partial(case.peer, *arrays, **({"out": theirs} if isinstance(case.peer, np.ufunc) else {}))
    if case.name.startswith(("argsort", "top")):  # NumPy's order of ties is arbitrary.
        ours, theirs = (np.take_along_axis(arrays[0], each, 1) for each in (ours, theirs))
        theirs = np.sort(theirs)[:, ::-1] if case.name.startswith("top") else theirs
    ours, theirs = (np.asarray(each, "float64") for each in (ours, theirs))
    assert np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs), f"{case.name} differs from NumPy"
    own, other, ratio = race(run, peer, 1, options.turns)
    print(f"{case.name:44}{own * 1e6:10.1f}{other * 1e6:10.1f}{ratio:8.2f}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--symbolic", action="store_true", help="make every size of the inputs a variable")
    parser.add_argument("--model", action="store_true", help="run each kernel through Model.run")
    parser.add_argument("--target", default="llvm")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    print(f"{'':44}{'µs':>10}{'NumPy':>10}{'Ratio':>8}")
    for kind in (elementary_functions, sorts, reductions, scatters, movement, matmuls):
        cases = [case for case in kind() if re.search("|".join(options.patterns), f"{case.name} {kind.__name__}")]
        if ratios := [measure(case, options) for case in cases]:
            print(
                f"{kind.__name__}: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}\n"
            )


if __name__ == "__main__":
    main()
