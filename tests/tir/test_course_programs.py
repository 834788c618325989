"""Schedules as courses and tutorials on classic TVM write them, with the names that they look up."""

import numpy as np
import pytest
from support.blocks import assert_computes, block_names, loops_of, matmul, matmul_relu, relu_of_product, row_sums

import tenloom.classic  # noqa: F401

# isort: split
import tvm
from tvm import te
from tvm.script import tir as T


def test_tiled_matmul_with_its_epilogue():
    @tvm.script.ir_module
    class Expected:
        @T.prim_func
        def main(A: T.Buffer((32, 32), "float32"), B: T.Buffer((32, 32), "float32"), C: T.Buffer((32, 32), "float32")):
            Y = T.alloc_buffer((32, 32), "float32")
            for i, j_0 in T.grid(32, 8):
                for j_1_init in range(4):
                    with T.block("Y_init"):
                        vi = T.axis.spatial(32, i)
                        vj = T.axis.spatial(32, j_0 * 4 + j_1_init)
                        T.reads()
                        T.writes(Y[vi, vj])
                        Y[vi, vj] = T.float32(0)
                for k, j_1 in T.grid(32, 4):
                    with T.block("Y_update"):
                        vi = T.axis.spatial(32, i)
                        vj = T.axis.spatial(32, j_0 * 4 + j_1)
                        vk = T.axis.reduce(32, k)
                        T.reads(Y[vi, vj], A[vi, vk], B[vk, vj])
                        T.writes(Y[vi, vj])
                        Y[vi, vj] = Y[vi, vj] + A[vi, vk] * B[vk, vj]
                for ax0 in range(4):
                    with T.block("C"):
                        vi = T.axis.spatial(32, i)
                        vj = T.axis.spatial(32, j_0 * 4 + ax0)
                        C[vi, vj] = T.max(Y[vi, vj], T.float32(0))

    original = matmul_relu(32, 32, 32)
    sch = tvm.tir.Schedule(tvm.IRModule({"main": original}))
    block = sch.get_block("Y", func_name="main")
    _, j, k = sch.get_loops(block)
    j0, j1 = sch.split(j, factors=[None, 4])
    sch.reorder(j0, k, j1)
    sch.reverse_compute_at(sch.get_block("C", "main"), j0)
    sch.decompose_reduction(block, k)
    tvm.ir.assert_structural_equal(sch.mod, Expected)
    assert [loops_of(sch, name) for name in block_names(sch)] == [
        "i:32 j_0:8 j_1_init:4",
        "i:32 j_0:8 k:32 j_1:4",
        "i:32 j_0:8 ax0:4",
    ]
    assert_computes(sch, original, relu_of_product)


@T.prim_func
def batched(A: T.Buffer((4, 16, 16), "int64"), B: T.Buffer((4, 16, 16), "int64"), C: T.Buffer((4, 16, 16), "int64")):
    Y = T.alloc_buffer([4, 16, 16], dtype="int64")
    for n, i, j, k in T.grid(4, 16, 16, 16):
        with T.block("Y"):
            vn, vi, vj, vk = T.axis.remap("SSSR", [n, i, j, k])
            with T.init():
                Y[vn, vi, vj] = T.int64(0)
            Y[vn, vi, vj] = Y[vn, vi, vj] + A[vn, vi, vk] * B[vn, vk, vj]
    for n, i, j in T.grid(4, 16, 16):
        with T.block("C"):
            vn, vi, vj = T.axis.remap("SSS", [n, i, j])
            C[vn, vi, vj] = T.max(Y[vn, vi, vj], T.int64(0))


@pytest.mark.parametrize("parallel_first", [True, False])
def test_batched_matmul_with_every_kind_of_loop(parallel_first):
    sch = tvm.tir.Schedule(batched, debug_mask="all")
    block = sch.get_block("Y")
    n, _, j, k = sch.get_loops(block)
    j0, j1 = sch.split(j, [None, 8])
    k0, k1 = sch.split(k, [None, 4])
    sch.reorder(j0, k0, k1, j1)
    if parallel_first:
        sch.parallel(n)
    sch.reverse_compute_at(sch.get_block("C"), j0)
    init = sch.decompose_reduction(block, k0)
    sch.parallel(n)
    sch.vectorize(sch.get_loops(init)[-1])
    sch.vectorize(sch.get_loops(sch.get_block("C"))[-1])
    sch.unroll(k1)
    assert_computes(sch, batched, relu_of_product)


