"""`tenloom.check` on models: it passes the right ones, and blames the right layer of a wrong one."""

import math
import sys

import numpy as np
import onnx
import pytest
from support import needs_package
from support.models import miscompile, onnx_model, small_cnn, text_model

import tenloom
from tenloom import ArgumentError, MismatchError, TenloomError, relay, te
from tenloom.api.rounding import distance
from tenloom.relay.passes import scales


@pytest.fixture(scope="module")
def model():
    return tenloom.compile(small_cnn())


@pytest.mark.parametrize("against", ["onnxruntime", "reference"])
def test_a_right_model_passes(model, against):
    needs_package("onnxruntime")
    report = tenloom.check(model, sizes={"batch": 3}, against=against)
    assert (report.reference, report.shapes, report.tolerance) == (against, {"image": (3, 3, 9, 11)}, 1e-4)
    assert report.errors[0] < 1e-5


def test_without_onnx_runtime_the_reference_is_used(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert tenloom.check(model).reference == "reference"
    with pytest.raises(TenloomError, match=r'needs onnxruntime. Run: pip install "tenloom\[bench\]"'):
        tenloom.check(model, against="onnxruntime")


@pytest.mark.parametrize("against", [None, "reference"])
@pytest.mark.parametrize(
    ("operator", "replacement", "layer"),
    [("Relu", relay.abs, "relu"), ("Tanh", relay.sigmoid, "squash"), ("Add", relay.subtract, "residual")],
)
def test_the_first_layer_that_differs_is_named(monkeypatch, tmp_path, against, operator, replacement, layer):
    onnx.save(small_cnn(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    miscompile(monkeypatch, operator, replacement)
    monkeypatch.chdir(tmp_path)
    model = tenloom.compile("net.onnx", shapes={"batch": 2})
    monkeypatch.chdir("..")
    blamed = rf"first layer that differs is {layer} \({operator}\)"
    with pytest.raises(MismatchError, match=rf"(?s)output 'logits' differs.*should be.*{blamed}"):
        tenloom.check(model, against=against)


def test_a_fault_that_needs_two_layers_together_is_found(monkeypatch):
    """A graph is its own reference, run with no pass. Exposing the convolution's result would hide this fault."""
    x, random = relay.var("x", shape=(te.size_var("n"), 4, 5, 5)), np.random.default_rng(0)
    y = relay.nn.conv2d(relay.tanh(x), relay.const(random.standard_normal((6, 4, 1, 1))))
    with relay.layer("scale"):
        y = y * relay.const(3.0)
    graph = relay.sum(relay.split(relay.nn.relu(y), 2, 1)[1], axis=1)
    assert tenloom.check(tenloom.compile(graph)).reference == "reference"
    right = scales._scaled
    monkeypatch.setattr(scales, "_scaled", lambda layer, scale: right(layer, scale * np.float32(1.01)))
    with pytest.raises(MismatchError, match=r"(?s)off by 1.0e-02.*first layer that differs is scale \(multiply\)"):
        tenloom.check(tenloom.compile(graph))


def test_the_reference_runs_only_the_chosen_branch():
    flag, at = relay.var("flag", shape=(), dtype="bool"), relay.var("at", shape=(1,), dtype="int32")
    looked_up = relay.take(relay.const([5.0, 6.0]), at, 0, mode="raise")
    model = tenloom.compile(relay.If(flag, looked_up, relay.const([7.0])), values={"at": np.int32([9])})
    assert tenloom.check(model, {"flag": np.array(False)}).errors == (0,)


def test_inputs_that_are_fixed_or_that_decide_a_shape():
    source = onnx_model([("Reshape", "x shape", "y")], {"x": [6], "shape": ("int64", [2])}, ["y"])
    assert tenloom.check(tenloom.compile(source, values={"shape": [2, 3]})).errors == (0,)
    assert tenloom.check(tenloom.compile(source), {"x": np.ones(6, "f"), "shape": np.array([3, 2])}).errors == (0,)


def test_a_coreml_model_is_compared_with_its_graph():
    models = needs_package("coremltools").models
    ends = ([(name, models.datatypes.Array(3, 4, 5))] for name in "xy")
    builder = models.neural_network.NeuralNetworkBuilder(*ends)
    builder.add_activation("squash", "TANH", "x", "y")
    assert tenloom.check(tenloom.compile(builder.spec)).reference == "reference"


def test_narrow_floats_are_allowed_more():
    report = tenloom.check(tenloom.compile(onnx_model([("Softmax", "x", "y")], {"x": ("float16", [3, 40])}, ["y"])))
    assert report.tolerance == 1e-2


def test_results_that_are_all_nan_prove_nothing():
    model = tenloom.compile(onnx_model([("Sqrt", "x", "y")], {"x": [3]}, ["y"]))
    with pytest.raises(TenloomError, match="every result is NaN"):
        tenloom.check(model, {"x": np.float32([-1, -2, -3])})
    assert tenloom.check(model, {"x": np.float32([-1, 4, np.inf])}).errors == (0,)


@pytest.mark.parametrize(
    ("actual", "expected", "apart"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([3e300, 4.5e300], [3e300, 4e300], 0.1),
        ([3e-300, 4.5e-300], [3e-300, 4e-300], 0.1),
        ([0.0], [0.0], 0),
        ([], [], 0),
        ([1e-9], [0.0], math.inf),
        ([np.nan, 1], [1.0, 1], math.inf),
        ([1.0, 1], [np.nan, 1], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([2**60, 5], [2**60 + 1, 5], math.inf),
        ([1.0], [[1.0]], math.inf),
        ([1.0], [1], math.inf),
    ],
)
def test_distance(actual, expected, apart):
    assert distance(np.array(actual), np.array(expected)) == pytest.approx(apart)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"length": 3}}, "no symbolic size 'length'.*\n.*batch"),
        ({"sizes": {"batch": -1}}, "the size 'batch' is -1"),
        ({"sizes": {"batch": 0}}, "nothing was compared"),
        ({"against": "torch"}, "no reference 'torch'"),
        ({"tolerance": math.nan}, "the tolerance is nan"),
    ],
)
def test_wrong_options_are_refused(model, options, message):
    with pytest.raises(TenloomError, match=message):
        tenloom.check(model, **options)


def test_a_model_that_has_no_source_is_refused():
    with pytest.raises(ArgumentError, match="does not know its source"):
        tenloom.check(text_model())


@pytest.mark.parametrize(("name", "value"), [("seed", -1), ("sizes", [3]), ("tolerance", "1e-3")])
def test_a_bad_option_is_named(model, name, value):
    with pytest.raises(tenloom.ArgumentError, match=f"{name} is"):
        tenloom.check(model, **{name: value})
