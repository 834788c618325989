"""Thread loops: what they mean unlowered, and that their lowered form, with its barriers, means the same."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.programs import small_integers
from support.statements import assert_computes

import tenloom
from tenloom.base.errors import ScheduleError, TargetError
from tenloom.interp import RaceError, interpret
from tenloom.ir.stmt import NOTHING, Evaluate, If
from tenloom.ir.visit import map_children, statements
from tenloom.script import tir as T


def lowered(function):
    return next(iter(tenloom.lower(function).values()))


def barriers(function):
    return [stmt for stmt in statements(function.body) if isinstance(stmt, Evaluate) and stmt.value.op == "barrier"]


def exchanged(function, old, new):
    def visit(stmt):
        return new if stmt is old else map_children(stmt, visit)

    return replace(function, body=visit(function.body))


def tiled_matmul(rows, depth, virtual):
    """A block has 2 virtual threads of 3 threads, each with one row. They fetch the right side together."""

    @T.prim_func
    def matmul(
        A: T.Buffer((rows, depth), "float32"), B: T.Buffer((depth, 2), "float32"), C: T.Buffer((rows, 2), "float32")
    ):
        for b in T.thread_binding((rows + 5) // 6, thread="blockIdx.x"):
            for v in T.thread_binding(2, thread=virtual):
                for t in T.thread_binding(3, thread="threadIdx.x"):
                    total = T.alloc_buffer((2,), "float32", scope="local")
                    for j in range(2):
                        total[j] = T.float32(0)
                    for ko in range((depth + 3) // 4):
                        tile = T.alloc_buffer((4, 2), "float32", scope="shared")
                        for step in range(4):
                            for u in T.thread_binding(2, thread="threadIdx.x"):
                                if ko * 4 + step < depth:
                                    tile[step, u] = B[ko * 4 + step, u]
                        for ki, j in T.grid(4, 2):
                            if b * 6 + v * 3 + t < rows and ko * 4 + ki < depth:
                                total[j] = total[j] + A[b * 6 + v * 3 + t, ko * 4 + ki] * tile[ki, j]
                    for j in range(2):
                        if b * 6 + v * 3 + t < rows:
                            C[b * 6 + v * 3 + t, j] = total[j]

    return matmul


@pytest.mark.parametrize("virtual", ["vthread.x", "cthread"])
def test_cooperative_fetching_with_tails(virtual):
    a, b = small_integers(11, 7), small_integers(7, 2)
    assert_computes(tiled_matmul(11, 7, virtual), [a, b], a @ b, native=False)


def test_every_barrier_is_needed_and_must_be_reached_by_all():
    function, arrays = (
        lowered(tiled_matmul(11, 7, "vthread.x")),
        [small_integers(*s) for s in ((11, 7), (7, 2), (11, 2))],
    )
    assert len(barriers(function)) == 2
    thread = next(stmt.var for stmt in statements(function.body) if getattr(stmt, "thread", "") == "threadIdx.x")
    for barrier in barriers(function):
        with pytest.raises(RaceError, match="threads race on element"):
            interpret(exchanged(function, barrier, NOTHING), *arrays)
        with pytest.raises(RaceError, match="only 1 of a block's 3 threads"):
            interpret(exchanged(function, barrier, If(thread < 1, barrier)), *arrays)


def test_a_barrier_leaves_a_guard_and_a_loop_that_differ_between_threads():
    @T.prim_func
    def rotate(A: T.Buffer((5,), "float32"), B: T.Buffer((5,), "float32")):
        for t in T.thread_binding(8, thread="threadIdx.x"):
            ring = T.alloc_buffer((5,), "float32", scope="shared")
            if t < 5:
                ring[t] = A[t]
                for _ in range(t):
                    if ring[(t + 1) % 5] > 100:
                        ring[t] = T.float32(0)
                B[t] = ring[(t + 1) % 5]

    data = small_integers(5)
    assert_computes(rotate, [data], np.roll(data, -1), native=False)


def test_halves_that_threads_choose_are_not_a_double_buffer():
    @T.prim_func
    def swap(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for t in T.thread_binding(4, thread="threadIdx.x"):
            pair = T.alloc_buffer((4,), "float32", scope="shared")
            pair[t % 2 * 2 + t // 2] = A[t]
            B[t] = pair[(t + 1) % 2 * 2 + t // 2]

    data = small_integers(4)
    assert_computes(swap, [data], data[[1, 0, 3, 2]], native=False)


def row_sums(threads, scope):
    steps = -(-26 // threads)

    @T.prim_func
    def normalize(A: T.Buffer((4, 26), "float32"), B: T.Buffer((4, 32), "float32")):
        for b in T.thread_binding(2, thread="blockIdx.x"):
            total = T.alloc_buffer((4,), "float32", scope=scope)
            for y in T.thread_binding(2, thread="threadIdx.y"):
                for step in range(steps):
                    for x in T.thread_binding(threads, thread="threadIdx.x"):
                        with T.block("total"):
                            T.where(step * threads + x < 26)
                            i = T.axis.spatial(4, b * 2 + y)
                            k = T.axis.reduce(26, step * threads + x)
                            with T.init():
                                total[i] = T.float32(1)
                            total[i] = total[i] + A[i, k]
                for x in T.thread_binding(32, thread="threadIdx.x"):
                    B[b * 2 + y, x] = total[b * 2 + y]

    return normalize


@pytest.mark.parametrize(("threads", "scope"), list(itertools.product([26, 32, 7], ["local", "shared"])))
def test_every_thread_gets_the_total_of_a_reduction_across_threads(threads, scope):
    data, function = small_integers(4, 26), row_sums(threads, scope)
    assert_computes(function, [data], np.repeat(data.sum(1, keepdims=True) + 1, 32, 1), native=False)
    assert str(lowered(function)).count("allreduce") == 1


def test_a_reduction_across_26_threads_into_an_argument():
    @T.prim_func
    def sums(A: T.Buffer((16, 26), "float32"), B: T.Buffer((16,), "float32")):
        for y in T.thread_binding(16, thread="threadIdx.y"):
            for x in T.thread_binding(26, thread="threadIdx.x"):
                with T.block("B"):
                    i, k = T.axis.remap("SR", [y, x])
                    with T.init():
                        B[i] = T.float32(0)
                    B[i] = B[i] + A[i, k]

    assert_computes(sums, [np.ones((16, 26), "float32")], np.full(16, 26, "float32"), native=False)


@pytest.mark.parametrize("scope", ["local", "shared"])
def test_threads_take_turns_at_an_argmax(scope):
    @T.prim_func
    def argmax(A: T.Buffer((10,), "float32"), B: T.Buffer((5,), "int32")):
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            best = T.alloc_buffer((), "float32", scope=scope)
            at = T.alloc_buffer((), "int32", scope=scope)
            for step in range(2):
                for x in T.thread_binding(5, thread="threadIdx.x"):
                    with T.block("best"):
                        k = T.axis.reduce(10, step * 5 + x)
                        with T.init():
                            best[()] = T.float32(-100)
                            at[()] = -1
                        next_at: T.int32 = T.Select(A[k] > best[()], k, at[()])
                        next_best: T.float32 = T.Select(A[k] > best[()], A[k], best[()])
                        at[()] = next_at
                        best[()] = next_best
            for x in T.thread_binding(5, thread="threadIdx.x"):
                B[x] = at[()]

    assert_computes(argmax, [np.float32([3, 1, 4, 1, 5, 2, 6, 9, 5, 3])], np.full(5, 7, "int32"), native=False)


def test_a_sum_outside_the_thread_loops_is_made_once():
    @T.prim_func
    def sums(A: T.Buffer((2, 5), "float32"), B: T.Buffer((2,), "float32")):
        for b in T.thread_binding(2, thread="blockIdx.x"):
            row = T.alloc_buffer((5,), "float32", scope="shared")
            for x in T.thread_binding(5, thread="threadIdx.x"):
                row[x] = A[b, x]
            B[b] = T.float32(0)
            for k in range(5):
                B[b] = B[b] + row[k]

    data = small_integers(2, 5)
    assert_computes(sums, [data], data.sum(1), native=False)


def test_virtual_threads_run_on_the_cpu_and_copy_only_what_differs():
    @T.prim_func
    def outer(A: T.Buffer((3,), "float32"), B: T.Buffer((5,), "float32"), C: T.Buffer((3, 5), "float32")):
        for y in T.thread_binding(3, thread="vthread.y"):
            for x in T.thread_binding(2, thread="vthread.x"):
                left = T.alloc_buffer((1,), "float32", scope="local")
                left[0] = A[y]
                for j in T.vectorized(3):
                    if x * 3 + j < 5:
                        C[y, x * 3 + j] = left[0] * B[x * 3 + j]

    a, b = small_integers(3), small_integers(5)
    assert_computes(outer, [a, b], np.outer(a, b))
    assert [stmt.buffers[0].shape[0] for stmt in statements(lowered(outer).body) if hasattr(stmt, "buffers")] == [3]


@pytest.mark.parametrize("tag", ["blockIdx.x", "threadIdx.x", "vthread.x"])
def test_a_race_on_global_memory_is_found(tag):
    @T.prim_func
    def shift(A: T.Buffer((5,), "float32")):
        for t in T.thread_binding(4, thread=tag):
            A[t] = A[t + 1]

    with pytest.raises(RaceError):
        interpret(shift, np.arange(5, dtype="float32"))


def test_more_threads_cannot_start_inside_fewer():
    @T.prim_func
    def nested(A: T.Buffer((8,), "float32")):
        for _ in T.thread_binding(4, thread="threadIdx.x"):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                A[t] = T.float32(1)

    with pytest.raises(ScheduleError, match="same threads"):
        interpret(nested, np.zeros(8, "float32"))


def test_a_cpu_has_no_blocks():
    with pytest.raises(TargetError, match=r"bound to blockIdx\.x, which a CPU does not have"):
        tenloom.build(tiled_matmul(11, 7, "vthread.x"))
