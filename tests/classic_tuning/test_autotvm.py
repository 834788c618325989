"""Templates, the four tuners, and tasks from `topi` and from models."""

import logging
from pathlib import Path

import numpy as np
import pytest
from support import classic_tuning as checks
from support.classic_tuning import assert_schedules, quickly
from support.needs import needs_package
from support.tuning import matmul

from tenloom import te, tir
from tenloom.classic import tvm
from tenloom.classic.tvm import autotvm, relay, topi
from tenloom.classic.tvm.autotvm.graph_tuner import DPTuner
from tenloom.classic.tvm.autotvm.measure import Builder, Runner
from tenloom.classic.tvm.testing import autotvm as samples
from tenloom.search.cluster import Cluster

tuners = autotvm.tuner


def tuned(task, trials, tuner=tuners.GridSearchTuner, options=None, callbacks=()):
    tuner(task).tune(trials, options or quickly(), callbacks=[autotvm.callback.log_to_file("log"), *callbacks])
    return list(autotvm.record.load_from_file("log"))


@autotvm.template("tests/faulty")
def faulty():
    cfg, (a, b, c) = autotvm.get_config(), matmul()
    cfg.define_knob("fault", ["none", "wrong", "refused", "raises", "crashes", "none either"])
    fault = cfg["fault"].val
    if fault == "wrong":
        c = te.compute(c.shape, lambda i, j, right=c: right[i, j] + (i + j == 40).astype("float32"))
    elif fault == "refused":
        cfg.raise_error("not this one")
    elif fault == "raises":
        raise KeyError("a slip")
    elif fault == "crashes":
        c = te.compute(c.shape, lambda i, j, right=c: right[i, j] + tir.call_extern("int32", "raise", 11))
    return te.create_schedule(c.op), [a, b, c]


def test_each_fault_costs_one_trial_and_has_its_number(capsys):
    task = autotvm.task.create("tests/faulty", (), "llvm")
    trials = tuned(task, 99, callbacks=[autotvm.callback.progress_bar(6, "[1]")])
    assert [(inp.config.index, result.error_no) for inp, result in trials] == list(enumerate([0, 5, 1, 2, 4, 0]))
    assert [len(trials[0][1].costs), trials[1][1].costs, task.flop] == [2, (1e9,), 2 * 37 * 29 * 53]
    assert "Progress: (6/6)" in capsys.readouterr().out
    with autotvm.apply_history_best("log"):
        assert_schedules(*faulty())


def test_ctrl_c_keeps_the_finished_trials():
    def interrupt(tuner, inputs, results):
        if inputs[0].config.index == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tuned(samples.get_sample_task(8)[0], 9, callbacks=[interrupt])
    assert [inp.config.index for inp, _ in autotvm.record.load_from_file("log")] == [0, 1, 2]


class Unbuilt(Builder):
    def build(self, inputs):
        return inputs


class Bowl(Runner):
    """The fastest configuration has tiles of 16 by 4."""

    def run(self, inputs, built):
        sizes = [[each.config[name].size[1] for name in ("tile_y", "tile_x")] for each in inputs]
        return [autotvm.MeasureResult((1 + np.abs(np.log2(each) - [4, 2]).sum(),), 0, 0, 0) for each in sizes]


MADE_UP = autotvm.measure_option(Unbuilt(), Bowl())


@pytest.mark.parametrize(
    "make",
    [
        tuners.GridSearchTuner,
        tuners.RandomTuner,
        lambda task: tuners.GATuner(task, pop_size=8),
        lambda task: tuners.XGBTuner(task, plan_size=12, loss_type="rank"),
    ],
)
def test_a_tuner_visits_each_valid_configuration_once_and_then_stops(make):
    task, _ = samples.get_sample_task()
    task.config_space.multi_filter(lambda knobs: knobs["tile_x"].size[1] < 64)
    tuner, monitor = make(task), autotvm.callback.Monitor()
    tuner.tune(999, MADE_UP, callbacks=[monitor])
    assert (sorted(tuner.visited), len(monitor.scores), tuner.has_next()) == (list(range(48)), 48, False)
    assert str(tuner.best_config) == "[('tile_y', [-1, 16]), ('tile_x', [-1, 4])],None,20"


