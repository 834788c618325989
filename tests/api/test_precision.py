"""`precision=` on kernels, models, checks, the tuner and the command."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.models import miscompile, onnx_model
from support.programs import matmul
from support.tuning import Listed, fast, one_element_off, outcomes, winner_for
from typer.testing import CliRunner

import tenloom
from tenloom import ArgumentError, MismatchError, TargetError, relay, te, topi
from tenloom.api.model_checking import ModelMismatchError
from tenloom.cli.main import app
from tenloom.ir import ops
from tenloom.runtime import module as modules
from tenloom.runtime.program import read_program
from tenloom.search.accelerators import space_for
from tenloom.search.records import Outcome
from tenloom.search.tasks import Task
from tenloom.search.tuner import Tuner
from tenloom.target.machine import host

# Any CPU with AVX2 runs it, and int16 is faster there than float32.
AVX2 = "llvm -mcpu=znver2"
ROWS, DEPTH, COLUMNS = 131, 300, 259
RANDOM = np.random.default_rng(0)
X, W1, W2 = (RANDOM.standard_normal(each, "float32") for each in [(ROWS, DEPTH), (DEPTH, COLUMNS), (COLUMNS, 203)])


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def perceptron():
    nodes = [("MatMul", "x w1", "first"), ("Tanh", "first", "squash"), ("MatMul", "squash w2", "second")]
    nodes += [("Relu", "second", "y")]
    return onnx_model(nodes, {"x": ["rows", DEPTH]}, ["y"], {"w1": W1 / 17, "w2": W2 / 16})


EXPECTED = np.maximum(np.tanh(X.astype("float64") @ W1 / 17) @ W2 / 16, 0)


@pytest.fixture(scope="module")
def product():
    return tenloom.kernel(matmul(ROWS, COLUMNS, DEPTH), AVX2, precision="high")


@pytest.fixture(scope="module")
def model():
    return tenloom.compile(perceptron(), target=AVX2, precision="high")


def test_a_kernel(product):
    product(X, W1, result := np.empty((ROWS, COLUMNS), "float32"))
    assert 1e-5 < error(result, X.astype("float64") @ W1) < 3e-4
    assert "vpmaddwd" in product.get_source("asm")
    tenloom.check(product)
    tenloom.check(product, np.full_like(X, 0.1), np.resize(np.float32([0.1, 0.1, -0.2]), W1.T.shape).T.copy())
    with pytest.raises(ArgumentError, match="precision is 'low'"):
        tenloom.kernel(matmul(3, 3, 3), precision="low")


def test_a_schedule_takes_the_original_tensors():
    a, b, c = matmul(te.var("rows"), COLUMNS, DEPTH)
    args = [a, b, c, topi.nn.relu(c)]
    schedule = tenloom.auto_schedule(args, AVX2, precision="medium")
    assert schedule[c].is_output and "dot_s16s16" in str(tenloom.lower(schedule, args))
    tenloom.check(tenloom.build(schedule, args, AVX2))


@pytest.mark.parametrize(
    "spoil",
    [lambda a, b, c: np.copyto(c, a[:, :-1] @ b[:-1]), lambda a, b, c: np.multiply(c, 1.01, out=c)],
    ids=["term lost", "scale"],
)
def test_a_wrong_kernel_is_caught(product, spoil):
    class Tampered:
        _definition, _rounding, entry_func = product._definition, product._rounding, None

        def __call__(self, *arrays):
            product(*arrays)
            spoil(*arrays)

    with pytest.raises(MismatchError):
        tenloom.check(Tampered())


def test_a_kernel_that_stays_float32_is_held_to_that():
    assert not tenloom.kernel(matmul(2, 9, 5), AVX2, precision="medium")._rounding


def test_records_apply_only_at_their_own_precision():
    args, levels = matmul(ROWS, COLUMNS, DEPTH), ["highest", "high"]
    winners = [winner_for(space_for(args, tenloom.Target(AVX2), level)) for level in levels]
    for level, own, other in zip(levels, winners, winners[::-1], strict=True):
        for given, used in ((winners, own), ([other], None)):
            tenloom.auto_schedule(args, AVX2, records=(records := tenloom.Records(given)), precision=level)
            assert [use.record for use in records.used] == [used]


def test_the_tuner_tells_wrong_candidates_from_rounded_ones():
    args = space_for(matmul(ROWS, COLUMNS, DEPTH), tenloom.Target(AVX2), "high").args
    with Tuner([Task("listed", args, Listed(args, [fast, one_element_off]), host())]) as tuner:
        tuner.tune(None, 2)
    assert outcomes(tuner) == {"fast": Outcome.OK, "one_element_off": Outcome.WRONG}


@pytest.mark.parametrize(("chosen", "limit"), [({"precision": "high"}, 1e-3), ({"weights": "int8"}, 2e-2)])
@pytest.mark.slow
def test_tuning_a_model(chosen, limit):
    options = {"target": AVX2, "shapes": {"rows": ROWS}, **chosen}
    result = tenloom.tune(perceptron(), trials=4, **options)
    assert {each.outcome for each in result.trials} == {Outcome.OK}
    tuned = tenloom.compile(perceptron(), records=(records := tenloom.Records(result)), **options)
    assert any(use.record for use in records.used) and error(tuned.run({"x": X})[0], EXPECTED) < limit
    with pytest.raises(ArgumentError, match="weights= does not apply to a kernel"):
        tenloom.tune(matmul(3, 3, 3), weights="int8")


def test_a_model_keeps_its_precision(model, tmp_path):
    model.save(tmp_path / "net.tlm")
    plain = tenloom.compile(perceptron(), target=AVX2)
    assert (plain.precision, plain.weights) == ("highest", None) and "precision" not in repr(plain)
    counts = [layer.operations for layer in plain.profile({"x": X}, 1)]
    assert {layer.arithmetic for layer in plain.profile({"x": X}, 1)} == {"float32"}
    for each in (model, tenloom.load(tmp_path / "net.tlm")):
        assert each.precision == "high" and repr(each).endswith(", high precision>")
        assert [(x.arithmetic, x.operations) for x in each.profile({"x": X}, 1)] == [("int16", n) for n in counts]
        assert 1e-5 < error(each.run({"x": X})[0], EXPECTED) < 1e-3


def test_builds_on_demand_keep_the_precision():
    nodes = [("MatMul", "x w", "product"), ("Unsqueeze", "product axes", "y")]
    source = onnx_model(nodes, {"x": list(X.shape), "axes": ("int64", ["count"])}, ["y"], {"w": W1})
    later = tenloom.compile(source, target=AVX2, precision="high")
    assert "high precision, compiled for each value" in repr(later)
    assert "int16" in [layer.arithmetic for layer in later.profile({"x": X, "axes": np.array([0])}, 1)]


@pytest.mark.parametrize(("cpu", "arithmetic"), [("cascadelake", "int8"), ("haswell", "int16")])
def test_integer_layers_say_their_arithmetic(cpu, arithmetic):
    x = relay.var("x", shape=(8, 64), dtype="uint8")
    graph = relay.Function([x], relay.nn.dense(x, relay.const(W1[:32, :64].astype("int8")), out_dtype="int32"))
    [kernel] = relay.build(graph, f"llvm -mcpu={cpu}")._blueprint.kernels
    assert (kernel.arithmetic, kernel.operations.value) == (arithmetic, pytest.approx(2 * 8 * 64 * 32, rel=0.1))


def test_checking_a_model(model, monkeypatch):
    report = tenloom.check(model, sizes={"rows": ROWS})
    assert report.tolerance == 2e-3 and {"outliers", "a large mean"} <= set(report.hard_inputs)
    miscompile(monkeypatch, "Relu", lambda x: relay.nn.relu(x) * relay.const(1.05))
    with pytest.raises(ModelMismatchError) as caught:
        tenloom.check(tenloom.compile(perceptron(), target=AVX2, precision="high"))
    assert "Relu" in caught.value.layer


@pytest.mark.parametrize(("weights", "tolerance"), [("int8", 5e-2), ("int4", 0.3)])
def test_checking_narrow_weights(weights, tolerance, tmp_path, monkeypatch):
    narrow = tenloom.compile(perceptron(), target=AVX2, weights=weights)
    report = tenloom.check(narrow)
    assert report.tolerance == tolerance and "outliers" in report.hard_inputs
    narrow.save(tmp_path / "net.tlm")
    assert repr(tenloom.load(tmp_path / "net.tlm")).endswith(f", {weights} weights>")
    miscompile(monkeypatch, "Tanh", relay.sigmoid)
    with pytest.raises(ModelMismatchError) as caught:
        tenloom.check(tenloom.compile(perceptron(), target=AVX2, weights=weights))
    assert "Tanh" in caught.value.layer


def test_bfloat16_is_required_only_where_it_is_used(tmp_path, monkeypatch):
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver4"
    tenloom.compile(perceptron(), target=target).save(tmp_path / "plain.tlm")
    x = relay.var("x", shape=(64,))

    @relay.operator("test.squared_pairs")
    def pairs(x):
        return te.compute(x.shape, lambda i: ops.binary("dot_bf16", x[i], x[i]))

    tenloom.compile(relay.Function([x], pairs(x)), target=target).save(tmp_path / "narrow.tlm")
    older = tenloom.Target("llvm -mcpu=icelake-server").machine.features
    monkeypatch.setattr(modules, "host", lambda: replace(host(), features=older))
    assert modules.obstacle(read_program(tmp_path / "plain.tlm").entry) is None
    with pytest.raises(TargetError, match="it needs avx512bf16"):
        tenloom.load(tmp_path / "narrow.tlm")


def test_the_command(tmp_path, monkeypatch):
    def command(line, status=0):
        target = [] if "net.tlm" in line else ["--target", AVX2]
        result = CliRunner().invoke(app, [*line.split(), *target], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    onnx.save(perceptron(), "net.onnx")
    np.save("x.npy", X)
    assert "high precision" in command("compile net.onnx --precision high -i x.npy")
    assert json.loads(command("check net.tlm --source net.onnx -i x.npy --json"))["tolerance"] == 2e-3
    assert json.loads(command("check net.onnx --precision medium -i x.npy --json"))["tolerance"] == 3e-2
    assert "int16" in command("profile net.onnx --precision high -i x.npy --runs 1")
    command("run net.onnx --precision high -i x.npy -o y.npy")
    assert 1e-5 < error(np.load("y.npy"), EXPECTED) < 1e-3
    command("run net.onnx --weights int8 -i x.npy -o y.npy")
    assert 1e-3 < error(np.load("y.npy"), EXPECTED) < 2e-2
    timed = json.loads(command("bench matmul --shape 131x259x300 --precision high --turns 1 --threads 1 --json"))
    assert 1e-5 < timed["error"] < 3e-4
    assert "compiled already" in command("run net.tlm --weights int8", status=2)
    assert "highest, high, medium" in command("view net.onnx --precision low", status=2)
    assert "is a kernel" in command("bench matmul --weights int8", status=2)
