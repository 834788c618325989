"""The tensor-core rule and pipelines. OpenCL and the interpreter run each instruction's definition."""

from dataclasses import replace

import numpy as np
import pytest
from support.gpu_rules import HOPPER, half_product, inputs_of, ptx_of, scheduled
from support.programs import small_integers
from support.schedules import refused

import tenloom
from tenloom import te, topi
from tenloom.auto.choices import Choices
from tenloom.interp import interpret
from tenloom.interp.memory import UnsetReadError
from tenloom.ir.expr import index_const
from tenloom.ir.stmt import Evaluate
from tenloom.ir.visit import map_children
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.records import Outcome
from tenloom.search.tasks import Task
from tenloom.topi.testing import conv2d_nhwc_python


def on_tensor_cores(**sizes):
    return {"tensor_cores": 1} | {f"tensor.{name}": value for name, value in sizes.items()}


@pytest.mark.parametrize(("dtype", "flips"), [("float16", (False, False)), ("bfloat16", (True, True))])
def test_a_pipelined_product_with_tails_and_an_epilogue(assert_runs, dtype, flips):
    def expect(a, b):
        a, b = (
            each.astype("float32").T if flip else each.astype("float32")
            for each, flip in zip((a, b), flips, strict=True)
        )
        return np.maximum(a @ b, 0)

    wanted = on_tensor_cores(block_rows=32, block_columns=16, warp_rows=16, steps=16, parts=1, stages=3)
    *_, module = assert_runs(
        topi.nn.relu(half_product(24, 24, 64, dtype, flips)), expect, wanted=wanted, planned_for=HOPPER
    )
    assert all(each in ptx_of(module) for each in ("mma.sync", "cp.async.cg", "cp.async.wait_group 1"))


def test_symbolic_rows_and_a_split_reduction(assert_runs):
    n = te.size_var("n")
    assert_runs(
        half_product(n, 21, 64, flips=(False, True)),
        lambda a, b: a.astype("float32") @ b.astype("float32").T,
        sizes=[{n: 1}, {n: 35}],
        wanted=on_tensor_cores(parts=2, block_rows=16, steps=16),
        planned_for=HOPPER,
        interpreted=False,
    )


def test_a_convolution(assert_runs):
    x, w = te.placeholder((1, 5, 5, 16), "float16"), te.placeholder((3, 3, 16, 24), "float16")
    assert_runs(
        topi.nn.conv(x, w, 1, 1, 1, 1, "NHWC", "HWIO", "float32"),
        lambda x, w: conv2d_nhwc_python(x.astype("float32"), w.astype("float32"), 1, 1),
        wanted=on_tensor_cores(parts=1),
        planned_for=HOPPER,
        interpreted=False,
    )


def test_tensor_cores_are_a_choice_that_is_off_and_that_a_record_can_turn_on():
    output = half_product(4096, 4096, 4096)
    args = [*inputs_of(output), output]
    assert scheduled([output], HOPPER)[1]["tensor_cores"] == 0
    assert "tensor_cores" not in scheduled([half_product(64, 64, 24)], HOPPER)[1]
    space = AutomaticSpace(args, tenloom.Target(HOPPER).machine)
    trace = space.program(Choices({"0.tensor_cores": 1})).trace
    record = replace(Task.automatic("product", space).record(Outcome.OK, {}), trace=trace)
    module = tenloom.build(space.schedule(record), args, HOPPER)
    source, ptx = module.imported_modules[0].get_source(), ptx_of(module)
    assert source[source.index("wait_group") : source.index("mma_sync")].count("__syncthreads") == 1
    assert "mma.sync" in ptx
    assert ".local" not in ptx


def pipelined_sums(*stages):
    a, b, k = te.placeholder((4, 10)), te.placeholder((4, 10)), te.reduce_axis((0, 10), "k")
    total = te.compute((4,), lambda i: te.sum(a[3 - i, k] * b[i, k], k))
    s = te.create_schedule(total.op)
    copies = [s.cache_read(each, "shared", [total]) for each in (a, b)]
    block, thread = s[total].split(total.op.axis[0], 4)
    step, _ = s[total].split(k, 2)
    s[total].bind(block, te.thread_axis("blockIdx.x"))
    s[total].bind(thread, te.thread_axis("threadIdx.x"))
    for copy, count in zip(copies, stages, strict=True):
        s[copy].compute_at(s[total], step)
        s[copy].bind(copy.op.axis[0], te.thread_axis("threadIdx.x"))
        s[copy].pipeline(count)
    return tenloom.lower(s, [a, b, total])["main"]


@pytest.mark.parametrize("stages", [2, 4, 8])
def test_a_pipeline_waits_for_no_more_than_it_must(stages):
    def hastier(stmt):
        if isinstance(stmt, Evaluate) and stmt.value.op == "wait_copies":
            return Evaluate(stmt.value.with_args([index_const(stages - 1)]))
        return map_children(stmt, hastier)

    function, arrays = pipelined_sums(stages, stages), [small_integers(4, 10), small_integers(4, 10, seed=1)]
    interpret(function, *arrays, total := np.empty(4, "float32"))
    np.testing.assert_array_equal(total, (arrays[0][::-1] * arrays[1]).sum(1))
    with pytest.raises(UnsetReadError):
        interpret(replace(function, body=hastier(function.body)), *arrays, total)


def test_pipelines_that_cannot_be():
    with refused("pipeline(1)", "from 2 to 8 stages"):
        pipelined_sums(1, 1)
    with refused("pipeline(3, 3)", "from 1 to 2 iterations ahead"):
        te.create_schedule(topi.exp(te.placeholder((4,))).op).stages[-1].pipeline(3, 3)
    with refused("pipeline()", "has a pipeline of 2 copies", "Give both the same"):
        pipelined_sums(2, 3)