def test_a_range_and_early_stopping():
    tuner = tuners.GridSearchTuner(samples.get_sample_task()[0], range_idx=(8, 30))
    tuner.tune(99, MADE_UP, early_stopping=3)
    assert sorted(tuner.visited) == list(range(8, 15))


def test_a_model_learns_from_a_loaded_history():
    task, _ = samples.get_sample_task()
    history = tuned(task, 64, options=MADE_UP)
    tuner = tuners.XGBTuner(task, plan_size=8)
    tuner.load_history(history)
    assert 20 in [config.index for config in tuner.next_batch(6)]


@autotvm.template("tests/marked")
def marked():
    cfg, (a, b, c) = autotvm.get_config(), matmul(5, 6, 7)
    schedule, loops = te.create_schedule(c.op), [*c.op.reduce_axis, *c.op.axis]
    cfg.define_reorder("order", loops, "all")
    cfg.define_annotate("marks", loops[1:], "try_unroll_vec")
    cfg["order"].apply(schedule, c, loops)
    cfg["marks"].apply(schedule, c, loops[1:], axis_lens=[5, 6], max_unroll=5, cfg=cfg)
    return schedule, [a, b, c]


def test_orders_and_marks_are_applied():
    task = autotvm.task.create("tests/marked", (), "llvm")
    schedule, args = task.instantiate(config := task.config_space.get(task.config_space.knob2point([2, 5])))
    assert (config.valid(), [loop.name for loop in schedule[args[2]].leaf_iter_vars]) == (True, ["i", "k", "j"])
    assert "unroll(5)" in str(schedule)
    assert_schedules(schedule, args)
    task.instantiate(config := task.config_space.get(6))
    assert config.errors == ["a loop of 6 steps is too long to unroll"]


def test_a_runner_of_ones_own_gets_libraries():
    class Loading(Runner):
        def run(self, inputs, built):
            for each in built:
                checks.assert_computes(
                    tvm.runtime.load_module(each.filename), [arg[0] for arg in each.arg_info], np.matmul
                )
            return samples.DummyRunner().run(inputs, built)

    assert len(tuned(samples.get_sample_task(6)[0], 2, options=autotvm.measure_option("local", Loading()))) == 2


def test_an_untuned_operator_warns_once_in_the_classic_words(caplog):
    rows = te.var("rows")
    x, y = te.placeholder((2, rows, 32)), te.placeholder((2, 5, 32))
    with caplog.at_level(logging.WARNING, "autotvm"), tvm.target.Target("llvm -device=arm_cpu"):
        for _ in range(2):
            topi.x86.schedule_batch_matmul([topi.x86.batch_matmul(x, y)])
    assert caplog.messages == [
        "Cannot find config for target=llvm -keys=arm_cpu,cpu -device=arm_cpu, workload=('batch_matmul.x86', "
        "('TENSOR', (2, rows, 32), 'float32'), ('TENSOR', (2, 5, 32), 'float32')). "
        "A fallback configuration is used, which may bring great performance regression."
    ]


def test_an_operator_of_topi_is_tuned_by_its_name():
    x, w = te.placeholder((37, 53)), te.placeholder((29, 53))
    trials = tuned(autotvm.task.create("dense_pack.x86", (x, w), "llvm"), 2)
    texts = []
    for inp, _ in trials:
        with autotvm.apply_history_best([(inp, _)]):
            schedule = topi.x86.schedule_dense_pack(out := topi.x86.dense_pack(x, w))
        assert_schedules(schedule, [x, w, out], lambda x, w: x @ w.T)
        texts.append(str(schedule))
    assert texts[0] == str(topi.generic.schedule_dense(topi.nn.dense(x, w))) != texts[1]


