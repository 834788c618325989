"""The auto-scheduler's and MetaSchedule's searches."""

import collections
import pickle

import numpy as np
import pytest
from support import classic_tuning as checks
from support.classic_tuning import assert_computes, assert_schedules
from support.tuning import matmul

from tenloom import interp, te
from tenloom.classic import tvm
from tenloom.classic.tvm import auto_scheduler, relay, topi
from tenloom.classic.tvm import meta_schedule as ms
from tenloom.classic.tvm.testing import auto_scheduler as samples

auto_scheduler.register_workload("tests/matmul", matmul)


def product(*sizes):
    return auto_scheduler.SearchTask(samples.matmul_auto_scheduler_test, sizes or (37, 29, 53), target="llvm")


def options(trials, log="log", **more):
    return auto_scheduler.TuningOptions(trials, verbose=0, measure_callbacks=[auto_scheduler.RecordToFile(log)], **more)


def test_a_search_is_logged_resumed_and_applied():
    task = product()
    task.tune(options(3, runner=auto_scheduler.LocalRPCMeasureContext(repeat=2).runner))
    resumed = auto_scheduler.SketchPolicy(task, init_search_callbacks=[auto_scheduler.PreloadMeasuredStates("log")])
    task.tune(options(5), resumed)
    trials = list(auto_scheduler.load_records("log"))
    assert [(result.error_no, len(result.costs)) for _, result in trials] == [(0, 2)] * 3 + [(0, 1)] * 5
    assert len({inp.state._record.program for inp, _ in trials}) >= 5
    for inp, _ in trials[:2]:
        assert_schedules(*task.compute_dag.apply_steps_from_state(inp.state))
    assert_schedules(*task.apply_best("log"))
    assert task.print_best("log").count("def apply_steps(s)") == 1


def test_registered_buffers_are_checked_against_and_saved():
    task = auto_scheduler.create_task("tests/matmul", (5, 9, 7, "uint8", "int32"), "llvm")
    a, b = (checks.RANDOM.integers(0, 256, shape, "uint8") for shape in [(5, 7), (7, 9)])
    first = options(2, working_dir="saved")
    for name, array in zip("ABC", [a, tvm.nd.array(b), a.astype("int32") @ b + 1], strict=True):
        first.register_buffer(name, array)
    with pytest.raises(RuntimeError, match="gave the right result"):
        auto_scheduler.auto_schedule(task, tuning_options=first)
    with pytest.warns(UserWarning, match="and should be"):
        task.tune(options(1, working_dir="saved"))
    task.tune(options(1, working_dir="saved", check_correctness=False))
    assert [result.error_no for _, result in auto_scheduler.load_records("log")] == [5, 5, 5, 0]


def test_with_no_trials_the_default_is_returned():
    assert_schedules(*auto_scheduler.auto_schedule(product()))


def test_a_registered_task_can_be_sent_to_another_process():
    task = pickle.loads(pickle.dumps(product()))
    assert (task.workload_key, str(task.compute_dag)) == (product().workload_key, str(product().compute_dag))


def test_a_model_ranks_states_and_is_saved():
    task = product(64, 64, 64)
    states = auto_scheduler.SketchPolicy(task, params={"sample_init_min_population": 14}).sample_initial_population()
    costs = [1 + state._record.choices["0.unroll"] for state in states]
    model, loaded = auto_scheduler.XGBModel(), auto_scheduler.XGBModel()
    results = [auto_scheduler.MeasureResult([cost], 0, "", 1, 1) for cost in costs]
    model.update([auto_scheduler.MeasureInput(task, state) for state in states], results)
    model.save("model")
    loaded.load("model")
    assert costs[np.argmax(loaded.predict(task, states))] == min(costs)


@pytest.mark.parametrize(
    ("how", "counts"),
    [
        ({"strategy": "round-robin"}, [2, 2]),
        ({"task_weights": [0, 1]}, [1, 3]),
        ({"objective_func": lambda costs: costs[0]}, [3, 1]),
    ],
)
def test_a_budget_is_shared(how, counts):
    tasks = [product(), product(20, 48, 16)]
    latency = auto_scheduler.task_scheduler.LogEstimatedLatency("latency")
    scheduler = auto_scheduler.TaskScheduler(tasks, callbacks=[latency], **how)
    scheduler.tune(options(4, num_measures_per_round=1), "sketch.random")
    spent = collections.Counter(inp.task.workload_key for inp, _ in auto_scheduler.load_records("log"))
    assert [spent[task.workload_key] for task in tasks] == counts
    assert np.loadtxt("latency", usecols=5).tolist() == [1, 2, 3, 4]


