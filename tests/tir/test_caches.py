"""Caches beyond the plain ones: in tile loops, by axes, in place, at a loop, of indices, and circular."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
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
from tenloom import te, tir
from tenloom.script import tir as T


def shape_written(sch, block):
    return [int(size) for size in sch.get(block).writes[0].buffer.shape]


def updates(sch, expected):
    """Checks a schedule of `nest_of`, whose function may change both of its arguments."""
    arrays = np.random.default_rng(0).integers(-9, 9, (2, 8)).astype("int32")
    wanted = expected(*arrays.copy())
    tenloom.build(sch.mod)(*arrays)
    np.testing.assert_array_equal(arrays, wanted)


def test_a_buffer_that_is_updated_later_may_be_cached_for_earlier_readers():
    body = """
    for i in range(8):
        with T.block("load"):
            v = T.axis.spatial(8, i)
            B[v] = A[v] + 1
    for i in range(8):
        with T.block("store"):
            v = T.axis.spatial(8, i)
            A[v] = B[7 - v]
    for i in range(8):
        with T.block("again"):
            v = T.axis.spatial(8, i)
            B[v] = A[v] * 2
    """
    sch = schedule(nest_of(body, shape=(8,)))
    with refused(sch, "block store writes A after the copy"):
        sch.cache_read("load", 0, "local")
    sch.cache_read("load", 0, "local", ["load"])
    sch.cache_write("store", 0, "global")
    assert block_names(sch) == ["A_local", "load", "store", "A_global", "again"]
    updates(sch, lambda a, b: [a[::-1] + 1, a[::-1] * 2 + 2])


@T.prim_func
def tiles_then_all(A: T.Buffer((8,), "float32"), D: T.Buffer((8,), "float32")):
    P = T.alloc_buffer((8,), "float32")
    C = T.alloc_buffer((8,), "float32")
    for o in range(2):
        for i in range(4):
            with T.block("p"):
                v = T.axis.spatial(8, o * 4 + i)
                P[v] = A[v] + T.float32(1)
        for i in range(4):
            with T.block("c"):
                v = T.axis.spatial(8, o * 4 + i)
                C[v] = P[v] * T.float32(2)
    for i in range(8):
        with T.block("d"):
            v = T.axis.spatial(8, i)
            D[v] = P[7 - v] + C[v]


@pytest.mark.parametrize(
    ("step", "block", "consumers", "order", "loops"),
    [
        ("cache_read", "c", None, "p P_local c d", "o:2 ax0:4"),
        ("cache_read", "c", ["c"], "p P_local c d", "o:2 ax0:4"),
        ("cache_read", "c", ["d"], "p c P_local d", "ax0:8"),
        ("cache_write", "p", None, "p P_local c d", "o:2 ax0:4"),
        ("cache_write", "p", ["c"], "p c P_local d", "ax0:8"),
        ("cache_write", "p", ["d"], "p P_local c d", "o:2 ax0:4"),
        ("cache_write", "p", ["c", "d"], "p c d P_local", "ax0:8"),
    ],
)
def test_readers_inside_and_outside_a_tile_loop(step, block, consumers, order, loops):
    sch = schedule(tiles_then_all)
    cache = getattr(sch, step)(block, 0, "local", consumers)
    assert (block_names(sch), loops_of(sch, cache)) == (order.split(), loops)
    assert_computes(sch, tiles_then_all, lambda a: a[::-1] + 1 + (a + 1) * 2)


@pytest.mark.parametrize("pointer", ["Y.data", "tile.data"])
def test_an_opaque_block_is_cached_as_it_declares(pointer):
    sch = schedule(
        tenloom.script.from_source(f"""
@T.prim_func
def main(X: T.Buffer((32, 16), "float16"), Y: T.Buffer((32, 16), "float16")):
    for i in range(2):
        with T.block("load"):
            v = T.axis.spatial(2, i)
            T.reads(X[v * 16 : v * 16 + 16, 0:16])
            T.writes(Y[v * 16 : v * 16 + 16, 0:16])
            tile = T.match_buffer(Y[v * 16 : v * 16 + 16, 0:16], (16, 16), "float16", offset_factor=1)
            T.evaluate(T.call_extern("int32", "load", {pointer}, X.access_ptr("r")))
