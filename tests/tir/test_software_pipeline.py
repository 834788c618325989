"""Loops whose early stages run some iterations ahead."""

import numpy as np
import pytest
from support.gpus import on_gpu
from support.values import poisoned

import tenloom
from tenloom import te, tir
from tenloom.base.errors import ScheduleError
from tenloom.interp import interpret

RANDOM = np.random.default_rng(0)


def annotated(sch, loop, stages, order=None):
    sch.annotate(loop, "software_pipeline_stage", stages)
    sch.annotate(loop, "software_pipeline_order", order or list(range(len(stages))))
    return sch.mod


def chain(stages, order=None):
    A = te.placeholder((te.size_var("n"), 5), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, "B")
    C = te.compute(A.shape, lambda i, j: B[i, 4 - j] + 1, "C")
    D = te.compute(A.shape, lambda i, j: C[i, 4 - j] * B[i, 0], "D")
    sch = tir.Schedule(te.create_prim_func([A, D]))
    for name in "CB":
        sch.compute_at(name, sch.get_loops("D")[0])
    return annotated(sch, sch.get_loops("D")[0], stages, order)


@pytest.mark.parametrize(
    ("stages", "order", "copies"),
    [([0, 0, 1], None, 2), ([0, 1, 2], [2, 1, 0], 3), ([0, 3, 3], [1, 0, 2], 4), ([0, 1, 3], None, 4)],
)
def test_a_chain_of_any_length(stages, order, copies):
    module = chain(stages, order)
    assert f"% {copies}" in str(tenloom.lower(module))
    built = tenloom.build(module)
    for rows in (0, 1, 2, 7):
        a = RANDOM.integers(-9, 9, (rows, 5)).astype("float32")
        built(a, d := poisoned(a.shape))
        np.testing.assert_array_equal(d, (2 * a + 1) * 2 * a[:, :1])


@pytest.mark.parametrize(
    ("stages", "order", "message"),
    [
        ([1, 0, 1], None, "Statement 1 would run before statement 0"),
        ([0, 0, 1], [1, 0, 2], "Statement 1 would run before statement 0"),
        ([1, 1, 0], None, "would use D early"),
        ([0, 1], None, "each of its 3 statements"),
        ([0, 0, 1], [0, 0, 1], "each of 0 to 2 once"),
        ([0, 0, 99], None, "Stages are from 0"),
    ],
)
def test_a_pipeline_that_could_change_a_value_is_refused(stages, order, message):
    with pytest.raises(ScheduleError, match=message):
        tenloom.lower(chain(stages, order))


def tiled_product(scope, stages):
    A, B, k = te.placeholder((8, 22), name="A"), te.placeholder((22, 8), name="B"), te.reduce_axis((0, 22))
    sch = tir.Schedule(te.create_prim_func([A, B, te.compute((8, 8), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")]))
    i, j, k = sch.get_loops("C")
    (row, i), (step, _) = sch.split(i, [None, 4]), sch.split(k, [None, 4])
    thread = sch.fuse(i, j)
    if scope == "shared":
        sch.bind(row, "blockIdx.x")
        sch.bind(thread, "threadIdx.x")
    for operand in (0, 1):
        sch.compute_at(copy := sch.cache_read("C", operand, scope), step)
        sch.storage_align(copy, 0, 0, 8, 1)
        if scope == "shared":
            sch.bind(sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 32])[1], "threadIdx.x")
    return annotated(sch, step, stages)


@pytest.mark.parametrize("stages", [[0, 0, 1], [0, 1, 3]])
@pytest.mark.parametrize("scope", ["local", "shared"])
def test_the_tiles_of_a_product_are_fetched_ahead(scope, stages):
    module = tiled_product(scope, stages)
    a, b = (RANDOM.integers(-9, 9, shape).astype("float32") for shape in ((8, 22), (22, 8)))
    (on_gpu(module) if scope == "shared" else tenloom.build(module))(a, b, c := poisoned((8, 8)))
    np.testing.assert_array_equal(c, a @ b)
    with tenloom.Target("opencl" if scope == "shared" else "llvm"):  # The interpreter finds a missing barrier.
        interpret(tenloom.lower(module)["main"], a, b, c := poisoned((8, 8)))
    np.testing.assert_array_equal(c, a @ b)
