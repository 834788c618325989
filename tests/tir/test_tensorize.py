"""`blockize` and `tensorize`."""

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

from tenloom import ProgramError, te, tir
from tenloom.ir.equality import assert_structural_equal
from tenloom.script import tir as T


def _tile_product(scopes, *, negated=False):
    """A 4x4x4 update, which may subtract the negated product, so that a test can tell that it was used."""

    @T.prim_func
    def description(a: T.handle, b: T.handle, c: T.handle):
        A = T.match_buffer(a, (4, 4), "float32", offset_factor=4, scope=scopes[0])
        B = T.match_buffer(b, (4, 4), "float32", offset_factor=4, scope=scopes[1])
        C = T.match_buffer(c, (4, 4), "float32", offset_factor=4, scope=scopes[2])
        with T.block("root"):
            T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
            T.writes(C[0:4, 0:4])
            for i, j, k in T.grid(4, 4, 4):
                with T.block("update"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    @T.prim_func
    def implementation(a: T.handle, b: T.handle, c: T.handle):
        sa, sb, sc = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (4, 4), "float32", offset_factor=4, strides=[sa, 1], scope=scopes[0])
        B = T.match_buffer(b, (4, 4), "float32", offset_factor=4, strides=[sb, 1], scope=scopes[1])
        C = T.match_buffer(c, (4, 4), "float32", offset_factor=4, strides=[sc, 1], scope=scopes[2])
        with T.block("root"):
            T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
            T.writes(C[0:4, 0:4])
            for k, i in T.grid(4, 4):
                for j in T.vectorized(4):
                    C[i, j] = C[i, j] + A[i, k] * B[k, j] * T.float32(-1 if negated else 1)

    return description, implementation


ACCELERATOR = ["global.a_reg", "global.b_reg", "global.accumulator"]
tir.TensorIntrin.register("tests.tile", *_tile_product(["global"] * 3), override=True)
tir.TensorIntrin.register("tests.negated", *_tile_product(["global"] * 3, negated=True), override=True)
tir.TensorIntrin.register("tests.accelerator", *_tile_product(ACCELERATOR), override=True)


def tiled(original, block="C", size=4):
    sch = schedule(original)
    outer, inner = zip(*(sch.split(loop, [None, size]) for loop in sch.get_loops(block)), strict=True)
    sch.reorder(*outer, *inner)
    return sch, outer, inner


def test_blockize_makes_a_block_of_tiles():
    @T.prim_func
    def expected(A: T.Buffer((8, 12), "float32"), B: T.Buffer((12, 16), "float32"), C: T.Buffer((8, 16), "float32")):
        for i_0, j_0, k_0 in T.grid(2, 4, 3):
            with T.block("C_o"):
                vi_o, vj_o, vk_o = T.axis.remap("SSR", [i_0, j_0, k_0])
                T.reads(
                    A[vi_o * 4 : vi_o * 4 + 4, vk_o * 4 : vk_o * 4 + 4],
                    B[vk_o * 4 : vk_o * 4 + 4, vj_o * 4 : vj_o * 4 + 4],
                )
                T.writes(C[vi_o * 4 : vi_o * 4 + 4, vj_o * 4 : vj_o * 4 + 4])
                with T.init():
                    for i_1, j_1 in T.grid(4, 4):
                        with T.block("C_init"):
                            vi, vj = T.axis.remap("SS", [i_1, j_1])
                            C[vi_o * 4 + vi, vj_o * 4 + vj] = T.float32(0)
                for i_1, j_1, k_1 in T.grid(4, 4, 4):
                    with T.block("C"):
                        vi, vj, vk = T.axis.remap("SSR", [i_1, j_1, k_1])
                        C[vi_o * 4 + vi, vj_o * 4 + vj] += (
                            A[vi_o * 4 + vi, vk_o * 4 + vk] * B[vk_o * 4 + vk, vj_o * 4 + vj]
                        )

    original = matmul(8, 16, 12)
    sch, _, inner = tiled(original)
    assert sch.get(sch.blockize(inner[0])).name == "C_o"
    assert_structural_equal(sch.mod["main"], expected)
    assert_computes(sch, original, np.matmul)


