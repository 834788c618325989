"""Both classic logs: their lines, how they are saved by people, and which record is applied."""

import io
import json
from pathlib import Path

import pytest
from support import classic_tuning as checks

from tenloom.classic import tvm
from tenloom.classic.tvm import auto_scheduler, autotvm, relay
from tenloom.classic.tvm.testing import auto_scheduler as workloads
from tenloom.classic.tvm.testing import autotvm as templates

HERE = Path(__file__).parent
ARM, X86 = "llvm -mtriple=aarch64-linux-gnu", "llvm -mtriple=x86_64-linux-gnu"


class AutoTVM:
    load = staticmethod(autotvm.record.load_from_file)

    @staticmethod
    def line(cost, mark, target="llvm -keys=cpu -link-params=0", error=0):
        knobs = [["tile_y", "sp", [64 // mark, mark]], ["tile_x", "sp", [-1, 8]]]
        task = [target, "testing/matmul", [64, 64, 64, "float32"], {}]
        config = {"index": 0, "code_hash": None, "entity": knobs}
        return json.dumps({"input": task, "config": config, "result": [[cost], error, 1, 2.5], "version": 0.2})

    @staticmethod
    def chosen(records, target="llvm"):
        config = autotvm.apply_history_best(records).query(target, ("testing/matmul", 64, 64, 64, "float32"))
        return None if config.is_fallback else config["tile_y"].size[1]


class AutoScheduler:
    load = staticmethod(auto_scheduler.load_records)
    key = '["matmul_auto_scheduler_test", 64, 64, 64]'

    @classmethod
    def line(cls, cost, mark, target="llvm -keys=cpu -link-params=0", error=0):
        steps = [["SP", 2, 0, 64, [mark], 1]]
        return json.dumps({"i": [[cls.key, target], [[], steps]], "r": [[cost], error, 1, 2], "v": "v0.2"})

    @classmethod
    def chosen(cls, records, target="llvm"):
        state = auto_scheduler.ApplyHistoryBest(records).query(target, cls.key)
        return state and state.transform_steps[0][4][0]


@pytest.fixture(params=[AutoTVM, AutoScheduler])
def log(request):
    return request.param


def saved(*lines, end="\n"):
    Path("log").write_bytes(end.join(lines).encode())
    return "log"


def test_the_best_is_found_however_the_records_are_given(log):
    path = saved(log.line(0.3, 2), log.line(0.1, 4), log.line(0.2, 8), log.line(0.01, 16, error=5))
    opened = io.StringIO(Path(path).read_text())
    for records in (path, Path(path), [path, path], opened, list(log.load(path)), log.load(path), [log.load(path)]):
        assert log.chosen(records) == 4
    assert log.chosen(None) is None


def test_another_machines_record_is_not_applied(log):
    path = saved(log.line(0.1, 2, ARM), log.line(0.2, 4, X86), log.line(0.01, 8, "cuda"))
    assert [log.chosen(path, target) for target in (ARM, X86, "cuda", "opencl -keys=opencl")] == [2, 4, 8, None]
    assert log.chosen(saved(log.line(0.1, 2, f"{ARM} -mfloat-abi=hard -libs=cblas")), ARM) == 2
    path = saved(log.line(0.1, 2, "llvm -device=arm_cpu"), log.line(0.2, 4), log.line(0.3, 8, "llvm -model=m"))
    assert [log.chosen(path, target) for target in ("llvm -device=arm_cpu", "llvm", "llvm -model=m")] == [2, 4, 8]


def test_apply_best_prefers_the_tasks_target_and_warns_of_another():
    task = auto_scheduler.SearchTask(workloads.matmul_auto_scheduler_test, (64, 64, 64), target=X86)
    assert "split(i, 4)" in task.print_best(saved(AutoScheduler.line(0.1, 2, ARM), AutoScheduler.line(0.2, 4, X86)))
    with pytest.warns(UserWarning, match="has no record for"):
        task.apply_best(saved(AutoScheduler.line(0.1, 2, ARM)))


@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n  \n", "\n# a note\n"])
def test_a_log_reads_the_same_however_it_was_saved(log, end):
    assert log.chosen(saved("\ufeff" + log.line(0.1, 2), log.line(0.2, 4), "", end=end)) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:70],
        lambda line: "[1, 2]",
        lambda line: "[" * 100_000,
        lambda line: line.replace("[[0.01]", "[[NaN]"),
        lambda line: line.replace("[[0.01]", "[[]"),
        lambda line: line.replace("llvm", "punchcard"),
        lambda line: line.replace('"SP"', '"XX"').replace('"sp"', '"xx"'),
        lambda line: line.replace("0.2}", "0.9}").replace("v0.2", "v0.9"),
    ],
)
def test_a_damaged_line_is_reported_by_number_and_the_rest_loads(log, damage):
    path = saved("# tuned", log.line(0.2, 2), damage(log.line(0.01, 8)), log.line(0.1, 4))
    with pytest.warns(UserWarning, match="log, line 3, is skipped"):
        assert log.chosen(path) == 4