def test_a_model_uses_its_records_only_under_the_option():
    mod = checks.two_layers()
    auto_scheduler.TaskScheduler(*auto_scheduler.extract_tasks(mod, checks.WEIGHTS, "llvm")).tune(options(3))
    for on in (False, True):
        context = tvm.transform.PassContext(3, config={"relay.backend.use_auto_scheduler": on})
        with auto_scheduler.ApplyHistoryBest("log"), context:
            library = relay.build(mod, "llvm", params=checks.WEIGHTS)
        assert [each is not None for each in checks.records_used(library)] == [on, on]
    checks.assert_runs_two_layers(library)


def test_traces_are_sampled_from_a_function():
    def sample(sch):
        i, j, k = sch.get_loops("C")
        outer, inner = sch.split(j, sch.sample_perfect_tile(j, 2, 4))
        sch.reorder(i, outer, k, inner)
        if sch.get(sch.sample_categorical([0, 1, 2], [0.5, 0.5, 0])):
            sch.vectorize(inner)

    function = te.create_prim_func(args := matmul(5, 12, 7))
    assert ms.compile_tir(ms.database.MemoryDatabase(), function, "llvm") is None
    ms.tune_tir(function, "llvm", "work", 99, space=ms.space_generator.ScheduleFn(sample), strategy="replay-trace")
    database = ms.database.JSONDatabase(work_dir="work")
    decisions = [list(each.trace.decisions.values()) for each in database.get_all_tuning_records()]
    assert sorted(decisions) == sorted([[12 // inner, inner], lanes] for inner in (1, 2, 3, 4) for lanes in (0, 1))
    schedule = ms.tir_integration.compile_tir(database, tvm.IRModule({"main": function}), "llvm")
    assert_computes(tvm.build(schedule.mod), [arg.shape for arg in args], np.matmul)


def test_the_rules_schedule_any_function_of_blocks():
    x, w = te.placeholder((1, 3, 9, 12)), te.placeholder((8, 3, 3, 3))
    args = [x, w, topi.nn.relu(topi.nn.conv2d_nchw(x, w, 1, 1, 1) + 1)]
    function = te.create_prim_func(args)
    database = ms.tune_tir(function, "llvm", "work", 3, database="memory")
    assert len(database.get_all_tuning_records()) == 3
    schedule = ms.compile_tir(database, function, "llvm")
    assert "sch.vectorize" in str(schedule.trace)

    def expected(x, w):
        return np.maximum(topi.testing.conv2d_nchw_python(x, w, 1, 1) + 1, 0)

    assert_computes(tvm.build(schedule.mod), [arg.shape for arg in args], expected)


def test_the_rules_for_a_gpu_give_each_element_a_thread():
    with tvm.target.Target("cuda"):
        [schedule] = ms.space_generator.PostOrderApply().generate_design_space(
            te.create_prim_func(args := matmul(5, 7, 3))
        )
    function = tvm.lower(schedule.mod)["main"]
    assert "threadIdx.x" in str(function)
    assert_computes(lambda *arrays: interp.interpret(function, *arrays), [arg.shape for arg in args], np.matmul)


def test_a_model_is_tuned_into_a_database():
    mod = checks.two_layers()
    assert [each.weight for each in ms.relay_integration.extract_tasks(mod, "llvm", checks.WEIGHTS)] == [1, 1]
    database = ms.relay_integration.tune_relay(mod, checks.WEIGHTS, "llvm", "work", 3)
    library = ms.relay_integration.compile_relay(database, mod, "llvm", checks.WEIGHTS)
    winners = [record.trace for record in database._records if record.winner]
    assert [each.trace in winners for each in checks.records_used(library)] == [True, True]
    checks.assert_runs_two_layers(library)


def test_a_sampled_schedule_is_committed_and_found_again(tmp_path):
    from tvm import meta_schedule as ms

    def sample(sch):
        i = sch.get_loops("Y")[0]
        sch.split(i, sch.sample_perfect_tile(i, 2))

    x = tvm.te.placeholder((12,), name="X")
    function = tvm.te.create_prim_func([x, tvm.te.compute((12,), lambda i: x[i] + 1, name="Y")])
    database = ms.database.create("json", work_dir=tmp_path)
    sampled = [ms.TuneContext(function, space_generator=sample, rand_state=at).generate_design_space() for at in (1, 5)]
    [slow], [fast] = sampled
    assert str(slow.trace) != str(fast.trace)
    for sch, seconds in ((slow, [2.0]), (fast, [0.5, 1.5]), (slow, [3.0])):
        database.commit_tuning_record(ms.database.TuningRecord(sch.trace, database.commit_workload(function), seconds))
    found = ms.compile_tir(ms.database.JSONDatabase(work_dir=tmp_path), function, "llvm")
    tvm.ir.assert_structural_equal(found.mod, fast.mod)