def test_a_block_of_tiles_moves_like_any_other():
    original = two_steps(8, 12)
    sch, _, inner = tiled(original, "B")
    tiles = sch.blockize(inner[0])
    outer, _ = sch.split(sch.get_loops("C")[0], [None, 4])
    sch.compute_at(tiles, outer)
    assert loops_of(sch, tiles) == "i_0:2 ax0:3"
    assert_computes(sch, original, doubled_plus_one)


def test_a_consumer_moves_under_the_tiles():
    original = matmul_relu(8, 12, 8)
    sch, outer, inner = tiled(original, "Y")
    sch.blockize(inner[0])
    sch.reverse_compute_at("C", outer[1])
    assert loops_of(sch, "C") == "i_0:2 j_0:3 ax0:4 ax1:4"
    assert_computes(sch, original, relu_of_product)


def test_blockize_of_several_blocks():
    original = two_steps(8, 12)
    sch = schedule(original)
    outer, inner = sch.split(sch.get_loops("C")[0], [None, 4])
    sch.compute_at("B", inner)
    with refused(sch, "does not hold just loops and one block"):
        sch.blockize(outer)
    cache = sch.cache_read("C", 0, "local")
    with refused(sch, "block B_local stands among them"):
        sch.blockize(["B", "C"])
    both = sch.blockize([cache, "C"])
    assert (block_names(sch), loops_of(sch, both)) == (["B", "outer_B_local_C_"], "i_0:2 i_1:4")
    sch.parallel(outer)
    assert_computes(sch, original, doubled_plus_one)


@pytest.mark.parametrize(
    ("row", "term", "message"),
    [
        ("i", "B[7 - vi, 0]", "which element of B"),
        ("i // 2", "A[vi, vk]", "more than once"),
        ("0", "1", "more than once"),
    ],
)
def test_blockize_gathers_inits_only_if_nothing_would_notice(row, term, message):
    sch = schedule(
        nest_of(f"""
        for i, k in T.grid(8, 8):
            with T.block("B"):
                vi, vk = T.axis.spatial(8, {row}), T.axis.reduce(8, k)
                with T.init():
                    B[vi, 0] = 0
                B[vi, 0] += {term}
        """)
    )
    outer, _ = sch.get_loops("B")
    with refused(sch, message):
        sch.blockize(outer)


def test_blockize_refuses_tiles_of_unequal_sizes():
    sch, _, inner = tiled(matmul(7, 8, 8))
    with refused(sch, "makes some tiles smaller"):
        sch.blockize(inner[0])


@pytest.mark.parametrize(("name", "sign"), [("tests.tile", 1), ("tests.negated", -1)])
def test_the_implementation_takes_the_place_of_a_loop(name, sign):
    original = matmul(8, 12, 16)
    sch, outer, inner = tiled(original)
    sch.decompose_reduction("C", outer[2])
    sch.tensorize(inner[0], name)
    sch.parallel(outer[0])
    assert block_names(sch) == ["C_init", "C_update_o"]
    assert_computes(sch, original, lambda a, b: sign * (a @ b))


def test_the_init_of_a_tile_stays():
    original = matmul(8, 12, 16)
    sch, _, inner = tiled(original)
    sch.tensorize(inner[0], "tests.tile")
    assert_computes(sch, original, np.matmul)


def test_tiles_staged_through_an_accelerators_registers():
    original = matmul(8, 12, 16)
    sch, (_, j, k), inner = tiled(original)
    tiles = sch.blockize(inner[0])
    for index in range(2):
        sch.compute_at(sch.cache_read(tiles, index, storage_scope=ACCELERATOR[index]), k)
    sch.reverse_compute_at(sch.cache_write(tiles, 0, storage_scope=ACCELERATOR[2]), j)
    sch.decompose_reduction(tiles, k)
    sch.tensorize(tiles, "tests.accelerator")
    assert block_names(sch) == ["C_o_init", "A_global.a_reg", "B_global.b_reg", "C_o_update", "C_global.accumulator"]
    assert_computes(sch, original, np.matmul)


