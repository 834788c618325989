"""Schedules in the manner of the classic tutorials, on a device and in the interpreter."""

import re

import numpy as np
import pytest
from support.gpus import all_spread, assert_runs, bind, on_gpu, source_of, spread
from support.programs import matmul, small_integers, vector_add
from support.schedules import start

import tenloom
from tenloom import script, te, tir
from tenloom.interp import interpret


def test_a_convolution_with_virtual_threads_and_cooperative_vector_fetches(kind):
    size, channels, filters, batch = 2, 3, 8, 8
    A, W = te.placeholder((size, size, channels, batch), name="A"), te.placeholder((2, 2, channels, filters), name="W")
    padded = te.compute(
        (size + 1, size + 1, channels, batch),
        lambda y, x, c, n: te.if_then_else(te.all(y >= 1, x >= 1), A[y - 1, x - 1, c, n], 0.0),
    )
    rc, ry, rx = (te.reduce_axis((0, extent)) for extent in (channels, 2, 2))
    B = te.compute(
        (size, size, filters, batch),
        lambda y, x, f, n: te.sum(padded[y + ry, x + rx, rc, n] * W[ry, rx, rc, f], axis=[ry, rx, rc]),
    )
    s = start(B)
    s[padded].compute_inline()
    shared = [s.cache_read(each, "shared", [B]) for each in (padded, W)]
    held = [s.cache_read(each, "local", [B]) for each in shared]
    total = s.cache_write(B, "local")
    y, x, f, n = s[B].op.axis
    pixel, (vf, f), (vn, n) = s[B].fuse(y, x), s[B].split(f, nparts=2), s[B].split(n, nparts=2)
    (ty, f), (tx, n) = s[B].split(f, nparts=2), s[B].split(n, nparts=2)
    s[B].reorder(pixel, vf, vn, ty, tx, f, n)
    bind(s[B], bz=pixel, v=vf, vn=vn, ty=ty, tx=tx)
    s[total].compute_at(s[B], tx)
    outer, inner = s[total].split(rc, 2)
    s[total].reorder(outer, ry, rx, inner, *s[total].op.axis)
    for copy, register in zip(shared, held, strict=True):
        s[register].compute_at(s[total], inner)
        s[copy].compute_at(s[total], rx)
        across, lanes = s[copy].split(s[copy].op.axis[3], nparts=2)
        bind(s[copy], ty=s[copy].split(s[copy].op.axis[2], nparts=2)[0], tx=across)
        s[copy].vectorize(lanes)
    a, w = small_integers(size, size, channels, batch), small_integers(2, 2, channels, filters)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(1, 0), (1, 0), (0, 0), (0, 0)]), (2, 2), (0, 1))
    assert_runs(kind, s, [A, W, B], [a, w], np.einsum("yxcnij,ijcf->yxfn", windows, w))
    assert len(re.findall(r"ld\.global\S*\.v4", source_of(s, [A, W, B], fmt="ptx"))) >= 2


def row_reduction(reduce, dtype, threads, rows, tags):
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), dtype, "A"), te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: reduce(A[i, k], axis=k), "B")
    s = start(B)
    partial = s.rfactor(B, s[B].split(k, threads)[1])
    block, row = s[B].split(s[B].op.axis[0], rows)
    bind(s[B], bx=block, **dict(zip(tags, (s[B].op.reduce_axis[0], row), strict=True)))
    s[partial].compute_at(s[B], s[B].op.reduce_axis[0])
    return s, [A, B]


@pytest.mark.parametrize(
    ("dtype", "threads", "rows", "tags", "shuffles"),
    [
        ("float32", 16, 3, ("tx", "ty"), 4),
        ("int8", 96, 2, ("tx", "ty"), 5),
        ("float64", 26, 2, ("tx", "ty"), 1),
        ("float16", 11, 4, ("ty", "tx"), 0),
    ],
)
def test_a_reduction_across_threads(kind, dtype, threads, rows, tags, shuffles):
    data = small_integers(rows + 1, threads + 5, dtype=dtype)
    s, args = row_reduction(te.sum, dtype, threads, rows, tags)
    assert_runs(kind, s, args, [data], data.sum(1, dtype=dtype))
    assert source_of(s, args).count("__shfl_xor_sync") == shuffles


