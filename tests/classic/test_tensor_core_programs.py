"""Block schedules for tensor cores as classic programs write them, with several warps in a block."""

import numpy as np
import pytest
from support.gpus import on_gpu
from support.values import poisoned

import tenloom.classic  # noqa: F401
from tenloom.runtime import registry

# isort: split
from tvm import te, tir
from tvm.tir.tensor_intrin.cuda import get_wmma_intrin_group

SIZE = 128


def tiled_for_four_warps(factor, total, scope):
    """Each warp loads fragments that another warp loads too, and so do other blocks."""
    A, B = (te.placeholder((SIZE, SIZE), factor, name) for name in "AB")
    k = te.reduce_axis((0, SIZE), "k")
    C = te.compute(A.shape, lambda i, j: te.sum(A[i, k].astype(total) * B[j, k].astype(total), k), "C")
    sch, names = (
        tir.Schedule(te.create_prim_func([A, B, C])),
        get_wmma_intrin_group(scope, "global", factor, total, True),
    )
    staged = [sch.cache_read("C", at, scope) for at in (0, 1)]
    loads = [sch.cache_read("C", at, f"wmma.matrix_{side}") for at, side in enumerate("ab")]
    store = sch.cache_write("C", 0, "wmma.accumulator")
    i, j, k = sch.get_loops("C")
    i, j, k = sch.split(i, [None, 2, 2, 16]), sch.split(j, [None, 2, 2, 16]), sch.split(k, [None, 2, 16])
    sch.reorder(i[0], j[0], i[1], j[1], k[0], k[1], i[2], j[2], i[3], j[3], k[2])
    for loop, tag in ((i[0], "blockIdx.x"), (j[0], "blockIdx.y"), (i[1], "threadIdx.y"), (j[1], "threadIdx.z")):
        sch.bind(loop, tag)
    for load, copy in zip(loads, staged, strict=True):
        sch.compute_at(load, k[1])
        sch.compute_at(copy, k[0])
        y, z, _, x, lanes = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [2, 2, None, 32, 8])
        sch.vectorize(lanes)
        for loop, axis in ((x, "x"), (y, "y"), (z, "z")):
            sch.bind(loop, f"threadIdx.{axis}")
        sch.storage_align(copy, 0, axis=-2, factor=32, offset=16)
    sch.reverse_compute_at(store, j[1])
    sch.tensorize(sch.get_loops(sch.decompose_reduction("C", k[0]))[-2], names["init"])
    sch.tensorize(i[3], names["compute"])
    for name, block in (("load_a", loads[0]), ("load_b", loads[1]), ("store", store)):
        (_, rows), (outer, _) = (sch.split(loop, [None, 16]) for loop in sch.get_loops(block)[-2:])
        sch.reorder(outer, rows)
        sch.tensorize(rows, names[name])
    if scope == "shared":
        sch.annotate(k[0], "software_pipeline_stage", [0, 0, 1])
        sch.annotate(k[0], "software_pipeline_order", [0, 1, 2])
    return sch.mod


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "total", "scope"), [("float16", "float32", "shared"), ("int8", "int32", "shared.dyn")]
)
def test_warps_have_their_own_copies_of_the_same_fragments(factor, total, scope):
    module = tiled_for_four_warps(factor, total, scope)
    a, b = np.random.default_rng(0).integers(-3, 4, (2, SIZE, SIZE)).astype(factor)
    # CUDA needs tiles that start at a multiple of 32 bytes.
    on_gpu(module, also_cuda=factor == "float16")(a, b, c := poisoned((SIZE, SIZE), total))
    np.testing.assert_array_equal(c, a.astype(total) @ b.T.astype(total))


def test_a_registered_callback_changes_the_source(monkeypatch):
    monkeypatch.setitem(registry._functions, "tvm_callback_opencl_postproc", lambda code: code.replace("41", "42"))
    sch = tir.Schedule(te.create_prim_func([te.compute((3,), lambda i: 41, "B")]))
    sch.bind(sch.get_loops("B")[0], "threadIdx.x")
    on_gpu(sch.mod, also_cuda=False)(b := poisoned((3,), "int32"))
    assert list(b) == [42] * 3
