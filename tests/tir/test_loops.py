"""Splitting, fusing, reordering and marking loops."""

import numpy as np
import pytest
from support.blocks import (
    assert_computes,
    doubled_plus_one,
    loops_of,
    matmul,
    nest_of,
    refused,
    row_sums,
    schedule,
    two_steps,
)

import tenloom
from tenloom import te


def symbolic_sums(shape):
    A, k = te.placeholder((*shape, 5), name="A"), te.reduce_axis((0, 5), "k")
    return te.create_prim_func([A, te.compute(shape, lambda *at: te.sum(A[(*at, k)], axis=k), name="B")])


@pytest.mark.parametrize(
    ("factors", "loops", "guarded"),
    [
        ([None, 5], "j_0:2 j_1:5", False),
        ([None, 4], "j_0:3 j_1:4", True),
        ([3, None], "j_0:3 j_1:4", True),
        ([2, None, 2], "j_0:2 j_1:3 j_2:2", True),
        ([4, 4], "j_0:4 j_1:4", True),
        ([None, 64], "j_0:1 j_1:64", True),
        ([np.int64(2), np.int32(5)], "j_0:2 j_1:5", False),
    ],
)
def test_split(factors, loops, guarded):
    sch = schedule(original := matmul())
    sch.split(sch.get_loops("C")[1], factors)
    assert loops_of(sch, "C") == f"i:7 {loops} k:13"
    assert ("T.where" in sch.mod.script()) is guarded
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize(("preserve", "binding"), [(True, "j_0 * 10 + j_1"), (False, "j_1")])
def test_a_loop_of_one_iteration_stays_in_the_binding_if_asked(preserve, binding):
    sch = schedule(two_steps())
    sch.split(sch.get_loops("B")[1], [1, 10], preserve_unit_iters=preserve)
    assert str(sch.get(sch.get_block("B")).axes[1].value) == binding


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([None, None], "More than one factor is None"),
        ([2, 4], "multiply to 8, which may be less than the extent"),
        ([None, 0], "not known to be positive"),
        ([None, -2], "not known to be positive"),
        ([None, 2.5], "must be an integer"),
        ([], "There are 0 factors"),
        ([None, 2**40, 2**40], "no loop can count to"),
        (4, "must be a list"),
    ],
)
def test_split_refuses_factors(factors, message):
    sch = schedule(matmul())
    j = sch.get_loops("C")[1]
    with refused(sch, message):
        sch.split(j, factors)


def test_split_without_a_predicate_is_refused_or_checked_on_entry():
    sch = schedule(matmul())
    j = sch.get_loops("C")[1]
    with refused(sch, "do not divide the extent"):
        sch.split(j, [None, 4], disable_predication=True)
    sch = schedule(original := symbolic_sums([te.var("n")]))
    sch.split(sch.get_loops("B")[0], [None, 4], disable_predication=True)
    assert "T.where" not in sch.mod.script()
    assert_computes(sch, original, lambda a: a.sum(-1), shapes=[(8, 5), (8,)])
    with pytest.raises(tenloom.ArgumentError, match="has no predicate"):
        tenloom.build(sch.mod)(np.ones((7, 5), "float32"), np.ones(7, "float32"))


def test_fuse():
    sch = schedule(original := matmul())
    i, j, k = sch.get_loops("C")
    fused = sch.fuse(i, j)
    assert loops_of(sch, "C") == "i_j_fused:70 k:13"
    assert [str(axis.value) for axis in sch.get(sch.get_block("C")).axes] == ["i_j_fused // 10", "i_j_fused % 10", "k"]
    sch.split(sch.fuse(fused, k), [None, 8])
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize("symbols", ["nmp", "-m-", "--p"])
def test_a_fused_loop_of_symbolic_sizes_can_run_in_parallel(symbols):
    sizes = (2, 3, 7)
    original = symbolic_sums([size if name == "-" else te.var(name) for name, size in zip(symbols, sizes, strict=True)])
    sch = schedule(original)
    sch.parallel(sch.split(sch.fuse(*sch.get_loops("B")[:3]), [None, 4])[0])
    assert_computes(sch, original, lambda a: a.sum(-1), shapes=[(*sizes, 5), sizes])


