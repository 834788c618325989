"""Steps that join nests, or cut one into several: merge, loop_partition and decompose_padding."""

import numpy as np
import pytest
from support.blocks import (
    assert_computes,
    block_names,
    doubled_plus_one,
    loops_of,
    matmul,
    matmul_relu,
    nest_of,
    refused,
    relu_of_product,
    schedule,
    two_steps,
)

import tenloom
from tenloom import te


@pytest.mark.parametrize(("depth", "loops"), [(0, "i_m:7 j:10"), (1, "i_m:7 j_m:10")])
def test_merge(depth, loops):
    sch = schedule(original := matmul_relu())
    merged = sch.merge(sch.get_loops("Y")[depth], sch.get_loops("C")[depth])
    assert loops_of(sch, "C") == loops
    assert len(sch.get_child_blocks(merged)) == 2
    sch.parallel(merged)
    assert_computes(sch, original, relu_of_product)


def test_refusals_to_merge():
    A = te.placeholder((6, 6), name="A")
    B = te.compute((6, 6), lambda i, j: A[i, j] + 1, name="B")
    C = te.compute((6, 6), lambda i, j: B[j, i] * 2, name="C")
    D = te.compute((6, 3), lambda i, j: C[i, j] - 1, name="D")
    sch = schedule(te.create_prim_func([A, D]))
    b, c, d = map(sch.get_loops, "BCD")
    for message, loops in [
        ("two or more", [b[0]]),
        ("not at one depth", [b[0], c[1]]),
        ("another range", [c[1], d[1]]),
        ("may meet in an element of B", [b[0], c[0]]),
        ("would run before", [d[0], c[0]]),
        ("would run before", [b[0], d[0]]),
    ]:
        with refused(sch, message):
            sch.merge(*loops)


@pytest.mark.parametrize(
    ("factors", "ranges"),
    [([2, 3], [(0, 2), (2, 3), (5, 5)]), ([3, None, 1], [(0, 3), (3, 6), (9, 1)]), ([None, 4], [(0, 6), (6, 4)])],
)
def test_loop_partition(factors, ranges):
    sch = schedule(original := two_steps())
    pieces = sch.loop_partition(sch.get_loops("B")[1], factors)
    assert [(int(loop.min), int(loop.extent)) for loop in map(sch.get, pieces)] == ranges
    assert block_names(sch) == ["B_j_common", "C"]
    assert [sch.get(each).name for each in sch.get_child_blocks("B_j1_partition")] == ["B_j1"]
    sch.vectorize(pieces[1])
    assert_computes(sch, original, doubled_plus_one)


@pytest.mark.parametrize("depth", [0, 2])
def test_a_partitioned_reduction(depth):
    sch = schedule(original := matmul())
    loop = sch.get_loops("C")[depth]
    with refused(sch, "leaves nothing"):
        sch.loop_partition(loop, [6, 7])
    sch.loop_partition(loop, [4])
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize("size", [1, 3, 9])
def test_pieces_of_a_symbolic_extent_may_be_empty(size):
    A = te.placeholder((te.var("n"),), name="A")
    sch = schedule(original := te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] * 2 + 1, name="B")]))
    sch.loop_partition(sch.get_loops("B")[0], [2, None, 2])
    assert_computes(sch, original, doubled_plus_one, shapes=[(size,), (size,)])


def padded_sums():
    A = te.placeholder((5, 6), name="A")
    P = te.compute((5, 10), lambda i, j: te.if_then_else(te.all(j >= 3, j < 9), A[i, j - 3], 7.0), name="P")
    return te.create_prim_func([A, te.compute((5, 9), lambda i, j: P[i, j] + P[i, j + 1], name="B")])


def sums_of_padded(a):
    padded = np.pad(a, [(0, 0), (3, 1)], constant_values=7)
    return padded[:, :-1] + padded[:, 1:]


@pytest.mark.parametrize("depth", [0, 1])
def test_decompose_padding(depth):
    sch = schedule(original := padded_sums())
    fill = sch.decompose_padding("P", sch.get_loops("P")[depth])
    assert (sch.get(fill).name, loops_of(sch, fill), loops_of(sch, "P")) == ("P_pad_const", "i:5 j:10", "i:5 j:6")
    assert "if_then_else" not in sch.mod.script()
    assert "T.where" not in sch.mod.script()
    assert_computes(sch, original, sums_of_padded)


def test_decompose_padding_of_tiles():
    sch = schedule(original := padded_sums())
    tile, _ = sch.split(sch.get_loops("B")[1], [None, 4])
    sch.compute_at("P", tile)
    assert not sch.can_decompose_padding("B", tile)
    with refused(sch, "does not pad"):
        sch.decompose_padding("B", tile)
    inner = sch.get_loops("P")[-1]
    assert sch.can_decompose_padding("P", inner)
    sch.decompose_padding("P", inner)
    assert_computes(sch, original, sums_of_padded)


def test_reorder_block_iter_var():
    sch = schedule(original := matmul())
    with refused(sch, "each of its 3 axes once"):
        sch.reorder_block_iter_var("C", [0, 0, 1])
    sch.reorder_block_iter_var("C", [2, 0, 1])
    assert [axis.var.name for axis in sch.get(sch.get_block("C")).axes] == ["vk", "vi", "vj"]
    assert_computes(sch, original, np.matmul)


def test_a_consumer_of_a_corner_moves_under_a_tile():
    body = """
    P = T.alloc_buffer((8, 8), "int32")
    for a, b, c in T.grid(8, 2, 4):
        with T.block("p"):
            vi = T.axis.spatial(8, a)
            vj = T.axis.spatial(8, b * 4 + c)
            P[vi, vj] = A[vi, vj] + 1
    for i, j in T.grid(1, 2):
        with T.block("corner"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = P[vi, vj]
    """
    sch = schedule(nest_of(body))
    sch.reverse_compute_at("corner", sch.get_loops("p")[1])
    a, b = np.arange(64, dtype="int32").reshape(8, 8), np.zeros((8, 8), "int32")
    tenloom.build(sch.mod)(a, b)
    np.testing.assert_array_equal(b, np.pad(a[:1, :2] + 1, [(0, 7), (0, 6)]))


def test_rfactor_of_a_loop_that_no_axis_mentions():
    sch = schedule(original := matmul())
    _, inner = sch.split(sch.get_loops("C")[2], [None, 1], preserve_unit_iters=False)
    assert [int(size) for size in sch.get(sch.rfactor(inner, 0)).writes[0].buffer.shape] == [1, 7, 10]
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("fused", ["never", "before", "and split", "after"])
@pytest.mark.parametrize("depth", [12, te.var("n")], ids=["fixed", "symbolic"])
def test_each_piece_of_a_sum_goes_on_from_the_last(dtype, fused, depth):
    A, k = te.placeholder((3, depth), dtype, name="A"), te.reduce_axis((0, depth), "k")
    sch = schedule(original := te.create_prim_func([A, te.compute((3,), lambda i: te.sum(A[i, k], k), name="B")]))
    i, k = sch.get_loops("B")
    sch.reorder(*[k, i] * (fused == "after"))
    loop = sch.fuse(i, k) if fused in ("before", "and split") else k
    sch.loop_partition(sch.split(loop, [None, 6])[1] if fused == "and split" else loop, [5])
    if fused == "after":
        sch.fuse(*sch.get_loops("B_k1"))
    assert_computes(sch, original, lambda a: a.sum(1), shapes=[(3, 12), (3,)])
