"""`compile(max_error=, samples=)`. What this machine chooses depends on its timings, so few tests name a choice."""

import json

import numpy as np
import onnx
import pytest
from support.models import onnx_model
from support.needs import needs_opencl, needs_package, needs_program
from support.tflite_models import Reference, small_keyword_spotter, small_resnet
from typer.testing import CliRunner

import tenloom
from tenloom import ArgumentError, MismatchError, relay, te
from tenloom.budget import choosing
from tenloom.cli.main import app

pytestmark = pytest.mark.slow

ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def choices(model):
    return {each.name: each.arithmetic for each in model.error_report.layers}


W1, W2 = normal(200, 250) / 14, normal(250, 130) / 16


def perceptron():
    nodes = [("MatMul", "x w1", "first"), ("Relu", "first", "hidden"), ("MatMul", "hidden w2", "y")]
    return onnx_model(nodes, {"x": ["rows", 200]}, ["y", "hidden"], {"w1": W1, "w2": W2})


def perceptron_outputs(x):
    return [np.maximum(x @ W1, 0) @ W2, np.maximum(x @ W1, 0)]


def rows(count=8, first=0):
    return [{"x": normal(90 + seed, 200, seed=seed)} for seed in range(first, first + count)]


@pytest.fixture
def untimed(monkeypatch):
    """Makes this machine's builds count as another's, so that estimates choose and not timings."""
    monkeypatch.setattr(choosing, "obstacle", lambda machine: "it is under test")
    if not choosing._int8_dtype(tenloom.Target("llvm").machine):
        monkeypatch.setattr(choosing, "_int8_dtype", lambda machine: "int8")


@pytest.mark.parametrize("budget", [5e-2, 1e-2, 1e-3, 1e-9])
def test_every_output_holds_on_fresh_inputs_of_other_sizes(budget):
    model = tenloom.compile(perceptron(), max_error=budget, samples=rows())
    report = model.error_report
    assert (report.max_error, report.samples, list(report.errors)) == (budget, 8, ["y", "hidden"])
    assert report.error <= budget
    assert report.gain >= 1
    for inputs in rows(4, first=50):
        assert max(map(error, model.run(inputs), perceptron_outputs(inputs["x"]))) < max(budget, 1e-6)
    ran = {each.name: each.arithmetic for each in model.profile(rows()[0], 1) if each.operations > 2e6}
    assert ran == choices(model)
    if budget == 1e-9:
        assert (set(ran.values()), model.precision, report.gain) == ({"float32"}, "highest", 1)


def test_the_report_has_the_errors_of_the_held_out_samples_and_is_saved(untimed, tmp_path):
    samples = rows()
    model = tenloom.compile(perceptron(), max_error=5e-2, samples=iter(samples))
    report = model.error_report
    assert choices(model) == {"first": "int8", "y": "int8"}
    measured = [error(model.run(samples[at])[0], perceptron_outputs(samples[at]["x"])[0]) for at in report.held_out]
    assert len(measured) == 2
    assert report.errors["y"] == pytest.approx(max(measured), rel=1e-3)
    assert all(part in str(report) for part in ("first", "2 in int8", "within 0.05", "not measured"))
    model.save(tmp_path / "model.tlm")
    loaded = tenloom.load(tmp_path / "model.tlm")
    assert (loaded.error_report, loaded.precision) == (report, "mixed")
    assert tenloom.compile(perceptron()).error_report is None


def test_only_the_layer_that_cancels_is_kept_wide(untimed):
    x = relay.var("x", shape=(64, 200))
    with relay.layer("mild"):
        mild = relay.matmul(x, relay.const(W1))
    with relay.layer("touchy"):
        touchy = relay.sin(relay.matmul(x, relay.const(W1[::-1] * 30)))
    samples = [{"x": normal(64, 200, seed=seed)} for seed in range(8)]
    chosen = choices(tenloom.compile(mild + touchy, max_error=3e-2, samples=samples))
    assert chosen["mild"] == "int8" != chosen["touchy"]


