"""The primitives that choose how a stage is stored."""

import numpy as np
import pytest
from support.programs import small_integers
from support.schedules import assert_gives, start

from tenloom import te, tir
from tenloom.runtime.registry import register_func

DATA = small_integers(11, 6)
EXPECTED = np.lib.stride_tricks.sliding_window_view(DATA * 2, 3, 0).sum(2)


@pytest.fixture
def window():
    a, r = te.placeholder((11, 6), name="A"), te.reduce_axis((0, 3), "r")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, "B")
    c = te.compute((9, 6), lambda i, j: te.sum(b[i + r, j], axis=r), "C")
    return start(c), a, b, c


def test_storage_align(window):
    s, a, b, c = window
    s[b].storage_align(b.op.axis[0], 8, 1)
    assert "B[i * 9 + j]" in assert_gives(s, [a, c], [DATA], EXPECTED)


def test_double_buffer(window):
    s, a, b, c = window
    s[b].compute_at(s[c], s[c].split(c.op.axis[0], 2)[0])
    s[b].double_buffer()
    assert "B = T.alloc_buffer([48]" in assert_gives(s, [a, c], [DATA], EXPECTED)


def test_a_rolling_buffer_computes_each_element_once():
    calls = []
    register_func("tests.te.square", lambda i: calls.append(i) or i * i, override=True)
    r = te.reduce_axis((0, 3), "r")
    b = te.compute((11,), lambda i: tir.call_packed("tests.te.square", i), "B")
    c = te.compute((9,), lambda i: te.sum(b[i + r], axis=r), "C")
    s = start(c)
    s[b].compute_at(s[c], s[c].split(c.op.axis[0], 2)[0])
    s[b].rolling_buffer()
    text = assert_gives(s, [c], [], np.convolve(np.arange(11) ** 2, [1, 1, 1], "valid"))
    assert "B = T.alloc_buffer([4]" in text and calls == [*range(11)] * 2


@pytest.mark.parametrize("staged", [False, True])
def test_prefetch(window, staged):
    s, a, b, c = window
    s[b].compute_at(s[c], c.op.axis[1]) if staged else s[b].compute_inline()
    s[c].prefetch(a, c.op.axis[0], 2)
    assert "prefetch" in assert_gives(s, [a, c], [DATA], EXPECTED)


@pytest.mark.parametrize(
    "layout",
    [
        lambda i, j: [j, i],
        lambda i, j: [j // 4, i, j % 4],
        lambda i, j: [i * 6 + j],
        lambda i, j: [i // 4, te.AXIS_SEPARATOR, j, i % 4],
    ],
)
def test_transform_layout_of_a_temporary(window, layout):
    s, a, b, c = window
    s[b].vectorize(s[b].transform_layout(layout)[-1])
    assert_gives(s, [a, c], [DATA], EXPECTED)


def test_transform_layout_of_arguments(window):
    s, a, _, c = window
    assert s[a].transform_layout(lambda i, j: [j, i]) is None
    s[c].transform_layout(lambda i, j: [j // 2, i, j % 2])
    tiled = EXPECTED.reshape(9, 3, 2).transpose(1, 0, 2)
    assert_gives(s, [a, c], [DATA.T.copy()], tiled)
    s[c].set_axis_separators([1])
    assert_gives(s, [a, c], [DATA.T.copy()], tiled.reshape(3, 18))
