import numpy as np
import pytest
from topi.harness import agree, noise, run

from tenloom import ProgramError, te
from tenloom.topi import nn, testing


@pytest.mark.parametrize("kind, include_pad", [("max", True), ("avg", True), ("avg", False)])
@pytest.mark.parametrize(
    "shape, layout, kernel, stride, dilation, before, after, ceil, symbolic",
    [
        ((1, 3, 11, 10), "NCHW", (3, 3), (2, 2), (1, 1), (1, 1), (1, 1), False, ()),
        ((2, 9, 10, 3), "NHWC", (3, 2), (2, 3), (2, 1), (2, 0), (1, 1), True, ()),
        ((1, 2, 7, 9, 4), "NCHW4c", (2, 2), (2, 2), (1, 1), (1, 0), (1, 0), True, (7, 9)),
        ((1, 2, 5, 6, 7), "NCDHW", (2, 3, 2), (1, 2, 2), (1, 1, 2), (0, 1, 0), (1, 0, 0), True, ()),
    ],
)
def test_pooling(kind, include_pad, shape, layout, kernel, stride, dilation, before, after, ceil, symbolic):
    agree(
        lambda x: nn.pool(x, kernel, stride, dilation, before + after, kind, ceil, layout, include_pad),
        lambda x: testing.poolnd_python(
            x, kernel, stride, dilation, before, after, kind, include_pad, ceil, layout=layout
        ),
        noise(*shape),
        symbolic=symbolic,
    )


def test_ceil_mode_starts_no_window_in_the_trailing_padding():
    pooled = nn.pool2d(te.placeholder((1, 1, 5, 5)), 2, 2, 1, 1, "avg", ceil_mode=True)
    assert list(pooled.shape) == [1, 1, 3, 3]


def test_ceil_mode_does_not_count_what_is_beyond_the_padding():
    row = np.arange(1, 6, dtype="float32").reshape(1, 1, 1, 5)
    got = run(lambda x: nn.pool2d(x, (1, 2), (1, 2), 1, 0, "avg", ceil_mode=True, count_include_pad=True), row)
    assert got.ravel().tolist() == [1.5, 3.5, 5]


def test_an_average_of_bytes_does_not_wrap():
    assert run(lambda x: nn.pool1d(x, 4, 1, 1, 0, "avg"), np.full((1, 1, 4), 200, "uint8")).item() == 200


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    "shape, size, layout, symbolic",
    [((1, 3, 7, 10), (3, 5), "NCHW", ()), ((2, 5, 7, 3), (8, 2), "NHWC", (5, 7)), ((1, 2, 5, 4, 3), 1, "NCDHW", (5,))],
)
def test_adaptive_pooling(kind, shape, size, layout, symbolic):
    agree(
        lambda x: nn.adaptive_pool(x, size, kind, layout),
        lambda x: testing.adaptive_pool(x, size, kind, layout),
        noise(*shape),
        symbolic=symbolic,
    )


def test_global_pooling():
    agree(lambda x: nn.global_pool(x, "avg"), lambda x: x.mean((2, 3), keepdims=True), noise(2, 19, 7, 7))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pooling(p):
    agree(
        lambda x: nn.lp_pool(x, 2, 2, 1, 0, p),
        lambda x: (abs(x.reshape(1, 2, 3, 2, 2, 2)) ** p).sum((3, 5)) ** (1 / p),
        noise(1, 2, 6, 4),
    )


@pytest.mark.parametrize("column_major", [False, True])
def test_max_pooling_with_indices(column_major):
    x = noise(2, 3, 5, 6)
    values, indices = run(lambda x: nn.max_pool_with_indices(x, 3, 2, 1, 1, column_major=column_major), x)
    np.testing.assert_array_equal(values, testing.poolnd_python(x, 3, 2, 1, 1, 1, "max"))
    np.testing.assert_array_equal((x.mT if column_major else x).ravel()[indices], values)


def test_refusals():
    x = te.placeholder((1, 2, 4, 4), name="x")
    with pytest.raises(ProgramError, match=r"pool2d: the window spans 5, more than axis 2 of x \[1, 2, 4, 4\]"):
        nn.pool2d(x, 5, 1, 1, 0, "max")
    with pytest.raises(ProgramError, match="unknown pool_type 'sum'"):
        nn.pool2d(x, 2, 1, 1, 0, "sum")
    with pytest.raises(ProgramError, match="must not split"):
        nn.pool1d(x, 2, 1, 1, 0, "max", layout="NCW4w")