@pytest.mark.parametrize("seed", range(4))
def test_multi_level_tiling_with_sampled_factors(seed):
    original = matmul_relu(24, 32, 20)
    sch = tvm.tir.Schedule(original, seed=seed)
    block, root = sch.get_block("Y"), sch.get_block("root")
    sch.annotate(block, "meta_schedule.tiling_structure", "SSRSRS")
    i, j, k = sch.get_loops(block)
    i0, i1, i2, i3 = sch.split(i, sch.sample_perfect_tile(i, n=4, max_innermost_factor=64))
    j0, j1, j2, j3 = sch.split(j, sch.sample_perfect_tile(j, n=4, max_innermost_factor=64))
    k0, k1 = sch.split(k, sch.sample_perfect_tile(k, n=2, max_innermost_factor=64))
    sch.reorder(i0, j0, i1, j1, k0, i2, j2, k1, i3, j3)
    (consumer,) = sch.get_consumers(block)
    sch.reverse_compute_at(consumer, j1, preserve_unit_loops=True)
    sch.annotate(root, "meta_schedule.unroll_explicit", sch.sample_categorical([0, 16, 64, 512], [0.25] * 4))
    sch.enter_postproc()
    sch.unannotate(root, "meta_schedule.unroll_explicit")
    outer = sch.fuse(i0, j0, i1, j1)
    sch.parallel(outer)
    sch.vectorize(sch.fuse(j3))
    sch.annotate(outer, "pragma_auto_unroll_max_step", 16)
    sch.annotate(outer, "pragma_unroll_explicit", 1)
    sch.vectorize(sch.get_loops(consumer)[-1])
    sch.decompose_reduction(block, k0)
    assert_computes(sch, original, relu_of_product)


def _convolution(channels=3, size=9, filters=4):
    data = te.placeholder((1, channels, size, size), name="data")
    weight = te.placeholder((filters, channels, 3, 3), name="weight")
    padded = te.compute(
        (1, channels, size + 2, size + 2),
        lambda n, c, y, x: tvm.tir.if_then_else(
            tvm.tir.all(y >= 1, y <= size, x >= 1, x <= size), data[n, c, y - 1, x - 1], 0.0
        ),
        name="pad",
    )
    rc, ry, rx = (te.reduce_axis((0, n), name) for n, name in [(channels, "rc"), (3, "ry"), (3, "rx")])
    conv = te.compute(
        (1, filters, size, size),
        lambda n, f, y, x: te.sum(padded[n, rc, y + ry, x + rx] * weight[f, rc, ry, rx], axis=[rc, ry, rx]),
        name="conv",
    )
    return te.create_prim_func([data, weight, te.compute(conv.shape, lambda *at: te.max(conv[at], 0.0), name="relu")])


def _convolved(data, weight):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.maximum(np.einsum("ncyxij,fcij->nfyx", windows, weight), 0)


@pytest.mark.parametrize("padding", ["inline", "tile", "sampled"])
def test_convolution_with_padding_and_activation(padding):
    original = _convolution()
    sch = tvm.tir.Schedule(original, seed=3, debug_mask="all")
    n, f, y, x, rc, ry, rx = sch.get_loops("conv")
    f0, f1 = sch.split(f, [None, 2])
    x0, x1 = sch.split(x, [None, 4])
    sch.reorder(n, f0, y, x0, rc, ry, rx, f1, x1)
    outer = sch.fuse(n, f0, y)
    sch.reverse_compute_at("relu", x0)
    if padding == "inline":
        sch.compute_inline("pad")
    else:
        sch.compute_at("pad", x0 if padding == "tile" else sch.sample_compute_location("pad"))
    sch.parallel(outer)
    sch.vectorize(x1)
    sch.unroll(f1)
    sch.decompose_reduction("conv", rc)
    assert_computes(sch, original, _convolved)


def _softmax(rows, columns):
    A = te.placeholder((rows, columns), name="A")
    k, r = te.reduce_axis((0, columns), "k"), te.reduce_axis((0, columns), "k")
    peak = te.compute((rows,), lambda i: te.max(A[i, k], axis=k), name="peak")
    exp = te.compute(A.shape, lambda i, j: te.exp(A[i, j] - peak[i]), name="exp")
    total = te.compute((rows,), lambda i: te.sum(exp[i, r], axis=r), name="total")
    return te.create_prim_func([A, te.compute(A.shape, lambda i, j: exp[i, j] / total[i], name="norm")])


def _softmaxed(a):
    return np.exp(a) / np.exp(a).sum(1, keepdims=True)