def test_fuse_refuses_loops_that_are_not_directly_nested():
    sch = schedule(matmul())
    i, j, k = sch.get_loops("C")
    for loops in [(i, k), (j, i), (i, i)]:
        with refused(sch, "not the only statement directly inside"):
            sch.fuse(*loops)
    with refused(sch, "no loop to fuse"):
        sch.fuse()


def test_a_marked_loop_cannot_be_reshaped():
    sch = schedule(matmul())
    i, j, k = sch.get_loops("C")
    sch.parallel(i)
    sch.annotate(k, "note", 1)
    with refused(sch, "is marked parallel"):
        sch.fuse(i, j)
    with refused(sch, "has annotations"):
        sch.split(k, [None, 2])


def test_reorder_leaves_the_other_loops_in_place():
    sch = schedule(original := matmul())
    i, _, k = sch.get_loops("C")
    sch.reorder(k, i)
    assert loops_of(sch, "C") == "k:13 j:10 i:7"
    assert_computes(sch, original, np.matmul)


def test_reorder_refuses_loops_of_no_one_nest():
    sch = schedule(two_steps())
    (_, j), (outer, inner) = sch.get_loops("B"), sch.get_loops("C")
    with refused(sch, "not nested in one another"):
        sch.reorder(j, outer)
    with refused(sch, "given twice"):
        sch.reorder(inner, inner)
    sch.compute_at("B", outer)
    with refused(sch, "not the only statement"):
        sch.reorder(inner, outer)


def test_bounds_that_depend_on_a_loop_keep_it_outside():
    sch = schedule(
        nest_of("for i in range(8):\n for j in range(i):\n  with T.block('B'):\n   B[i, j] = A[i, j]"),
    )
    i, j = sch.get_loops("B")
    with refused(sch, "bounds of loop j depend on loop i"):
        sch.reorder(j, i)
    with refused(sch, "bounds of loop j depend on loop i"):
        sch.fuse(i, j)


def test_labels_are_not_believed():
    wavefront = """
    for i, j in T.grid(7, 7):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi + 1, vj] = B[vi, vj + 1] + A[vi, vj]
    """
    sch = schedule(nest_of(wavefront))
    i, j = sch.get_loops("B")
    with refused(sch, "their order matters"):
        sch.reorder(j, i)
    with refused(sch, "could race"):
        sch.parallel(i)
    sch.vectorize(j)
    assert "T.vectorized(7)" in sch.mod.script()


def test_the_steps_of_a_recurrence_keep_their_order():
    horner = """
    for i, j in T.grid(8, 8):
        with T.block("B"):
            vi, vj = T.axis.remap("RR", [i, j])
            with T.init():
                B[0, 0] = 0
            B[0, 0] = B[0, 0] * 2 + A[vi, vj]
    """
    sch = schedule(nest_of(horner))
    i, j = sch.get_loops("B")
    with refused(sch, "their order matters"):
        sch.reorder(j, i)
    with refused(sch, "cannot be regrouped"):
        sch.rfactor(j, 0)


def test_marks():
    sch = schedule(original := matmul())
    i, j, k = sch.get_loops("C")
    sch.reorder(k, j)
    sch.parallel(i)
    sch.unroll(k)
    sch.vectorize(j)
    assert all(loop in sch.mod.script() for loop in ["T.parallel(7)", "T.unroll(13)", "T.vectorized(10)"])
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize(
    "mark", [lambda s, k: s.parallel(k), lambda s, k: s.vectorize(k), lambda s, k: s.bind(k, "blockIdx.x")]
)
def test_a_reduction_loop_cannot_run_at_once(mark):
    sch = schedule(row_sums())
    _, k = sch.get_loops("B")
    with refused(sch, r"(?s)loop k \(test_loops.py:\d+\).*could race.*rfactor"):
        mark(sch, k)


def test_tiles_whose_leading_loops_differ_do_not_race():
    sch = schedule(original := matmul(3, 7, 4))
    i, j, k = sch.get_loops("C")
    outer, inner = sch.split(j, [None, 4])
    sch.reorder(inner, k, i, outer)
    sch.decompose_reduction("C", k)
    sch.parallel(inner)
    assert_computes(sch, original, np.matmul)