def test_a_compute_and_its_schedule_share_a_fallback():
    @autotvm.register_topi_compute("tests/halves")
    def doubled(cfg, x):
        cfg["width"] = autotvm.task.space.SplitEntity([-1, 3])
        return x * 2

    @autotvm.register_topi_schedule("tests/halves")
    def schedule(cfg, outs):
        cfg["width"].apply(made := te.create_schedule(outs[0].op), outs[0], outs[0].op.axis[0])
        return made

    out = doubled(x := te.placeholder((7,))) + 1
    assert_schedules(schedule([out]), [x, out], lambda x: 2 * x + 1)
    with pytest.raises(ValueError, match="do not come from the compute"):
        schedule([x + 1])


def test_a_models_kernels_are_tuned_and_relay_applies_them():
    mod = checks.two_layers()
    assert autotvm.task.extract_from_program(mod, checks.WEIGHTS, "llvm", ops=[relay.op.get("nn.conv2d")]) == []
    tasks = autotvm.task.extract_from_program(mod["main"], checks.WEIGHTS, "llvm", ops=[relay.op.get("nn.dense")])
    for task in tasks:
        trials = tuned(task, 2, tuners.RandomTuner)
        assert (trials[-2][0].config.index, trials[-1][1].error_no) == (0, 0)
    graph = DPTuner(mod, {}, "log", [], "llvm")
    graph.run()
    graph.write_opt_sch2record_file("best")
    with autotvm.apply_graph_best("best"):
        library = relay.build(mod, "llvm", params=checks.WEIGHTS)
    assert sorted(each.origin for each in checks.records_used(library)) == ["best:1", "best:2"]
    checks.assert_runs_two_layers(library)


def test_a_convolution_is_found_whatever_its_algorithm():
    x, weights = relay.var("x", shape=(1, 64, 28, 28)), relay.const(np.ones((64, 64, 3, 3), "float32"))
    function = relay.Function([x], relay.nn.conv2d(x, weights, padding=1))
    [task] = autotvm.task.extract_from_program(function, {}, "llvm", ops=[relay.op.get("nn.conv2d")])
    assert "conv2d" in task.name


def test_an_rpc_runner_measures_on_the_workers_that_have_its_key():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    task, _ = samples.get_sample_task(8)
    with needs_package("distributed").LocalCluster(
        n_workers=1, threads_per_worker=1, processes=True, resources={"board": 1}, **loopback
    ) as cluster:
        port = int(cluster.scheduler_address.rpartition(":")[2])

        def on(key):
            return autotvm.measure_option("local", autotvm.RPCRunner(key, "127.0.0.1", port, number=1, repeat=1))

        assert [result.error_no for _, result in tuned(task, 2, options=on("board"))] == [0, 0]
        with pytest.raises(tvm.TVMError, match=r"no worker .* phone"):
            tuned(task, 1, options=on("phone"))
    assert autotvm.RPCRunner("board", "tls://127.0.0.1", port).cluster == Cluster(f"tls://127.0.0.1:{port}", "board")


def test_a_local_session_loads_what_was_uploaded():
    args = matmul()
    Path("built").mkdir()
    tvm.build(te.create_schedule(args[2].op), args).export_library("built/k.tar")
    session = tvm.rpc.LocalSession()
    session.upload("built/k.tar")
    checks.assert_computes(session.load_module("k.tar"), [arg.shape for arg in args], np.matmul)
    assert (session.cpu(0), session.download("k.tar")) == (tvm.cpu(), Path("built/k.tar").read_bytes())
    with pytest.raises(ValueError, match="outside the session's folder"):
        session.upload(b"", "../k")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: autotvm.LocalBuilder(build_func="ndk"), "build_func"),
        (lambda: autotvm.LocalRunner(module_loader=print), "module_loader"),
        (lambda: autotvm.LocalRunner(number=0), "number is 0"),
        (lambda: autotvm.callback.log_to_file("log", "pickle"), "Nothing is pickled"),
        (lambda: autotvm.task.create("unheard of", (), "llvm"), "no template is named"),
        (lambda: samples.matmul(1, 1, 1, dtype="float32"), "takes no keywords"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
