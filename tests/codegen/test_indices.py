"""Integer arithmetic in compiled code, where other compilers have gone wrong."""

import random

import numpy as np
import pytest
from support.indices import evaluate, random_index
from support.programs import plain, run_elementwise
from support.values import poisoned

import tenloom
from tenloom import BoundsError, te
from tenloom.ir.visit import substitute

WAYS = pytest.mark.parametrize("build", [plain, tenloom.kernel])


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("seed", range(2))
def test_random_indices_have_their_exact_values(seed, lanes):
    generator, variables = random.Random(seed), [te.var("x"), te.var("y"), te.var("position")]
    indices = [random_index(generator, variables, 3) for _ in range(8)]

    def at_position(index):
        return lambda i: substitute(index, {variables[2]: i - 9}).astype("int64")

    outputs = [te.compute((21,), at_position(index)) for index in indices]
    schedule = te.create_schedule([output.op for output in outputs])
    for output in outputs if lanes > 1 else ():
        schedule[output].vectorize(schedule[output].split(output.op.axis[0], lanes)[1])
    kernel = tenloom.build(schedule, [*variables[:2], *outputs])
    for x, y in [(0, 0), (-7, 3), (5, -1), (100, -99)]:
        kernel(x, y, *(results := poisoned((8, 21), "int64")))
        points = dict(zip(variables, (np.full(21, x), np.full(21, y), np.arange(21) - 9), strict=True))
        for index, result in zip(indices, results, strict=True):
            assert result.tolist() == evaluate(index, points).tolist(), (index, x, y)


@WAYS
def test_min_with_a_negative_factor(build):
    build([te.compute((11,), lambda i: te.min((i - 5) * -2, 4))])(out := poisoned(11, "int32"))
    data = run_elementwise({"min": lambda x: te.min(-2 * x, 4)}, np.array([-5, 0, 5], "int32"))
    assert out[::5].tolist() == data["min"].tolist() == [4, 0, -10]


@WAYS
def test_floor_division_of_negatives(build):
    build([te.compute((3,), lambda i: 5 * (2 * i - 3) // 2)])(out := poisoned(3, "int32"))
    data = run_elementwise({"half": lambda x: 5 * x // 2}, np.array([-3, -1, 1], "int32"))
    assert out.tolist() == data["half"].tolist() == [-8, -3, 2]


def test_rounding_a_quotient_up_does_not_overflow():
    n = te.var("n")
    kernel, out = plain([n, te.compute((), lambda: te.ceildiv(n, 10))]), poisoned((), "int32")
    for value, expected in [(24, 3), (-24, -2), (2**31 - 1, 214748365), (-(2**31), -214748364)]:
        kernel(value, out)
        assert out == expected


@WAYS
def test_an_index_is_exact_until_it_meets_data(build):
    seed = te.placeholder((1,), "int32")
    exact = te.compute((40,), lambda i: i * 1103515245 % 1000)
    wrapped = te.compute((40,), lambda i: (i * 1103515245 + seed[0]) % 1000 + exact[i] * 0)
    build([seed, exact, wrapped])(np.zeros(1, "int32"), *(out := poisoned((2, 40), "int32")))
    products = np.arange(40) * 1103515245
    assert out.tolist() == [(products % 1000).tolist(), (products.astype("int32") % 1000).tolist()]


@pytest.mark.parametrize(("dtype", "factor"), [("int32", 1103515245), ("int64", 6364136223846793005)])
@pytest.mark.parametrize("size", [9, te.var("n")], ids=str)
def test_inlining_positions_does_not_change_what_overflows(dtype, factor, size):
    positions = te.compute((size,), lambda i: (i + 1).astype(dtype))
    hashed = te.compute((size,), lambda i: positions[i] * factor % 1000)
    schedule = te.create_schedule(hashed.op)
    schedule[positions].compute_inline()
    tenloom.build(schedule, [hashed])(out := poisoned(9, dtype))
    assert out.tolist() == (np.arange(1, 10, dtype=dtype) * factor % 1000).tolist()


@WAYS
def test_reading_past_the_end_is_refused(build):
    a = te.placeholder((16,), name="A")
    with pytest.raises(BoundsError, match=r"(?s)test_indices.py:\d+.*A.*16"):
        build([a, te.compute((16,), lambda i: a[i + 1], "B")])


def test_a_tensor_of_more_than_two_billion_elements():
    rows, columns = 2**11 + 1, 2**20
    a = te.placeholder((rows, columns), "int8")
    b = te.compute(a.shape, lambda i, j: a[i, j] + te.const(1, "int8"))
    data = np.zeros((rows, columns), "int8")
    data[-1, -3:] = 5, 6, 7
    tenloom.kernel([a, b])(data, data)
    assert data[-1, -4:].tolist() == [1, 6, 7, 8]
    assert (data[:-1, ::4099] == 1).all()
