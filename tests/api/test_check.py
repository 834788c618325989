"""`check` passes right kernels and catches wrong ones."""

import numpy as np
import pytest
from support.programs import matmul, plain, small_integers, vector_add
from support.values import FLOATS

import tenloom
from tenloom import ArgumentError, BoundsError, MismatchError, nd, te, tir, topi


class Tampered:
    """A right kernel whose output is then spoiled."""

    def __init__(self, kernel, spoil):
        self._kernel, self._spoil, self._definition = kernel, spoil, kernel._definition
        self.entry_func = self

    def __call__(self, *arrays):
        before = arrays[-1].copy()
        self._kernel(*arrays)
        self._spoil(*arrays, before)


@pytest.fixture(scope="module")
def product():
    return tenloom.kernel(matmul(te.var("rows"), 90, 300))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda a, b, c, before: np.copyto(c, a[:, :-1] @ b[:-1]),
        lambda a, b, c, before: np.copyto(c, a.astype("float16").astype("float32") @ b),
        lambda a, b, c, before: np.copyto(c[:, -1], c[:, -2]),
        lambda a, b, c, before: np.put(c, -1, np.nan),
        lambda a, b, c, before: np.put(c, 0, np.inf),
        lambda a, b, c, before: np.put(c, 3001, before.flat[3001]),
        lambda a, b, c, before: np.add(c, before, out=c),
        lambda a, b, c, before: (a.fill(0), c.fill(0)),
    ],
    ids=["term lost", "low precision", "tail", "nan", "infinity", "unwritten", "not zeroed", "input overwritten"],
)
def test_a_wrong_kernel_is_caught(product, spoil):
    with pytest.raises(MismatchError, match=r"check: [AC]\[\d+, \d+\] is wrong \(test_check.py"):
        tenloom.check(Tampered(product, spoil))


def test_integers_are_compared_exactly():
    kernel, large = plain(vector_add(5, "int64")), np.full(5, 2**60)
    with pytest.raises(MismatchError, match=r"C\[3\] is wrong"):
        tenloom.check(Tampered(kernel, lambda a, b, c, before: np.put(c, 3, 2**61 + 1)), large, large)


def test_an_argmax_of_rounded_values_is_compared():
    x = te.placeholder((9, 13))
    kernel = plain([x, topi.argmax(x * 0.3, axis=1)])
    assert tenloom.check(kernel).compared == 9
    with pytest.raises(MismatchError, match=r"\[4\] is wrong"):
        tenloom.check(Tampered(kernel, lambda x, found, before: np.put(found, 4, (found[4] + 1) % 13)))


def softmax(x):
    k, j = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, x.shape[1]))
    top = te.compute(x.shape[:1], lambda i: te.max(x[i, k], axis=k))
    total = te.compute(x.shape[:1], lambda i: te.sum(te.exp(x[i, j] - top[i]), axis=j))
    return te.compute(x.shape, lambda i, j: te.exp(x[i, j] - top[i]) / total[i])


def padded(x):
    return te.compute((7, 47), lambda i, j: te.if_then_else(te.all(j >= 1, j < 46), te.log(x[i, j - 1]), x[i, 0]))


def running_sum(x):
    def element(i, j):
        k = te.reduce_axis((0, j + 1))
        return te.sum(x[i, k], axis=k, where=k % 3 != 1)

    return te.compute(x.shape, element)


def running_product(x):
    k, product = te.reduce_axis((2, 6)), te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))
    return te.compute((7,), lambda i: product(x[i, k], axis=k))


def quantized(x):
    return te.compute(x.shape, lambda i, j: te.round(te.tanh(x[i, j]) * 20).astype("int8"))


