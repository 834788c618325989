"""Classic programs and the command, on a GPU target."""

import json

import numpy as np
import onnx
import pytest
from support.graphs import normal
from support.onnx_models import parsed
from support.programs import matmul
from typer.testing import CliRunner

import tenloom
from tenloom.classic import tvm
from tenloom.classic.tvm import auto_scheduler, autotvm, relay, te, topi
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.cli.main import app
from tenloom.search.pools import Station

TARGET = "opencl -max_shared_memory_per_block=49152"
FAULTING = 32


def test_relay_builds_for_a_graph_executor(tmp_path):
    x, w, data, weight = relay.var("x", shape=(3, 20)), relay.var("w", shape=(7, 20)), normal(3, 20), normal(7, 20)
    library = relay.build(relay.Function([x, w], relay.nn.relu(relay.nn.dense(x, w))), TARGET, params={"w": weight})
    library.export_library(tmp_path / "net.tar")
    for each in (library, tvm.runtime.load_module(tmp_path / "net.tar")):
        assert "__kernel" in each.imported_modules[0].get_source()
        module = graph_executor.GraphModule(each["default"](tvm.opencl()))
        module.set_input("x", tvm.nd.array(data, tvm.opencl()))
        module.run()
        np.testing.assert_allclose(module.get_output(0).numpy(), np.maximum(data @ weight.T, 0), atol=1e-5)
    assert module.benchmark(tvm.opencl(), repeat=1, number=1).mean > 0


def test_topi_cuda_schedules_for_the_current_target():
    x = te.placeholder((9, 40))
    output = topi.nn.softmax(x)
    with tvm.target.Target(TARGET):
        schedule = topi.cuda.schedule_softmax([output])
    tenloom.check(tvm.build(schedule, [x, output], TARGET))


@autotvm.template("tests/gpu_auto/matmul")
def threaded(n):
    a, b, c = matmul(n, n, n)
    cfg = autotvm.get_config()
    cfg.define_knob("threads", [8, 4096, FAULTING, 16])
    if cfg["threads"].val == FAULTING:
        c = te.compute((n, n), lambda i, j: a[i, (b[i, j] + 1e6).astype("int32")])
    s = te.create_schedule(c.op)
    block, thread = s[c].split(s[c].fuse(*c.op.axis), cfg["threads"].val)
    s[c].bind(block, te.thread_axis("blockIdx.x"))
    s[c].bind(thread, te.thread_axis("threadIdx.x"))
    return s, [a, b, c]


@pytest.mark.slow
def test_autotvm_refuses_too_many_threads_and_replaces_a_worker_after_a_fault(monkeypatch):
    def watched(station, *args):
        fresh.append(not station.holds(args[0].token))
        return run(station, *args)

    fresh, run = [], Station.run
    monkeypatch.setattr(Station, "run", watched)
    task, results = autotvm.task.create("tests/gpu_auto/matmul", (64,), TARGET), []
    runner = autotvm.LocalRunner(number=1, cooldown_interval=0, timeout=120)
    options = autotvm.measure_option(autotvm.LocalBuilder(timeout=120), runner)
    autotvm.tuner.GridSearchTuner(task).tune(4, options, callbacks=[lambda _, inputs, found: results.extend(found)])
    assert [each.error_no == 0 for each in results] == [True, False, False, True]
    assert fresh[-2:] == [False, True]


@auto_scheduler.register_workload
def gpu_auto_product(n):
    return list(matmul(n, n, n))


def test_the_auto_scheduler_tunes_the_gpu_rules(tmp_path):
    task, log = auto_scheduler.SearchTask(gpu_auto_product, (24,), target=TARGET), str(tmp_path / "log.json")
    runner = auto_scheduler.LocalRunner(timeout=120, min_repeat_ms=0)
    callbacks = [auto_scheduler.RecordToFile(log)]
    task.tune(auto_scheduler.TuningOptions(num_measure_trials=2, runner=runner, measure_callbacks=callbacks, verbose=0))
    tenloom.check(tvm.build(*task.apply_best(log), TARGET))
    assert "__global__" in task.print_best(log, print_mode="cuda")


def test_the_command(tmp_path):
    def run(*words):
        result = CliRunner().invoke(app, list(map(str, words)))
        assert result.exit_code == 0, result.output
        return result.stdout

    onnx.save(parsed("net (float[3, 40] x) => (float[3, 40] y) { y = Softmax(x) }"), source := tmp_path / "net.onnx")
    run("compile", source, "--target", TARGET, "-o", tmp_path / "net.tlm")
    assert tenloom.load(tmp_path / "net.tlm")._program.gpu.kind == "opencl"
    run("view", source, "--target", TARGET, "-o", tmp_path / "net.html")
    line = json.loads(run("bench", "matmul", "--shape", "20x24x28", "--target", TARGET, "--turns", 1, "--json"))
    assert line["error"] < 1e-5
