"""Moving, inlining and caching blocks."""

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

from tenloom import te


def doubled_then(rule, size, length=20):
    """B doubles a vector, and C is `rule(B, i)`."""
    A = te.placeholder((length,), name="A")
    B = te.compute((length,), lambda i: A[i] * 2, name="B")
    return te.create_prim_func([A, te.compute((size,), lambda i: rule(B, i), name="C")])


def diamond(*, keeps_b=False):
    """C reads B, and D reads both."""
    A = te.placeholder((4, 6), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] + 1, name="C")
    D = te.compute(A.shape, lambda i, j: B[i, j] * C[i, j], name="D")
    return te.create_prim_func([A, B, D] if keeps_b else [A, D])


def diamond_result(a):
    return a * 2 * (a * 2 + 1)


READERS = {
    "backwards": (lambda B, i: B[19 - i], 20, lambda b: b[::-1], 4),
    "window": (lambda B, i: B[i] + B[i + 2], 18, lambda b: b[:18] + b[2:], 6),
    "strided": (lambda B, i: B[i * 2], 10, lambda b: b[::2], 7),
    "repeated": (lambda B, i: B[i // 2], 40, lambda b: b.repeat(2), 2),
    "padded": (lambda B, i: te.if_then_else(i >= 1, B[i - 1], 0.0), 21, lambda b: np.pad(b, (1, 0)), 4),
}


@pytest.mark.parametrize("name", READERS)
def test_compute_at_computes_just_what_a_tile_reads(name):
    rule, size, result, extent = READERS[name]
    sch = schedule(original := doubled_then(rule, size))
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [None, 4])[0])
    assert loops_of(sch, "B").endswith(f" ax0:{extent}")
    assert_computes(sch, original, lambda a: result(a * 2))


@pytest.mark.parametrize("name", READERS)
def test_compute_inline(name):
    rule, size, result, _ = READERS[name]
    sch = schedule(original := doubled_then(rule, size))
    sch.compute_inline("B")
    assert block_names(sch) == ["C"]
    assert "alloc_buffer" not in sch.mod.script()
    assert_computes(sch, original, lambda a: result(a * 2))


@pytest.mark.parametrize(("preserve", "loops"), [(False, "i:7 ax0:10"), (True, "i:7 ax0:1 ax1:10")])
@pytest.mark.parametrize("forwards", [True, False])
def test_unit_loops_stay_if_asked(preserve, loops, forwards):
    sch = schedule(original := two_steps())
    move, block, other = (sch.compute_at, "B", "C") if forwards else (sch.reverse_compute_at, "C", "B")
    move(block, sch.get_loops(other)[0], preserve_unit_loops=preserve)
    assert loops_of(sch, block) == loops
    assert_computes(sch, original, doubled_plus_one)


def test_the_index_chooses_among_legal_places():
    sch = schedule(original := matmul())
    i = sch.get_loops("C")[0]
    first, second = sch.cache_read("C", 0, "local"), sch.cache_read("C", 1, "local")
    sch.compute_at(first, i)
    with refused(sch, "Use 0 to 1"):
        sch.compute_at(second, i, index=2)
    last = sch.copy()
    last.compute_at(second, i)
    sch.compute_at(second, i, index=-2)
    assert (block_names(sch), block_names(last)) == (["B_local", "A_local", "C"], ["A_local", "B_local", "C"])
    assert_computes(sch, original, np.matmul)


def test_compute_at_needs_every_consumer_under_the_loop():
    sch = schedule(original := diamond())
    i, _ = sch.get_loops("D")
    with refused(sch, "block C is not"):
        sch.compute_at("B", i)
    sch.compute_at("C", i)
    sch.compute_at("B", i)
    with refused(sch, "already an ancestor"):
        sch.compute_at("B", i)
    assert_computes(sch, original, diamond_result)


def test_an_output_is_neither_cut_down_nor_inlined():
    sch = schedule(diamond(keeps_b=True))
    sch.compute_inline("C")
    i, _ = sch.get_loops("D")
    with refused(sch, "is an output block"):
        sch.compute_at("B", i)
    with refused(sch, "B is an output, and would no longer be written"):
        sch.compute_inline("B")
    with refused(sch, "B is an output, and would no longer be written"):
        sch.reverse_compute_inline("D")


