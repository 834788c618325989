"""`tenloom.tune` and `tenloom tune`, as users call them."""

import json

import numpy as np
import psutil
import pytest
from support.programs import small_integers
from support.tuning import matmul, winner_for
from typer.testing import CliRunner

import tenloom
from tenloom import ArgumentError, relay, te
from tenloom.cli.main import app
from tenloom.model.definition import KernelOperand
from tenloom.search import runner
from tenloom.search.jobs import Fixture, Program
from tenloom.search.models import tasks_of
from tenloom.target.machine import host

WEIGHTS = [small_integers(48, 48, seed=seed) for seed in range(2)] + [small_integers(21, 48)]


def network(rows=13):
    x = value = relay.var("x", shape=(rows, 48))
    for weights in WEIGHTS:
        value = relay.nn.relu(relay.nn.dense(value, relay.const(weights)))
    return relay.Function([x], value)


def assert_is_the_network(model, rows=13):
    x = expected = small_integers(rows, 48)
    for weights in WEIGHTS:
        expected = np.maximum(expected @ weights.T, 0)
    np.testing.assert_allclose(model.run({"x": x})[0], expected, rtol=1e-5)


def test_a_kernel_is_tuned_with_its_progress_shown_and_no_process_left(tmp_path, capsys):
    args, seen, before = matmul(te.var("m"), 64, 48), [], set(psutil.Process().children())
    log = tmp_path / "tuning.jsonl"
    result = tenloom.tune(args, trials=6, sizes={"m": 50}, records=log, progress=True, on_trial=seen.append)
    assert set(psutil.Process().children()) <= before
    assert seen == result.trials
    assert [each.outcome for each in seen] == ["ok"] * 6
    assert seen[0].choices == {}
    assert list(tenloom.Records(log)) == list(result)
    assert result.speedup == pytest.approx(result.winners[0].speedup)
    assert result.speedup >= 1
    assert capsys.readouterr().err.startswith("trial 1, gain +0.0%, ")
    records = tenloom.Records(result)
    tenloom.check(tenloom.kernel(args, records=records))
    assert records.used[0].record == result.winners[0]


def test_wrong_expected_outputs_leave_nothing_to_choose(tmp_path):
    args, (a, b) = matmul(dtype="uint8", out="int32"), (np.ones(shape, "uint8") for shape in [(37, 53), (53, 29)])
    buffers = {args[0]: a, "B": b, "C": np.full((37, 29), 54, "int32")}
    with pytest.raises(tenloom.TenloomError, match=r"wrong: C\[0, 0\] is 53, and should be 54"):
        tenloom.tune(args, trials=2, buffers=buffers, working_dir=tmp_path / "saved", records=tmp_path / "log")
    assert [each.outcome for each in tenloom.Records(tmp_path / "log")] == ["wrong"] * 2
    assert len(list((tmp_path / "saved").iterdir())) == 1


def test_a_model_is_tuned_and_each_kernel_says_which_record_it_took(tmp_path):
    log = tmp_path / "tuning.jsonl"
    result = tenloom.tune(network(te.size_var("rows")), trials=9, sizes={"rows": 13}, records=log)
    assert [each.outcome for each in result.trials] == ["ok"] * 9
    records = tenloom.Records(log)
    assert_is_the_network(tenloom.compile(network(te.size_var("batch")), records=records), rows=5)
    assert [use.record for use in records.used if use.record] == result.winners


def test_a_models_tasks_count_calls_and_take_packed_constants():
    tasks = tasks_of(network(), host())
    assert [(task.calls, task.weight_bytes) for task in tasks] == [(n, sum(w.nbytes for w in WEIGHTS)) for n in (2, 1)]
    operands = tasks[0].space.replay(winner_for(tasks[0].space)).operands
    assert [each.packing is not None for each in operands if each.position in tasks[0].constants] == [True]


def test_weights_are_timed_from_other_memory_at_each_call():
    weights, addresses = np.ones(1000, "f"), []
    bench = runner.Bench(Fixture("", [weights], {}, {}, frozenset([0]), 10 * weights.nbytes))
    bench.loaded["p"] = lambda array: addresses.append(array.ctypes.data), bench.arrays
    bench.burst(Program("p", None, [KernelOperand(0)]), 18)
    assert len(set(addresses[:9])) == 9
    assert max(addresses) - min(addresses) < 10 * weights.nbytes


def test_records_change_a_models_code_even_when_the_default_is_cached():
    def code(model):
        return [kernel.code for kernel in model._program.kernels]

    default = relay.build(network())
    winner = winner_for(tasks_of(network(), host())[0].space)
    explicit = relay.build(network(), records=[winner])
    with tenloom.Records(winner):
        entered = tenloom.compile(network())
    assert code(explicit) == code(entered) != code(default) == code(relay.build(network()))
    assert_is_the_network(explicit)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (matmul(), {"seconds": 0}, "seconds is 0"),
        (matmul(), {"seconds": float("nan")}, "seconds is nan"),
        (matmul(), {"seconds": "llvm"}, "seconds is 'llvm'"),
        (matmul(), {"trials": 2.5}, "trials is 2.5"),
        (matmul(), {"strategy": "luck"}, "no strategy 'luck'"),
        (matmul(), {"records": [1]}, "path of the file"),
        (matmul(), {"shapes": {}}, "shapes= does not apply"),
        (matmul(), {"sizes": {"n": 3}}, "no size 'n'"),
        (matmul(te.var("m")), {}, "without a number for m"),
        (matmul(te.var("m")), {"sizes": {"m": -1}}, "negative"),
        (matmul(), {"working_dir": "x", "check_correctness": False}, "check_correctness is off"),
        (network(), {"buffers": {"x": 1}}, "not to a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_refused_at_once(source, options, message):
    with pytest.raises(ArgumentError, match=message):
        tenloom.tune(source, **options)


def test_code_that_cannot_run_here_is_refused():
    other = "aarch64" if host().arch == "x86_64" else "x86_64"
    with pytest.raises(tenloom.TargetError, match="cannot be timed here"):
        tenloom.tune(matmul(), target=f"llvm -mtriple={other}-linux-gnu")


def test_the_command_tunes_a_built_in_kernel_and_one_in_a_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("from support.tuning import matmul\ndef product(): return matmul(20, 40, 30)")
    first = CliRunner().invoke(app, ["tune", "matmul", "--shape", "20x40x30", "--trials", "3", "--threads", "1"])
    assert first.exit_code == 0, first.output
    assert "3 trials" in first.stdout
    assert "C float32[20, 40]" in first.stdout
    second = CliRunner().invoke(app, ["tune", "mine.py:product", "--trials", "2", "--threads", "1", "--json"])
    assert json.loads(second.stdout)["trials"] == 2
    records = list(tenloom.Records("tuning.jsonl"))
    assert (len(records), len({(each.workload, each.target) for each in records})) == (7, 1)

    for arguments, status, message in [
        (["matmul"], 2, "--shape"),
        (["mine.py"], 2, "mine.py:my_kernel"),
        (["mine.py:other"], 1, "does not define 'other'"),
        (["mine.py:product", "--device", "big"], 2, "need --cluster"),
        (["mine.py:product", "--records", "no/folder.jsonl"], 1, "No such file"),
    ]:
        result = CliRunner().invoke(app, ["tune", *arguments])
        assert (result.exit_code, message in result.stderr) == (status, True), result.output
