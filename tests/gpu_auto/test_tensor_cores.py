"""The tensor-core rule and pipelines. OpenCL and the interpreter run each instruction's definition."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from support.gpu_rules import HOPPER, built_as_by_the_tuner, half_product, inputs_of, ptx_of, scheduled
from support.gpus import on_gpu
from support.programs import small_integers
from support.schedules import refused
from support.values import poisoned

import tenloom
from tenloom import relay, te, topi
from tenloom.auto.arithmetic import with_precision
from tenloom.auto.choices import Choices
from tenloom.interp import interpret
from tenloom.interp.memory import UnsetReadError
from tenloom.ir.expr import index_const
from tenloom.ir.stmt import Evaluate
from tenloom.ir.visit import map_children
from tenloom.search.accelerators import space_for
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


def prefer_tensor_cores(monkeypatch):
    flag = Choices.flag
    monkeypatch.setattr(Choices, "flag", lambda self, name, usual: flag(self, name, usual or name == "tensor_cores"))


def as_tf32(array):
    """Eleven significant bits, with ties away from zero."""
    fraction, exponent = np.frexp(array.astype("float64"))
    return np.ldexp(np.trunc(fraction * 2048 + np.copysign(0.5, fraction)), exponent - 11)


@pytest.mark.parametrize("flips", [(False, False), (True, True)])
def test_a_precision_allows_tf32(flips, monkeypatch):
    prefer_tensor_cores(monkeypatch)
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, "float32") for shape in [(19, 24), (24, 20)])
    given = [np.ascontiguousarray(each.T if flip else each) for each, flip in zip((a, b), flips, strict=True)]
    output = topi.nn.relu(half_product(19, 20, 24, "float32", flips))
    args = [*inputs_of(output), output]
    schedule = tenloom.auto_schedule(args, HOPPER, precision="high")
    with tenloom.Target("opencl"):
        loops = tenloom.lower(schedule, args)["main"]
    for run in (on_gpu(schedule, args, "opencl", also_cuda=False), functools.partial(interpret, loops)):
        run(*given, result := poisoned((19, 20), "float32"))
        np.testing.assert_allclose(result, np.maximum(as_tf32(a) @ as_tf32(b), 0), atol=1e-5)
    tenloom.check(tenloom.build(schedule, args, "opencl"))
    ptx = ptx_of(built_as_by_the_tuner(schedule, args))
    assert "cvt.rna.tf32.f32" in ptx and re.search(r"mma\.sync.*tf32", ptx)


def test_a_pipelined_convolution_in_tf32(assert_runs):
    x, w = te.placeholder((1, 5, 5, 24)), te.placeholder((3, 3, 24, 20))
    outputs = with_precision([topi.nn.conv(x, w, 1, 1, 1, 1, "NHWC", "HWIO")], tenloom.Target(HOPPER).machine, "high")
    _, chosen, _ = assert_runs(
        outputs,
        lambda x, w: conv2d_nhwc_python(x, w, 1, 1),
        wanted=on_tensor_cores(parts=1),
        planned_for=HOPPER,
        interpreted=False,
    )
    assert chosen["tensor_cores"] == 1 and chosen["tensor.stages"] > 1


def test_only_what_suits_is_in_tf32(monkeypatch):
    def arithmetic(target, precision, depth=64):
        x = relay.var("x", shape=(1, depth, 9, 9))
        graph = relay.Function([x], relay.nn.conv2d(x, relay.const(small_integers(40, depth, 3, 3)), 2))
        model = tenloom.compile(graph, target=target, precision=precision)
        found = {layer.arithmetic for layer in model._layers}
        assert any("precision::tf32" in each.device.source for each in model._program.kernels) == ("tf32" in found)
        return found

    assert arithmetic(HOPPER, "medium", 32) == {"float32"}
    prefer_tensor_cores(monkeypatch)
    assert "tf32" in arithmetic(HOPPER, "medium")
    for case in [(HOPPER, "highest"), (HOPPER, "high", 12), ("cuda -arch=sm_75", "high")]:
        assert arithmetic(*case) == {"float32"}


def test_a_precision_leaves_16_bit_factors_their_own_instructions():
    outputs = with_precision([half_product(128, 128, 128)], tenloom.Target(HOPPER).machine, "high")
    assert "warpgroups" in scheduled(outputs, HOPPER)[1]


def test_one_switch_makes_tensor_cores_the_default(monkeypatch):
    monkeypatch.setattr("tenloom.auto.gpu.contraction.TENSOR_CORES_BY_DEFAULT", True)
    for dtype, precision, instruction in [("float16", None, "wgmma"), ("float32", "high", "tf32")]:
        output = half_product(128, 128, 128, dtype)
        assert instruction in ptx_of(tenloom.kernel([*inputs_of(output), output], HOPPER, precision=precision))


def test_a_record_of_tf32_is_replayed():
    output = half_product(2048, 2048, 2048, "float32")
    args = [*inputs_of(output), output]
    space = space_for(args, tenloom.Target(HOPPER), "high")
    trace = space.program(Choices({"0.tensor_cores": 1, "0.tensor.stages": 2})).trace
    record = replace(Task.automatic("product", space).record(Outcome.OK, {}), trace=trace, seconds=1, winner=True)
    for precision in ("high", "highest"):
        ptx = ptx_of(tenloom.kernel(args, HOPPER, records=(records := tenloom.Records(record)), precision=precision))
        assert ("tf32" in ptx) == (records.used[0].record is record) == (precision == "high")
        assert ".local" not in ptx


def test_wmma_builds_when_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path / "file" / "cache"))
    output = half_product(32, 32, 32)
    with pytest.warns(UserWarning, match="cannot write the compile cache"):
        module = tenloom.build(scheduled([output], HOPPER, on_tensor_cores())[0], [*inputs_of(output), output], HOPPER)
        assert "mma.sync" in ptx_of(module)
