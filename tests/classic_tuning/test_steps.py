"""Replay of the auto-scheduler's steps. The stored log is in the form that classic TVM writes."""

from pathlib import Path

import numpy as np
import pytest
from support.classic_tuning import RANDOM, assert_computes, assert_schedules

from tenloom import interp, te
from tenloom.classic import tvm
from tenloom.classic.tvm import auto_scheduler
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.testing import auto_scheduler as samples

LOG = Path(__file__).with_name("auto_scheduler_classic.json")


@auto_scheduler.register_workload("tests/scaled")
def scaled(n, m, depth):
    a, b, k = (
        te.placeholder((n, depth), name="A"),
        te.placeholder((depth, m), name="B"),
        te.reduce_axis((0, depth), "k"),
    )
    twice = te.compute(a.shape, lambda i, j: a[i, j] * 2, "twice")
    free = {"layout_free_placeholders": [b]}
    return [a, b, te.compute((n, m), lambda i, j: te.sum(twice[i, k] * b[k, j], k), "C", attrs=free)]


def expected(a, b):
    return 2 * a @ b


def test_the_stored_log_has_every_kind_of_step():
    kinds = {step[0] for inp, _ in auto_scheduler.load_records(LOG) for step in inp.state.transform_steps}
    assert " ".join(sorted(kinds)) == "AN CA CHR CHW CI CR FFSP FSP FU PR RE RF SA SP"


@pytest.mark.parametrize("sizes", [(32, 48, 24), (3, 2, 100)])
@pytest.mark.parametrize("layout", [0, 1])
def test_steps_for_a_cpu(sizes, layout):
    task = auto_scheduler.SearchTask("tests/scaled", sizes, target="llvm")
    schedule, args = task.apply_best(LOG, layout_rewrite_option=layout)
    assert_schedules(schedule, args, expected)
    assert ("layout_transform" in str(schedule)) == (layout == 1 and sizes[0] == 32)
    assert "parallel" in task.print_best(LOG)


def test_steps_for_a_gpu():
    schedule, args = auto_scheduler.SearchTask("tests/scaled", (8, 8, 4), target="cuda").apply_best(LOG)
    function = tvm.lower(schedule, args)["main"]
    assert "threadIdx.x" in str(function)
    assert_computes(lambda *arrays: interp.interpret(function, *arrays), [arg.shape for arg in args], expected)


def test_a_smaller_workloads_record_serves_only_when_asked():
    task = auto_scheduler.SearchTask("tests/scaled", (64, 48, 24), target="llvm")
    with pytest.raises(RuntimeError, match="Cannot find any valid schedule"):
        task.apply_best(LOG)
    assert_schedules(*task.apply_best(LOG, include_compatible=True), expected)


def test_the_caller_may_pack_an_input():
    dag, state = samples.get_tiled_matmul()
    schedule, args = dag.apply_steps_from_state(state, auto_scheduler.LayoutRewriteOption.REWRITE_FOR_PRE_TRANSFORMED)
    assert list(args[1].shape) == [4, 8, 4, 4, 512]
    a, b = RANDOM.integers(-3, 4, (2, 512, 512)).astype("float32")
    c = np.full_like(a, np.nan)
    tvm.build(schedule, args)(a, b.T.reshape(4, 8, 4, 4, 512).copy(), c)
    np.testing.assert_array_equal(c, a @ b)


def test_a_state_is_built_by_hand_logged_and_measured():
    task = auto_scheduler.SearchTask(samples.matmul_auto_scheduler_test, (30, 16, 7), target="llvm")
    state, c = task.compute_dag.get_init_state(), task.compute_dag.tensors[2]
    cache = state.cache_write(c, "global")
    outer, inner = state.split(c, state[c].iters[0], [4])
    before = state.copy()
    state.compute_at(cache, c, outer)
    assert [outer.range.extent, inner.range.extent, state.parallel(c, outer).annotation] == [8, 4, 3]
    assert state.transform_steps == [["CHW", 2, "global"], ["SP", 3, 0, 30, [4], 1], ["CA", 2, 3, 0], ["AN", 3, 0, 3]]
    assert before != state
    assert before[c].iters[0] == outer

    inputs = [auto_scheduler.MeasureInput(task, each) for each in (state, State([["CI", 2]]))]
    results = auto_scheduler.LocalRunner(min_repeat_ms=0).run(inputs, auto_scheduler.LocalBuilder().build(inputs))
    assert [result.error_no for result in results] == [0, 2]
    assert results[0].costs[0].value > 0
    auto_scheduler.save_records("log", inputs, results)
    assert auto_scheduler.RecordReader("log").read_lines(1)[0][0].state == state


@pytest.mark.parametrize("step", [["SP", 9, 0, 4, [2], 1], ["AN", 2, -1, 1], ["FSP", 2, 0, 0, 1], ["PR", 2, 0, "x"]])
def test_a_step_that_does_not_fit_is_named(step):
    dag = auto_scheduler.ComputeDAG(samples.matmul_auto_scheduler_test(4, 4, 4))
    with pytest.raises(ValueError, match=f"step 0, .'{step[0]}'"):
        dag.apply_steps_from_state(State([step]))


def test_a_dag_describes_itself():
    dag = auto_scheduler.ComputeDAG(scaled(2, 3, 5))
    assert dag.flop_ct == 2 * 5 + 2 * 2 * 3 * 5
    assert str(dag).splitlines()[::3] == ["A = PLACEHOLDER [2, 5]", "C(i, j) += twice[i, k] * B[k, j]"]