def test_caches_around_a_tile_that_is_tensorized_already():
    original = matmul(8, 12, 16)
    sch, (_, j, k), inner = tiled(original)
    tiles = sch.blockize(inner[0])
    sch.tensorize(tiles, "tests.tile")
    sch.compute_at(sch.cache_read(tiles, "B", "global"), k)
    sch.reverse_compute_at(sch.cache_write(tiles, 0, "global"), j)
    assert_computes(sch, original, np.matmul)


def test_an_implementation_may_call_a_function_with_addresses_and_strides():
    @T.prim_func
    def description(a: T.handle, b: T.handle):
        A, B = T.match_buffer(a, (5,), "float32"), T.match_buffer(b, (5,), "float32")
        for i in range(5):
            with T.block("copy"):
                vi = T.axis.spatial(5, i)
                B[vi] = A[vi]

    @T.prim_func
    def implementation(a: T.handle, b: T.handle):
        A = T.match_buffer(a, (5,), "float32", offset_factor=1)
        B = T.match_buffer(b, (5,), "float32", offset_factor=1)
        with T.block("root"):
            T.reads(A[0:5])
            T.writes(B[0:5])
            T.evaluate(T.call_extern("memcpy", B.access_ptr("w"), A.access_ptr("r"), T.int64(20), dtype="handle"))

    tir.TensorIntrin.register("tests.copy", description, implementation, override=True)
    original = two_steps(7, 10)
    sch = schedule(original)
    rows, columns = sch.get_loops(sch.cache_read("B", 0, "global"))
    sch.tensorize(sch.split(columns, [None, 5])[1], "tests.copy")
    sch.parallel(rows)
    assert "memcpy" in sch.mod.script()
    assert_computes(sch, original, doubled_plus_one)


def test_a_mismatch_shows_both_sides():
    sch, outer, inner = tiled(matmul(8, 8, 8), size=2)
    sch.decompose_reduction("C", outer[2])
    with refused(sch, r"(?s)extents of the loop i_1 differ.*program:\s+2.*intrinsic: 4.*In full"):
        sch.tensorize(inner[0], "tests.tile")


def test_loops_in_another_order_and_other_scopes_do_not_match():
    sch, _, inner = tiled(matmul(8, 8, 8))
    with refused(sch, "scopes differ"):
        sch.tensorize(inner[0], "tests.accelerator")
    sch.reorder(inner[2], inner[1])
    with refused(sch, "accesses differ"):
        sch.tensorize(inner[0], "tests.tile")


def test_the_registry():
    sch, _, inner = tiled(matmul(8, 8, 8))
    with refused(sch, "No tensor intrinsic is registered as 'tests.absent'"):
        sch.tensorize(inner[0], "tests.absent")
    assert tir.TensorIntrin.get("tests.absent", allow_missing=True) is None
    known = tir.TensorIntrin.get("tests.tile")
    with pytest.raises(ProgramError, match="already registered"):
        tir.TensorIntrin.register("tests.tile", known.desc, known.impl)
    with pytest.raises(ProgramError, match="do not take the same buffers"):
        tir.TensorIntrin.register("tests.unlike", known.desc, two_steps())


@pytest.mark.parametrize(("depth", "allow_padding"), [(12, False), (13, True)])
def test_tiling_for_an_intrinsic(depth, allow_padding):
    A, B, k = te.placeholder((2, 4), name="A"), te.placeholder((4, 5), name="B"), te.reduce_axis((0, 4), "k")
    function = te.create_prim_func([A, B, te.compute((2, 5), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")])
    tir.TensorIntrin.register("whole_2x5x4", function, function, override=True)
    sch = schedule(original := matmul(6, 10, depth))
    block = sch.get_block("C")
    if allow_padding:
        assert tir.schedule.tile_with_tensor_intrin(sch, block, "whole_2x5x4") is None
    first = tir.schedule.tile_with_tensor_intrin(sch, block, "whole_2x5x4", allow_padding)
    assert loops_of(sch, block) == f"i_0:3 j_0:2 k_0:{3 + allow_padding} i_1:2 j_1:5 k_1:4"
    assert sch.get(first).var.name == "i_1"
    assert_computes(sch, original, np.matmul)