def test_a_held_out_sample_that_breaks_the_budget_widens_the_build(untimed):
    samples = rows()
    (odd, *_) = tenloom.compile(perceptron(), max_error=5e-2, samples=samples).error_report.held_out
    # The first layer sends these rows to nearly nothing but its rounding.
    weights = np.linalg.svd(W1, full_matrices=False)
    matrix = (weights.U * np.where(np.arange(200) < 199, weights.S, 1e-2)) @ weights.Vh
    samples[odd] = {"x": np.tile(weights.U[:, -1], (9, 1))}
    source = onnx_model([("MatMul", "x w", "y")], {"x": ["rows", 200]}, ["y"], {"w": matrix.astype("float32")})
    model = tenloom.compile(source, max_error=5e-2, samples=samples)
    assert choices(model)["y"] != "int8"
    assert error(model.run(samples[odd])[0], samples[odd]["x"] @ matrix) < 5e-2


def test_check_uses_the_budget_and_a_held_out_sample(untimed):
    needs_package("onnxruntime")
    model = tenloom.compile(perceptron(), max_error=5e-2, samples=rows())
    report = tenloom.check(model, against="onnxruntime")
    assert report.tolerance == 5e-2
    assert 1e-3 < max(report.errors) <= model.error_report.error * 1.001
    with pytest.raises(MismatchError, match="exceed the budget"):
        tenloom.check(model, rows()[0], tolerance=1e-4)
    with pytest.raises(ArgumentError, match="not for random ones"):
        tenloom.check(model, sizes={"rows": 3})


@pytest.mark.parametrize(("budget", "is_int8"), [(0.2, True), (2e-3, False)])
def test_labels_are_judged_by_their_scores_too(untimed, budget, is_int8):
    x = relay.var("x", shape=(1, 200))
    label = relay.argmax(relay.matmul(x, relay.const(W1)) + relay.const(np.eye(250, dtype="float32")[3] * 9), axis=1)
    model = tenloom.compile(label, max_error=budget, samples=[normal(1, 200, seed=seed) for seed in range(8)])
    assert [spec.dtype for spec in model.outputs] == ["int32"]
    assert model.error_report.error == 0
    assert ("int8" in choices(model).values()) == is_int8


def test_integers_count_by_the_share_that_differ_also_in_a_check(untimed):
    x = relay.var("x", shape=(500, 200))
    samples = [normal(500, 200, seed=seed) for seed in range(4)]
    model = tenloom.compile(relay.argmax(relay.matmul(x, relay.const(W1)), axis=1), max_error=0.1, samples=samples)
    held_out = samples[model.error_report.held_out[0]]
    share = np.mean(model.run({"x": held_out})[0] != (held_out @ W1).argmax(1))
    assert 0 < share == model.error_report.error == tenloom.check(model).errors[0]


def test_a_gpu_and_a_list_of_cpus_take_a_budget():
    needs_opencl()
    for target in ("opencl", ["llvm", ARM]):
        model = tenloom.compile(
            perceptron(), {"rows": 90}, target, max_error=5e-2, samples=[normal(90, 200, seed=x) for x in (1, 2)]
        )
        assert model.error_report.gain >= 1
        assert error(model.run(rows()[0])[0], perceptron_outputs(rows()[0]["x"])[0]) < 5e-2


def test_layers_made_by_one_line_are_told_apart_and_infinite_outputs_are_kept(untimed):
    value = x = relay.var("x", shape=(te.size_var("n"), 200))
    for seed in range(3):
        value = relay.tanh(relay.matmul(value, relay.const(normal(200, 200, seed=seed) / 14)))
    masked = value + relay.const(np.where(np.arange(200) % 2, -np.inf, 0))
    model = tenloom.compile(relay.Function([x], masked), max_error=0.1, samples=rows(4))
    assert list(choices(model).values()) == ["int8"] * 3
    assert np.isneginf(model.run(rows()[0])[0][:, 1::2]).all()


def test_the_samples_of_a_model_with_state_are_one_stream(untimed):
    nodes = [("Add", "x old", "sum"), ("MatMul", "sum w", "y"), ("Tanh", "y", "new")]
    weights = normal(200, 200) / 20
    source = onnx_model(nodes, {"x": [16, 200], "old": [16, 200]}, ["y", "new"], {"w": weights})
    samples = [{"x": normal(16, 200, seed=seed)} for seed in range(8)]
    model = tenloom.compile(source, state={"old": "new"}, max_error=5e-2, samples=samples)
    assert (model.error_report.held_out, choices(model)) == ((6, 7), {"y": "int8"})
    state = 0
    for inputs in samples:
        state = np.tanh(expected := (inputs["x"] + state) @ weights)
        assert error(model.run(inputs)[0], expected) < 5e-2
    assert tenloom.check(model).tolerance == 5e-2