@pytest.mark.parametrize("backwards", [False, True])
def test_softmax_a_row_at_a_time(backwards):
    original = _softmax(5, 37)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    row = sch.get_loops("peak" if backwards else "norm")[0]
    for name in ["exp", "total", "norm"] if backwards else ["total", "exp", "peak"]:
        (sch.reverse_compute_at if backwards else sch.compute_at)(name, row)
    sch.parallel(row)
    sch.vectorize(sch.split(sch.get_loops("norm")[-1], [None, 8])[1])
    assert_computes(sch, original, _softmaxed)


def test_softmax_with_reductions_across_threads():
    original = _softmax(3, 37)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    sch.compute_inline("exp")
    row, column = sch.get_loops("norm")
    sch.bind(sch.split(column, [None, 8])[1], "threadIdx.x")
    for name in ["total", "peak"]:
        sch.compute_at(name, row, preserve_unit_loops=True)
        sch.set_scope(name, 0, "shared")
        sch.bind(sch.split(sch.get_loops(name)[-1], [None, 8])[1], "threadIdx.x")
    sch.bind(row, "blockIdx.x")
    assert_computes(sch, original, _softmaxed)


def test_window_sum_fetched_by_the_threads_together():
    @T.prim_func
    def window(A: T.Buffer[(67,), "float32"], B: T.Buffer[(64,), "float32"]):  # noqa: F821
        for i in T.grid(64):
            with T.block("C"):
                vi = T.axis.remap("S", [i])
                B[vi] = A[vi] + A[vi + 1] + A[vi + 2]

    sch = tvm.tir.Schedule(window, debug_mask="all")
    block = sch.get_block("C")
    (i,) = sch.get_loops(block=block)
    i0, i1 = sch.split(i, [None, 16])
    sch.bind(i0, "blockIdx.x")
    sch.bind(i1, "threadIdx.x")
    shared = sch.cache_read(block, read_buffer_index=0, storage_scope="shared")
    sch.compute_at(shared, i1)
    assert loops_of(sch, "A_shared") == "i_0:4 i_1:16 ax0:18"
    sch.bind(sch.split(sch.get_loops(shared)[-1], [None, 16])[1], "threadIdx.x")
    assert_computes(sch, window, lambda a: a[:64] + a[1:65] + a[2:66])


def test_gpu_matmul_with_local_tiles():
    original = matmul(16, 16, 8)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    block = sch.get_block("C")
    local = sch.cache_write(block, 0, "local")
    i, j, k = sch.get_loops(block=block)
    i0, i1, i2 = sch.split(loop=i, factors=[None, 2, 4])
    j0, j1, j2 = sch.split(loop=j, factors=[None, 2, 4])
    k0, k1 = sch.split(loop=k, factors=[None, 4])
    sch.unroll(k1)
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(local, j1)
    for loop, axis in [(i0, "blockIdx.y"), (j0, "blockIdx.x"), (i1, "threadIdx.y"), (j1, "threadIdx.x")]:
        sch.bind(loop, axis)
    sch.decompose_reduction(block, k0)
    assert block_names(sch) == ["C_init", "C_update", "C_local"]
    assert_computes(sch, original, np.matmul)


@pytest.mark.parametrize("shape", [(16, 16, 8), (13, 11, 7)])
@pytest.mark.parametrize("virtual", [1, 2])
def test_gpu_matmul_with_shared_tiles(shape, virtual):
    original = matmul(*shape)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    block = sch.get_block("C")
    local = sch.cache_write(block, 0, "local")
    i, j, k = sch.get_loops(block)
    i0, iv, i1, i2 = sch.split(i, [None, virtual, 2, 2])
    j0, j1, j2 = sch.split(j, [None, 2, 4])
    k0, k1 = sch.split(k, [None, 4])
    sch.reorder(i0, j0, iv, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(local, j1)
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    sch.bind(iv, "vthread.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for index in range(2):
        shared = sch.cache_read(block, index, "shared")
        sch.compute_at(shared, k0)
        _, thread, lanes = sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, 4, 2])
        sch.vectorize(lanes)
        sch.bind(thread, "threadIdx.x")
        sch.storage_align(shared, 0, axis=-2, factor=8, offset=2)
        sch.compute_at(sch.cache_read(block, index, "local"), k1)
    sch.decompose_reduction(block, k0)
    assert block_names(sch) == [
        "C_init",
        "A_shared",
        "B_shared",
        "A_shared_local",
        "B_shared_local",
        "C_update",
        "C_local",
    ]
    assert_computes(sch, original, np.matmul)