def test_a_maximum_across_as_many_threads_as_there_are_columns_keeps_nan(kind):
    A = te.placeholder((3, te.var("m")))
    k = te.reduce_axis((0, A.shape[1]))
    s = start(B := te.compute((3,), lambda i: te.max(A[i, k], axis=k)))
    bind(s[B], bx=B.op.axis[0], tx=k)
    data = small_integers(3, 37)
    data[1, 20] = np.nan
    assert_runs(kind, s, [A, B], [data], data.max(1))


@pytest.mark.parametrize("scope", ["shared", "shared.dyn", "warp"])
def test_double_buffered_tiles_in_each_kind_of_common_memory(kind, scope):
    A, B, C = args = matmul(3, 5, 7)
    s = start(C)
    tile, total = s.cache_read(A, scope, [C]), s.cache_write(C, "local")
    bind(s[C], bx=C.op.axis[0], tx=C.op.axis[1])
    s[total].compute_at(s[C], C.op.axis[1])
    s[tile].compute_at(s[total], s[total].split(s[total].op.reduce_axis[0], 3)[0])
    bind(s[tile], tx=tile.op.axis[1])
    s[tile].double_buffer()
    a, b = small_integers(3, 7), small_integers(7, 5)
    assert_runs(kind, s, args, [a, b], a @ b)
    assert ("extern __shared__" in source_of(s, [A, B, C])) == (scope == "shared.dyn")


def reversed_through_shared_memory(size):
    A = te.placeholder((size,), name="A")
    s = start(B := te.compute((size,), lambda i: A[size - 1 - i], "B"))
    copy = s.cache_read(A, "shared", [B])
    block, rest = s[B].split(B.op.axis[0], nparts=1)
    bind(s[B], bx=block, tx=s[B].split(rest, 8)[1])
    s[copy].compute_at(s[B], block)
    bind(s[copy], tx=s[copy].split(copy.op.axis[0], 8)[1])
    return s, [A, B]


def test_shared_memory_of_a_symbolic_size_or_above_48_kib_is_dynamic(kind):
    s, args = reversed_through_shared_memory(te.var("n"))
    assert_runs(kind, s, args, [data := small_integers(21)], data[::-1])
    with pytest.raises(tenloom.ArgumentError, match=r"bytes of shared memory, and the limit is \d+"):
        on_gpu(s, args, kind, also_cuda=False)(*np.zeros((2, 1 << 23), "float32"))
    large = reversed_through_shared_memory(13_000)
    assert "extern __shared__" in source_of(*large)
    if tenloom.device(kind).max_shared_memory_per_block > 52_000:
        on_gpu(*large, kind)(data := small_integers(13_000), result := np.zeros_like(data))
        np.testing.assert_array_equal(result, data[::-1])


@pytest.mark.parametrize(("dtype", "size", "lanes"), [("float32", 37, 4), ("int8", 170, 80), ("float16", 45, 12)])
def test_vectors_with_a_tail(kind, dtype, size, lanes):
    args, data = vector_add(size, dtype), small_integers(2, size, dtype=dtype)
    assert_runs(kind, s := all_spread(*args, lanes=lanes), args, list(data), data[0] + data[1])
    assert "tl_copy<" in source_of(s, args)


def test_vectors_that_are_shifted_strided_or_chosen_lane_by_lane(kind):
    A = te.placeholder((32,))
    B = te.compute((16,), lambda i: A[i + 1] + A[2 * i] + A[i + 2] + te.if_then_else(i > 5, A[i - 6], 0.0))
    a = small_integers(32)
    assert_runs(kind, all_spread(B, lanes=4), [A, B], [a], a[1:17] + a[::2] + a[2:18] + np.pad(a[:10], (6, 0)))


