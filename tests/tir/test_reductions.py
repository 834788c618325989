"""`decompose_reduction`, `rfactor` and `pad_einsum`."""

import numpy as np
import pytest
from support.blocks import (
    assert_computes,
    block_names,
    loops_of,
    matmul,
    matmul_relu,
    nest_of,
    refused,
    row_sums,
    schedule,
    two_steps,
)

import tenloom
from tenloom import te
from tenloom.interp import interpret
from tenloom.ir.visit import buffers_written


@pytest.mark.parametrize(
    ("at", "loops"),
    [(0, "i_init:7 j_0_init:3 j_1_init:4"), (1, "i:7 j_0_init:3 j_1_init:4"), (2, "i:7 j_0:3 j_1_init:4")],
)
def test_decompose_reduction(at, loops):
    sch = schedule(original := matmul())
    block = sch.get_block("C")
    i, j, k = sch.get_loops(block)
    (j0, j1), (k0, k1) = sch.split(j, [None, 4]), sch.split(k, [None, 5])
    sch.reorder(j0, k0, k1, j1)
    init = sch.decompose_reduction(block, [i, j0, k0][at])
    assert (sch.get(init).name, sch.get(block).name, loops_of(sch, init)) == ("C_init", "C_update", loops)
    assert_computes(sch, original, np.matmul)


def test_refusals_to_decompose():
    sch = schedule(matmul_relu())
    _, j, k = sch.get_loops("Y")
    elsewhere, _ = sch.get_loops("C")
    sch.reorder(k, j)
    with refused(sch, "init would run again"):
        sch.decompose_reduction("Y", j)
    with refused(sch, "not an ancestor"):
        sch.decompose_reduction("Y", elsewhere)
    with refused(sch, "has no init"):
        sch.decompose_reduction("C", elsewhere)


@pytest.mark.parametrize(("part", "axis", "shape"), [(0, 0, [5, 4]), (0, -1, [4, 5]), (1, 1, [4, 5]), (1, -2, [5, 4])])
def test_rfactor_keeps_the_predicate_of_a_tail(part, axis, shape):
    sch = schedule(original := row_sums(4, 23))
    partial = sch.rfactor(sch.split(sch.get_loops("B")[1], [None, 5])[part], axis)
    (buffer,) = buffers_written(sch.get(partial))
    assert (block_names(sch), buffer.name, [int(size) for size in buffer.shape]) == (["B_rf", "B"], "B_rf", shape)
    sch.parallel(sch.get_loops(partial)[1 + part])
    assert_computes(sch, original, lambda a: a.sum(1))


@pytest.mark.parametrize(
    ("start", "update", "result"),
    [
        (100, "{} + {}", lambda a: a.sum(1) + 100),
        (100, "{} - {}", lambda a: 100 - a.sum(1)),
        (3, "{} * {}", lambda a: a.prod(1) * 3),
        (-99, "T.max({}, {} - 10)", lambda a: a.max(1) - 10),
        (99, "T.min({}, {} + 10)", lambda a: a.min(1) + 10),
        (5, "{} ^ {}", lambda a: np.bitwise_xor.reduce(a, 1) ^ 5),
    ],
)
def test_rfactor_takes_in_the_first_value_once(start, update, result):
    body = f"""
    U = T.alloc_buffer((8,), "int32")
    for i, k in T.grid(8, 8):
        with T.block("U"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                U[vi] = {start}
            U[vi] = {update.format("U[vi]", "A[vi, vk]")}
    for i, j in T.grid(8, 8):
        B[i, j] = U[j]
    """
    sch = schedule(original := nest_of(body))
    sch.rfactor(sch.split(sch.get_loops("U")[1], [None, 3])[1], 0)
    assert_computes(sch, original, lambda a: np.broadcast_to(result(a), (8, 8)))


@pytest.mark.parametrize("length", [2, 11])
def test_rfactor_of_a_symbolic_length(length):
    n = te.var("n")
    A, k = te.placeholder((3, n), name="A"), te.reduce_axis((0, n), "k")
    original = te.create_prim_func([A, te.compute((3,), lambda i: te.sum(A[i, k], axis=k), name="B")])
    sch = schedule(original)
    partial = sch.rfactor(sch.split(sch.get_loops("B")[1], [None, 4])[1], 1)
    sch.vectorize(sch.get_loops(partial)[-1])
    assert_computes(sch, original, lambda a: a.sum(1), shapes=[(3, length), (3,)])


def test_rfactor_of_a_position_and_its_maximum():
    def larger(a, b):
        keeps = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return te.if_then_else(keeps, a[0], b[0]), te.if_then_else(keeps, a[1], b[1])

    argmax = te.comm_reducer(larger, lambda at, value: (te.const(-1, at), te.min_value(value)), name="argmax")
    A, k = te.placeholder((4, 23), "int32", name="A"), te.reduce_axis((0, 23), "k")
    position, value = te.compute((4,), lambda i: argmax((k, A[i, k]), axis=k), name="B")
    sch = schedule(original := te.create_prim_func([A, value, position]))
    sch.rfactor(sch.split(sch.get_loops("B")[1], [None, 5])[1], 1)
    assert_computes(sch, original, lambda a, _: a.argmax(1))


def test_refusals_to_rfactor():
    sch = schedule(matmul())
    _, j, k = sch.get_loops("C")
    with refused(sch, "not a reduction loop"):
        sch.rfactor(j, 0)
    with refused(sch, "use -3 to 2"):
        sch.rfactor(k, 3)
    mixed = sch.copy()
    fused = mixed.fuse(j, k)
    with refused(mixed, "both a spatial and a reducing axis"):
        mixed.rfactor(fused, 0)
    sch.compute_at(sch.cache_read("C", 0, "local"), k)
    with refused(sch, "does not hold exactly one block"):
        sch.rfactor(k, 0)
    sch = schedule(two_steps())
    _, j = sch.get_loops("B")
    with refused(sch, "not a reduction block"):
        sch.rfactor(j, 0)