def test_gpu_tiles_of_fused_loops_as_the_tuner_makes_them():
    original = _convolution(channels=2, size=4, filters=4)
    sch = tvm.tir.Schedule(original, seed=2, debug_mask="all")
    block = sch.get_block("conv")
    loops = sch.get_loops(block)
    spatial = [sch.split(loop, sch.sample_perfect_tile(loop, 5)) for loop in loops[:4]]
    reducing = [sch.split(loop, sch.sample_perfect_tile(loop, 3)) for loop in loops[4:]]
    s, r = list(zip(*spatial, strict=True)), list(zip(*reducing, strict=True))
    sch.reorder(*s[0], *s[1], *s[2], *r[0], *r[1], *s[3], *r[2], *s[4])
    fused = [sch.fuse(*level) for level in s[:3]]
    for loop, axis in zip(fused, ["blockIdx.x", "vthread.x", "threadIdx.x"], strict=True):
        sch.bind(loop, axis)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), fused[2], preserve_unit_loops=True)
    for index in range(2):
        shared = sch.cache_read(block, index, "shared", [block])
        sch.compute_at(shared, r[0][-1], preserve_unit_loops=True)
        fetch = sch.fuse(*sch.get_loops(shared)[-4:])
        sch.bind(sch.split(fetch, [None, int(sch.get(fused[2]).extent)])[1], "threadIdx.x")
    sch.reverse_compute_inline("relu")
    sch.compute_inline("pad")
    sch.decompose_reduction(block, r[0][0])
    assert_computes(sch, original, _convolved)


def test_sum_by_partial_results_across_threads():
    original = row_sums(3, 50)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    _, k = sch.get_loops("B")
    partial = sch.rfactor(sch.split(k, [None, 8])[1], factor_axis=0)
    row, thread = sch.get_loops("B")
    sch.bind(row, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.compute_at(partial, thread)
    sch.set_scope(partial, 0, "local")
    assert_computes(sch, original, lambda a: a.sum(1))


def test_matrix_vector_product_with_a_local_sum_for_each_thread():
    original = matmul(1, 6, 32)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    i, j, k = sch.get_loops("C")
    sch.fuse(i, j)
    partial = sch.rfactor(sch.split(k, [None, 8])[1], 0)
    row, outer, thread = sch.get_loops(partial)
    sch.reorder(row, thread, outer)
    sch.bind(row, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.set_scope(partial, 0, "local")
    sch.decompose_reduction(partial, outer)
    sch.reverse_compute_at("C", row, preserve_unit_loops=True)
    _, thread, *rest = sch.get_loops("C")
    sch.reorder(sch.fuse(*rest), thread)
    sch.bind(thread, "threadIdx.x")
    assert_computes(sch, original, np.matmul)


def test_packed_weights():
    original = matmul(8, 32, 12)
    sch = tvm.tir.Schedule(original, debug_mask="all")
    i, j, k = sch.get_loops("C")
    j0, j1 = sch.split(j, [None, 8])
    sch.reorder(j0, i, k, j1)
    packed = sch.cache_read("C", 1, "global")
    sch.transform_layout("C", ("read", 1), lambda k, j: (j // 8, k, j % 8))
    sch.transform_block_layout(packed, lambda k, j: (j // 8, k, j % 8))
    assert loops_of(sch, "B_global") == "ax0:4 ax1:12 ax2:8"
    sch.compute_at(packed, j0)
    sch.vectorize(j1)
    sch.parallel(j0)
    assert_computes(sch, original, np.matmul)


def test_padded_matmul_of_a_symbolic_size():
    n = te.var("n")
    A, B, k = te.placeholder((n, 12), name="A"), te.placeholder((12, 8), name="B"), te.reduce_axis((0, 12), "k")
    C = te.compute((n, 8), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    original = te.create_prim_func([A, B, C])
    sch = tvm.tir.Schedule(original, debug_mask="all")
    block = sch.get_block("C")
    sch.reindex(block, ("read", 0))
    sch.reindex(block, ("write", 0))
    sch.pad_einsum(block, [4, 4, 4])
    i, j, k = sch.get_loops(block)
    i0, i1 = sch.split(i, [None, 4])
    sch.reorder(i0, k, i1, j)
    sch.compute_inline("A_reindex")
    sch.reverse_compute_inline("C_reindex")
    sch.compute_at("A_reindex_pad", i0)
    sch.reverse_compute_at("C_reindex_pad", i0)
    sch.parallel(i0)
    assert_computes(sch, original, np.matmul, shapes=[(7, 12), (12, 8), (7, 8)])