def test_a_scan_launches_a_kernel_for_each_step_and_temporaries_lie_between_kernels(kind):
    X = te.placeholder((te.var("steps"), 5), name="X")
    doubled, state = X * 2, te.placeholder(X.shape)
    first = te.compute((1, 5), lambda _, i: doubled[0, i])
    update = te.compute(X.shape, lambda t, i: state[t - 1, 4 - i] + doubled[t, i])
    s = start(result := te.scan(first, update, state, inputs=[doubled]) + 1)
    for each in (doubled, result):
        spread(s[each])
    for each in (first, update):
        bind(s[each], tx=each.op.axis[1])
    x = small_integers(4, 5)
    expected = x * 2
    for t in range(1, 4):
        expected[t] += expected[t - 1, ::-1]
    assert_runs(kind, s, [X, result], [x], expected + 1)


def test_a_reduction_of_one_step_on_more_threads_starts_once(kind):
    A, k = te.placeholder((1, 5), name="A"), te.reduce_axis((0, 1), "k")
    B = te.compute((5,), lambda i: te.sum(A[k, i], axis=k, init=5.0), name="B")
    s = start(B)
    bind(s[B], ty=B.op.axis[0])
    s[B].bind(k, te.thread_axis((0, 4), "threadIdx.x"))
    a = np.arange(5, dtype="float32").reshape(1, 5)
    assert_runs(kind, s, [A, B], [a], a[0] + 5)


def test_threads_cannot_fetch_together_in_a_loop_that_is_longer_for_some():
    A = te.placeholder((8,), name="A")

    def running_total(i):
        k = te.reduce_axis((0, i), "k")
        return te.sum(A[k], axis=k)

    B = te.compute((8,), running_total, name="B")
    s = start(B)
    shared = s.cache_read(A, "shared", [B])
    bind(s[B], tx=B.op.axis[0])
    s[shared].compute_at(s[B], s[B].op.reduce_axis[0])
    bind(s[shared], tx=s[shared].split(shared.op.axis[0], 8)[1])
    with pytest.raises(tenloom.ScheduleError, match="bounds of k around it differ between those threads"):
        tenloom.lower(s, [A, B])


NO_STEPS = """@T.prim_func
def main(A: T.Buffer((3, 5), "float32"), C: T.Buffer((3,), "float32")):
    B = T.alloc_buffer((3,), "float32")
    for i, k in T.grid(3, 5):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            T.where(k < 3 * i)
            with T.init():
                B[vi] = 0.0
            B[vi] = B[vi] + A[vi, vk]
    for i in range(3):
        with T.block("C"):
            vi = T.axis.spatial(3, i)
            C[vi] = T.if_then_else(vi > 0, B[vi], -1.0)
"""


@pytest.mark.parametrize("part", [0, 1])
def test_a_reduction_across_threads_leaves_alone_a_cell_that_has_no_step(kind, part):
    schedule = tir.Schedule(script.from_source(NO_STEPS))
    (i, k), (j,) = (schedule.get_loops(schedule.get_block(name)) for name in "BC")
    schedule.bind(schedule.split(k, [None, 2])[part], "threadIdx.y")
    schedule.bind(i, "blockIdx.x"), schedule.bind(j, "blockIdx.x")
    loops = tenloom.lower(schedule.mod)["main"]
    for run in (on_gpu(schedule.mod["main"], None, kind), lambda *arrays: interpret(loops, *arrays)):
        run(np.ones((3, 5), "float32"), result := np.zeros(3, "float32"))
        assert result.tolist() == [-1, 3, 5]


def test_a_threads_buffer_of_symbolic_size_lies_in_global_memory(kind):
    A = te.placeholder((6, te.var("n")))
    doubled = te.compute(A.shape, lambda i, j: A[i, j] * 2)
    B = te.compute(A.shape, lambda i, j: doubled[i, A.shape[1] - 1 - j])
    block, thread = (s := start(B))[B].split(B.op.axis[0], 4)
    bind(s[B], bx=block, tx=thread)
    s[doubled].compute_at(s[B], thread)
    s[doubled].set_scope("local")
    assert_runs(kind, s, [A, B], [data := small_integers(6, 37)], data[:, ::-1] * 2)


def test_a_block_of_symbolic_size_has_launch_bounds():
    *_, C = args = vector_add(te.var("n"))
    bind((s := start(C))[C], tx=C.op.axis[0])
    assert "__launch_bounds__(512" in source_of(s, args, "cuda -arch=sm_90 -max_num_threads=512")