def test_a_loop_of_another_scope_is_refused():
    sch = schedule(two_steps())
    sch.blockize(sch.get_loops("C")[1])
    (j,) = sch.get_loops("C")
    with refused(sch, "not in the same block scope"):
        sch.compute_at("B", j)


def test_a_block_with_a_rival_writer_stays():
    sch = schedule(matmul_relu())
    sch.decompose_reduction("Y", sch.get_loops("Y")[2])
    i, _ = sch.get_loops("C")
    with refused(sch, "neither a complete block nor a reduction block"):
        sch.compute_at("Y_update", i)


def test_reverse_compute_at_with_tails():
    sch = schedule(original := matmul_relu())
    i, j, _ = sch.get_loops("Y")
    (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, 3])
    sch.reorder(i0, j0, i1, j1)
    sch.reverse_compute_at("C", j0)
    assert loops_of(sch, "C") == "i_0:2 j_0:4 ax0:4 ax1:3"
    assert_computes(sch, original, relu_of_product)


def test_a_window_cannot_follow_tiles_that_it_straddles():
    sch = schedule(doubled_then(*READERS["window"][:2]))
    outer, _ = sch.split(sch.get_loops("B")[0], [None, 4])
    with refused(sch, "would never run"):
        sch.reverse_compute_at("C", outer)


def test_reverse_compute_at_needs_every_producer_first():
    sch = schedule(diamond())
    i, _ = sch.get_loops("B")
    with refused(sch, "block C comes after it"):
        sch.reverse_compute_at("D", i)


def test_a_reduction_cannot_consume_partial_sums():
    A, k, r = te.placeholder((4, 5, 6), name="A"), te.reduce_axis((0, 6), "k"), te.reduce_axis((0, 5), "r")
    B = te.compute((4, 5), lambda i, j: te.sum(A[i, j, k], axis=k), name="B")
    sch = schedule(te.create_prim_func([A, te.compute((4,), lambda i: te.sum(B[i, r], axis=r), name="C")]))
    innermost = sch.get_loops("B")[2]
    with refused(sch, "would repeat or reorder steps"):
        sch.reverse_compute_at("C", innermost)


def test_partial_sums_survive_a_copy_under_an_outer_reduction_loop():
    A, k = te.placeholder((8, 8, 8), name="A"), te.reduce_axis((0, 8), "k")
    original = te.create_prim_func([A, te.compute((8, 8), lambda i, j: te.sum(A[i, k, j], axis=k), name="B")])
    sch = schedule(original)
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [2, 4]) for loop in sch.get_loops("B"))
    sch.reorder(i0, k0, j0, i1, k1, j1)
    sch.reverse_compute_at(sch.cache_write("B", 0, "local"), j0)
    assert_computes(sch, original, lambda a: a.sum(1))


def test_parallel_iterations_that_compute_the_same_cells_get_their_own_copies():
    repeated = """
    U = T.alloc_buffer((8,), "int32")
    for i, k in T.grid(8, 8):
        with T.block("U"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                U[vi] = 0
            U[vi] = U[vi] + A[vi, vk]
    for i in T.parallel(8):
        for j in range(8):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = U[vj]
    """
    sch = schedule(original := nest_of(repeated))
    sch.compute_at("U", sch.get_loops("B")[0])
    assert_computes(sch, original, lambda a: np.broadcast_to(a.sum(1), (8, 8)))


def test_reverse_compute_inline_through_a_transpose():
    A = te.placeholder((7, 10), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    sch = schedule(original := te.create_prim_func([A, te.compute((9, 7), lambda i, j: B[j, i] + 1, name="C")]))
    sch.reverse_compute_inline("C")
    assert block_names(sch) == ["B"]
    assert_computes(sch, original, lambda a: a.T[:9] * 2 + 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("window", "more of B than the value of one element"),
        ("repeated", "do not determine"),
        ("padded", "do not read B"),
    ],
)
def test_reverse_compute_inline_needs_one_instance_for_each_cell(name, message):
    sch = schedule(doubled_then(*READERS[name][:2]))
    with refused(sch, message):
        sch.reverse_compute_inline("C")


def test_other_refusals_to_inline():
    sch = schedule(matmul_relu())
    with refused(sch, "block Y is a reduction"):
        sch.compute_inline("Y")
    with refused(sch, "block Y is a reduction"):
        sch.reverse_compute_inline("C")
    sch = schedule(diamond())
    with refused(sch, "block D reads B too"):
        sch.reverse_compute_inline("C")
    with refused(sch, "has no producer"):
        sch.reverse_compute_inline("B")


