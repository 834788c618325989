"""The primitives that reshape and mark a stage's loops."""

import re

import pytest
from support.programs import matmul, small_integers, vector_add
from support.schedules import assert_gives, start

import tenloom
from tenloom import te

LEFT, RIGHT = small_integers(7, 11), small_integers(11, 13)


@pytest.fixture(params=["constant", "symbolic"])
def product(request):
    args = matmul(7, 13, 11) if request.param == "constant" else matmul(*map(te.var, "mnk"))
    s = start(args[2])
    return (
        s[args[2]],
        *args[2].op.axis,
        *args[2].op.reduce_axis,
        lambda: assert_gives(s, args, [LEFT, RIGHT], LEFT @ RIGHT),
    )


def loops(text):
    return re.findall(r"for (\w+) in", text)


@pytest.mark.parametrize("how", [{"factor": 1}, {"factor": 4}, {"factor": 20}, {"nparts": 3}, {"nparts": 20}])
def test_split(product, how):
    stage, _, j, k, check = product
    assert [axis.name for axis in stage.split(j, **how)] == ["j.outer", "j.inner"]
    stage.split(k, **how)
    check()


def test_tile_fuse_and_reorder(product):
    stage, i, j, k, check = product
    i_outer, j_outer, i_inner, j_inner = stage.tile(i, j, 2, 5)
    tiles = stage.fuse(j_outer, i_outer)
    stage.reorder(k, j_inner, i_inner)
    assert [axis.name for axis in stage.leaf_iter_vars] == ["i.outer.j.outer.fused", "k", "j.inner", "i.inner"]
    stage.parallel(tiles)
    assert "T.parallel" in check()


def test_reorder_leaves_the_other_loops_in_place(product):
    stage, i, _, k, check = product
    stage.reorder(k, i)
    before_update = re.split(r"\+ A\b", check())[0]
    assert [name[0] for name in loops(before_update)[-3:]] == ["k", "j", "i"]


def test_a_register_tile_with_tails(product):
    stage, i, j, k, check = product
    _, _, rows, columns = stage.tile(i, j, 3, 8)
    stage.reorder(k, rows, columns)
    stage.unroll(rows)
    stage.vectorize(columns)
    text = check()
    assert "T.unroll(3)" in text and "T.vectorized(8)" in text and 'scope="register"' in text


def test_reduce_in_lanes(product):
    stage, _, _, k, check = product
    stage.reduce_in_lanes(stage.split(k, 8)[1])
    assert "T.lane_reduced" in check()


def test_pragmas(product):
    stage, i, j, k, check = product
    outer, inner = stage.split(j, 4)
    k_outer, k_inner = stage.split(k, 2)
    stage.reorder(outer, k_outer, k_inner, inner)
    stage.pragma(inner, "vectorize")
    stage.pragma(i, "auto_unroll_max_step", 2)
    assert "for k_inner in T.unroll(" in check()
    stage.pragma(i, "unroll_explicit", True)
    assert "k_inner" not in loops(check())


def test_a_symbolic_factor_is_checked_on_entry():
    args, factor, a = vector_add(10), te.var("factor"), small_integers(10)
    s = start(args[2])
    s[args[2]].split(args[2].op.axis[0], factor)
    assert_gives(s, [factor, *args], [3, a, a], a * 2)
    with pytest.raises(tenloom.ArgumentError, match="i is split by factor, which must be positive"):
        tenloom.build(s, [factor, *args])(0, a, a, a.copy())


def test_a_reduction_range_may_depend_on_a_position():
    a = te.placeholder((9,), name="A")

    def running_sum(i):
        k = te.reduce_axis((1, i + 1), "k")
        return te.sum(a[k], axis=k)

    b, data = te.compute((9,), running_sum), small_integers(9)
    s = start(b)
    s[b].split(b.op.axis[0], 2)
    s[b].split(b.op.reduce_axis[0], 4)
    assert_gives(s, [a, b], [data], data.cumsum() - data[0])