def test_unroll_needs_a_bound():
    sch = schedule(symbolic_sums([te.var("n")]))
    i, _ = sch.get_loops("B")
    with refused(sch, "no constant bound"):
        sch.unroll(i)


def test_bind_refuses_unknown_and_doubly_used_axes():
    sch = schedule(two_steps())
    i, j = sch.get_loops("B")
    with refused(sch, "is not a thread axis"):
        sch.bind(i, "threadIdx.w")
    sch.bind(i, "threadIdx.x")
    with refused(sch, "bound to threadIdx.x too"):
        sch.bind(j, "threadIdx.x")
    sch.blockize(j)
    with refused(sch, "loop i is bound to threadIdx.x too"):
        sch.bind(j, "threadIdx.x")


def test_add_unit_loop():
    sch = schedule(original := two_steps())
    sch.add_unit_loop(sch.get_loops("B")[0])
    sch.add_unit_loop("B")
    assert loops_of(sch, "B") == "u:1 i:7 j:10 u:1"
    root = sch.get_block("root")
    with refused(sch, "outside the root"):
        sch.add_unit_loop(root)
    assert_computes(sch, original, doubled_plus_one)


def test_a_vectorized_tail_with_a_conditional_stores_no_spare_lane():
    original = nest_of(
        """
        for i in range(6):
            with T.block("B"):
                vi = T.axis.spatial(6, i)
                chosen = T.if_then_else(vi == 0, 1, 2)
                B[vi] = chosen
        """,
        shape=(6,),
    )
    sch = schedule(original)
    sch.vectorize(sch.split(sch.get_loops("B")[0], [None, 4])[1])
    assert_computes(sch, original, lambda a: [1, 2, 2, 2, 2, 2])


def test_a_reduction_across_an_odd_number_of_threads():
    A, k = te.placeholder((1, 1, 16, 26), name="A"), te.reduce_axis((0, 26), "k")
    original = te.create_prim_func([A, te.compute((1, 1, 16), lambda *at: te.sum(A[(*at, k)], axis=k), name="B")])
    sch = schedule(original)
    *_, row, column = sch.get_loops("B")
    sch.bind(row, "threadIdx.y")
    sch.bind(column, "threadIdx.x")
    assert_computes(sch, original, lambda a: a.sum(-1))


def test_a_reduction_whose_running_totals_are_read_is_not_spread_over_threads():
    sch = schedule(
        nest_of("""
        for i, j in T.grid(8, 8):
            with T.block("total"):
                vi, vj = T.axis.remap("SR", [i, j])
                A[vi, 0] = A[vi, 0] + vj
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, 0]
        """)
    )
    _, j = sch.get_loops("B")
    with refused(sch, "could race"):
        sch.bind(j, "threadIdx.x")


def test_a_step_inside_a_block_cannot_make_a_loop_around_that_block_race():
    sch = schedule(
        nest_of("""
        for i in T.parallel(16):
            with T.block("row"):
                vi = T.axis.spatial(16, i)
                for j in range(8):
                    with T.block("B"):
                        row, vj = T.axis.spatial(8, vi // 2), T.axis.spatial(8, j)
                        B[row, vj] = A[row, vj] + 1
        """)
    )
    with refused(sch, "could then race"):
        sch.cache_write("B", 0, "global")


def test_a_temporary_stays_private_under_a_predicate_of_fused_loops():
    A, B = te.placeholder((6, 2)), te.placeholder((2, 7))
    r, k = te.reduce_axis((0, 6)), te.reduce_axis((0, 2))
    S = te.compute((2,), lambda i: te.sum(A[r, i], r), name="S")
    function = te.create_prim_func([A, B, te.compute((7,), lambda i: te.sum(S[k] * B[k, i], k), name="C")])
    sch = schedule(function)
    i, k = sch.get_loops("C")
    sch.compute_at("S", k)
    sch.rfactor(sch.get_loops("S")[-1], -1)
    rest, lanes = sch.split(i, [None, 5], preserve_unit_iters=False)
    sch.vectorize(lanes)
    rest, second = sch.split(rest, [None, 5], preserve_unit_iters=False)
    sch.fuse(sch.split(rest, [None, 4])[1], second)
    assert_computes(sch, function, lambda a, b: a.sum(0) @ b)