""")
    )
    assert loops_of(sch, sch.cache_write("load", 0, "local")) == "ax0:32 ax1:16"
    assert "Y[" not in repr(sch.get(sch.get_block("load")))
    assert "Y." not in repr(sch.get(sch.get_block("load")))


def test_an_accumulator_that_a_call_updates_is_not_taken_for_a_fresh_output():
    body = """
    for k in range(8):
        with T.block("add"):
            vk = T.axis.reduce(8, k)
            T.reads(A[vk])
            T.writes(B[0:8])
            T.evaluate(T.call_extern("int32", "add_to", B.data, A[vk]))
    """
    sch = schedule(nest_of(body, shape=(8,)))
    with refused(sch, "reads elements of B that it has not set"):
        sch.cache_write("add", 0, "local")


def test_caches_indexed_by_a_map_of_the_axes():
    sch = schedule(original := matmul_relu(6, 10, 13))
    packed = sch.reindex_cache_read("Y", 1, "global", lambda i, j, k: (j // 4, k, j % 4))
    assert (loops_of(sch, packed), shape_written(sch, packed)) == ("ax0:10 ax1:13", [3, 13, 4])
    sch.reindex_cache_write("Y", 0, "local", lambda i, j, k: (j, i))
    assert shape_written(sch, sch.get_block("Y")) == [10, 6]
    assert block_names(sch) == ["B_global", "Y", "Y_local", "C"]
    assert_computes(sch, original, relu_of_product)


def test_a_cache_by_axes_serves_one_block_and_stays_in_its_tile_loop():
    sch = schedule(tiles_then_all)
    cache = sch.reindex_cache_read("c", 0, "local", lambda v: (v // 2, v % 2))
    assert loops_of(sch, cache) == "o:2 ax0:4"
    assert [sch.get(each).name for each in sch.get_consumers(cache)] == ["c"]
    assert_computes(sch, tiles_then_all, lambda a: a[::-1] + 1 + (a + 1) * 2)


def test_a_cache_by_axes_of_a_guarded_read_stays_in_bounds_when_it_is_moved():
    A = te.placeholder((7,), name="A")
    B = te.compute((8,), lambda i: te.if_then_else(i < 7, A[i], 1.0), name="B")
    sch = schedule(original := te.create_prim_func([A, B]))
    sch.compute_at(sch.reindex_cache_read("B", 0, "local", lambda i: (i // 4, i % 4)), sch.get_loops("B")[0])
    assert_computes(sch, original, lambda a: np.append(a, 1))


def test_refusals_to_cache_by_axes():
    sch = schedule(matmul())
    with refused(sch, "does not use the same axes"):
        sch.reindex_cache_read("C", 0, "local", lambda i, j, k: (i, j))
    with refused(sch, "two values of"):
        sch.reindex_cache_read("C", 0, "local", lambda i, j, k: i + k)
    tile = sch.blockize(sch.get_loops("C")[1])
    with refused(sch, "more than one element of A"):
        sch.reindex_cache_read(tile, "A", "local", lambda i, j, k: i)


def test_cache_inplace():
    body = """
    for i in range(4):
        with T.block("scan"):
            v = T.axis.spatial(4, i)
            for j in range(2):
                B[v * 2 + j] = B[v * 2 + j] + B[v * 2] + A[v]
    """
    sch = schedule(nest_of(body, shape=(8,)))
    with refused(sch, "does not write A"):
        sch.cache_inplace("scan", "A", "local")
    fetch, store = sch.cache_inplace("scan", "B", "local")
    assert [sch.get(each).writes[0].buffer.name for each in (fetch, store)] == ["B_local", "B"]
    assert loops_of(sch, fetch) == loops_of(sch, store) == "i:4 ax0:2"

    def scanned(a, b):
        b[::2] = b[::2] * 2 + a[:4]
        b[1::2] += b[::2] + a[:4]
        return [a, b]

    updates(sch, scanned)


def test_a_temporary_that_holds_nothing_yet_is_not_cached_in_place():
    sch = schedule(matmul_relu())
    both = sch.blockize(["Y", "C"])
    with refused(sch, "nothing to copy in"):
        sch.cache_inplace(both, "Y", "local")


def test_read_at_and_write_at():
    sch = schedule(original := matmul())
    i, j, k = sch.get_loops("C")
    assert loops_of(sch, sch.read_at(j, "C", 1, "local")) == "i:7 j:10 ax0:13"
    assert loops_of(sch, sch.write_at(i, "C", 0, "local")) == "i:7 ax0:10"
    with refused(sch, "not an ancestor"):
        sch.read_at(k, "C_local", 0, "local")
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize(("threshold", "shapes"), [(0, [[8, 6], [6], [8]]), (2, [[8], [6]]), (9, [])])
def test_cache_index(threshold, shapes):
    A = te.placeholder((4, 4), name="A")
    B = te.compute((8, 6), lambda i, j: A[i // 4 + j // 2, j // 2] + A[i // 4, 0], name="B")
    sch = schedule(original := te.create_prim_func([A, B]))
    assert [shape_written(sch, table) for table in sch.cache_index("B", "global", threshold)] == shapes
    i, j = np.indices((8, 6))
    assert_computes(sch, original, lambda a: a[i // 4 + j // 2, j // 2] + a[i // 4, 0])


def pooled_twice(size):
    def pooled(source, name):
        r, s = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")
        shape = [extent - 2 for extent in source.shape]
        return te.compute(shape, lambda i, j: te.sum(source[i + r, j + s], axis=[r, s]), name=name)

    A = te.placeholder((size, size), name="A")
    return te.create_prim_func([A, pooled(pooled(A, "B"), "C")])


def window_sums(a):
    return sliding_window_view(a, (3, 3)).sum((2, 3))


def tile_of_c(sch):
    i, j, _, _ = sch.get_loops("C")
    (io, ii), (jo, ji) = sch.split(i, [None, 4]), sch.split(j, [None, 4])
    sch.reorder(io, jo, ii, ji)
    sch.compute_at("B", jo)
    return io, jo


@pytest.mark.parametrize("size", [12, 15])
def test_a_rolling_buffer_holds_one_tile_of_rows(size):
    sch = schedule(original := pooled_twice(size))
    tile_of_c(sch)
    sch.rolling_buffer("B", 0)
    assert shape_written(sch, sch.get_block("B")) == [6, size - 2]
    assert "(i_0 < 1 or 2 <= ax0) and (j_0 < 1 or 2 <= ax1)" in sch.mod.script()
    assert_computes(sch, original, lambda a: window_sums(window_sums(a)))


def test_refusals_to_roll():
    sch = schedule(pooled_twice(12))
    with refused(sch, "not computed in the same loops"):
        sch.rolling_buffer("B", 0)
    with refused(sch, "is an output"):
        sch.rolling_buffer("C", 0)
    outer, _ = tile_of_c(sch)
    rolled = sch.copy()
    rolled.rolling_buffer("B", 0)
    with refused(rolled, "could race"):
        rolled.parallel(outer)
    sch.parallel(outer)
    with refused(sch, "do not run in order"):
        sch.rolling_buffer("B", 0)
    sch = schedule(original := two_steps())
    sch.compute_at("B", sch.get_loops("C")[0])
    with refused(sch, "do not overlap"):
        sch.rolling_buffer("B", 0)
    assert_computes(sch, original, doubled_plus_one)


def test_a_buffer_in_another_dtype():
    sch = schedule(original := two_steps())
    with refused(sch, "is an argument"):
        sch.unsafe_set_dtype("C", 0, "float16")
    sch.unsafe_set_dtype("B", 0, "float16")
    a, c = np.random.default_rng(0).random((2, 7, 10), "float32")
    tenloom.build(sch.mod)(a, c)
    np.testing.assert_array_equal(c, (a * 2).astype("float16").astype("float32") + 1)
    assert_computes(sch, original, doubled_plus_one)


def test_a_hidden_access_is_not_listed_but_still_counts():
    sch = schedule(original := matmul_relu())
    with refused(sch, "no read buffer 2"):
        sch.unsafe_hide_buffer_access("Y", "read", [2])
    with refused(sch, "buf_type is 'opaque'"):
        sch.unsafe_hide_buffer_access("Y", "opaque", [0])
    sch.unsafe_hide_buffer_access("Y", "read", [0])
    sch.unsafe_hide_buffer_access("C", "read", [0])
    assert [box.buffer.name for box in sch.get(sch.get_block("Y")).reads] == ["B"]
    assert len(sch.get_producers("C")) == 1
    assert_computes(sch, original, relu_of_product)


def test_axis_separators_merge_the_dimensions_between_them():
    sch = schedule(original := two_steps(6, 10))
    with refused(sch, "must rise"):
        sch.set_axis_separator("B", "B", [2])
    sch.transform_layout("B", "B", lambda i, j: (i, j // 5, tir.IndexMap.AXIS_SEPARATOR, j % 5))
    assert shape_written(sch, sch.get_block("B")) == [12, 5]
    assert_computes(sch, original, doubled_plus_one)


@pytest.mark.parametrize("rows", [8, 7])
def test_a_cache_inside_a_block_holds_one_tile(rows):
    function = nest_of(
        f"""
        for t in range(2):
            with T.block("tile"):
                vt = T.axis.spatial(2, t)
                for i, j in T.grid(4, 8):
                    with T.block("B"):
                        vi, vj = T.axis.spatial({rows}, vt * 4 + i), T.axis.spatial(8, j)
                        T.where(vt * 4 + i < {rows})
                        B[vi, vj] = A[vi, vj] + 1
        """,
        (rows, 8),
    )
    sch = schedule(function)
    read, written = sch.cache_read("B", 0, "local"), sch.cache_write("B", 0, "local")
    assert list(sch.get(read).writes[0].buffer.shape) == [4, 8]
    assert list(sch.get(written).reads[0].buffer.shape) == [4, 8]
    sch.compute_at(read, sch.get_loops("B")[0])
    sch.reverse_compute_at(written, sch.get_loops("B")[0])
    assert_computes(sch, function, lambda a: a + 1)
