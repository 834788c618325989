"""Sorting, searching, running sums and scatters, against NumPy."""

import numpy as np
import pytest
from topi.harness import agree, noise, run

from tenloom import te, topi
from tenloom.base.errors import ProgramError, TenloomError


@pytest.mark.parametrize(
    ("shape", "axis", "symbolic"),
    [((37,), 0, [37]), ((3, 7, 5), 1, [3, 7]), ((4, 1), -1, []), ((2, 0), 1, []), ((5, 4099), 1, [])],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_sorts_are_stable(shape, axis, symbolic, sign):
    agree(
        lambda x: [topi.sort(x, axis, sign > 0), topi.argsort(x, None, axis, sign > 0, "int32")],
        lambda x: [sign * np.sort(sign * x, axis), np.argsort(sign * x, axis, kind="stable")],
        noise(*shape, dtype="int32"),
        symbolic=symbolic,
    )


def test_nan_sorts_above_every_number():
    agree(topi.sort, np.sort, np.array([3, np.nan, np.inf, -1, np.nan, -np.inf], "float32"))


def test_argsort_leaves_what_is_past_the_valid_count():
    data, counts = np.array([[3, 1, 2, 0], [3, 1, 2, 0]], "float32"), np.array([3, 9], "int32")
    assert run(topi.argsort, data, counts).tolist() == [[1, 2, 0, 3], [3, 1, 2, 0]]


@pytest.mark.parametrize("k", [0, 1, 5, 33])
@pytest.mark.parametrize("sign", [1, -1])
def test_topk(k, sign):
    data = noise(3, 41, 2, dtype="int8")
    order = np.argsort(sign * data, 1, kind="stable")[:, : k or None]
    expected = [np.take_along_axis(data, order, 1), order]
    agree(lambda x: topi.topk(x, k, 1, is_ascend=sign > 0), lambda x: expected, data, symbolic=[41])


def test_topk_refuses_more_than_there_are():
    with pytest.raises(ProgramError, match="k is 5"):
        topi.topk(te.placeholder((3,)), 5)
    with pytest.raises(TenloomError, match="k is 5"):
        run(lambda x: topi.topk(x, 5), noise(3), symbolic=[3])


def test_indices_must_fit_their_dtype():
    with pytest.raises(ProgramError, match="int8 cannot hold"):
        topi.argsort(te.placeholder((300,)), dtype="int8")


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    rows, values = np.sort(noise(3, 11, dtype="int32")), noise(3, 17, dtype="int32")

    def search(a, v):
        return topi.searchsorted(a, v, side == "right")

    agree(search, lambda a, v: np.searchsorted(a, v, side), rows[0], values, symbolic=[11])
    agree(search, lambda a, v: [np.searchsorted(*row, side) for row in zip(a, v, strict=True)], rows, values)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_running_totals(name, axis):
    data = noise(3, 7, 2)
    agree(lambda x: getattr(topi, name)(x, axis), lambda x: getattr(np, name)(x, axis), data, symbolic=[7])


def test_running_sum_options():
    data = np.array([1, 2, 3], "int32")
    found = run(lambda x: [topi.cumsum(x, 0, None, *flags) for flags in [(1, 0), (0, 1), (1, 1)]], data)
    assert [each.tolist() for each in found] == [[0, 1, 3], [6, 5, 3], [5, 3, 0]]
    agree(lambda x: topi.cumsum(x, dtype="int32"), np.cumsum, noise(19, dtype="bool"))
    assert run(topi.cumsum, np.ones(4000, "float16"))[-1] == 4000
    agree(topi.cumsum, np.cumsum, noise(0), symbolic=[0])


COMBINE = {"update": lambda a, b: b, "add": np.add, "mul": np.multiply, "min": min, "max": max}


@pytest.mark.parametrize("reduction", COMBINE)
def test_scatters_apply_repeated_indices_in_order(reduction):
    data, indices, updates = noise(4, 5), noise(3, 7, dtype="int64") // 2, noise(3, 7)
    expected = data.copy()
    for (row, column), index in np.ndenumerate(indices):
        expected[row, index] = COMBINE[reduction](expected[row, index], updates[row, column])
    arrays = data, indices, updates
    agree(lambda *xs: topi.scatter_elements(*xs, 1, reduction), lambda *_: expected, *arrays, symbolic=[5, 7])
    coordinates = np.stack([np.indices(indices.shape)[0], indices])
    agree(lambda *xs: topi.scatter_nd(*xs, reduction), lambda *_: expected, data, coordinates, updates)


def test_scatter_mean_counts_the_old_element():
    arrays = np.array([1, 5], "float32"), np.array([0, 0]), np.array([2, 6], "float32")
    assert run(lambda *xs: topi.scatter_elements(*xs, 0, "mean"), *arrays).tolist() == [3, 5]
    assert run(lambda *xs: topi.scatter_elements(*xs, 0, "mean"), *map(np.array, ([-2], [0], [-3]))).tolist() == [-3]


def test_scatter_stops_at_an_index_out_of_range():
    with pytest.raises(TenloomError, match=r"(?s)scatter_elements.*17|17.*scatter_elements"):
        run(topi.scatter_elements, noise(4), np.array([1, 17]), noise(2))


def test_operators_made_of_scatters():
    order = np.array([2, 0, 3, 1])
    agree(topi.invert_permutation, np.argsort, order)
    agree(
        lambda x, ids: topi.segment_sum(x, ids, 3),
        lambda x, _: [x[1] + x[3], x[0] + x[2], [0] * 3],
        noise(4, 3),
        order // 2,
    )
    dense = run(lambda at, values: topi.sparse_to_dense(at, (2, 2), values, 9), np.array([[0, 1], [1, 0]]), order[:2])
    assert dense.tolist() == [[9, 2], [0, 9]]


def test_a_scan_with_any_operator():
    agree(lambda x: topi.scanop(x, te.max, -np.inf, axis=1), lambda x: np.maximum.accumulate(x, 1), noise(3, 7))