def test_a_block_is_not_inlined_past_a_change_of_its_input():
    overwritten = """
    U = T.alloc_buffer((8,), "int32")
    for i in range(8):
        with T.block("U"):
            vi = T.axis.spatial(8, i)
            U[vi] = A[vi] * 2
    for i in range(8):
        with T.block("A"):
            vi = T.axis.spatial(8, i)
            A[vi] = 0
    for i in range(8):
        with T.block("B"):
            vi = T.axis.spatial(8, i)
            B[vi] = U[vi]
    """
    sch = schedule(nest_of(overwritten, shape=(8,)))
    (i,) = sch.get_loops("B")
    with refused(sch, "reads A before block A writes it"):
        sch.compute_inline("U")
    with refused(sch, "reads A before block A writes it"):
        sch.compute_at("U", i)


def test_inlining_keeps_the_rounding_of_a_store():
    A = te.placeholder((9,), "int32", name="A")
    B = te.compute((9,), lambda i: (A[i] * 100).astype("int8"), name="B")
    sch = schedule(original := te.create_prim_func([A, te.compute((9,), lambda i: B[i].astype("int32"), name="C")]))
    sch.compute_inline("B")
    assert_computes(sch, original, lambda a: (a * 100).astype("int8"))


@pytest.mark.parametrize("buffer", [0, "A"])
def test_caches_take_the_names_of_their_buffers_and_scopes(buffer):
    sch = schedule(original := matmul())
    sch.cache_read("C", buffer, "shared")
    sch.cache_read("C", 0, "local")
    sch.cache_write("C", 0, "local")
    assert block_names(sch) == ["A_shared", "A_shared_local", "C", "C_local"]
    assert loops_of(sch, "C_local") == "ax0:7 ax1:10"
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize(("consumers", "readers"), [(None, ["C", "D"]), (["D"], ["D"])])
def test_cache_read_serves_the_chosen_consumers(consumers, readers):
    sch = schedule(original := diamond())
    cache = sch.cache_read("D", "B", "local", consumers)
    assert [sch.get(block).name for block in sch.get_consumers(cache)] == readers
    assert_computes(sch, original, diamond_result)


@pytest.mark.parametrize(("consumers", "readers"), [(None, ["B_local"]), (["C"], ["C", "B_local"])])
def test_cache_write_serves_the_chosen_consumers(consumers, readers):
    sch = schedule(original := diamond())
    sch.cache_write("B", 0, "local", consumers)
    assert [sch.get(block).name for block in sch.get_consumers("B")] == readers
    assert_computes(sch, original, diamond_result)


def test_caches_of_a_tile_stay_in_its_loop():
    sch = schedule(original := two_steps())
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [None, 2])[0])
    for cache in [sch.cache_read("C", 0, "local"), sch.cache_write("B", 0, "global")]:
        assert loops_of(sch, cache) == "i_0:4 ax0:2 ax1:10"
    assert_computes(sch, original, doubled_plus_one)


def test_refusals_to_cache():
    sch = schedule(matmul_relu())
    with refused(sch, r"no read buffer 2(?s:.*)0 \(A\), 1 \(B\)"):
        sch.cache_read("Y", 2, "local")
    with refused(sch, "does not write exactly one buffer 'A'"):
        sch.cache_write("Y", "A", "local")
    with refused(sch, "not a storage scope"):
        sch.cache_read("Y", 0, "local memory")
    with refused(sch, "block C is not a consumer of A"):
        sch.cache_read("Y", 0, "local", ["C"])
    sch.decompose_reduction("Y", sch.get_loops("Y")[2])
    with refused(sch, "not the only writer"):
        sch.cache_write("Y_update", 0, "local")
    with refused(sch, "a copy would go stale"):
        sch.cache_read("Y_update", "Y", "local")


def test_cache_write_does_not_lose_what_a_block_adds_to():
    adding = """
    for i in range(8):
        with T.block("B"):
            vi = T.axis.spatial(8, i)
            B[vi] = B[vi] + A[vi]
    """
    sch = schedule(nest_of(adding, shape=(8,)))
    with refused(sch, "reads elements of B that it has not set"):
        sch.cache_write("B", 0, "local")
