"""An option of a classic tuner does its job, or a warning says that it has none."""

import numpy as np
import pytest
from support.classic_tuning import assert_schedules
from support.tuning import matmul

import tenloom
from tenloom.classic.tuning import hints
from tenloom.classic.tvm import auto_scheduler, autotvm
from tenloom.classic.tvm.autotvm.graph_tuner import DPTuner
from tenloom.search import strategies

auto_scheduler.register_workload("hints/matmul", matmul)


@pytest.fixture(autouse=True)
def nothing_said(monkeypatch):
    monkeypatch.setattr(hints, "_said", set())


@autotvm.template("hints/knob")
def knob():
    autotvm.get_config().define_knob("size", list(range(99)))
    return tenloom.te.create_schedule((args := matmul(2, 2, 2))[-1].op), args


def product(target="llvm", **options):
    return auto_scheduler.SearchTask("hints/matmul", (200, 192, 160), target=target, **options)


def steps(task):
    return auto_scheduler.auto_schedule(task)[0].trace.as_json()


@pytest.mark.parametrize(
    ("call", "option"),
    [
        (lambda: auto_scheduler.TaskScheduler([product()], alpha=0.5, beta=2), "TaskScheduler: alpha=0.5"),
        (lambda: auto_scheduler.XGBModel(0, 7), "num_warmup_sample=7"),
        (lambda: auto_scheduler.SketchPolicy(product(), params={"eps_greedy": 0.5}), "eps_greedy=0.5"),
        (lambda: auto_scheduler.LocalRPCMeasureContext(n_parallel=4), "n_parallel=4"),
        (lambda: product().tune(auto_scheduler.TuningOptions(), adaptive_training=True), "adaptive_training=True"),
        (lambda: steps(product(task_inputs={"Z": np.ones(3)})), "task_inputs='Z'"),
        (lambda: steps(product(hardware_params=auto_scheduler.HardwareParams(2, 128))), "vector_unit_bytes=128"),
        (lambda: autotvm.tuner.XGBTuner(autotvm.create("hints/knob", (), "llvm"), 8, "curve"), "feature_type='curve'"),
        (lambda: DPTuner(None, {}, [], [], "llvm").benchmark_layout_transform(min_exec_num=9), "min_exec_num=9"),
    ],
)
def test_an_option_with_no_effect_is_named_once(call, option):
    with pytest.warns(UserWarning, match=rf"{option} has no effect in Tenloom \(test_hints.py") as caught:
        call(), call()
    assert len(caught) == 1


def test_a_search_plans_for_its_hardware_params():
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=sandybridge"
    planned = steps(product(target, hardware_params=auto_scheduler.HardwareParams(target=target, vector_unit_bytes=16)))
    assert planned == steps(product(f"{target} -mattr=-avx")) != steps(product(target))
    serial = auto_scheduler.HardwareParams(target=f"{target} -num-cores=8", num_cores=1)
    assert "parallel" in str(steps(product(target)))
    assert "parallel" not in str(steps(product(f"{target} -num-cores=8", hardware_params=serial)))


def test_a_gpus_block_is_limited_by_hardware_params():
    hardware = auto_scheduler.HardwareParams(-1, 16, 64, 4096, 0, 64, 0, 32)
    limited = "cuda -max_num_threads=64 -max_shared_memory_per_block=4096"
    assert steps(product("cuda", hardware_params=hardware)) == steps(product(limited)) != steps(product("cuda"))


def test_what_is_planned_for_other_hardware_is_measured_and_applied_here():
    task = product(hardware_params=auto_scheduler.HardwareParams(100000, 16, 64, 0, 0, 0, 0, 0))
    task.tune(auto_scheduler.TuningOptions(1, verbose=0, measure_callbacks=[auto_scheduler.RecordToFile("log")]))
    schedule, args = task.apply_best("log")
    assert schedule.trace.as_json() == steps(task)
    assert_schedules(schedule, args)


@pytest.mark.parametrize(
    ("loss", "fitted"), [("reg", [1, 8, 0, 4]), ("rank", [1, 3, 0, 2]), ("rank-binary", [0, 1, 0, 1])]
)
def test_the_loss_decides_what_the_cost_model_is_fitted_to(loss, fitted, monkeypatch):
    seen = []

    def ranked(history, points, objective):
        seen.append(objective(np.array([1.0, 8, 0, 4])).tolist())
        return points

    monkeypatch.setattr(strategies, "_by_predicted_speed", ranked)
    tuner = autotvm.tuner.XGBTuner(task := autotvm.create("hints/knob", (), "llvm"), 12, loss_type=loss)
    inputs = [autotvm.MeasureInput(task.target, task, config) for config in tuner.next_batch(12)]
    tuner.update(inputs, [autotvm.MeasureResult((1,), 0, 1, 1)] * 12)
    tuner.next_batch(1)
    assert seen == [fitted]


def test_the_architecture_of_plain_cuda_targets_can_be_set():
    choose, before = autotvm.measure.measure_methods.set_cuda_target_arch, tenloom.Target("cuda").machine
    choose("sm_75")
    try:
        assert [tenloom.Target(each).machine.gpu.arch for each in ("cuda", "cuda -arch=sm_86")] == ["sm_75", "sm_86"]
        with pytest.raises(tenloom.TargetError, match="unknown CUDA architecture"):
            choose("sm_1")
    finally:
        choose(None)
    assert tenloom.Target("cuda").machine == before