def total(x):
    i, j = te.reduce_axis((0, 7)), te.reduce_axis((0, 45))
    return te.compute((), lambda: te.sum(x[i, j] * x[i, j], axis=[i, j]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("program", [softmax, padded, running_sum, running_product, quantized, total])
def test_a_right_kernel_passes(program, dtype):
    x = te.placeholder((7, 45), dtype)
    report = tenloom.check(plain([x, program(x)]))
    assert report.worst <= 1
    assert report.compared > 0


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda a, b: 100 % a),
        ("bfloat16", lambda a, b: b // a),
        ("float32", lambda a, b: te.tan(b / a**4)),
        ("float16", lambda a, b: te.cos(b / (a * a))),
        ("bfloat16", lambda a, b: te.fmod(b / a, a * b)),
        ("bfloat16", lambda a, b: a / (te.exp(a) - te.exp(b))),
        ("float16", lambda a, b: te.power(b, te.rsqrt(a))),
    ],
)
def test_poles_and_jumps_raise_no_false_alarm(dtype, function):
    a, b = te.placeholder((2000,), dtype), te.placeholder((2000,), dtype)
    assert tenloom.check(plain([a, b, te.compute((2000,), lambda i: function(a[i], b[i]))])).compared > 1000


def test_sizes_and_inputs(product):
    report = tenloom.check(product)
    assert (report.compared, report.elements) == (2048, 67 * 90)
    assert tenloom.check(product, sizes={"rows": 2}).compared == 180
    assert tenloom.check(product, sizes={"rows": 0}).elements == 0
    assert tenloom.check(product, nd.array(small_integers(3, 300)), small_integers(300, 90)).compared == 270
    assert tenloom.check(product, samples=10**6).compared == 67 * 90


def test_two_sizes_may_share_a_name():
    rows, columns = te.var(), te.var()
    assert tenloom.check(plain(matmul(rows, columns, 2)), sizes={rows: 2, columns: 3}).elements == 6


def test_scalars_and_indices_from_data():
    table, ids, scale, flag = (
        te.placeholder((5,)),
        te.placeholder((9,), "int32"),
        te.var("s", "float32"),
        te.var("f", "bool"),
    )
    kernel = plain(
        [table, ids, scale, flag, te.compute((9,), lambda i: te.if_then_else(flag, table[ids[i]] * scale, 0))]
    )
    assert tenloom.check(kernel, small_integers(5), np.arange(9, dtype="int32") % 5, 0.1, True).compared == 9
    assert tenloom.check(kernel).compared == 9  # Random indices are in range.
    with pytest.raises(BoundsError):
        tenloom.check(kernel, small_integers(5), np.arange(9, dtype="int32"), 0.1, True)


def test_a_check_that_compares_nothing_does_not_pass():
    x = te.placeholder((4,))
    kernel = plain([x, te.compute((4,), lambda i: te.exp(x[i]))])
    with pytest.raises(ArgumentError, match="nothing could be compared"):
        tenloom.check(kernel, np.full(4, 200, "float32"))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([np.ones((2, 300), "float32")], {}, "got 1 inputs instead of 2"),
        ([np.ones(2), np.ones(2)], {}, "A must have 2 dimensions"),
        ([np.ones((2, 300)), np.ones((300, 90))], {}, "A is float64"),
        ([np.ones(2), np.ones(2)], {"sizes": {"rows": 3}}, "both inputs and sizes"),
        ([], {"sizes": {"cols": 3}}, "no size 'cols'"),
        ([], {"sizes": {"rows": -3}}, "negative"),
        ([], {"samples": 0}, "samples is 0"),
    ],
)
def test_refusals(product, inputs, options, message):
    with pytest.raises(ArgumentError, match=message):
        tenloom.check(product, *inputs, **options)


def test_outside_code_has_no_definition():
    x = te.placeholder((4,))
    kernel = plain([x, te.compute((4,), lambda i: tir.call_pure_extern("float32", "cbrtf", x[i]))])
    with pytest.raises(ArgumentError, match=r"cbrtf.* runs outside code"):
        tenloom.check(kernel)


def test_a_loaded_module_has_nothing_to_be_checked_against(product, tmp_path):
    product.export_library(tmp_path / "lib.o")
    with pytest.raises(ArgumentError, match="does not know its definition"):
        tenloom.check(tenloom.load_module(tmp_path / "lib.o"))
