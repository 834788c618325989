"""Logs for any target, the templates that they name, and what programs ask of states and tasks."""

import importlib
import json
import pickle

import numpy as np
import pytest
from support.classic_tuning import assert_schedules

from tenloom import te
from tenloom.classic import tvm
from tenloom.classic.tvm import auto_scheduler, autotvm

ENTITIES, RESULT = [["tile", "sp", [-1, 4]]], [[0.001], 0, 1.0, 1.5e9]


@pytest.mark.parametrize(
    "target",
    [
        "ext_dev -device=vta -keys=vta,cpu -model=sim_1x16_i8w8a32_15_15_18_17",
        "rocm -model=gfx900 -libs=miopen",
        "llvm -device=arm_cpu -model=bcm2837 -target=armv7l-linux-gnueabihf -mattr=+neon",
        "cuda -model=1080ti -mcpu=sm_61",
    ],
)
def test_a_line_of_either_format_loads_whatever_its_target(target):
    old = {"i": [target, "t", [8], {}, ["t", 8], {"i": 3, "t": "direct", "c": None, "e": ENTITIES}], "r": RESULT}
    new = {"input": [target, "t", [8], {}], "config": {"index": 3, "entity": ENTITIES}, "result": RESULT}
    for line in (old | {"v": 0.1}, new | {"version": 0.2}):
        inp, result = autotvm.record.decode(json.dumps(line))
        assert f"-model={inp.target.model}" in target
        assert autotvm.apply_history_best([(inp, result)]).query(inp.target, ("t", 8))["tile"].size == [-1, 4]


def test_the_blocked_convolution_takes_plain_operands():
    operands = ("TENSOR", (1, 3, 5, 5), "float32"), ("TENSOR", (4, 3, 1, 1), "float32")
    task = autotvm.task.create("conv2d_NCHWc.x86", (*operands, 1, 0, 1, "NCHW", "NCHW", "float32"), "llvm")
    assert_schedules(
        *task.instantiate(task.config_space.get(0)), lambda x, w: np.einsum("nchw,ocij->nhwo", x, w)[:, None]
    )
    with pytest.raises(ValueError, match="not a part of the range"):
        task.config_space.subrange_length(2, 1)


def test_the_accelerators_templates():
    vta = importlib.import_module("vta")
    operands = ("TENSOR", (1, 2, 8, 8, 1, 16), "int8"), ("TENSOR", (2, 2, 3, 3, 16, 16), "int8")
    args = *operands, (1, 1), (1, 1), (1, 1), "NCHW1n16c", "int32"
    assert autotvm.task.create("conv2d_packed.vta", args, vta.get_env().target).flop >= 2 * 32 * 32 * 64 * 9


def doubled(**options):
    x = te.placeholder((4, 4), name="X")
    return x, te.compute((4, 4), lambda i, j: 2 * x[i, j], name="Y", **options)


def test_a_dag_keeps_a_schedules_caches():
    x, y = doubled()
    z = te.compute((4, 4), lambda i, j: x[i, j] + y[i, j], name="Z")
    schedule = te.create_schedule(z.op)
    schedule.cache_read(x, "local", [y])
    schedule.cache_read(x, "local", [z])
    dag = auto_scheduler.ComputeDAG(schedule)
    assert [op.name for op in dag.get_init_state().stage_ops] == ["X", "X.d.local", "X.local", "Y", "Z"]
    assert_schedules(*dag.apply_steps_from_state(dag.get_init_state()), lambda x: 3 * x)


def test_bounds_inside_the_attaching_loop():
    x, y = doubled(attrs={"FLOP": 99})
    dag = auto_scheduler.ComputeDAG([x, y])
    state = dag.get_init_state()
    cache = state.cache_read(x, "global", [y])
    state.compute_at(cache, y, state[y].iters[0])
    assert [each.range.extent.value for each in dag.infer_bound_from_state(state)[cache].iters] == [1, 4]
    assert ([each.compute_at for each in state.stages], dag.flop_ct) == ([0, 2, 0], 99)


def test_an_input_is_replaced_only_on_request():
    def task(value, **options):
        dag, inputs = auto_scheduler.ComputeDAG(doubled()), {"X": tvm.nd.array(np.full((4, 4), value, "float32"))}
        return auto_scheduler.SearchTask(compute_dag=dag, target="llvm", task_inputs=inputs, **options)

    key = task(1).workload_key
    with pytest.raises(ValueError, match="task_inputs_overwrite=True"):
        task(2)
    task(2, task_inputs_overwrite=True)
    assert auto_scheduler.search_task.get_task_input_buffer(key, "X").numpy()[0, 0] == 2


def test_a_registered_workload_goes_through_pickle():
    registry = auto_scheduler.workload_registry
    key = registry.make_workload_key(registry.register_workload(doubled), ())
    stored = pickle.dumps(registry.serialize_workload_registry_entry(key))
    del registry.WORKLOAD_FUNC_REGISTRY["doubled"]
    registry.deserialize_workload_registry_entry(pickle.loads(stored))
    assert auto_scheduler.ComputeDAG(key).flop_ct == 16


@pytest.mark.parametrize("cached", [False, True])
def test_a_task_of_a_dag_goes_through_pickle_and_registers_itself(cached):
    x, y = doubled()
    schedule = te.create_schedule(y.op)
    schedule.cache_read(x, "local", [y])
    dag = auto_scheduler.ComputeDAG(schedule if cached else [x, y])
    task = auto_scheduler.SearchTask(compute_dag=dag, workload_key=f"pickled {cached}", target="llvm")
    loaded = pickle.loads(pickle.dumps(task)).compute_dag
    assert task.workload_key in auto_scheduler.workload_registry.WORKLOAD_FUNC_REGISTRY
    assert str(loaded.get_init_state()) == str(dag.get_init_state())
    assert_schedules(*loaded.apply_steps_from_state(loaded.get_init_state()), lambda x: 2 * x)


def small_task():
    return auto_scheduler.SearchTask(compute_dag=auto_scheduler.ComputeDAG(doubled()), target="llvm")


def trials(count):
    return auto_scheduler.TuningOptions(count, measure_callbacks=[auto_scheduler.RecordToFile("log")], verbose=0)


def test_a_task_scheduler_spends_every_trial_on_an_exhausted_space():
    task = small_task()
    auto_scheduler.TaskScheduler([task], callbacks=[]).tune(trials(3), [auto_scheduler.EmptyPolicy(task)])
    assert [result.error_no for _, result in auto_scheduler.load_records("log")] == [0, 0, 0]


def test_the_state_of_a_sketch_rule_is_measured():
    def split(policy, state, stage):
        state.split(stage, state[stage].iters[1], [3])
        return [[state.state_object, -1]]

    task, kind = small_task(), auto_scheduler.PreloadCustomSketchRule
    rule = kind(lambda policy, state, stage: kind.APPLY_AND_SKIP_REST, split)
    task.tune(trials(2), auto_scheduler.SketchPolicy(task, init_search_callbacks=[rule]))
    _, (inp, result) = auto_scheduler.load_records("log")
    schedule, args = task.compute_dag.apply_steps_from_state(inp.state)
    assert (result.error_no, schedule[args[1]].relations[0].factor.value) == (0, 3)
    assert_schedules(schedule, args, lambda x: 2 * x)