def test_a_pytorch_module_takes_its_arguments_as_samples(untimed):
    torch = needs_package("torch")
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 24, 3), torch.nn.BatchNorm2d(24), torch.nn.ReLU(), torch.nn.Conv2d(24, 16, 1, 2)
    module = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(400, 10)).eval()
    *samples, fresh = ((torch.randn(2, 3, 11, 11),) for _ in range(9))
    model = tenloom.compile(module, example_inputs=samples[0], max_error=5e-2, samples=samples)
    assert list(choices(model).values()) == ["int8"] * 3
    assert 1e-4 < error(model(*fresh).numpy(), module(*fresh).detach().numpy()) < 5e-2
    assert tenloom.check(model).tolerance == 5e-2


def test_another_cpu_is_chosen_for_by_its_own_instructions():
    loose, tight = (tenloom.compile(perceptron(), None, ARM, max_error=x, samples=rows(4)) for x in (5e-2, 1e-3))
    assert set(choices(loose).values()) == {"int8"}
    assert set(choices(tight).values()) == {"float32"}


@pytest.mark.parametrize("network", [small_resnet, small_keyword_spotter])
def test_a_float_tflite_model_becomes_int8_for_a_microcontroller(network):
    needs_program("cc")
    needs_package("ai_edge_litert")
    reference = Reference(content := network("float32"))
    samples = [reference.random_inputs(seed) for seed in range(24)]
    model = tenloom.compile(content, target="cortex-m4", max_error=0.15, samples=samples)
    assert set(choices(model).values()) == {"int8"}
    assert [each.split()[-1] for each in model.error_report.in_float32] == ["(nn.softmax)"] * (network is small_resnet)
    floats = tenloom.compile(content, target="cortex-m4").report
    assert model.report.arena < floats.arena * 0.6
    assert model.report.constants < floats.constants * 0.6
    for inputs in map(reference.random_inputs, range(100, 104)):
        assert error(model.run(inputs)[0], reference.run(inputs)[0]) < 0.15
    worst = max(error(model.run(samples[at])[0], reference.run(samples[at])[0]) for at in model.error_report.held_out)
    assert worst == pytest.approx(model.error_report.error, rel=1e-2)
    assert model.within(ram=1 << 20).error_report == model.error_report

    tight = tenloom.compile(content, target="cortex-m4", max_error=1e-5, samples=samples)
    assert set(choices(tight).values()) == {"float32"}
    assert "Still in float32" in str(tight.error_report)


def test_joins_pools_and_channels_of_many_sizes_stay_in_int8():
    needs_program("cc")
    x, sizes = relay.var("x", shape=(1, 3, 10, 10)), 10 ** np.linspace(-1, 1, 8, dtype="float32")[:, None, None, None]
    value = relay.nn.relu(relay.nn.conv2d(x, relay.const(normal(8, 3, 3, 3) * sizes), padding=1))
    value = relay.nn.conv2d(value, relay.const(normal(8, 1, 3, 3) / sizes), groups=8, padding=1)
    value = relay.concatenate(
        [relay.nn.max_pool2d(value, 2, 2), relay.nn.avg_pool2d(relay.clip(value, -1, 6), 2, 2)], 1
    )
    value = relay.nn.batch_flatten(relay.nn.global_avg_pool2d(value))
    graph = relay.nn.dense(value, relay.const(normal(12, 16)))
    samples = [normal(1, 3, 10, 10, seed=seed) for seed in range(16)]
    model = tenloom.compile(graph, target="cortex-m0", max_error=0.1, samples=samples)
    assert model.error_report.in_float32 == ()
    fresh = {"x": normal(1, 3, 10, 10, seed=99)}
    assert error(model.run(fresh)[0], tenloom.compile(graph).run(fresh)[0]) < 0.1


