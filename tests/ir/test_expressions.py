"""Building expressions: their types, their identity, and what is refused."""

import copy

import numpy as np
import pytest
from support.programs import plain
from support.values import FLOATS, INTEGERS, edge_values

import tenloom
from tenloom import ProgramError, te, tir
from tenloom.base.limits import MAX_EXPRESSION_DEPTH


def element(dtype):
    return te.placeholder((1,), dtype)[0]


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", 1, "int32"),
        ("int8", 2**40, "int64"),
        ("uint32", 1, "uint32"),
        ("float16", 2.0, "float32"),
        ("float16", 2, "float16"),
        ("float64", 0.1, "float64"),
        ("int64", "float16", "float16"),
        ("int32", "uint32", "uint32"),
        ("int64", "uint32", "int64"),
        ("float16", "bfloat16", "float32"),
        ("bool", "int8", "int8"),
        ("bool", "bool", "int32"),
        ("float32", np.sqrt(2), "float32"),
        ("int32", np.prod([2, 3]), "int32"),
        ("float16", np.float16(2), "float16"),
    ],
)
def test_promotion(left, right, result):
    a, b = element(left), element(right) if isinstance(right, str) else right
    assert (a * b).dtype == (b * a).dtype == result


@pytest.mark.parametrize("number", [0.1, np.float64(0.1)])
def test_a_plain_float_is_not_rounded_to_float32_on_its_way(number):
    assert (element("float64") * number).args[1].value == 0.1


def test_equal_structure_is_one_object():
    n = te.var("n")
    assert n * 2 + 1 is n * 2 + 1 is copy.deepcopy(n * 2 + 1)
    assert te.var("n") + 1 is not n + 1
    assert te.const(np.nan) is te.const(np.nan)
    zeros = [te.const(value) for value in (0, 0.0, -0.0, False)]
    assert len(set(map(id, zeros))) == 4


def test_truth_in_python():
    n, four = te.var("n"), te.const(4)
    assert n == n
    assert n != 1
    assert not bool(n % 2 == 0)
    assert four == 4
    assert 3 < four < 5
    assert {4: "found"}[four] == "found"
    assert (four, n) == (4, n)
    assert list(range(four)) == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_extreme_values(dtype):
    finite = [value for value in edge_values(dtype) if np.isfinite(value)]
    assert (te.min_value(dtype).value, te.max_value(dtype).value) == (min(finite).item(), max(finite).item())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: te.var() / 2, "divides integers"),
        (lambda: bool(te.var() < 2), "no truth value"),
        (lambda: max(element("float32"), 0), "te.max or te.min for Python's max"),
        (lambda: element("float32") & 1, "needs integers or booleans"),
        (lambda: ~element("float32"), "needs an integer or a boolean"),
        (lambda: te.const(300, "uint8"), "300 does not fit uint8"),
        (lambda: te.const(np.float32(2**31), "int32"), "does not fit int32"),
        (lambda: te.const(np.nan, "int32"), "does not fit int32"),
        (lambda: te.const(2**64), "does not fit"),
        (lambda: te.const("1"), "is not a number"),
        (lambda: te.const(te.var()), "is not a number"),
        (lambda: te.exp([1]), "is not a scalar expression"),
        (lambda: element("int8").astype("int7"), "unknown dtype 'int7'"),
        (lambda: tir.reinterpret("int8", element("float32")), "cannot reinterpret"),
        (lambda: te.placeholder((4,))[0.5], "must be an integer"),
        (lambda: te.placeholder((-1,)), "negative size"),
        (lambda: te.placeholder((np.inf,)), "must be an integer"),
        (lambda: te.placeholder((element("int32"),)), "depends on data"),
        (lambda: te.placeholder((1,) * 33), "the limit is 32"),
    ],
)
def test_refusals_name_the_users_line(make, message):
    with pytest.raises(ProgramError, match=message) as raised:
        make()
    assert "test_expressions.py:" in str(raised.value)


def chain(start, length):
    for _ in range(length):
        start = start ^ 5
    return start


def test_the_deepest_expression_compiles_and_a_deeper_one_is_refused():
    a = te.placeholder((3,), "int32")
    assert tenloom.check(plain([a, te.compute((3,), lambda i: chain(a[i], MAX_EXPRESSION_DEPTH - 50))])).compared == 3
    with pytest.raises(ProgramError, match="nested more than"):
        chain(a[0], MAX_EXPRESSION_DEPTH)


@pytest.mark.parametrize("build", [plain, tenloom.kernel])
@pytest.mark.parametrize("step", [lambda x: x * x + x, lambda x: tir.select(x > 3, x - 7, x + x)])
def test_shared_parts_do_not_multiply_the_work(build, step):
    a = te.placeholder((9,), "int32")

    def repeated(i):
        value = a[i]
        for _ in range(40):
            value = step(value)
        return value

    assert tenloom.check(build([a, te.compute((9,), repeated)])).compared == 9