def test_pad_einsum_copies_only_the_buffers_that_grow():
    sch = schedule(original := matmul(7, 8, 12))
    sch.pad_einsum("C", [4, 4, 4])
    assert (block_names(sch), loops_of(sch, "C")) == (["A_pad", "C", "C_pad"], "i:8 j:8 k:12")
    assert_computes(sch, original, np.matmul)


def test_pad_einsum_of_every_axis():
    sch = schedule(original := matmul(7, 10, 13))
    sch.pad_einsum("C", [4, 8, 16])
    assert loops_of(sch, "C") == "i:8 j:16 k:16"
    assert_computes(sch, original, np.matmul)


def test_refusals_to_pad():
    sch = schedule(matmul())
    with refused(sch, "Give 3 positive multiples"):
        sch.pad_einsum("C", [4, 4])
    sch.split(sch.get_loops("C")[0], [None, 2])
    with refused(sch, "not just its axes"):
        sch.pad_einsum("C", [4, 4, 4])
    A, k = te.placeholder((4, 7), name="A"), te.reduce_axis((0, 7), "k")
    sch = schedule(te.create_prim_func([A, te.compute((4,), lambda i: te.max(A[i, k], axis=k), name="B")]))
    with refused(sch, "not a sum of products"):
        sch.pad_einsum("B", [4, 4])


def test_rfactor_of_two_sums_at_once():
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda s, t: (te.const(0, s), te.const(0, t)))
    A, k = te.placeholder((4, 23), name="A"), te.reduce_axis((0, 23), "k")
    sums, squares = te.compute((4,), lambda i: both((A[i, k], A[i, k] * A[i, k]), axis=k), name="B")
    original = te.create_prim_func([A, te.compute((4,), lambda i: squares[i] * 23 - sums[i] * sums[i], name="C")])
    sch = schedule(original)
    sch.rfactor(sch.split(sch.get_loops("B")[1], [None, 5])[0], 0)
    assert_computes(sch, original, lambda a: a.astype("float64").var(1) * 23**2)


@pytest.mark.parametrize("init", ["", "with T.init(): B[vj, 0] = 1"])
@pytest.mark.parametrize(("steps", "condition"), [("8", "k < vi"), ("8", "k + 1 < vi"), ("vi", "True")])
def test_a_cache_is_not_copied_back_where_a_reduction_takes_no_step(steps, condition, init):
    original = nest_of(f"""
        for i in range(8):
            with T.block("row"):
                vi = T.axis.spatial(8, i)
                for j, k in T.grid(1, {steps}):
                    with T.block("B"):
                        vj, vk = T.axis.spatial(8, vi + j), T.axis.reduce(8, k)
                        T.where({condition})
                        {init}
                        B[vj, 0] = A[vj, vk]
    """)
    sch = schedule(original)
    sch.cache_write("B", 0, "local")
    a = np.arange(64, dtype="int32").reshape(8, 8)
    expected, actual = -a - 9, -a - 9
    interpret(tenloom.lower(original)["main"], a, expected)
    interpret(tenloom.lower(sch.mod)["main"], a, actual)
    np.testing.assert_array_equal(actual, expected)


def triangle(condition):
    return nest_of(f"""
        for i, j in T.grid(8, 8):
            with T.block("B"):
                vi, vj = T.axis.remap("RR", [i, j])
                T.where({condition})
                with T.init():
                    B[0, 0] = 0
                B[0, 0] += A[vi, vj]
    """)


def test_rfactor_of_a_triangle_loses_no_term():
    sch = schedule(triangle("j <= i"))
    rows, columns = sch.get_loops("B")
    with refused(sch, "may skip the step that starts a partial result"):
        sch.rfactor(columns, 0)
    sch.rfactor(rows, 0)
    a, b = np.arange(64, dtype="int32").reshape(8, 8), np.ones((8, 8), "int32")
    tenloom.build(sch.mod)(a, b)
    assert b[0, 0] == np.tril(a).sum()


def test_a_reduction_that_skips_its_init_is_not_regrouped():
    sch = schedule(triangle("j < i"))
    rows, _ = sch.get_loops("B")
    with refused(sch, "init first"):
        sch.rfactor(rows, 0)


@pytest.mark.parametrize(("steps", "condition"), [("8", "k < vi"), ("vi", "True")])
def test_a_total_with_no_terms_is_not_touched(steps, condition):
    function = nest_of(f"""
        for i in range(8):
            with T.block("row"):
                vi = T.axis.spatial(8, i)
                for k in range({steps}):
                    with T.block("B"):
                        vj, v0, vk = T.axis.spatial(8, vi - 1), T.axis.spatial(8, 0), T.axis.reduce(8, k)
                        T.where({condition})
                        B[vj, v0] += A[vj, vk]
    """)
    a, b = np.arange(64, dtype="int32").reshape(8, 8), np.zeros((8, 8), "int32")
    interpret(tenloom.lower(function)["main"], a, b)
    assert b[:, 0].tolist() == [*np.tril(a).sum(1)[:7], 0]


def test_partial_results_of_one_term_are_copies_that_run_before_shared_loops():
    function = matmul_relu()
    sch = schedule(function)
    sch.reverse_compute_at(sch.get_consumers("Y")[0], sch.get_loops("Y")[0])
    partial = sch.rfactor(sch.get_loops("Y")[2], 0)
    assert sch.get(partial).init is None
    assert len(sch.get_child_blocks(sch.get_loops(partial)[0])) == 1
    assert_computes(sch, function, lambda a, b: np.maximum(a @ b, 0))
