"""Functions from `ir_builder`, the annotations that lowering reads, and passes that users add."""

from dataclasses import replace

import numpy as np
import pytest
from support.programs import small_integers, vector_add
from support.statements import assert_computes, written

import tenloom
from tenloom import te, tir
from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.ir import calls
from tenloom.ir.passes import prim_func_pass
from tenloom.ir.stmt import Allocate, Block, Evaluate, For, LoopKind, Store
from tenloom.ir.visit import map_children, statements
from tenloom.script import tir as T

buffer = tir.decl_buffer


def lowered_statements(source, kind, args=None):
    (function,) = tenloom.lower(source, args).values()
    return [stmt for stmt in statements(function.body) if isinstance(stmt, kind)]


@pytest.mark.parametrize("kind", ["serial", "parallel", "vectorize", "unroll"])
def test_a_while_loop_in_each_kind_of_loop(kind):
    def collatz(ib, start, steps):
        with ib.for_range(0, 7, kind=kind) as i:
            value = ib.allocate("int32", 1, scope="local")
            value[0], steps[i] = start[i], 0
            with ib.while_loop(value[0] > 1):
                with ib.if_scope(value[0] % 2 == 1):
                    value[0] = 3 * value[0] + 1
                with ib.else_scope():
                    value[0] = value[0] >> 1
                steps[i] += 1

    function = written(collatz, buffer((7,), "int32"), buffer((7,), "int32"))
    assert_computes(function, [np.int32([1, 2, 3, 6, 7, 9, 27])], np.int32([0, 1, 7, 8, 16, 19, 111]))


def test_lets_and_bounds_keep_the_values_that_they_had():
    def write(ib, counts, out):
        before = ib.let("before", counts[0])
        out[0] = 0
        with ib.for_range(counts[1], counts[0], kind="vectorize") as i:
            counts[i] = 0
        with ib.for_range(0, counts[5]) as i:
            counts[5] = 0
            out[0] += before + i

    function = written(write, buffer((6,), "int32"), buffer((1,), "int32"))
    assert_computes(function, [np.int32([5, 0, 1, 1, 1, 3])], np.int32([18]))


def test_an_allocation_whose_size_follows_a_loop_and_a_flat_index():
    n = te.var("n")

    def write(ib, a, out):
        with ib.for_range(1, 2) as row:
            copy = ib.allocate("float32", (row + 1, n))
            with ib.for_range(0, 2 * n) as i:
                copy[i] = a[i]
            with ib.for_range(0, n) as j:
                out[j] = copy[0, j] - copy[row, j]

    data = small_integers(2, 5)
    assert_computes(written(write, buffer((2, n)), buffer((n,))), [data], data[0] - data[1])


def test_threads_with_a_barrier_and_an_axis_that_starts_twice():
    block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")

    def reverse(ib, a, out):
        ib.scope_attr(block, "thread_extent", 2)
        ib.scope_attr(thread, "thread_extent", 3)
        row = ib.allocate("float32", 3, scope="shared")
        with ib.new_scope():
            ib.scope_attr(thread, "thread_extent", 3)
            row[thread] = a[block, thread]
        ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
        out[block, thread] = row[2 - thread]

    data, function = small_integers(2, 3), written(reverse, buffer((2, 3)), buffer((2, 3)))
    assert_computes(function, [data], data[:, ::-1], native=False)
    assert [stmt.value for stmt in lowered_statements(function, Evaluate)] == [calls.barrier()]


def test_a_builder_is_usable_after_a_mistake():
    ib = tir.ir_builder.create()
    with pytest.raises(ProgramError, match="straight after an if_scope"), ib.for_range(0, 3):
        ib.else_scope()
    with pytest.raises(ProgramError, match="unknown attribute 'colour'"):
        ib.scope_attr(None, "colour", 1)
    assert ib.get().stmts == ()


def test_unrolling_is_asked_for_on_loops_blocks_and_scopes():
    @T.prim_func
    def on_loop(A: T.Buffer((4,), "float32")):
        for i in T.serial(4, annotations={"pragma_auto_unroll_max_step": 4, "pragma_unroll_explicit": 1}):
            A[i] = T.float32(1)

    @T.prim_func
    def on_block(A: T.Buffer((4,), "float32")):
        with T.block("all"):
            T.block_attr({"pragma_auto_unroll_max_step": 4, "pragma_unroll_explicit": 1})
            for i in range(4):
                A[i] = T.float32(1)

    def on_scope(ib, a):
        ib.scope_attr(None, "pragma_auto_unroll_max_step", 4)
        ib.scope_attr(None, "pragma_unroll_explicit", 1)
        with ib.for_range(0, 4) as i:
            a[i] = 1.0

    for function in (on_loop, on_block, written(on_scope, buffer((4,)))):
        assert len(lowered_statements(function, Store)) == 4
        assert_computes(function, [], np.ones(4, "float32"))


def test_added_passes_run_in_their_phases_and_change_the_code():
    seen = []

    def noting(phase):
        def note(function, module, context):
            seen.append((phase, any(isinstance(stmt, Block) for stmt in statements(function.body))))
            return function

        return phase, prim_func_pass(note)

    @prim_func_pass
    def vectorize(function, module, context):
        def visit(stmt):
            return replace(stmt, kind=LoopKind.VECTORIZED) if isinstance(stmt, For) else map_children(stmt, visit)

        return replace(function, body=visit(function.body))

    args = vector_add(19)
    schedule, data, out = te.create_schedule(args[-1].op), small_integers(19), np.zeros(19, "float32")
    with PassContext(config={"tir.add_lower_pass": [noting(7), noting(2), (1, vectorize), noting(1), noting(0)]}):
        assert [loop.kind for loop in lowered_statements(schedule, For, args)] == [LoopKind.VECTORIZED]
        assert seen == [(0, True), (1, False), (2, False), (7, False)]
        tenloom.build(schedule, args)(data, data, out)
    np.testing.assert_array_equal(out, 2 * data)


@pytest.mark.parametrize("added", [[print], [(-1, print)], [(1, lambda module: None)]])
def test_a_malformed_added_pass_is_refused(added):
    args = vector_add(4)
    with PassContext(config={"tir.add_lower_pass": added}), pytest.raises(ArgumentError, match="pass"):
        tenloom.lower(te.create_schedule(args[-1].op), args)


def test_a_long_chain_lowers_into_two_temporaries():
    tensors = [te.placeholder((512,))]
    for _ in range(300):
        tensors.append(te.compute((512,), lambda i: tensors[-1][i] + 1))
    (allocation,) = lowered_statements(te.create_schedule(tensors[-1].op), Allocate, [tensors[0], tensors[-1]])
    assert len(allocation.buffers) == 2
