"""Whole TFLite models against LiteRT's reference kernels, and files that are refused."""

import re

import numpy as np
import pytest
from support.tflite_models import Builder, Reference, small_keyword_spotter, small_mobilenet, small_resnet
from typer.testing import CliRunner

import tenloom
from tenloom.api import references
from tenloom.base.errors import ArgumentError, FormatError, ProgramError, TenloomError
from tenloom.cli.main import app
from tenloom.frontend import UnsupportedError
from tenloom.frontend.tflite import from_tflite
from tenloom.frontend.tflite.operators import CONVERTERS


@pytest.mark.parametrize(
    ("network", "dtype"), [(small_resnet, "int8"), (small_keyword_spotter, "int16"), (small_mobilenet, "uint8")]
)
def test_a_network_matches_bit_for_bit(network, dtype):
    content = network(dtype)
    model, reference = tenloom.compile(content), Reference(content)
    for seed in range(20):
        inputs = reference.random_inputs(seed)
        for actual, expected in zip(model.run(inputs), reference.run(inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_an_integer_model_has_no_floating_point():
    source = tenloom.compile(small_resnet(), target="c").sources.text
    assert "int64_t" in source
    assert not re.search(r"\b(float|double)\b|math\.h", source)


def _two_layers():
    model = Builder()
    return model.finish(model.pool(model.conv(model.input((1, 6, 7, 3), "int8", 0.1, 5), 4), padding="SAME"))


def test_sizes_can_be_made_symbolic():
    model = tenloom.compile(_two_layers(), {"t0": ("batch", "height", None, None)})
    report = tenloom.check(model, sizes={"batch": 3, "height": 11})
    assert (report.reference, report.shapes, report.errors) == ("litert", {"t0": (3, 11, 7, 3)}, (0,))
    with pytest.raises(ArgumentError, match="no input 'x'"):
        from_tflite(_two_layers(), {"x": (1, 6, 7, 3)})


def test_the_command_compiles_checks_and_runs(tmp_path):
    path, saved, runner = tmp_path / "net.tflite", tmp_path / "net.tlm", CliRunner()
    path.write_bytes(_two_layers())
    result = runner.invoke(app, ["compile", str(path), "-o", str(saved)])
    assert result.exit_code == 0, result.output
    assert "Agrees with LiteRT exactly" in result.output
    reference = Reference(_two_layers())
    np.savez(tmp_path / "x.npz", **(inputs := reference.random_inputs()))
    result = runner.invoke(app, ["run", str(saved), "-i", str(tmp_path / "x.npz"), "-o", str(tmp_path / "y.npy")])
    assert result.exit_code == 0, result.output
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), reference.run(inputs)[0])


def test_check_names_the_first_layer_that_differs(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "AVERAGE_POOL_2D", CONVERTERS["MAX_POOL_2D"])
    with pytest.raises(tenloom.MismatchError, match=r"first layer that differs is t4 \(AVERAGE_POOL_2D\)"):
        tenloom.check(tenloom.compile(_two_layers()))


def test_check_needs_no_litert(monkeypatch):
    monkeypatch.setattr(references, "has_litert", lambda: False)
    assert tenloom.check(tenloom.compile(_two_layers())).reference == "reference"


def test_all_that_is_unsupported_is_listed_at_once():
    model = Builder()
    x = model.op("LSH_PROJECTION", [model.input((1, 4, 4, 2), "int16", 0.1)], model.tensor((1, 4, 4, 2), "int16", 0.1))
    for kind in ("HARD_SWISH", "Detect<b>", "LSH_PROJECTION"):
        x = model.op(kind, [x], model.like(x))
    x = model.op("TRANSPOSE", [model.conv(x, 2, activation="TANH"), model.input((4,), "int32")], model.like(x))
    with pytest.raises(UnsupportedError) as raised:
        from_tflite(model.finish(model.op("CAST", [x], model.tensor((32,), "string"))))
    assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
        "LSH_PROJECTION: 't1', 't4'",
        "HARD_SWISH of int16: 't2'",
        "the custom operator 'Detect<b>': 't3'",
        "CONV_2D with a fused TANH: 't7'",
        "TRANSPOSE with an order computed while the model runs: 't9'",
        "CAST with a tensor of string: 't10'",
    ]


@pytest.mark.parametrize(
    ("damage", "error", "words"),
    [
        (lambda m: setattr(m.graph.operators[0], "inputs", [0, 99]), FormatError, "refers to tensor 99"),
        (lambda m: setattr(m.graph.tensors[1], "shape", [9, 3, 3, 3]), FormatError, "has only 108 bytes"),
        (lambda m: setattr(m.graph.tensors[0], "shape", [1, 2**30, 9, 3]), FormatError, "has the shape"),
        (lambda m: setattr(m.model, "version", 4), FormatError, "version 4"),
        (lambda m: setattr(m.graph.operators[0], "inputs", [0]), ProgramError, "it has 1 inputs"),
        (lambda m: setattr(m.graph.operators[0], "inputs", [3, 1]), ProgramError, "no input or earlier operator"),
        (lambda m: setattr(m.graph.tensors[3].quantization, "scale", [0.0]), ProgramError, "scale of a result is 0"),
        (lambda m: setattr(m.graph.tensors[0].quantization, "zeroPoint", [300]), ProgramError, "not a value of int8"),
        (lambda m: setattr(m.graph.tensors[1].quantization, "quantizedDimension", 1), ProgramError, "4 scales do not"),
    ],
)
def test_a_malformed_model_is_explained(damage, error, words):
    model = Builder()
    y = model.conv(model.input((1, 6, 7, 3), "int8", 0.1), 4)
    damage(model)
    with pytest.raises(error, match=words):
        from_tflite(model.finish(y))


def test_a_file_that_is_cut_short_or_foreign_is_refused(tmp_path):
    path, content = tmp_path / "net.tflite", small_resnet()
    for length in (0, 7, 8, 100, len(content) // 2, len(content) - 20):
        path.write_bytes(content[:length])
        with pytest.raises(FormatError, match=r"net\.tflite is (not a TFLite model|cut short)"):
            tenloom.compile(path)


def test_random_damage_is_imported_or_refused():
    rng, content, refused = np.random.default_rng(0), np.frombuffer(_two_layers(), "uint8"), 0
    for _ in range(200):
        damaged = content.copy()
        damaged[rng.integers(8, len(content), 2)] = rng.choice([0, 1, 2, 9, 127, 255], 2)
        try:
            from_tflite(damaged.tobytes()).checked_type  # noqa: B018
        except TenloomError:
            refused += 1
    assert 0 < refused < 200
