"""Index arithmetic is exact: what might not fit 64 bits is proved to, checked, or refused."""

import re

import numpy as np
import pytest
from support.programs import plain
from support.values import poisoned

import tenloom
from tenloom import ArgumentError, BoundsError, ProgramError, te
from tenloom.arith.analyzer import Analyzer

INT64_MAX = 2**63 - 1


@pytest.mark.parametrize("cores", [1, 2, 16])
@pytest.mark.parametrize("end", [INT64_MAX, 2**62, 2**49, 2**40, 2**31 - 1])
def test_a_size_that_is_cut_at_a_huge_constant(cores, end):
    n = te.var("n")
    A = te.placeholder((n, 128), name="A")
    B = te.compute((te.min(n, end), 128), lambda i, j: A[i, j] + 1, name="B")
    kernel = tenloom.kernel([A, B], target=f"llvm -num-cores={cores}")
    a = np.arange(77 * 128, dtype="float32").reshape(77, 128)
    kernel(a, b := poisoned(a.shape, "float32"))
    np.testing.assert_array_equal(b, a + 1)
    assert all(abs(int(each)) <= 2**63 for each in re.findall(r"i64 [^\n]*?(-?\d{19,})", kernel.get_source()))


def test_sizes_are_bounded_and_other_variables_are_not():
    size, scalar = te.size_var("n", "int64"), te.var("k", "int64")
    assert Analyzer().simplify(te.min(size, INT64_MAX)) is size
    assert Analyzer().simplify(te.min(scalar, 2**62)) is not scalar
    assert Analyzer().with_sizes([scalar]).simplify(te.min(scalar, 2**62)) is scalar


def test_a_size_beyond_the_bound_is_refused():
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n, m), "int8")
    kernel = plain([A, te.compute((), lambda: te.min(m, 2**50).astype("int64"))])
    with pytest.raises(ArgumentError, match="the size m is"):
        kernel(np.empty((0, 2**55), "int8"), poisoned((), "int64"))


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a * b // 7,
        lambda a, b: te.min(a * b, 5) if isinstance(a, tenloom.tir.Var) else min(a * b, 5),
        lambda a, b: (a * b + a > 3) * 1,
        lambda a, b: a * -b % 1000,
    ],
)
def test_arguments_that_would_overflow_are_refused(formula, target):
    a, b = te.var("a", "int64"), te.var("b", "int64")
    result = te.compute((), lambda: formula(a, b).astype("int64"))
    kernel, out = tenloom.build(te.create_schedule(result.op), [a, b, result], target), poisoned((), "int64")
    for values in [(3, 9), (2**31, 2**31), (-(2**40), 2**22), (2**60, 1)]:
        kernel(*values, out)
        assert out == formula(*values)
    with pytest.raises(ArgumentError, match="too large for 64-bit indices"):
        kernel(2**32, 2**32 + 1, out)


def test_the_largest_scalar_can_be_compared_with():
    k = te.var("k", "int64")
    kernel, out = plain([k, te.compute((5,), lambda i: i < k)]), poisoned(5, "bool")
    kernel(INT64_MAX, out)
    assert out.all()


def test_a_stored_index_wraps():
    plain([te.compute((9,), lambda i: (i.astype("int64") * 2**62 + 1) * 5)])(out := poisoned(9, "int64"))
    assert out.astype("uint64").tolist() == [(i * 2**62 + 1) * 5 % 2**64 for i in range(9)]


def test_an_index_that_certainly_overflows_is_refused():
    with pytest.raises(ProgramError, match="may not fit 64 bits"):
        plain([te.compute((9,), lambda i: i.astype("int64") * (2**62 + 1) // 7)])


def test_a_range_from_data_cannot_wrap_into_its_tensor():
    ends, A = te.placeholder((2,), "int64"), te.placeholder((64,))

    def total():
        k = te.reduce_axis((ends[0], ends[1]))
        return te.sum(A[k * 4], axis=k)

    kernel, a, out = plain([ends, A, te.compute((), total)]), np.arange(64, dtype="float32"), poisoned((), "float32")
    kernel(np.array([2, 5]), a, out)
    assert out == a[8:20:4].sum()
    with pytest.raises(BoundsError):
        kernel(np.array([2**62, 2**62 + 2]), a, out)
