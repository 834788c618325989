"""Programs for tests of block schedules, and the checks that those tests share."""

import contextlib
import textwrap

import numpy as np
import pytest

import tenloom
from support.values import fenced, poisoned
from tenloom import tir
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.ir.stmt import LoopKind
from tenloom.ir.visit import buffers_written, statements
from tenloom.script import from_source
from tenloom.script import tir as T
from tenloom.tir.schedule.testing import verify_trace_roundtrip


def two_steps(rows=7, columns=10):
    """C = A * 2 + 1, by way of B."""

    @T.prim_func
    def main(A: T.Buffer((rows, columns), "float32"), C: T.Buffer((rows, columns), "float32")):
        B = T.alloc_buffer((rows, columns), "float32")
        for i, j in T.grid(rows, columns):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] * T.float32(2)
        for i, j in T.grid(rows, columns):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[vi, vj] + T.float32(1)

    return main


def matmul(rows=7, columns=10, depth=13):
    @T.prim_func
    def main(
        A: T.Buffer((rows, depth), "float32"),
        B: T.Buffer((depth, columns), "float32"),
        C: T.Buffer((rows, columns), "float32"),
    ):
        for i, j, k in T.grid(rows, columns, depth):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    return main


def matmul_relu(rows=7, columns=10, depth=13):
    @T.prim_func
    def main(
        A: T.Buffer((rows, depth), "float32"),
        B: T.Buffer((depth, columns), "float32"),
        C: T.Buffer((rows, columns), "float32"),
    ):
        Y = T.alloc_buffer((rows, columns), "float32")
        for i, j, k in T.grid(rows, columns, depth):
            with T.block("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = T.float32(0)
                Y[vi, vj] = Y[vi, vj] + A[vi, vk] * B[vk, vj]
        for i, j in T.grid(rows, columns):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = T.max(Y[vi, vj], T.float32(0))

    return main


def row_sums(rows=4, columns=23):
    @T.prim_func
    def main(A: T.Buffer((rows, columns), "float32"), B: T.Buffer((rows,), "float32")):
        for i, k in T.grid(rows, columns):
            with T.block("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = T.float32(0)
                B[vi] = B[vi] + A[vi, vk]

    return main


def nest_of(body, shape=(8, 8)):
    """The function of two integer buffers, A and B, that has this text for its body."""
    header = f"@T.prim_func\ndef main(A: T.Buffer({shape}, 'int32'), B: T.Buffer({shape}, 'int32')):\n"
    return from_source(header + textwrap.indent(textwrap.dedent(body), "    "))


def schedule(function):
    return tir.Schedule(function, seed=1, debug_mask="all")


def loops_of(sch, block):
    """The loops around a block, as `name:extent`."""
    return " ".join(f"{loop.var.name}:{loop.extent}" for loop in map(sch.get, sch.get_loops(block)))


def block_names(sch):
    return [sch.get(block).name for block in sch.get_child_blocks("root")]


def run(module, *arrays):
    """Runs native code, or the lowered kernels in the interpreter if the function is for a GPU."""
    if any(getattr(stmt, "kind", None) is LoopKind.THREAD for stmt in statements(module["main"].body)):
        interpret(tenloom.lower(module)["main"], *arrays)
    else:
        tenloom.build(module)(*arrays)


def assert_computes(sch, original, expected, shapes=None):
    """The schedule gives what NumPy does, on small whole numbers, and it survives printing and replaying."""
    function, data = sch.mod["main"], np.random.default_rng(0)
    shapes = shapes or [[int(size) for size in param.shape] for param in function.params]
    written = buffers_written(function.body)
    arrays = [
        fenced(poisoned(shape, param.dtype) if param in written else data.integers(-4, 5, shape).astype(param.dtype))
        for param, shape in zip(function.params, shapes, strict=True)
    ]
    run(sch.mod, *arrays)
    np.testing.assert_allclose(arrays[-1], expected(*arrays[:-1]), rtol=1e-5, atol=1e-7)
    verify_trace_roundtrip(sch, original, debug_mask="none")
    assert_structural_equal(from_source(sch.mod.script()), sch.mod)


def doubled_plus_one(a):
    return a * 2 + 1


def relu_of_product(a, b):
    return np.maximum(a @ b, 0)


@contextlib.contextmanager
def refused(sch, message):
    """The body raises a `ScheduleError` that says this, and leaves the schedule and its trace as they were."""
    before = sch.mod.script(), sch.trace.as_python()
    with pytest.raises(tir.ScheduleError, match=message):
        yield
    assert (sch.mod.script(), sch.trace.as_python()) == before