def test_a_line_is_appended_after_a_torn_one():
    [(inp, result)] = AutoTVM.load(saved(AutoTVM.line(0.1, 4)))
    autotvm.callback.log_to_file(saved(AutoTVM.line(0.2, 2)[:50]))(None, [inp], [result])
    with pytest.warns(UserWarning, match="line 1"):
        assert AutoTVM.chosen("log") == 4


def test_autotvms_line_and_its_replay():
    task, target = templates.get_sample_task(64)
    line = autotvm.record.encode(
        autotvm.MeasureInput(target, task, task.config_space.get(9)), autotvm.MeasureResult((0.5,), 0, 0.8, 17.5)
    )
    assert line == (
        '{"input": ["llvm -keys=cpu", "testing/matmul", [64, 64, 64, "float32"], {}], "config": {"index": 9, '
        '"code_hash": null, "entity": [["tile_y", "sp", [-1, 4]], ["tile_x", "sp", [-1, 2]]]}, '
        '"result": [[0.5], 0, 0.8, 17.5], "version": 0.2, "tvm_version": "0.18.0"}'
    )
    assert autotvm.record.encode(*autotvm.record.decode(line)) == line
    with autotvm.apply_history_best(saved(AutoTVM.line(0.1, 16))):
        schedule, args = templates.matmul(64, 64, 64, "float32")
    assert [how.factor for how in schedule[args[2]].relations] == [16, 8]
    checks.assert_schedules(schedule, args)


@pytest.mark.parametrize(
    ("log", "distil"),
    [(AutoTVM, autotvm.record.pick_best), (AutoScheduler, auto_scheduler.measure_record.distill_record_file)],
)
def test_distilling_keeps_what_the_output_held(log, distil):
    distil(saved(log.line(0.2, 2), log.line(0.1, 4), log.line(0.1, 8, "cuda")), "best")
    distil(saved(log.line(0.15, 16)), "best")
    assert (len(list(log.load("best"))), log.chosen("best"), log.chosen("best", "cuda")) == (2, 4, 8)


def test_a_build_says_when_no_record_is_for_its_kernels():
    context = tvm.transform.PassContext(config={"relay.backend.use_auto_scheduler": True})
    applied = auto_scheduler.ApplyHistoryBest(saved(AutoScheduler.line(0.1, 2)))
    with applied, context, pytest.warns(UserWarning, match="none of these 1 records"):
        checks.assert_runs_two_layers(relay.build(checks.two_layers(), "llvm", params=checks.WEIGHTS))


def test_the_first_releases_logs_still_apply():
    task = auto_scheduler.SearchTask(workloads.matmul_auto_scheduler_test, (37, 29, 53), target="llvm")
    [(inp, _)] = auto_scheduler.load_records(HERE / "auto_scheduler_format_1.json")
    checks.assert_schedules(*task.compute_dag.apply_steps_from_state(inp.state))
    [(inp, _)] = autotvm.record.load_from_file(HERE / "autotvm_format_1.log")
    [kernel, _] = autotvm.task.extract_from_program(checks.two_layers(), checks.WEIGHTS, "llvm")
    assert (inp.task.workload, inp.config._record.workload) == (kernel.workload, kernel._kernel.workload)
    checks.assert_schedules(
        kernel._space.schedule(inp.config._record), kernel._space.args, lambda x, u: (x @ u.T).clip(0)
    )
