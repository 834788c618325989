"""`check` finds a wrong layer whose error is less than that of rounding the weights."""

import dataclasses

import numpy as np
import onnx
import pytest
from support.models import miscompile, onnx_model
from typer.testing import CliRunner

import tenloom
from tenloom import relay
from tenloom.api.model_checking import ModelMismatchError
from tenloom.cli.main import app
from tenloom.relay.passes import narrow_weights

WIDTH, INNER = 96, 40


def residual_network():
    """The branch is a small share of the output, as in most deep networks."""
    random = np.random.default_rng(0)
    shapes = {"table": (50, WIDTH), "w1": (WIDTH, WIDTH), "w2": (WIDTH, INNER), "w3": (INNER, WIDTH)}
    weights = {name: random.standard_normal(shape, "float32") / 10 for name, shape in shapes.items()}
    weights |= {"w3": weights["w3"] / 30, "rows": np.array([3, 49, 7, 0, 11])}
    nodes = [("MatMul", "x w1", "stem"), ("MatMul", "stem w2", "down"), ("Tanh", "down", "squash")]
    nodes += [("MatMul", "squash w3", "up"), ("Add", "stem up", "sum"), ("Gather", "table rows", "found")]
    return onnx_model([*nodes, ("Add", "sum found", "y")], {"x": [5, WIDTH]}, ["y"], weights)


def scrambled(blocks):
    return dataclasses.replace(blocks, values=blocks.values[::-1]) if blocks.values.shape[0] == INNER else blocks


@pytest.mark.parametrize("options", [{"weights": "int4"}, {"weights": "int8", "precision": "high"}])
def test_a_right_model_passes(options):
    assert tenloom.check(tenloom.compile(residual_network(), **options)).errors[0] > 1e-3


@pytest.mark.parametrize("weights", ["int4", "int8"])
@pytest.mark.parametrize("fault", ["packing", "rounding"])
def test_a_scrambled_layer_is_named(fault, weights, monkeypatch):
    pack, round_ = narrow_weights.word_tables, narrow_weights.in_blocks
    if fault == "packing":
        monkeypatch.setattr(narrow_weights, "word_tables", lambda blocks, **rest: pack(scrambled(blocks), **rest))
    else:
        monkeypatch.setattr(narrow_weights, "in_blocks", lambda *args: scrambled(round_(*args)))
    with pytest.raises(ModelMismatchError, match="differs from its rounded weights in float32") as caught:
        tenloom.check(tenloom.compile(residual_network(), weights=weights))
    assert caught.value.layer == "up (MatMul)"


def test_a_wrong_import_is_named(monkeypatch):
    miscompile(monkeypatch, "Tanh", relay.sigmoid)
    with pytest.raises(ModelMismatchError, match=r"by more than 0\.002") as caught:
        tenloom.check(tenloom.compile(residual_network(), weights="int4"))
    assert caught.value.layer == "squash (Tanh)"


def test_a_saved_model_is_held_to_its_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = residual_network()
    tenloom.compile(source, weights="int4").save("net.tlm")
    onnx.save(source, "right.onnx")
    (last,) = (each for each in source.graph.initializer if each.name == "w3")
    last.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(last)[::-1].copy(), "w3"))
    onnx.save(source, "other.onnx")
    for name, status in (("right.onnx", 0), ("other.onnx", 3)):
        assert CliRunner().invoke(app, ["check", "net.tlm", "--source", name]).exit_code == status