@pytest.mark.parametrize("target", ["llvm", "cortex-m4"])
@pytest.mark.parametrize("case", ["no layer", "no weights", "no data", "dead", "huge", "tiny", "infinite"])
def test_degenerate_models_hold_the_budget(untimed, case, target):
    needs_program("cc")
    x, weights = relay.var("x", shape=(8, 64)), normal(64, 128) * {"no weights": 0, "tiny": 1e-20}.get(case, 1)
    samples = [normal(8, 64, seed=seed) * {"no data": 0, "huge": 1e25, "tiny": 1e-10}.get(case, 1) for seed in range(8)]
    if case == "dead":
        weights[:40], weights[:, :70] = 0, 0
        samples = [each * (np.arange(64) % 3 == 0) for each in samples]
    data = x + relay.const(np.where(np.arange(64), 0, np.inf)) if case == "infinite" else x
    graph = relay.tanh(x) if case == "no layer" else relay.nn.relu(relay.matmul(data, relay.const(weights)))
    graph = graph if case == "no layer" else relay.matmul(relay.clip(graph, -1e30, 1e30), relay.const(normal(128, 5)))
    model = tenloom.compile(graph, target=target, max_error=0.1, samples=samples)
    inputs = {"x": samples[model.error_report.held_out[0]]}
    (actual,), (expected,) = model.run(inputs), tenloom.compile(graph).run(inputs)
    assert np.linalg.norm((actual - expected).astype("float64")) <= 0.1 * np.linalg.norm(expected.astype("float64"))


NAN = {"x": np.full((2, 200), np.nan, "float32")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": None}, "needs samples="),
        ({"max_error": None}, "without max_error="),
        *(({"max_error": each}, "between 0 and 1") for each in (0, -1, 1, np.nan, "1e-3", True)),
        ({"precision": "high"}, "precision= cannot"),
        ({"weights": "int8"}, "weights= cannot"),
        ({"samples": rows()[0]}, "samples is a dict"),
        ({"samples": normal(4, 3, 200)}, "samples is a ndarray"),
        ({"samples": rows(1)}, "at least 2 samples, and has 1"),
        ({"samples": rows(1) * 5}, "at least 2 different samples"),
        ({"samples": [*rows(2), {"y": normal(3, 200)}]}, r"samples\[2\]: .*no input 'y'"),
        ({"samples": [*rows(2), {"x": np.zeros((3, 200))}]}, r"samples\[2\]: .*float64"),
        ({"samples": [*rows(2), {"x": normal(3, 7)}]}, r"samples\[2\]: "),
        ({"samples": [*rows(2), (normal(3, 200),) * 2]}, "2 values for 1 input"),
        ({"samples": [NAN, *rows(2)]}, r"samples\[0\]: .*'y' has a NaN"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(tenloom.TenloomError, match=message):
        tenloom.compile(perceptron(), **{"max_error": 1e-2, "samples": rows(2), **arguments})


def test_the_command_takes_a_folder_of_samples(untimed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(perceptron(), "net.onnx")
    (tmp_path / "samples").mkdir()
    for number, inputs in enumerate(rows(4)):
        np.savez(f"samples/{number}.npz", **inputs)
    np.save("more.npy", rows(1, first=9)[0]["x"])

    def command(line, status=0):
        result = CliRunner().invoke(app, f"compile net.onnx {line}".split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    printed = json.loads(command("--max-error 0.05 --samples samples --samples more.npy --json").stdout)
    assert (printed["error_report"]["samples"], printed["check"]["tolerance"]) == (5, 0.05)
    assert printed["error_report"]["error"] == tenloom.load("net.tlm").error_report.error
    assert "2 in int8" in command("--max-error 0.05 --samples samples").stdout
    assert "go together" in command("--max-error 0.05", 2).output
    assert "does not go" in command("--max-error 0.05 --samples samples --precision high", 2).output
    assert "missing.npy" in command("--max-error 0.05 --samples missing.npy", 1).output


def _dense():
    weights = np.random.default_rng(0).standard_normal((64, 64), "float32")
    return relay.nn.dense(relay.var("x", shape=(4, 64)), relay.const(weights))


def test_outputs_of_zeros_verify_no_narrow_arithmetic():
    layer = relay.nn.relu(-relay.abs(_dense()))
    samples = [np.full((4, 64), at, "float32") for at in range(4)]
    report = tenloom.compile(layer, target="cortex-m4", max_error=0.05, samples=samples).error_report
    assert [each.arithmetic for each in report.layers] == ["float32"]


def test_a_check_does_not_depend_on_the_callers_samples():
    samples = list(np.random.default_rng(1).standard_normal((4, 4, 64), "float32"))
    model = tenloom.compile(_dense(), max_error=0.05, samples=samples)
    before = tenloom.check(model).errors
    for each in samples:
        each[...] = np.nan
    assert tenloom.check(model).errors == before
